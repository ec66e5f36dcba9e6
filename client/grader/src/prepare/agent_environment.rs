//! The snapshot from which each attempt is forked.

use std::collections::BTreeMap;

use cordon_api::{ErrorKind, Sandbox, Snapshot};
use cordon_task::regex;
use tempfile::TempDir;

use super::alias::Alias;
use super::{PreparedTask, Sealing};
use crate::Error;
use crate::error::{StepError, TaskAttribution};
use crate::sandbox::{build_files_fork_options, discard_sandbox, snapshot_files};
use crate::script::{PRIVATE_DIRECTORY, ROOT_USER, ScriptRunner, format_boolean, script};

pub struct AgentEnvironment {
    pub snapshot: Snapshot,
    pub directory: String,
    /// The real path of the directory whose changes are the agent's patch.
    pub repository: Option<String>,
    pub variables: BTreeMap<String, String>,
    /// The commits that a Harbor verifier names and the agent's repository lacks, as the input of
    /// `import-commits.sh`.
    pub verifier_commits: Vec<u8>,
    /// A copy of the store on the host, if the snapshot has none.
    external_store: Option<TempDir>,
}

impl AgentEnvironment {
    pub async fn create(prepared: &PreparedTask, squashes_history: bool) -> Result<Self, Error> {
        let tests = &prepared.tests;
        let fork_options = build_files_fork_options(prepared.config.get_offline_options());
        let mut sandbox = tests.snapshot.fork_one(&fork_options).await?;
        let mut directory = tests.directory.clone();
        let mut variables = tests.variables.clone();
        let alias = (tests.sealing != Sealing::None).then(|| Alias::new(&prepared.task));
        if let Some(alias) = &alias {
            alias.anonymize(&mut directory, &mut variables);
        }

        let mut repository = None;
        let mut verifier_commits = Vec::new();
        if let Some(original_path) = &tests.repository {
            let destination = if directory == tests.directory { original_path } else { &directory };
            let runner = ScriptRunner { sandbox: &sandbox, directory: original_path };
            let seal = async {
                let real_path = runner
                    .read_text(script!("prepare-agent-repository.sh"), &[destination])
                    .await?;
                if let Some(alias) = alias.as_ref().filter(|_| squashes_history) {
                    verifier_commits = pack_verifier_commits(prepared, runner).await?;
                    let arguments = [&[tests.get_home_directory()], alias.secrets()].concat();
                    runner.run_script(script!("squash-history.sh"), &arguments, &[]).await?;
                }
                Ok::<_, StepError>(real_path)
            };
            repository = Some(seal.await.attribute_to_task("seal the repository")?);
            if tests.sealing == Sealing::Rebuilt {
                let arguments = [format_boolean(squashes_history)];
                let verified =
                    runner.run_script(script!("verify-repository.sh"), &arguments, &[]).await;
                verified.attribute_to_task("verify the seal")?;
            }
        }
        if let Some(alias) = alias {
            alias
                .verify_isolation(
                    ScriptRunner { sandbox: &sandbox, directory: &directory },
                    &variables,
                )
                .await?;
        }

        let mut external_store = None;
        if let Some(unchanged) = &tests.snapshot_without_store {
            if repository.is_some() {
                external_store = Some(download_store(&sandbox).await?);
            }
            discard_sandbox(std::mem::replace(
                &mut sandbox,
                unchanged.fork_one(&fork_options).await?,
            ))
            .await;
        }
        let snapshot = snapshot_files(&sandbox).await?;
        discard_sandbox(sandbox).await;
        Ok(Self { snapshot, directory, repository, variables, verifier_commits, external_store })
    }

    /// Adds the store to a fork of the snapshot, unless the snapshot has it.
    pub async fn install_store(&self, sandbox: &Sandbox) -> Result<(), StepError> {
        match &self.external_store {
            Some(store) => {
                ScriptRunner::at_root(sandbox)
                    .upload_directory(store.path(), PRIVATE_DIRECTORY)
                    .await
            }
            None => Ok(()),
        }
    }
}

async fn download_store(sandbox: &Sandbox) -> Result<TempDir, Error> {
    let directory = tempfile::tempdir().map_err(|error| {
        cordon_api::Error::new(
            ErrorKind::Runtime,
            format!("cannot create a temporary directory: {error}"),
        )
    })?;
    sandbox
        .as_user(ROOT_USER)
        .copy_out(&format!("{PRIVATE_DIRECTORY}/."), directory.path())
        .await?;
    Ok(directory)
}

/// Verifiers compare with the base commit by its id, which a squashed repository lacks.
async fn pack_verifier_commits(
    prepared: &PreparedTask,
    repository: ScriptRunner<'_>,
) -> Result<Vec<u8>, StepError> {
    if !prepared.task.grades_state() {
        return Ok(Vec::new());
    }
    let ids = regex!(r"\b[0-9a-f]{7,40}\b").find_iter(prepared.get_verifier_text());
    let lines: String = ids.flat_map(|id| [id.as_str(), "\n"]).collect();
    repository.run_script(script!("pack-named-commits.sh"), &[], lines.as_bytes()).await
}
