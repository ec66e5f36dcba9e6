//! The kernel objects of a sandbox, and the two ways that they come to be.

use std::path::Path;

use cordon_api::Limits;
use cordon_gate::Listeners;
use nix::sched::CloneFlags;
use oci_spec::runtime::Spec;

use super::plan;
use crate::cgroup::Cgroup;
use crate::cpus::CpuAllocation;
use crate::criu::Checkpoint;
use crate::error::{Context, Result};
use crate::files::mount::{self, View};
use crate::files::{Files, Rootfs, Workspace};
use crate::host::Host;
use crate::ids::IdRange;
use crate::launcher::stage;
use crate::network::Network;
use crate::process::Process;

/// What a sandbox has before it has a process.
pub struct Site {
    pub spec: Spec,
    pub cgroup: Cgroup,
    pub ids: IdRange,
}

impl Site {
    fn new(cgroup: Cgroup, limits: Limits) -> Result<Self> {
        let ids = IdRange::take()?;
        cgroup.limit(&plan::resources(limits)?)?;
        Ok(Self { spec: plan::plan(ids.root(), cgroup.directories(), limits)?, cgroup, ids })
    }
}

/// A running sandbox. Its fields drop in order: the processes die before their files and cgroup go.
pub struct Body {
    pub init: Process,
    pub cpus: CpuAllocation,
    pub network: Network,
    pub rootfs: Rootfs,
    /// The overlay that stores the private directories, if the sandbox has any.
    pub private_storage: Option<Rootfs>,
    pub site: Site,
}

/// A sandbox that lacks only its files. Making one is most of the work, and can be done ahead.
pub struct Shell {
    init: Process,
    network: Network,
    listeners: Listeners,
    workspace: Workspace,
    site: Site,
}

impl Shell {
    /// The calling thread must be isolated.
    pub fn new(host: &Host) -> Result<Self> {
        let site = Site::new(host.cgroups.create()?, Limits::default())?;
        let workspace = Workspace::create()?;
        let init = host.launcher.start_init(&site.spec, &site.cgroup)?;
        let view = View::new(init.namespace("user")?)?;
        let (network, listeners) = Network::configure(&init, &site.spec)?;
        init.enter(CloneFlags::CLONE_NEWNS)?;
        view.attach(Path::new("/"))?;
        Ok(Self { init, network, listeners, workspace, site })
    }

    /// Gives init its root. The calling thread must be isolated.
    pub fn furnish(
        self,
        host: &'static Host,
        files: Files,
        limits: Limits,
    ) -> Result<(Body, Listeners)> {
        if limits != Limits::default() {
            self.site.cgroup.limit(&plan::resources(limits)?)?;
        }
        let rootfs = Rootfs::new(self.workspace, files)?;
        let cpus = host.cpus.allocate(&self.site.cgroup, limits)?;
        cpus.apply_to_process(self.init.pid());
        let body = Body {
            init: self.init,
            cpus,
            network: self.network,
            rootfs,
            private_storage: None,
            site: self.site,
        };
        let (shm, root_id) = (body.rootfs.saved_shm()?, body.site.ids.root());
        // This also moves the thread into the mount namespace of init.
        host.cpus.files.mount(&host.launcher, &body.init, body.cpus.count)?;
        let (stage, root) = (Path::new("/"), Path::new("/").join(stage::ROOT));
        mount::root(stage, &body.rootfs, root_id)?;
        mount::shm(Path::new(plan::SHM), shm.as_ref(), root_id, limits.memory_bytes)?;
        for name in ["dev", "proc", "sys"] {
            rustix::mount::mount_move(stage.join(name), root.join(name))
                .context(format_args!("move /{name}"))?;
        }
        stage::pivot_to(&root)?;
        Ok((body, self.listeners))
    }
}

/// Brings a checkpoint's processes back on `files`. The calling thread must be isolated.
pub fn restore(
    host: &'static Host,
    checkpoint: &Checkpoint,
    files: Files,
    limits: Limits,
) -> Result<(Body, Listeners)> {
    let restore = checkpoint.prepare(host, limits)?;
    let cgroup = restore.cgroup().map_or_else(|| host.cgroups.create(), Ok)?;
    // CRIU shares the cgroup, so a tight limit on these would slow or fail it. They come after it.
    let site = Site::new(cgroup, Limits { cpus: 1024.0, pids: 1 << 20, ..limits })?;
    let cpus = host.cpus.allocate(&site.cgroup, limits)?;
    let rootfs = Rootfs::new(Workspace::create()?, files)?;
    let view = View::new(host.launcher.id_namespace(plan::id_mapping(&site.spec)?)?)?;
    let (shm, root_id, stage) = (rootfs.saved_shm()?, site.ids.root(), Path::new(stage::PATH));
    host.launcher.copy_mount_namespace()?;
    view.attach(stage)?;
    mount::root(stage, &rootfs, root_id)?;
    mount::shm(&stage.join(stage::SHM), shm.as_ref(), root_id, limits.memory_bytes)?;
    // CRIU needs no layer by name, and what it cannot see it cannot be led to mount.
    View::detach(stage)?;
    let (init, network, listeners) = restore.run(&site, &cpus)?;
    Ok((Body { init, cpus, network, rootfs, private_storage: None, site }, listeners))
}
