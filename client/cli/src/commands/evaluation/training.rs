//! `cordon export`, in the formats that hold trajectories.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use cordon_audit::Findings;
use cordon_report::{
    Branching, Example, Report, RunFolder, Status, TrialResult, directory_name, in_parallel,
    plural, write_file,
};

use crate::print;

#[derive(clap::Args)]
#[command(next_help_heading = "For chat, atif and preferences")]
pub struct Filters {
    /// Keep only the trials with this verdict
    #[arg(long, value_name = "NAME")]
    verdict: Option<Verdict>,
    /// Which trials to keep, by what `cordon audit` finds
    #[arg(long, value_name = "NAME", default_value = "unconfirmed")]
    audit: Audit,
    /// Keep each task's K best trials of all the runs: by score, and then by fewest steps
    #[arg(long, value_name = "K")]
    top: Option<usize>,
    /// Keep comparisons that found no branch better, with the default as chosen
    #[arg(long)]
    ties: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verdict {
    Resolved,
    Unresolved,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Audit {
    /// Those with no suspicious operation
    Clean,
    /// Those with no confirmed access to an answer
    Unconfirmed,
    /// All
    Any,
}

pub enum Shape<'a> {
    Chat,
    Preferences,
    /// A file for each trial, in this folder.
    Atif(&'a Path),
}

/// A result, with the place of its run.
type Trial<'a> = (usize, &'a TrialResult);

pub fn export(runs: &[RunFolder], shape: &Shape, filters: &Filters) -> Result<ExitCode> {
    let reports = super::read_all(runs)?;
    let groups = filters.groups(&reports);
    let texts = in_parallel(&groups, |group| {
        let export = |&trial: &Trial| export_one(&runs[trial.0], trial, shape, filters).transpose();
        let best = group.iter().filter_map(export).take(filters.top.unwrap_or(1));
        best.collect::<Result<Vec<_>>>()
    });
    let mut exported = 0;
    for group in texts {
        for text in group? {
            print::bytes(std::io::stdout(), text.as_bytes())?;
            exported += 1;
        }
    }
    let planned = reports.iter().map(|report| report.summary.planned).sum();
    print::note(format_args!("exported {exported} of {}", plural(planned, "trial")));
    Ok(crate::commands::answer(reports.iter().all(|report| report.summary.complete)))
}

/// Returns what to print, or `None` if the trial has nothing to give or fails the audit.
fn export_one(
    run: &RunFolder,
    (place, result): Trial,
    shape: &Shape,
    filters: &Filters,
) -> Result<Option<String>> {
    let folder = run.trial(&result.task, result.attempt);
    let mut branching = Branching::default();
    if let Shape::Preferences = shape {
        branching = folder.read()?.unwrap_or_default();
        if branching.occasions.iter().all(|occasion| occasion.comparison.is_none()) {
            return Ok(None);
        }
    }
    let artifacts = folder.artifacts()?;
    if artifacts.trajectory.replies().next().is_none() {
        return Ok(None);
    }
    if filters.audit != Audit::Any {
        let found = Findings::of(&artifacts, &result.flags, &run.clues(&result.task)?);
        let is_suspect = filters.audit == Audit::Clean && !found.suspicious.is_empty();
        if is_suspect || !found.confirmed.is_empty() {
            return Ok(None);
        }
    }
    let example = Example { run: run.manifest(), result, trajectory: artifacts.trajectory };
    let rows = match shape {
        Shape::Chat => vec![example.chat()],
        Shape::Preferences => example.preferences(&branching, filters.ties),
        Shape::Atif(out) => {
            let (task, attempt) = (directory_name(&result.task), result.attempt);
            let text = serde_json::to_string_pretty(&example.atif())? + "\n";
            write_file(&out.join(format!("{task}.{}.{attempt}.json", place + 1)), text.as_bytes())?;
            return Ok(Some(String::new()));
        }
    };
    let lines = rows.iter().map(|row| Ok(serde_json::to_string(row)? + "\n"));
    lines.collect::<Result<String>>().map(|text| Some(text).filter(|text| !text.is_empty()))
}

impl Filters {
    /// The trials that compete for `--top`, best first. Without it, each is in a group by itself.
    fn groups<'a>(&self, reports: &'a [Report]) -> Vec<Vec<Trial<'a>>> {
        let fits = |result: &&TrialResult| {
            let verdict = if result.resolved { Verdict::Resolved } else { Verdict::Unresolved };
            result.status == Status::Scored && self.verdict.is_none_or(|wanted| wanted == verdict)
        };
        let mut by_task = BTreeMap::<_, Vec<_>>::new();
        for (place, report) in reports.iter().enumerate() {
            for result in report.results().filter(fits) {
                by_task.entry(&result.task).or_default().push((place, result));
            }
        }
        if self.top.is_none() {
            return by_task.into_values().flatten().map(|trial| vec![trial]).collect();
        }
        let score = |result: &TrialResult| result.score.unwrap_or_default();
        for trials in by_task.values_mut() {
            trials.sort_by(|(_, a), (_, b)| {
                score(b).total_cmp(&score(a)).then(a.steps.cmp(&b.steps))
            });
        }
        by_task.into_values().collect()
    }
}
