//! The layouts in which one JSON object holds many rows.

use serde_json::Value;

use super::{Fields, ID};

/// Fields that hold text in a task or a prediction, so that a container under one is a column.
const TEXT_FIELDS: [&str; 3] = ["model_patch", "patch", "problem_statement"];

/// Returns the rows in `object`, or `object` as the error if it is one row itself.
pub fn split_into_rows(mut object: Fields) -> Result<Vec<Value>, Fields> {
    let has_id = object.keys().any(|key| ID.is(key));
    let has_text_field = TEXT_FIELDS.iter().any(|field| object.contains_key(*field));
    let has_only_containers = object.values().all(|value| value.is_object() || value.is_array());
    if has_only_containers && (has_id || has_text_field) {
        return Ok(transpose_columns(object));
    }
    if has_id {
        return Err(object);
    }
    if object.values().all(Value::is_object) {
        return Ok(object.into_iter().map(|(id, row)| add_default_id(row, id.into())).collect());
    }
    let is_table = object.contains_key("schema");
    match (object.get("columns").cloned(), object.get_mut("data")) {
        (Some(Value::Array(names)), Some(Value::Array(records))) => {
            let records = std::mem::take(records);
            Ok(label_records(&names, records, object.get("index")))
        }
        (None, Some(Value::Array(rows))) if is_table => Ok(std::mem::take(rows)),
        _ => Err(object),
    }
}

/// pandas' default layout maps each column to cells by index label. `Dataset.to_dict` has arrays.
fn transpose_columns(columns: Fields) -> Vec<Value> {
    let mut rows = std::collections::BTreeMap::<(Option<usize>, String), Fields>::new();
    for (name, column) in columns {
        let cells: Vec<(String, Value)> = match column {
            Value::Object(cells) => cells.into_iter().collect(),
            Value::Array(cells) => (0..).map(|index: usize| index.to_string()).zip(cells).collect(),
            _ => Vec::new(),
        };
        for (label, cell) in cells {
            rows.entry((label.parse().ok(), label)).or_default().insert(name.clone(), cell);
        }
    }
    let rows = rows.into_iter().map(|((position, label), row)| match position {
        Some(_) => row.into(),
        None => add_default_id(row.into(), label.into()),
    });
    rows.collect()
}

/// pandas' `split` layout has the column names once, and an array of cells for each row.
fn label_records(names: &[Value], records: Vec<Value>, index: Option<&Value>) -> Vec<Value> {
    let rows = records.into_iter().enumerate().map(|(position, record)| {
        let Value::Array(cells) = record else { return record };
        let row = names.iter().map(|name| name.as_str().unwrap_or_default()).zip(cells).collect();
        match index.map(|labels| &labels[position]) {
            Some(label @ Value::String(_)) => add_default_id(row, label.clone()),
            _ => row,
        }
    });
    rows.collect()
}

fn add_default_id(mut row: Value, id: Value) -> Value {
    if let Value::Object(fields) = &mut row
        && !fields.keys().any(|key| ID.is(key))
    {
        fields.insert(ID.0.to_owned(), id);
    }
    row
}
