//! What a SWE-Together task keeps of the session that it was made from.

use std::path::Path;

use cordon_report::Rubric;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::sessions::Recording;
use crate::{Answers, Error, read_text};

pub const NOTES: &str = "user_simulation_prompt.md";
pub const INTENTS: &str = "oracle_intents.json";
pub const RUBRIC: &str = "canonical_goals.json";
pub const RECORDING: &str = "original_session.json";
const MAX_FILE_MEBIBYTES: u64 = 256;
const REMEDY: &str = "correct it or remove it";

/// A task that was made from no session has none of these.
#[derive(Clone, Debug, Default)]
pub struct Anchors {
    /// What the user wanted, and what made them speak.
    pub notes: String,
    /// How many messages they sent.
    pub messages: Option<usize>,
    pub intents: Option<Vec<Intent>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Intent {
    pub text: String,
    #[serde(default)]
    pub verbatim_excerpt: String,
}

impl Answers {
    pub fn anchors(&self) -> Result<Anchors, Error> {
        #[derive(Deserialize)]
        struct Intents {
            intents: Vec<Intent>,
        }
        let Some(folder) = &self.folder else { return Ok(Anchors::default()) };
        let analysis: Value = json(&folder.join("analysis.json"))?.unwrap_or_default();
        let recorded = json(&folder.join(RECORDING))?.map(Recording::from_published);
        Ok(Anchors {
            notes: text(&folder.join(NOTES))?.unwrap_or_default().replace("\r\n", "\n"),
            messages: (analysis["user_messages"].as_array().map(Vec::len))
                .or(recorded.map(|recording| recording.user_messages().count())),
            intents: json(&folder.join(INTENTS))?.map(|file: Intents| file.intents),
        })
    }

    /// The goals that the task was published with.
    pub fn rubric(&self) -> Result<Option<Rubric>, Error> {
        self.folder.as_ref().map_or(Ok(None), |folder| read_rubric(&folder.join(RUBRIC)))
    }
}

/// `None` if there is no such file.
pub fn read_rubric(path: &Path) -> Result<Option<Rubric>, Error> {
    let rubric: Option<Rubric> = json(path)?;
    let checked = rubric.iter().try_for_each(Rubric::check);
    checked.map_err(|cause| Error::in_file(path, format!("{cause}; {REMEDY}")))?;
    Ok(rubric)
}

fn text(path: &Path) -> Result<Option<String>, Error> {
    path.exists().then(|| read_text(path, MAX_FILE_MEBIBYTES, REMEDY)).transpose()
}

fn json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let parsed = text(path)?.map(|text| crate::json::parse(&text)).transpose();
    parsed.map_err(|cause| Error::in_file(path, format!("{cause}; {REMEDY}")))
}
