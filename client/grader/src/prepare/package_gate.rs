//! What the package gate serves to one task.

use std::time::{Duration, UNIX_EPOCH};

use cordon_api::SandboxOptions;
use cordon_api::policy::Policy;
use cordon_gateway::packages::{self, Project, Registries};
use cordon_report::TrialPhase;
use cordon_task::Task;

use crate::GraderConfig;
use crate::error::StepError;
use crate::script::ScriptRunner;

pub struct PackageGate {
    pub registries: Registries,
    /// Whether the task's snapshots point at the gate. If only one phase has the gate, each of its
    /// forks is configured instead.
    pub is_configured: bool,
    project: Project,
    serves_agent: bool,
    serves_tests: bool,
}

impl PackageGate {
    /// Reads the project in `repository`, which must not be sealed yet: the gate needs the date of
    /// its HEAD. Returns `None` if neither policy names the gate.
    pub async fn create(
        task: &Task,
        config: &GraderConfig,
        repository: ScriptRunner<'_>,
    ) -> Result<Option<Self>, StepError> {
        let serves_agent = names_gate(&config.agent)?;
        // Tests that run on the agent's files have the agent's package configuration too.
        let serves_tests = names_gate(&config.tests)? || serves_agent && task.grades_state();
        let Some(registries) = config.registries.clone().filter(|_| serves_agent || serves_tests)
        else {
            return Ok(None);
        };
        let is_configured = serves_agent && serves_tests;
        if is_configured {
            packages::configure(repository.sandbox).await.map_err(StepError::from_setup_error)?;
        }
        let project = match repository.directory {
            "/" => Project::default(),
            directory => Project::read(repository.sandbox, directory)
                .await
                .map_err(StepError::from_setup_error)?,
        };
        let created_at = task.answers.created_at.and_then(|secs| u64::try_from(secs).ok());
        let project = project
            .dated(created_at.map(|secs| UNIX_EPOCH + Duration::from_secs(secs)))
            .hosted_as(task.upstream_repository())
            .with_patch(task.reference_patch().unwrap_or_default());
        Ok(Some(Self { registries, is_configured, project, serves_agent, serves_tests }))
    }

    /// Returns the gate's rules, if it serves `phase`.
    pub fn get_project(&self, phase: TrialPhase) -> Option<&Project> {
        let is_served = match phase {
            TrialPhase::Agent => self.serves_agent,
            TrialPhase::Tests => self.serves_tests,
        };
        is_served.then_some(&self.project)
    }
}

fn names_gate(options: &SandboxOptions) -> cordon_api::Result<bool> {
    let policy = options.policy.as_ref().map(Policy::resolve).transpose()?;
    Ok(policy.is_some_and(|policy| packages::is_named_by(&policy)))
}
