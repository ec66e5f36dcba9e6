use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::statistics::pass_at_k;
use crate::{
    Estimate, EventSummary, FolderError, Manifest, Role, RunFolder, Standing, Status, Stop,
    TrialFolder, TrialResult, Usage,
};

/// A run as it stands. `Display` gives the table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub dir: PathBuf,
    pub run: Manifest,
    pub summary: Summary,
    /// Those that have ended, in the order of the plan.
    pub trials: Vec<TrialRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrialRow {
    #[serde(flatten)]
    pub result: TrialResult,
    /// Holds the trial's `patch.diff`, `trajectory.json` and `test_output.txt`.
    pub dir: PathBuf,
}

impl TrialRow {
    pub(crate) fn read(trial: &TrialFolder) -> Result<Option<Self>, FolderError> {
        Ok(trial.result()?.map(|result| Self { result, dir: trial.path().to_owned() }))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub planned: usize,
    pub scored: usize,
    pub resolved: usize,
    /// Resolved over planned, so that no error can raise it. The other rates are alike in that.
    pub resolve_rate: f64,
    /// Each task has the same weight, so the first is the resolve rate only if every task has the
    /// same number of attempts.
    pub pass_at_k: Vec<PassAtK>,
    #[serde(flatten)]
    pub standing: Standing,
    pub errors: BTreeMap<Status, usize>,
    /// Errors after which the trial was tried again.
    pub retried: BTreeMap<Status, usize>,
    /// Trials that are still to end, or that an interruption cut short.
    pub unfinished: usize,
    /// Whether every planned trial was scored.
    pub complete: bool,
    pub stops: BTreeMap<Stop, usize>,
    #[serde(flatten)]
    pub events: EventSummary,
    /// Of the trials that are listed.
    pub usage: Usage,
    /// What those trials used beside their trajectories.
    pub overhead: BTreeMap<Role, Usage>,
    /// All that the run has paid for, with tries that failed or were interrupted.
    pub spent: Usage,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PassAtK {
    pub k: u32,
    #[serde(flatten)]
    pub estimate: Estimate,
}

impl Report {
    pub fn read(folder: &RunFolder) -> Result<Self, FolderError> {
        let rows = folder.trials().filter_map(|trial| TrialRow::read(&trial).transpose());
        Self::of(folder, rows.collect::<Result<_, _>>()?)
    }

    pub(crate) fn of(folder: &RunFolder, trials: Vec<TrialRow>) -> Result<Self, FolderError> {
        Ok(Self::new(folder.path().to_owned(), folder.manifest().clone(), trials, folder.spent()?))
    }

    pub(crate) fn new(dir: PathBuf, run: Manifest, trials: Vec<TrialRow>, spent: Usage) -> Self {
        let summary = Summary::new(&TaskTrials::all(&run, &trials), run.attempts, spent);
        Self { dir, run, summary, trials }
    }

    /// That of its folder.
    pub fn name(&self) -> Cow<'_, str> {
        self.dir.file_name().unwrap_or_default().to_string_lossy()
    }

    pub fn results(&self) -> impl Iterator<Item = &TrialResult> {
        self.trials.iter().map(|trial| &trial.result)
    }

    pub fn by_task(&self) -> Vec<TaskTrials<'_>> {
        TaskTrials::all(&self.run, &self.trials)
    }
}

/// The attempts at one task that have ended.
pub struct TaskTrials<'a> {
    pub planned: u32,
    pub ended: &'a [TrialRow],
}

impl<'a> TaskTrials<'a> {
    fn all(run: &Manifest, mut trials: &'a [TrialRow]) -> Vec<Self> {
        let tasks = run.tasks.iter().map(|task| {
            let count = trials.iter().take_while(|trial| trial.result.task == task.id).count();
            Self { planned: task.attempts, ended: trials.split_off(..count).unwrap_or_default() }
        });
        tasks.collect()
    }

    pub fn scored(&self) -> impl Iterator<Item = &'a TrialResult> + use<'a> {
        let results = self.ended.iter().map(|trial| &trial.result);
        results.filter(|result| result.status == Status::Scored)
    }

    pub fn resolved(&self) -> u32 {
        self.scored().map(|result| u32::from(result.resolved)).sum()
    }

    /// The mean over all that were planned.
    pub fn score(&self) -> f64 {
        let scores = self.scored().filter_map(|result| result.score);
        scores.fold(0.0, |sum, score| sum + score) / f64::from(self.planned)
    }
}

impl Summary {
    fn new(tasks: &[TaskTrials], attempts: u32, spent: Usage) -> Self {
        let results = || tasks.iter().flat_map(|task| task.ended).map(|trial| &trial.result);
        let planned = tasks.iter().map(|task| task.planned as usize).sum();
        let mut errors = count(results().map(|result| result.status));
        let scored = errors.remove(&Status::Scored).unwrap_or(0);
        let resolved = tasks.iter().map(|task| task.resolved() as usize).sum();
        let pass_at = |k| {
            let chances = tasks.iter().map(|task| pass_at_k(task.planned, task.resolved(), k));
            let draws = f64::from(attempts) / f64::from(k);
            PassAtK { k, estimate: Estimate::over_tasks(&chances.collect::<Vec<_>>(), draws) }
        };
        let round_numbers = [1, 2, 3, 4, 5, 10, 20, 50, 100].into_iter().filter(|k| *k < attempts);
        let mut overhead = BTreeMap::<_, Usage>::new();
        for (role, usage) in results().flat_map(|result| &result.overhead) {
            *overhead.entry(*role).or_default() += *usage;
        }
        Self {
            planned,
            scored,
            resolved,
            resolve_rate: resolved as f64 / planned.max(1) as f64,
            pass_at_k: round_numbers.chain([attempts]).map(pass_at).collect(),
            standing: Standing::new(tasks, attempts),
            errors,
            retried: count(results().flat_map(|result| result.retried.iter().copied())),
            unfinished: planned - results().count(),
            complete: scored == planned,
            stops: count(results().filter_map(|result| result.stop)),
            events: EventSummary::new(&results().collect::<Vec<_>>()),
            usage: results().map(|result| result.usage).sum(),
            overhead,
            spent,
        }
    }
}

/// How often each item occurs.
pub fn count<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(task: &str, status: Status, resolved: bool) -> TrialRow {
        let score = (status == Status::Scored).then_some(resolved.into());
        let task = task.to_owned();
        let result = TrialResult { task, status, resolved, score, ..TrialResult::default() };
        TrialRow { result, dir: PathBuf::new() }
    }

    #[test]
    fn errors_and_unfinished_trials_stay_in_every_denominator() {
        let trials = [
            trial("a", Status::Scored, true),
            trial("a", Status::Scored, false),
            trial("b", Status::Provider, false),
        ];
        let summary = |planned, ended: [&[TrialRow]; 2]| {
            let tasks = ended.map(|ended| TaskTrials { planned, ended });
            Summary::new(&tasks, planned, Usage::NOTHING)
        };
        let whole = summary(1, [&trials[..1], &trials[1..2]]);
        let summary = summary(2, [&trials[..2], &trials[2..]]);
        let rates: Vec<_> = summary.pass_at_k.iter().map(|at| (at.k, at.estimate.rate)).collect();
        assert_eq!((rates, summary.standing.score.rate), (vec![(1, 0.25), (2, 0.5)], 0.25));
        assert!(summary.to_string().ends_with("Incomplete: 1 provider error, 1 unfinished."));
        assert_eq!(whole.to_string(), "Resolved 1 of 2: 50.0% (95% CI 9.5 to 90.5).");
    }
}
