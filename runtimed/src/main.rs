//! `runtimed`, Cordon's privileged daemon. docs/architecture.md has its map and its invariants.

mod api;
mod cgroup;
mod check;
mod config;
mod cpus;
mod criu;
mod daemon;
mod error;
mod files;
mod host;
mod ids;
mod images;
mod launcher;
mod lease;
mod metrics;
mod network;
mod pressure;
mod process;
mod sandbox;
mod sandboxes;
mod seed;
mod snapshots;
mod store;
mod sys;
mod threads;

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit};
use sha2::{Digest, Sha256};

use crate::cgroup::Hierarchy;
use crate::config::Config;
use crate::error::{Context, Result, bad_request};
use crate::launcher::Launcher;

/// Builds, runs and forks Cordon's sandboxes. It must run as root.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// Where to listen
    #[arg(long, value_name = "PATH", default_value = cordon_api::DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Where images, snapshots and sandboxes' files are kept
    #[arg(long, value_name = "DIR", default_value = "/var/lib/cordon")]
    state_dir: PathBuf,
    /// Settings, in TOML [default: /etc/cordon/runtimed.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Leave the sandboxes running at a stop, for the next start to adopt
    #[arg(long)]
    keep_sandboxes: bool,
    /// Put the sandboxes below this process's cgroup, in place of the daemon's own
    #[arg(long, value_name = "PID")]
    cgroup_of: Option<i32>,
    /// Log one JSON object a line
    #[arg(long)]
    json_log: bool,
    /// Print the API's OpenAPI description, and exit
    #[arg(long)]
    openapi: bool,
}

fn main() -> ExitCode {
    let Err(error) = run(Args::parse()) else { return ExitCode::SUCCESS };
    eprintln!("runtimed: {error}");
    ExitCode::FAILURE
}

fn run(args: Args) -> Result<()> {
    if args.openapi {
        println!("{}", api::description()?);
        return Ok(());
    }
    if !rustix::process::geteuid().is_root() {
        return Err(bad_request("the daemon makes namespaces and cgroups; run it as root"));
    }
    let config = Config::load(args.config.as_deref())?;
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    if args.json_log {
        log.json().flatten_event(true).init()
    } else {
        log.init()
    }
    rustix::process::umask(0o022.into());
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .context("raise the limit on open files")?;

    let _lock = store::open(&args.state_dir)?;
    // Named for the state folder, so that the next daemon there finds what this one leaves.
    let name = hex::encode(&Sha256::digest(store::folder().as_os_str().as_bytes())[..6]);
    let cgroups = Box::leak(Box::new(Hierarchy::open(&format!("cordon-{name}"), args.cgroup_of)?));
    let result = Launcher::start(config.criu()).and_then(|launcher| {
        threads::start()?.block_on(daemon::run(&args, config, cgroups, launcher))
    });
    if !args.keep_sandboxes {
        cgroups.close();
    }
    result
}
