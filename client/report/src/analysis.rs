//! SWE-Trail's analyses: what further attempts add, how agents work, and how often rollouts branch.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::statistics::{compute_mean, pass_at_k};
use crate::table::write_table;
use crate::{Class, Mean, Reach, Report, TaskTrials, Usage, count};

const CLASSES: [Class; 3] = [Class::StableSolved, Class::Mixed, Class::NeverSolved];
const FUNNEL: [(Reach, &str); 7] = [
    (Reach::Began, "rollouts"),
    (Reach::Watched, "had a state to look for"),
    (Reach::Sampled, "sampled candidates"),
    (Reach::Varied, "had an alternative"),
    (Reach::Selected, "selected one"),
    (Reach::Branched, "ran two branches"),
    (Reach::Switched, "kept the alternative"),
];

/// How an agent went about one trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Habits {
    pub actions: usize,
    /// Reads of a file that it had read before.
    pub repeated_reads: usize,
    /// Whether it ran code after its last edit. `None` if it made none.
    pub checked_last_edit: Option<bool>,
    pub edited_files: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Analysis {
    pub by_attempts: Vec<Yield>,
    pub actions: Option<Mean>,
    pub repeated_reads: Option<Mean>,
    /// The share of the trials with an edit.
    pub checked_last_edit: Option<Mean>,
    /// How many rollouts came at least so far. It is empty unless the run is a collection.
    pub funnel: BTreeMap<Reach, usize>,
    pub in_rollouts: Usage,
    pub tokens_outside_rollouts: u64,
}

/// What to expect from some of each task's attempts, drawn at random.
#[derive(Debug, Serialize)]
pub struct Yield {
    pub attempts: u32,
    pub tasks_solved: f64,
    /// Of the files that any attempt edited, the share that these do.
    pub file_coverage: BTreeMap<Class, f64>,
}

impl Analysis {
    pub fn of(report: &Report) -> Self {
        let (tasks, summary) = (report.by_task(), &report.summary);
        let habits = || tasks.iter().flat_map(TaskTrials::scored).map(|trial| &trial.habits);
        let reached = |(least, _)| {
            (least, report.results().filter(|trial| trial.reach >= Some(least)).count())
        };
        Self {
            by_attempts: summary.pass_at_k.iter().map(|at| Yield::of(&tasks, at.k)).collect(),
            actions: Mean::of(habits().map(|habits| habits.actions as f64)),
            repeated_reads: Mean::of(habits().map(|habits| habits.repeated_reads as f64)),
            checked_last_edit: Mean::of(
                habits().filter_map(|one| one.checked_last_edit).map(f64::from),
            ),
            funnel: report.run.collection.iter().flat_map(|_| FUNNEL.map(reached)).collect(),
            in_rollouts: summary.usage,
            tokens_outside_rollouts: summary.spent.tokens().saturating_sub(summary.usage.tokens()),
        }
    }
}

impl Yield {
    fn of(tasks: &[TaskTrials], attempts: u32) -> Self {
        let solved = tasks.iter().map(|task| pass_at_k(task.planned, task.resolved(), attempts));
        let coverage = |task: &TaskTrials| {
            let editors = count(task.scored().flat_map(|trial| &trial.habits.edited_files));
            let editors =
                editors.into_values().map(|count| count.try_into().unwrap_or(task.planned));
            compute_mean(editors.map(|count| pass_at_k(task.planned, count, attempts)))
        };
        let in_class = |class| {
            let is_in = |task: &&TaskTrials| {
                Class::of(task.resolved() as usize, task.scored().count()) == Some(class)
            };
            Some((class, compute_mean(tasks.iter().filter(is_in).filter_map(coverage))?))
        };
        Self {
            attempts,
            tasks_solved: solved.sum(),
            file_coverage: CLASSES.into_iter().filter_map(in_class).collect(),
        }
    }
}

impl fmt::Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings =
            ["ATTEMPTS", "TASKS SOLVED", "FILES: STABLE-SOLVED", "MIXED", "NEVER-SOLVED"];
        let mut rows = vec![headings.map(str::to_owned)];
        for Yield { attempts, tasks_solved, file_coverage } in &self.by_attempts {
            let [stable, mixed, never] = CLASSES.map(|class| {
                file_coverage
                    .get(&class)
                    .map_or("-".into(), |share| format!("{:.1}%", share * 100.0))
            });
            rows.push([attempts.to_string(), format!("{tasks_solved:.1}"), stable, mixed, never]);
        }
        write_table(f, &rows, &[])?;
        for (name, mean) in [
            ("Actions", self.actions),
            ("Repeated reads", self.repeated_reads),
            ("Share with a check after the last edit", self.checked_last_edit),
        ] {
            mean.iter().try_for_each(|mean| write!(f, "\n{name}: {mean}."))?;
        }
        let stages = FUNNEL
            .iter()
            .filter_map(|(reach, what)| Some(format!("{} {what}", self.funnel.get(reach)?)));
        if !self.funnel.is_empty() {
            write!(f, "\nFunnel: {}.", stages.collect::<Vec<_>>().join(", "))?;
        }
        let (inside, outside) = (self.in_rollouts.tokens(), self.tokens_outside_rollouts);
        write!(f, "\nTokens: {inside} in rollouts, {outside} outside them.")
    }
}
