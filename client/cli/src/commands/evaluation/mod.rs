//! The subcommands that run agents on tasks, and read the results.

mod audit;
mod collect;
mod dry_run;
mod eval;
mod export;
mod grade;
mod merge;
mod mine;
mod options;
mod refine;
mod report;
mod review;
mod roles;
mod running;
mod seal;
mod shell;
mod training;
mod validate;
mod view;

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cordon_api::Client;
use cordon_report::{Report, RunFolder};
use serde::Serialize;

use crate::print;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run an agent on tasks, and grade its work
    Eval(Box<eval::Args>),
    /// Collect training trajectories, branching where earlier attempts say that it matters
    Collect(Box<collect::Args>),
    /// Grade predictions, logs or an earlier run
    Grade(Box<grade::Args>),
    /// Check that each task's reference passes, that doing nothing fails, and that neither is flaky
    Validate(Box<validate::Args>),
    /// Print the results of runs
    Report(report::Args),
    /// Show runs in a browser
    View(view::Args),
    /// Open a shell in a fork of one moment of a trial
    Shell(shell::Args),
    /// Join the shards of a run
    Merge(merge::Args),
    /// Make images of tasks with their answers out of reach, for other harnesses
    Seal(Box<seal::Args>),
    /// Find where a run's agents looked for the answers, and where they found them
    Audit(audit::AuditArgs),
    /// Show how two runs differ, whether that is chance, and why passes became failures
    Compare(audit::CompareArgs),
    /// Print a run's trajectories for training, or its results in a benchmark's own format
    Export(export::Args),
    /// Triage reports of defective tasks with a model, and decide on its edits
    Refine(Box<refine::Args>),
    /// Turn recorded sessions with coding agents into tasks
    Mine(Box<mine::Args>),
}

pub async fn run(command: Command, client: &Client) -> Result<ExitCode> {
    match command {
        Command::Eval(args) => eval::run(*args, client).await,
        Command::Collect(args) => collect::run(*args, client).await,
        Command::Grade(args) => grade::run(*args, client).await,
        Command::Validate(args) => validate::run(*args, client).await,
        Command::Report(args) => report::run(&args),
        Command::View(args) => view::run(args).await,
        Command::Shell(args) => shell::run(args, client).await,
        Command::Merge(args) => merge::run(&args),
        Command::Seal(args) => seal::run(*args, client).await,
        Command::Audit(args) => audit::audit(&args),
        Command::Compare(args) => audit::compare(&args),
        Command::Export(args) => export::run(&args),
        Command::Refine(args) => refine::run(*args).await,
        Command::Mine(args) => mine::run(*args, client).await,
    }
}

fn open_all(runs: &[PathBuf]) -> Result<Vec<RunFolder>> {
    runs.iter().map(|run| Ok(RunFolder::open(run)?)).collect()
}

fn read_all(runs: &[RunFolder]) -> Result<Vec<Report>> {
    runs.iter().map(|run| Ok(Report::read(run)?)).collect()
}

/// For a result whose text is safe for a terminal already.
fn show(result: &(impl Serialize + Display), json: bool) -> Result<()> {
    if json {
        print::json(result)
    } else {
        print::bytes(io::stdout(), format!("{result}\n").as_bytes())
    }
}
