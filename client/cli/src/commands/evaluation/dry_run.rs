//! `--dry-run`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use cordon_eval::{ImageState, Pace, Plan, Run};
use cordon_report::{Caps, Report, RunFolder, plural};
use serde::Serialize;

use crate::print;

#[derive(Serialize)]
struct DryRun<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    trials: usize,
    /// Those of the whole run.
    caps: Caps,
    timeout_secs: Option<f64>,
    /// By an earlier start of the same run.
    already_scored: usize,
}

pub async fn show(mut run: Run, out: Option<&Path>, pace: Pace, json: bool) -> Result<ExitCode> {
    run.weigh_images().await?;
    let mut begun = None;
    if let Some(out) = out {
        run.adopt_stored_defaults(out)?;
        begun = RunFolder::find(out, &run.plan().manifest)?;
    }
    let uninspected_count = run.inspect_images().await?;
    let plan = run.plan();
    let already_scored =
        begun.as_ref().map(Report::read).transpose()?.map_or(0, |report| report.summary.scored);
    let trials = plan.manifest.planned_trials();
    if json {
        let timeout_secs = pace.timeout.map(|timeout| timeout.as_secs_f64());
        print::json(&DryRun { plan, trials, caps: pace.caps, timeout_secs, already_scored })?;
        return Ok(ExitCode::SUCCESS);
    }
    let rows = plan.manifest.tasks.iter().map(|task| {
        let policy = task.agent_policy.as_ref().unwrap_or(&task.grading_policy).name.clone();
        let kind = task.kind.map(|kind| kind.to_string()).unwrap_or_default();
        [task.id.clone(), kind, policy, print::size(task.limits.memory_bytes), task.image.clone()]
    });
    print::table(
        [["TASK", "KIND", "POLICY", "MEMORY", "IMAGE"].map(String::from)].into_iter().chain(rows),
    )?;

    let mut lines = vec![String::new()];
    lines.extend(
        plan.unsupported.iter().map(|task| format!("Cannot run {}: {}", task.id, task.reason)),
    );
    lines.push(plan.manifest.to_string());
    let (trials, tasks) = (plural(trials, "trial"), plural(plan.manifest.tasks.len(), "task"));
    lines.push(format!("{trials} of {tasks}, {already_scored} scored already."));
    if uninspected_count > 0 {
        lines.push(format!(
            "{} will be sealed if the image, which was not inspected, has upstream commits after HEAD.",
            plural(uninspected_count, "terminal task")
        ));
    }
    for (state, words) in [
        (ImageState::Present, "present"),
        (ImageState::ToPull, "to pull"),
        (ImageState::ToBuild, "to build"),
        (ImageState::Unknown, "not looked for, as there is no daemon"),
    ] {
        let images: Vec<_> = plan.images.iter().filter(|image| image.state == state).collect();
        let bytes: Option<u64> = images.iter().map(|image| image.size_bytes).sum();
        let size = bytes.map(|bytes| format!(" ({})", print::size(bytes))).unwrap_or_default();
        lines.extend(
            (!images.is_empty())
                .then(|| format!("{} {words}{size}.", plural(images.len(), "image"))),
        );
    }
    print::lines(lines)?;
    Ok(ExitCode::SUCCESS)
}
