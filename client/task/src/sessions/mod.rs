//! Sessions that people had with coding agents, as those agents logged them.

mod formats;
mod repository;
mod secrets;

use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

pub use self::formats::text_of;
pub use self::repository::get_base_name;
use crate::{Error, read_text, regex};

const MAX_FILE_MEBIBYTES: u64 = 2048;
const JSON_REMEDY: &str = "give JSON or JSON Lines";
const REMEDY: &str = "give a log of Claude Code or Codex, or what `opencode export` prints";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub id: String,
    /// In whatever form the log has it.
    pub started_at: String,
    /// Where the agent worked.
    pub directory: String,
    pub repository_url: String,
    pub commit: String,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// What the person typed, and nothing that their program added.
    User(String),
    Agent(String),
    Call {
        tool: String,
        input: Value,
    },
    Output(String),
}

/// The file at `path`, or the JSON files below it, in order.
pub fn find(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| Error::new(format!("{error}; check the path")))?;
        let is_json = regex!(r"(?i)\.jsonl?$").is_match(&entry.file_name().to_string_lossy());
        if entry.file_type().is_file() && (is_json || entry.depth() == 0) {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        Err(Error::in_file(path, format!("it has no log; {JSON_REMEDY}")))
    } else {
        Ok(files)
    }
}

/// The JSON value in a file, or those on its lines.
pub fn read_records(path: &Path) -> Result<Vec<Value>, Error> {
    let text = read_text(path, MAX_FILE_MEBIBYTES, JSON_REMEDY)?;
    formats::records(&text).map_err(|cause| Error::in_file(path, format!("{cause}; {JSON_REMEDY}")))
}

impl Recording {
    /// Reads a log in any of the formats, with its secrets taken out.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut records = read_records(path)?;
        secrets::remove(&mut records);
        let annotation = records.iter().find_map(|record| record["_github_repo"].as_str());
        let annotation = annotation.filter(|name| !name.is_empty());
        let annotation = annotation.map(|name| format!("https://github.com/{name}"));
        let mut recording = formats::read(records);
        if recording.events.is_empty() {
            return Err(Error::in_file(path, format!("it holds no session; {REMEDY}")));
        }
        if recording.id.is_empty() {
            recording.id = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        if recording.repository_url.is_empty() {
            recording.repository_url =
                recording.infer_repository_url(annotation).unwrap_or_default();
        }
        Ok(recording)
    }

    pub(crate) fn from_published(record: Value) -> Self {
        formats::read(vec![record])
    }

    pub fn user_messages(&self) -> impl Iterator<Item = &str> {
        self.events.iter().filter_map(|event| match event {
            Event::User(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// The calls that write files.
    pub fn edits(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| {
            let Event::Call { tool, input } = event else { return false };
            let writes =
                regex!(r"\*\*\* Begin Patch|\bsed -i|\bgit apply|\b(cat|tee) +>*\s*[\w./-]+ *<<");
            regex!(r"(?i)^(multi|notebook)?(edit|write|replace|patch)(_file)?$|apply_patch")
                .is_match(tool)
                || writes.is_match(&input.to_string())
        })
    }

    /// In `original_session.json`'s form.
    pub fn to_published(&self) -> Value {
        formats::publish(self)
    }
}
