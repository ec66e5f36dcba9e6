//! A job's shepherd adopts its orphans, so that no `setsid` or double fork escapes a timeout. When
//! the worker ends by itself the shepherd just leaves, and what runs in the background lives on.

use std::collections::BTreeSet;
use std::io;

use cordon_init::{Failure, Step};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};
use rustix::process::PidfdFlags;

use crate::crew::Assignment;
use crate::supervisor::Role;
use crate::{sys, worker};

/// How init tells a shepherd to kill its job.
pub const KILL_ORDER: Signal = Signal::SIGUSR1;

pub fn run(assignment: Assignment, supervisor_pid: u32, role: Role) -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let worker = match sys::fork() {
        Ok(Some(worker)) => worker,
        Ok(None) => return worker::run(assignment, role),
        Err(errno) => return worker::fail(&assignment.link, Failure::new(Step::Fork, errno)),
    };
    drop(assignment);

    let signals = SignalFd::new(&(Signal::SIGCHLD | KILL_ORDER))?;
    while !reap_all_but(worker) {
        if let Some(signal) = signals.read_signal()?
            && signal.ssi_signo == KILL_ORDER as u32
            && signal.ssi_pid == supervisor_pid
        {
            return kill_descendants();
        }
    }
    // Init takes this for the job's status only if the worker was killed before it could report.
    sys::exit(128 + Signal::SIGKILL as i32)
}

/// Reaps the orphans that have ended, and says whether the worker has.
fn reap_all_but(worker: Pid) -> bool {
    while let Some(ended) = sys::peek_ended_child() {
        if ended == worker {
            return true;
        }
        let _ = waitpid(ended, None);
    }
    false
}

/// Kills a generation at a time: each death hands the next one to the shepherd. Nothing is reaped,
/// so the dead keep their places under the pid limit, and a fork bomb cannot take them again.
fn kill_descendants() -> io::Result<()> {
    let mut dead = BTreeSet::new();
    loop {
        let generation: Vec<_> = children().into_iter().filter(|&pid| dead.insert(pid)).collect();
        if generation.is_empty() {
            return Ok(());
        }
        for &pid in &generation {
            let _ = nix::sys::signal::kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        for pid in generation.into_iter().filter_map(rustix::process::Pid::from_raw) {
            let process = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
            rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], None)
            })?;
        }
    }
}

fn children() -> Vec<i32> {
    let list = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}
