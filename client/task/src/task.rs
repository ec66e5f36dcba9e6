//! The one task type, whatever format it was read from.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use digest_io::IoWrapper;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::diff;
use crate::kind::HarborSettings;

/// Agents are handed the [`Brief`], and have no way from it to the rest.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Task {
    pub brief: Brief,
    pub machine: Machine,
    pub answers: Answers,
}

/// What an agent may know. No other field of a dataset reaches it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Brief {
    pub instruction: String,
}

/// What a task asks of its sandboxes. An image's name holds the task's id, so this is private too.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Machine {
    pub image: String,
    /// A Dockerfile's folder. Then `image` is a made-up name, for it to be built under.
    #[serde(skip)]
    pub build: Option<PathBuf>,
    /// A folder whose contents are copied into `directory`.
    #[serde(skip)]
    pub upload: Option<PathBuf>,
    /// Where the agent starts. The default is the image's working directory.
    pub directory: Option<String>,
    /// The commit that the repository is reset to, where the benchmark does that.
    pub reset_to: Option<String>,
    pub history: History,
    /// Whether its Dockerfile runs `git clone`. [`Task::digest`] covers this field, and a run that
    /// was planned before tasks had kinds takes its default policies from it.
    pub has_repository: bool,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub agent: Phase,
    pub tests: Phase,
    /// What a Harbor task's `solve.sh` has besides the agent's variables.
    #[serde(skip)]
    pub solution_environment: BTreeMap<String, String>,
    /// What the task needs and Cordon lacks, with the remedy.
    pub lacking: Option<String>,
    /// Derived from a Harbor task's directory, which the digest covers.
    #[serde(skip)]
    pub harbor: HarborSettings,
}

/// What holds while the agent works, or while the tests run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Phase {
    pub timeout: Option<Duration>,
    pub network: Network,
    /// The default is the image's user.
    pub user: Option<String>,
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Network {
    #[default]
    Unstated,
    Public,
    None,
    Hosts(Vec<String>),
}

/// How much of a repository's history the agent gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum History {
    #[default]
    None,
    /// What HEAD reaches.
    Past,
    /// The repository is left as it is, for a task about lost commits or other branches.
    All,
}

/// What would give the solution away.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Answers {
    /// A benchmark's id names the pull request or the commit that holds the fix.
    pub id: String,
    /// `owner/name`.
    pub repository: Option<String>,
    /// When the fix was proposed, in seconds since the Unix epoch.
    pub created_at: Option<i64>,
    pub reference_patch: Option<String>,
    /// Adds the hidden tests. It is empty if there is none.
    pub test_patch: String,
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
    pub tests: Tests,
    /// A Harbor task's folder.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
    /// The text of each field that [`Edits`](crate::Edits) may replace.
    #[serde(skip)]
    pub fields: BTreeMap<String, String>,
}

/// How the tests are run and read.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Tests {
    /// A script that installs the tests, and runs them between two markers.
    SweBench { script: String, parser: String },
    /// `install` checks the tests out of the fix's commit. `parser_script` is Python.
    Pro {
        install: Option<String>,
        run_script: String,
        selection: Vec<String>,
        parser_script: String,
    },
    Rebench {
        commands: Vec<String>,
        parser: String,
        #[serde(skip_serializing_if = "RebenchVersion::is_v2")]
        version: RebenchVersion,
    },
    /// The folder's `tests/test.sh`, which writes a reward.
    Harbor { subject: Subject },
}

/// The release of SWE-rebench, which decides a row's parsers and its rule for resolving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum RebenchVersion {
    V2,
    V2_1,
}

impl RebenchVersion {
    /// V2 is not serialized, so that its tasks keep the digests that stored runs have.
    fn is_v2(&self) -> bool {
        *self == Self::V2
    }
}

/// What a Harbor task's verifier is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// The agent's patch, in a fresh sandbox.
    Patch,
    /// All of the agent's files.
    Files,
    /// The agent's files and its running processes, which could then write a reward.
    Processes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    SweBench,
    Pro,
    Rebench,
    Harbor,
}

impl Task {
    pub fn id(&self) -> &str {
        &self.answers.id
    }

    pub fn format(&self) -> Format {
        match self.answers.tests {
            Tests::SweBench { .. } => Format::SweBench,
            Tests::Pro { .. } => Format::Pro,
            Tests::Rebench { .. } => Format::Rebench,
            Tests::Harbor { .. } => Format::Harbor,
        }
    }

    /// Why the task cannot be run, with the remedy.
    pub fn unsupported(&self) -> Option<String> {
        self.machine.lacking.clone().or_else(|| self.answers.check().err())
    }

    /// Changes with anything that can change a result, and not with where the task's files are.
    pub fn digest(&self) -> String {
        let mut hash = Sha256::new_with_prefix(serde_json::json!(self).to_string());
        hash.update(self.answers.folder.as_deref().map(digest_of_folder).unwrap_or_default());
        hex::encode(hash.finalize())
    }
}

impl Answers {
    /// The files that the test patch adds, changes or removes.
    pub fn hidden_paths(&self) -> Vec<String> {
        diff::paths(&self.test_patch)
    }

    /// The folder of a Harbor task's `solve.sh`, if it has one.
    pub fn solution(&self) -> Option<PathBuf> {
        let solution = self.folder.as_ref()?.join("solution");
        solution.join("solve.sh").is_file().then_some(solution)
    }
}

pub fn digest_of_folder(folder: &Path) -> String {
    let mut hash = IoWrapper(Sha256::new());
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().flatten() {
        let name = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        hash.0.update(name.as_os_str().as_encoded_bytes());
        if entry.path().is_file() {
            // A file that cannot be read is reported by whatever needs it.
            let copied =
                File::open(entry.path()).and_then(|mut f| std::io::copy(&mut f, &mut hash));
            hash.0.update(copied.unwrap_or(u64::MAX).to_le_bytes());
        }
    }
    hex::encode(hash.0.finalize())
}
