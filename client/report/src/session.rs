//! A conversation with a simulated user, and the figures that describe it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::statistics::to_hundredths;
use crate::{Record, Stop, Trajectory};

const NUDGE_WEIGHT: f64 = 0.2;
const RECALL_WEIGHT: f64 = 0.7;
const PRECISION_WEIGHT: f64 = 0.3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub turns: Vec<Turn>,
    /// The simulator's own conversation, which is its memory.
    pub simulator: Trajectory,
    /// The [`Self::PROMPT_REVISION`] that the simulator had. Records that lack it have 0.
    #[serde(default)]
    pub prompt_revision: u32,
}

impl Record for Session {
    const FILE: &str = "session.json";
}

impl Session {
    /// Increases when the simulated user or the judge is shown or asked something different, in a way
    /// that a run's `helpers_digest` does not cover. Unlike that digest, it does not prevent resuming.
    pub const PROMPT_REVISION: u32 = 1;

    /// What the user chose to say.
    pub fn messages(&self) -> impl Iterator<Item = &str> {
        let decisions = self.turns.iter().filter_map(|turn| turn.decision.as_ref());
        decisions.filter_map(Decision::spoken)
    }
}

/// The agent's work on one message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    /// Where it begins among the steps of the trajectory.
    pub first_step: usize,
    pub stop: Stop,
    pub seconds: f64,
    /// What it changed, as the simulator was shown it.
    pub diff: String,
    /// `None` if the simulator was not asked.
    pub decision: Option<Decision>,
}

/// What you do at this checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    #[serde(default)]
    pub reasoning: String,
    pub action: UserAction,
    #[serde(default)]
    pub message: String,
}

impl Decision {
    pub fn spoken(&self) -> Option<&str> {
        (self.action != UserAction::NoOp).then_some(&self.message)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UserAction {
    NoOp,
    Question,
    Redirect,
    NewRequirement,
    CheckExternal,
}

/// What a model made of the user's messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Review {
    /// For each message.
    pub tags: Vec<BTreeSet<Tag>>,
    /// For each intent of the original user, if the task lists them.
    pub matches: Option<Vec<Match>>,
}

impl Record for Review {
    const FILE: &str = "review.json";
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Tag {
    Request,
    Question,
    Verification,
    Workflow,
    Approval,
    Context,
    Correction,
    Nudge,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    pub intent: usize,
    // The instruction is message 0.
    pub message: Option<usize>,
    pub confidence: f64,
}

impl Review {
    pub fn interaction(&self) -> Interaction {
        let tagged = |tag| self.tags.iter().filter(|tags| tags.contains(&tag)).count() as f64;
        Interaction {
            messages: self.tags.len(),
            correction: tagged(Tag::Correction) + NUDGE_WEIGHT * tagged(Tag::Nudge),
            coverage: self.matches.as_ref().map(|matches| coverage(matches, self.tags.len() + 1)),
        }
    }
}

fn coverage(matches: &[Match], messages: usize) -> f64 {
    let found = || matches.iter().filter(|one| one.message.is_some());
    let recall = match matches.len() {
        0 => 1.0,
        intents => found().map(|one| one.confidence).sum::<f64>() / intents as f64,
    };
    let used: BTreeSet<_> = found().map(|one| one.message).collect();
    let precision = used.len() as f64 / messages as f64;
    to_hundredths(RECALL_WEIGHT * recall + PRECISION_WEIGHT * precision)
}

/// What one trial cost its user.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interaction {
    pub messages: usize,
    /// User Correction.
    pub correction: f64,
    /// Intent Coverage.
    pub coverage: Option<f64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_can_be_both_a_correction_and_a_nudge_and_silence_costs_nothing() {
        let tags = vec![[Tag::Correction, Tag::Nudge].into(), [Tag::Request].into()];
        assert_eq!(Review { tags, matches: None }.interaction().correction, 1.2);
        let silence = Interaction { messages: 0, correction: 0.0, coverage: None };
        assert_eq!(Review::default().interaction(), silence);
    }

    #[test]
    fn a_message_that_carries_two_intents_is_counted_once() {
        let matches = [(Some(1), 1.0), (Some(1), 0.5), (None, 0.9)]
            .map(|(message, confidence)| Match { intent: 0, message, confidence });
        assert_eq!(coverage(&matches, 3), 0.45);
    }
}
