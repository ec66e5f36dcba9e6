//! After the tests: the review of a user's messages, and the judge.

use std::collections::BTreeSet;

use cordon_report::{
    FolderError, Judgement, PASS_MARK, Role, RunFolder, Session, TrialFolder, TrialResult, Verdict,
    read_json, write_json,
};
use serde::{Deserialize, Serialize};

use super::{Break, Trial};
use crate::{Judge, Solver};

const REVISIONS_FILE: &str = "prompt-revisions.json";

/// The revisions of the simulated user's and the judge's prompts that a run has used. A run that
/// an earlier release began continues with the current prompts, and so has more than one.
#[derive(Default, Serialize, Deserialize)]
struct PromptRevisions {
    revisions: BTreeSet<u32>,
}

impl Trial<'_> {
    pub(super) async fn assess(&self, result: &mut TrialResult) -> Result<(), Break> {
        let (task, meter) = (&*self.stage.task, &self.run.meter);
        let revisions = record_prompt_revisions(&self.run.folder)?;
        if let (Some(user), Some(session)) = (&self.run.helpers.user, self.folder.read()?) {
            let (review, usage) = user.review(task, &session, meter).await?;
            self.folder.write(&review)?;
            result.interaction = Some(review.interaction());
            result.overhead.extend((usage.replies > 0).then_some((Role::Tagger, usage)));
        }
        if let Some(judge) = &self.run.helpers.judge {
            self.apply_judge(judge, result).await?;
        }
        if revisions.len() > 1 {
            let note = format!("; the run mixes prompt revisions {revisions:?}");
            result.detail.get_or_insert_default().push_str(&note);
        }
        Ok(())
    }

    /// Replaces the tests' score with the judge's, unless the tests' results were forged.
    async fn apply_judge(&self, judge: &Judge, result: &mut TrialResult) -> Result<(), Break> {
        let (task, meter) = (&*self.stage.task, &self.run.meter);
        let ready = self.stage.ready(self.run).await?;
        let rubric =
            ready.rubric.get_or_try_init(|| judge.rubric(task, &ready.grader, meter)).await?;
        result.rubric = Some(rubric.digest());
        if let Some(verdict) = self.keep_forged_verdict()? {
            result.resolved = false;
            result.score = Some(0.0);
            result.test_score = Some(0.0);
            result.detail = Some(format!("not judged; {verdict}"));
            return Ok(());
        }
        let patch = self.folder.patch()?;
        let judgement = judge.assess(task, &ready.grader, rubric.clone(), &patch, meter).await?;
        self.folder.write(&judgement)?;
        let tests = result.detail.take().unwrap_or_default();
        result.resolved = judgement.score() >= PASS_MARK;
        result.score = Some(judgement.score());
        result.detail = Some(format!("{judgement}; {tests}"));
        result.overhead.insert(Role::Judge, judgement.trajectory.usage());
        Ok(())
    }

    /// Returns the trial's verdict if it is `Forged`. Grading an earlier run again sees only the
    /// patch, so a forgery elsewhere in that run's sandbox is copied from that run's verdict.
    fn keep_forged_verdict(&self) -> Result<Option<Verdict>, FolderError> {
        if let Solver::Earlier(run) = &self.run.solver
            && self.stage.task.grades_state()
        {
            let earlier = run.trial(self.stage.task.id(), self.attempt);
            if let Some(verdict) = read_forged_verdict(&earlier)? {
                let log = std::fs::read(earlier.test_output_path()).unwrap_or_default();
                self.folder.write_verdict(&verdict, &log)?;
            }
        }
        read_forged_verdict(&self.folder)
    }
}

fn read_forged_verdict(trial: &TrialFolder) -> Result<Option<Verdict>, FolderError> {
    Ok(trial.verdict()?.filter(|verdict| matches!(verdict, Verdict::Forged { .. })))
}

/// Adds the current revision to the run's [`PromptRevisions`], and returns them all. The trials are
/// read only the first time that a revision works on the run.
fn record_prompt_revisions(run: &RunFolder) -> Result<BTreeSet<u32>, FolderError> {
    let path = run.path().join(REVISIONS_FILE);
    let mut record: PromptRevisions = read_json(&path)?.unwrap_or_default();
    if record.revisions.insert(Session::PROMPT_REVISION) {
        for trial in run.trials() {
            // An unfinished agent runs again, and its session is replaced.
            if trial.verdict()?.is_some() || trial.work()?.is_some() {
                record.revisions.extend(trial.read::<Session>()?.map(|s| s.prompt_revision));
            }
            record.revisions.extend(trial.read::<Judgement>()?.map(|j| j.prompt_revision));
        }
        write_json(&path, &record)?;
    }
    Ok(record.revisions)
}
