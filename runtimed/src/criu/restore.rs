//! Brings a checkpoint's processes back, in new namespaces and under new host ids.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::sync::Arc;

use cordon_api::Limits;
use cordon_gate::Listeners;
use cordon_nursery::criu::Task;
use rust_criu::rust_criu_protobuf::rpc::Criu_req_type;

use super::census::Census;
use super::connections::Connections;
use super::images::{DUMP, MARKED, link_images};
use super::rpc::{Criu, Event};
use super::server::{Server, Shared};
use super::{Checkpoint, diagnosis, edit, init_executable, init_migration, options, verify};
use crate::cgroup::Cgroup;
use crate::cpus::CpuAllocation;
use crate::error::{Context, Error, ErrorKind, Result, log_failure};
use crate::files::{self, Dir};
use crate::host::Host;
use crate::launcher::stage;
use crate::network::Network;
use crate::process::Process;
use crate::sandbox::{Site, plan};
use crate::threads::lock;

/// All that a restore needs from the host's mount namespace.
pub struct Restore {
    images: Dir,
    connections: Arc<Connections>,
    has_regions: bool,
    server: Shared,
    /// Whether the server may lack some of the regions.
    loads: bool,
    /// Whether the server is in the cgroup that the new sandbox takes.
    is_heir: bool,
    /// The executable of init, if it is not this daemon's.
    other_init: Option<Arc<[u8]>>,
    launcher_pid: i32,
    limits: Limits,
}

impl Checkpoint {
    pub fn prepare(&self, host: &Host, limits: Limits) -> Result<Restore> {
        let (images, has_regions) = (self.images.open()?, self.region_bytes > 0);
        // Shared pages are outside a sandbox's cgroup, which so could not refuse them.
        if self.region_bytes > limits.memory_bytes {
            return Err(too_large(limits));
        }
        let other_init = self.load_other_init(&images)?;
        let base = self.preloaded.clone().map_or_else(|| Server::plain(host), Ok)?;
        let is_shared = has_regions && !self.is_for_one;
        let template = if is_shared { self.template(host, &base, &images)? } else { None };
        Ok(Restore {
            other_init,
            images,
            connections: self.connections.clone(),
            has_regions,
            loads: has_regions && template.is_none(),
            server: template.unwrap_or(base),
            is_heir: self.is_for_one && self.preloaded.is_some(),
            launcher_pid: host.launcher.pid(),
            limits,
        })
    }

    fn load_other_init(&self, images: &Dir) -> Result<Option<Arc<[u8]>>> {
        if let Some(cached) = self.other_init.get() {
            return Ok(cached.clone());
        }
        // Images in memory are this daemon's own, and so are complete.
        if !self.images.is_in_memory() {
            init_migration::check_init_is_available(images)?;
        }
        let loaded = init_executable::load_if_different(images)?.map(Arc::from);
        Ok(self.other_init.get_or_init(|| loaded).clone())
    }

    /// `None` if there is no room for one.
    fn template(&self, host: &Host, base: &Server, images: &Dir) -> Result<Option<Shared>> {
        let _loading = lock(&self.loading);
        let existing = lock(&self.template).as_ref().map(|(server, _)| server.clone());
        let mut server = existing.filter(|server| server.is_alive());
        if server.is_none()
            && let Some(charge) = host.memory_images.in_memory(self.region_bytes)
        {
            let made = base.template(host, images)?;
            *lock(&self.template) = Some((made.clone(), charge));
            server = Some(made);
        }
        host.memory_images.remember(&self.template);
        Ok(server)
    }
}

impl Restore {
    /// The one that the sandbox must have, if its memory is there already.
    pub fn cgroup(&self) -> Option<Cgroup> {
        self.is_heir.then(|| self.server.bequeath_cgroup()).flatten()
    }

    /// The calling thread must be isolated, in a mount namespace whose stage has the new files.
    pub fn run(self, site: &Site, cpus: &CpuAllocation) -> Result<(Process, Network, Listeners)> {
        if let Some(executable) = &self.other_init {
            stage::replace_init(executable).context("install the checkpoint's own init")?;
        }
        // Each restore needs an id mapping and a log of its own.
        let name = format!("restore-{:016x}", fastrand::u64(..));
        let directory = CString::new(name.clone())
            .map_err(Into::into)
            .and_then(|name| self.images.create_child(&name));
        let restored = self.run_in(&directory.context("make room for CRIU's images")?, site, cpus);
        log_failure(
            files::remove(&self.images.path().join(name)).context("remove a restore's images"),
        );
        match restored {
            Err(_) if site.cgroup.oom_counter().read() > Some(0) => Err(too_large(self.limits)),
            restored => restored,
        }
    }

    fn run_in(
        &self,
        directory: &Dir,
        site: &Site,
        cpus: &CpuAllocation,
    ) -> Result<(Process, Network, Listeners)> {
        self.link(if self.has_regions { MARKED } else { DUMP }, directory, site)?;
        let criu = self.start_criu(site)?;
        let started =
            criu.request(Criu_req_type::RESTORE, options::restore(site, cpus.count, directory))?;
        let failure = || Err(diagnosis::of_restore(directory));
        let Event::Reached { pid, .. } = criu.run_until("setup-namespaces", started)? else {
            return failure();
        };
        let init = Process::open(pid)?;
        if self.is_heir {
            self.server.stop();
        }
        let (network, listeners) = Network::configure(&init, &site.spec)?;
        // Half of a connection would reset the other half.
        network.hold()?;

        let Event::Reached { .. } = criu.run_until("pre-resume", criu.proceed()?)? else {
            return failure();
        };
        verify::restored_tree(init.pid(), self.launcher_pid, &site.spec)?;
        site.cgroup.limit(&plan::resources(self.limits)?)?;
        network.release()?;
        if !self.connections.is_empty() {
            let census = Census::take(&init, &site.cgroup)?;
            self.connections.reset_outside(&census)?;
            self.connections.requeue(&census)?;
        }
        cpus.apply_to_cgroup();
        if criu.finish()? { Ok((init, network, listeners)) } else { failure() }
    }

    fn link(&self, variant: &CStr, directory: &Dir, site: &Site) -> Result<()> {
        let mapping = plan::id_mapping(&site.spec)?;
        let link = || {
            link_images(&self.images.child(variant)?, directory)?;
            let mut entries = directory.entries()?.into_iter();
            let userns = entries.find(|entry| entry.name.to_bytes().starts_with(b"userns-"));
            let userns = userns.ok_or(std::io::ErrorKind::NotFound)?.name;
            edit::map_ids(&directory.path().join(&*userns.to_string_lossy()), mapping)
        };
        link().context("prepare CRIU's images")
    }

    fn start_criu(&self, site: &Site) -> Result<Criu> {
        let mounts =
            File::open("/proc/thread-self/ns/mnt").context("open a mount namespace")?.into();
        let (task, load) =
            (Task::Restore { owner: site.ids.root() }, self.loads.then_some(&self.images));
        self.server.start(task, &mounts, Some(&site.cgroup), load)
    }
}

fn too_large(limits: Limits) -> Error {
    let limit = limits.memory_bytes >> 20;
    let message = format!("the processes do not fit in {limit} MiB; give the fork more memory");
    Error::new(ErrorKind::Exhausted, message)
}
