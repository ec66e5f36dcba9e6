//! The one trial loop: fork, let the agent work, take its patch, test it, have it assessed, and try
//! again after an error that may pass.

mod assessment;
mod attempt;
mod grading;

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use cordon_grader::{Grade, Submission};
use cordon_report::{
    Artifacts, FolderError, RunFolder, Session, Status, TrialFolder, TrialResult, Verdict,
};

use crate::run::Shared;
use crate::solver::log_of;
use crate::stage::Stage;
use crate::{Fault, Halt, Solver};

/// How long a lost daemon has to come back, as a service manager would have it do.
const DAEMON_PATIENCE: Duration = Duration::from_secs(5);
const MAX_LOG_MEBIBYTES: u64 = 1024;

/// One attempt at one task.
pub struct Trial<'a> {
    run: &'a Shared,
    stage: &'a Stage,
    attempt: u32,
    folder: TrialFolder,
}

/// Why a try ended without a score.
enum Break {
    Fault(Fault),
    /// The trial is left for when the run is resumed.
    Unfinished,
    Folder(FolderError),
}

impl From<Fault> for Break {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<cordon_grader::Error> for Break {
    fn from(error: cordon_grader::Error) -> Self {
        Self::Fault(error.into())
    }
}

impl From<FolderError> for Break {
    fn from(error: FolderError) -> Self {
        Self::Folder(error)
    }
}

impl<'a> Trial<'a> {
    pub fn new(run: &'a Shared, stage: &'a Stage, attempt: u32) -> Self {
        Self { run, stage, attempt, folder: run.folder.trial(stage.task.id(), attempt) }
    }

    /// `None` if the trial is left unfinished.
    pub async fn run(self) -> Result<Option<TrialResult>, FolderError> {
        let mut retries = self.run.pace.retries;
        loop {
            let retried = self.folder.set_aside()?.iter().map(|earlier| earlier.status).collect();
            let (task, attempt) = (self.stage.task.id().to_owned(), self.attempt);
            let mut result = TrialResult { task, attempt, ..TrialResult::default() };
            match self.try_once(&mut result).await {
                Ok(()) => {}
                Err(Break::Fault(fault)) => {
                    (result.status, result.error) = (fault.class, Some(fault.message));
                    (result.resolved, result.score) = (false, None);
                }
                Err(Break::Unfinished) => return Ok(None),
                Err(Break::Folder(error)) => return Err(error),
            }
            result.retried = retried;
            self.folder.write_result(&result)?;
            if result.status == Status::Infrastructure {
                self.recover().await;
            }
            if retries == 0 || !result.status.may_pass() || self.run.meter.halted().is_some() {
                return Ok(Some(result));
            }
            retries -= 1;
        }
    }

    async fn try_once(&self, result: &mut TrialResult) -> Result<(), Break> {
        if !self.run.helpers.assess() {
            return self.test(result).await;
        }
        match self.folder.tested()? {
            Some(so_far) => *result = so_far,
            None => {
                self.test(result).await?;
                self.folder.write_tested(result)?;
            }
        }
        let mut seconds = 0.0;
        let assessed = timed(&mut seconds, self.assess(result)).await;
        result.seconds.judging = seconds;
        assessed.map_err(|failure| match failure {
            Break::Fault(fault) => self.break_off(fault, Status::Judge),
            other => other,
        })
    }

    /// A model's failure gets `class`, unless the run's own cap is what stopped it.
    fn break_off(&self, fault: Fault, class: Status) -> Break {
        match self.run.meter.halted() {
            _ if fault.class != Status::Provider => Break::Fault(fault),
            Some(Halt::Cap(_)) => Break::Unfinished,
            _ => Break::Fault(Fault { class, ..fault }),
        }
    }

    async fn test(&self, result: &mut TrialResult) -> Result<(), Break> {
        let grade = match &self.run.solver {
            Solver::Logs(folder) => self.read_log(folder)?,
            Solver::Predictions { .. } if !self.run.solver.needs_sandbox(&self.stage.task) => {
                self.folder.write_artifacts(&Artifacts::default())?;
                Verdict::NoPatch { reason: "none was predicted".to_owned() }.into()
            }
            _ => return self.grade_in_sandbox(result).await,
        };
        self.record_grade(grade, result)
    }

    /// An agent that has finished never runs again, which would give it a second chance.
    async fn work(&self, result: &mut TrialResult) -> Result<Submission, Break> {
        if let Some(so_far) = self.folder.work()? {
            *result = so_far;
            return Ok(Submission::from_patch(self.folder.patch()?));
        }
        self.create_submission(result).await
    }

    async fn create_submission(&self, result: &mut TrialResult) -> Result<Submission, Break> {
        let mut artifacts = Artifacts::default();
        let work = match &self.run.solver {
            Solver::Predictions { patches, .. } => {
                Ok(Submission::from_patch(patches[self.stage.task.id()].clone().into()))
            }
            Solver::Earlier(run) => self.copy_work(run, result, &mut artifacts),
            _ => self.run_agent(result, &mut artifacts).await,
        };
        // A fault ends the try early, but all that it has produced by then is kept.
        result.steps = artifacts.trajectory.turns().count();
        result.usage = artifacts.trajectory.usage();
        artifacts.patch = work.as_ref().map(|work| work.patch().to_vec()).unwrap_or_default();
        if artifacts.trajectory.actions().next().is_some() {
            let directory = self.run.folder.clues(self.stage.task.id())?.directory;
            result.habits = cordon_audit::habits(&artifacts, &directory);
        }
        self.folder.write_artifacts(&artifacts)?;
        if work.is_ok() && !self.stage.task.grades_state() {
            self.folder.write_work(result)?;
        }
        work
    }

    fn copy_work(
        &self,
        run: &RunFolder,
        result: &mut TrialResult,
        artifacts: &mut Artifacts,
    ) -> Result<Submission, Break> {
        let task = self.stage.task.id();
        let earlier = run.trial(task, self.attempt);
        let so_far = earlier.work()?.or(earlier.tested()?).or(earlier.result()?);
        let so_far = so_far.filter(|so_far| so_far.status == Status::Scored);
        *result = so_far.ok_or(Break::Unfinished)?;
        result.interaction = earlier.result()?.and_then(|ended| ended.interaction);
        earlier.read::<Session>()?.iter().try_for_each(|session| self.folder.write(session))?;
        *artifacts = earlier.artifacts()?;
        self.run.folder.write_clues(task, &run.clues(task)?)?;
        Ok(Submission::from_patch(artifacts.patch.clone()))
    }

    fn read_log(&self, folder: &Path) -> Result<Grade, Break> {
        let (path, mut log) = (log_of(folder, &self.stage.task), Vec::new());
        let file = std::fs::File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let read = file.and_then(|(bytes, mut file)| match bytes >> 20 {
            MAX_LOG_MEBIBYTES.. => {
                Err(std::io::Error::other(format!("it has {MAX_LOG_MEBIBYTES} MiB or more")))
            }
            _ => file.read_to_end(&mut log),
        });
        read.map_err(|error| Fault::task(format!("cannot read {}: {error}", path.display())))?;
        self.folder.write_artifacts(&Artifacts::default())?;
        let verdict = self.stage.task.grade_log(&String::from_utf8_lossy(&log));
        Ok(Grade::from_log(verdict, log))
    }

    /// Waits for the daemon, and halts the run if it stays away.
    async fn recover(&self) {
        self.stage.clear().await;
        let deadline = Instant::now() + DAEMON_PATIENCE;
        while let Err(error) = self.run.client.snapshots().await {
            if Instant::now() > deadline {
                return self.run.meter.halt(Halt::Broken(error.message));
            }
            tokio::time::sleep(DAEMON_PATIENCE / 20).await;
        }
    }
}

/// The phase is boxed, as the grader's futures are too large to be copied up a stack of callers.
fn timed<T>(seconds: &mut f64, phase: impl Future<Output = T>) -> impl Future<Output = T> {
    let phase = Box::pin(phase);
    async move {
        let started = Instant::now();
        let output = phase.await;
        *seconds = started.elapsed().as_secs_f64();
        output
    }
}
