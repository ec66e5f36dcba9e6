//! `cordon stats` and `cordon inspect`.

use std::process::ExitCode;

use anyhow::Result;
use cordon_api::{Client, ErrorKind, SandboxId, SandboxInfo, Stats};
use serde::Serialize;

use crate::print::{self, Listing};

#[derive(clap::Args)]
pub struct StatsArgs {
    /// Ids from `cordon ls` [default: all]
    #[arg(value_name = "ID")]
    ids: Vec<SandboxId>,
    /// Print the daemon's own figures, in Prometheus's format
    #[arg(long, conflicts_with_all = ["ids", "json", "quiet"])]
    metrics: bool,
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
pub struct InspectArgs {
    /// An id from `cordon ls`
    id: SandboxId,
    /// Print JSON, as it does anyway
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Inspection {
    #[serde(flatten)]
    info: SandboxInfo,
    stats: Stats,
}

async fn inspection(client: &Client, id: SandboxId) -> cordon_api::Result<Inspection> {
    let sandbox = client.sandbox(id);
    Ok(Inspection { info: sandbox.info().await?, stats: sandbox.stats().await? })
}

pub async fn inspect(args: InspectArgs, client: &Client) -> Result<ExitCode> {
    print::json(&inspection(client, args.id).await?).map(|()| ExitCode::SUCCESS)
}

pub async fn stats(
    StatsArgs { mut ids, metrics, listing }: StatsArgs,
    client: &Client,
) -> Result<ExitCode> {
    if metrics {
        return print::lines(client.metrics().await?.lines()).map(|()| ExitCode::SUCCESS);
    }
    let (wants_all, mut found) = (ids.is_empty(), Vec::new());
    if wants_all {
        ids.extend(client.sandboxes().await?.iter().map(|info| info.id));
    }
    for id in ids {
        match inspection(client, id).await {
            Err(error) if wants_all && error.kind == ErrorKind::SandboxGone => {}
            inspected => found.push(inspected?),
        }
    }
    let heading = ["ID", "MEMORY", "CPU SECONDS", "PIDS", "DISK", "FILES", "LIMITS MET"];
    listing.print(&found, heading, |Inspection { info, stats }| {
        let of = |used, limit| format!("{} of {}", print::size(used), print::size(limit));
        let counts = [
            ("memory", stats.memory_kills),
            ("pids", stats.pid_refusals),
            ("disk", stats.disk_kills),
        ];
        let met: Vec<_> =
            counts.into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name).collect();
        [
            info.id.to_string(),
            of(stats.memory_bytes, info.limits.memory_bytes),
            format!("{:.1}", stats.cpu_secs),
            format!("{} of {}", stats.pids, info.limits.pids),
            of(stats.disk_bytes, info.limits.disk_bytes),
            stats.files.to_string(),
            met.join(", "),
        ]
    })?;
    Ok(ExitCode::SUCCESS)
}
