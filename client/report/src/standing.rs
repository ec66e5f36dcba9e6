//! A run in one row, as SWE-Together's table has it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::statistics::{
    ROUNDING_TOLERANCE, all_of_k, choose_percent_digits, compute_mean, correlation,
};
use crate::table::{write_event_table, write_table};
use crate::{
    Estimate, EventSummary, Mean, PASS_MARK, Report, TaskTrials, TrialResult, plural, printable,
};

/// Each figure is a mean over attempts, and then over tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    /// The share of tasks whose mean score reaches the pass mark.
    pub stable_solve_rate: Estimate,
    /// The share of tasks that every attempt resolved.
    pub pass_all: Estimate,
    pub score: Estimate,
    pub correction: Option<Mean>,
    pub coverage: Option<Mean>,
    /// With those of the reasoning.
    pub output_tokens: Option<Mean>,
    pub agent_minutes: Option<Mean>,
}

impl Standing {
    pub(crate) fn new(tasks: &[TaskTrials], k: u32) -> Self {
        let rate = |draws: u32, of: &dyn Fn(&TaskTrials) -> f64| {
            Estimate::over_tasks(&tasks.iter().map(of).collect::<Vec<_>>(), draws.into())
        };
        let mean = |of: fn(&TrialResult) -> Option<f64>| {
            Mean::of(tasks.iter().filter_map(|task| compute_mean(task.scored().filter_map(of))))
        };
        let scores: Vec<_> = tasks.iter().map(TaskTrials::score).collect();
        let mut trials = tasks.iter().flat_map(TaskTrials::scored);
        // The mean of scores that are all 0 or 1 is pass@1, and must have the same interval.
        let score = if trials.all(|trial| trial.score == Some(trial.resolved.into())) {
            Estimate::over_tasks(&scores, k.into())
        } else {
            Estimate::from_scores(&scores)
        };
        Self {
            stable_solve_rate: rate(1, &|task| {
                f64::from(task.score() + ROUNDING_TOLERANCE >= PASS_MARK)
            }),
            pass_all: rate(1, &|task| all_of_k(task.planned, task.resolved(), k)),
            score,
            correction: mean(|trial| Some(trial.interaction?.correction)),
            coverage: mean(|trial| trial.interaction?.coverage),
            output_tokens: mean(|trial| Some(trial.usage.output_tokens as f64)),
            agent_minutes: mean(|trial| Some(trial.seconds.agent / 60.0)),
        }
    }
}

/// Several runs, side by side.
#[derive(Debug, Serialize, Deserialize)]
pub struct Leaderboard {
    pub runs: Vec<Report>,
    /// Pearson's, of the score with User Correction.
    pub correlation_over_runs: Option<f64>,
    pub correlation_over_trials: Option<f64>,
}

impl Leaderboard {
    pub fn new(runs: Vec<Report>) -> Self {
        let standings = runs.iter().map(|run| &run.summary.standing);
        let of_runs = standings.filter_map(|run| Some((run.score.rate, run.correction?.mean)));
        let trials = runs.iter().flat_map(Report::results);
        let of_trials = trials.filter_map(|one| Some((one.score?, one.interaction?.correction)));
        Self {
            correlation_over_runs: correlation(&of_runs.collect::<Vec<_>>()),
            correlation_over_trials: correlation(&of_trials.collect::<Vec<_>>()),
            runs,
        }
    }

    /// The headings, and then a row for each run.
    pub fn cells(&self) -> Vec<Vec<String>> {
        let headings =
            "RUN,AGENT,PASS@1,STABLE,PASS^K,K,MEAN SCORE,CORRECTION,COVERAGE,TOKENS,MINUTES";
        let mut rows = vec![headings.split(',').map(str::to_owned).collect()];
        for report @ Report { run, summary, .. } in &self.runs {
            let standing = &summary.standing;
            let percent = |estimate: Estimate| {
                estimate.in_brackets(100.0, choose_percent_digits(estimate.rate))
            };
            let mean = |mean: Option<Mean>, digits| {
                mean.map_or("-".to_owned(), |mean| format!("{mean:.digits$}"))
            };
            rows.push(vec![
                printable(&report.name()),
                printable(&run.agent_and_model()),
                percent(summary.pass_at_k[0].estimate),
                percent(standing.stable_solve_rate),
                percent(standing.pass_all),
                run.attempts.to_string(),
                standing.score.in_brackets(1.0, 3),
                mean(standing.correction, 2),
                mean(standing.coverage, 2),
                mean(standing.output_tokens, 0),
                mean(standing.agent_minutes, 1),
            ]);
        }
        rows
    }

    /// Returns the headings, and then each run's counts of flags, refusals, kills and adjustments.
    pub fn build_event_table(&self) -> Vec<Vec<String>> {
        let prepend = |first, rest: [String; 3]| std::iter::once(first).chain(rest).collect();
        let mut table = vec![prepend("RUN".to_owned(), EventSummary::HEADINGS.map(str::to_owned))];
        for report in &self.runs {
            let rows = report.summary.events.build_rows().into_iter();
            table.extend(rows.map(|row| prepend(printable(&report.name()), row)));
        }
        table
    }

    /// The correlations, and whatever keeps the rows from being compared.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = vec!["Brackets and ± give 95% intervals over tasks".to_owned()];
        let correlations =
            [("runs", self.correlation_over_runs), ("trials", self.correlation_over_trials)];
        notes.extend(correlations.into_iter().filter_map(|(unit, pearson)| {
            Some(format!("Correlation of score with correction over {unit}: {:.2}", pearson?))
        }));
        for Report { dir, summary, .. } in self.runs.iter().filter(|run| !run.summary.complete) {
            let lacking = plural(summary.planned - summary.scored, "trial");
            notes.push(printable(&format!("Incomplete: {} lacks {lacking}", dir.display())));
        }
        for report in &self.runs {
            if report.run.tasks.iter().any(|task| task.attempts != report.run.attempts) {
                let name = printable(&report.name());
                notes.push(format!(
                    "Some tasks of {name} have more than K attempts; each task has the same weight"
                ));
            }
        }
        let task_sets = self.runs.iter().map(|report| {
            report.run.tasks.iter().map(|task| (&task.id, &task.digest)).collect::<BTreeMap<_, _>>()
        });
        if !task_sets.collect::<Vec<_>>().windows(2).all(|pair| pair[0] == pair[1]) {
            notes.push("The runs are not on the same tasks".to_owned());
        }
        let (mut rubrics, mut trials) =
            (HashMap::new(), self.runs.iter().flat_map(Report::results));
        if let Some(odd) = trials.find(|trial| {
            trial.score.is_some()
                && *rubrics.entry(&trial.task).or_insert(trial.rubric) != trial.rubric
        }) {
            notes.push(printable(&format!("{} was not always scored by one rubric", odd.task)));
        }
        notes
    }
}

impl fmt::Display for Leaderboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_table(f, &self.cells(), &[])?;
        write_event_table(f, &self.build_event_table(), &[1, 2])?;
        write!(f, "\n{}.", self.notes().join(".\n"))
    }
}
