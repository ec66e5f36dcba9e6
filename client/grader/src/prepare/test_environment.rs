//! The snapshot from which the tests are forked: the image without its answers, and with the store.

use std::collections::BTreeMap;
use std::time::Duration;

use cordon_api::{Client, Command, Digest, Sandbox, Snapshot};
use cordon_report::{Flag, FlagKind};
use cordon_task::kind::TaskKind;
use cordon_task::{Format, History, Subject, Task, Tests, diff};

use super::image::{get_working_directory, set_up_directory};
use super::leaks::LeakSearch;
use super::package_gate::PackageGate;
use crate::error::{StepError, TaskAttribution};
use crate::sandbox::{discard_sandbox, snapshot_files};
use crate::script::{ROOT_USER, ScriptRunner, format_boolean, script};
use crate::store::Change;
use crate::submission::remove_unappliable_sections;
use crate::{Error, GraderConfig};

const BASHRC_TIMEOUT: Duration = Duration::from_secs(300);
/// Variables that describe one shell or one fork.
const TRANSIENT_VARIABLES: [&str; 5] = ["HOSTNAME", "OLDPWD", "PWD", "SHLVL", "_"];

/// What preparation does to an image, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sealing {
    /// The image is unchanged.
    None,
    /// Files that hold answers are removed, and git is unchanged.
    FilesOnly,
    /// Upstream commits after HEAD are removed too.
    UpstreamRemoved,
    /// The repository is rebuilt from what HEAD reaches.
    Rebuilt,
}

impl Sealing {
    fn choose(task: &Task, config: &GraderConfig) -> Self {
        match task.history() {
            _ if !config.seal => Self::None,
            History::All if task.kind() == TaskKind::Terminal => Self::None,
            History::All => Self::FilesOnly,
            _ if task.removes_only_future() => Self::UpstreamRemoved,
            History::Past | History::None => Self::Rebuilt,
        }
    }

    pub fn changes_git(self) -> bool {
        matches!(self, Self::UpstreamRemoved | Self::Rebuilt)
    }
}

pub struct TestEnvironment {
    pub snapshot: Snapshot,
    /// The files before the store was added, for an agent that must get its image unchanged.
    pub snapshot_without_store: Option<Snapshot>,
    pub sealing: Sealing,
    pub image_id: Digest,
    pub entrypoint: Vec<String>,
    pub directory: String,
    /// The directory whose files the store records. Only a Harbor task may have none.
    pub repository: Option<String>,
    pub agent_user: String,
    pub test_user: String,
    /// The variables of the agent's user, after its `.bashrc`.
    pub variables: BTreeMap<String, String>,
    /// The changes that install the hidden tests.
    pub hidden_tests: Vec<Change>,
    /// The paths below `/tests` that the image has and sealing left.
    pub image_test_paths: Vec<String>,
    pub leak_flags: Vec<Flag>,
    pub package_gate: Option<PackageGate>,
}

/// The results of the steps that add the store to a sandbox.
#[derive(Default)]
struct RecordedRepository {
    hidden_tests: Vec<Change>,
    removed_paths: Vec<String>,
}

/// The inputs of the steps that change the image's sandbox.
struct Preparation<'a> {
    task: &'a Task,
    config: &'a GraderConfig,
    sealing: Sealing,
    /// Completes "cannot ...".
    action: String,
}

impl TestEnvironment {
    pub async fn create(
        client: &Client,
        task: &Task,
        config: &GraderConfig,
    ) -> Result<Self, Error> {
        let machine = &task.machine;
        let image = client.image(&machine.image).await?;
        let image_user = image.config.user.clone().filter(|user| !user.is_empty());
        let image_user = image_user.unwrap_or_else(|| ROOT_USER.to_owned());
        let agent_user = machine.agent.user.clone().unwrap_or_else(|| image_user.clone());
        let directory = get_working_directory(task, &image.config);
        let sealing = Sealing::choose(task, config);
        let action = format!("prepare {directory} in {}", machine.image);
        let preparation = Preparation { task, config, sealing, action };
        let action = &preparation.action;

        let sandbox = client.create(&machine.image, &config.get_offline_options()).await?;
        let mut repository =
            set_up_directory(task, &sandbox, &directory).await.attribute_to_task(action)?;
        let mut removed_paths = preparation.clear_verifier_directories(&sandbox).await?;
        let image_test_paths = preparation.list_image_tests(&sandbox).await?;
        let project = ScriptRunner {
            sandbox: &sandbox,
            directory: repository.as_deref().unwrap_or(&directory),
        };
        let (variables, package_gate) =
            tokio::try_join!(read_variables(task, &sandbox, &agent_user), async {
                PackageGate::create(task, config, project).await.attribute_to_task(action)
            },)?;

        // Here the patch only documents the work, so a repository that git cannot read is no error.
        let is_store_optional = sealing == Sealing::None && task.subject() != Subject::Patch;
        let mut snapshot_without_store = None;
        let mut recorded = RecordedRepository::default();
        if let Some(path) = &repository {
            if is_store_optional {
                snapshot_without_store = Some(snapshot_files(&sandbox).await?);
            }
            match preparation
                .record_repository(ScriptRunner { sandbox: &sandbox, directory: path })
                .await
            {
                Ok(result) => recorded = result,
                Err(Error::Task(_)) if is_store_optional => repository = None,
                Err(error) => return Err(error),
            }
        }
        removed_paths.extend(recorded.removed_paths);
        let snapshot = snapshot_files(&sandbox).await?;
        discard_sandbox(sandbox).await;

        Ok(Self {
            snapshot,
            snapshot_without_store,
            sealing,
            image_id: image.id,
            entrypoint: image.config.entrypoint,
            directory,
            repository,
            agent_user,
            test_user: machine.tests.user.clone().unwrap_or(image_user),
            variables,
            hidden_tests: recorded.hidden_tests,
            image_test_paths,
            leak_flags: removed_paths
                .into_iter()
                .map(|path| Flag::new(FlagKind::LeakRemoved, path))
                .collect(),
            package_gate,
        })
    }

    /// Returns the home directory from which git reads the user's configuration.
    pub fn get_home_directory(&self) -> &str {
        self.variables.get("HOME").map_or("/root", String::as_str)
    }
}

impl Preparation<'_> {
    /// Removes what the image of a sealed Harbor task has in the verifier's directories.
    async fn clear_verifier_directories(&self, sandbox: &Sandbox) -> Result<Vec<String>, Error> {
        // Without a reference patch, nothing shows that these files are answers.
        if self.task.format() != Format::Harbor
            || self.sealing == Sealing::None
            || self.task.reference_patch().is_none()
        {
            return Ok(Vec::new());
        }
        let root = ScriptRunner::at_root(sandbox);
        let removed =
            root.read_list(script!("clear-directories.sh"), &["/tests", "/solution"]).await;
        removed.attribute_to_task(&self.action)
    }

    async fn list_image_tests(&self, sandbox: &Sandbox) -> Result<Vec<String>, Error> {
        if self.task.format() != Format::Harbor {
            return Ok(Vec::new());
        }
        let paths =
            ScriptRunner::at_root(sandbox).read_list(script!("list-files.sh"), &["/tests"]).await;
        paths.attribute_to_task(&self.action)
    }

    /// Removes the leaks, commits the files to the store, and removes the future from git.
    async fn record_repository(
        &self,
        repository: ScriptRunner<'_>,
    ) -> Result<RecordedRepository, Error> {
        let action = &self.action;
        let mut removed_paths =
            self.revert_test_patch(repository).await.attribute_to_task(action)?;
        let search = async {
            match self.sealing {
                Sealing::None => Ok(Default::default()),
                _ => {
                    LeakSearch { task: self.task, config: self.config, repository }
                        .remove_files()
                        .await
                }
            }
        };
        let hashing = async {
            repository
                .run_script(script!("create-store.sh"), &[], &[])
                .await
                .attribute_to_task(action)
        };
        // Leaking files are removed before the baseline is committed.
        let (leaks, _) = tokio::try_join!(search, hashing)?;
        removed_paths.extend(leaks.files);

        let flattens = format_boolean(self.sealing == Sealing::Rebuilt);
        let committed =
            repository.run_script(script!("commit-baseline.sh"), &[flattens], &[]).await;
        committed.attribute_to_task(action)?;
        let hidden_tests = self.import_hidden_tests(repository).await;
        let hidden_tests = hidden_tests.attribute_to_task("install the hidden tests")?;

        let history_script = match self.sealing {
            Sealing::None | Sealing::FilesOnly => {
                return Ok(RecordedRepository { hidden_tests, removed_paths });
            }
            Sealing::UpstreamRemoved => script!("remove-upstream-commits.sh"),
            Sealing::Rebuilt => script!("prune-future-history.sh"),
        };
        repository.run_script(history_script, &[], &[]).await.attribute_to_task(action)?;
        // Other git directories are removed last, because the repository may have used their objects.
        let root = ScriptRunner::at_root(repository.sandbox);
        root.remove_paths(&leaks.git_directories).await.attribute_to_task(action)?;
        removed_paths.extend(leaks.git_directories);
        Ok(RecordedRepository { hidden_tests, removed_paths })
    }

    /// Removes the hidden tests from an image that already has them. Returns what it found.
    async fn revert_test_patch(
        &self,
        repository: ScriptRunner<'_>,
    ) -> Result<Vec<String>, StepError> {
        let test_patch = &self.task.answers.test_patch;
        if self.sealing == Sealing::None || test_patch.is_empty() {
            return Ok(Vec::new());
        }
        let files = diff::files(test_patch);
        let new_files = files.iter().filter(|file| file.old_path.is_none());
        let new_paths = Vec::from_iter(new_files.filter_map(|file| file.new_path.as_deref()));
        let output = repository
            .run_script(script!("revert-test-patch.sh"), &new_paths, test_patch.as_bytes())
            .await?;
        Ok(String::from_utf8_lossy(&output).split_terminator('\0').map(str::to_owned).collect())
    }

    /// Adds the hidden tests to the store. SWE-bench Pro checks them out of the fix's commit, so this
    /// must precede the removal of the future.
    async fn import_hidden_tests(
        &self,
        repository: ScriptRunner<'_>,
    ) -> Result<Vec<Change>, StepError> {
        let answers = &self.task.answers;
        let install_command = match &answers.tests {
            Tests::Harbor { .. } => return Ok(Vec::new()),
            Tests::Pro { install: Some(command), .. } => command,
            _ if answers.test_patch.is_empty() => return Ok(Vec::new()),
            _ => "",
        };
        let paths = answers.hidden_paths();
        let arguments =
            Vec::from_iter([install_command].into_iter().chain(paths.iter().map(String::as_str)));
        let patch = remove_unappliable_sections(answers.test_patch.as_bytes());
        // Without a fork, modification times would show which files hold the hidden tests.
        let options = self.config.get_offline_options();
        let pack = repository
            .run_in_fork(options, script!("extract-hidden-tests.sh"), &arguments, &patch)
            .await?;
        let raw_diff = repository.run_script(script!("import-hidden-tests.sh"), &[], &pack).await?;
        Ok(Change::parse_raw_diff(&raw_diff))
    }
}

/// Returns the variables that `user` has after its `.bashrc`. They are read once, because that can
/// take longer than most commands.
async fn read_variables(
    task: &Task,
    sandbox: &Sandbox,
    user: &str,
) -> Result<BTreeMap<String, String>, Error> {
    let command = script!("print-environment.sh").to_command();
    let command = Command { env: task.machine.agent.environment.clone(), ..command };
    let output = sandbox.exec(&command.user(user).cwd("/").timeout(BASHRC_TIMEOUT)).await;
    let output = output.attribute_to_task("start a shell")?;
    if !output.outcome.is_success() {
        return Err(Error::Task(format!("the image's ~/.bashrc {}", output.outcome)));
    }
    let listing = output.stdout_text();
    let variables = listing.split('\0').filter_map(|variable| variable.split_once('='));
    let persistent = variables.filter(|(name, _)| !TRANSIENT_VARIABLES.contains(name));
    Ok(persistent.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}
