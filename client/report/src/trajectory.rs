use std::collections::BTreeMap;

use cordon_api::{Outcome, SnapshotId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Record, Usage};

/// `trajectory.json`: all that an agent was told, said and did. A model's context, and how much of
/// its limits it has used, follow from this alone, so a copy is enough to carry on from there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trajectory {
    pub steps: Vec<Step>,
    /// Those that the model was offered, in the form of Chat Completions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Value>,
}

impl Trajectory {
    /// A conversation that waits for its first reply.
    pub fn opening(system: String, user: String) -> Self {
        Self { steps: vec![Step::System(system), Step::User(user)], tools: Vec::new() }
    }

    /// The agent's own steps.
    pub fn turns(&self) -> impl Iterator<Item = (Option<&Reply>, &[Action])> {
        self.steps.iter().filter_map(|step| match step {
            Step::Agent { reply, actions } => Some((reply.as_deref(), &actions[..])),
            Step::System(_) | Step::User(_) => None,
        })
    }

    pub fn replies(&self) -> impl Iterator<Item = &Reply> {
        self.turns().filter_map(|(reply, _)| reply)
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.turns().flat_map(|(_, actions)| actions)
    }

    pub fn usage(&self) -> Usage {
        self.replies().map(|reply| reply.usage).sum()
    }

    /// In replies and in commands.
    pub fn seconds(&self) -> f64 {
        let replying = self.replies().map(|reply| reply.seconds);
        replying.chain(self.actions().map(|action| action.seconds)).sum()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    System(String),
    User(String),
    /// An agent with no model has no reply.
    Agent {
        reply: Option<Box<Reply>>,
        actions: Vec<Action>,
    },
}

/// One answer from a model. The first four fields are the same whatever its API.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    /// Whether it ended at the limit on its length.
    pub is_cut_off: bool,
    /// The assistant's message, as later requests repeat it.
    pub message: Value,
    /// The body of the response as it came, or what its stream adds up to.
    pub raw: Box<RawValue>,
    /// What the model gateway took out of the request, such as a provider's web search.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    pub usage: Usage,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Always an object. It is empty if the model wrote something else.
    pub arguments: Value,
}

/// A command, and what came of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Action {
    /// The tool call that asked for it.
    pub call_id: Option<String>,
    /// A malformed tool call has none.
    pub command: Option<String>,
    /// A command that could not be started has none.
    pub outcome: Option<Outcome>,
    /// What the agent was shown.
    pub observation: String,
    pub seconds: f64,
    /// Of the sandbox just afterwards, if the run keeps them and this one could be taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotId>,
}

/// Where an agent worked, in a run that keeps snapshots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scene {
    /// The sandbox before the first step.
    pub start: Option<SnapshotId>,
    pub directory: String,
    pub user: String,
    pub environment: BTreeMap<String, String>,
}

impl Record for Scene {
    const FILE: &str = "scene.json";
}
