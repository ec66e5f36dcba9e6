//! How many trials run at once.

use std::num::NonZeroUsize;

/// Trials spend much of their time waiting for a model.
const TRIALS_A_CORE: usize = 2;

pub struct Admission {
    jobs: usize,
    /// What the running trials' limits may add up to. A user who names a number of jobs has chosen
    /// to count on trials using less than their limits, which most do.
    budget_bytes: u64,
}

impl Admission {
    pub fn new(jobs: Option<NonZeroUsize>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        match jobs {
            Some(jobs) => Self { jobs: jobs.get(), budget_bytes: u64::MAX },
            None => Self { jobs: cores * TRIALS_A_CORE, budget_bytes: available_bytes() },
        }
    }

    /// Whether a trial with this memory limit may join those that are running with theirs.
    pub fn admits(&self, limit: u64, running: impl ExactSizeIterator<Item = u64>) -> bool {
        self.admits_with(limit, running, available_bytes)
    }

    fn admits_with(
        &self,
        limit: u64,
        running: impl ExactSizeIterator<Item = u64>,
        available: impl Fn() -> u64,
    ) -> bool {
        // One always runs, or a host with little memory would get nowhere.
        running.len() == 0
            || running.len() < self.jobs
                && running.fold(limit, u64::saturating_add) <= self.budget_bytes
                && limit <= available()
    }
}

/// The daemon is behind a Unix socket, so its sandboxes take this host's memory.
fn available_bytes() -> u64 {
    read_meminfo_bytes("MemAvailable:")
}

/// Returns the size of the host's memory, in whole gibibytes, so that it is the same after a reboot.
pub fn read_total_memory_bytes() -> u64 {
    read_meminfo_bytes("MemTotal:") >> 30 << 30
}

fn read_meminfo_bytes(label: &str) -> u64 {
    let report = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let line = report.lines().find_map(|line| line.strip_prefix(label));
    let kibibytes = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<u64>().ok());
    kibibytes.unwrap_or(0) << 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trial_waits_for_a_job_for_the_budget_and_for_memory_that_others_have_taken() {
        let admission = Admission { jobs: 3, budget_bytes: 10 };
        for (limit, running, available, expected) in [
            (4, &[4][..], 9, true),
            (1, &[1, 1, 1], 9, false),
            (4, &[4, 4], 9, false),
            (4, &[4], 3, false),
            (99, &[], 0, true),
        ] {
            let admitted = admission.admits_with(limit, running.iter().copied(), || available);
            assert_eq!(admitted, expected, "{limit} beside {running:?} with {available}");
        }
        assert!(available_bytes() > 1 << 20);
    }
}
