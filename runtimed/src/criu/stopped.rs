//! Attaching to a stopped thread waits until that thread has run, which the v1 freezer keeps it from.
//! CRIU would wait for ever, so each such thread is let out for a moment once CRIU has reached it. It
//! only passes from one stop to another, and runs none of its own code.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::census::Census;
use crate::cgroup::Cgroup;
use crate::error::log_failure;
use crate::threads::beside;

const POLL_INTERVAL: Duration = Duration::from_micros(200);

pub struct Stopped(Vec<i32>);

impl Stopped {
    /// A frozen thread's state does not say that it is stopped, but where it waits does.
    pub fn find(census: &Census) -> Self {
        let stopped = census.members.iter().filter(|member| {
            fs::read(member.path().join("wchan")).is_ok_and(|place| place == b"do_signal_stop")
        });
        let threads = stopped.flat_map(|member| fs::read_dir(member.path().join("task"))).flatten();
        Self(
            threads
                .flatten()
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .collect(),
        )
    }

    pub fn let_attach_during<T>(self, cgroup: &Cgroup, dump: impl FnOnce() -> T) -> T {
        if self.0.is_empty() {
            return dump();
        }
        let is_over = AtomicBool::new(false);
        let dump = || {
            let dumped = dump();
            is_over.store(true, Relaxed);
            dumped
        };
        beside(dump, || self.let_attach(cgroup, &is_over)).0
    }

    fn let_attach(mut self, cgroup: &Cgroup, is_over: &AtomicBool) {
        while !self.0.is_empty() && !is_over.load(Relaxed) {
            for thread in self.0.extract_if(.., |thread| is_traced(*thread)) {
                log_failure(cgroup.thaw_briefly(thread));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn is_traced(thread: i32) -> bool {
    let status = fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    !String::from_utf8_lossy(&status).contains("\nTracerPid:\t0\n")
}
