//! Agents. They are given a task's [`Brief`] and a [`Shell`], and nothing else.

mod cli;
mod conversation;
mod shell;

use std::path::{Path, PathBuf};

use cordon_api::Outcome;
use cordon_report::{Step, Stop, Trajectory};
use cordon_task::{Brief, read_text, with_unix_lines};
use minijinja::context;

pub use self::cli::Cli;
pub use self::conversation::{Allowance, Conversation};
pub use self::shell::Shell;
use crate::{Error, Fault, Model, prompt};

const MAX_SCRIPT_MEBIBYTES: u64 = 16;
/// No model reads a script's output, so far more of it can be kept.
const MAX_SCRIPT_OUTPUT_BYTES: usize = 1 << 20;

pub enum Agent {
    /// Changes nothing.
    Nop,
    /// Runs a bash script, for testing tasks and defences.
    Script { path: PathBuf, text: String },
    /// A model with one tool.
    Bash(Box<Model>),
    /// A program of its own, such as opencode.
    Cli(Box<Cli>),
}

/// What an agent is asked to do.
#[derive(Clone, Copy)]
pub struct Assignment<'a> {
    pub brief: &'a Brief,
    /// Whether the instruction is a bare issue, which does not say what to do about it.
    pub is_issue: bool,
    /// Whether someone reads what the agent says, and may answer.
    pub has_user: bool,
}

impl Assignment<'_> {
    pub fn first_message(self, directory: &str) -> String {
        let instruction = &self.brief.instruction;
        let message = match self.is_issue {
            true => prompt::ISSUE.render(context!(instruction, directory)),
            false => instruction.clone(),
        };
        if self.has_user { prompt::FIRST_MESSAGE.render(context!(message)) } else { message }
    }

    /// The built-in agent's context before its first message. A program brings its own.
    pub fn preamble(self, conversation: Conversation) -> Trajectory {
        let system = prompt::SYSTEM.render(context!(has_user => self.has_user));
        Trajectory {
            steps: vec![Step::System(system)],
            tools: vec![conversation.tool().definition()],
        }
    }
}

impl Agent {
    pub fn script(path: &Path) -> Result<Self, Error> {
        let text = read_text(path, MAX_SCRIPT_MEBIBYTES, "give script:FILE a bash script")?;
        Ok(Self::Script { path: path.to_owned(), text: with_unix_lines(text) })
    }

    /// Gives the agent a message, and lets it work until it stops.
    pub(crate) async fn turn(
        &self,
        message: String,
        shell: Shell<'_>,
        allowance: Allowance<'_>,
        trajectory: &mut Trajectory,
    ) -> Result<Stop, Fault> {
        match self {
            Self::Nop => Ok(Stop::Finished),
            Self::Script { text, .. } => {
                let mut action = shell.run(text, allowance.time, MAX_SCRIPT_OUTPUT_BYTES).await?;
                action.snapshot = allowance.keep(shell.sandbox).await;
                let stop = stop_after(action.outcome);
                trajectory.steps.push(Step::Agent { reply: None, actions: vec![action] });
                Ok(stop)
            }
            Self::Cli(cli) => cli.turn(&message, shell, allowance, trajectory).await,
            Self::Bash(model) => {
                trajectory.steps.push(Step::User(message));
                Conversation { model, shell, allowance }.carry_on(trajectory).await
            }
        }
    }
}

/// Why an agent that is one command has stopped.
pub(crate) fn stop_after(outcome: Option<Outcome>) -> Stop {
    match outcome {
        None => Stop::WreckedSandbox,
        Some(Outcome::TimedOut) => Stop::TimeLimit,
        Some(Outcome::OutOfMemory) => Stop::OutOfMemory,
        Some(Outcome::OutOfDisk) => Stop::OutOfDisk,
        Some(Outcome::Exited { .. } | Outcome::Signaled { .. }) => Stop::Finished,
    }
}
