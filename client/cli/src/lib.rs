//! What `cordon` and `cordon-full` share. It uses no crate of Cordon's but the API, which keeps
//! `cordon` small.

pub mod failure;
pub mod print;
pub mod sandboxes;
pub mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use cordon_api::{Client, DEFAULT_SOCKET, SOCKET_VARIABLE};
use tokio::runtime::Builder;

/// Runs coding agents in sandboxes that keep the answers out of reach, and fork in milliseconds.
#[derive(clap::Parser)]
#[command(name = "cordon", version)]
pub struct Cli<Command: clap::Subcommand> {
    /// The daemon's socket
    #[arg(long, global = true, value_name = "PATH", display_order = 900)]
    #[arg(env = SOCKET_VARIABLE, default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

impl<Command: clap::Subcommand> Cli<Command> {
    pub fn run(
        self,
        mut threads: Builder,
        run: impl AsyncFnOnce(Command, &Client) -> Result<ExitCode>,
    ) -> ExitCode {
        let runtime = threads.enable_all().build().context("cannot start the async runtime");
        let result = runtime.and_then(|runtime| {
            let result = runtime.block_on(run(self.command, &Client::new(self.socket)));
            // A read of standard input cannot be cancelled, and would hold up an orderly shutdown.
            runtime.shutdown_background();
            result
        });
        result.unwrap_or_else(|error| failure::report(&error, failure::FAILED))
    }
}
