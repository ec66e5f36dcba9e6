//! Init's event loop.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use cordon_init::{Failure, Pipes, Reply, Request, Step, Ticket, channel};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::WaitOptions;

use crate::crew::{self, Assignment, Crew, Forked, Streams};
use crate::job::RunningJob;

/// After a job, its caller has the processors to itself for this long.
const SPARE_DELAY: Duration = Duration::from_millis(5);
/// A command's start time is that of its worker's fork, so no spare gets older than this.
const SPARE_LIFE: Duration = Duration::from_secs(1);

/// Which of a sandbox's supervisors this process is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Pid 1.
    Init,
    /// The supervisor of the jobs that see private directories.
    Private,
}

pub struct Supervisor {
    role: Role,
    control: OwnedFd,
    _daemon_end: OwnedFd,
    children: SignalFd,
    jobs: Vec<RunningJob>,
    /// Output that the daemon no longer reads. It is discarded until the last writer closes, so
    /// that a server left in the background neither blocks nor gets `SIGPIPE`.
    unread: Vec<OwnedFd>,
    /// Forked ahead of the next job, but only where no other process could see it or signal it.
    spare: Option<Crew>,
    /// When to fork one, or to dismiss the one that there is.
    spare_due: Option<Instant>,
}

impl Supervisor {
    pub fn new([control, daemon_end]: [OwnedFd; 2], role: Role) -> io::Result<Self> {
        SigSet::all().thread_block()?;
        let children = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_NONBLOCK)?;
        let (jobs, unread, spare, spare_due) = Default::default();
        Ok(Self {
            role,
            control,
            _daemon_end: daemon_end,
            children,
            jobs,
            unread,
            spare,
            spare_due,
        })
    }

    /// Serves the daemon for ever. Returns only in a child, which is to be a shepherd.
    pub fn run(mut self) -> io::Result<Assignment> {
        loop {
            let mut ready = self.wait()?.into_iter();
            let (has_request, has_child) = (ready.next(), ready.next());
            self.unread.retain(|pipe| ready.next() != Some(true) || discard_from(pipe));
            if has_child == Some(true) {
                self.children.read_signal()?;
                self.reap();
            }
            let now = Instant::now();
            self.jobs.iter_mut().for_each(|job| job.enforce_deadline(now));
            let mut assignment = None;
            if has_request == Some(true) {
                let (request, fds) = channel::receive(&self.control)?;
                assignment = self.serve(request, fds);
            } else if self.spare_due.take_if(|due| *due <= now).is_some() {
                if let Some(spare) = self.spare.take() {
                    spare.dismiss();
                } else if self.is_idle() {
                    assignment = self.fork_spare();
                }
            }
            if let Some(assignment) = assignment {
                return Ok(assignment);
            }
        }
    }

    /// Says which are readable: the control channel, the signal queue, and each unread pipe.
    fn wait(&self) -> io::Result<Vec<bool>> {
        let sources = [self.control.as_fd(), self.children.as_fd()].into_iter();
        let sources = sources.chain(self.unread.iter().map(AsFd::as_fd));
        let mut polled: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let deadline =
            self.jobs.iter().filter_map(RunningJob::deadline).chain(self.spare_due).min();
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match rustix::event::poll(&mut polled, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {
                Ok(polled.iter().map(|p| !p.revents().is_empty()).collect())
            }
            Err(errno) => Err(errno.into()),
        }
    }

    fn serve(&mut self, request: Request, fds: Vec<OwnedFd>) -> Option<Assignment> {
        match request {
            Request::Start { ticket, timeout, pipes } => {
                match self.start(ticket, timeout, pipes, fds) {
                    Ok(assignment) => return assignment,
                    Err(error) => {
                        self.reply(ticket, Reply::Failed(Failure::new(Step::Fork, error)))
                    }
                }
            }
            Request::Release { ticket } => {
                for job in self.jobs.iter_mut().filter(|job| job.ticket == Some(ticket)) {
                    job.kill();
                    self.unread.extend(job.disown());
                }
                // The private supervisor cannot tell whether other processes are running.
                if self.spare.is_none() && self.role == Role::Init {
                    self.spare_due = Some(Instant::now() + SPARE_DELAY);
                }
            }
            Request::Disown => {
                self.unread.extend(self.jobs.iter_mut().flat_map(RunningJob::disown))
            }
            Request::Survey { ticket } => {
                let idle = self.is_idle();
                self.reply(ticket, Reply::Surveyed { idle });
            }
            Request::Prepare => return self.fork_spare(),
        }
        self.jobs.retain(RunningJob::is_needed);
        None
    }

    fn start(
        &mut self,
        ticket: Ticket,
        timeout: Option<Duration>,
        pipes: Pipes,
        fds: Vec<OwnedFd>,
    ) -> io::Result<Option<Assignment>> {
        let mut fds = fds.into_iter();
        let (streams, readers) = (Streams::take(&mut fds, pipes)?, Vec::from_iter(fds));
        if readers.len() < 1 + usize::from(pipes.has_stderr) {
            return Err(Errno::MFILE.into());
        }
        self.spare_due = None;
        let crew = match self.spare.take().filter(|spare| streams.send(&spare.link).is_ok()) {
            Some(spare) => spare,
            None => match crew::fork(Some(streams))? {
                Forked::Init(crew) => crew,
                Forked::Shepherd(assignment) => return Ok(Some(assignment)),
            },
        };
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.jobs.push(RunningJob::new(ticket, crew, deadline, readers));
        Ok(None)
    }

    /// If this fails, the next job forks its own crew.
    fn fork_spare(&mut self) -> Option<Assignment> {
        match crew::fork(None).ok()? {
            Forked::Init(crew) => self.spare = Some(crew),
            Forked::Shepherd(assignment) => return Some(assignment),
        }
        self.spare_due = Some(Instant::now() + SPARE_LIFE);
        None
    }

    /// The next job takes the spare, so nothing has happened since that was forked.
    fn is_idle(&mut self) -> bool {
        self.spare.is_some() || !self.reap() && !has_ipc_objects()
    }

    /// Collects every child that has ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) =
                match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                    Ok(Some((pid, status))) => (Pid::from_raw(pid.as_raw_pid()), status),
                    Ok(None) => return true,
                    Err(_) => return false,
                };
            if self.spare.take_if(|spare| spare.shepherd == pid).is_some() {
                self.spare_due = None;
            }
            let ended =
                self.jobs.iter_mut().find_map(|job| job.notice(pid, status).zip(job.ticket));
            if let Some((reply, ticket)) = ended {
                self.reply(ticket, reply);
            }
            self.jobs.retain(RunningJob::is_needed);
        }
    }

    fn reply(&self, ticket: Ticket, reply: Reply) {
        // Init holds the other end itself, so this can only wait for the daemon, and never fail.
        let _ = channel::send(&self.control, &(ticket, reply), &[]);
    }
}

/// Empties a pipe or a terminal, and says whether it still has a writer.
fn discard_from(pipe: &OwnedFd) -> bool {
    let mut buffer = [std::mem::MaybeUninit::uninit(); 1 << 16];
    !matches!(rustix::io::read(pipe, &mut buffer), Ok(([], _)) | Err(Errno::IO))
}

fn has_ipc_objects() -> bool {
    let has_rows = |table| {
        let text = std::fs::read_to_string(format!("/proc/sysvipc/{table}"));
        text.is_ok_and(|text| text.lines().count() > 1)
    };
    ["shm", "sem", "msg"].into_iter().any(has_rows)
        || std::fs::read_dir("/dev/mqueue").is_ok_and(|mut queues| queues.next().is_some())
}
