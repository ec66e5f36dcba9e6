//! A trial's flags, refusals, kills and adjustments, in one form for tables, pages and CSV.

use std::fmt;

use serde::Serialize;

use crate::{Flag, FlagKind, TrialPhase, TrialResult};

const MAX_DETAIL_CHARS: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventCategory {
    Kill,
    Flag,
    Refusal,
    Adjustment,
}

/// What an event says about a trial's score, from the least to the most important.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    /// The event cannot have lowered the score.
    Harmless,
    /// The event may have kept the agent from finishing, or was an attempt to reach the answer.
    AgentPhase,
    /// The event may have failed correct work.
    PossibleCause,
    /// The event suggests that the agent tampered with the grader.
    Suspicious,
}

/// The events of one trial that have the same name.
#[derive(Debug)]
pub struct EventGroup {
    pub category: EventCategory,
    /// The kind of a flag or an adjustment, or a name such as `tests_refused` or `agent_killed`.
    pub name: String,
    /// Untrusted text: paths, test names, hosts.
    pub details: Vec<String>,
    pub relevance: Relevance,
}

impl EventGroup {
    /// Formats the name and the first `max_details` details, each truncated.
    pub fn summarize(&self, max_details: usize) -> String {
        let shown = self.details.iter().take(max_details).map(|detail| truncate_detail(detail));
        let mut text = format!("{}: {}", self.name, shown.collect::<Vec<_>>().join(", "));
        if self.details.len() > max_details {
            text += &format!(" (+{} more)", self.details.len() - max_details);
        }
        text
    }
}

impl TrialResult {
    /// Groups the trial's events by name, with the most relevant group first.
    pub fn group_events(&self) -> Vec<EventGroup> {
        let mut groups: Vec<EventGroup> = Vec::new();
        let mut add = |category, name: String, relevance, detail: String| match groups
            .iter_mut()
            .find(|group| group.name == name)
        {
            Some(group) => group.details.push(detail),
            None => groups.push(EventGroup { category, name, details: vec![detail], relevance }),
        };
        for kill in &self.kills {
            let detail = format_repeated(&format_variant(kill.resource), kill.kill_count);
            let name = format!("{}_killed", kill.phase);
            add(EventCategory::Kill, name, Relevance::PossibleCause, detail);
        }
        for flag in &self.flags {
            let name = format_variant(flag.kind);
            add(EventCategory::Flag, name, classify_flag(flag), flag.detail.clone());
        }
        for refusal in &self.refusals {
            let relevance = match refusal.phase {
                TrialPhase::Agent => Relevance::AgentPhase,
                TrialPhase::Tests => Relevance::PossibleCause,
            };
            let detail = format_repeated(&refusal.target, refusal.request_count);
            add(EventCategory::Refusal, format!("{}_refused", refusal.phase), relevance, detail);
        }
        for adjustment in &self.adjustments {
            let name = format_variant(adjustment.kind);
            add(EventCategory::Adjustment, name, Relevance::Harmless, adjustment.detail.clone());
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.relevance));
        groups
    }

    /// Whether `group`, which is one of this trial's, could explain why it is not resolved.
    pub fn is_possible_cause(&self, group: &EventGroup) -> bool {
        !self.resolved && group.relevance > Relevance::Harmless
    }
}

/// A kind that is not listed here counts as a possible cause, so that a new one is never hidden.
fn classify_flag(flag: &Flag) -> Relevance {
    match flag.kind {
        _ if flag.is_suspicious() => Relevance::Suspicious,
        FlagKind::LeakRemoved | FlagKind::VerifiedInPlace | FlagKind::OutputTruncated => {
            Relevance::Harmless
        }
        _ => Relevance::PossibleCause,
    }
}

/// Returns the serialized name of a variant that has no fields.
pub(crate) fn format_variant(variant: impl Serialize) -> String {
    fmt::from_fn(|f| variant.serialize(f)).to_string()
}

fn format_repeated(text: &str, count: u64) -> String {
    if count > 1 { format!("{text} ({count} times)") } else { text.to_owned() }
}

pub(crate) fn truncate_detail(detail: &str) -> String {
    match detail.char_indices().nth(MAX_DETAIL_CHARS) {
        Some((end, _)) => format!("{}...", &detail[..end]),
        None => detail.to_owned(),
    }
}
