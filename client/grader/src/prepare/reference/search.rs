//! Searches for the adjustments under which a reference solution passes.

use cordon_api::Limits;
use cordon_report::{Flag, Resource, TrialPhase};

use super::Adjustments;
use super::run::{ReferenceRun, run_reference, run_untouched};
use crate::Error;
use crate::conditions::{Conditions, NetworkMode};
use crate::prepare::PreparedTask;
use crate::runner::TestMode;

/// A recording can end early, as when a client rejects the proxy's certificate, and so miss a host.
const MAX_RECORDINGS: usize = 3;

#[derive(Clone)]
pub struct Search<'a> {
    prepared: &'a PreparedTask,
    adjustments: Adjustments,
    remaining_recordings: usize,
    /// Why requests failed in the last recording, where nothing that could be allowed was refused.
    recording_failures: Vec<Flag>,
}

impl<'a> Search<'a> {
    pub fn new(prepared: &'a PreparedTask, adjustments: Adjustments) -> Self {
        Self {
            prepared,
            adjustments,
            remaining_recordings: MAX_RECORDINGS,
            recording_failures: Vec::new(),
        }
    }

    /// Returns the adjustments under which the reference does best, and its run under them.
    pub async fn find_passing_conditions(mut self) -> Result<(Adjustments, ReferenceRun), Error> {
        let mut run = self.follow_evidence().await?;
        if !run.grade.verdict.is_resolved() {
            // The failure may be a flaky test's.
            run = self.follow_evidence().await?;
        }
        // Keeping state exposes more to the agent, so it is adopted only if it helps.
        let mut candidate = self.clone();
        while !run.grade.verdict.is_resolved() && candidate.keep_more_state(&run) {
            let candidate_run = candidate.follow_evidence().await?;
            if candidate_run.grade.verdict.score() > run.grade.verdict.score() {
                self = candidate.clone();
                run = candidate_run;
            }
        }
        if !run.grade.verdict.is_resolved() {
            run.grade.flags.splice(..0, self.recording_failures);
        } else if run.solution.network.has_requests() {
            self.record_untouched_sandbox().await?;
        }
        Ok((self.adjustments, run))
    }

    /// Runs the tests of a task that has no reference, to learn their downloads and their memory use.
    pub async fn probe_tests(mut self) -> Result<(Adjustments, ReferenceRun), Error> {
        let mut run = self.record_network().await?;
        if run.grade.network.has_upstream_failure() {
            run = self.record_network().await?;
        }
        while self.raise_memory(&run) {
            run = self.record_network().await?;
        }
        Ok((self.adjustments, run))
    }

    /// Runs the reference, and repeats that with one more adjustment for as long as it fails with a
    /// kill or a refusal that an adjustment can prevent.
    async fn follow_evidence(&mut self) -> Result<ReferenceRun, Error> {
        loop {
            let run = self.run_in_mode(NetworkMode::Restricted).await?;
            if run.grade.verdict.is_resolved()
                || !(self.raise_memory(&run) || self.allow_requests(&run).await?)
            {
                return Ok(run);
            }
        }
    }

    /// Records the reference's requests, if `failed_run` had one refused. Returns whether that
    /// allowed anything new.
    async fn allow_requests(&mut self, failed_run: &ReferenceRun) -> Result<bool, Error> {
        if self.remaining_recordings == 0 || !self.has_adjustable_refusal(failed_run) {
            return Ok(false);
        }
        let previous = self.adjustments.clone();
        let recording = self.record_network().await?;
        let is_changed = self.adjustments != previous;
        let is_worth_repeating = is_changed || recording.grade.network.has_upstream_failure();
        self.remaining_recordings =
            if is_worth_repeating { self.remaining_recordings - 1 } else { 0 };
        Ok(is_changed)
    }

    /// Keeps the agent's processes, or else its git history. Returns whether either was left to keep.
    fn keep_more_state(&mut self, failed_run: &ReferenceRun) -> bool {
        let task = &self.prepared.task;
        let harbor = &task.machine.harbor;
        let may_need_processes =
            failed_run.solution.has_left_processes && harbor.chosen_subject.is_none();
        // Tests that run on a patch have the history already.
        let may_need_history = self.prepared.squashes_history()
            && task.grades_state()
            && harbor.chosen_history.is_none();
        if may_need_processes && !self.adjustments.keeps_processes {
            self.adjustments.keeps_processes = true;
        } else if may_need_history && !self.adjustments.keeps_history {
            self.adjustments.keeps_history = true;
        } else {
            return false;
        }
        true
    }

    /// A `solve.sh` that downloads may have filled a cache, or installed a tool, that the tests would
    /// otherwise fetch themselves. An agent need not have done so.
    async fn record_untouched_sandbox(&mut self) -> Result<(), Error> {
        let conditions = Conditions::new(self.prepared, &self.adjustments);
        let has_gate = conditions.get_project(TrialPhase::Tests).is_some();
        if has_gate || self.prepared.get_download_proxy(TrialPhase::Tests).is_some() {
            let recording = Conditions { network_mode: NetworkMode::Recording, ..conditions };
            let run = Box::pin(run_untouched(recording, TestMode::Real)).await?;
            self.adjustments = Adjustments::from_recording(conditions, &run);
        }
        Ok(())
    }

    /// Doubles a default memory limit at which `run` lost a process. Returns whether it did.
    fn raise_memory(&mut self, run: &ReferenceRun) -> bool {
        let config = &self.prepared.config;
        let default_bytes = config.tests.limits(Limits::default()).memory_bytes;
        let current_bytes = self.adjustments.memory_bytes.unwrap_or(default_bytes);
        let max_bytes = config.reference_check.max_memory_bytes.unwrap_or(0);
        let is_raised = run.count_kills(Resource::Memory) > 0 && current_bytes < max_bytes;
        if is_raised {
            self.adjustments.memory_bytes = Some(current_bytes.saturating_mul(2).min(max_bytes));
        }
        is_raised
    }

    fn has_adjustable_refusal(&self, run: &ReferenceRun) -> bool {
        let phases =
            [(TrialPhase::Agent, &run.solution.network), (TrialPhase::Tests, &run.grade.network)];
        phases.into_iter().any(|(phase, network)| {
            network.has_withheld_release()
                || network.has_refused_host() && self.prepared.get_download_proxy(phase).is_some()
        })
    }

    /// Runs the reference with all that an adjustment could allow, and allows what it used.
    async fn record_network(&mut self) -> Result<ReferenceRun, Error> {
        let run = self.run_in_mode(NetworkMode::Recording).await?;
        self.recording_failures = run.grade.network.build_failure_flags();
        self.adjustments =
            Adjustments::from_recording(Conditions::new(self.prepared, &self.adjustments), &run);
        Ok(run)
    }

    async fn run_in_mode(&self, network_mode: NetworkMode) -> Result<ReferenceRun, Error> {
        let conditions =
            Conditions { network_mode, ..Conditions::new(self.prepared, &self.adjustments) };
        Box::pin(run_reference(conditions, TestMode::Real)).await
    }
}
