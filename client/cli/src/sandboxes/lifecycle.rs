//! `cordon create`, `fork`, `ls` and `rm`.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cordon_api::policy::PolicyChoice;
use cordon_api::{Client, ForkOptions, Sandbox, SandboxOptions};

use crate::failure::for_each;
use crate::print::{self, Listing};
use crate::values::{self, SandboxOrSnapshot};

// What `create`, `run` and `fork` let a user choose.
#[derive(clap::Args)]
pub struct Choices {
    /// The network policy: a shipped one, such as denylist or offline, or a file
    #[arg(long, value_name = "NAME|FILE")]
    policy: Option<String>,
    /// The most memory to use, such as 512M or 4G
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<u64>,
    /// The most processor time to use, in cores, such as 0.5 or 2
    #[arg(long, value_name = "N", value_parser = values::cores)]
    cpus: Option<f64>,
    /// The most processes and threads to have
    #[arg(long, value_name = "N")]
    pids: Option<u32>,
    /// The most disk space for what differs from the image, such as 10G
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    disk: Option<u64>,
    /// Remove the sandbox after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    ttl: Option<Duration>,
}

impl Choices {
    /// For a sandbox that goes when this process does.
    pub fn leased(&self) -> Result<SandboxOptions> {
        Ok(SandboxOptions {
            policy: self.policy.as_deref().map(PolicyChoice::from_argument).transpose()?,
            memory_bytes: self.memory,
            cpus: self.cpus,
            pids: self.pids,
            disk_bytes: self.disk,
            ttl_secs: self.ttl.map(|ttl| ttl.as_secs_f64()),
            detached: false,
        })
    }

    fn detached(&self) -> Result<SandboxOptions> {
        Ok(SandboxOptions { detached: true, ..self.leased()? })
    }
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// A name from `cordon image ls`
    image: String,
    #[command(flatten)]
    choices: Choices,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn create(args: CreateArgs, client: &Client) -> Result<ExitCode> {
    let sandbox = client.create(&args.image, &args.choices.detached()?).await?;
    if args.json {
        print::json(&sandbox.info().await?)?;
    } else {
        print::lines([sandbox.id()])?;
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct ForkArgs {
    /// What to copy. Its limits and policy carry over, unless others are chosen here
    #[arg(value_name = "ID|SNAPSHOT")]
    source: SandboxOrSnapshot,
    /// How many copies to start
    #[arg(short = 'n', long, value_name = "N", default_value = "1")]
    count: NonZeroUsize,
    /// Copy the files, and no processes
    #[arg(long)]
    files_only: bool,
    #[command(flatten)]
    choices: Choices,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn fork(args: ForkArgs, client: &Client) -> Result<ExitCode> {
    let options = ForkOptions { files_only: args.files_only, sandbox: args.choices.detached()? };
    let count = args.count.get();
    let children = match args.source {
        SandboxOrSnapshot::Sandbox(id) => client.sandbox(id).fork_with(count, &options).await?,
        SandboxOrSnapshot::Snapshot(id) => client.snapshot(id).fork_with(count, &options).await?,
    };
    if args.json {
        let mut infos = Vec::new();
        for child in &children {
            infos.push(child.info().await?);
        }
        print::json(&infos)?;
    } else {
        print::lines(children.iter().map(Sandbox::id))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn list(listing: Listing, client: &Client) -> Result<ExitCode> {
    let heading = ["ID", "IMAGE", "POLICY", "MEMORY", "CPUS", "PIDS", "CREATED"];
    listing.print(&client.sandboxes().await?, heading, |sandbox| {
        [
            sandbox.id.to_string(),
            sandbox.image.clone(),
            sandbox.policy.clone(),
            print::size(sandbox.limits.memory_bytes),
            sandbox.limits.cpus.to_string(),
            sandbox.limits.pids.to_string(),
            print::time(sandbox.created_at),
        ]
    })?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// Ids from `cordon ls` or `cordon snapshot ls`
    #[arg(required = true, value_name = "ID")]
    ids: Vec<SandboxOrSnapshot>,
}

pub async fn remove(args: RemoveArgs, client: &Client) -> Result<ExitCode> {
    for_each(args.ids, async |id| match id {
        SandboxOrSnapshot::Sandbox(id) => client.sandbox(id).remove().await,
        SandboxOrSnapshot::Snapshot(id) => client.snapshot(id).remove().await,
    })
    .await
}
