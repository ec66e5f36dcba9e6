use std::borrow::Cow;
use std::io;

use futures::StreamExt;
use futures::stream::BoxStream;
use hyper::body::Incoming;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::codec::FramedRead;
use tokio_util::sync::DropGuard;

use super::transport::{Transport, reader};
use crate::{Ending, Error, Frame, FrameCodec, Outcome, Result};

/// A command in flight. Dropping it kills the command and everything that it started.
pub struct Execution {
    transport: Transport,
    frames: BoxStream<'static, io::Result<Frame>>,
    /// Ends the input, which would otherwise keep the connection open.
    _input: Option<DropGuard>,
}

impl Execution {
    pub(super) fn new(transport: Transport, reply: Incoming) -> Self {
        let bytes = reader(reply);
        Self { transport, frames: FramedRead::new(bytes, FrameCodec).boxed(), _input: None }
    }

    pub(super) fn with_input(self, input: DropGuard) -> Self {
        Self { _input: Some(input), ..self }
    }

    /// The next piece of output. The last frame is [`Frame::Ended`] or [`Frame::Failed`].
    pub async fn next_frame(&mut self) -> Frame {
        match self.frames.next().await {
            Some(Ok(frame @ (Frame::Stdout(_) | Frame::Stderr(_)))) => frame,
            Some(Ok(last)) => {
                // Reading to the end of the reply lets the connection be used again.
                self.frames.next().await;
                last
            }
            Some(Err(error)) => Frame::Failed(self.transport.lost(error)),
            None => Frame::Failed(self.transport.lost("the output ended early")),
        }
    }

    /// Passes output on as it arrives, until the command ends.
    pub async fn forward(
        mut self,
        mut stdout: impl AsyncWrite + Unpin,
        mut stderr: impl AsyncWrite + Unpin,
    ) -> Result<Ending> {
        loop {
            match self.next_frame().await {
                Frame::Stdout(bytes) => pass_on(&bytes, &mut stdout).await?,
                Frame::Stderr(bytes) => pass_on(&bytes, &mut stderr).await?,
                Frame::Ended(ending) => return Ok(ending),
                Frame::Failed(error) => return Err(error),
            }
        }
    }

    /// Waits for the command, and collects what it has yet to print.
    pub async fn output(self) -> Result<Output> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let Ending { outcome, omitted_bytes, memory_kill_count } =
            self.forward(&mut stdout, &mut stderr).await?;
        Ok(Output { outcome, stdout, stderr, omitted_bytes, memory_kill_count })
    }
}

async fn pass_on(bytes: &[u8], output: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    let failed = |error| Error::io("pass on the output", &error);
    output.write_all(bytes).await.map_err(failed)?;
    output.flush().await.map_err(failed)
}

/// A command that has ended.
#[derive(Clone, Debug)]
pub struct Output {
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// What the cap cut from both streams together.
    pub omitted_bytes: u64,
    /// How many processes of the sandbox the kernel killed for lack of memory while the command
    /// ran, whatever the command's own outcome.
    pub memory_kill_count: u64,
}

impl Output {
    pub fn stdout_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }

    pub fn stderr_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stderr)
    }
}
