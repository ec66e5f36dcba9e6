//! The subcommands.

mod doctor;
mod evaluation;
mod image;
mod manual;
mod network;

use std::process::ExitCode;

use anyhow::Result;
use cordon_api::Client;
use cordon_cli::failure::for_each;
use cordon_cli::sandboxes;

// Deferred, so that a start builds the arguments of one subcommand and not of all.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Try everything that Cordon needs from this host
    Doctor(doctor::Args),
    /// Pull, import, build, list and remove images
    #[command(subcommand)]
    Image(image::Command),
    #[command(flatten)]
    Sandboxes(sandboxes::Command),
    #[command(flatten)]
    Network(network::Command),
    #[command(flatten)]
    Evaluation(evaluation::Command),
    /// Print the script that completes this command in a shell
    Completions(manual::CompletionArgs),
    /// Write the manual pages
    Manual(manual::ManualArgs),
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<ExitCode> {
        match self {
            Self::Doctor(args) => doctor::run(args, client).await,
            Self::Image(command) => image::run(command, client).await,
            Self::Sandboxes(command) => command.run(client).await,
            Self::Completions(args) => manual::completions(&args),
            Self::Manual(args) => manual::manual(&args),
            Self::Network(command) => network::run(command, client).await,
            Self::Evaluation(command) => evaluation::run(command, client).await,
        }
    }
}

/// The status of a command that answers a question.
fn answer(yes: bool) -> ExitCode {
    if yes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
