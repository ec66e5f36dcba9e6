//! A process, held by a pidfd so that a reused pid can never be mistaken for it.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use nix::sched::CloneFlags;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal};

use crate::error::{Context, Result, fault};
use crate::files::Dir;

/// Dropping it kills the process, and blocks until it has ended.
pub struct Process {
    pid: i32,
    pidfd: OwnedFd,
}

impl Process {
    pub fn new(pid: i32, pidfd: OwnedFd) -> Self {
        Self { pid, pidfd }
    }

    pub fn open(pid: i32) -> Result<Self> {
        Ok(Self::new(pid, open_pidfd(pid)?))
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// `kind` is a name in `/proc/PID/ns`.
    pub fn namespace(&self, kind: &str) -> Result<OwnedFd> {
        let path = format!("/proc/{}/ns/{kind}", self.pid);
        File::open(&path).map(OwnedFd::from).context(format_args!("open {path}"))
    }

    /// Moves the calling thread into some of the process's namespaces.
    pub fn enter(&self, namespaces: CloneFlags) -> Result<()> {
        nix::sched::setns(self, namespaces).context(format_args!("enter process {}", self.pid))
    }

    /// Opens a path below the process's root. The path must be one that it cannot make a link.
    pub fn directory(&self, path: &str) -> Result<Dir> {
        let directory = Dir::open(format!("/proc/{}/root/{path}", self.pid));
        // If it still runs, the pid was not yet another's.
        match self.has_ended(Some(&Timespec::default())) {
            true => Err(fault(format!("process {} has ended", self.pid))),
            false => directory.context(format_args!("open the sandbox's /{path}")),
        }
    }

    pub fn borrow_fd(&self, fd: RawFd) -> Result<OwnedFd> {
        rustix::process::pidfd_getfd(&self.pidfd, fd, PidfdGetfdFlags::empty())
            .context(format_args!("take descriptor {fd} of process {}", self.pid))
    }

    pub fn kill(&self) {
        // This fails only if the process has already ended.
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    /// Kills it, and waits for its end.
    pub fn stop(&self) {
        self.kill();
        self.has_ended(None);
    }

    /// For pid 1 of a namespace, this also means that every other process in it has ended.
    pub fn has_ended(&self, patience: Option<&Timespec>) -> bool {
        let mut ended = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, patience)) != Ok(0)
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn open_pidfd(pid: i32) -> Result<OwnedFd> {
    let visible =
        Pid::from_raw(pid).ok_or_else(|| fault("the process is in another pid namespace"));
    rustix::process::pidfd_open(visible?, PidfdFlags::empty())
        .context(format_args!("open process {pid}"))
}
