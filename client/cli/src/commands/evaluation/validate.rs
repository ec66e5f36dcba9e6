//! `cordon validate`: two runs, of the reference solutions and of doing nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use cordon_api::Client;
use cordon_eval::{Agent, Run, Settings, Solver};
use cordon_report::{Caps, RunFolder, Verdict};
use serde::Serialize;

use super::options::{SandboxArgs, TaskArgs};
use super::running::{PaceArgs, execute};
use crate::print;

const MAX_TESTS_NAMED: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    tasks: TaskArgs,
    /// How many times to try the reference solution, and to try doing nothing
    #[arg(short = 'k', long, value_name = "N", default_value = "3")]
    attempts: NonZeroU32,
    /// Keep the two runs in this folder, so that their logs can be read and they can be resumed
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pace: PaceArgs,
    #[command(flatten)]
    sandboxes: SandboxArgs,
}

#[derive(Serialize)]
struct Finding {
    task: String,
    status: &'static str,
    detail: String,
}

/// A verdict for each attempt, or the error that one of them met.
type Verdicts = Result<Vec<Verdict>, String>;

pub async fn run(args: Args, client: &Client) -> Result<ExitCode> {
    let (tasks, edited) = args.tasks.load().await?;
    // A failing reference is a finding here, with its verdict, and no error.
    let settings = Settings {
        attempts: args.attempts,
        runs_invalid_tasks: true,
        ..args.sandboxes.settings(edited)?
    };
    let scratch = tempfile::tempdir()?;
    let (mut unsupported, mut runs) = (BTreeMap::new(), Vec::new());
    for (name, solver) in [("oracle", Solver::Oracle), ("nop", Solver::Agent(Agent::Nop))] {
        let usable = tasks.iter().filter(|task| !unsupported.contains_key(task.id())).cloned();
        let run = Run::new(client, usable.collect(), solver, settings.clone()).await?;
        unsupported.extend(
            run.plan().unsupported.iter().map(|task| (task.id.clone(), task.reason.clone())),
        );
        if unsupported.len() == tasks.len() {
            break;
        }
        let out = args.out.as_deref().unwrap_or(scratch.path()).join(name);
        let ending = execute(run, &out, args.pace.pace(Caps::default())).await?;
        if ending.halt.is_some() {
            bail!("not every task was checked");
        }
        runs.push(verdicts(&RunFolder::open(&out)?, &ending.report)?);
    }

    let findings = tasks.iter().map(|task| {
        let (status, detail) = match (unsupported.get(task.id()), &runs[..]) {
            (None, [oracle, nop]) => judge(&oracle[task.id()], &nop[task.id()]),
            (reason, _) => ("unsupported", reason.cloned().unwrap_or_default()),
        };
        Finding { task: task.id().to_owned(), status, detail }
    });
    show(&findings.collect::<Vec<_>>(), args.json)
}

fn verdicts(
    folder: &RunFolder,
    report: &cordon_report::Report,
) -> Result<BTreeMap<String, Verdicts>> {
    let mut by_task = BTreeMap::new();
    for trial in report.results() {
        let verdicts = by_task.entry(trial.task.clone()).or_insert(Ok(Vec::new()));
        match (&trial.error, &mut *verdicts) {
            (Some(error), _) => *verdicts = Err(error.clone()),
            (None, Ok(so_far)) => {
                so_far.extend(folder.trial(&trial.task, trial.attempt).verdict()?)
            }
            (None, Err(_)) => {}
        }
    }
    Ok(by_task)
}

fn judge(oracle: &Verdicts, nop: &Verdicts) -> (&'static str, String) {
    let (oracle, nop) = match (oracle, nop) {
        (Ok(oracle), Ok(nop)) => (oracle, nop),
        (Err(error), _) | (_, Err(error)) => return ("error", error.clone()),
    };
    if let Some(tests) = unsteady(oracle).or_else(|| unsteady(nop)) {
        ("flaky", tests)
    } else if let Some(failure) = oracle.iter().find(|verdict| !verdict.is_resolved()) {
        ("reference_fails", format!("{failure}{}", named(failures(failure))))
    } else if let Some(pass) = nop.iter().find(|verdict| verdict.is_resolved()) {
        ("empty_passes", pass.to_string())
    } else {
        ("valid", String::new())
    }
}

/// What differs between attempts that were all the same.
fn unsteady(verdicts: &[Verdict]) -> Option<String> {
    verdicts.windows(2).find_map(|pair| {
        let tests = &failures(&pair[0]) ^ &failures(&pair[1]);
        let differs = !tests.is_empty() || pair[0].score() != pair[1].score();
        differs.then(|| format!("{}, then {}{}", pair[0], pair[1], named(tests)))
    })
}

fn failures(verdict: &Verdict) -> BTreeSet<&str> {
    let Verdict::Tested { fail_to_pass, pass_to_pass, unexpected } = verdict else {
        return BTreeSet::new();
    };
    let lists = [fail_to_pass, pass_to_pass].map(|tally| tally.failed.iter().chain(&tally.absent));
    lists.into_iter().flatten().chain(unexpected).map(String::as_str).collect()
}

fn named(tests: BTreeSet<&str>) -> String {
    let more = (tests.len() > MAX_TESTS_NAMED).then_some("...");
    let names: Vec<_> = tests.into_iter().take(MAX_TESTS_NAMED).chain(more).collect();
    if names.is_empty() { String::new() } else { format!(": {}", names.join(", ")) }
}

fn show(findings: &[Finding], json: bool) -> Result<ExitCode> {
    let valid = findings.iter().filter(|finding| finding.status == "valid").count();
    if json {
        print::json(&findings)?;
    } else {
        let rows = findings.iter().map(|f| [f.task.clone(), f.status.to_owned(), f.detail.clone()]);
        print::table([["TASK", "STATUS", "DETAIL"].map(String::from)].into_iter().chain(rows))?;
        print::lines([String::new(), format!("Valid: {valid} of {}.", findings.len())])?;
    }
    Ok(crate::commands::answer(valid == findings.len()))
}
