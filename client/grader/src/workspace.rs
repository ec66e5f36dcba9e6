//! The sandboxes that are given to an agent or to a judge.

use std::collections::BTreeMap;
use std::sync::Arc;

use cordon_api::{Sandbox, Stats};
use cordon_report::{Flag, Kill, TrialPhase};

use crate::Error;
use crate::conditions::Conditions;
use crate::error::TaskAttribution;
use crate::network::{NetworkActivity, NetworkServices};
use crate::prepare::AgentEnvironment;
use crate::sandbox::{build_files_fork_options, count_kills, discard_sandbox, read_stats};
use crate::script::ScriptRunner;
use crate::submission::apply_patch;

/// The path of the patch in a review workspace.
pub const PATCH_PATH: &str = "/tmp/change.diff";

/// The sandbox of one attempt, with the context of its commands.
pub struct Workspace {
    pub sandbox: Sandbox,
    pub directory: String,
    pub user: String,
    /// The variables of each command. They include those that the image's `.bashrc` exports, where
    /// images select a project's toolchain.
    pub environment: BTreeMap<String, String>,
    /// The leaks that sealing removed.
    pub flags: Vec<Flag>,
    services: NetworkServices,
    /// What the sandbox was forked from. A review workspace has none.
    pub(crate) origin: Option<Arc<AgentEnvironment>>,
}

impl Workspace {
    /// Forks the agent's snapshot.
    pub(crate) async fn create_for_agent(conditions: Conditions<'_>) -> Result<Self, Error> {
        let origin = conditions.get_agent_environment().await?;
        let options = conditions.get_sandbox_options(TrialPhase::Agent)?;
        let sandbox = origin.snapshot.fork_one(&build_files_fork_options(options)).await?;
        let services = conditions.start_services(&sandbox, TrialPhase::Agent).await;
        let services = services.attribute_to_task("set up the network services")?;
        let mut environment = origin.variables.clone();
        environment.extend(services.environment.clone());
        Ok(Self {
            sandbox,
            directory: origin.directory.clone(),
            user: conditions.prepared.tests.agent_user.clone(),
            environment,
            flags: conditions.prepared.tests.leak_flags.clone(),
            services,
            origin: Some(Arc::clone(origin)),
        })
    }

    /// Forks the tests' snapshot, and installs the tests and `patch`. The inner error is the reason
    /// why the patch does not apply.
    pub(crate) async fn create_for_review(
        conditions: Conditions<'_>,
        patch: &[u8],
    ) -> Result<Result<Self, String>, Error> {
        let tests = &conditions.prepared.tests;
        let Some(directory) = &tests.repository else {
            return Err(Error::Task("it has no repository, so there is no patch to judge".into()));
        };
        let options = conditions.get_sandbox_options(TrialPhase::Tests)?;
        let sandbox = tests.snapshot.fork_one(&build_files_fork_options(options)).await?;
        let root = ScriptRunner::at_root(&sandbox);
        let install = async {
            root.write_file(PATCH_PATH, patch).await?;
            if let Some(task_directory) = &conditions.task().answers.folder {
                root.install_scripts(&task_directory.join("tests"), "/tests", "test.sh").await?;
            }
            conditions.start_services(&sandbox, TrialPhase::Tests).await
        };
        let services = install.await.attribute_to_task("install the tests")?;
        if let Err(error) = apply_patch(conditions.prepared, &sandbox, patch).await {
            discard_sandbox(sandbox).await;
            return Ok(Err(error.attribute_to_agent()?));
        }
        let mut environment = tests.variables.clone();
        environment.extend(services.environment.clone());
        Ok(Ok(Self {
            sandbox,
            directory: directory.clone(),
            user: tests.test_user.clone(),
            environment,
            flags: Vec::new(),
            services,
            origin: None,
        }))
    }

    /// Returns the sandbox's egress log, and its requests to the services since the last call.
    pub async fn take_network_activity(&self) -> Result<NetworkActivity, Error> {
        self.services.take_activity(&self.sandbox).await
    }

    /// Returns the kills at the sandbox's limits so far.
    pub async fn count_kills(&self) -> Result<Vec<Kill>, Error> {
        Ok(count_kills(TrialPhase::Agent, &Stats::default(), &read_stats(&self.sandbox).await?))
    }
}
