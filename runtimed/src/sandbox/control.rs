//! The daemon's end of the channel to a sandbox's init.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cordon_api::SandboxId;
use cordon_init::{Reply, Request, Ticket, channel};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::process::Process;
use crate::threads::lock;

pub struct Control {
    sandbox: SandboxId,
    close_reason: &'static str,
    socket: AsyncFd<OwnedFd>,
    /// Starts at random, so that a reply that was meant for a fork's parent matches nothing.
    next_ticket: AtomicU64,
    /// `None` once init has gone.
    waiting: Mutex<Option<HashMap<Ticket, oneshot::Sender<Reply>>>>,
}

impl Control {
    pub fn attach(sandbox: SandboxId, init: &Process) -> Result<Arc<Self>> {
        let socket = init.borrow_fd(cordon_init::DAEMON_END)?;
        Self::new(sandbox, socket, "was removed, or ran out of memory as a whole")
    }

    /// `close_reason` completes "sandbox ID ..." in the error for a closed `socket`.
    pub fn new(
        sandbox: SandboxId,
        socket: OwnedFd,
        close_reason: &'static str,
    ) -> Result<Arc<Self>> {
        rustix::io::ioctl_fionbio(&socket, true).context("attach to init")?;
        let control = Arc::new(Self {
            sandbox,
            close_reason,
            socket: crate::sys::watch(socket).context("attach to init")?,
            next_ticket: fastrand::u64(..).into(),
            waiting: Mutex::new(Some(HashMap::new())),
        });
        tokio::spawn(control.clone().deliver_replies());
        Ok(control)
    }

    async fn deliver_replies(self: Arc<Self>) {
        let receive =
            || self.socket.async_io(Interest::READABLE, |socket| channel::receive(socket));
        while let Ok(((ticket, reply), _)) = receive().await {
            if let Some(waiter) = self.forget(ticket) {
                let _ = waiter.send(reply);
            }
        }
        *lock(&self.waiting) = None;
    }

    /// A ticket for a request, and where its reply will arrive.
    pub fn expect_reply(&self) -> (Ticket, oneshot::Receiver<Reply>) {
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        lock(&self.waiting).as_mut().map(|waiting| waiting.insert(ticket, sender));
        (ticket, receiver)
    }

    pub fn forget(&self, ticket: Ticket) -> Option<oneshot::Sender<Reply>> {
        lock(&self.waiting).as_mut()?.remove(&ticket)
    }

    pub async fn send(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> Result<()> {
        let send = |socket: &OwnedFd| channel::send(socket, request, fds);
        // A new socket is not known to be writable until the reactor has turned once.
        let sent = match send(self.socket.get_ref()) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                self.socket.async_io(Interest::WRITABLE, send).await
            }
            sent => sent,
        };
        match sent.as_ref().map_err(std::io::Error::raw_os_error) {
            Err(Some(libc::EPIPE | libc::ECONNRESET)) => Err(self.lost()),
            _ => sent.context("reach the sandbox's init"),
        }
    }

    pub fn lost(&self) -> Error {
        Error::new(
            ErrorKind::SandboxGone,
            format!("sandbox {} {}", self.sandbox, self.close_reason),
        )
    }
}
