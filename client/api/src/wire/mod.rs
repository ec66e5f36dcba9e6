//! What crosses the daemon's socket.

mod cap;
mod exec;
mod frame;
mod host;
mod id;
mod image;
mod network;
mod sandbox;

pub use cap::Cap;
pub use exec::{Command, Ending, FileQuery, Outcome, Terminal};
pub use frame::{Frame, FrameCodec};
pub use host::{Check, HostReport};
pub use id::{Digest, SandboxId, SnapshotId};
pub use image::*;
pub use network::{Call, EgressEntry, EgressKind, EgressLog, EgressOutcome};
pub use sandbox::{
    ChangesQuery, CreateRequest, ForkOptions, ForkRequest, Limits, PrivateDirectoriesRequest,
    ProcessInfo, SandboxInfo, SandboxOptions, SnapshotInfo, SnapshotOptions, Stats,
};
