use std::collections::BTreeMap;
use std::io::Cursor;
use std::pin::pin;
use std::time::{Duration, Instant};

use cordon_api::{Cap, Command, ErrorKind, Frame, Outcome, Sandbox};
use cordon_grader::Workspace;
use cordon_report::Action;
use futures::TryFutureExt;

use crate::Fault;

/// A command comes on standard input. As an argument it could hold only 128 KiB, and its own
/// `pkill -f` would match it.
const READ_AND_RUN: &str = r#"read -rN 2147483647; eval "unset REPLY; $REPLY""#;

/// Why a shell may not start in a sandbox that an agent has killed, filled or emptied.
const AGENTS_DOING: [ErrorKind; 7] = [
    ErrorKind::CommandNotFound,
    ErrorKind::Exhausted,
    ErrorKind::FileNotFound,
    ErrorKind::NotExecutable,
    ErrorKind::PermissionDenied,
    ErrorKind::SandboxGone,
    ErrorKind::UnknownUser,
];

/// An agent's one way to act.
#[derive(Clone, Copy)]
pub struct Shell<'a> {
    pub sandbox: &'a Sandbox,
    pub directory: &'a str,
    pub user: &'a str,
    pub environment: &'a BTreeMap<String, String>,
}

impl<'a> From<&'a Workspace> for Shell<'a> {
    fn from(Workspace { sandbox, directory, user, environment, .. }: &'a Workspace) -> Self {
        Self { sandbox, directory, user, environment }
    }
}

impl Shell<'_> {
    /// The action has no outcome if the agent has left its sandbox unable to start a shell.
    pub async fn run(
        self,
        script: &str,
        timeout: Duration,
        max_output_bytes: usize,
    ) -> Result<Action, Fault> {
        let command = self.command(timeout).max_output_bytes(max_output_bytes);
        let running = self.sandbox.exec_with_input(&command, script.as_bytes());
        record(script, running.map_ok(|output| (output.outcome, output.stdout))).await
    }

    /// As [`Self::run`], but the script also times out when `time_is_up`, with what it has printed.
    pub(crate) async fn run_until(
        self,
        script: &str,
        timeout: Duration,
        time_is_up: impl Future<Output = ()>,
        max_output_bytes: usize,
    ) -> Result<Action, Fault> {
        let running = async {
            let (command, input) = (self.command(timeout), Cursor::new(script.to_owned()));
            let mut execution = self.sandbox.spawn_with_input(&command, input).await?;
            // The daemon's cap would hold the last words back until the script's end.
            let (mut cap, mut output) = (Cap::new(Some(max_output_bytes)), Vec::new());
            let mut time_is_up = pin!(time_is_up);
            let outcome = loop {
                let frame = tokio::select! {
                    frame = execution.next_frame() => frame,
                    () = &mut time_is_up => break Outcome::TimedOut,
                };
                match frame {
                    Frame::Stdout(bytes) | Frame::Stderr(bytes) => {
                        output.extend(cap.admit(bytes.into()));
                    }
                    Frame::Ended(ending) => break ending.outcome,
                    Frame::Failed(error) => return Err(error),
                }
            };
            Ok((outcome, [output, cap.finish()].concat()))
        };
        record(script, running).await
    }

    fn command(self, timeout: Duration) -> Command {
        let bash = Command::new(["bash", "-c", READ_AND_RUN]);
        Command { env: self.environment.clone(), ..bash }
            .cwd(self.directory)
            .user(self.user)
            .merge_stderr()
            .timeout(timeout)
    }
}

async fn record(
    script: &str,
    running: impl Future<Output = cordon_api::Result<(Outcome, Vec<u8>)>>,
) -> Result<Action, Fault> {
    let started = Instant::now();
    let (outcome, observation) = match running.await {
        Ok((outcome, output)) => (Some(outcome), String::from_utf8_lossy_owned(output)),
        Err(error) if AGENTS_DOING.contains(&error.kind) => (None, error.message),
        Err(error) => return Err(error.into()),
    };
    let (command, seconds) = (Some(script.to_owned()), started.elapsed().as_secs_f64());
    Ok(Action { call_id: None, command, outcome, observation, seconds, snapshot: None })
}
