//! The options of a grader.

use std::path::PathBuf;
use std::time::Duration;

use cordon_api::SandboxOptions;
use cordon_api::policy::PolicyChoice;
use cordon_gateway::downloads::DownloadProxy;
use cordon_gateway::packages::Registries;

/// The conditions under which a task is attempted and graded, before any adjustment.
#[derive(Clone)]
pub struct GraderConfig {
    /// If false, the answers stay where the image has them and results are trusted, as in most
    /// harnesses.
    pub seal: bool,
    /// Whether the agent gets the history that HEAD reaches, even if its task does not ask for it.
    pub keep_history: bool,
    /// Whether a success is tested again, with tests that must fail.
    pub canary: bool,
    /// The options of the agent's sandboxes. Without a policy they are offline.
    pub agent: SandboxOptions,
    /// The options of the tests' sandboxes. Without a policy they are offline.
    pub tests: SandboxOptions,
    pub test_timeout: Duration,
    /// The upstreams of the package gate, which is served wherever a policy names it.
    pub registries: Option<Registries>,
    pub reference_check: ReferenceCheckConfig,
}

/// What the reference check may adjust, and where it caches its results.
#[derive(Clone, Default)]
pub struct ReferenceCheckConfig {
    /// Records and replays downloads. Without it, no network policy is adjusted.
    pub proxy: Option<DownloadProxy>,
    /// Whether the agent's policy is Cordon's default, and not the user's or the task's choice.
    pub adjusts_agent_policy: bool,
    /// The same for the tests' policy.
    pub adjusts_test_policy: bool,
    /// The size to which the memory limit may be raised. `None` if the user or the task set it.
    pub max_memory_bytes: Option<u64>,
    /// The directory of cached results. Without it, each grader runs its own check.
    pub cache_directory: Option<PathBuf>,
    /// The task's digest, for the cache key. The grader's own task may name a derived image.
    pub task_digest: String,
}

impl Default for GraderConfig {
    fn default() -> Self {
        Self {
            seal: true,
            keep_history: false,
            canary: true,
            agent: SandboxOptions::default(),
            tests: SandboxOptions::default(),
            test_timeout: Duration::from_secs(1800),
            registries: None,
            reference_check: ReferenceCheckConfig::default(),
        }
    }
}

impl GraderConfig {
    /// Returns the options of a sandbox in which only Cordon's own scripts run.
    pub(crate) fn get_offline_options(&self) -> SandboxOptions {
        SandboxOptions { policy: Some(get_offline_policy()), ..self.tests.clone() }
    }
}

pub fn get_offline_policy() -> PolicyChoice {
    PolicyChoice::Named("offline".to_owned())
}
