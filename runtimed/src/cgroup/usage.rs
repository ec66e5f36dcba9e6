//! What a cgroup uses, and how often it has met its limits.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_api::{ProcessInfo, Stats};
use procfs_core::FromRead;
use procfs_core::process::Stat;

use super::{Cgroup, Directories};

/// The number after a key in one of a cgroup's files.
pub struct Counter(PathBuf, &'static str);

impl Counter {
    pub fn read(&self) -> Option<u64> {
        let counters = fs::read_to_string(&self.0).ok()?;
        counters.lines().find_map(|line| line.strip_prefix(self.1)?.parse().ok())
    }
}

impl Cgroup {
    /// How many processes the kernel has killed for want of memory.
    pub fn oom_counter(&self) -> Counter {
        match &self.directories {
            Directories::V1 { memory, .. } => {
                Counter(memory.join("memory.oom_control"), "oom_kill ")
            }
            Directories::V2(directory) => Counter(directory.join("memory.events"), "oom_kill "),
        }
    }

    /// Returns the counter of CPU time and its unit, or `None` on v1 without `cpuacct`.
    pub fn get_cpu_usage_counter(&self) -> Option<(Counter, Duration)> {
        Some(match &self.directories {
            Directories::V1 { cpuacct, .. } => {
                (Counter(cpuacct.as_ref()?.join("cpuacct.usage"), ""), Duration::from_nanos(1))
            }
            Directories::V2(directory) => {
                (Counter(directory.join("cpu.stat"), "usage_usec "), Duration::from_micros(1))
            }
        })
    }

    /// All but the disk's figures.
    pub fn stats(&self) -> Stats {
        let (memory, pids): (_, &Path) = match &self.directories {
            Directories::V1 { memory, pids, .. } => (memory.join("memory.usage_in_bytes"), pids),
            Directories::V2(directory) => (directory.join("memory.current"), directory),
        };
        let read = |path, key| Counter(path, key).read().unwrap_or(0);
        let processes = self.processes().unwrap_or_default().into_iter();
        let processes: Vec<_> =
            processes.flat_map(|pid| Stat::from_file(format!("/proc/{pid}/stat"))).collect();
        // Each process that has ended is counted in its parent, and in the end in init.
        let ticks = processes
            .iter()
            .map(|one| (one.utime + one.stime).saturating_add_signed(one.cutime + one.cstime));
        Stats {
            memory_bytes: read(memory, ""),
            cpu_secs: ticks.sum::<u64>() as f64 / rustix::param::clock_ticks_per_second() as f64,
            pids: read(pids.join("pids.current"), ""),
            memory_kills: self.oom_counter().read().unwrap_or(0),
            pid_refusals: read(pids.join("pids.events"), "max "),
            processes: processes
                .into_iter()
                .map(|one| ProcessInfo { pid: one.pid, name: one.comm })
                .collect(),
            ..Stats::default()
        }
    }
}
