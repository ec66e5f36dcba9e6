//! JSON Lines, JSON, Parquet and CSV. A file is known by its contents, not by its name.

use std::path::Path;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use super::{Fields, ID, Place, Row, frames, is_blank};
use crate::{Error, text};

const MAX_FILE_MEBIBYTES: u64 = 2048;
const REMEDY: &str = "save it as JSON Lines, JSON, Parquet or CSV";
/// How far down a table its header may be, below titles and notes.
const MAX_LINES_ABOVE_HEADER: usize = 20;
/// Excel cuts a longer cell to this, and says nothing.
const EXCEL_CELL_CHARS: usize = 32_767;

type Visit<'a> = &'a mut dyn FnMut(Place, Fields) -> Result<(), String>;

/// Visits each row that is not empty.
pub fn for_each(
    path: &Path,
    mut visit: impl FnMut(Row) -> Result<(), String>,
) -> Result<(), Error> {
    let visit = &mut |place, fields: Fields| match fields.values().all(is_blank) {
        true => Ok(()),
        false => visit(Row { place, fields }),
    };
    let unreadable = |cause| format!("{cause}; {REMEDY}");
    let read = text::read_bytes(path, MAX_FILE_MEBIBYTES).map_err(unreadable).and_then(|bytes| {
        if bytes.starts_with(b"PAR1") {
            return parquet(bytes, visit);
        }
        let text = text::decode(bytes).map_err(unreadable)?;
        match text.trim_start().chars().next() {
            None | Some('{' | '[') => json(&crate::json::normalize(&text), visit),
            Some(_) => csv(&text, visit),
        }
    });
    read.map_err(|problem| Error::in_file(path, problem))
}

/// JSON Lines are a stream of JSON values, and so is JSON.
fn json(text: &str, visit: Visit) -> Result<(), String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let rows = match values.next() {
            None => return Ok(()),
            Some(Err(error)) => return Err(format!("{error}; {REMEDY}")),
            Some(Ok(Value::Array(rows))) => rows,
            Some(Ok(value)) => match frames::split_into_rows(object(Place::Line(line), value)?) {
                Ok(rows) => rows,
                Err(row) => {
                    visit(Place::Line(line), row)?;
                    continue;
                }
            },
        };
        for (place, row) in (1..).map(Place::Row).zip(rows) {
            visit(place, object(place, row)?)?;
        }
    }
}

fn object(place: Place, row: Value) -> Result<Fields, String> {
    match row {
        Value::Object(fields) => Ok(fields),
        _ => Err(format!("{place} is not an object; give each row as a JSON object")),
    }
}

fn parquet(bytes: Vec<u8>, visit: Visit) -> Result<(), String> {
    let damaged = |error| format!("{error}; download or export it again");
    let file = SerializedFileReader::new(bytes::Bytes::from(bytes)).map_err(damaged)?;
    let rows = file.get_row_iter(None).map_err(damaged)?;
    (1..).map(Place::Row).zip(rows).try_for_each(|(place, row)| {
        visit(place, object(place, row.map_err(damaged)?.to_json_value())?)
    })
}

fn csv(text: &str, visit: Visit) -> Result<(), String> {
    let (header, records) = b",;\t|"
        .iter()
        .find_map(|delimiter| {
            let mut dialect = csv::ReaderBuilder::new();
            dialect.delimiter(*delimiter).has_headers(false).flexible(true);
            let mut records = dialect.from_reader(text.as_bytes()).into_records();
            let mut top = records.by_ref().take(MAX_LINES_ABOVE_HEADER).flatten();
            Some((top.find(|record| record.iter().any(|cell| ID.is(cell)))?, records))
        })
        .ok_or(format!("neither JSON nor a table with an `{}` column; {REMEDY}", ID.0))?;
    for record in records {
        let record = record.map_err(|error| format!("{error}; {REMEDY}"))?;
        let line = record.position().and_then(|at| at.line().try_into().ok());
        let place = Place::Line(line.unwrap_or_default());
        if record.iter().any(|cell| cell.encode_utf16().count() == EXCEL_CELL_CHARS) {
            return Err(format!("{place}: a spreadsheet has cut a cell short; use JSON Lines"));
        }
        if record.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
            return Err(format!("{place} has more cells than the header; quote each cell"));
        }
        let cells = header.iter().zip(&record).map(|(name, cell)| (name.to_owned(), cell.into()));
        // Files that were joined together repeat their header.
        if record != header {
            visit(place, cells.collect())?;
        }
    }
    Ok(())
}
