//! A report as text for a terminal.

use std::collections::BTreeMap;
use std::fmt;

use crate::statistics::{ROUNDING_TOLERANCE, choose_percent_digits};
use crate::{
    Estimate, EventSummary, Manifest, PassAtK, Relevance, Report, Standing, Status, Summary,
    TrialResult, count, printable,
};

const HEADINGS: [&str; 7] = ["TASK", "ATTEMPT", "RESULT", "STEPS", "SECONDS", "STOP", "DETAIL"];
const NUMERIC_COLUMNS: [usize; 3] = [1, 3, 4];
/// The most paths, tests or targets that a trial's line names for one kind of event.
const MAX_DETAILS_PER_EVENT: usize = 2;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![HEADINGS.map(str::to_owned)];
        rows.extend(self.trials.iter().map(|trial| cells(&trial.result)));
        write_table(f, &rows, &NUMERIC_COLUMNS)?;
        let mut event_rows = vec![EventSummary::HEADINGS.map(str::to_owned)];
        event_rows.extend(self.summary.events.build_rows());
        write_event_table(f, &event_rows, &[0, 1])?;
        write!(f, "\n{}\n{}", self.run, self.summary)
    }
}

pub(crate) fn write_table(
    f: &mut fmt::Formatter<'_>,
    rows: &[impl AsRef<[String]>],
    numeric_columns: &[usize],
) -> fmt::Result {
    let rows = || rows.iter().map(AsRef::as_ref);
    let width = |column: usize| rows().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows().next().map_or(0, <[_]>::len)).map(width).collect();
    for (last, padded) in rows().filter_map(<[_]>::split_last) {
        for (column, (cell, &width)) in padded.iter().zip(&widths).enumerate() {
            if numeric_columns.contains(&column) {
                write!(f, "{cell:>width$}  ")?;
            } else {
                write!(f, "{cell:<width$}  ")?;
            }
        }
        writeln!(f, "{last}")?;
    }
    Ok(())
}

/// Writes an empty line and the table, unless `rows` holds only the headings.
pub(crate) fn write_event_table(
    f: &mut fmt::Formatter<'_>,
    rows: &[impl AsRef<[String]>],
    numeric_columns: &[usize],
) -> fmt::Result {
    if rows.len() == 1 {
        return Ok(());
    }
    writeln!(f)?;
    write_table(f, rows, numeric_columns)
}

fn cells(result: &TrialResult) -> [String; HEADINGS.len()] {
    let mut details = Vec::from_iter(result.explanation().map(str::to_owned));
    for group in result.group_events() {
        if group.relevance == Relevance::Suspicious || result.is_possible_cause(&group) {
            details.push(group.summarize(MAX_DETAILS_PER_EVENT));
        }
    }
    [
        printable(&result.task),
        result.attempt.to_string(),
        result.label(),
        result.steps.to_string(),
        format!("{:.1}", result.seconds.total()),
        result.stop.map_or("-".to_owned(), |stop| stop.to_string()),
        printable(&details.join("; ")),
    ]
}

/// The conditions that a score holds under.
impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let history = if self.sealed { "sealed" } else { "NOT sealed" };
        let policies =
            count(self.tasks.iter().filter_map(|task| Some(&*task.agent_policy.as_ref()?.name)));
        let reach = match &*policies.into_keys().collect::<Vec<_>>().join(" or ") {
            _ if self.tasks.is_empty() => "no runnable task".to_owned(),
            "" => "run outside Cordon".to_owned(),
            policies => format!("repositories {history}, policy {policies}"),
        };
        let edited = match self.tasks.iter().filter(|task| task.is_edited).count() {
            0 => String::new(),
            edited => format!(", {} edited", plural(edited, "task")),
        };
        let agent = self.agent_and_model();
        let helpers = self.helpers.iter().map(|(role, model)| format!(" {role}: {}.", model.name));
        let text = format!("Agent {agent}, {reach}{edited}.{}", String::from_iter(helpers));
        f.write_str(&printable(&text))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        let Standing { score, correction, coverage, .. } = &self.standing;
        for PassAtK { k, estimate } in &self.pass_at_k {
            match k {
                1 => lines.extend(self.format_resolved(*estimate)),
                _ => lines.push(format!("pass@{k}: {estimate}")),
            }
        }
        let is_pass_at_1 = |at: &PassAtK| is_same_rate(at.estimate.rate, score.rate);
        if !self.pass_at_k.first().is_some_and(is_pass_at_1) {
            let Estimate { rate, low, high } = score;
            lines.push(format!("Mean score: {rate:.3} (95% CI {low:.3} to {high:.3})"));
        }
        lines.extend(correction.map(|mean| format!("User Correction: {mean}")));
        lines.extend(coverage.map(|mean| format!("Intent Coverage: {mean}")));
        if self.usage.replies > 0 {
            lines.push(format!("Model: {}", self.usage));
        }
        lines.extend(self.overhead.iter().map(|(role, usage)| format!("{role}: {usage}")));
        let listed = self.usage + self.overhead.values().copied().sum();
        if self.spent.replies > listed.replies {
            lines.push(format!("In all, with preparation and unfinished tries: {}", self.spent));
        }
        if !self.retried.is_empty() {
            lines.push(format!("Tried again after {}", errors(&self.retried).join(", ")));
        }
        if !self.complete {
            let mut causes = errors(&self.errors);
            causes.extend((self.unfinished > 0).then(|| format!("{} unfinished", self.unfinished)));
            lines.push(format!("Incomplete: {}", causes.join(", ")));
        }
        write!(f, "{}.", lines.join(".\n"))
    }
}

impl Summary {
    /// Formats the count of resolved trials with its own rate. `pass_at_1` gives each task the
    /// same weight, so it gets a line of its own if unequal attempts make it differ.
    fn format_resolved(&self, pass_at_1: Estimate) -> Vec<String> {
        let counts = format!("Resolved {} of {}", self.resolved, self.planned);
        if is_same_rate(pass_at_1.rate, self.resolve_rate) {
            return vec![format!(
                "{counts}: {}",
                Estimate { rate: self.resolve_rate, ..pass_at_1 }
            )];
        }
        let digits = choose_percent_digits(self.resolve_rate);
        vec![
            format!("{counts}: {:.digits$}%", self.resolve_rate * 100.0),
            format!("pass@1, with the same weight for each task: {pass_at_1}"),
        ]
    }
}

fn is_same_rate(first: f64, second: f64) -> bool {
    (first - second).abs() < ROUNDING_TOLERANCE
}

fn errors(counts: &BTreeMap<Status, usize>) -> Vec<String> {
    counts.iter().map(|(class, &count)| plural(count, &format!("{class} error"))).collect()
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\"x\""), r#"é\u{1b}[2J\n\u{9b}"x""#);
    }
}
