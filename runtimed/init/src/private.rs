//! Start-up of the private supervisor, and the capability that its jobs keep.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use cordon_init::{Failure, Handshake, PRIVATE_CAPABILITY, Step, channel};
use nix::sys::signal::SigSet;
use rustix::process::PidfdFlags;
use rustix::thread::CapabilitySets;

use crate::sys;

/// Forks into the sandbox's pid namespace and sends the [`Handshake`]. Returns only in the process
/// that becomes the supervisor.
///
/// The launcher executes this program outside that namespace, so no process inside it ever holds
/// the launcher's memory or descriptors. The second fork makes init the supervisor's parent: a pid
/// namespace cannot exit while a parent outside it has an unreaped child inside.
pub fn enter_pid_namespace(control_socket: &OwnedFd) -> io::Result<()> {
    SigSet::all().thread_block()?;
    nix::sys::prctl::set_name(c"cordon-init")?;
    if let Some(child) = fork_or_report(control_socket)? {
        nix::sys::wait::waitpid(child, None)?;
        sys::exit(0);
    }
    if fork_or_report(control_socket)?.is_some() {
        sys::exit(0);
    }
    nix::unistd::setsid()?;
    // A shepherd leaves its worker unreaped, and the supervisor needs the worker's exit status.
    nix::sys::prctl::set_child_subreaper(true)?;
    let pidfd = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
    channel::send(control_socket, &Handshake::Ok(()), &[pidfd.as_fd()])
}

fn fork_or_report(control_socket: &OwnedFd) -> io::Result<Option<nix::unistd::Pid>> {
    sys::fork().or_else(|errno| {
        channel::send(control_socket, &Handshake::Err(Failure::new(Step::Fork, errno)), &[])?;
        Err(errno.into())
    })
}

/// Changes to `uid`, which is not root, and keeps only [`PRIVATE_CAPABILITY`], also across `execve`.
/// The process holds that capability at every step, so it is never traceable.
pub fn set_uid_keeping_capability(uid: nix::unistd::Uid) -> io::Result<()> {
    rustix::thread::set_keep_capabilities(true)?;
    nix::unistd::setuid(uid)?;
    let sets = CapabilitySets {
        effective: PRIVATE_CAPABILITY,
        permitted: PRIVATE_CAPABILITY,
        inheritable: PRIVATE_CAPABILITY,
    };
    rustix::thread::set_capabilities(None, sets)?;
    Ok(rustix::thread::configure_capability_in_ambient_set(PRIVATE_CAPABILITY, true)?)
}
