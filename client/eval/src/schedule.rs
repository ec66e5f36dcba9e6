//! Starts trials as there is room for them, until all have ended or something halts the run.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_report::{FolderError, Status, Stop, TrialResult, Usage};
use tokio::task::{Id, JoinSet};

use crate::Halt;
use crate::admission::Admission;
use crate::run::Shared;
use crate::stage::Stage;
use crate::trial::Trial;

/// For how many waiting tasks the images are fetched.
const FETCH_AHEAD: usize = 3;
/// This many errors in a row that are not the tasks' own mean that something is broken.
const MAX_ERRORS_IN_A_ROW: usize = 10;
/// How often free memory and the clock are looked at.
const TICK: Duration = Duration::from_millis(500);

/// How a run stands. The counts include what ended before it was resumed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub planned: usize,
    pub ended: usize,
    pub resolved: usize,
    pub errors: usize,
    pub running: usize,
    pub spent: Usage,
    pub time_left: Option<Duration>,
}

impl Progress {
    pub(crate) fn count(&mut self, result: &TrialResult) {
        self.ended += 1;
        self.resolved += usize::from(result.resolved);
        self.errors += usize::from(result.status != Status::Scored);
    }
}

/// A task that has attempts to make.
pub struct Waiting {
    pub stage: Arc<Stage>,
    pub attempts: VecDeque<u32>,
    pub is_fetching: bool,
}

pub struct Schedule {
    run: Arc<Shared>,
    admission: Admission,
    waiting: VecDeque<Waiting>,
    running: JoinSet<Result<Option<TrialResult>, FolderError>>,
    memory_limits: HashMap<Id, u64>,
    fetching: JoinSet<()>,
    progress: Progress,
    started: Instant,
    ended_before: usize,
    errors_in_a_row: usize,
}

impl Schedule {
    pub fn new(run: Arc<Shared>, waiting: VecDeque<Waiting>, progress: Progress) -> Self {
        Self {
            admission: Admission::new(run.pace.jobs),
            run,
            waiting,
            running: JoinSet::new(),
            memory_limits: HashMap::new(),
            fetching: JoinSet::new(),
            progress,
            started: Instant::now(),
            ended_before: progress.ended,
            errors_in_a_row: 0,
        }
    }

    pub async fn carry_out(
        mut self,
        interrupt: impl Future<Output = ()>,
        watch: impl FnMut(&Progress, Option<&TrialResult>),
    ) -> Result<Progress, FolderError> {
        let worked = self.work(interrupt, watch).await;
        self.running.shutdown().await;
        worked.and(self.save_spent()).map(|()| self.progress)
    }

    /// At a cap on the model's use, trials that need no more of it are left to end. Any other halt
    /// leaves them running, for the caller to cut short.
    async fn work(
        &mut self,
        interrupt: impl Future<Output = ()>,
        mut watch: impl FnMut(&Progress, Option<&TrialResult>),
    ) -> Result<(), FolderError> {
        let run = Arc::clone(&self.run);
        let (mut interrupt, mut readings) = (std::pin::pin!(interrupt), run.meter.watch());
        loop {
            self.start_trials();
            self.update_progress();
            watch(&self.progress, None);
            tokio::select! {
                ended = self.running.join_next_with_id() => {
                    let Some(ended) = ended else { return Ok(()) };
                    let (id, result) = ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
                    self.memory_limits.remove(&id);
                    if let Some(result) = result? {
                        self.note(&result);
                        self.update_progress();
                        watch(&self.progress, Some(&result));
                        if let (Some(Halt::Broken(_)), Some(_)) = (run.meter.halted(), result.error) {
                            return Ok(());
                        }
                    }
                }
                _ = readings.changed() => self.save_spent()?,
                () = &mut interrupt => {
                    run.meter.halt(Halt::Interrupted);
                    return Ok(());
                }
                () = tokio::time::sleep(TICK) => {}
            }
            if run.pace.timeout.is_some_and(|timeout| self.started.elapsed() >= timeout) {
                run.meter.halt(Halt::Cap(Stop::TimeLimit));
                return Ok(());
            }
        }
    }

    fn start_trials(&mut self) {
        while self.run.meter.halted().is_none()
            && let Some(next) = self.waiting.front_mut()
            && let limit = next.stage.get_memory_bytes()
            && self.admission.admits(limit, self.memory_limits.values().copied())
            && let Some(attempt) = next.attempts.pop_front()
        {
            let (run, stage) = (Arc::clone(&self.run), Arc::clone(&next.stage));
            self.waiting.pop_front_if(|task| task.attempts.is_empty());
            let trial = self.running.spawn(async move {
                let ended = Trial::new(&run, &stage, attempt).run().await;
                if let Some(finished) = Arc::into_inner(stage) {
                    finished.clear().await;
                }
                ended
            });
            self.memory_limits.insert(trial.id(), limit);
        }
        while self.fetching.try_join_next().is_some() {}
        for next in self.waiting.iter_mut().take(FETCH_AHEAD) {
            let (run, task) = (Arc::clone(&self.run), Arc::clone(&next.stage.task));
            if !std::mem::replace(&mut next.is_fetching, true) && run.solver.needs_sandbox(&task) {
                // A failure is met again, and reported, by the trial that needs the image.
                self.fetching.spawn(async move { drop(run.supply.fetch(&task).await) });
            }
        }
    }

    fn note(&mut self, result: &TrialResult) {
        self.progress.count(result);
        self.errors_in_a_row = if result.status.may_pass() { self.errors_in_a_row + 1 } else { 0 };
        if let Some(error) =
            result.error.as_ref().filter(|_| self.errors_in_a_row >= MAX_ERRORS_IN_A_ROW)
        {
            let cause =
                format!("{MAX_ERRORS_IN_A_ROW} trials in a row failed, the last with: {error}");
            self.run.meter.halt(Halt::Broken(cause));
        }
    }

    fn update_progress(&mut self) {
        let Progress { planned, ended, .. } = self.progress;
        let ended_now = ended - self.ended_before;
        let left_for_each_ended = (planned - ended) as f64 / ended_now.max(1) as f64;
        self.progress.time_left =
            (ended_now > 0).then(|| self.started.elapsed().mul_f64(left_for_each_ended));
        self.progress.running = self.running.len();
    }

    /// After every reply, so that a run's caps hold however often it is killed.
    fn save_spent(&mut self) -> Result<(), FolderError> {
        let spent = self.run.meter.spent();
        if std::mem::replace(&mut self.progress.spent, spent) == spent {
            return Ok(());
        }
        self.run.folder.write_spent(spent)
    }
}
