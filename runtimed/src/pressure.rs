//! Keeps a reserve of memory and disk for the host, and sandboxes within their share of the disk.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use procfs_core::{FromRead, Meminfo};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::daemon::Daemon;
use crate::error::{Error, ErrorKind, Result};
use crate::files::Footprint;
use crate::store;
use crate::threads::{clean_up, lock};

const TICK: Duration = Duration::from_millis(100);
/// What one sandbox deletes can hide what another writes, so all are counted this often anyway.
const TICKS_PER_CENSUS: u32 = 600;
const TICKS_PER_CENSUS_WHEN_SHORT: u32 = 5;
const TICKS_PER_RELEASE: u32 = 20;
const WALKS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reserve {
    memory_bytes: u64,
    /// By default a twentieth of the state folder's file system, and at most 4 GiB.
    disk_bytes: Option<u64>,
}

impl Default for Reserve {
    fn default() -> Self {
        Self { memory_bytes: 256 << 20, disk_bytes: None }
    }
}

pub struct Pressure {
    reserve: Mutex<Reserve>,
    /// What the host is short of.
    shortage: Mutex<Option<Shortage>>,
    /// The sum of every rise in the disk's use.
    growth: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
enum Shortage {
    Memory,
    Disk,
}

impl Pressure {
    pub fn new(reserve: Reserve) -> Self {
        let pressure =
            Self { reserve: reserve.into(), shortage: Mutex::default(), growth: 0.into() };
        pressure.look();
        pressure
    }

    pub fn set_reserve(&self, reserve: Reserve) {
        *lock(&self.reserve) = reserve;
        self.look();
    }

    pub fn admit(&self) -> Result<()> {
        // A caller that has just made room must not be refused on an earlier reading.
        if lock(&self.shortage).is_some() {
            self.look();
        }
        let message = match *lock(&self.shortage) {
            None => return Ok(()),
            Some(Shortage::Memory) => "the host is short of memory; remove sandboxes, or wait",
            Some(Shortage::Disk) => {
                "the host is short of disk space; remove sandboxes, snapshots or images"
            }
        };
        Err(Error::new(ErrorKind::Exhausted, message))
    }

    pub fn growth(&self) -> u64 {
        self.growth.load(Ordering::Relaxed)
    }

    /// Notes any shortage, and returns what is in use on the disk.
    fn look(&self) -> Footprint {
        let Ok(disk) = rustix::fs::statvfs(store::folder()) else { return Footprint::default() };
        let reserve = *lock(&self.reserve);
        let kept = reserve.disk_bytes.unwrap_or((disk.f_blocks * disk.f_frsize / 20).min(4 << 30));
        // Btrfs has no fixed number of inodes, and reports none.
        let free_inodes =
            Footprint { bytes: 0, files: if disk.f_files == 0 { u64::MAX } else { disk.f_favail } };
        let memory =
            Meminfo::from_file("/proc/meminfo").ok().and_then(|memory| memory.mem_available);
        *lock(&self.shortage) = if (disk.f_bavail * disk.f_frsize).min(free_inodes.weight()) < kept
        {
            Some(Shortage::Disk)
        } else {
            memory.filter(|available| *available < reserve.memory_bytes).map(|_| Shortage::Memory)
        };
        Footprint {
            bytes: (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
            files: disk.f_files - disk.f_ffree,
        }
    }
}

pub async fn watch(daemon: &'static Daemon) {
    let (pressure, walks) = (&daemon.host.pressure, Arc::new(Semaphore::new(WALKS_AT_ONCE)));
    let mut before = pressure.look();
    for tick in (1..=TICKS_PER_CENSUS).cycle() {
        tokio::time::sleep(TICK).await;
        let now = pressure.look();
        let rise = Footprint {
            bytes: now.bytes.saturating_sub(before.bytes),
            files: now.files.saturating_sub(before.files),
        };
        let growth = pressure.growth.fetch_add(rise.weight(), Ordering::Relaxed) + rise.weight();
        before = now;
        if *lock(&pressure.shortage) == Some(Shortage::Disk)
            && tick % TICKS_PER_CENSUS_WHEN_SHORT == 0
        {
            stop_the_fastest_grower(daemon).await;
        }
        if tick % TICKS_PER_RELEASE == 0 {
            clean_up(crate::sys::release_free_memory);
        }
        for sandbox in daemon.sandboxes.all() {
            if (tick == TICKS_PER_CENSUS || sandbox.disk.is_due(growth))
                && let Ok(walk) = walks.clone().acquire_owned().await
            {
                tokio::spawn(async move { drop((sandbox.check_disk().await, walk)) });
            }
        }
    }
}

async fn stop_the_fastest_grower(daemon: &Daemon) {
    let counts = stream::iter(daemon.sandboxes.all())
        .map(async |sandbox| (sandbox.check_disk().await, sandbox));
    let counts: Vec<_> = counts.buffer_unordered(WALKS_AT_ONCE).collect().await;
    if let Some((1.., sandbox)) = counts.into_iter().max_by_key(|(grown, _)| *grown) {
        sandbox.stop_for_disk("the host is short of disk space").await;
    }
}
