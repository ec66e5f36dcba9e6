//! `cordon refine`.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cordon_eval::Meter;
use cordon_eval::refine::{Decision, DefectReport, Overlay, load_reports, propose};
use cordon_task::{LoadOptions, Task};
use futures::{StreamExt, stream};

use super::options::{ModelArgs, SourceArgs};
use super::review::Review;
use crate::print;

/// Reports that the model is asked about at a time.
const JOBS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The file that keeps the proposals and your decisions, for `cordon eval --overlay`
    #[arg(long, visible_alias = "out", value_name = "FILE")]
    overlay: PathBuf,
    /// Have the model triage these rows, each with an instance_id and a report
    #[arg(long, value_name = "FILE", requires = "model")]
    reports: Option<PathBuf>,
    /// Accept these proposals, by number, instead of being asked
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    accept: Vec<NonZeroUsize>,
    /// Reject these proposals, by number, instead of being asked
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    reject: Vec<NonZeroUsize>,
    /// Print JSON, and ask nothing
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

/// Succeeds if every report has been triaged.
pub async fn run(args: Args) -> Result<ExitCode> {
    let tasks = args.source.load(LoadOptions::default()).await?;
    let tasks: HashMap<_, _> = tasks.iter().map(|task| (task.id(), task)).collect();
    let reports = args.reports.as_deref().map(load_reports).transpose()?;
    let overlay =
        Overlay::read(&args.overlay)?.or_else(|| reports.as_ref().map(|_| Overlay::default()));
    let path = args.overlay.display();
    let mut overlay = overlay
        .with_context(|| format!("there is no {path}; start it with --reports and --model"))?;
    let reports = reports.unwrap_or_default();
    let proposed = overlay.proposals.iter().map(|proposal| &proposal.task);
    for id in reports.iter().map(|report| &report.task).chain(proposed) {
        ensure!(
            tasks.contains_key(id.as_str()),
            "{} has no task {id}; check the id",
            args.source.tasks
        );
    }
    let failures = triage(&args, reports, &tasks, &mut overlay).await?;

    let mut review = Review { overlay, path: &args.overlay, source: &args.source, tasks };
    for (numbers, decision) in
        [(&args.reject, Decision::Rejected), (&args.accept, Decision::Accepted)]
    {
        let indices = Vec::from_iter(numbers.iter().map(|number| number.get() - 1));
        if !indices.is_empty() {
            review.decide(&indices, decision, None).await?;
        }
    }
    if args.json {
        print::json(&review.overlay)?;
    } else {
        if args.accept.is_empty() && args.reject.is_empty() {
            review.ask().await?;
        }
        review.list()?;
    }
    Ok(crate::commands::answer(failures == 0))
}

/// Saves each proposal as it comes, and asks about no report twice. Counts those that got none.
async fn triage(
    args: &Args,
    mut reports: Vec<DefectReport>,
    tasks: &HashMap<&str, &Task>,
    overlay: &mut Overlay,
) -> Result<usize> {
    let known = overlay.proposals.iter().map(|known| (known.task.clone(), known.report.clone()));
    let mut seen: HashSet<_> = known.collect();
    reports.retain(|report| seen.insert((report.task.clone(), report.text.clone())));
    let Some(model) = args.model.model()?.filter(|_| !reports.is_empty()) else { return Ok(0) };
    model.check_key()?;
    // A file that cannot be written should show before anything is spent.
    overlay.write(&args.overlay)?;

    let with_fields = reports.iter().map(|report| {
        let task = tasks[report.task.as_str()];
        Ok((report, task, overlay.fields(task)?))
    });
    let (meter, mut failures) = (Meter::default(), 0);
    let mut answers = stream::iter(with_fields.collect::<Result<Vec<_>>>()?)
        .map(async |(report, task, fields)| {
            (report, propose(&model, &meter, report, task, &fields).await)
        })
        .buffered(JOBS);
    while let Some((report, answer)) = answers.next().await {
        match answer {
            Ok(proposal) => {
                overlay.proposals.push(proposal);
                overlay.write(&args.overlay)?;
            }
            Err(fault) => {
                ensure!(meter.halted().is_none(), fault.message);
                print::note(format_args!(
                    "cannot triage a report on {}: {}",
                    report.task, fault.message
                ));
                failures += 1;
            }
        }
    }
    print::note(format_args!(
        "triaged {} of {}: {}",
        reports.len() - failures,
        reports.len(),
        meter.spent()
    ));
    Ok(failures)
}
