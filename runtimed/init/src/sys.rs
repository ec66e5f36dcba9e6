//! All of init's unsafe code.
#![allow(unsafe_code)]

use std::os::fd::{FromRawFd, OwnedFd};

use nix::libc;
use nix::unistd::{ForkResult, Pid};

/// Returns the child's pid in the parent, and `None` in the child.
pub fn fork() -> nix::Result<Option<Pid>> {
    // SAFETY: init never starts a thread, so the child inherits no lock that another thread holds.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Takes over both ends of the control channel. Called once, before any file is opened.
pub fn control_channel() -> [OwnedFd; 2] {
    // SAFETY: the daemon opens these two numbers before it executes init, and nothing else in this
    // process owns them.
    [cordon_init::INIT_END, cordon_init::DAEMON_END].map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A child that has ended, left unreaped. nix's `waitid` fails on a death by a real-time signal.
pub fn peek_ended_child() -> Option<Pid> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    let mut info = std::mem::MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` is plain data for which zero is valid. `waitid` either fills it in for a
    // child, or leaves the pid zero.
    let pid = unsafe {
        libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), flags);
        info.assume_init().si_pid()
    };
    (pid != 0).then(|| Pid::from_raw(pid))
}

/// A job's caller waits for this, and the C library's own way out touches many pages.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` takes any status, and runs no code of this process's.
    unsafe { libc::_exit(status) }
}
