//! The kind of a task, which decides how it is sealed and verified.

use std::path::PathBuf;

pub use cordon_report::TaskKind;
use serde::Deserialize;

use crate::{History, Subject, Task, Tests};

/// The settings of a Harbor task that no row has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HarborSettings {
    /// The kind that `[metadata.cordon]` or an option chose, in place of the derived one.
    pub chosen_kind: Option<TaskKind>,
    /// `history` in `[metadata.cordon]`.
    pub chosen_history: Option<History>,
    /// `grade` in `[metadata.cordon]`.
    pub chosen_subject: Option<Subject>,
    /// The diffs in `solution/`, if they are several files or here-documents of `solve.sh`.
    pub embedded_patch: Option<String>,
    /// The `owner/name` of the upstream repository, if the task also names a base commit.
    pub upstream_repository: Option<String>,
    /// Whether the task replays a recorded session, as SWE-Together's do. Each is on an upstream
    /// repository, although some name it only in their Dockerfile.
    pub is_recorded_session: bool,
    /// Whether an inspection of the image found upstream commits after HEAD.
    pub image_has_upstream_commits: bool,
    /// The paths that a trial copies out of the agent's sandbox.
    pub artifacts: Vec<Artifact>,
    /// The `environment` directory, if it has a Dockerfile.
    pub dockerfile_directory: Option<PathBuf>,
}

/// An entry of `artifacts` in `task.toml`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Artifact {
    /// A file or directory in the sandbox.
    pub source: String,
    /// A path relative to the trial's `artifacts` directory. The default mirrors `source`.
    #[serde(default)]
    pub destination: Option<String>,
    /// Glob patterns of the entries to omit from a directory.
    #[serde(default)]
    pub exclude: Vec<String>,
}

impl Task {
    /// Returns the kind. A task on upstream code is a repository task, and any other a terminal task.
    pub fn kind(&self) -> TaskKind {
        let harbor = &self.machine.harbor;
        let is_on_upstream_code = self.reference_patch().is_some()
            || harbor.upstream_repository.is_some()
            || harbor.is_recorded_session
            || harbor.image_has_upstream_commits;
        match (&self.answers.tests, harbor.chosen_kind) {
            (Tests::Harbor { .. }, Some(kind)) => kind,
            (Tests::Harbor { .. }, None) if !is_on_upstream_code => TaskKind::Terminal,
            _ => TaskKind::Repository,
        }
    }

    /// Whether the image could make this a repository task, although its files do not.
    pub fn kind_depends_on_image(&self) -> bool {
        self.kind() == TaskKind::Terminal && self.machine.harbor.chosen_kind.is_none()
    }

    /// Returns the reference solution as a diff, wherever the task keeps it.
    pub fn reference_patch(&self) -> Option<&str> {
        self.answers.reference_patch.as_deref().or(self.machine.harbor.embedded_patch.as_deref())
    }

    /// Returns the `owner/name` of the upstream repository.
    pub fn upstream_repository(&self) -> Option<&str> {
        self.answers.repository.as_deref().or(self.machine.harbor.upstream_repository.as_deref())
    }

    /// Returns how much git history the agent gets under sealing.
    pub fn history(&self) -> History {
        match (self.machine.harbor.chosen_history, self.kind()) {
            (Some(chosen), _) => chosen.max(self.machine.history),
            (None, TaskKind::Terminal) => History::All,
            (None, _) if self.removes_only_future() => self.machine.history.max(History::Past),
            (None, _) => self.machine.history,
        }
    }

    /// Whether sealing must keep all of the repository's state except upstream commits after HEAD.
    pub fn removes_only_future(&self) -> bool {
        matches!(self.answers.tests, Tests::Harbor { .. })
            && self.machine.harbor.chosen_history.is_none()
            && self.reference_patch().is_none()
    }

    /// Returns what the tests run on.
    pub fn subject(&self) -> Subject {
        let Tests::Harbor { subject } = self.answers.tests else { return Subject::Patch };
        let is_patch_task = self.kind() == TaskKind::Repository && self.reference_patch().is_some();
        match self.machine.harbor.chosen_subject {
            Some(chosen) => chosen,
            None if is_patch_task => subject,
            None => Subject::Processes,
        }
    }

    /// Whether the verdict depends on more of the agent's sandbox than a patch holds.
    pub fn grades_state(&self) -> bool {
        self.subject() != Subject::Patch
    }
}
