//! The library that Cordon loads into an unmodified CRIU, both ahead of libc and as a plugin.
//!
//! It holds CRIU before its `main`, as a nursery, so each dump and restore starts with a fork. That
//! also lets restores share memory: a template loads a checkpoint's large mappings once, and each
//! CRIU that is forked from it hands them on to the process that it restores. They stay ordinary
//! anonymous memory, copied on write by the kernel, and depend on no process of Cordon's.

mod memory;
mod sys;

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use cordon_init::channel;
use cordon_nursery::criu::{Role, SOCKET, Task};
use cordon_nursery::{Child, SingleThreaded};
use nix::sched::CloneFlags;
use rustix::process::DumpableBehavior;

/// The host's id for the root of the sandbox that this CRIU works on.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// The mappings that a dump leaves out, because a template reads them from their process.
static HIDDEN: OnceLock<Vec<Range<u64>>> = OnceLock::new();

/// Returns only in a child that is to go on to CRIU's `main`.
fn hold(mut socket: OwnedFd) -> io::Result<()> {
    let single = SingleThreaded::check()?;
    loop {
        channel::send(&socket, &true, &[])?;
        let mut child = cordon_nursery::serve(&single, socket);
        socket = match prepare(&mut child) {
            Ok(socket) => socket,
            Err(error) => child.fail(format_args!("cannot prepare CRIU: {error}")),
        };
        if let Task::Dump { owner, .. } | Task::Restore { owner } = child.role.task {
            OWNER.store(owner, Ordering::Relaxed);
            let spared = rustix::io::fcntl_dupfd_cloexec(socket, SOCKET + 1)?;
            drop(child);
            return cordon_nursery::pass_on_exec(SOCKET, &[spared.as_fd()]);
        }
    }
}

/// Returns the child's socket.
fn prepare(child: &mut Child<Role>) -> io::Result<OwnedFd> {
    if child.role.loads {
        memory::load(&child.next_fd()?)?;
    }
    let socket = child.next_fd()?;
    match &child.role.task {
        Task::Template => {}
        Task::Dump { hidden, .. } => {
            HIDDEN.get_or_init(|| hidden.clone());
            nix::sched::setns(child.next_fd()?, CloneFlags::CLONE_NEWNET)?;
        }
        Task::Restore { .. } => {
            nix::sched::setns(child.next_fd()?, CloneFlags::CLONE_NEWNS)?;
            // CRIU is told to leave cgroups alone, and the restored tree then inherits this.
            nix::sched::unshare(CloneFlags::CLONE_NEWCGROUP)?;
        }
    }
    Ok(socket)
}

/// CRIU insists on starting as root, so all forks would share root's quotas with each other and
/// with the host. As the owner of a sandbox's user namespace, it also has every capability there.
fn become_owner() -> io::Result<()> {
    act_as(OWNER.load(Ordering::Relaxed))
}

/// CRIU forks helpers for what only the host's root may do. It clones the restored tree instead.
fn return_to_root() {
    if rustix::process::geteuid().as_raw() == OWNER.load(Ordering::Relaxed) {
        // The helper then fails with CRIU's own message.
        let _ = act_as(0);
    }
}

fn act_as(user: u32) -> io::Result<()> {
    cordon_nursery::act_as(user)?;
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}
