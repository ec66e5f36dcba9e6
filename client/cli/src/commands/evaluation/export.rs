//! `cordon export`.

use std::io;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use cordon_report::{Benchmark, Export, Report, RunFolder, plural};

use super::training::{self, Filters, Shape};
use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// Folders that `cordon eval` or `cordon collect` wrote. A benchmark's formats take one
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// What to print
    #[arg(long, value_name = "NAME")]
    format: Format,
    /// Whose layout to follow: swe-bench, pro, rebench or harbor [default: the tasks']
    #[arg(long, value_name = "NAME")]
    benchmark: Option<Benchmark>,
    /// Which attempt at each task, if the run has several
    #[arg(long, value_name = "N")]
    attempt: Option<NonZeroU32>,
    /// The folder for atif, which has a file for each trial
    #[arg(long, value_name = "DIR", required_if_eq("format", "atif"))]
    out: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The patches, for the benchmark's own harness
    Predictions,
    /// The results, as the benchmark's harness sums them up
    Report,
    /// Each test's result, as in SWE-bench's report.json
    Tests,
    /// A row for each trial, for a spreadsheet
    Csv,
    /// Each trajectory as a line of messages with tool calls, for TRL and similar trainers
    Chat,
    /// Each trajectory in the Agent Trajectory Interchange Format, version 1.8
    Atif,
    /// Each of the collector's comparisons as a line with a prompt, a chosen and a rejected branch
    Preferences,
}

/// Succeeds if the export is of a whole run, and holds all of it.
pub fn run(args: &Args) -> Result<ExitCode> {
    let runs = super::open_all(&args.runs)?;
    let shape = match (args.format, &args.out, &runs[..]) {
        (Format::Atif, Some(out), _) => Shape::Atif(out),
        (_, Some(_), _) => bail!("only atif takes --out; send the output to a file with >"),
        (Format::Csv, ..) => {
            let reports = super::read_all(&runs)?;
            print::bytes(io::stdout(), &Report::csv(&reports)?)?;
            return Ok(crate::commands::answer(reports.iter().all(|run| run.summary.complete)));
        }
        (Format::Chat, ..) => Shape::Chat,
        (Format::Preferences, ..) => Shape::Preferences,
        (.., [run]) => return for_benchmark(run, args),
        _ => bail!("a benchmark's files hold one run; join shards with `cordon merge`"),
    };
    training::export(&runs, &shape, &args.filters)
}

fn for_benchmark(run: &RunFolder, args: &Args) -> Result<ExitCode> {
    let (attempts, tasks) = (run.manifest().attempts, &run.manifest().tasks);
    let attempt = match args.attempt.map(NonZeroU32::get) {
        Some(attempt) if attempt <= attempts => attempt,
        None if attempts == 1 => 1,
        _ => bail!("a benchmark's files hold one attempt; give --attempt from 1 to {attempts}"),
    };
    let own = tasks.first().map_or(Benchmark::SweBench, |task| task.benchmark);
    let export = Export::read(run, attempt, args.benchmark.unwrap_or(own))?;
    match args.format {
        Format::Predictions => print::bytes(io::stdout(), export.predictions().as_bytes())?,
        Format::Report => print::json(&export.report()?)?,
        _ => print::json(&export.tests()?)?,
    }

    let not_text = if args.format == Format::Predictions { export.not_text() } else { Vec::new() };
    let gaps =
        [(export.unscored(), "no score"), (not_text, "a patch that is not UTF-8, left empty")];
    for (ids, gap) in gaps.iter().filter(|(ids, _)| !ids.is_empty()) {
        let some = cordon_task::excerpt(&ids.join(", "));
        print::note(format_args!("{} with {gap}: {some}", plural(ids.len(), "task")));
    }
    Ok(crate::commands::answer(gaps.iter().all(|(ids, _)| ids.is_empty())))
}
