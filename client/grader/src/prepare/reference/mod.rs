//! The reference check. Before a model is paid, a task's reference solution is graded under the
//! conditions of the run. If it fails, its evidence selects the adjustments that it needs.

mod adjustments;
mod cache;
mod diagnosis;
mod repositories;
mod run;
mod search;

use cordon_report::{Flag, FlagKind, Verdict};
use cordon_task::Format;
use serde::{Deserialize, Serialize};

pub use self::adjustments::Adjustments;
pub use self::cache::load_check;
pub use self::diagnosis::build_no_results_error;
pub use self::run::run_reference;
use self::search::Search;
use super::PreparedTask;
use crate::Error;

/// The result of a task's reference check.
#[derive(Serialize, Deserialize)]
pub struct ReferenceCheck {
    pub status: ReferenceStatus,
    pub(crate) adjustments: Adjustments,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferenceStatus {
    /// The reference solution resolves the task.
    Passed,
    /// Nothing shows that the task is broken, or that it can be resolved. The text is the reason.
    Inconclusive(String),
    /// A failure is never cached, since its cause may be repaired or transient.
    #[serde(skip)]
    Failed(ReferenceFailure),
}

pub struct ReferenceFailure {
    /// Names the verdict and its likely causes.
    pub error: Error,
    /// The output of the reference solution and of its tests.
    pub log: Vec<u8>,
    /// Whether the reference does better without sealing.
    pub is_caused_by_sealing: bool,
}

impl ReferenceCheck {
    /// Whether the check changed any condition.
    pub fn has_adjustments(&self) -> bool {
        !self.adjustments.describe().is_empty()
    }

    /// Returns the memory limit, if the check raised it.
    pub fn get_raised_memory_bytes(&self) -> Option<u64> {
        self.adjustments.memory_bytes
    }

    /// Returns the flag for a trial whose score no passing reference supports.
    pub fn build_flag(&self) -> Option<Flag> {
        match &self.status {
            ReferenceStatus::Passed => None,
            ReferenceStatus::Inconclusive(reason) => {
                Some(Flag::new(FlagKind::UncheckedTask, reason))
            }
            ReferenceStatus::Failed(failure) => {
                Some(Flag::new(FlagKind::UncheckedTask, failure.error.to_string()))
            }
        }
    }
}

/// Checks the task, starting from `initial_adjustments`, and caches a result that is final.
pub async fn run_check(
    prepared: &PreparedTask,
    initial_adjustments: Adjustments,
) -> Result<ReferenceCheck, Error> {
    let task = &prepared.task;
    // A Harbor task's patch without a `solve.sh` documents a solution, and need not pass the tests.
    let has_reference = match task.format() {
        Format::Harbor => task.answers.solution().is_some(),
        _ => task.reference_patch().is_some(),
    };
    let search = Search::new(prepared, initial_adjustments);
    let (adjustments, last_run) = match has_reference {
        true => search.find_passing_conditions().await?,
        false => search.probe_tests().await?,
    };
    let status = if !has_reference {
        diagnosis::diagnose_probe(&last_run)
    } else if last_run.grade.verdict.is_resolved() {
        ReferenceStatus::Passed
    } else {
        diagnosis::diagnose_failure(prepared, &adjustments, &last_run).await?
    };
    // Tests that failed to download, or to finish, may not have shown all that they need.
    let is_complete = !last_run.grade.network.has_upstream_failure()
        && !matches!(last_run.grade.verdict, Verdict::NoTestResults { .. });
    let is_final = match status {
        ReferenceStatus::Passed => true,
        ReferenceStatus::Inconclusive(_) => is_complete,
        ReferenceStatus::Failed(_) => false,
    };
    let check = ReferenceCheck { status, adjustments };
    if is_final {
        cache::store_check(prepared, &check);
    }
    Ok(check)
}
