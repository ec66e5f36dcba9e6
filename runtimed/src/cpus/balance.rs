//! Chooses CPUs for sandboxes. Nothing here touches the host.
//!
//! A CPU's demand is the time that its tasks would use if each had it alone: 1.0 fills it, and four
//! busy loops make 4.0.

/// The utilization from which tasks are assumed to wait for a CPU.
const SATURATED_UTILIZATION: f64 = 0.9;
/// The least reduction in competing demand that justifies a move.
const MIN_IMPROVEMENT: f64 = 0.3;
/// A sandbox that uses less of a CPU than this is not moved off it.
const MIN_SHARE: f64 = 0.005;
/// The demand that is assumed for a new sandbox on each of its CPUs until the next measurement.
const INITIAL_DEMAND: f64 = 0.5;

/// The estimated demand for each CPU.
pub struct Loads {
    measured: Vec<f64>,
    /// For each CPU, how many sandboxes got it since the last measurement.
    recent_counts: Vec<u32>,
    /// Where the next search starts, so that equally loaded CPUs are used in rotation.
    next_index: usize,
}

impl Loads {
    pub fn new(cpu_count: usize) -> Self {
        Self { measured: vec![0.0; cpu_count], recent_counts: vec![0; cpu_count], next_index: 0 }
    }

    /// Returns the indexes of the `count` least loaded CPUs.
    pub fn assign(&mut self, count: usize) -> Vec<usize> {
        let cpu_count = self.measured.len();
        // Rounding keeps measurement noise from overriding the rotation.
        let estimate = |index: usize| {
            (self.measured[index] / INITIAL_DEMAND).round() + f64::from(self.recent_counts[index])
        };
        let mut indexes: Vec<_> = (self.next_index..cpu_count).chain(0..self.next_index).collect();
        indexes.sort_by(|&left, &right| estimate(left).total_cmp(&estimate(right)));
        indexes.truncate(count);
        for &index in &indexes {
            self.recent_counts[index] += 1;
            self.next_index = (index + 1) % cpu_count;
        }
        indexes
    }

    pub fn release(&mut self, cpu_indexes: &[usize]) {
        for &index in cpu_indexes {
            self.recent_counts[index] = self.recent_counts[index].saturating_sub(1);
        }
    }

    pub fn set_demand(&mut self, demand: Vec<f64>) {
        self.measured = demand;
        self.recent_counts.fill(0);
    }
}

/// One sandbox during the last interval.
pub struct Workload {
    pub cpu_indexes: Vec<usize>,
    /// CPU seconds per second.
    pub usage: f64,
}

impl Workload {
    /// Divides `usage` among the workload's CPUs, in proportion to their utilization.
    fn estimate_shares(&self, utilization: &[f64]) -> Vec<f64> {
        let weights = self.cpu_indexes.iter().map(|&index| utilization[index]);
        let total = weights.clone().sum::<f64>().max(f64::EPSILON);
        weights.map(|weight| self.usage * weight / total).collect()
    }
}

pub fn has_saturated_cpu(utilization: &[f64]) -> bool {
    utilization.iter().any(|&fraction| fraction >= SATURATED_UTILIZATION)
}

/// Moves workloads off saturated CPUs where that reduces contention, by changing their
/// `cpu_indexes`. Returns the resulting demand for each CPU.
pub fn rebalance(utilization: &[f64], workloads: &mut [Workload]) -> Vec<f64> {
    let shares: Vec<_> =
        workloads.iter().map(|workload| workload.estimate_shares(utilization)).collect();
    let scales = compute_demand_scales(utilization, workloads, &shares);
    let mut demand: Vec<_> =
        utilization.iter().zip(&scales).map(|(fraction, scale)| fraction * scale).collect();
    for (workload, shares) in workloads.iter_mut().zip(shares) {
        for (position, share) in shares.into_iter().enumerate() {
            let source = workload.cpu_indexes[position];
            if utilization[source] < SATURATED_UTILIZATION || share < MIN_SHARE {
                continue;
            }
            let own_demand = share * scales[source];
            let target = (0..demand.len())
                .filter(|index| !workload.cpu_indexes.contains(index))
                .min_by(|&left, &right| demand[left].total_cmp(&demand[right]));
            if let Some(target) = target
                && demand[source] - own_demand > demand[target] + MIN_IMPROVEMENT
            {
                demand[source] -= own_demand;
                demand[target] += own_demand;
                workload.cpu_indexes[position] = target;
            }
        }
    }
    demand
}

/// Returns the factor from a share of each CPU to a demand. The scheduler divides a saturated CPU
/// equally among those that would use more, so the largest share corresponds to a demand of 1.
fn compute_demand_scales(
    utilization: &[f64],
    workloads: &[Workload],
    shares: &[Vec<f64>],
) -> Vec<f64> {
    let mut largest_shares = vec![0.0_f64; utilization.len()];
    // What no workload accounts for is counted as one more competitor.
    let mut external_shares = utilization.to_vec();
    for (workload, shares) in workloads.iter().zip(shares) {
        for (&index, &share) in workload.cpu_indexes.iter().zip(shares) {
            largest_shares[index] = largest_shares[index].max(share);
            external_shares[index] -= share;
        }
    }
    let compute_scale = |index: usize| match utilization[index] >= SATURATED_UTILIZATION {
        true => largest_shares[index].max(external_shares[index]).clamp(MIN_SHARE, 1.0).recip(),
        false => 1.0,
    };
    (0..utilization.len()).map(compute_scale).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a busy loop on each CPU of each workload under a fair scheduler. Returns utilization.
    fn simulate_interval(cpu_count: usize, workloads: &mut [Workload]) -> Vec<f64> {
        let mut task_counts = vec![0.0_f64; cpu_count];
        for &index in workloads.iter().flat_map(|workload| &workload.cpu_indexes) {
            task_counts[index] += 1.0;
        }
        for workload in workloads {
            workload.usage = workload.cpu_indexes.iter().map(|&i| task_counts[i].recip()).sum();
        }
        task_counts.into_iter().map(|count| count.min(1.0)).collect()
    }

    #[test]
    fn new_sandboxes_avoid_busy_cpus_and_each_other() {
        let mut loads = Loads::new(6);
        loads.set_demand(vec![1.0, 0.0, 0.1, 2.0, 0.0, 0.05]);
        assert_eq!(loads.assign(2), [1, 2]);
        assert_eq!(loads.assign(2), [4, 5]);
    }

    #[test]
    fn workload_without_competition_is_not_moved() {
        let mut workloads = [Workload { cpu_indexes: vec![0, 1], usage: 1.0 }];
        rebalance(&[1.0, 0.0, 0.0, 0.0], &mut workloads);
        assert_eq!(workloads[0].cpu_indexes, [0, 1]);
    }

    #[test]
    fn workload_leaves_a_cpu_that_a_host_process_uses() {
        let mut workloads = [Workload { cpu_indexes: vec![0], usage: 0.5 }];
        rebalance(&[1.0, 0.9, 0.1], &mut workloads);
        assert_eq!(workloads[0].cpu_indexes, [2]);
    }

    #[test]
    fn busy_subset_of_many_sandboxes_fills_a_large_host_within_three_intervals() {
        const CPU_COUNT: usize = 128;
        for seed in 0..20 {
            let mut loads = Loads::new(CPU_COUNT);
            let mut workloads: Vec<_> =
                (0..512).map(|_| Workload { cpu_indexes: loads.assign(2), usage: 0.0 }).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut workloads);
            workloads.truncate(CPU_COUNT / 2);
            let mut utilization = simulate_interval(CPU_COUNT, &mut workloads);
            let static_throughput: f64 = utilization.iter().sum();
            for _ in 0..3 {
                rebalance(&utilization, &mut workloads);
                utilization = simulate_interval(CPU_COUNT, &mut workloads);
            }
            println!("seed {seed}: {static_throughput} CPUs are busy without rebalancing");
            assert!(static_throughput < 100.0, "seed {seed}: {static_throughput}");
            assert_eq!(utilization, [1.0; CPU_COUNT], "seed {seed}");
        }
    }
}
