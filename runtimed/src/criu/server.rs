//! A CRIU that is held before its `main`. Every dump and restore is a fork of one.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use cordon_init::channel;
use cordon_nursery::criu::{Role, Task};
use nix::sched::CloneFlags;
use rust_criu::rust_criu_protobuf::rpc::{Criu_features, Criu_req, Criu_req_type};

use super::rpc::Criu;
use crate::cgroup::Cgroup;
use crate::error::{Context, Result};
use crate::files::Dir;
use crate::host::Host;
use crate::launcher::Nursery;
use crate::threads::{DropLater, beside, lock};

pub struct Server {
    nursery: Nursery,
    /// So that it is swept up with the sandboxes.
    cgroup: Mutex<Option<Cgroup>>,
}

/// Ending a server takes a while, which nobody has to wait for.
pub type Shared = Arc<DropLater<Server>>;

impl Server {
    /// The one that holds no memory. It is started when it is first needed, and again if it dies.
    pub fn plain(host: &Host) -> Result<Shared> {
        static PLAIN: Mutex<Option<Shared>> = Mutex::new(None);
        let mut plain = lock(&PLAIN);
        if let Some(server) = plain.as_ref().filter(|server| server.is_alive()) {
            return Ok(server.clone());
        }
        let cgroup = host.cgroups.create()?;
        let server = Self::new(host.launcher.start_criu(&cgroup)?, cgroup);
        beside(|| (), || server.probe_kernel()).1?;
        Ok(plain.insert(server).clone())
    }

    fn new(nursery: Nursery, cgroup: Cgroup) -> Shared {
        Arc::new(DropLater::new(Self { nursery, cgroup: Some(cgroup).into() }))
    }

    /// A new one that holds the regions of the checkpoint in `directory`.
    pub fn template(&self, host: &Host, directory: &Dir) -> Result<Shared> {
        let (role, cgroup) = (Role { loads: true, task: Task::Template }, host.cgroups.create()?);
        Ok(Self::new(self.nursery.start_nursery(role, &cgroup, Some(directory.as_fd()))?, cgroup))
    }

    /// For the one sandbox that inherits its memory, which so is counted as that sandbox's own. The
    /// server must be stopped before the sandbox runs.
    pub fn bequeath_cgroup(&self) -> Option<Cgroup> {
        lock(&self.cgroup).take()
    }

    pub fn stop(&self) {
        self.nursery.process.stop();
    }

    pub fn is_alive(&self) -> bool {
        !self.nursery.process.has_ended(Some(&Default::default()))
    }

    /// Starts a CRIU in `namespace`, which first loads the regions of the checkpoint in `load`.
    pub fn start(
        &self,
        task: Task,
        namespace: &OwnedFd,
        cgroup: Option<&Cgroup>,
        load: Option<&Dir>,
    ) -> Result<Criu> {
        let (socket, theirs) = channel::pair().context("connect to CRIU")?;
        let fds: Vec<_> =
            load.map(AsFd::as_fd).into_iter().chain([theirs.as_fd(), namespace.as_fd()]).collect();
        let process =
            self.nursery.fork(None, cgroup)?.assume(Role { loads: load.is_some(), task }, &fds)?;
        Criu::new(process, socket)
    }

    /// CRIU tests the kernel once, and keeps the result. It needs a working loopback for that, and a
    /// sandbox's traffic is held during a dump. So this thread makes a network for the test.
    fn probe_kernel(&self) -> Result<()> {
        let failed = "make a network for CRIU's test of the kernel";
        nix::sched::unshare(CloneFlags::CLONE_NEWNET).context(failed)?;
        crate::network::route_everything_to_loopback().context(failed)?;
        let network = File::open("/proc/thread-self/ns/net").context(failed)?.into();
        let criu = self.start(Task::Dump { owner: 0, hidden: Vec::new() }, &network, None, None)?;
        let (kind, features) =
            (Criu_req_type::FEATURE_CHECK.into(), Some(Criu_features::new()).into());
        criu.exchange(&Criu_req { type_: Some(kind), features, ..Criu_req::new() }).map(drop)
    }
}
