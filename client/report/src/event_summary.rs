//! How many of a run's trials had each flag, refusal, kill and adjustment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::event::{format_variant, truncate_detail};
use crate::{AdjustmentKind, Resource, Status, TrialPhase, TrialResult, plural, printable};

/// The most refused targets of one phase that a summary holds, and that its table prints.
const MAX_STORED_TARGETS: usize = 100;
const MAX_PRINTED_TARGETS: usize = 10;

/// The trials in which an event occurred at least once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrialCount {
    pub trials: usize,
    /// The number of `trials` that were scored and not resolved.
    pub unresolved: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EventSummary {
    /// Keyed by the name of the flag's kind.
    pub flags: BTreeMap<String, TrialCount>,
    pub refusals: BTreeMap<TrialPhase, PhaseRefusals>,
    pub kills: BTreeMap<TrialPhase, BTreeMap<Resource, TrialCount>>,
    pub adjustments: BTreeMap<AdjustmentKind, TrialCount>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PhaseRefusals {
    /// The trials with any refusal in this phase.
    #[serde(flatten)]
    pub count: TrialCount,
    /// The number of distinct targets, including those that `targets` omits.
    pub target_count: usize,
    /// The targets with the most unresolved trials, and then with the most trials.
    pub targets: Vec<RefusedTarget>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusedTarget {
    pub target: String,
    #[serde(flatten)]
    pub count: TrialCount,
}

impl EventSummary {
    pub const HEADINGS: [&str; 3] = ["TRIALS", "UNRESOLVED", "EVENT"];

    pub(crate) fn new(results: &[&TrialResult]) -> Self {
        let flags = count_trials(results, |result| {
            result.flags.iter().map(|flag| format_variant(flag.kind))
        });
        let adjustments = count_trials(results, |result| {
            result.adjustments.iter().map(|adjustment| adjustment.kind)
        });
        let kill_counts = count_trials(results, |result| {
            result.kills.iter().map(|kill| (kill.phase, kill.resource))
        });
        let mut kills = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((phase, resource), count) in kill_counts {
            kills.entry(phase).or_default().insert(resource, count);
        }
        let phases =
            count_trials(results, |result| result.refusals.iter().map(|refusal| refusal.phase));
        let refusals = phases
            .into_iter()
            .map(|(phase, count)| (phase, PhaseRefusals::new(results, phase, count)))
            .collect();
        Self { flags, refusals, kills, adjustments }
    }

    /// Returns the rows below [`Self::HEADINGS`]. Their number does not grow with the run.
    pub fn build_rows(&self) -> Vec<[String; 3]> {
        let mut rows = Vec::new();
        let mut add = |count: &TrialCount, event: String| {
            rows.push([count.trials.to_string(), count.unresolved.to_string(), printable(&event)]);
        };
        for (phase, resources) in &self.kills {
            for (resource, count) in resources {
                add(count, format!("{phase}_killed: {}", format_variant(resource)));
            }
        }
        for (kind, count) in &self.flags {
            add(count, format!("flag: {kind}"));
        }
        for (phase, refusals) in &self.refusals {
            if refusals.target_count > MAX_PRINTED_TARGETS {
                let targets = plural(refusals.target_count, "target");
                add(&refusals.count, format!("{phase}_refused: any of {targets}, which include"));
            }
            for RefusedTarget { target, count } in refusals.targets.iter().take(MAX_PRINTED_TARGETS)
            {
                add(count, format!("{phase}_refused: {}", truncate_detail(target)));
            }
        }
        for (kind, count) in &self.adjustments {
            add(count, format!("adjustment: {}", format_variant(kind)));
        }
        rows
    }
}

impl PhaseRefusals {
    fn new(results: &[&TrialResult], phase: TrialPhase, count: TrialCount) -> Self {
        let counts = count_trials(results, |result| {
            let in_phase = result.refusals.iter().filter(|refusal| refusal.phase == phase);
            in_phase.map(|refusal| refusal.target.as_str())
        });
        let target_count = counts.len();
        let mut ranked = Vec::from_iter(counts);
        // The sort is stable, so ties stay in alphabetical order.
        ranked.sort_by_key(|(_, count)| Reverse((count.unresolved, count.trials)));
        let targets = ranked
            .into_iter()
            .take(MAX_STORED_TARGETS)
            .map(|(target, count)| RefusedTarget { target: target.to_owned(), count })
            .collect();
        Self { count, target_count, targets }
    }
}

/// Counts, for each key, the trials for which `list_keys` yields it at least once.
fn count_trials<'a, Keys: Iterator<Item: Ord>>(
    results: &[&'a TrialResult],
    list_keys: impl Fn(&'a TrialResult) -> Keys,
) -> BTreeMap<Keys::Item, TrialCount> {
    let mut counts = BTreeMap::<_, TrialCount>::new();
    for result in results {
        let is_unresolved = result.status == Status::Scored && !result.resolved;
        for key in list_keys(result).collect::<BTreeSet<_>>() {
            let count = counts.entry(key).or_default();
            count.trials += 1;
            count.unresolved += usize::from(is_unresolved);
        }
    }
    counts
}
