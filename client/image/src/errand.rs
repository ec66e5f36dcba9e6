//! Has init's program move files, inside the sandbox and as its root.

use cordon_api::{Command, Ending, ErrorKind, Result, Sandbox};
use cordon_tree::errand::{Errand, PROGRAM};
use tokio::io::{AsyncRead, AsyncWrite, empty};

use crate::bad_input;
use crate::dockerfile::recipe::Directory;
use crate::pipe::BUFFER_BYTES;

pub fn command(errand: &Errand) -> Command {
    Command::new([PROGRAM]).arg(serde_json::json!(errand).to_string()).user("0:0").cwd("/")
}

pub async fn run(sandbox: &Sandbox, errand: &Errand) -> Result<()> {
    feed(sandbox, errand, empty()).await
}

pub async fn feed(
    sandbox: &Sandbox,
    errand: &Errand,
    input: impl AsyncRead + Send + 'static,
) -> Result<()> {
    let (execution, mut complaint) =
        (sandbox.spawn_with_input(&command(errand), input).await?, Vec::new());
    check(execution.forward(tokio::io::sink(), &mut complaint).await?, &complaint)
}

pub async fn drain(
    sandbox: &Sandbox,
    errand: &Errand,
    output: impl AsyncWrite + Unpin,
) -> Result<()> {
    let (execution, mut complaint) = (sandbox.spawn(&command(errand)).await?, Vec::new());
    check(execution.forward(output, &mut complaint).await?, &complaint)
}

/// Gives the output of one sandbox's errand to another's.
pub async fn relay(from: &Sandbox, send: &Errand, to: &Sandbox, receive: &Errand) -> Result<()> {
    let (writer, reader) = tokio::io::duplex(BUFFER_BYTES);
    match tokio::join!(drain(from, send, writer), feed(to, receive, reader)) {
        // Losing the receiver fails the sender too.
        (_, Err(lost)) if lost.kind != ErrorKind::BadRequest => Err(lost),
        (sent, received) => sent.and(received),
    }
}

pub async fn make_directory(sandbox: &Sandbox, directory: &Directory) -> Result<()> {
    let Directory { path, owner, mode } = directory;
    run(sandbox, &Errand::MakeDirectory { path: path.clone(), owner: owner.clone(), mode: *mode })
        .await
}

fn check(Ending { outcome, .. }: Ending, complaint: &[u8]) -> Result<()> {
    match String::from_utf8_lossy(complaint).trim() {
        _ if outcome.is_success() => Ok(()),
        "" => Err(bad_input(format!("the copy {outcome}"))),
        complaint => Err(bad_input(complaint)),
    }
}
