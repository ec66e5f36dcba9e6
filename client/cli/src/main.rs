//! The `cordon` command. Agents run `cordon exec` at every step, and a small static program starts
//! in half the time of a large one. So this one has only the commands on sandboxes, and hands all
//! else, help and mistakes too, to the `cordon-full` beside it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;
use cordon_cli::{Cli, failure, sandboxes};
use tokio::runtime::Builder;

fn main() -> ExitCode {
    if let Ok(cli) = Cli::try_parse() {
        return cli.run(Builder::new_current_thread(), sandboxes::Command::run);
    }
    let full = std::env::current_exe().unwrap_or_default().with_file_name("cordon-full");
    let error = Command::new(&full).arg0("cordon").args(std::env::args_os().skip(1)).exec();
    let remedy = "install it beside cordon";
    let error = anyhow::anyhow!("cannot run {}: {error}; {remedy}", full.display());
    failure::report(&error, failure::FAILED)
}
