//! A shepherd and its worker, and the descriptors that give them a job.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use cordon_init::{Pipes, channel};
use nix::unistd::Pid;
use rustix::io::Errno;

use crate::sys;

/// Init's view of the two.
pub struct Crew {
    pub shepherd: Pid,
    pub link: OwnedFd,
}

impl Crew {
    /// Ends a spare, whose worker leaves once its link has closed. Nothing can have stopped either.
    pub fn dismiss(self) {
        drop(self.link);
        let _ = nix::sys::wait::waitpid(self.shepherd, None);
    }
}

/// Their own view.
pub struct Assignment {
    /// A spare crew has none yet, and waits for them on the link.
    pub streams: Option<Streams>,
    pub link: OwnedFd,
}

pub enum Forked {
    Init(Crew),
    Shepherd(Assignment),
}

pub fn fork(streams: Option<Streams>) -> io::Result<Forked> {
    let (link, theirs) = channel::pair()?;
    rustix::io::ioctl_fionbio(&link, true)?;
    Ok(match sys::fork()? {
        Some(shepherd) => Forked::Init(Crew { shepherd, link }),
        None => Forked::Shepherd(Assignment { streams, link: theirs }),
    })
}

pub struct Streams {
    pub job: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: Option<OwnedFd>,
    pub stdin: Option<OwnedFd>,
}

impl Streams {
    /// Takes them from `fds`, in the order of the fields.
    pub fn take(
        fds: &mut impl Iterator<Item = OwnedFd>,
        Pipes { has_stderr, has_stdin }: Pipes,
    ) -> io::Result<Self> {
        // The kernel drops the descriptors that do not fit under the receiver's limit.
        let mut next = || fds.next().ok_or(Errno::MFILE);
        Ok(Self {
            job: next()?,
            stdout: next()?,
            stderr: has_stderr.then(&mut next).transpose()?,
            stdin: has_stdin.then(next).transpose()?,
        })
    }

    pub fn send(&self, link: &OwnedFd) -> io::Result<()> {
        let Self { job, stdout, stderr, stdin } = self;
        let fds = [job, stdout].into_iter().chain(stderr).chain(stdin).map(AsFd::as_fd);
        let pipes = Pipes { has_stderr: stderr.is_some(), has_stdin: stdin.is_some() };
        channel::send(link, &pipes, &Vec::from_iter(fds))
    }

    pub fn receive(link: &OwnedFd) -> io::Result<Self> {
        let (pipes, fds) = channel::receive(link)?;
        Self::take(&mut fds.into_iter(), pipes)
    }
}
