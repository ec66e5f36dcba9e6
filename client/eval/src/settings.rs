//! What a user chooses for a run, and what that comes to for each task.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use cordon_api::policy::{Policy, PolicyChoice};
use cordon_api::{Limits, SandboxOptions};
use cordon_grader::{GraderConfig, ReferenceCheckConfig};
use cordon_report::{AgentLimits, Caps, PolicyInfo, TaskLimits};
use cordon_task::kind::TaskKind;
use cordon_task::{Network, Phase, Task};

use crate::admission::read_total_memory_bytes;

const TIMEOUT_SECS: u64 = 3600;
const TEST_TIMEOUT_SECS: u64 = 1800;

/// What can change a trial's result. A limit that is `None` is the task's own, or else the default.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Trials for each task.
    pub attempts: NonZeroU32,
    /// Leave the answers in the images and the network open, as most harnesses do.
    pub baseline: bool,
    /// Let the agent have the history that HEAD reaches.
    pub keep_history: bool,
    pub canary: bool,
    /// Whether each task's reference solution is graded, to adjust the task's conditions and to find
    /// broken tasks.
    pub checks_reference: bool,
    /// Whether a task is attempted and scored although its reference solution fails.
    pub runs_invalid_tasks: bool,
    /// Whether the run resumes a plan from before tasks had kinds, and keeps that plan's default
    /// policies. A run sets this itself.
    pub resumes_plan_without_kinds: bool,
    pub agent_policy: Option<PolicyChoice>,
    /// Whether the agent needs the model gateway, whatever its policy. A run sets this itself.
    pub agent_asks_model: bool,
    pub test_policy: Option<PolicyChoice>,
    pub agent_limits: AgentLimits,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub timeout_secs: Option<u64>,
    pub test_timeout_secs: Option<u64>,
    /// The ids of the tasks that an overlay has changed.
    pub edited: BTreeSet<String>,
    /// The part of the run to carry out here. The plan is still that of the whole.
    pub shard: Shard,
    /// Take a snapshot that stays, after each of the agent's commands.
    pub keep_snapshots: bool,
}

/// Every `count`th task, from the one whose place is `index`.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub index: usize,
    pub count: NonZeroUsize,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: NonZeroUsize::MIN };

    pub(crate) fn of<T>(self, tasks: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        tasks.into_iter().skip(self.index).step_by(self.count.get())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            attempts: NonZeroU32::MIN,
            baseline: false,
            keep_history: false,
            canary: true,
            checks_reference: true,
            runs_invalid_tasks: false,
            resumes_plan_without_kinds: false,
            agent_policy: None,
            agent_asks_model: false,
            test_policy: None,
            agent_limits: AgentLimits::default(),
            memory_bytes: None,
            cpus: None,
            timeout_secs: None,
            test_timeout_secs: None,
            edited: BTreeSet::new(),
            shard: Shard::WHOLE,
            keep_snapshots: false,
        }
    }
}

/// What changes only how far a run gets, and how soon. It may differ each time the run is resumed.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The most trials at a time. By default, as many as memory and cores allow.
    pub jobs: Option<NonZeroUsize>,
    /// Further tries for a trial whose error may pass.
    pub retries: u32,
    /// For the whole run, with all that it spent before it was resumed.
    pub caps: Caps,
    /// From this start.
    pub timeout: Option<Duration>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { jobs: None, retries: 2, caps: Caps::default(), timeout: None }
    }
}

impl Settings {
    pub(crate) fn limits(&self, task: &Task) -> TaskLimits {
        let (machine, defaults) = (&task.machine, Limits::default());
        let secs = |phase: &Phase| phase.timeout.map(|timeout| timeout.as_secs().max(1));
        TaskLimits {
            memory_bytes: self
                .memory_bytes
                .or(machine.memory_bytes)
                .unwrap_or(defaults.memory_bytes),
            cpus: self.cpus.or(machine.cpus).unwrap_or(defaults.cpus),
            timeout_secs: self.timeout_secs.or(secs(&machine.agent)).unwrap_or(TIMEOUT_SECS),
            test_timeout_secs: self
                .test_timeout_secs
                .or(secs(&machine.tests))
                .unwrap_or(TEST_TIMEOUT_SECS),
        }
    }

    /// The agent's, and the tests'.
    pub(crate) fn policies(&self, task: &Task) -> cordon_api::Result<[PolicyChoice; 2]> {
        let policy = |chosen: &Option<PolicyChoice>, phase: &Phase| {
            let (name, hosts) = match &phase.network {
                _ if let Some(chosen) = chosen => return Ok(chosen.clone()),
                Network::None => ("offline", &[][..]),
                _ if self.baseline => ("open", &[][..]),
                Network::Hosts(hosts) => ("sealed", &hosts[..]),
                _ if self.is_sealed_by_default(task) => ("sealed", &[][..]),
                Network::Unstated | Network::Public => ("denylist", &[][..]),
            };
            PolicyChoice::Named(name.to_owned()).allowing(hosts)
        };
        let machine = &task.machine;
        let agents = policy(&self.agent_policy, &machine.agent)?;
        Ok([
            if self.agent_asks_model { cordon_gateway::model::allowed_in(agents)? } else { agents },
            policy(&self.test_policy, &machine.tests)?,
        ])
    }

    fn is_sealed_by_default(&self, task: &Task) -> bool {
        match self.resumes_plan_without_kinds {
            true => task.answers.reference_patch.is_some() || task.machine.has_repository,
            false => task.kind() == TaskKind::Repository,
        }
    }

    /// Returns what the reference check may adjust: Cordon's defaults, and nothing that the user or
    /// the task chose.
    fn build_reference_check_config(&self, task: &Task) -> ReferenceCheckConfig {
        let is_default = |chosen: &Option<PolicyChoice>, phase: &Phase| {
            !self.baseline
                && chosen.is_none()
                && matches!(phase.network, Network::Unstated | Network::Public)
        };
        let has_default_memory = self.memory_bytes.or(task.machine.memory_bytes).is_none();
        ReferenceCheckConfig {
            adjusts_agent_policy: is_default(&self.agent_policy, &task.machine.agent),
            adjusts_test_policy: is_default(&self.test_policy, &task.machine.tests),
            max_memory_bytes: has_default_memory.then(|| read_total_memory_bytes() / 4 * 3),
            ..ReferenceCheckConfig::default()
        }
    }

    pub(crate) fn build_grader_config(&self, task: &Task) -> cordon_api::Result<GraderConfig> {
        let limits = self.limits(task);
        let [agent, tests] = self.policies(task)?.map(|policy| SandboxOptions {
            policy: Some(policy),
            memory_bytes: Some(limits.memory_bytes),
            cpus: Some(limits.cpus),
            // Tasks were written for harnesses that hold them to no such limit.
            disk_bytes: task.machine.disk_bytes.max(Some(Limits::default().disk_bytes)),
            ..SandboxOptions::default()
        });
        Ok(GraderConfig {
            seal: !self.baseline,
            keep_history: self.keep_history,
            canary: self.canary,
            agent,
            tests,
            test_timeout: Duration::from_secs(limits.test_timeout_secs),
            registries: None,
            reference_check: self.build_reference_check_config(task),
        })
    }
}

/// Describes policies, and compiles each only once: a user's may have 100,000 rules.
#[derive(Default)]
pub(crate) struct Policies(Vec<(PolicyChoice, PolicyInfo)>);

impl Policies {
    pub fn describe(&mut self, choice: PolicyChoice) -> cordon_api::Result<PolicyInfo> {
        if let Some((_, info)) = self.0.iter().find(|(known, _)| *known == choice) {
            return Ok(info.clone());
        }
        let policy = Policy::resolve(&choice)?;
        let info = PolicyInfo { name: policy.name().to_owned(), digest: policy.digest() };
        self.0.push((choice, info.clone()));
        Ok(info)
    }
}
