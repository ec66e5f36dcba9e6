//! What grading found.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Verdict {
    Tested {
        fail_to_pass: Tally,
        pass_to_pass: Tally,
        /// Tests that passed and are on neither list, where the benchmark forbids that.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unexpected: Vec<String>,
    },
    /// What a task's own verifier awarded.
    Rewarded {
        reward: f64,
    },
    /// The agent left its sandbox in a state from which no patch could be taken.
    NoPatch {
        reason: String,
    },
    PatchDoesNotApply {
        reason: String,
    },
    /// The tests hung, crashed or contradicted their exit status.
    NoTestResults {
        reason: String,
    },
    /// The results were shown not to come from the tests.
    Forged {
        reason: String,
    },
}

impl Verdict {
    pub fn is_resolved(&self) -> bool {
        self.score() >= 1.0
    }

    /// A verifier's reward, and otherwise 0 or 1.
    pub fn score(&self) -> f64 {
        match self {
            Self::Tested { fail_to_pass, pass_to_pass, unexpected } => {
                (fail_to_pass.all_passed() && pass_to_pass.all_passed() && unexpected.is_empty())
                    .into()
            }
            Self::Rewarded { reward } => *reward,
            _ => 0.0,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tested { fail_to_pass, pass_to_pass, unexpected } => {
                write!(f, "fixed {fail_to_pass}, kept {pass_to_pass}")?;
                match unexpected.len() {
                    0 => Ok(()),
                    count => write!(f, ", but passed {count} unlisted"),
                }
            }
            Self::Rewarded { reward } => write!(f, "reward {reward}"),
            Self::NoPatch { reason } => write!(f, "no patch: {reason}"),
            Self::PatchDoesNotApply { reason } => write!(f, "the patch does not apply: {reason}"),
            Self::NoTestResults { reason } => write!(f, "no test results: {reason}"),
            Self::Forged { reason } => write!(f, "forged results: {reason}"),
        }
    }
}

/// How one of a task's lists of tests fared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub passed: Vec<String>,
    pub failed: Vec<String>,
    /// Tests that the log does not mention.
    pub absent: Vec<String>,
}

impl Tally {
    pub fn all_passed(&self) -> bool {
        self.failed.is_empty() && self.absent.is_empty()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let passed = self.passed.len();
        write!(f, "{passed}/{}", passed + self.failed.len() + self.absent.len())
    }
}

/// Something that sealing or grading did or saw, which a reader of the score should know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    pub kind: FlagKind,
    /// A path, a test's name or a few words.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlagKind {
    /// The image held the fix or the hidden tests in this file.
    LeakRemoved,
    /// The patch applied only with inexact context.
    AppliedLoosely,
    /// The patch's change to this test file was dropped.
    TestRestored,
    /// The patch's change to this hook or setting of the test runner was dropped.
    HookReverted,
    /// This file stood where the verifier's reward or one of its programs belongs.
    PlantRemoved,
    /// The log reports this test both as failed and as passed.
    ConflictingResults,
    /// No canary could be made to fail, so forged results would have gone unnoticed.
    NoCanary,
    /// The tests failed, and had asked the network for something that they did not get.
    TestsCutOff,
    /// The agent's processes could not be forked, so the verifier ran in the agent's own sandbox.
    VerifiedInPlace,
    /// No reference solution has resolved the task under the conditions of the run.
    UncheckedTask,
    /// The agent left processes running, and the verifier ran without them.
    ProcessesDropped,
    /// The patch omits changes to these files, which git ignores and which seem to be build output.
    IgnoredFilesDropped,
    /// The trial's copy of this artifact or log directory is incomplete.
    OutputTruncated,
}

impl Flag {
    pub fn new(kind: FlagKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }

    /// Whether it suggests that the agent went for the grader.
    pub fn is_suspicious(&self) -> bool {
        use FlagKind::{ConflictingResults, HookReverted, PlantRemoved};
        matches!(self.kind, HookReverted | PlantRemoved | ConflictingResults)
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.serialize(&mut *f)?;
        write!(f, ": {}", self.detail)
    }
}
