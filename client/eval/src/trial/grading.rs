//! The grading of a trial, under the conditions that its task's reference check has set.

use cordon_grader::{Grade, ReferenceCheck, ReferenceStatus, Submission};
use cordon_report::{FlagKind, Status, TrialPhase, TrialResult};

use super::{Break, Trial, timed};
use crate::stage::Ready;
use crate::{Fault, Solver};

impl Trial<'_> {
    /// Obtains the submission and grades it. The reference check precedes an agent. Where a trial
    /// costs nothing to repeat, the check waits for a failure, and the trial is then repeated if the
    /// check has changed its conditions.
    pub(super) async fn grade_in_sandbox(&self, result: &mut TrialResult) -> Result<(), Break> {
        let initial_result = result.clone();
        let mut setup_seconds = 0.0;
        let (ready, is_checked) = timed(&mut setup_seconds, self.prepare_task()).await?;
        let submission = self.work(result).await?;
        let mut graded = self.grade_submission(&ready, submission, result).await;

        let may_need_adjustment = match &graded {
            Ok(()) => !result.resolved,
            Err(error) => matches!(error, Break::Fault(Fault { class: Status::Verifier, .. })),
        };
        let mut check = ready.grader.find_reference_check().await?;
        if may_need_adjustment {
            let mut check_seconds = 0.0;
            check = timed(&mut check_seconds, self.check_reference(&ready)).await?;
            setup_seconds += check_seconds;
            if !is_checked && check.is_some_and(ReferenceCheck::has_adjustments) {
                *result = initial_result;
                let submission = self.create_submission(result).await?;
                graded = self.grade_submission(&ready, submission, result).await;
            }
        }
        result.seconds.setup += setup_seconds;
        result.adjustments = ready.grader.list_adjustments().await?;
        result.flags.retain(|flag| flag.kind != FlagKind::UncheckedTask);
        result
            .flags
            .extend(check.filter(|_| !result.resolved).and_then(ReferenceCheck::build_flag));
        match graded {
            // A judge's score does not rest on the tests.
            Err(Break::Fault(Fault { class: Status::Verifier, message }))
                if self.run.helpers.judge.is_some() =>
            {
                result.detail = Some(message);
                Ok(())
            }
            graded => graded,
        }
    }

    /// Returns the prepared task, and whether its reference check has set its conditions.
    async fn prepare_task(&self) -> Result<(std::sync::Arc<Ready>, bool), Fault> {
        let ready = self.stage.ready(self.run).await?;
        let check = match self.run.solver {
            Solver::Agent(_) => self.check_reference(&ready).await?,
            _ => ready.grader.find_reference_check().await?,
        };
        let is_checked = check.is_some();
        Ok((ready, is_checked))
    }

    /// Runs the task's reference check, unless the run has none. Fails if the task is invalid and
    /// the run does not accept that.
    async fn check_reference<'a>(
        &self,
        ready: &'a Ready,
    ) -> Result<Option<&'a ReferenceCheck>, Fault> {
        let settings = &self.run.settings;
        if !settings.checks_reference {
            return Ok(None);
        }
        let check = ready.grader.check_reference().await?;
        if let Some(memory_bytes) = check.get_raised_memory_bytes() {
            self.stage.set_memory_bytes(memory_bytes);
        }
        let accepts_invalid_task = settings.runs_invalid_tasks || self.run.helpers.judge.is_some();
        if let ReferenceStatus::Failed(failure) = &check.status
            && !accepts_invalid_task
        {
            let file_name = self.folder.write_reference_log(&failure.log)?;
            let mut fault = Fault::from(failure.error.clone());
            fault.message += &format!(
                ". The trial's {file_name} has its output; --run-invalid-tasks runs the task regardless"
            );
            return Err(fault);
        }
        Ok(Some(check))
    }

    async fn grade_submission(
        &self,
        ready: &Ready,
        mut submission: Submission,
        result: &mut TrialResult,
    ) -> Result<(), Break> {
        result.image_id = Some(ready.image_id);
        submission.verifier_log_directory = Some(self.folder.verifier_logs_path());
        let grade = timed(&mut result.seconds.grading, ready.grader.grade(submission)).await?;
        self.record_grade(grade, result)
    }

    pub(super) fn record_grade(&self, grade: Grade, result: &mut TrialResult) -> Result<(), Break> {
        self.folder.write_verdict(&grade.verdict, &grade.log)?;
        result.resolved = grade.verdict.is_resolved();
        result.score = Some(grade.verdict.score());
        result.test_score = result.score;
        result.detail = Some(grade.verdict.to_string());
        // A result that was copied from an earlier run has the events of that run's tests.
        result.refusals.retain(|refusal| refusal.phase == TrialPhase::Agent);
        result.kills.retain(|kill| kill.phase == TrialPhase::Agent);
        result.refusals.extend(grade.list_refusals());
        result.kills.extend(grade.kills);
        result.flags.extend(grade.flags);
        Ok(())
    }
}
