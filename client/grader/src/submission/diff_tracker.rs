//! Shows what an agent changed in one turn. The daemon lists the files to compare, so the cost does
//! not grow with the repository.

use cordon_api::{Sandbox, Snapshot};

use super::ignored_files::list_marked_directories;
use crate::error::StepError;
use crate::prepare::AgentEnvironment;
use crate::sandbox::{build_files_fork_options, discard_sandbox, snapshot_files};
use crate::script::{ScriptRunner, join_paths, script, split_paths};
use crate::{Error, Grader, GraderConfig};

const MAX_FILES: usize = 200;

/// Follows one agent's files from turn to turn.
pub struct DiffTracker<'a> {
    grader: &'a Grader,
    /// The files at the last call. `None` before the first.
    previous: Option<Snapshot>,
    /// The caches and virtual environments seen so far, each with a final slash.
    excluded_directories: Vec<Vec<u8>>,
}

impl<'a> DiffTracker<'a> {
    pub(crate) fn new(grader: &'a Grader) -> Self {
        Self { grader, previous: None, excluded_directories: Vec::new() }
    }

    /// Returns the diff since the last call, truncated to `max_bytes`. The agent is not disturbed.
    pub async fn compute_turn_diff(
        &mut self,
        agent_sandbox: &Sandbox,
        max_bytes: usize,
    ) -> Result<String, Error> {
        let conditions = self.grader.get_conditions().await?;
        let origin = conditions.get_agent_environment().await?;
        match self.compute_diff(conditions.config(), origin, agent_sandbox, max_bytes).await {
            Ok(diff) => Ok(diff),
            Err(error) => Ok(format!("[No diff: {}]", error.attribute_to_agent()?)),
        }
    }

    async fn compute_diff(
        &mut self,
        config: &GraderConfig,
        origin: &AgentEnvironment,
        agent_sandbox: &Sandbox,
        max_bytes: usize,
    ) -> Result<String, StepError> {
        let Some(directory) = &origin.repository else { return Ok(String::new()) };
        let current = snapshot_files(agent_sandbox).await?;
        let previous = self.previous.take();
        let previous = previous.as_ref().unwrap_or(&origin.snapshot);
        let current = &*self.previous.insert(current);
        let listing = current.changes(previous, directory).await?;
        let paths = filter_changed_paths(&listing, &mut self.excluded_directories);
        if paths.is_empty() {
            return Ok(String::new());
        }
        let options = build_files_fork_options(config.get_offline_options());
        let (old, new) = tokio::try_join!(previous.fork_one(&options), current.fork_one(&options))?;
        let compare = async {
            tokio::try_join!(origin.install_store(&old), origin.install_store(&new))?;
            let old = ScriptRunner { sandbox: &old, directory };
            compare_files(old, ScriptRunner { sandbox: &new, directory }, &paths, max_bytes).await
        };
        let diff = compare.await;
        tokio::join!(discard_sandbox(old), discard_sandbox(new));
        diff
    }
}

/// Returns the paths in `listing` that are outside git directories, caches and virtual environments.
fn filter_changed_paths(listing: &[u8], excluded_directories: &mut Vec<Vec<u8>>) -> Vec<u8> {
    excluded_directories.extend(list_marked_directories(listing).take(MAX_FILES));
    let paths = split_paths(listing).filter(|path| {
        !path.split(|byte| *byte == b'/').any(|name| name == b".git")
            && !excluded_directories.iter().any(|directory| path.starts_with(directory))
    });
    // The dot keeps git from reading a name that starts with a colon as a pattern.
    join_paths(paths.map(|path| [b"./", path].concat()))
}

async fn compare_files(
    old: ScriptRunner<'_>,
    new: ScriptRunner<'_>,
    paths: &[u8],
    max_bytes: usize,
) -> Result<String, StepError> {
    let pack =
        new.run_script(script!("pack-changed-files.sh"), &[&MAX_FILES.to_string()], paths).await?;
    let first_word =
        pack.split(|byte| *byte == b' ').next().and_then(|word| str::from_utf8(word).ok());
    let file_count: usize = first_word.and_then(|word| word.parse().ok()).unwrap_or(0);
    let diff =
        old.run_script(script!("diff-changed-files.sh"), &[&max_bytes.to_string()], &pack).await?;
    let is_truncated = file_count > MAX_FILES || diff.len() >= max_bytes;
    let note =
        is_truncated.then(|| format!("\n[The diff is cut short. Files written: {file_count}.]"));
    Ok(String::from_utf8_lossy_owned(diff) + &note.unwrap_or_default())
}
