use std::collections::BTreeMap;
use std::fmt;

use cordon_api::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Benchmark, Collection, Price, Stop, Usage};

/// `run.json`: what was planned. It is written once, and a run resumes only with the same plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub cordon_version: String,
    /// Tells this folder from the other shards of its run.
    pub id: String,
    /// Seconds since the Unix epoch.
    pub started_at: u64,
    pub agent: String,
    /// Of what makes the agent: its prompts, its script or its recorded patches.
    pub agent_digest: Option<Digest>,
    pub model: Option<ModelInfo>,
    /// The models in the other roles.
    pub helpers: BTreeMap<Role, ModelInfo>,
    /// Of their prompts, and of a collector's history.
    pub helpers_digest: Option<Digest>,
    pub collection: Option<Collection>,
    /// Whether the answers in the images were put out of reach.
    pub sealed: bool,
    pub keeps_history: bool,
    /// Whether the tests run beside one that must fail.
    pub canary: bool,
    pub agent_limits: AgentLimits,
    /// Trials for each task, unless a budget gives some tasks more.
    pub attempts: u32,
    pub tasks: Vec<PlannedTask>,
}

impl Manifest {
    pub fn planned_trials(&self) -> usize {
        self.tasks.iter().map(|task| task.attempts as usize).sum()
    }

    /// Whether the plan was made by a version that tells repository tasks from terminal tasks.
    pub fn has_kinds(&self) -> bool {
        self.tasks.iter().all(|task| task.kind.is_some())
    }

    pub(crate) fn agent_and_model(&self) -> String {
        match &self.model {
            Some(model) => format!("{} on {}", self.agent, model.name),
            None => self.agent.clone(),
        }
    }

    /// The first thing that `new` would do differently.
    pub(crate) fn change_in(&self, new: &Self) -> Option<String> {
        let has_same_tasks = self.tasks == new.tasks;
        let compares_kinds = self.has_kinds() && new.has_kinds();
        let plan = |manifest: &Self| {
            let mut plan = Self {
                cordon_version: String::new(),
                id: String::new(),
                started_at: 0,
                ..manifest.clone()
            };
            // As JSON values, the tasks would take ten times the memory.
            if has_same_tasks {
                plan.tasks.clear();
            }
            if !compares_kinds {
                plan.tasks.iter_mut().for_each(|task| task.kind = None);
            }
            serde_json::json!(plan)
        };
        first_change("", &plan(self), &plan(new))
    }
}

#[cfg(test)]
impl Manifest {
    pub(crate) fn of_tasks(ids: &[&str]) -> Self {
        let task = |id: &&str| PlannedTask {
            id: (*id).to_owned(),
            digest: String::new(),
            benchmark: Benchmark::SweBench,
            kind: None,
            attempts: 1,
            is_edited: false,
            image: String::new(),
            agent_policy: None,
            grading_policy: PolicyInfo { name: String::new(), digest: Digest([0; 32]) },
            limits: TaskLimits {
                memory_bytes: 1,
                cpus: 1.0,
                timeout_secs: 1,
                test_timeout_secs: 1,
            },
        };
        Self { attempts: 1, tasks: ids.iter().map(task).collect(), ..Self::default() }
    }
}

fn first_change(place: &str, old: &Value, new: &Value) -> Option<String> {
    let place = place.trim_start_matches('.');
    match (old, new) {
        _ if old == new => None,
        (Value::Object(old), Value::Object(new)) => old.keys().chain(new.keys()).find_map(|key| {
            let [old, new] = [old, new].map(|fields| fields.get(key).unwrap_or(&Value::Null));
            first_change(&format!("{place}.{key}"), old, new)
        }),
        (Value::Array(old), Value::Array(new)) if old.len() != new.len() => {
            Some(format!("there were {} {place}, and are now {}", old.len(), new.len()))
        }
        (Value::Array(old), Value::Array(new)) => old.iter().zip(new).find_map(|(old, new)| {
            let same_id = old["id"].as_str().filter(|_| old["id"] == new["id"]);
            match same_id {
                Some(id) => first_change(&format!("{place}[{id}]"), old, new),
                None if old["id"].is_string() => first_change(place, &old["id"], &new["id"]),
                None => first_change(place, old, new),
            }
        }),
        _ => Some(format!("{place} was {old}, and is now {new}")),
    }
}

/// What a model is used for, other than the steps of a trajectory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    /// Labels the simulated user's messages.
    Tagger,
    Judge,
    Collector,
    /// The agent's own model, in candidates and in a branch that were not kept.
    Discarded,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["Simulated user", "Tagger", "Judge", "Collector", "Discarded proposals"];
        f.write_str(names[*self as usize])
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelInfo {
    pub name: String,
    /// Without its query, which may hold a secret.
    pub endpoint: String,
    /// What each request carries besides the conversation.
    pub parameters: Map<String, Value>,
    pub price: Option<Price>,
}

/// What an agent may spend on one trial. Reaching a limit is the agent's doing, and is scored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AgentLimits {
    pub caps: Caps,
    /// Time in any one command that the model asks for.
    pub command_timeout_secs: u64,
}

impl Default for AgentLimits {
    fn default() -> Self {
        Self { caps: Caps { steps: Some(250), ..Caps::default() }, command_timeout_secs: 300 }
    }
}

/// Bounds on a model's use, for a trial or for a run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Caps {
    /// Replies from the model.
    pub steps: Option<u64>,
    /// Input and output together.
    pub tokens: Option<u64>,
    pub dollars: Option<f64>,
}

impl Caps {
    /// What is left of them.
    pub fn less(self, spent: Usage) -> Self {
        Self {
            steps: self.steps.map(|cap| cap.saturating_sub(spent.replies)),
            tokens: self.tokens.map(|cap| cap.saturating_sub(spent.tokens())),
            dollars: self.dollars.map(|cap| cap - spent.dollars.unwrap_or(0.0)),
        }
    }

    /// The cap that leaves no room for another reply.
    pub fn reached(self, usage: Usage) -> Option<Stop> {
        let dollars = self.dollars.zip(usage.dollars);
        [
            (self.steps.is_some_and(|cap| usage.replies >= cap), Stop::StepLimit),
            (self.tokens.is_some_and(|cap| usage.tokens() >= cap), Stop::TokenLimit),
            (dollars.is_some_and(|(cap, spent)| spent >= cap), Stop::CostLimit),
        ]
        .into_iter()
        .find_map(|(is_reached, stop)| is_reached.then_some(stop))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedTask {
    pub id: String,
    /// Of the task's instruction, tests and reference.
    pub digest: String,
    pub benchmark: Benchmark,
    /// As far as the task's files show it. A plan from before there were kinds has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<TaskKind>,
    /// They are numbered from 1.
    pub attempts: u32,
    /// Whether an overlay has changed it.
    pub is_edited: bool,
    pub image: String,
    /// `None` for work that was done outside Cordon.
    pub agent_policy: Option<PolicyInfo>,
    pub grading_policy: PolicyInfo,
    pub limits: TaskLimits,
}

/// Where a task's answer is, which decides what is sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    /// The answer is an upstream commit.
    Repository,
    /// The answer is the benchmark's own `solution/` and `tests/`.
    Terminal,
}

impl fmt::Display for TaskKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyInfo {
    pub name: String,
    pub digest: Digest,
}

/// The limits that a task may set for itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskLimits {
    pub memory_bytes: u64,
    pub cpus: f64,
    /// Time in commands and in the model's replies. Waiting out a provider's faults is not counted.
    pub timeout_secs: u64,
    pub test_timeout_secs: u64,
}

/// `clues.json`: what an audit needs in order to recognize a task's answers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Clues {
    /// As `owner/name`.
    pub repository: Option<String>,
    /// Where the agent works.
    pub directory: String,
    pub instruction: String,
    pub reference_patch: String,
    pub test_patch: String,
    pub hidden_paths: Vec<String>,
}
