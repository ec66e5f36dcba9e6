//! Parses the host's `/proc/stat`, and renders it for a smaller number of CPUs.

use std::collections::BTreeMap;

use crate::error::{Context, Result};

/// The columns `user` to `steal`. The later ones are included in `user` and `nice`.
const TIME_COLUMN_COUNT: usize = 8;
/// The indexes of `idle` and `iowait`.
const IDLE_COLUMNS: [usize; 2] = [3, 4];
/// Upper bounds on the length of one `cpu` line, and of all other lines together.
const CPU_LINE_BYTES: usize = 160;
const OTHER_LINES_BYTES: usize = 512;

pub struct ProcStat {
    total_ticks: Vec<u64>,
    ticks_by_cpu_id: BTreeMap<usize, Vec<u64>>,
    other_lines: Vec<String>,
}

impl ProcStat {
    pub fn read() -> Result<Self> {
        Ok(Self::parse(&std::fs::read_to_string("/proc/stat").context("read /proc/stat")?))
    }

    fn parse(text: &str) -> Self {
        let mut stat = Self {
            total_ticks: Vec::new(),
            ticks_by_cpu_id: BTreeMap::new(),
            other_lines: Vec::new(),
        };
        for line in text.lines() {
            let mut fields = line.split_ascii_whitespace();
            let name = fields.next().unwrap_or_default();
            let mut numbers = fields.filter_map(|field| field.parse::<u64>().ok());
            match name.strip_prefix("cpu").map(str::parse) {
                Some(Ok(id)) => drop(stat.ticks_by_cpu_id.insert(id, numbers.collect())),
                Some(Err(_)) => stat.total_ticks = numbers.collect(),
                // The counts for each interrupt take many kilobytes, so only the total is kept.
                None if name == "intr" => {
                    stat.other_lines.push(format!("intr {}", numbers.next().unwrap_or(0)));
                }
                None => stat.other_lines.push(line.to_owned()),
            }
        }
        stat
    }

    /// Returns the fraction of the time since `earlier` in which the CPU `id` was busy. A CPU that
    /// is offline counts as fully busy.
    pub fn get_utilization_since(&self, earlier: &Self, id: usize) -> f64 {
        let (Some(current), Some(initial)) =
            (self.ticks_by_cpu_id.get(&id), earlier.ticks_by_cpu_id.get(&id))
        else {
            return 1.0;
        };
        let columns = current.iter().zip(initial).take(TIME_COLUMN_COUNT);
        let deltas: Vec<_> =
            columns.map(|(current, initial)| current.saturating_sub(*initial)).collect();
        let idle_ticks: u64 = IDLE_COLUMNS.iter().filter_map(|&column| deltas.get(column)).sum();
        1.0 - idle_ticks as f64 / deltas.iter().sum::<u64>().max(1) as f64
    }

    /// Renders `cpu_count` CPUs that each have the host's average times, which stay monotonic when
    /// a sandbox moves between CPUs. Trailing spaces make the length depend only on `cpu_count`, so
    /// one write replaces the previous text.
    pub fn render(&self, cpu_count: usize) -> String {
        let host_cpu_count = self.ticks_by_cpu_id.len().max(1) as u64;
        let format_ticks = |multiplier: usize| -> String {
            let averages = self.total_ticks.iter().map(|ticks| ticks / host_cpu_count);
            averages.map(|ticks| format!(" {}", ticks * multiplier as u64)).collect()
        };
        let average_ticks = format_ticks(1);
        let mut lines = vec![format!("cpu {}", format_ticks(cpu_count))];
        lines.extend((0..cpu_count).map(|id| format!("cpu{id}{average_ticks}")));
        lines.extend(self.other_lines.iter().cloned());
        let text = lines.join("\n");
        let length = (cpu_count + 1) * CPU_LINE_BYTES + OTHER_LINES_BYTES;
        format!("{text}{}\n", " ".repeat(length.saturating_sub(text.len())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EARLIER: &str = "cpu  30 0 9 300 0 0 0 0 0 0\ncpu0 10 0 3 100 0 0 0 0 0 0
cpu1 10 0 3 100 0 0 0 0 0 0\ncpu4 10 0 3 100 0 0 0 0 0 0\nintr 7 3 4\nbtime 99\n";
    const LATER: &str = "cpu  1050 0 9 1200 0 0 0 0 0 0\ncpu0 40 0 3 105 5 0 0 0 9 0
cpu1 10 0 3 140 0 0 0 0 0 0\nintr 17 3 14\nbtime 99\n";

    #[test]
    fn rendered_text_has_average_times_and_a_constant_length() {
        let text = ProcStat::parse(EARLIER).render(2);
        let expected = "cpu  20 0 6 200 0 0 0 0 0 0\ncpu0 10 0 3 100 0 0 0 0 0 0
cpu1 10 0 3 100 0 0 0 0 0 0\nintr 7\nbtime 99";
        assert_eq!(text.trim_end(), expected);
        assert_eq!(text.len(), ProcStat::parse(LATER).render(2).len());
    }

    #[test]
    fn utilization_excludes_idle_and_iowait_and_is_full_for_an_offline_cpu() {
        let earlier = ProcStat::parse(EARLIER);
        let later = ProcStat::parse(LATER);
        assert_eq!([0, 1, 4].map(|id| later.get_utilization_since(&earlier, id)), [0.75, 0.0, 1.0]);
    }
}
