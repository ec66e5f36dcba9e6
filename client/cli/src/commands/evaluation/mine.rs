//! `cordon mine`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cordon_api::Client;
use cordon_api::policy::PolicyChoice;
use cordon_eval::mine::{Fate, Miner, Phase, Source};

use super::options::ModelArgs;
use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// A log of Claude Code or Codex, an export of opencode, or a folder of them
    sessions: PathBuf,
    /// The folder to write tasks to. What was decided there before is not done again
    #[arg(long, value_name = "TASKS")]
    out: PathBuf,
    /// The last stage to carry out
    #[arg(long, value_name = "STAGE", default_value = "build")]
    until: Stage,
    /// The fewest messages that the user must have typed
    #[arg(long, value_name = "N", default_value_t = 3)]
    min_messages: usize,
    /// The repository of every session, whatever its log says: a URL, or a local clone
    #[arg(long, value_name = "URL|DIR", conflicts_with = "clones")]
    repository: Option<String>,
    /// A local clone, for the sessions whose repository or directory has its name, or that edit files
    /// below a directory of its name; may be repeated
    #[arg(long = "clone", value_name = "DIR")]
    clones: Vec<PathBuf>,
    /// The image that tasks are built on. It needs git and bash
    #[arg(long, value_name = "NAME", default_value = "buildpack-deps:bookworm")]
    image: String,
    /// The network policy of the agent that builds a task
    #[arg(long, value_name = "NAME|FILE", default_value = "open")]
    policy: String,
    /// The most sessions at a time
    #[arg(short, long, value_name = "N", default_value = "4")]
    jobs: NonZeroUsize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    Filter,
    Screen,
    Build,
}

/// Succeeds if every session's fate is decided, however few are kept.
pub async fn run(args: Args, client: &Client) -> Result<ExitCode> {
    let miner = Miner {
        model: args.model.model()?,
        until: [Phase::Filter, Phase::Screen, Phase::Build][args.until as usize],
        min_messages: args.min_messages,
        repository: args.repository.as_deref().map(Source::parse).transpose()?,
        clones: args.clones,
        image: args.image,
        policy: PolicyChoice::from_argument(&args.policy)?,
        jobs: args.jobs.get(),
    };
    let watch = |fate: &Fate| {
        if fate.phase > Phase::Filter {
            print::note(fate);
        }
    };
    let funnel = miner.mine(client, &args.sessions, &args.out, watch).await?;
    super::show(&funnel, args.json)?;
    Ok(crate::commands::answer(funnel.is_complete()))
}
