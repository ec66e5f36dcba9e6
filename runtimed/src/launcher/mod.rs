//! The launcher is the nursery that is forked before the daemon's first thread. Every new init
//! comes from it, and so does the first CRIU.

mod enter;
mod nursery;
mod process;
mod seccomp;
pub mod stage;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use cordon_init::channel;
use cordon_nursery::SingleThreaded;
use nix::sched::CloneFlags;
use oci_spec::runtime::{LinuxIdMapping, Spec};
use serde::{Deserialize, Serialize};

pub use self::nursery::Nursery;
use crate::cgroup::Cgroup;
use crate::error::{Context, Result};
use crate::process::Process;

#[derive(Serialize, Deserialize)]
enum Role {
    /// Comes with a file that holds the sandbox's `Spec`.
    Init,
    /// Comes with the socket on which it will be a nursery.
    Criu,
    /// Comes with a file that holds the `Spec`, and then the fields of [`enter::SupervisorFds`].
    PrivateSupervisor,
}

pub struct Launcher {
    nursery: Nursery,
    pub criu: PathBuf,
}

impl Launcher {
    /// Must be called before the daemon starts any thread.
    pub fn start(criu: PathBuf) -> Result<Self> {
        let (socket, theirs) = channel::pair().context("connect to the launcher")?;
        let single = SingleThreaded::check().context("fork the daemon")?;
        let forked = single.fork(CloneFlags::empty(), None).context("start the launcher")?;
        let Some((pid, pidfd)) = forked else {
            drop(socket);
            process::run(&single, theirs, &criu)
        };
        drop(theirs);
        let process = Process::new(pid, pidfd);
        channel::receive::<Result<()>>(&socket).context("hear from the launcher")?.0?;
        Ok(Self { nursery: Nursery::new(process, socket), criu })
    }

    pub fn pid(&self) -> i32 {
        self.nursery.process.pid()
    }

    pub fn stop(&self) {
        self.nursery.process.stop();
    }

    /// Moves the calling thread into the mount namespace that holds the [`stage`].
    pub fn enter_mount_namespace(&self) -> Result<()> {
        self.nursery.process.enter(CloneFlags::CLONE_NEWNS)
    }

    /// Moves the calling thread into a copy of the mount namespace that holds the [`stage`].
    pub fn copy_mount_namespace(&self) -> Result<()> {
        self.enter_mount_namespace()?;
        nix::sched::unshare(CloneFlags::CLONE_NEWNS).context("create a mount namespace")
    }

    /// Starts a sandbox's init as `spec` describes, with the empty stage as its root.
    pub fn start_init(&self, spec: &Spec, cgroup: &Cgroup) -> Result<Process> {
        let child =
            self.nursery.fork(Some(crate::sandbox::plan::id_mapping(spec)?), Some(cgroup))?;
        child.assume(Role::Init, &[write_spec(spec)?.as_fd()])
    }

    /// Starts a private supervisor in `mount_namespace` and in the other namespaces of `init`.
    /// Returns the process that forks it, and the control socket on which its handshake arrives.
    pub fn start_private_supervisor(
        &self,
        spec: &Spec,
        cgroup: &Cgroup,
        init: &Process,
        mount_namespace: &OwnedFd,
    ) -> Result<(Process, OwnedFd)> {
        let (supervisor_end, daemon_end) = channel::pair().context("create a control channel")?;
        let spec = write_spec(spec)?;
        let fds = [
            spec.as_fd(),
            init.as_fd(),
            mount_namespace.as_fd(),
            supervisor_end.as_fd(),
            daemon_end.as_fd(),
        ];
        let parent =
            self.nursery.fork(None, Some(cgroup))?.assume(Role::PrivateSupervisor, &fds)?;
        Ok((parent, daemon_end))
    }

    /// A user namespace with no process, which serves to map the ids of a mount.
    pub fn id_namespace(&self, mapping: &LinuxIdMapping) -> Result<OwnedFd> {
        self.nursery.fork(Some(mapping), None)?.process.namespace("user")
    }

    /// Starts CRIU, which the plugin holds as a nursery.
    pub fn start_criu(&self, cgroup: &Cgroup) -> Result<Nursery> {
        self.nursery.start_nursery(Role::Criu, cgroup, None)
    }
}

fn write_spec(spec: &Spec) -> Result<OwnedFd> {
    let json = serde_json::to_vec(spec).map_err(io::Error::from);
    json.and_then(|json| channel::enclose(&json)).context("pass the plan to init")
}
