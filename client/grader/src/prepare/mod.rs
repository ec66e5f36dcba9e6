//! The work that is done once for a task, however many attempts it gets.

mod agent_environment;
mod alias;
mod fingerprint;
pub mod image;
mod leaks;
mod package_gate;
pub mod reference;
mod test_environment;

use std::sync::{Arc, OnceLock};

use cordon_api::Client;
use cordon_gateway::downloads::DownloadProxy;
use cordon_report::TrialPhase;
use cordon_task::kind::TaskKind;
use cordon_task::{Format, History, Task, read_text};
use tokio::sync::OnceCell;
use walkdir::WalkDir;

pub use self::agent_environment::AgentEnvironment;
pub use self::test_environment::{Sealing, TestEnvironment};
use crate::sandbox::discard_snapshot;
use crate::script::MAX_SCRIPT_MEBIBYTES;
use crate::{Error, GraderConfig};

/// The result of a computation that runs when it is first needed, and at most once.
pub type Cached<T> = OnceCell<Result<T, Error>>;

/// Returns the value in `cell`, and computes it first if necessary. The computation is boxed:
/// otherwise each caller's future would contain it, and overflow a thread's stack.
pub async fn get_or_compute<T, F>(
    cell: &Cached<T>,
    compute: impl FnOnce() -> F,
) -> Result<&T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    cell.get_or_init(|| Box::pin(compute())).await.as_ref().map_err(Error::clone)
}

/// A task with the snapshots from which its attempts and its tests are forked.
pub struct PreparedTask {
    pub client: Client,
    pub task: Arc<Task>,
    pub config: GraderConfig,
    pub tests: TestEnvironment,
    agent_with_history: Cached<Arc<AgentEnvironment>>,
    agent_without_history: Cached<Arc<AgentEnvironment>>,
    verifier_text: OnceLock<String>,
}

impl PreparedTask {
    pub async fn create(
        client: &Client,
        task: Arc<Task>,
        config: GraderConfig,
    ) -> Result<Self, Error> {
        Ok(Self {
            tests: TestEnvironment::create(client, &task, &config).await?,
            client: client.clone(),
            task,
            config,
            agent_with_history: Cached::new(),
            agent_without_history: Cached::new(),
            verifier_text: OnceLock::new(),
        })
    }

    /// Whether the agent's repository has one commit, unless an adjustment keeps its history.
    pub fn squashes_history(&self) -> bool {
        self.tests.sealing == Sealing::Rebuilt
            && self.tests.repository.is_some()
            && self.task.history() == History::None
            && !self.config.keep_history
    }

    pub async fn get_agent_environment(
        &self,
        keeps_history: bool,
    ) -> Result<&Arc<AgentEnvironment>, Error> {
        let squashes_history = self.squashes_history() && !keeps_history;
        let cell =
            if squashes_history { &self.agent_without_history } else { &self.agent_with_history };
        get_or_compute(cell, async || {
            AgentEnvironment::create(self, squashes_history).await.map(Arc::new)
        })
        .await
    }

    /// Returns the download proxy, if the policy of `phase` may be extended with it. The agent of a
    /// repository task never gets it: its answer is on a code host.
    pub fn get_download_proxy(&self, phase: TrialPhase) -> Option<&DownloadProxy> {
        let check = &self.config.reference_check;
        let is_adjustable = match phase {
            TrialPhase::Agent => {
                check.adjusts_agent_policy && self.task.kind() == TaskKind::Terminal
            }
            TrialPhase::Tests => check.adjusts_test_policy,
        };
        check.proxy.as_ref().filter(|_| is_adjustable)
    }

    /// Whether sealing removed files, or history that a Harbor task's scripts could use.
    pub fn may_have_removed_needed_data(&self) -> bool {
        let removed_history = self.tests.repository.is_some() && self.tests.sealing.changes_git();
        !self.tests.leak_flags.is_empty() || removed_history && self.task.format() == Format::Harbor
    }

    /// Returns the text of all files in a Harbor task's `tests` directory.
    pub fn get_verifier_text(&self) -> &str {
        self.verifier_text.get_or_init(|| {
            let task_directory = self.task.answers.folder.iter();
            let entries =
                task_directory.flat_map(|directory| WalkDir::new(directory.join("tests")));
            let texts = entries
                .flatten()
                .flat_map(|entry| read_text(entry.path(), MAX_SCRIPT_MEBIBYTES, ""));
            Vec::from_iter(texts).join("\n")
        })
    }

    /// Fails if the daemon has lost the task's snapshot. Only otherwise can the loss of a sandbox be
    /// attributed to its agent.
    pub async fn check_daemon(&self) -> Result<(), Error> {
        Ok(self.tests.snapshot.info().await.map(drop)?)
    }

    pub async fn remove_snapshots(self) {
        for cell in [self.agent_with_history, self.agent_without_history] {
            if let Some(environment) =
                cell.into_inner().and_then(Result::ok).and_then(Arc::into_inner)
            {
                discard_snapshot(environment.snapshot).await;
            }
        }
        if let Some(snapshot) = self.tests.snapshot_without_store {
            discard_snapshot(snapshot).await;
        }
        discard_snapshot(self.tests.snapshot).await;
    }
}
