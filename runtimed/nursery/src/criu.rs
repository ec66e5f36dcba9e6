//! What the daemon says to CRIU before CRIU's own code runs.

use std::ops::Range;
use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

/// Where `criu swrk` is told to find its RPC socket. The first CRIU has its nursery's socket there.
pub const SOCKET: RawFd = 3;
/// The file, among a checkpoint's images, that holds its [`Region`]s.
pub const REGIONS: &str = "regions";

#[derive(Serialize, Deserialize)]
pub struct Role {
    /// Comes with a checkpoint's directory, whose regions the child first loads, if it lacks them.
    pub loads: bool,
    pub task: Task,
}

/// Each comes with a socket. `owner` is the host's id for the sandbox's root.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Be a nursery, whose children share what was loaded.
    Template,
    /// Comes with a network namespace to run in. CRIU is to find no pages in the `hidden` mappings.
    Dump { owner: u32, hidden: Vec<Range<u64>> },
    /// Comes with a mount namespace to run in.
    Restore { owner: u32 },
}

/// A process's anonymous mapping, which a restore moves into place where CRIU would copy it.
#[derive(Serialize, Deserialize)]
pub struct Region {
    pub length: usize,
    /// For `mmap`.
    pub flags: u32,
    pub source: Source,
    pub runs: Vec<Run>,
}

/// Where a region's pages are.
#[derive(Serialize, Deserialize)]
pub enum Source {
    /// Relative to the checkpoint's directory.
    File(String),
    /// The memory of a process that is stopped.
    Process(i32),
}

/// Pages that follow each other both in the region and in its source.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub start: usize,
    pub length: usize,
    pub offset: u64,
}

/// The file offset that stands for a region in CRIU's images. It is odd, so the kernel refuses it:
/// a CRIU that gets past the plugin fails, and cannot leave the region empty.
pub fn marker(region: usize) -> u64 {
    (region as u64) << 1 | 1
}

pub fn marked_region(offset: u64) -> Option<usize> {
    (offset & 1 == 1).then(|| usize::try_from(offset >> 1).ok()).flatten()
}
