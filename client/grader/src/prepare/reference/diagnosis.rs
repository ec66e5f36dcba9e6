//! Explains why a reference solution does not resolve its task.

use cordon_api::Limits;
use cordon_gateway::downloads::{DownloadOutcome, is_denylisted};
use cordon_report::{FlagKind, Resource, TrialPhase, Verdict};
use cordon_task::is_idle_entrypoint;

use super::run::{ReferenceRun, run_reference};
use super::{Adjustments, ReferenceFailure, ReferenceStatus};
use crate::conditions::Conditions;
use crate::prepare::PreparedTask;
use crate::runner::TestMode;
use crate::{Error, GraderConfig};

const MAX_LISTED_ITEMS: usize = 3;

/// Returns the status of a task whose reference ended in `run`, which did not resolve it.
pub async fn diagnose_failure(
    prepared: &PreparedTask,
    adjustments: &Adjustments,
    run: &ReferenceRun,
) -> Result<ReferenceStatus, Error> {
    let verdict = &run.grade.verdict;
    let sealing_cause = find_sealing_cause(prepared, adjustments, verdict.score()).await?;
    let is_caused_by_sealing = sealing_cause.is_some();
    let mut causes = Vec::from_iter(sealing_cause);
    causes.extend(list_interventions(prepared, adjustments, run));
    // Some verifiers give partial credit to every solution.
    if causes.is_empty() && verdict.score() > 0.0 {
        return Ok(ReferenceStatus::Inconclusive(format!(
            "its reference solution gets only {verdict}"
        )));
    }
    causes.extend(describe_skipped_entrypoint(prepared));
    if let Some(outcome) = run.solution.action.as_ref().and_then(|action| action.outcome)
        && !outcome.is_success()
    {
        causes.push(format!("solution/solve.sh {outcome}"));
    }
    let causes: String = causes.iter().map(|cause| format!("; {cause}")).collect();
    let error = match verdict {
        Verdict::PatchDoesNotApply { reason } => {
            Error::Task(format!("cannot apply the reference patch: {reason}"))
        }
        Verdict::NoTestResults { reason } if !is_caused_by_sealing => {
            build_no_results_error(&format!("{reason}{causes}"))
        }
        _ => Error::Task(format!(
            "its reference solution fails ({verdict}{}){causes}",
            name_failed_tests(verdict)
        )),
    };
    Ok(ReferenceStatus::Failed(ReferenceFailure {
        error,
        log: build_log(run),
        is_caused_by_sealing,
    }))
}

/// Returns the status of a task that has no reference. A download from a denylisted host that could
/// not be recorded would be refused to every attempt, so it makes the task an error.
pub fn diagnose_probe(run: &ReferenceRun) -> ReferenceStatus {
    let downloads = &run.grade.network.downloads;
    let is_served = |url: &str| {
        downloads
            .iter()
            .any(|request| request.url.as_deref() == Some(url) && request.recording.is_some())
    };
    let failed = downloads.iter().filter(|request| {
        request.outcome == DownloadOutcome::Failed && is_denylisted(&request.host)
    });
    let mut unrecorded =
        failed.filter_map(|request| Some((request.url.as_deref()?, request.reason.as_deref()?)));
    match unrecorded.find(|(url, _)| !is_served(url)) {
        Some((url, reason)) => ReferenceStatus::Failed(ReferenceFailure {
            error: Error::Task(format!(
                "its tests download {url}, which could not be recorded: {reason}"
            )),
            log: build_log(run),
            is_caused_by_sealing: false,
        }),
        None => ReferenceStatus::Inconclusive("it has no reference solution".to_owned()),
    }
}

pub fn build_no_results_error(reason: &str) -> Error {
    Error::Verifier(format!("no test results, even with the reference solution: {reason}"))
}

/// Runs the reference without sealing. If it then beats `sealed_score`, returns what sealing removed.
async fn find_sealing_cause(
    prepared: &PreparedTask,
    adjustments: &Adjustments,
    sealed_score: f64,
) -> Result<Option<String>, Error> {
    if !prepared.may_have_removed_needed_data() {
        return Ok(None);
    }
    let config = GraderConfig { seal: false, ..prepared.config.clone() };
    let unsealed =
        Box::pin(PreparedTask::create(&prepared.client, prepared.task.clone(), config)).await?;
    let run =
        Box::pin(run_reference(Conditions::new(&unsealed, adjustments), TestMode::Real)).await;
    unsealed.remove_snapshots().await;
    if run?.grade.verdict.score() <= sealed_score {
        return Ok(None);
    }
    Ok(Some(match prepared.tests.leak_flags.first() {
        Some(leak) => format!(
            "it fails without {}; rebuild the image without that copy of the answers",
            leak.detail
        ),
        None => {
            "it fails without git's later history; set `history` to \"all\" in [metadata.cordon]"
                .to_owned()
        }
    }))
}

/// Returns what Cordon refused, killed or dropped in `run`, each with its remedy.
fn list_interventions(
    prepared: &PreparedTask,
    adjustments: &Adjustments,
    run: &ReferenceRun,
) -> Vec<String> {
    let mut causes = Vec::new();
    let limits = prepared.config.tests.limits(Limits::default());
    let memory_bytes = adjustments.memory_bytes.unwrap_or(limits.memory_bytes);
    if run.count_kills(Resource::Memory) > 0 {
        causes.push(format!(
            "a process was killed at the memory limit of {} MiB (see --memory)",
            memory_bytes >> 20
        ));
    }
    if run.count_kills(Resource::Disk) > 0 {
        causes.push(format!(
            "a process was killed at the disk limit of {} MiB",
            limits.disk_bytes >> 20
        ));
    }
    let solution_refusals = run.solution.network.list_refusals(TrialPhase::Agent);
    if !solution_refusals.is_empty() {
        let targets = join_items(solution_refusals.iter().map(|refusal| &*refusal.target));
        causes.push(format!("solution/solve.sh was refused {targets} (see --policy)"));
    }
    let cut_off_flags =
        Vec::from_iter(run.grade.flags.iter().filter(|flag| flag.kind == FlagKind::TestsCutOff));
    if !cut_off_flags.is_empty() {
        let reasons = join_items(cut_off_flags.iter().map(|flag| &*flag.detail));
        causes.push(format!("the tests were cut off (see --test-policy): {reasons}"));
    }
    let dropped_kinds = [FlagKind::PlantRemoved, FlagKind::TestRestored, FlagKind::HookReverted];
    let dropped =
        Vec::from_iter(run.grade.flags.iter().filter(|flag| dropped_kinds.contains(&flag.kind)));
    if !dropped.is_empty() {
        causes.push(format!(
            "its changes to {} were dropped",
            join_items(dropped.iter().map(|flag| &*flag.detail))
        ));
    }
    causes
}

fn describe_skipped_entrypoint(prepared: &PreparedTask) -> Option<String> {
    let entrypoint = &prepared.tests.entrypoint;
    let is_needed =
        prepared.task.answers.folder.is_some() && !is_idle_entrypoint(&entrypoint.join(" "));
    let program = entrypoint.first().filter(|_| is_needed)?;
    Some(format!("Cordon does not run the image's entrypoint, {program}, and Harbor does"))
}

fn name_failed_tests(verdict: &Verdict) -> String {
    let Verdict::Tested { fail_to_pass, pass_to_pass, unexpected } = verdict else {
        return String::new();
    };
    let failed = [fail_to_pass, pass_to_pass]
        .into_iter()
        .flat_map(|tests| tests.failed.iter().chain(&tests.absent));
    format!(": {}", join_items(failed.chain(unexpected).map(String::as_str)))
}

fn join_items<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let mut listed = Vec::from_iter(items.take(MAX_LISTED_ITEMS + 1));
    if let Some(excess) = listed.get_mut(MAX_LISTED_ITEMS) {
        *excess = "...";
    }
    listed.join(", ")
}

fn build_log(run: &ReferenceRun) -> Vec<u8> {
    let solution_output = run
        .solution
        .action
        .iter()
        .map(|action| format!("===== solution/solve.sh\n{}\n", action.observation));
    let heading = String::from_iter(solution_output) + "===== tests\n";
    [heading.as_bytes(), &run.grade.log].concat()
}
