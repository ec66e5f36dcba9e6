//! The CPUs that a sandbox sees: its `cpus` limit rounded up, and at most the daemon's own count.
//!
//! Programs count CPUs with `sched_getaffinity` or from files, so a sandbox gets both an affinity
//! mask and [`files`]. The mask only informs: the cgroup's quota enforces the limit.

mod affinity;
mod balance;
pub mod files;
mod proc_stat;
mod topology;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cordon_api::Limits;

use self::affinity::Affinity;
use self::balance::{Loads, Workload};
use self::files::CpuFiles;
use self::proc_stat::ProcStat;
use crate::cgroup::{Cgroup, Counter};
use crate::error::{Context, Result, log_failure};
use crate::threads::lock;

/// How often `/proc/stat` is copied for the sandboxes.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);
const REFRESHES_PER_BALANCE: usize = 3;

/// Assigns host CPUs to sandboxes, and moves sandboxes that compete for a CPU to idle ones.
pub struct CpuAllocator {
    pub files: CpuFiles,
    /// The ids of the CPUs in the daemon's own affinity mask. Elsewhere a CPU is an index into this.
    host_cpu_ids: Vec<usize>,
    state: Mutex<State>,
}

struct State {
    loads: Loads,
    /// The sandboxes that have fewer CPUs than the daemon, by cgroup name.
    movable: BTreeMap<String, Arc<Assignment>>,
}

struct Assignment {
    /// Locked while a mask is applied, so that the last choice is the one in force.
    cpu_indexes: Mutex<Vec<usize>>,
    affinity: Affinity,
    usage: Option<(Counter, Duration)>,
}

/// A sandbox's CPUs. Dropping it stops the allocator from moving the sandbox.
pub struct CpuAllocation {
    allocator: &'static CpuAllocator,
    cgroup_name: String,
    assignment: Arc<Assignment>,
    pub count: usize,
}

/// Counters at one instant.
struct Sample {
    time: Instant,
    stat: ProcStat,
    /// CPU seconds by cgroup name. Empty unless a CPU was saturated.
    usage_secs: BTreeMap<String, f64>,
}

impl CpuAllocator {
    pub fn new(launcher_pid: i32) -> Result<Self> {
        let host_cpu_ids = affinity::list_allowed_cpus()?;
        let state = State { loads: Loads::new(host_cpu_ids.len()), movable: BTreeMap::new() };
        let allocator =
            Self { files: CpuFiles::new(launcher_pid), host_cpu_ids, state: state.into() };
        allocator.files.create(allocator.count_cpus(Limits::default()))?;
        Ok(allocator)
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "0 < cpus <= 4096")]
    fn count_cpus(&self, limits: Limits) -> usize {
        (limits.cpus.ceil() as usize).min(self.host_cpu_ids.len())
    }

    /// Chooses the least loaded CPUs for the sandbox in `cgroup`, and creates the files for their
    /// count. The calling thread must be in the host's mount namespace.
    pub fn allocate(&'static self, cgroup: &Cgroup, limits: Limits) -> Result<CpuAllocation> {
        let count = self.count_cpus(limits);
        self.files.create(count)?;
        let mut state = lock(&self.state);
        let assignment = Arc::new(Assignment {
            cpu_indexes: state.loads.assign(count).into(),
            affinity: Affinity::new(cgroup.get_thread_list_path()),
            usage: cgroup.get_cpu_usage_counter(),
        });
        if count < self.host_cpu_ids.len() {
            state.movable.insert(cgroup.name(), assignment.clone());
        }
        Ok(CpuAllocation { allocator: self, cgroup_name: cgroup.name(), assignment, count })
    }

    /// Starts the thread that refreshes `/proc/stat` and balances the load until the daemon exits.
    pub fn start_monitor(&'static self) -> Result<()> {
        let monitor = || {
            let mut previous = None;
            for tick in (0..REFRESHES_PER_BALANCE).cycle() {
                std::thread::sleep(REFRESH_INTERVAL);
                // This fails while the daemon is out of descriptors, and the next tick retries.
                let Ok(stat) = ProcStat::read() else { continue };
                log_failure(self.files.refresh(&stat));
                if tick == 0 {
                    previous = Some(self.rebalance(previous, stat));
                }
            }
        };
        let thread = std::thread::Builder::new().name("cpu-monitor".into()).spawn(monitor);
        thread.map(drop).context("start the CPU monitor")
    }

    fn rebalance(&self, previous: Option<Sample>, stat: ProcStat) -> Sample {
        let mut sample = Sample { time: Instant::now(), stat, usage_secs: BTreeMap::new() };
        let Some(previous) = previous else { return sample };
        let get_utilization = |&id| sample.stat.get_utilization_since(&previous.stat, id);
        let utilization: Vec<_> = self.host_cpu_ids.iter().map(get_utilization).collect();
        let interval_secs = (sample.time - previous.time).as_secs_f64();

        let mut assignments = Vec::new();
        let mut workloads = Vec::new();
        if balance::has_saturated_cpu(&utilization) {
            let movable = lock(&self.state).movable.clone();
            for (name, assignment) in movable {
                let Some(current_secs) = assignment.read_usage_secs() else { continue };
                if let Some(previous_secs) = previous.usage_secs.get(&name) {
                    let cpu_indexes = lock(&assignment.cpu_indexes).clone();
                    let usage = (current_secs - previous_secs) / interval_secs;
                    workloads.push(Workload { cpu_indexes, usage });
                    assignments.push(assignment);
                }
                sample.usage_secs.insert(name, current_secs);
            }
        }
        let demand = balance::rebalance(&utilization, &mut workloads);
        lock(&self.state).loads.set_demand(demand);
        for (assignment, workload) in assignments.iter().zip(workloads) {
            self.move_to(assignment, workload.cpu_indexes);
        }
        sample
    }

    fn move_to(&self, assignment: &Assignment, new_indexes: Vec<usize>) {
        let mut cpu_indexes = lock(&assignment.cpu_indexes);
        if *cpu_indexes != new_indexes {
            let old_mask = self.build_mask(&cpu_indexes);
            assignment.affinity.replace(&old_mask, &self.build_mask(&new_indexes));
            *cpu_indexes = new_indexes;
        }
    }

    fn build_mask(&self, cpu_indexes: &[usize]) -> nix::sched::CpuSet {
        affinity::build_mask(cpu_indexes.iter().map(|&index| self.host_cpu_ids[index]))
    }
}

impl Assignment {
    fn read_usage_secs(&self) -> Option<f64> {
        let (counter, unit) = self.usage.as_ref()?;
        Some(counter.read()? as f64 * unit.as_secs_f64())
    }
}

impl CpuAllocation {
    /// Sets the affinity of one single-threaded process, whose children inherit it.
    pub fn apply_to_process(&self, pid: i32) {
        let cpu_indexes = lock(&self.assignment.cpu_indexes);
        affinity::set_mask(pid, &self.allocator.build_mask(&cpu_indexes));
    }

    /// Sets the affinity of every thread in the sandbox's cgroup.
    pub fn apply_to_cgroup(&self) {
        let cpu_indexes = lock(&self.assignment.cpu_indexes);
        self.assignment.affinity.set(&self.allocator.build_mask(&cpu_indexes));
    }
}

impl Drop for CpuAllocation {
    fn drop(&mut self) {
        let cpu_indexes = lock(&self.assignment.cpu_indexes).clone();
        let mut state = lock(&self.allocator.state);
        state.movable.remove(&self.cgroup_name);
        state.loads.release(&cpu_indexes);
    }
}
