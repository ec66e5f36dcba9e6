//! What the daemon and a sandbox's init say to each other.
//!
//! Init holds both ends of a `SOCK_SEQPACKET` pair, and the daemon borrows one. So the channel is
//! whole inside the tree that CRIU dumps, and can be taken up again after a restore.
//!
//! An init outlives an upgrade of the daemon, so a released message never changes, and a new kind
//! goes last.

pub mod channel;

use std::os::fd::RawFd;
use std::time::Duration;

use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

/// Init's end of the control channel.
pub const INIT_END: RawFd = 3;
/// The end that the daemon borrows.
pub const DAEMON_END: RawFd = 4;

/// Init has this capability and its jobs do not, which keeps them from tracing it. Inside a user
/// namespace it allows nothing.
pub const GUARD_CAPABILITY: CapabilitySet = CapabilitySet::MKNOD;

/// Held by the private supervisor and its jobs, and by no earlier process, which therefore cannot
/// trace them or follow their links in `/proc`. Inside a user namespace it allows nothing.
pub const PRIVATE_CAPABILITY: CapabilitySet = CapabilitySet::WAKE_ALARM;

/// The argument that starts this program as a private supervisor: a second job supervisor in a
/// running sandbox, with its own mount namespace and control channel.
pub const PRIVATE_SUPERVISOR_ARGUMENT: &str = "--private-supervisor";

/// The first message of a private supervisor. `Ok` comes with the supervisor's pidfd.
pub type Handshake = Result<(), Failure>;

/// Pairs a reply with its request.
pub type Ticket = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Comes with a file that holds the [`Job`], and the job's ends of the output pipe and, as
    /// flagged, the error and input pipes. Then come the read ends of output and error.
    Start { ticket: Ticket, timeout: Option<Duration>, pipes: Pipes },
    /// The daemon has stopped reading a job's output. If the job still runs, it is killed.
    Release { ticket: Ticket },
    /// This is a restored copy: the jobs in flight run on, and nobody reads their output.
    Disown,
    /// Asks whether the sandbox holds anything besides files.
    Survey { ticket: Ticket },
    /// This is a new sandbox, which now has its root: a spare worker may be forked.
    Prepare,
}

/// Those that a job has besides its output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pipes {
    pub has_stderr: bool,
    pub has_stdin: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Exited(u8),
    Signaled(u8),
    TimedOut,
    Failed(Failure),
    /// Idle means no process but init and its spares, and no IPC object.
    Surveyed {
        idle: bool,
    },
}

/// Why a job could not be done.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub step: Step,
    pub errno: Option<i32>,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Fork,
    FindUser,
    EnterDirectory,
    Act,
}

impl Failure {
    pub fn new(step: Step, error: impl Into<std::io::Error>) -> Self {
        let error = error.into();
        // The cut keeps a reply inside one message.
        let detail = error.to_string().chars().take(500).collect();
        let cause = error.get_ref().and_then(|inner| inner.source()?.downcast_ref());
        let errno = error.raw_os_error().or(cause.and_then(std::io::Error::raw_os_error));
        Self { step, errno, detail }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub action: Action,
    /// `user` or `user:group`, each a name or a number.
    pub user: String,
    pub cwd: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Exec { argv: Vec<String>, env: Vec<(String, String)> },
    ReadFile { path: String },
    WriteFile { path: String },
    Pack { path: String },
    Unpack { path: String, name: Option<String> },
}
