//! `cordon snapshot`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use cordon_api::{Client, SandboxId, SnapshotId, SnapshotOptions};

use crate::failure::for_each;
use crate::print::{self, Listing};

#[derive(clap::Args)]
#[command(override_usage = "cordon snapshot [OPTIONS] <ID>\n       cordon snapshot <COMMAND>")]
pub struct Args {
    /// The sandbox to save. It runs on
    id: Option<SandboxId>,
    /// Save the files, and no processes
    #[arg(long, requires = "id")]
    files_only: bool,
    /// Print JSON
    #[arg(long, requires = "id")]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List snapshots
    Ls(Listing),
    /// Remove snapshots; their forks run on
    Rm {
        /// Ids from `cordon snapshot ls`
        #[arg(required = true, value_name = "SNAPSHOT")]
        ids: Vec<SnapshotId>,
    },
}

pub async fn run(args: Args, client: &Client) -> Result<ExitCode> {
    match args.command {
        None => take(&args, client).await?,
        Some(Command::Ls(listing)) => list(&listing, client).await?,
        Some(Command::Rm { ids }) => {
            return for_each(ids, async |id| client.snapshot(id).remove().await).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn take(args: &Args, client: &Client) -> Result<()> {
    let id = args.id.context("no sandbox was named; give an id from `cordon ls`")?;
    let options = SnapshotOptions { files_only: args.files_only, detached: true };
    let snapshot = client.sandbox(id).snapshot_with(options).await?;
    if args.json { print::json(&snapshot.info().await?) } else { print::lines([snapshot.id()]) }
}

async fn list(listing: &Listing, client: &Client) -> Result<()> {
    let heading = ["ID", "IMAGE", "SANDBOX", "HOLDS", "CREATED"];
    listing.print(&client.snapshots().await?, heading, |snapshot| {
        [
            snapshot.id.to_string(),
            snapshot.image.clone(),
            snapshot.sandbox.to_string(),
            if snapshot.live { "files and processes" } else { "files" }.to_owned(),
            print::time(snapshot.created_at),
        ]
    })
}
