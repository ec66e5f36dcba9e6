//! `cordon exec` and `cordon run`.
//!
//! Neither handles a signal. When this process dies its connection closes, and the daemon then kills
//! the command and removes a sandbox that `run` made.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cordon_api::{Client, Command, Ending, Execution, Frame, Outcome, Sandbox, SandboxId};
use serde_json::json;

use super::lifecycle::Choices;
use super::terminal;
use crate::{print, values};

#[derive(clap::Args)]
pub struct ExecArgs {
    /// An id from `cordon ls`
    id: SandboxId,
    #[command(flatten)]
    job: Job,
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// A name from `cordon image ls`
    image: String,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    job: Job,
}

#[derive(clap::Args)]
struct Job {
    /// Kill the command and all that it started after this long, such as 30 or 10m
    #[arg(long, value_name = "SECS", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Run as this user, by name or number
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Run in this directory
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    /// Set a variable. A bare NAME passes on its value here
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable)]
    env: Vec<(String, String)>,
    /// Give the command this standard input, and not an empty one
    #[arg(short, long)]
    interactive: bool,
    /// Give the command a terminal. With -i, it follows this one
    #[arg(short, long, conflicts_with = "json")]
    tty: bool,
    /// Send the command's standard error to standard output, in the order written
    #[arg(long)]
    merge_stderr: bool,
    /// Keep only the start and the end of a longer stream, such as 1M
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    #[arg(default_value_if("json", "true", "64M"))]
    max_output: Option<u64>,
    /// Collect the output, and print it with the outcome as JSON
    #[arg(long)]
    json: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    argv: Vec<String>,
}

pub async fn exec(args: ExecArgs, client: &Client) -> Result<ExitCode> {
    args.job.run_in(&client.sandbox(args.id)).await
}

pub async fn run(args: RunArgs, client: &Client) -> Result<ExitCode> {
    let sandbox = client.create(&args.image, &args.choices.leased()?).await?;
    let status = args.job.run_in(&sandbox).await;
    // The command's status is the result. Should this fail, the lease still removes the sandbox.
    let _ = sandbox.remove().await;
    status
}

impl Job {
    async fn run_in(self, sandbox: &Sandbox) -> Result<ExitCode> {
        let command = Command {
            argv: self.argv,
            env: self.env.into_iter().collect(),
            cwd: self.workdir,
            user: self.user,
            timeout_secs: self.timeout.map(|timeout| timeout.as_secs_f64()),
            merge_stderr: self.merge_stderr,
            max_output_bytes: self.max_output.map(usize::try_from).transpose()?,
            terminal: None,
        };
        if self.tty && self.interactive {
            return Ok(explain(terminal::attach(sandbox, command).await?));
        }
        let command = Command { terminal: self.tty.then(terminal::current), ..command };
        let execution = if self.interactive {
            sandbox.spawn_with_input(&command, tokio::io::stdin()).await?
        } else {
            sandbox.spawn(&command).await?
        };
        let ending = if self.json { collect(execution).await? } else { relay(execution).await? };
        Ok(explain(ending))
    }
}

/// Prints what the exit status cannot show: a limit that ended the command, as opposed to an exit
/// with 124 or 137, and out-of-memory kills of other processes.
pub fn explain(Ending { outcome, memory_kill_count, .. }: Ending) -> ExitCode {
    if memory_kill_count > 0 && outcome != Outcome::OutOfMemory {
        let noun = if memory_kill_count == 1 { "process" } else { "processes" };
        print::note(format_args!(
            "the sandbox ran out of memory, and the kernel killed {memory_kill_count} {noun}; \
             give it more --memory"
        ));
    }
    let remedy = match outcome {
        Outcome::TimedOut => "give it a longer --timeout",
        Outcome::OutOfMemory => "give its sandbox more --memory",
        Outcome::OutOfDisk => "delete files, or give its sandbox more --disk",
        Outcome::Exited { .. } | Outcome::Signaled { .. } => return outcome.exit_code().into(),
    };
    print::note(format_args!("the command {outcome}; {remedy}"));
    outcome.exit_code().into()
}

/// The writes block, because tokio's own standard output would cost a thread. They also pass by
/// Rust's, which would search them for the ends of lines.
pub async fn relay(mut execution: Execution) -> Result<Ending> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    loop {
        match execution.next_frame().await {
            Frame::Stdout(bytes) => print::bytes(&stdout, &bytes)?,
            Frame::Stderr(bytes) => print::bytes(io::stderr(), &bytes)?,
            Frame::Ended(ending) => return Ok(ending),
            Frame::Failed(error) => return Err(error.into()),
        }
    }
}

async fn collect(execution: Execution) -> Result<Ending> {
    let output = execution.output().await?;
    print::json(&json!({
        "outcome": output.outcome,
        "stdout": output.stdout_text(),
        "stderr": output.stderr_text(),
        "omitted_bytes": output.omitted_bytes,
        "memory_kill_count": output.memory_kill_count,
    }))?;
    Ok(Ending {
        outcome: output.outcome,
        omitted_bytes: output.omitted_bytes,
        memory_kill_count: output.memory_kill_count,
    })
}
