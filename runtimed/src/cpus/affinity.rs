//! Sets the CPU affinity of a cgroup's threads.

use std::path::PathBuf;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::error::{Context, Result};

/// A thread that is created during one pass inherits the old mask, and the next pass finds it.
const MAX_PASS_COUNT: usize = 4;

/// The affinity of all threads in one cgroup.
pub struct Affinity {
    thread_list_path: PathBuf,
}

impl Affinity {
    pub fn new(thread_list_path: PathBuf) -> Self {
        Self { thread_list_path }
    }

    pub fn set(&self, mask: &CpuSet) {
        for thread_id in self.list_threads() {
            set_mask(thread_id, mask);
        }
    }

    /// Gives `new_mask` to the threads that have `old_mask`. A thread that chose another keeps it.
    pub fn replace(&self, old_mask: &CpuSet, new_mask: &CpuSet) {
        for _ in 0..MAX_PASS_COUNT {
            let mut has_changed = false;
            for thread_id in self.list_threads() {
                if sched_getaffinity(Pid::from_raw(thread_id)).as_ref() == Ok(old_mask) {
                    set_mask(thread_id, new_mask);
                    has_changed = true;
                }
            }
            if !has_changed {
                break;
            }
        }
    }

    /// Returns no thread once the cgroup has been removed.
    fn list_threads(&self) -> Vec<i32> {
        let text = std::fs::read_to_string(&self.thread_list_path).unwrap_or_default();
        // Cgroup v2 lists a thread of another pid namespace as 0, which means the calling thread.
        text.lines().filter_map(|line| line.parse().ok()).filter(|&id| id > 0).collect()
    }
}

/// Ignores failure: the thread has exited, or the CPUs went offline and its old mask still works.
pub fn set_mask(thread_id: i32, mask: &CpuSet) {
    let _ = sched_setaffinity(Pid::from_raw(thread_id), mask);
}

/// `cpu_ids` must come from [`list_allowed_cpus`], so that each fits in a mask.
pub fn build_mask(cpu_ids: impl Iterator<Item = usize>) -> CpuSet {
    let mut mask = CpuSet::new();
    for id in cpu_ids {
        let _ = mask.set(id);
    }
    mask
}

pub fn list_allowed_cpus() -> Result<Vec<usize>> {
    let mask = sched_getaffinity(Pid::from_raw(0)).context("read the daemon's CPU affinity")?;
    Ok((0..CpuSet::count()).filter(|&id| mask.is_set(id) == Ok(true)).collect())
}
