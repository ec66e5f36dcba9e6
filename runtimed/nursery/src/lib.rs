//! The daemon has threads, so it cannot run ordinary code after a fork. A nursery can: it has one
//! thread, and forks when the daemon asks. Each child then gets its orders over a link of its own.
//!
//! The launcher is a nursery. So is CRIU, held before its `main`.

pub mod criu;
mod sys;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use cordon_init::channel;
use nix::sched::CloneFlags;
use nix::unistd::{Uid, seteuid};
use rustix::thread::CapabilitiesSecureBits;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::sys::{FIRST_SPARED_FD, SingleThreaded, pass_on_exec};

/// Asks for a child. Comes with the child's end of its link, and with its v2 cgroup if it has one.
/// The reply is a pid with its pidfd, or an errno.
#[derive(Serialize, Deserialize)]
pub struct Birth {
    /// Gives the child new user and pid namespaces, which this host user owns.
    pub owner: Option<u32>,
}

/// What the daemon sends a child. Comes with the v1 `tasks` files to join, and then the role's own
/// descriptors. The child closes the link once it is ready, or replies with why it cannot be.
#[derive(Serialize, Deserialize)]
pub struct Orders<Role> {
    pub role: Role,
    pub cgroups: usize,
}

pub struct Child<Role> {
    pub role: Role,
    fds: std::vec::IntoIter<OwnedFd>,
    link: OwnedFd,
}

impl<Role> Child<Role> {
    pub fn next_fd(&mut self) -> io::Result<OwnedFd> {
        self.fds.next().ok_or_else(|| io::Error::other("a descriptor did not arrive"))
    }

    pub fn fail(self, why: impl ToString) -> ! {
        let _ = channel::send(self.link, &why.to_string(), &[]);
        sys::exit()
    }
}

/// Returns only in a child, once that has its orders. Exits when the daemon closes `socket`.
pub fn serve<Role: DeserializeOwned>(single: &SingleThreaded, socket: OwnedFd) -> Child<Role> {
    // The daemon follows processes by pidfd, and never needs an exit status.
    let link = sys::reap_automatically(true).and_then(|()| fork_on_request(single, socket));
    let Ok(mut child) = link.and_then(receive_orders) else { sys::exit() };
    for _ in 0..child.role.cgroups {
        if let Err(error) = child.next_fd().and_then(|tasks| Ok(rustix::io::write(tasks, b"0")?)) {
            child.fail(format_args!("cannot join a cgroup: {error}"));
        }
    }
    Child { role: child.role.role, fds: child.fds, link: child.link }
}

fn receive_orders<Role: DeserializeOwned>(link: OwnedFd) -> io::Result<Child<Orders<Role>>> {
    sys::reap_automatically(false)?;
    let (role, fds) = channel::receive(&link)?;
    let link = rustix::io::fcntl_dupfd_cloexec(link, sys::FIRST_SPARED_FD)?;
    Ok(Child { role, fds: fds.into_iter(), link })
}

/// In a child, returns that child's link.
fn fork_on_request(single: &SingleThreaded, socket: OwnedFd) -> io::Result<OwnedFd> {
    loop {
        let (birth, fds) = channel::receive(&socket)?;
        let mut fds = fds.into_iter();
        let (link, cgroup) = (fds.next().ok_or(io::ErrorKind::InvalidInput)?, fds.next());
        match fork(single, &birth, cgroup) {
            Ok(None) => return Ok(link),
            Ok(Some((pid, pidfd))) => channel::send(&socket, &Ok::<_, i32>(pid), &[pidfd.as_fd()])?,
            Err(error) => {
                channel::send(&socket, &Err::<i32, _>(error.raw_os_error().unwrap_or(0)), &[])?
            }
        }
    }
}

fn fork(
    single: &SingleThreaded,
    birth: &Birth,
    cgroup: Option<OwnedFd>,
) -> io::Result<Option<(i32, OwnedFd)>> {
    let cgroup = cgroup.as_ref().map(AsFd::as_fd);
    let Some(owner) = birth.owner else { return single.fork(CloneFlags::empty(), cgroup) };
    // What a user namespace uses, such as inotify instances, also counts against its creator. So
    // each sandbox is created by a user of its own.
    act_as(owner)?;
    let forked = single.fork(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID, cgroup);
    if !matches!(forked, Ok(None)) {
        act_as(0)?;
    }
    forked
}

/// Changes the effective user, and keeps root's capabilities.
pub fn act_as(user: u32) -> io::Result<()> {
    rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    seteuid(Uid::from_raw(user))?;
    Ok(rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::empty())?)
}
