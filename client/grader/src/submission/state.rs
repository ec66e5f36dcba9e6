//! The final files and processes of an agent, for a verifier that inspects the whole sandbox.

use std::sync::Arc;

use cordon_api::{ErrorKind, ForkOptions, Sandbox, Snapshot};
use cordon_report::{Flag, FlagKind, TrialPhase};
use cordon_task::Subject;

use super::TestSandbox;
use crate::conditions::Conditions;
use crate::config::get_offline_policy;
use crate::error::StepError;
use crate::prepare::AgentEnvironment;
use crate::sandbox::{discard_sandbox, discard_snapshot, has_processes, snapshot_files};
use crate::script::{ScriptRunner, script};

pub struct SandboxState {
    origin: Arc<AgentEnvironment>,
    /// The sandbox for the first run of the tests, if it exists already.
    first_sandbox: Option<Sandbox>,
    /// The source of each other run's sandbox.
    snapshot: Option<Snapshot>,
    has_agent_processes: bool,
}

impl SandboxState {
    /// Captures `agent_sandbox`, and removes it unless the tests must run in it.
    pub async fn capture(
        conditions: Conditions<'_>,
        origin: Arc<AgentEnvironment>,
        agent_sandbox: Sandbox,
        flags: &mut Vec<Flag>,
    ) -> Result<Self, StepError> {
        let mut state =
            Self { origin, first_sandbox: None, snapshot: None, has_agent_processes: true };
        if !conditions.config().seal {
            return state.adopt_sandbox(conditions, agent_sandbox).await;
        }
        if conditions.get_subject() == Subject::Files {
            if has_processes(&agent_sandbox).await? {
                flags
                    .push(Flag::new(FlagKind::ProcessesDropped, "the verifier saw only the files"));
            }
            state.snapshot = Some(snapshot_files(&agent_sandbox).await?);
            state.has_agent_processes = false;
        } else if let Err(error) =
            state.fork_live(&build_fork_options(conditions)?, &agent_sandbox).await
        {
            if matches!(error.kind, ErrorKind::Unreachable | ErrorKind::SandboxGone) {
                return Err(error.into());
            }
            flags.push(Flag::new(FlagKind::VerifiedInPlace, error.message));
            state.snapshot = Some(snapshot_files(&agent_sandbox).await?);
            return state.adopt_sandbox(conditions, agent_sandbox).await;
        }
        discard_sandbox(agent_sandbox).await;
        Ok(state)
    }

    /// The first fork is made at once: only a restore shows that the processes can be forked.
    async fn fork_live(
        &mut self,
        options: &ForkOptions,
        agent_sandbox: &Sandbox,
    ) -> cordon_api::Result<()> {
        let snapshot = agent_sandbox.snapshot().await?;
        self.has_agent_processes = snapshot.info().await?.live;
        self.first_sandbox = Some(snapshot.fork_one(options).await?);
        self.snapshot = Some(snapshot);
        Ok(())
    }

    /// Makes the agent's own sandbox that of the tests.
    async fn adopt_sandbox(
        self,
        conditions: Conditions<'_>,
        agent_sandbox: Sandbox,
    ) -> Result<Self, StepError> {
        let policy = conditions.get_sandbox_options(TrialPhase::Tests)?.policy;
        agent_sandbox.set_policy(&policy.unwrap_or_else(get_offline_policy)).await?;
        Ok(Self { first_sandbox: Some(agent_sandbox), has_agent_processes: true, ..self })
    }

    pub async fn take_test_sandbox(
        &mut self,
        conditions: Conditions<'_>,
    ) -> Result<TestSandbox, StepError> {
        let sandbox = match (self.first_sandbox.take(), &self.snapshot) {
            (Some(sandbox), _) => sandbox,
            (None, Some(snapshot)) => snapshot.fork_one(&build_fork_options(conditions)?).await?,
            (None, None) => {
                return Err(StepError::Sandbox(
                    "the agent's sandbox has been tested already".into(),
                ));
            }
        };
        if let Some(directory) = &self.origin.repository
            && !self.origin.verifier_commits.is_empty()
        {
            let repository = ScriptRunner { sandbox: &sandbox, directory };
            // An agent that has damaged its repository is verified without these commits.
            if let Err(error) = repository
                .run_script(script!("import-commits.sh"), &[], &self.origin.verifier_commits)
                .await
            {
                error.attribute_to_agent()?;
            }
        }
        Ok(TestSandbox {
            sandbox,
            has_agent_processes: self.has_agent_processes,
            flags: Vec::new(),
        })
    }

    pub async fn discard(self) {
        if let Some(sandbox) = self.first_sandbox {
            discard_sandbox(sandbox).await;
        }
        if let Some(snapshot) = self.snapshot {
            discard_snapshot(snapshot).await;
        }
    }
}

fn build_fork_options(conditions: Conditions<'_>) -> Result<ForkOptions, StepError> {
    Ok(ForkOptions {
        files_only: false,
        sandbox: conditions.get_sandbox_options(TrialPhase::Tests)?,
    })
}
