//! `cordon report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cordon_report::{Analysis, Leaderboard};

#[derive(clap::Args)]
pub struct Args {
    /// Folders that `cordon eval --out` wrote. Several are shown side by side
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Print what further attempts add, how the agent worked, and how often it branched
    #[arg(long)]
    analysis: bool,
    /// Write a page that needs no server, in place of the table
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "analysis"])]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let runs = super::open_all(&args.runs)?;
    if let Some(path) = &args.html {
        cordon_view::write_page(&runs, &std::path::absolute(path)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    match super::read_all(&runs)? {
        runs if args.analysis => {
            runs.iter().try_for_each(|run| super::show(&Analysis::of(run), args.json))?
        }
        runs if runs.len() > 1 => super::show(&Leaderboard::new(runs), args.json)?,
        one => super::show(&one[0], args.json)?,
    }
    Ok(ExitCode::SUCCESS)
}
