//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use serde::Serialize;
use tabwriter::TabWriter;

// How a list is printed.
#[derive(clap::Args)]
pub struct Listing {
    /// Print only the first column, with no heading
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Listing {
    pub fn print<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        heading: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        let rows = items.iter().map(row);
        if self.json {
            json(&items)
        } else if self.quiet {
            lines(rows.filter_map(|row| row.into_iter().next()))
        } else {
            table([heading.map(String::from)].into_iter().chain(rows))
        }
    }
}

/// Writes bytes as they are, and at once.
pub fn bytes(mut output: impl Write, bytes: &[u8]) -> Result<()> {
    output.write_all(bytes).and_then(|()| output.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => error.into(),
        _ => anyhow!("cannot write the output: {error}"),
    })
}

pub fn lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    let text: String = lines.into_iter().map(|line| printable(line) + "\n").collect();
    bytes(io::stdout(), text.as_bytes())
}

pub fn json(value: &impl Serialize) -> Result<()> {
    bytes(io::stdout(), (serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(table, "{}", row.map(printable).join("\t"))?;
    }
    bytes(io::stdout(), &table.into_inner()?)
}

/// One line on standard error.
pub fn note(message: impl Display) {
    // There is nowhere left to report a failure to write here.
    let _ = io::stderr().write_all(format!("cordon: {}\n", printable(message)).as_bytes());
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

pub fn time(unix_secs: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_secs)).to_string()
}

/// Names can come from a sandbox, and must neither start a line nor steer the terminal.
fn printable(text: impl Display) -> String {
    cordon_api::printable(text.to_string().trim_end())
}
