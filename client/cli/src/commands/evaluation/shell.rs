//! `cordon shell`: a fork of one moment of a trial.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cordon_api::{Client, Command, ForkOptions};
use cordon_report::{RunFolder, Scene};

use cordon_cli::sandboxes::{exec, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `cordon eval --keep-snapshots` wrote on this host
    run: PathBuf,
    /// The task's id
    task: String,
    /// The moment after this step of the agent's, or 0 for the start [default: the last]
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    #[arg(long, value_name = "N", default_value_t = 1)]
    attempt: u32,
    /// What to run there [default: bash]
    #[arg(last = true, value_name = "CMD")]
    argv: Vec<String>,
}

pub async fn run(
    Args { run, task, step, attempt, argv }: Args,
    client: &Client,
) -> Result<ExitCode> {
    let trial = RunFolder::open(&run)?.trial(&task, attempt);
    ensure!(
        trial.path().exists(),
        "{} has no attempt {attempt} at {task}; `cordon report` lists them",
        run.display()
    );
    let scene: Scene =
        trial.read()?.context("the run kept no snapshots; make it with --keep-snapshots")?;
    let trajectory = trial.trajectory()?;
    let steps = trajectory.turns().count();
    let step = step.unwrap_or(steps);
    ensure!(step <= steps, "the trial ends at step {steps}; give a lower --step");
    let actions = trajectory.turns().take(step).flat_map(|(_, actions)| actions);
    let last =
        actions.filter(|action| action.command.is_some() || action.snapshot.is_some()).last();
    let snapshot = last.map_or(scene.start, |action| action.snapshot);
    let snapshot = snapshot
        .with_context(|| format!("the sandbox could not be saved at step {step}; try another"))?;

    let sandbox = client.snapshot(snapshot).fork_one(&ForkOptions::default()).await?;
    let argv = if argv.is_empty() { vec!["bash".to_owned()] } else { argv };
    let command = Command { env: scene.environment, ..Command::new(argv) }
        .cwd(scene.directory)
        .user(scene.user);
    let ending = match std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        true => terminal::attach(&sandbox, command).await?,
        false => exec::relay(sandbox.spawn_with_input(&command, tokio::io::stdin()).await?).await?,
    };
    Ok(exec::explain(ending))
}
