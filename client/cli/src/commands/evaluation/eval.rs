//! `cordon eval`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use cordon_api::Client;
use cordon_eval::collect::Collector;
use cordon_eval::{Agent, Cli, Helpers, Model, Run, Settings, Shard, Solver};
use cordon_report::{AgentLimits, Caps};
use cordon_task::Task;

use super::options::{ModelArgs, SandboxArgs, TaskArgs, amount, dollars, policy, whole_seconds};
use super::roles::{JudgeArgs, UserArgs};
use super::running::RunArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub tasks: TaskArgs,
    /// bash (a model with a shell), opencode, claude-code, codex, mini-swe-agent, FILE.toml (another
    /// such program), oracle (the reference solution), nop, or script:FILE
    #[arg(long, value_name = "NAME", default_value = "bash")]
    agent: AgentName,
    /// Trials for each task
    #[arg(short = 'k', long, value_name = "N", default_value_t = Settings::default().attempts)]
    attempts: NonZeroU32,
    /// The agent's network policy [default: sealed for a repository task, or else denylist]
    #[arg(long, value_name = "NAME|FILE")]
    policy: Option<String>,
    /// Let the agent have the git history that HEAD reaches
    #[arg(long)]
    keep_history: bool,
    /// Keep a snapshot of the sandbox after each command, for `cordon shell`
    #[arg(long)]
    keep_snapshots: bool,
    /// Run only the Ith of N equal shares of the tasks, from 1. `cordon merge` joins them
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    user: UserArgs,
    #[command(flatten)]
    judge: JudgeArgs,
    #[command(flatten)]
    caps: CapArgs,
    #[command(flatten)]
    sandboxes: SandboxArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Caps")]
struct CapArgs {
    /// Replies from the model in one trial [default: 250, and no cap with --simulate-user]
    #[arg(long, value_name = "N", value_parser = amount)]
    max_steps: Option<u64>,
    /// Tokens in one trial, in and out, such as 2M
    #[arg(long, value_name = "N", value_parser = amount)]
    max_tokens: Option<u64>,
    /// Dollars in one trial. It needs --price
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    max_cost: Option<f64>,
    /// The agent's time in one trial, such as 20m [default: the task's, or 3600; 4800 with --simulate-user]
    #[arg(long, value_name = "SECS", value_parser = whole_seconds)]
    timeout: Option<u64>,
    /// The time for each command that the model runs
    #[arg(long, value_name = "SECS", value_parser = whole_seconds)]
    #[arg(default_value_t = AgentLimits::default().command_timeout_secs)]
    command_timeout: u64,
    /// Replies from the model in the whole run
    #[arg(long, value_name = "N", value_parser = amount)]
    run_max_steps: Option<u64>,
    /// Tokens in the whole run
    #[arg(long, value_name = "N", value_parser = amount)]
    run_max_tokens: Option<u64>,
    /// Dollars in the whole run. It needs --price
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    run_max_cost: Option<f64>,
}

#[derive(Clone)]
enum AgentName {
    Bash,
    Oracle,
    Nop,
    Script(PathBuf),
    Cli(String),
}

impl FromStr for AgentName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match (name, name.strip_prefix("script:")) {
            ("bash", _) => Ok(Self::Bash),
            ("oracle", _) => Ok(Self::Oracle),
            ("nop", _) => Ok(Self::Nop),
            (_, Some(path)) if !path.is_empty() => Ok(Self::Script(path.into())),
            _ if Cli::is_meant_by(name) => Ok(Self::Cli(name.to_owned())),
            _ => Err(
                "choose bash, opencode, claude-code, codex, mini-swe-agent, FILE.toml, oracle, \
                      nop or script:FILE",
            ),
        }
    }
}

pub async fn run(args: Args, client: &Client) -> Result<ExitCode> {
    let run = args.prepare(client, |_| Ok(None)).await?;
    args.run.carry_out(run, args.run_caps()).await
}

impl Args {
    pub async fn prepare(
        &self,
        client: &Client,
        collector: impl FnOnce(&[Task]) -> Result<Option<Collector>>,
    ) -> Result<Run> {
        let (solver, url) = (self.solver()?, self.model.base_url.as_deref());
        let (user, judge) = (self.user.user(url)?, self.judge.judge(url)?);
        let (tasks, edited) = self.tasks.load().await?;
        let caps = &self.caps;
        let steps = caps.max_steps.or(AgentLimits::default().caps.steps.filter(|_| user.is_none()));
        let settings = Settings {
            attempts: self.attempts,
            keep_history: self.keep_history,
            keep_snapshots: self.keep_snapshots,
            shard: self.shard.unwrap_or(Shard::WHOLE),
            agent_policy: policy(&self.policy)?,
            agent_limits: AgentLimits {
                caps: Caps { steps, tokens: caps.max_tokens, dollars: caps.max_cost },
                command_timeout_secs: caps.command_timeout,
            },
            timeout_secs: caps.timeout,
            ..self.sandboxes.settings(edited)?
        };
        let helpers = Helpers { user, judge, collector: collector(&tasks)? };
        Ok(Run::with_helpers(client, tasks, solver, helpers, settings).await?)
    }

    pub fn run_caps(&self) -> Caps {
        let caps = &self.caps;
        Caps { steps: caps.run_max_steps, tokens: caps.run_max_tokens, dollars: caps.run_max_cost }
    }

    fn solver(&self) -> Result<Solver> {
        Ok(match (&self.agent, self.model.choice()) {
            (AgentName::Bash, Some(model)) => {
                Solver::Agent(Agent::Bash(Model::from_env(&model)?.into()))
            }
            (AgentName::Cli(name), Some(model)) => {
                let agent = Cli::new(name, &model, |variable| std::env::var(variable).ok())?;
                Solver::Agent(Agent::Cli(agent.into()))
            }
            (_, Some(_)) => bail!("that agent uses no model; leave out --model or --agent"),
            // Which tasks can run is worth knowing before a model is chosen.
            (AgentName::Bash | AgentName::Cli(_), None) if self.run.dry_run => {
                Solver::Agent(Agent::Nop)
            }
            (AgentName::Bash | AgentName::Cli(_), None) => {
                bail!("the agent needs a model; name one with --model")
            }
            (AgentName::Oracle, None) => Solver::Oracle,
            (AgentName::Nop, None) => Solver::Agent(Agent::Nop),
            (AgentName::Script(path), None) => Solver::Agent(Agent::script(path)?),
        })
    }
}

fn shard(text: &str) -> Result<Shard> {
    let numbers = text.split_once('/').and_then(|(number, count)| {
        Some((number.trim().parse::<NonZeroUsize>().ok()?, count.trim().parse().ok()?))
    });
    let (number, count) = numbers
        .filter(|(number, count)| number <= count)
        .context("write I/N with I from 1 to N, such as 2/8")?;
    Ok(Shard { index: number.get() - 1, count })
}
