//! The conditions of one attempt: a prepared task with its adjustments applied.

use std::sync::Arc;

use cordon_api::policy::PolicyChoice;
use cordon_api::{Sandbox, SandboxOptions};
use cordon_gateway::downloads::{Access, DownloadProxy};
use cordon_gateway::packages::{self, Project};
use cordon_report::TrialPhase;
use cordon_task::{Subject, Task};

use crate::config::get_offline_policy;
use crate::error::StepError;
use crate::network::NetworkServices;
use crate::prepare::reference::Adjustments;
use crate::prepare::{AgentEnvironment, PreparedTask};
use crate::{Error, GraderConfig};

/// What the network services let through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NetworkMode {
    /// Only what the policies and the adjustments allow.
    Restricted,
    /// All that an adjustment could allow, with a record of it. Only trusted code runs in this mode.
    Recording,
}

#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub prepared: &'a PreparedTask,
    pub adjustments: &'a Adjustments,
    pub network_mode: NetworkMode,
}

impl<'a> Conditions<'a> {
    pub fn new(prepared: &'a PreparedTask, adjustments: &'a Adjustments) -> Self {
        Self { prepared, adjustments, network_mode: NetworkMode::Restricted }
    }

    pub fn task(self) -> &'a Task {
        &self.prepared.task
    }

    pub fn config(self) -> &'a GraderConfig {
        &self.prepared.config
    }

    pub async fn get_agent_environment(self) -> Result<&'a Arc<AgentEnvironment>, Error> {
        self.prepared.get_agent_environment(self.adjustments.keeps_history).await
    }

    /// Returns what the tests run on. By default, processes are dropped only where a repository
    /// holds the work.
    pub fn get_subject(self) -> Subject {
        let is_chosen = self.task().machine.harbor.chosen_subject.is_some();
        let keeps_processes =
            self.adjustments.keeps_processes || self.prepared.tests.repository.is_none();
        match self.task().subject() {
            Subject::Files if keeps_processes && !is_chosen => Subject::Processes,
            subject => subject,
        }
    }

    /// Returns the limits and the policy of a sandbox for `phase`.
    pub fn get_sandbox_options(self, phase: TrialPhase) -> Result<SandboxOptions, Error> {
        let options = match phase {
            TrialPhase::Agent => &self.config().agent,
            TrialPhase::Tests => &self.config().tests,
        };
        let memory_bytes = self.adjustments.memory_bytes.or(options.memory_bytes);
        let policy = Some(self.adjust_policy(phase, options.policy.clone())?);
        Ok(SandboxOptions { policy, memory_bytes, ..options.clone() })
    }

    fn adjust_policy(
        self,
        phase: TrialPhase,
        policy: Option<PolicyChoice>,
    ) -> cordon_api::Result<PolicyChoice> {
        let mut policy = policy.unwrap_or_else(get_offline_policy);
        if phase == TrialPhase::Tests {
            policy =
                policy.allowing(&Vec::from_iter(self.adjustments.allowed_hosts.iter().cloned()))?;
        }
        match self.get_download_access(phase) {
            Some((_, access)) => access.extend_policy(policy),
            None => Ok(policy),
        }
    }

    /// Returns the proxy and what it serves in `phase`, if it serves anything.
    fn get_download_access(self, phase: TrialPhase) -> Option<(&'a DownloadProxy, Access)> {
        let proxy = self.prepared.get_download_proxy(phase)?;
        if self.network_mode == NetworkMode::Recording {
            return Some((proxy, Access::Record));
        }
        let recordings = match phase {
            TrialPhase::Agent => Vec::new(),
            TrialPhase::Tests => self.adjustments.recordings.iter().cloned().collect(),
        };
        // A verifier may run the agent's program, which fetches what the agent may fetch.
        let repositories = Vec::from_iter(self.adjustments.repositories.iter().cloned());
        let is_empty = recordings.is_empty() && repositories.is_empty();
        (!is_empty).then_some((proxy, Access::Restricted { recordings, repositories }))
    }

    /// Returns the rules of the package gate in `phase`, if that phase has the gate.
    pub fn get_project(self, phase: TrialPhase) -> Option<Project> {
        let project = self.prepared.tests.package_gate.as_ref()?.get_project(phase)?.clone();
        if self.network_mode == NetworkMode::Recording {
            return Some(project.without_cutoff());
        }
        let mut releases = Vec::from_iter(self.adjustments.agent_releases.iter().cloned());
        if phase == TrialPhase::Tests {
            releases.extend(self.adjustments.test_releases.iter().cloned());
        }
        Some(project.with_releases(&releases))
    }

    /// Starts the services that a sandbox has in `phase`.
    pub async fn start_services(
        self,
        sandbox: &Sandbox,
        phase: TrialPhase,
    ) -> Result<NetworkServices, StepError> {
        let mut services = NetworkServices::default();
        if let Some(gate) = &self.prepared.tests.package_gate
            && let Some(project) = self.get_project(phase)
        {
            if !gate.is_configured {
                tolerate_in_tests(phase, packages::configure(sandbox).await)?;
            }
            services.gate = Some(packages::serve(sandbox, &gate.registries, &project).await?);
            let variables = packages::ENVIRONMENT.iter();
            services
                .environment
                .extend(variables.map(|&(name, value)| (name.into(), value.into())));
        }
        if let Some((proxy, access)) = self.get_download_access(phase) {
            let variables = tolerate_in_tests(phase, proxy.install_certificate(sandbox).await)?;
            services.environment.extend(variables);
            services.proxy = Some(proxy.serve(sandbox, access).await?);
        }
        Ok(services)
    }
}

/// An agent may have left files that cannot be configured. Its tests then run without that service.
fn tolerate_in_tests<T: Default>(
    phase: TrialPhase,
    result: cordon_api::Result<T>,
) -> Result<T, StepError> {
    match result.map_err(StepError::from_setup_error) {
        Err(StepError::Sandbox(_)) if phase == TrialPhase::Tests => Ok(T::default()),
        result => result,
    }
}
