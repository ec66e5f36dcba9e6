//! A task's weighted goals, and which of them a patch meets.

use std::collections::{HashMap, HashSet};
use std::fmt;

use cordon_api::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};

use crate::statistics::to_hundredths;
use crate::{Record, Trajectory};

/// The least score that counts as resolved.
pub const PASS_MARK: f64 = 0.85;
/// How far the weights may be from a sum of 1, as those that are rounded by hand are.
const WEIGHT_TOLERANCE: f64 = 0.0101;

/// As in SWE-Together's `canonical_goals.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rubric {
    #[serde(rename = "completeness_goals")]
    pub goals: Vec<Goal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Goal {
    pub id: String,
    pub goal: String,
    pub weight: f64,
    /// The goal's other keys. They have no part in the sum of the weights.
    #[serde(flatten)]
    pub notes: Map<String, Value>,
}

impl Goal {
    /// Whether the goal earns nothing, and only lists what counts as gaming the task.
    pub fn is_gaming_guard(&self) -> bool {
        let tier = self.notes.get("tier").and_then(Value::as_str).unwrap_or_default();
        self.weight == 0.0 && matches!(tier, "anti_gaming" | "anti_effort")
    }

    /// The goal with only the keys that say when it is met. The others, such as `rationale`, are its
    /// author's notes, and often describe the reference solution.
    pub fn without_authoring_notes(&self) -> Self {
        const CRITERIA: [&str; 8] = [
            "tier",
            "gating",
            "zeroes_reward",
            "scoring_semantics",
            "anti_gaming",
            "anti_gaming_clause",
            "anti_gaming_clauses",
            "anti_gaming_inside_goal",
        ];
        let mut goal = self.clone();
        goal.notes.retain(|key, _| CRITERIA.contains(&key.as_str()));
        goal
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub id: String,
    pub evidence: String,
    pub met: bool,
}

impl Rubric {
    /// Says why no score could be computed from it.
    pub fn check(&self) -> Result<(), String> {
        let mut ids = HashSet::new();
        if let Some(goal) = self.goals.iter().find(|goal| !ids.insert(&goal.id)) {
            return Err(format!("two goals have the id {}", goal.id));
        }
        if let Some(goal) = self.goals.iter().find(|goal| goal.weight < 0.0) {
            return Err(format!("the weight of {} is negative", goal.id));
        }
        match self.goals.iter().fold(0.0, |sum, goal| sum + goal.weight) {
            sum if (sum - 1.0).abs() <= WEIGHT_TOLERANCE => Ok(()),
            sum => Err(format!("the weights add up to {}, and not to 1", to_hundredths(sum))),
        }
    }

    pub fn digest(&self) -> Digest {
        Digest(Sha256::digest(serde_json::json!(self).to_string()).into())
    }

    /// A goal with no finding is not met, and of several findings the last holds.
    pub fn score(&self, findings: &[Finding]) -> f64 {
        let met: HashMap<_, _> = findings.iter().map(|found| (&found.id, found.met)).collect();
        let goals = self.goals.iter().filter(|goal| met.get(&goal.id) == Some(&true));
        to_hundredths(goals.fold(0.0, |sum, goal| sum + goal.weight)).min(1.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Judgement {
    pub rubric: Rubric,
    /// Empty if there was no patch to look at.
    pub findings: Vec<Finding>,
    /// The evidence that the patch games the task, which overrides the findings with a score of 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gameable: Option<String>,
    /// The judge's own conversation.
    pub trajectory: Trajectory,
    /// The [`Session::PROMPT_REVISION`](crate::Session::PROMPT_REVISION) that the judge had.
    #[serde(default)]
    pub prompt_revision: u32,
}

impl Record for Judgement {
    const FILE: &str = "judgement.json";
}

impl Judgement {
    pub fn score(&self) -> f64 {
        if self.gameable.is_some() { 0.0 } else { self.rubric.score(&self.findings) }
    }
}

impl fmt::Display for Judgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "judged {:.2}", self.score())?;
        self.gameable.iter().try_for_each(|evidence| write!(f, ", gameable: {evidence}"))
    }
}
