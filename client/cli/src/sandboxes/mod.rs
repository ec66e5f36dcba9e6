//! The subcommands on sandboxes and snapshots.

mod cp;
pub mod exec;
mod lifecycle;
mod snapshot;
mod stats;
pub mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use cordon_api::Client;

use crate::failure;
use crate::print::Listing;

// Deferred, so that a start builds the arguments of one subcommand and not of all.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start a sandbox, and print its id
    Create(lifecycle::CreateArgs),
    /// Run a command in a new sandbox, and remove the sandbox
    Run(exec::RunArgs),
    /// Run a command in a sandbox
    Exec(exec::ExecArgs),
    /// Copy a file or a directory into or out of a sandbox
    Cp(cp::Args),
    /// Save a sandbox's files, processes and memory; list and remove snapshots
    Snapshot(snapshot::Args),
    /// Start exact copies of a sandbox or a snapshot, and print their ids
    Fork(lifecycle::ForkArgs),
    /// List sandboxes
    Ls(Listing),
    /// Show what sandboxes use, and which limits they have met
    Stats(stats::StatsArgs),
    /// Print all that is known of a sandbox, as JSON
    Inspect(stats::InspectArgs),
    /// Remove sandboxes or snapshots
    Rm(lifecycle::RemoveArgs),
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<ExitCode> {
        let exec_failed = |error| Ok(failure::report(&error, failure::EXEC_FAILED));
        match self {
            Self::Create(args) => lifecycle::create(args, client).await,
            Self::Run(args) => exec::run(args, client).await.or_else(exec_failed),
            Self::Exec(args) => exec::exec(args, client).await.or_else(exec_failed),
            Self::Cp(args) => cp::run(args, client).await,
            Self::Snapshot(args) => snapshot::run(args, client).await,
            Self::Fork(args) => lifecycle::fork(args, client).await,
            Self::Ls(listing) => lifecycle::list(listing, client).await,
            Self::Stats(args) => stats::stats(args, client).await,
            Self::Inspect(args) => stats::inspect(args, client).await,
            Self::Rm(args) => lifecycle::remove(args, client).await,
        }
    }
}
