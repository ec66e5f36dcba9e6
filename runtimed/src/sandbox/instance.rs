//! One life of a sandbox's init.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cordon_api::SandboxId;
use cordon_gate::{Guest, Listeners};
use cordon_init::{Reply, Request};

use super::control::Control;
use super::job::Job;
use super::order::Order;
use super::shell::{self, Body};
use super::terminal::Terminals;
use crate::criu::{self, Checkpoint};
use crate::error::Result;
use crate::files::Files;
use crate::host::Host;
use crate::network::Egress;
use crate::seed::{Purpose, Seed};
use crate::threads::{DropLater, isolated};

/// Dropping it kills every process at once.
pub struct Instance {
    _egress: Egress,
    /// The channel to the supervisor that starts new jobs: init, or the private supervisor.
    pub control: Arc<Control>,
    /// The host pid of the private supervisor.
    pub private_supervisor_pid: Option<i32>,
    pub terminals: Terminals,
    /// How often its processes were killed for the disk space that they took.
    pub disk_kills: Arc<AtomicU64>,
    pub body: DropLater<Body>,
}

impl Instance {
    pub async fn start(
        host: &'static Host,
        id: SandboxId,
        seed: Seed,
        guest: &Arc<Guest>,
    ) -> Result<Self> {
        let Seed { settings, files, checkpoint, .. } = seed;
        let limits = settings.limits;
        let (body, listeners) = match checkpoint.clone() {
            Some(checkpoint) => {
                isolated(move || shell::restore(host, &checkpoint, files, limits)).await?
            }
            None => {
                let shell = host.pool.take(host).await?;
                isolated(move || shell.furnish(host, files, limits)).await?
            }
        };
        Self::attach(id, body, listeners, guest, checkpoint.is_some()).await
    }

    /// If it `has_jobs` from a parent or from an earlier daemon, they run on with no caller.
    pub async fn attach(
        id: SandboxId,
        body: Body,
        listeners: Listeners,
        guest: &Arc<Guest>,
        has_jobs: bool,
    ) -> Result<Self> {
        let mut body = DropLater::new(body);
        let control = Control::attach(id, &body.init)?;
        control.send(if has_jobs { &Request::Disown } else { &Request::Prepare }, &[]).await?;
        let (terminals, disk_kills) = Default::default();
        Ok(Self {
            _egress: body.network.open(guest, listeners)?,
            control,
            private_supervisor_pid: None,
            terminals,
            disk_kills,
            body,
        })
    }

    pub fn has_private_directories(&self) -> bool {
        self.body.private_storage.is_some()
    }

    pub async fn start_job(&self, order: Order) -> Result<Job> {
        Job::start(self, order).await
    }

    /// Whether there is nothing but files to save. Init has then also read every earlier request.
    pub async fn is_idle(&self) -> Result<bool> {
        let (ticket, reply) = self.control.expect_reply();
        self.control.send(&Request::Survey { ticket }, &[]).await?;
        Ok(matches!(reply.await.map_err(|_| self.control.lost())?, Reply::Surveyed { idle: true }))
    }

    pub fn unchanged_files(&self) -> Result<Option<Files>> {
        self.body.rootfs.unchanged(&self.body.init)
    }

    /// Saves files and processes at one instant, and lets the processes run on.
    pub fn save_live(
        &mut self,
        host: &Host,
        purpose: Purpose,
    ) -> Result<(Files, Option<Checkpoint>)> {
        if purpose == Purpose::FilesOnly {
            let Body { init, rootfs, site, .. } = &mut *self.body;
            let _frozen = site.cgroup.freeze()?;
            return Ok((rootfs.copy(init)?, None));
        }
        let (files, checkpoint) = criu::save(host, &mut self.body, purpose)?;
        Ok((files, Some(checkpoint)))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.body.init.kill();
    }
}
