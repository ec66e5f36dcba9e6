//! The page, with or without its data.

use std::io::Write;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_report::{FolderError, Leaderboard, Report, RunFolder, in_parallel, write_parts};
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::data;

const SCRIPT: &str = concat!(
    include_str!("../page/nodes.js"),
    include_str!("../page/plots.js"),
    include_str!("../page/trial.js"),
    include_str!("../page/main.js"),
);
/// A browser is slow to open more. Trials past it are listed, and cannot be opened.
const MAX_EMBEDDED_BYTES: usize = 200 << 20;

/// What comes before any data, and what comes after.
pub fn frame() -> [String; 2] {
    let hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    let style = include_str!("../page/style.css");
    let start = format!(include_str!("../page/index.html"), style = style, hash = hash);
    [start, format!("<script>{SCRIPT}</script>\n")]
}

/// Writes a page that needs no server and no network.
pub fn write_page(runs: &[RunFolder], path: &Path) -> Result<(), FolderError> {
    let board = Leaderboard::new(runs.iter().map(Report::read).collect::<Result<_, _>>()?);
    let trials = board.runs.iter().enumerate().flat_map(|(run, report)| {
        report.results().enumerate().map(move |(place, result)| (run, place, result))
    });
    let (trials, mut bytes) = (Vec::from_iter(trials), 0);
    let trials = in_parallel(&trials, |&(run, place, result)| {
        Ok(embed(&format!("trial-{run}-{place}"), &data::trial(&runs[run], result)?))
    });
    let trials = trials.take_while(|trial| {
        bytes += trial.as_ref().map_or(0, String::len);
        bytes <= MAX_EMBEDDED_BYTES
    });
    let ([start, end], overview) = (frame(), embed("overview", &data::overview(&board)));
    write_parts(path, [Ok(start), Ok(overview)].into_iter().chain(trials).chain([Ok(end)]))
}

/// In base64, no text can end its element.
fn embed(id: &str, json: &str) -> String {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::new(2));
    let packed = packer.write_all(json.as_bytes()).and_then(|()| packer.finish());
    let text = BASE64_STANDARD.encode(packed.expect("memory takes any write"));
    format!("<script type=\"text/plain\" id=\"{id}\">{text}</script>\n")
}
