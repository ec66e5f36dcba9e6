//! Extracts an agent's patch, in a fork where none of its processes can interfere.

use std::collections::HashSet;

use cordon_api::Sandbox;
use cordon_report::{Flag, FlagKind};
use cordon_task::diff;

use super::ignored_files::{IgnoredFile, list_candidates, select_source_files};
use crate::Error;
use crate::error::StepError;
use crate::prepare::{AgentEnvironment, PreparedTask};
use crate::sandbox::{build_files_fork_options, discard_sandbox, discard_snapshot, snapshot_files};
use crate::script::{ScriptRunner, join_paths, script, split_paths};

pub struct ExtractedPatch {
    /// The error is the reason why the agent's sandbox gives no patch.
    pub diff: Result<Vec<u8>, String>,
    pub flags: Vec<Flag>,
}

/// Returns the difference between `origin` and `agent_sandbox`, in the repository.
pub async fn extract_patch(
    prepared: &PreparedTask,
    origin: &AgentEnvironment,
    agent_sandbox: &Sandbox,
) -> Result<ExtractedPatch, Error> {
    let Some(directory) = &origin.repository else {
        return Ok(ExtractedPatch { diff: Ok(Vec::new()), flags: Vec::new() });
    };
    let extraction = Extraction { prepared, origin, directory };
    match extraction.run_in_fork(agent_sandbox).await {
        Ok(patch) => Ok(patch),
        Err(error) => {
            let reason = error.attribute_to_agent()?;
            prepared.check_daemon().await?;
            Ok(ExtractedPatch { diff: Err(reason), flags: Vec::new() })
        }
    }
}

#[derive(Clone, Copy)]
struct Extraction<'a> {
    prepared: &'a PreparedTask,
    origin: &'a AgentEnvironment,
    directory: &'a str,
}

impl Extraction<'_> {
    async fn run_in_fork(self, agent_sandbox: &Sandbox) -> Result<ExtractedPatch, StepError> {
        let snapshot = snapshot_files(agent_sandbox).await?;
        let options = build_files_fork_options(self.prepared.config.get_offline_options());
        let (changed_paths, fork) = tokio::try_join!(
            snapshot.changes(&self.origin.snapshot, self.directory),
            snapshot.fork_one(&options),
        )?;
        let patch = self.print_patch(&fork, &changed_paths).await;
        tokio::join!(discard_sandbox(fork), discard_snapshot(snapshot));
        patch
    }

    async fn print_patch(
        self,
        fork: &Sandbox,
        changed_paths: &[u8],
    ) -> Result<ExtractedPatch, StepError> {
        self.origin.install_store(fork).await?;
        let repository = ScriptRunner { sandbox: fork, directory: self.directory };
        let reference_paths = diff::paths(self.prepared.task.reference_patch().unwrap_or_default());
        let candidates = list_candidates(changed_paths, &reference_paths);
        // For each candidate, git reports whether the index has it and whether HEAD has its directory.
        let queries = candidates.iter().map(|path| {
            format!(":0:{path}\nHEAD:{}\n", path.rsplit_once('/').unwrap_or_default().0)
        });
        let queries = String::from_iter(queries);
        let answers =
            repository.run_script(script!("index-changes.sh"), &[], queries.as_bytes()).await?;
        let answers = String::from_utf8_lossy_owned(answers);
        let answers = Vec::from_iter(answers.lines());
        let ignored_files = candidates.into_iter().zip(answers.as_chunks().0).filter_map(
            |(path, [entry, parent])| {
                entry
                    .ends_with(" missing")
                    .then_some(IgnoredFile { path, has_tracked_parent: *parent == "tree" })
            },
        );
        let ignored_files = Vec::from_iter(ignored_files);
        let missing_paths = self.list_initially_missing(&ignored_files).await?;
        let missing_paths = HashSet::<_>::from_iter(split_paths(&missing_paths));
        let (new_files, changed_files): (Vec<_>, Vec<_>) = ignored_files
            .into_iter()
            .partition(|file| missing_paths.contains(file.path.as_bytes()));
        let mut selection = select_source_files(&new_files, &reference_paths);
        if let [first, others @ ..] = &changed_files[..] {
            let detail =
                format!("changes to {} and {} more that the image has", first.path, others.len());
            selection.flags.push(Flag::new(FlagKind::IgnoredFilesDropped, detail));
        }
        let diff = repository
            .run_script(script!("print-patch.sh"), &["small"], &join_paths(selection.paths))
            .await?;
        Ok(ExtractedPatch { diff: Ok(diff), flags: selection.flags })
    }

    /// Returns a listing of those of `files` that the agent's sandbox did not start with.
    async fn list_initially_missing(self, files: &[IgnoredFile<'_>]) -> Result<Vec<u8>, StepError> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let options = build_files_fork_options(self.prepared.config.get_offline_options());
        let fork = self.origin.snapshot.fork_one(&options).await?;
        let runner = ScriptRunner { sandbox: &fork, directory: self.directory };
        let paths = join_paths(files.iter().map(|file| file.path));
        let listing = runner.run_script(script!("list-missing-paths.sh"), &[], &paths).await;
        discard_sandbox(fork).await;
        listing
    }
}
