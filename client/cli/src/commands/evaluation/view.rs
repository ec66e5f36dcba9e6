//! `cordon view`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use cordon_report::Watch;
use cordon_view::Server;

use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// Folders that `cordon eval --out` has written, or is writing
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

/// Prints the page's address, and serves until it is interrupted.
pub async fn run(Args { runs, port }: Args) -> Result<ExitCode> {
    let runs = runs.iter().map(|run| Watch::open(run)).collect::<Result<_, _>>()?;
    let server =
        Server::bind(port.unwrap_or(0)).await.context("cannot listen; choose another --port")?;
    print::lines([server.url()?])?;
    server.serve(runs).await.context("cannot serve the page").map(|()| ExitCode::SUCCESS)
}
