//! Turns a mistake in the arguments into one line on standard error.

use std::process::ExitCode;

use clap::CommandFactory;
use cordon_cli::failure::{EXEC_FAILED, FAILED};

use crate::{Cli, print};

pub fn report(error: &clap::Error) -> ExitCode {
    let wants_help =
        error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
    if wants_help || !error.use_stderr() {
        error.exit();
    }
    let text = error.to_string();
    let cause: Vec<String> = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"))
        .map(|part| part.lines().map(str::trim).collect::<Vec<_>>().join(" "))
        .collect();
    let subcommands = subcommands();
    let words: String = subcommands.iter().map(|name| format!(" {name}")).collect();
    print::note(format_args!("{}; see `cordon{words} --help`", cause.join("; ")));
    match subcommands.first().map(String::as_str) {
        Some("exec" | "run") => EXEC_FAILED.into(),
        _ => FAILED.into(),
    }
}

/// The subcommands that were named, outermost first, even if the rest does not parse.
fn subcommands() -> Vec<String> {
    let matches = Cli::command().ignore_errors(true).try_get_matches().unwrap_or_default();
    std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand())
        .map(|(name, _)| name.to_owned())
        .collect()
}
