//! `cordon-full` has every command: argument parsing and printing. Users reach it through `cordon`.

mod commands;
mod usage;

use std::process::ExitCode;

use clap::Parser;
use cordon_cli::{print, values};
use tokio::runtime::Builder;

use crate::commands::Command;

type Cli = cordon_cli::Cli<Command>;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage::report(&error),
    };
    let threads = match cli.command {
        Command::Evaluation(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    cli.run(threads, Command::run)
}
