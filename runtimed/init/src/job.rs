//! What init remembers of a job.

use std::os::fd::OwnedFd;
use std::time::Instant;

use cordon_init::{Failure, Reply, Ticket, channel};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::process::WaitStatus;

use crate::crew::Crew;
use crate::shepherd::KILL_ORDER;
use crate::worker::Report;

pub struct RunningJob {
    /// `None` once nobody waits for the job.
    pub ticket: Option<Ticket>,
    shepherd: Option<Pid>,
    worker: Option<Pid>,
    failure: Option<Failure>,
    deadline: Option<Instant>,
    timed_out: bool,
    ended: bool,
    link: OwnedFd,
    /// The daemon reads these. Holding them too keeps the pipes whole in a fork.
    output: Vec<OwnedFd>,
}

impl RunningJob {
    pub fn new(
        ticket: Ticket,
        Crew { shepherd, link }: Crew,
        deadline: Option<Instant>,
        output: Vec<OwnedFd>,
    ) -> Self {
        Self {
            ticket: Some(ticket),
            shepherd: Some(shepherd),
            worker: None,
            failure: None,
            deadline,
            timed_out: false,
            ended: false,
            link,
            output,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.filter(|_| !self.ended)
    }

    pub fn is_needed(&self) -> bool {
        !self.ended || self.ticket.is_some()
    }

    /// Stops reporting to the daemon, and gives up the output pipes.
    pub fn disown(&mut self) -> Vec<OwnedFd> {
        self.ticket = None;
        std::mem::take(&mut self.output)
    }

    pub fn enforce_deadline(&mut self, now: Instant) {
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.timed_out = true;
            self.kill();
        }
    }

    pub fn kill(&mut self) {
        let _ = match (self.shepherd, self.worker) {
            _ if self.ended => return,
            (Some(shepherd), _) => kill(shepherd, KILL_ORDER),
            // The job killed its own shepherd, so its process group is all that can be found.
            (None, Some(worker)) => killpg(worker, Signal::SIGKILL),
            (None, None) => return,
        };
    }

    /// Takes note of a child of init that changed state. Returns the job's result if that ended it.
    pub fn notice(&mut self, pid: Pid, status: WaitStatus) -> Option<Reply> {
        if self.ended {
            return None;
        }
        // A crew that dies with its job unread leaves an error ahead of its reports.
        let _ = rustix::net::sockopt::socket_error(&self.link);
        while let Ok((report, _)) = channel::receive(&self.link) {
            match report {
                Report::Started { pid } => self.worker = Some(Pid::from_raw(pid)),
                Report::Failed(failure) => self.failure = Some(failure),
            }
        }
        if status.stopped() {
            if self.shepherd == Some(pid) {
                let _ = kill(pid, Signal::SIGCONT);
            }
            return None;
        }
        // A shepherd leaves its worker unreaped, so the worker's status always comes to init.
        let was_shepherd = self.shepherd.take_if(|shepherd| *shepherd == pid).is_some();
        self.ended = self.worker.map_or(was_shepherd, |worker| worker == pid);
        self.ended.then(|| self.result(status))
    }

    fn result(&mut self, status: WaitStatus) -> Reply {
        let byte = |value: i32| value.to_le_bytes()[0];
        match (self.failure.take(), status.terminating_signal()) {
            (Some(failure), _) => Reply::Failed(failure),
            _ if self.timed_out && self.worker.is_none() => Reply::TimedOut,
            (_, Some(signal)) if self.timed_out && signal == Signal::SIGKILL as i32 => {
                Reply::TimedOut
            }
            (_, Some(signal)) => Reply::Signaled(byte(signal)),
            (_, None) => Reply::Exited(status.exit_status().map_or(u8::MAX, byte)),
        }
    }
}
