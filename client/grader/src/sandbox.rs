//! Forks, snapshots and statistics of sandboxes, in the forms that the grader needs.

use cordon_api::{
    ErrorKind, ForkOptions, Sandbox, SandboxOptions, Snapshot, SnapshotOptions, Stats,
};
use cordon_report::{Kill, Resource, TrialPhase};

/// The name of init, and of the processes that it forks ahead of a job.
const INIT_PROCESS_NAME: &str = "cordon-init";

/// Returns the options of a fork that has no processes.
pub fn build_files_fork_options(options: SandboxOptions) -> ForkOptions {
    ForkOptions { files_only: true, sandbox: options }
}

pub async fn snapshot_files(sandbox: &Sandbox) -> cordon_api::Result<Snapshot> {
    sandbox.snapshot_with(SnapshotOptions { files_only: true, ..SnapshotOptions::default() }).await
}

/// Removes a sandbox whose results have been read. An error must not discard those results: the
/// sandbox is either gone already, or is removed when this process exits.
pub async fn discard_sandbox(sandbox: Sandbox) {
    let _ = sandbox.remove().await;
}

/// Removes a snapshot, and ignores an error as [`discard_sandbox`] does.
pub async fn discard_snapshot(snapshot: Snapshot) {
    let _ = snapshot.remove().await;
}

/// Returns the statistics of `sandbox`, which are all zero if it no longer exists.
pub async fn read_stats(sandbox: &Sandbox) -> cordon_api::Result<Stats> {
    match sandbox.stats().await {
        Err(error) if error.kind == ErrorKind::SandboxGone => Ok(Stats::default()),
        stats => stats,
    }
}

/// Whether a command has left a process running in `sandbox`.
pub async fn has_processes(sandbox: &Sandbox) -> cordon_api::Result<bool> {
    Ok(read_stats(sandbox).await?.processes.iter().any(|process| process.name != INIT_PROCESS_NAME))
}

/// Returns the kills at the sandbox's limits that `after` counts and `before` does not.
pub fn count_kills(phase: TrialPhase, before: &Stats, after: &Stats) -> Vec<Kill> {
    let counts = [
        (Resource::Memory, after.memory_kills.saturating_sub(before.memory_kills)),
        (Resource::Disk, after.disk_kills.saturating_sub(before.disk_kills)),
    ];
    let kills =
        counts.into_iter().map(|(resource, kill_count)| Kill { phase, resource, kill_count });
    kills.filter(|kill| kill.kill_count > 0).collect()
}
