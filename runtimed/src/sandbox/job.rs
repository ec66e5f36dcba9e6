//! A job in flight. The daemon reads its pipes directly, so output never passes through init.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Bytes, BytesMut};
use cordon_api::{Ending, Frame, Outcome};
use cordon_init::{Pipes, Reply, Request, Ticket, channel};
use futures::Stream;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::control::Control;
use super::instance::Instance;
use super::order::Order;
use super::output::{Output, give_to, open_pipe, widen};
use crate::cgroup::Counter;
use crate::error::{Context, Error, ErrorKind, Result, fault};

const SIGKILL: u8 = 9;

/// Dropping it kills the job, unless that has ended.
pub struct Job {
    pub stdin: Option<pipe::Sender>,
    stdout: Output,
    stderr: Option<Output>,
    order: Order,
    control: Arc<Control>,
    ticket: Ticket,
    reply: oneshot::Receiver<Reply>,
    /// Each with its count at the start.
    oom_kills: (Counter, Option<u64>),
    disk_kills: (Arc<AtomicU64>, u64),
    _terminal: Option<Arc<OwnedFd>>,
}

impl Job {
    pub(super) async fn start(instance: &Instance, order: Order) -> Result<Self> {
        let Instance { control, terminals, disk_kills, body, .. } = instance;
        let (failed, root_id) = ("prepare a job", body.site.ids.root());
        let description = postcard::to_stdvec(&order.job).map_err(io::Error::other);
        let description = description.and_then(|bytes| channel::enclose(&bytes)).context(failed)?;
        give_to(root_id, &description).context(failed)?;

        let terminal = order.terminal.map(|terminal| terminals.open(terminal, body)).transpose()?;
        // The daemon's end, and then the job's.
        let open = |is_input: bool| match &terminal {
            Some((ours, theirs)) => Ok((ours.try_clone()?, theirs.try_clone()?)),
            None => open_pipe(root_id)
                .map(|(reader, writer)| if is_input { (writer, reader) } else { (reader, writer) }),
        };
        let open_output = || {
            open(false)
                .and_then(|(ours, theirs)| Ok((Output::new(ours, order.max_output_bytes)?, theirs)))
        };
        let open_input = || open(true).and_then(|(ours, theirs)| Ok((sender(ours)?, theirs)));
        let (stdout, stdout_end) = open_output().context(failed)?;
        let (stderr, stderr_end) =
            order.has_stderr.then(open_output).transpose().context(failed)?.unzip();
        let (stdin, stdin_end) =
            order.has_stdin.then(open_input).transpose().context(failed)?.unzip();

        let Order { timeout, has_stderr, has_stdin, .. } = order;
        let pipes = Pipes { has_stderr, has_stdin };
        let ((ticket, reply), oom_counter) =
            (control.expect_reply(), body.site.cgroup.oom_counter());
        let earlier_oom_kills = oom_counter.read();
        let job = Self {
            stdin,
            stdout,
            stderr,
            order,
            control: control.clone(),
            ticket,
            reply,
            oom_kills: (oom_counter, earlier_oom_kills),
            disk_kills: (disk_kills.clone(), disk_kills.load(Ordering::Relaxed)),
            _terminal: terminal.map(|(ours, _)| ours),
        };
        let theirs = [&description, &stdout_end].into_iter().chain(&stderr_end).chain(&stdin_end);
        let ours = [&job.stdout].into_iter().chain(&job.stderr);
        let fds = Vec::from_iter(theirs.map(AsFd::as_fd).chain(ours.map(AsFd::as_fd)));
        job.control.send(&Request::Start { ticket, timeout, pipes }, &fds).await?;
        Ok(job)
    }

    /// The encoded frames. The job goes no faster than they are taken.
    pub fn into_frames(self) -> impl Stream<Item = Bytes> {
        futures::stream::unfold(Some(self), async |job| {
            let (mut job, mut wire) = (job?, BytesMut::new());
            let frames = job.next_frames().await;
            frames.iter().for_each(|frame| frame.encode(&mut wire));
            let is_over = matches!(frames.last(), Some(Frame::Ended(_) | Frame::Failed(_)));
            Some((wire.freeze(), (!is_over).then_some(job)))
        })
    }

    /// Waits for a job that prints little, and returns its standard output.
    pub async fn output(mut self) -> Result<Vec<u8>> {
        let mut stdout = Vec::new();
        loop {
            for frame in self.next_frames().await {
                match frame {
                    Frame::Stdout(bytes) => stdout.extend(bytes),
                    Frame::Stderr(_) => {}
                    Frame::Ended(_) => return Ok(stdout),
                    Frame::Failed(error) => return Err(error),
                }
            }
        }
    }

    async fn next_frames(&mut self) -> Vec<Frame> {
        let stderr = futures::future::OptionFuture::from(self.stderr.as_mut().map(Output::next));
        let reply = tokio::select! {
            bytes = self.stdout.next() => return vec![Frame::Stdout(bytes)],
            Some(bytes) = stderr => return vec![Frame::Stderr(bytes)],
            reply = &mut self.reply => reply,
        };
        let mut frames = vec![Frame::Stdout(self.stdout.finish())];
        frames.extend(self.stderr.as_mut().map(|stderr| Frame::Stderr(stderr.finish())));
        let omitted_bytes =
            self.stderr.iter().chain([&self.stdout]).map(|output| output.cap.omitted_bytes).sum();
        let memory_kill_count = self.count_memory_kills();
        let reply = reply.map_err(|_| self.control.lost());
        frames.push(match reply.and_then(|reply| self.outcome(reply, memory_kill_count)) {
            Ok(outcome) => Frame::Ended(Ending { outcome, omitted_bytes, memory_kill_count }),
            Err(error) => Frame::Failed(error),
        });
        frames
    }

    /// Counts the out-of-memory kills in the sandbox since the job started.
    fn count_memory_kills(&self) -> u64 {
        let (counter, initial_count) = &self.oom_kills;
        let counts = counter.read().zip(*initial_count);
        counts.map_or(0, |(current, initial)| current.saturating_sub(initial))
    }

    fn outcome(&self, reply: Reply, memory_kill_count: u64) -> Result<Outcome> {
        let outcome = match reply {
            Reply::Exited(code) => Outcome::Exited { code },
            Reply::Signaled(signal) => Outcome::Signaled { signal },
            Reply::TimedOut => Outcome::TimedOut,
            Reply::Failed(failure) => return Err(self.order.explain(failure)),
            Reply::Surveyed { .. } => return Err(fault("init answered out of turn")),
        };
        // A shell passes on its child's death as a status.
        let was_killed = outcome.exit_code() == 128 + SIGKILL;
        let outcome = match &self.disk_kills {
            (current, initial) if was_killed && current.load(Ordering::Relaxed) > *initial => {
                Outcome::OutOfDisk
            }
            _ if was_killed && memory_kill_count > 0 => Outcome::OutOfMemory,
            _ => outcome,
        };
        if self.order.is_exec() || outcome.is_success() {
            return Ok(outcome);
        }
        let is_at_limit = matches!(outcome, Outcome::OutOfDisk | Outcome::OutOfMemory);
        let kind = if is_at_limit { ErrorKind::Exhausted } else { ErrorKind::Runtime };
        Err(Error::new(kind, format!("cannot {}: the copy {outcome}", self.order.describe())))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (control, ticket) = (self.control.clone(), self.ticket);
        control.forget(ticket);
        tokio::spawn(async move { control.send(&Request::Release { ticket }, &[]).await });
    }
}

fn sender(writer: OwnedFd) -> io::Result<pipe::Sender> {
    widen(&writer);
    rustix::io::ioctl_fionbio(&writer, true)?;
    pipe::Sender::from_owned_fd_unchecked(writer)
}
