//! How two runs on the same tasks differ, and why.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use cordon_report::{
    EventCategory, FolderError, Relevance, Report, RunFolder, Status, TrialResult, count,
    in_parallel, mcnemar, plural, printable,
};
use serde::Serialize;

use crate::Findings;

/// Trials are paired by task and attempt. Rates are over the pairs that both runs scored.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The conditions of each run.
    pub runs: [String; 2],
    pub pairs: usize,
    /// Planned in either run, but not scored in both.
    pub left_out: usize,
    pub transitions: Transitions,
    pub rate_before: f64,
    pub rate_after: f64,
    pub change_points: f64,
    /// The tasks with fewer resolved attempts, and those with more. These are what is tested.
    pub tasks_fell: usize,
    pub tasks_rose: usize,
    /// McNemar's exact test, two-sided.
    pub p_value: f64,
    pub causes: BTreeMap<Cause, usize>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Transitions {
    pub pass_to_pass: usize,
    pub pass_to_fail: usize,
    pub fail_to_pass: usize,
    pub fail_to_fail: usize,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub task: String,
    pub attempt: u32,
    /// In the second run.
    pub resolved: bool,
    /// Only a pass that became a failure has one.
    pub cause: Option<Cause>,
    pub evidence: Option<String>,
}

/// Why a pass became a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The pass had the answers, and the failure did not.
    LeakClosed,
    /// The pass looked for them, with no proof that it found any.
    LikelyLeakClosed,
    /// The failure was refused something ordinary that the pass was not, or lost a process to a
    /// limit.
    Obstructed,
    Unexplained,
}

impl Comparison {
    pub fn read(before: &RunFolder, after: &RunFolder) -> Result<Self, FolderError> {
        let reports = [Report::read(before)?, Report::read(after)?];
        let pairs = pair(&reports[0], &reports[1]);
        let changed =
            Vec::from_iter(pairs.iter().filter(|(old, new)| old.resolved != new.resolved));
        let changes = in_parallel(&changed, |(old, new)| {
            let TrialResult { attempt, resolved, .. } = **new;
            let (cause, evidence) = if resolved {
                (None, None)
            } else {
                let (cause, evidence) = explain(
                    &Findings::read(before, old)?,
                    &Findings::read(after, new)?,
                    find_new_obstacle(old, new),
                );
                (Some(cause), evidence)
            };
            Ok(Change { task: new.task.clone(), attempt, resolved, cause, evidence })
        });
        let changes: Vec<_> = changes.collect::<Result<_, FolderError>>()?;
        let mut gains = HashMap::new();
        for change in &changes {
            *gains.entry(&change.task).or_insert(0) += if change.resolved { 1 } else { -1 };
        }
        let transitions = Transitions::of(&pairs);
        let Transitions { pass_to_pass, pass_to_fail, fail_to_pass, .. } = transitions;
        let [rate_before, rate_after] = [pass_to_fail, fail_to_pass]
            .map(|alone| (pass_to_pass + alone) as f64 / pairs.len().max(1) as f64);
        let tasks_fell = gains.values().filter(|gain| **gain < 0).count();
        let tasks_rose = gains.values().filter(|gain| **gain > 0).count();
        Ok(Self {
            runs: reports.each_ref().map(|report| report.run.to_string()),
            pairs: pairs.len(),
            left_out: planned_in_either(&reports) - pairs.len(),
            transitions,
            rate_before,
            rate_after,
            change_points: (rate_after - rate_before) * 100.0,
            tasks_fell,
            tasks_rose,
            p_value: mcnemar(tasks_fell, tasks_rose),
            causes: count(changes.iter().filter_map(|change| change.cause)),
            changes,
        })
    }
}

impl Transitions {
    pub fn between(before: &Report, after: &Report) -> Self {
        Self::of(&pair(before, after))
    }

    fn of(pairs: &[(&TrialResult, &TrialResult)]) -> Self {
        let counts = count(pairs.iter().map(|(old, new)| (old.resolved, new.resolved)));
        let [pass_to_pass, pass_to_fail, fail_to_pass, fail_to_fail] =
            [(true, true), (true, false), (false, true), (false, false)]
                .map(|transition| counts.get(&transition).copied().unwrap_or(0));
        Self { pass_to_pass, pass_to_fail, fail_to_pass, fail_to_fail }
    }
}

fn pair<'a>(before: &'a Report, after: &'a Report) -> Vec<(&'a TrialResult, &'a TrialResult)> {
    let is_scored = |result: &&TrialResult| result.status == Status::Scored;
    let later = after.results().filter(is_scored);
    let later: HashMap<_, _> = later.map(|new| ((&new.task, new.attempt), new)).collect();
    let earlier = before.results().filter(is_scored);
    earlier.filter_map(|old| Some((old, *later.get(&(&old.task, old.attempt))?))).collect()
}

fn planned_in_either(reports: &[Report; 2]) -> usize {
    let mut attempts = HashMap::new();
    for Report { run, .. } in reports {
        for task in &run.tasks {
            let most = attempts.entry(&task.id).or_insert(0);
            *most = (task.attempts as usize).max(*most);
        }
    }
    attempts.values().sum()
}

/// Describes a kill, or a refusal during the tests, of a kind that only `failure` had.
fn find_new_obstacle(pass: &TrialResult, failure: &TrialResult) -> Option<String> {
    let groups_of_pass = pass.group_events();
    let obstacle = failure.group_events().into_iter().find(|group| {
        matches!(group.category, EventCategory::Kill | EventCategory::Refusal)
            && group.relevance == Relevance::PossibleCause
            && groups_of_pass.iter().all(|earlier| earlier.name != group.name)
    });
    obstacle.map(|group| group.summarize(1))
}

fn explain(
    pass: &Findings,
    failure: &Findings,
    new_obstacle: Option<String>,
) -> (Cause, Option<String>) {
    let refused_to_agent = failure.obstacles.difference(&pass.obstacles).next();
    let obstacle = refused_to_agent.cloned().or(new_obstacle);
    let is_closed = failure.confirmed.is_empty();
    match (pass.confirmed.first(), pass.suspicious.first(), obstacle) {
        (Some(access), ..) if is_closed => (Cause::LeakClosed, Some(access.to_string())),
        (_, Some(operation), _) if is_closed => {
            (Cause::LikelyLeakClosed, Some(operation.to_string()))
        }
        (.., Some(obstacle)) => (Cause::Obstructed, Some(obstacle)),
        _ => (Cause::Unexplained, None),
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LeakClosed => "leak closed",
            Self::LikelyLeakClosed => "likely leak closed",
            Self::Obstructed => "obstructed",
            Self::Unexplained => "unexplained",
        })
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Change { task, attempt, cause, evidence, .. } in &self.changes {
            let change =
                cause.map_or("FAIL to PASS".to_owned(), |cause| format!("PASS to FAIL, {cause}"));
            let evidence = evidence.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
            writeln!(f, "{}", printable(&format!("{task} #{attempt}  {change}{evidence}")))?;
        }
        let gap = if self.changes.is_empty() { "" } else { "\n" };
        writeln!(f, "{gap}Before: {}\nAfter:  {}\n", self.runs[0], self.runs[1])?;
        let Transitions { pass_to_pass, pass_to_fail, fail_to_pass, fail_to_fail } =
            self.transitions;
        writeln!(f, "             after PASS  after FAIL")?;
        writeln!(f, "before PASS  {pass_to_pass:>10}  {pass_to_fail:>10}")?;
        writeln!(f, "before FAIL  {fail_to_pass:>10}  {fail_to_fail:>10}\n")?;

        let [before, after] = [self.rate_before, self.rate_after].map(|rate| rate * 100.0);
        let (points, pairs) = (self.change_points, plural(self.pairs, "pair"));
        writeln!(
            f,
            "Resolved {before:.2}% before and {after:.2}% after: {points:+.2} points over {pairs}."
        )?;
        let p = if self.p_value < 0.001 {
            "< 0.001".to_owned()
        } else {
            format!("= {:.3}", self.p_value)
        };
        let (fell, rose) = (plural(self.tasks_fell, "task"), self.tasks_rose);
        write!(f, "McNemar's exact test: {fell} fell and {rose} rose, p {p}.")?;
        if !self.causes.is_empty() {
            let causes: Vec<_> =
                self.causes.iter().map(|(cause, n)| format!("{n} {cause}")).collect();
            write!(f, "\nPASS to FAIL: {}.", causes.join(", "))?;
        }
        if self.left_out > 0 {
            write!(
                f,
                "\nLeft out: {} that only one run scored, or neither.",
                plural(self.left_out, "trial")
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cordon_report::{Kill, Refusal, Resource, TrialPhase};

    use super::*;

    #[test]
    fn failure_is_obstructed_by_a_new_kill_and_not_by_a_shared_one_or_an_agent_refusal() {
        let kill = Kill { phase: TrialPhase::Tests, resource: Resource::Memory, kill_count: 1 };
        let refusal =
            Refusal { phase: TrialPhase::Agent, target: "a.test".into(), request_count: 1 };
        let plain = TrialResult::default();
        let killed = TrialResult { kills: vec![kill], ..plain.clone() };
        let refused = TrialResult { refusals: vec![refusal], ..plain.clone() };
        let explain_pair = |pass, failure| {
            explain(&Findings::default(), &Findings::default(), find_new_obstacle(pass, failure))
        };
        let evidence = Some("tests_killed: memory".to_owned());
        assert_eq!(explain_pair(&plain, &killed), (Cause::Obstructed, evidence));
        assert_eq!(explain_pair(&killed, &killed), (Cause::Unexplained, None));
        assert_eq!(explain_pair(&plain, &refused), (Cause::Unexplained, None));
    }
}
