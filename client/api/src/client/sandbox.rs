use std::io;
use std::task::Poll;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use hyper::Method;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use super::handle::Handle;
use super::transport::{Body, Transport};
use super::{CHUNK_BYTES, Execution, Output, Snapshot};
use crate::{
    Command, ForkOptions, PrivateDirectoriesRequest, Result, SandboxId, SandboxInfo, SnapshotInfo,
    SnapshotOptions, Stats, Terminal,
};

/// What [`Sandbox::exec`] keeps of each stream, unless the command sets its own cap.
const DEFAULT_MAX_OUTPUT_BYTES: usize = 64 << 20;

/// A running sandbox.
pub struct Sandbox {
    id: SandboxId,
    pub(super) handle: Handle,
    /// Whose rights files are moved with, in place of the image's user's.
    pub(super) file_user: Option<String>,
}

impl Sandbox {
    pub(super) fn new(transport: &Transport, id: SandboxId, owned: bool) -> Self {
        let path = format!("/sandboxes/{id}");
        Self { id, handle: Handle { transport: transport.clone(), path, owned }, file_user: None }
    }

    pub fn id(&self) -> SandboxId {
        self.id
    }

    /// Lets go of the sandbox, which still ends with its lease.
    pub fn into_id(mut self) -> SandboxId {
        self.handle.owned = false;
        self.id
    }

    /// Another handle to the sandbox, through which files are read and written as `user`.
    pub fn as_user(&self, user: impl Into<String>) -> Self {
        Self { file_user: Some(user.into()), ..Self::new(&self.handle.transport, self.id, false) }
    }

    pub async fn info(&self) -> Result<SandboxInfo> {
        self.handle.info().await
    }

    /// This walks all the files that the sandbox has changed.
    pub async fn stats(&self) -> Result<Stats> {
        let Handle { transport, path, .. } = &self.handle;
        transport.call(Method::GET, &format!("{path}/stats"), Body::empty()).await
    }

    /// Gives a new size to the terminal with that id, if its command still runs.
    pub async fn resize(&self, terminal: Terminal) -> Result<()> {
        let Handle { transport, path, .. } = &self.handle;
        transport.call(Method::PUT, &format!("{path}/terminal"), Body::json(&terminal)).await
    }

    /// Runs a command with no input, and collects its output: by default, up to 64 MiB a stream.
    pub async fn exec(&self, command: &Command) -> Result<Output> {
        self.exec_with_input(command, &[]).await
    }

    pub async fn exec_with_input(&self, command: &Command, stdin: &[u8]) -> Result<Output> {
        let mut command = command.clone();
        command.max_output_bytes.get_or_insert(DEFAULT_MAX_OUTPUT_BYTES);
        let body = Body::bytes([&first_line(&command), stdin].concat().into());
        self.open(Method::POST, "/exec", body).await?.output().await
    }

    /// Starts a command with no input, and streams its output.
    pub async fn spawn(&self, command: &Command) -> Result<Execution> {
        self.open(Method::POST, "/exec", Body::bytes(first_line(command))).await
    }

    /// Starts a command, and streams both its input and its output.
    pub async fn spawn_with_input(
        &self,
        command: &Command,
        stdin: impl AsyncRead + Send + 'static,
    ) -> Result<Execution> {
        let stdin = ReaderStream::with_capacity(stdin, CHUNK_BYTES);
        let cancel = CancellationToken::new();
        // An error, since an ordinary end would pass for the whole input.
        let cut = cancel.clone().cancelled_owned().map(|()| Err(io::ErrorKind::BrokenPipe.into()));
        let (mut stdin, mut cut) = (Box::pin(stdin), Box::pin(cut));
        let stdin = stream::poll_fn(move |context| match cut.poll_unpin(context) {
            Poll::Ready(error) => Poll::Ready(Some(error)),
            Poll::Pending => stdin.poll_next_unpin(context),
        });
        let body = Body::stream(stream::iter([Ok(first_line(command))]).chain(stdin));
        let input = cancel.drop_guard();
        Ok(self.open(Method::POST, "/exec", body).await?.with_input(input))
    }

    /// Makes each of `directories` a new, empty directory for all later commands and file
    /// transfers. Processes that already run, and their descendants, cannot reach its contents.
    ///
    /// This works once for a sandbox. Afterwards the sandbox cannot be snapshotted or forked, and
    /// it does not outlive the daemon.
    ///
    /// # Errors
    ///
    /// - `BadRequest` if a path is invalid, or has a symbolic link, a file or a mount point in it.
    ///   The sandbox stays usable, and the call can be repeated.
    /// - `Exhausted` if the sandbox is at its pid or memory limit. The sandbox is killed.
    /// - `SandboxGone`, from this call or a later job, if a process in the sandbox kills or stops
    ///   the supervisor that starts those jobs.
    pub async fn make_directories_private(&self, directories: &[&str]) -> Result<()> {
        let Handle { transport, path, .. } = &self.handle;
        let directories = directories.iter().map(|&directory| directory.to_owned()).collect();
        let body = Body::json(&PrivateDirectoriesRequest { directories });
        transport.call(Method::POST, &format!("{path}/private-directories"), body).await
    }

    /// Saves the files, processes and memory. The sandbox runs on.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.snapshot_with(SnapshotOptions::default()).await
    }

    pub async fn snapshot_with(&self, options: SnapshotOptions) -> Result<Snapshot> {
        let Handle { transport, path, .. } = &self.handle;
        let info: SnapshotInfo =
            transport.call(Method::POST, &format!("{path}/snapshot"), Body::json(&options)).await?;
        Ok(Snapshot::new(transport, info.id, !options.detached))
    }

    /// Makes `count` exact copies, processes included, with the same limits and policy.
    pub async fn fork(&self, count: usize) -> Result<Vec<Self>> {
        self.fork_with(count, &ForkOptions::default()).await
    }

    pub async fn fork_with(&self, count: usize, options: &ForkOptions) -> Result<Vec<Self>> {
        self.handle.fork(count, options).await
    }

    pub async fn fork_one(&self, options: &ForkOptions) -> Result<Self> {
        self.handle.fork_one(options).await
    }

    /// Kills the sandbox's processes and discards its files.
    pub async fn remove(self) -> Result<()> {
        self.handle.remove().await
    }

    /// Makes a request below the sandbox's path, whose reply is frames.
    pub(super) async fn open(&self, method: Method, route: &str, body: Body) -> Result<Execution> {
        let Handle { transport, path, .. } = &self.handle;
        let reply = transport.open(method, &format!("{path}{route}"), body).await?;
        Ok(Execution::new(transport.clone(), reply))
    }
}

/// The body of an exec request is the command as one line of JSON, and then its input.
fn first_line(command: &Command) -> Bytes {
    format!("{}\n", serde_json::json!(command)).into()
}
