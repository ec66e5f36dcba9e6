//! What Cordon refused, killed or adjusted during a trial. Each can explain a score.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The part of a trial in which an event occurred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialPhase {
    Agent,
    Tests,
}

/// Requests for one target that the egress policy, the package gate or the download proxy refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub phase: TrialPhase,
    /// A host name, an address, a URL or a package.
    pub target: String,
    pub request_count: u64,
}

/// Kills at one limit of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kill {
    pub phase: TrialPhase,
    pub resource: Resource,
    pub kill_count: u64,
}

/// A resource for which a sandbox has a limit that kills processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Memory,
    Disk,
}

/// A change to the default conditions, made for one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adjustment {
    pub kind: AdjustmentKind,
    /// The host, repository, package or limit that the change concerns.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdjustmentKind {
    /// The tests may connect to this host.
    HostAllowed,
    /// The tests get the recorded responses of this host, and nothing else from it.
    DownloadsReplayed,
    /// The package gate serves this release, although it is newer than the task.
    ReleaseAllowed,
    /// The agent may fetch this repository or model from a denylisted host.
    RepositoryAllowed,
    /// The default memory limit was raised to this size.
    MemoryRaised,
    /// The verifier runs beside the agent's processes, which the reference solution needs.
    ProcessesKept,
    /// The agent gets the git history that HEAD reaches, which the reference solution needs.
    HistoryKept,
    /// The image holds upstream commits after HEAD, so the task was sealed as a repository task.
    SealedByImage,
}

impl fmt::Display for TrialPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Adjustment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.serialize(&mut *f)?;
        write!(f, ": {}", self.detail)
    }
}
