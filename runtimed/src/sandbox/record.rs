//! What the next daemon needs in order to adopt a sandbox.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cordon_api::{Limits, SandboxId};
use cordon_gate::{Heritage, Listeners};
use serde::{Deserialize, Serialize};

use super::instance::Instance;
use super::{Body, Sandbox, Site, State, disk, plan};
use crate::error::{Context, Result, fault, log_failure};
use crate::files::{Files, Rootfs, Workspace};
use crate::host::Host;
use crate::ids::IdRange;
use crate::lease::{Lease, Terms};
use crate::network::Network;
use crate::process::{Process, open_pidfd};
use crate::seed::Settings;
use crate::threads::isolated;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub id: SandboxId,
    settings: Settings,
    created_at: u64,
    terms: Terms,
    files: Files,
    /// With no processes, it is one whose seal may be unfinished.
    workspace: Option<Workspace>,
    processes: Option<Processes>,
    #[serde(default)]
    earlier_memory_kill_count: u64,
}

#[derive(Serialize, Deserialize)]
struct Processes {
    init: i32,
    cgroup: String,
    root_id: u32,
}

impl Record {
    pub fn cgroup(&self) -> Option<String> {
        Some(self.processes.as_ref()?.cgroup.clone())
    }
}

impl Sandbox {
    pub(super) fn record(&self, state: &State) -> Result<()> {
        match state {
            // With no record the next daemon removes the sandbox. If it adopted it instead, init
            // would start the later jobs, outside the private mount namespace.
            State::Running(instance) if instance.has_private_directories() => Ok(()),
            State::Running(instance) => {
                let Body { init, rootfs, site, .. } = &*instance.body;
                let processes = Processes {
                    init: init.pid(),
                    cgroup: site.cgroup.name(),
                    root_id: site.ids.root(),
                };
                self.write(&rootfs.lower, Some(&rootfs.workspace), Some(processes))
            }
            State::Parked(files) => self.write(files, None, None),
            State::Removed => Ok(()),
        }
    }

    pub(super) fn record_sealing(&self, files: &Files, workspace: &Workspace) -> Result<()> {
        self.write(files, Some(workspace), None)
    }

    fn write(
        &self,
        files: &Files,
        workspace: Option<&Workspace>,
        processes: Option<Processes>,
    ) -> Result<()> {
        let Self { id, created_at, terms, .. } = *self;
        let (settings, files, workspace) =
            (self.current_settings(), files.clone(), workspace.cloned());
        let earlier_memory_kill_count = self.earlier_memory_kill_count.load(Ordering::Relaxed);
        let record = Record {
            id,
            settings,
            created_at,
            terms,
            files,
            workspace,
            processes,
            earlier_memory_kill_count,
        };
        self.host.records.save(&id.to_string(), &record)
    }

    pub(super) fn forget(&self) {
        log_failure(self.host.records.remove(&self.id.to_string()));
    }

    /// If this fails, nothing of the sandbox is left running.
    pub async fn adopt(host: &'static Host, record: Record) -> Result<(Self, Lease)> {
        let Record { id, settings, created_at, terms, files, workspace, processes, .. } = record;
        let earlier_memory_kill_count = record.earlier_memory_kill_count.into();
        let guest = host.gate.admit(id, settings.access.policy.clone(), Heritage::lost());
        let state = match (processes, workspace) {
            (Some(processes), Some(workspace)) => {
                let (rootfs, limits) = (Rootfs::in_use(workspace, files), settings.limits);
                let (body, listeners) =
                    isolated(move || processes.adopt(host, rootfs, limits)).await?;
                State::Running(Instance::attach(id, body, listeners, &guest, true).await?.into())
            }
            (_, workspace) => {
                let unfinished = workspace.filter(Workspace::has_files);
                unfinished
                    .map_or(Ok(()), |workspace| workspace.seal(&files))
                    .context("seal its files")?;
                State::Parked(files)
            }
        };
        let (disk, state) = (disk::Account::new(host, settings.limits), Arc::new(state.into()));
        Ok((
            Self {
                id,
                settings,
                guest,
                disk,
                earlier_memory_kill_count,
                created_at,
                terms,
                host,
                state,
            },
            Lease::resume(terms)?,
        ))
    }
}

impl Processes {
    /// The calling thread must be isolated.
    fn adopt(
        self,
        host: &'static Host,
        rootfs: Rootfs,
        limits: Limits,
    ) -> Result<(Body, Listeners)> {
        let (cgroup, ids) = (host.cgroups.adopt(&self.cgroup)?, IdRange::reclaim(self.root_id));
        let pidfd = open_pidfd(self.init)?;
        // Listed after it was opened, the pid has not passed to a process outside.
        if !cgroup.processes()?.contains(&self.init) {
            return Err(fault("its init has ended"));
        }
        let init = Process::new(self.init, pidfd);
        let site =
            Site { spec: plan::plan(ids.root(), cgroup.directories(), limits)?, cgroup, ids };
        let cpus = host.cpus.allocate(&site.cgroup, limits)?;
        cpus.apply_to_cgroup();
        let (network, listeners) = Network::resume(&init)?;
        log_failure(host.cpus.files.remount_proc_stat(&host.launcher, &init, cpus.count));
        Ok((Body { init, cpus, network, rootfs, private_storage: None, site }, listeners))
    }
}
