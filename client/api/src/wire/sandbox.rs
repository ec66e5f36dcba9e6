use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::policy::PolicyChoice;
use crate::{SandboxId, SnapshotId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Limits {
    pub memory_bytes: u64,
    pub cpus: f64,
    /// Processes and threads together.
    pub pids: u32,
    /// For all that differs from the image. Each file counts as at least 16 KiB on average.
    pub disk_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_bytes: 4 << 30, cpus: 2.0, pids: 4096, disk_bytes: 32 << 30 }
    }
}

/// What a caller may choose. A limit or policy that is left out is the default for a new sandbox,
/// and the parent's for a fork.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxOptions {
    pub policy: Option<PolicyChoice>,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
    pub disk_bytes: Option<u64>,
    /// Remove the sandbox after this long.
    pub ttl_secs: Option<f64>,
    /// Keep the sandbox when the calling process exits. By default it dies with its caller.
    pub detached: bool,
}

impl SandboxOptions {
    /// The chosen limits, with the rest taken from `inherited`.
    pub fn limits(&self, inherited: Limits) -> Limits {
        Limits {
            memory_bytes: self.memory_bytes.unwrap_or(inherited.memory_bytes),
            cpus: self.cpus.unwrap_or(inherited.cpus),
            pids: self.pids.unwrap_or(inherited.pids),
            disk_bytes: self.disk_bytes.unwrap_or(inherited.disk_bytes),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateRequest {
    pub image: String,
    #[serde(default)]
    pub options: SandboxOptions,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ForkOptions {
    /// Carry over the files, and no processes.
    pub files_only: bool,
    pub sandbox: SandboxOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    pub count: usize,
    #[serde(default)]
    pub options: ForkOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PrivateDirectoriesRequest {
    /// From 1 to 16 absolute paths, none inside another. Missing directories are created.
    pub directories: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SnapshotOptions {
    /// Save the files, and no processes.
    pub files_only: bool,
    /// Keep the snapshot when the calling process exits.
    pub detached: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SandboxInfo {
    pub id: SandboxId,
    pub image: String,
    pub policy: String,
    pub limits: Limits,
    /// The id of the host's user who made it.
    pub owner: u32,
    /// Seconds since the Unix epoch.
    pub created_at: u64,
}

/// What a sandbox uses now. A fork of an idle sandbox starts its memory and its counts anew.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    /// With the page cache that it has filled.
    pub memory_bytes: u64,
    pub cpu_secs: f64,
    /// Processes and threads together.
    pub pids: u64,
    pub disk_bytes: u64,
    pub files: u64,
    /// How often it has met each limit.
    pub memory_kills: u64,
    pub pid_refusals: u64,
    pub disk_kills: u64,
    pub processes: Vec<ProcessInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProcessInfo {
    /// On the host.
    pub pid: i32,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotInfo {
    pub id: SnapshotId,
    pub image: String,
    /// The sandbox that it was taken from.
    pub sandbox: SandboxId,
    /// Whether it holds processes and their memory, besides files.
    pub live: bool,
    /// The size of that memory.
    pub memory_bytes: u64,
    /// Seconds since the Unix epoch.
    pub created_at: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ChangesQuery {
    /// The snapshot to compare with.
    pub since: SnapshotId,
    /// Where to look: an absolute path with no link in it. The paths that are listed start there.
    pub directory: String,
}
