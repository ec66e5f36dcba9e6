//! Lends this terminal to a command in a sandbox.

use std::io::stdin;

use anyhow::{Context, Result};
use cordon_api::{Command, Ending, Sandbox, Terminal};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

use super::exec::relay;

/// With no terminal here, the size that programs assume.
pub fn current() -> Terminal {
    let size = tcgetwinsize(stdin()).ok().filter(|size| size.ws_row > 0);
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    Terminal { id: std::process::id(), rows, columns }
}

/// Every key goes to the command, Ctrl-C too.
pub async fn attach(sandbox: &Sandbox, mut command: Command) -> Result<Ending> {
    let mut resized = signal(SignalKind::window_change()).context("cannot listen for signals")?;
    let _raw = Raw::enter().context("-it needs a terminal for its input; leave out -t")?;
    command.terminal = Some(current());
    command
        .env
        .entry("TERM".into())
        .or_insert_with(|| std::env::var("TERM").unwrap_or("xterm".into()));
    let execution = sandbox.spawn_with_input(&command, tokio::io::stdin()).await?;
    let follow = async {
        while resized.recv().await.is_some() && sandbox.resize(current()).await.is_ok() {}
        std::future::pending().await
    };
    tokio::select! { ending = relay(execution) => ending, never = follow => never }
}

/// Holds the settings to go back to.
struct Raw(Termios);

impl Raw {
    fn enter() -> rustix::io::Result<Self> {
        let usual = tcgetattr(stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).map(|()| Self(usual))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
