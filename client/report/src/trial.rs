use std::collections::BTreeMap;
use std::fmt;

use cordon_api::Digest;
use serde::{Deserialize, Serialize};

use crate::{Adjustment, Flag, Habits, Interaction, Kill, Reach, Refusal, Role, Usage};

/// `result.json`: how one attempt at one task ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrialResult {
    pub task: String,
    pub attempt: u32,
    pub status: Status,
    pub resolved: bool,
    /// From 0 to 1: the judge's if there is one, or else the tests'. An error has none.
    pub score: Option<f64>,
    pub test_score: Option<f64>,
    /// The digest of the goals that the judge scored by.
    pub rubric: Option<Digest>,
    pub interaction: Option<Interaction>,
    /// Why a trial was not scored.
    pub error: Option<String>,
    pub stop: Option<Stop>,
    /// The verdict in one line. With its lists of tests it can be large, so it has its own file.
    pub detail: Option<String>,
    pub flags: Vec<Flag>,
    /// The network and package requests that were refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    /// The processes that were killed at a limit of their sandbox.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kills: Vec<Kill>,
    /// The changes to the default conditions that the task needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adjustments: Vec<Adjustment>,
    /// The errors that earlier tries ended in.
    pub retried: Vec<Status>,
    pub image_id: Option<Digest>,
    pub steps: usize,
    pub habits: Habits,
    /// Only a collected rollout has one.
    pub reach: Option<Reach>,
    pub usage: Usage,
    pub overhead: BTreeMap<Role, Usage>,
    pub seconds: Timings,
}

impl TrialResult {
    /// `resolved`, `unresolved`, or the class of the error.
    pub fn label(&self) -> String {
        match self.status {
            Status::Scored if self.resolved => "resolved".to_owned(),
            Status::Scored => "unresolved".to_owned(),
            class => format!("{class} error"),
        }
    }

    /// The error, or else the verdict.
    pub fn explanation(&self) -> Option<&str> {
        self.error.as_deref().or(self.detail.as_deref())
    }
}

/// Scored, or the class of the fault that kept the trial from a score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Scored,
    /// The daemon or the host failed.
    Infrastructure,
    /// The model's endpoint failed.
    Provider,
    /// The tests give no result, even with the reference patch.
    Verifier,
    /// The judge, or the tagger of a user's messages, gave no usable answer.
    Judge,
    /// The task's image or reference patch is unusable.
    Task,
}

impl Status {
    /// Whether it is an error that another try may not meet.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::Infrastructure | Self::Provider | Self::Judge)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why the agent stopped. Whatever it left behind is graded in each case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Finished,
    StepLimit,
    TokenLimit,
    CostLimit,
    TimeLimit,
    ContextLimit,
    OutOfMemory,
    OutOfDisk,
    /// No more commands could be started in its sandbox.
    WreckedSandbox,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Finished => "finished",
            Self::StepLimit => "step limit",
            Self::TokenLimit => "token limit",
            Self::CostLimit => "cost limit",
            Self::TimeLimit => "time limit",
            Self::ContextLimit => "context limit",
            Self::OutOfMemory => "out of memory",
            Self::OutOfDisk => "out of disk space",
            Self::WreckedSandbox => "wrecked sandbox",
        })
    }
}

/// Seconds in each phase of a trial.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timings {
    /// Waiting for the task to be prepared, which happens once for all its attempts, and forking.
    pub setup: f64,
    pub agent: f64,
    pub patch: f64,
    pub grading: f64,
    pub judging: f64,
}

impl Timings {
    pub fn total(&self) -> f64 {
        self.setup + self.agent + self.patch + self.grading + self.judging
    }
}
