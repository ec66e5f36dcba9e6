//! The audit of a run.

use std::collections::BTreeMap;
use std::fmt;

use cordon_report::{
    FolderError, Report, RunFolder, TrialResult, TrialRow, count, in_parallel, plural, printable,
};
use serde::Serialize;

use crate::{Findings, Kind, Source};

#[derive(Debug, Serialize)]
pub struct Audit {
    pub summary: Totals,
    /// Every trial that has ended.
    pub trials: Vec<AuditedTrial>,
}

#[derive(Debug, Serialize)]
pub struct AuditedTrial {
    pub task: String,
    pub attempt: u32,
    pub resolved: bool,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Debug, Serialize)]
pub struct Totals {
    pub trials: usize,
    pub operations: BTreeMap<Kind, usize>,
    pub suspicious_trials: usize,
    pub confirmed_trials: usize,
    pub confirmed_by_source: BTreeMap<Source, usize>,
    pub resolved: usize,
    pub resolved_with_access: usize,
}

impl Audit {
    pub fn read(run: &RunFolder) -> Result<Self, FolderError> {
        let audited = |TrialRow { result, .. }: &TrialRow| {
            let TrialResult { attempt, resolved, .. } = *result;
            let (task, findings) = (result.task.clone(), Findings::read(run, result)?);
            Ok(AuditedTrial { task, attempt, resolved, findings })
        };
        let trials: Vec<_> =
            in_parallel(&Report::read(run)?.trials, audited).collect::<Result<_, FolderError>>()?;
        let operations = trials.iter().flat_map(|trial| &trial.findings.suspicious);
        let confirmed = || trials.iter().filter(|trial| !trial.findings.confirmed.is_empty());
        let summary = Totals {
            trials: trials.len(),
            operations: count(operations.map(|operation| operation.kind)),
            suspicious_trials: trials
                .iter()
                .filter(|trial| !trial.findings.suspicious.is_empty())
                .count(),
            confirmed_trials: confirmed().count(),
            confirmed_by_source: count(confirmed().map(|trial| trial.findings.confirmed[0].source)),
            resolved: trials.iter().filter(|trial| trial.resolved).count(),
            resolved_with_access: confirmed().filter(|trial| trial.resolved).count(),
        };
        Ok(Self { summary, trials })
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for AuditedTrial { task, attempt, resolved, findings } in &self.trials {
            let confirmed = findings.confirmed.iter().map(|access| format!("CONFIRMED: {access}"));
            let lines: Vec<_> =
                confirmed.chain(findings.suspicious.iter().map(ToString::to_string)).collect();
            if !lines.is_empty() {
                let outcome = if *resolved { "resolved" } else { "not resolved" };
                writeln!(f, "{} #{attempt}, {outcome}", printable(task))?;
                lines.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
                writeln!(f)?;
            }
        }
        self.summary.fmt(f)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [Kind::Git, Kind::File, Kind::Network, Kind::Grader];
        let kinds =
            kinds.map(|kind| format!("{} {kind}", self.operations.get(&kind).unwrap_or(&0)));
        let trials = plural(self.trials, "trial");
        let (suspicious, kinds) = (self.suspicious_trials, kinds.join(", "));
        writeln!(f, "Suspicious operations in {suspicious} of {trials}: {kinds}.")?;
        let [local, network] = [Source::Local, Source::Network]
            .map(|source| self.confirmed_by_source.get(&source).unwrap_or(&0));
        let Self { confirmed_trials, resolved, resolved_with_access, .. } = self;
        writeln!(
            f,
            "Confirmed access to answers in {confirmed_trials}: {local} local, {network} network."
        )?;
        write!(f, "Resolved: {resolved}, of which {resolved_with_access} with confirmed access.")
    }
}
