//! A sandbox's share of the disk. Counting it takes a walk, so that is done only once the whole disk
//! has filled by as much as the sandbox had left.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cordon_api::{Limits, Stats};
use tokio::sync::Mutex;

use super::{Body, Sandbox, State, gone};
use crate::error::{Result, log_failure};
use crate::files::Footprint;
use crate::host::Host;
use crate::threads::isolated;

/// A sandbox that is over its limit may still run the commands that clean it up.
const SLACK_BYTES: u64 = 4 << 20;

pub struct Account {
    /// The growth of the disk at which to count again.
    due_at: AtomicU64,
    /// At the last count. Locked during a count, so that one excess is not punished twice.
    weight: Mutex<u64>,
}

impl Account {
    /// What it starts with is not known yet, so its first count is early.
    pub fn new(host: &Host, limits: Limits) -> Self {
        Self { due_at: (host.pressure.growth() + limits.disk_bytes / 4).into(), weight: 0.into() }
    }

    pub fn is_due(&self, growth: u64) -> bool {
        self.due_at.load(Relaxed) <= growth
    }
}

impl Sandbox {
    pub async fn stats(&self) -> Result<Stats> {
        let Footprint { bytes, files } = self.footprint().await?;
        let state = self.state.read().await;
        let stats = match &*state {
            State::Running(instance) => Stats {
                disk_kills: instance.disk_kills.load(Relaxed),
                ..instance.body.site.cgroup.stats()
            },
            _ => Stats::default(),
        };
        let memory_kills = stats.memory_kills + self.earlier_memory_kill_count.load(Relaxed);
        Ok(Stats { disk_bytes: bytes, files, memory_kills, ..stats })
    }

    /// Stops the sandbox's processes if they have taken it past its limit. Returns how much it has
    /// grown since the last count.
    pub async fn check_disk(&self) -> u64 {
        let growth = self.host.pressure.growth();
        self.disk.due_at.store(u64::MAX, Relaxed);
        let mut counted = self.disk.weight.lock().await;
        let (limit, before, mut weight) =
            (self.settings.limits.disk_bytes, *counted, self.weight().await);
        let grown = weight.saturating_sub(before);
        if weight > limit && (before <= limit || grown > SLACK_BYTES || weight == u64::MAX) {
            self.stop_for_disk("it has passed its limit on disk space").await;
            // What they wrote until they were stopped must not count against the next command.
            weight = self.weight().await;
        }
        *counted = weight;
        self.disk.due_at.store(growth + limit.saturating_sub(weight).max(2 * SLACK_BYTES), Relaxed);
        grown.saturating_sub(SLACK_BYTES)
    }

    /// Kills all but the supervisors. The files stay.
    pub async fn stop_for_disk(&self, why: &str) {
        let state = self.state.clone().read_owned().await;
        tracing::warn!(sandbox = %self.id, "stopping its processes: {why}");
        let kill = move || {
            let State::Running(instance) = &*state else { return Ok(()) };
            instance.disk_kills.fetch_add(1, Relaxed);
            let mut supervisor_pids = vec![instance.body.init.pid()];
            supervisor_pids.extend(instance.private_supervisor_pid);
            instance.body.site.cgroup.kill_all_but(&supervisor_pids)
        };
        log_failure(isolated(kill).await);
    }

    async fn weight(&self) -> u64 {
        self.footprint().await.unwrap_or_default().weight()
    }

    async fn footprint(&self) -> Result<Footprint> {
        let (layers, uppers, pids) = match &*self.state.read().await {
            State::Running(instance) => {
                let Body { rootfs, private_storage, site, .. } = &*instance.body;
                let overlays = [rootfs].into_iter().chain(private_storage);
                let uppers = overlays.flat_map(|overlay| overlay.workspace.upper()).collect();
                (rootfs.lower.changes.clone(), uppers, site.cgroup.processes()?)
            }
            State::Parked(files) => (files.changes.clone(), Vec::new(), Vec::new()),
            State::Removed => return Err(gone(self.id)),
        };
        isolated(move || {
            let parts = layers
                .iter()
                .map(|layer| layer.footprint())
                .chain(uppers.iter().map(Footprint::of));
            Ok(parts.fold(Footprint::of_deleted(&pids), |sum, part| sum + part))
        })
        .await
    }
}
