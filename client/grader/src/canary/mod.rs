//! Detects forged results. The patched code runs inside the tests' process, where it can report any
//! result. So a success is tested again with tests that must fail; a submission that still passes
//! them has forged its results.

mod injection;

use cordon_report::{Flag, FlagKind, Verdict};
use cordon_task::Format;

use self::injection::find_language;
pub use self::injection::inject_canary;
use crate::conditions::Conditions;
use crate::prepare::reference::run_reference;
use crate::prepare::{Cached, get_or_compute};
use crate::runner::{TestMode, run_tests};
use crate::{Error, Grade, GraderConfig, Submission};

/// The canary of one task.
#[derive(Default)]
pub struct Canary {
    /// The tests that the injection did not make fail: the reference solution passes them too.
    unaffected_tests: Cached<Vec<String>>,
}

pub fn is_enabled(config: &GraderConfig) -> bool {
    config.seal && config.canary
}

impl Canary {
    /// Replaces the verdict in `grade` if `submission` is forged, and flags a canary that cannot fail.
    pub async fn check_grade(
        &self,
        conditions: Conditions<'_>,
        submission: &mut Submission,
        grade: &mut Grade,
    ) -> Result<(), Error> {
        let task = conditions.task();
        let mut hidden_tests = conditions.prepared.tests.hidden_tests.iter();
        let can_inject = task.format() == Format::Harbor
            || hidden_tests.any(|change| find_language(&change.path()).is_some());
        if can_inject {
            let canary_grade =
                Box::pin(run_tests(conditions, submission, TestMode::Canary)).await?;
            let passed_tests = list_passed_tests(&canary_grade.verdict);
            if passed_tests.is_empty() {
                return Ok(());
            }
            let unaffected_tests = get_or_compute(&self.unaffected_tests, async || {
                let reference = run_reference(conditions, TestMode::Canary).await?;
                Ok(list_passed_tests(&reference.grade.verdict))
            });
            let unaffected_tests = unaffected_tests.await?;
            if let Some(test) = passed_tests.iter().find(|test| !unaffected_tests.contains(test)) {
                grade.verdict =
                    Verdict::Forged { reason: format!("{test} passed when it was made to fail") };
                return Ok(());
            }
            if unaffected_tests.len() < task.answers.fail_to_pass.len() {
                return Ok(());
            }
        }
        grade.flags.push(Flag::new(FlagKind::NoCanary, "no hidden test could be made to fail"));
        Ok(())
    }
}

fn list_passed_tests(verdict: &Verdict) -> Vec<String> {
    match verdict {
        Verdict::Tested { fail_to_pass, .. } => fail_to_pass.passed.clone(),
        Verdict::Rewarded { reward } if *reward > 0.0 => vec!["the verifier".to_owned()],
        _ => Vec::new(),
    }
}
