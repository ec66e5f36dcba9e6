use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Digest, SandboxId};

/// All that a sandbox has asked of the network. A fork's log starts empty.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EgressLog {
    /// The policy now in force.
    pub policy: String,
    pub digest: Digest,
    /// In the order of their first occurrence.
    pub entries: Vec<EgressEntry>,
    /// How many events found the log full.
    pub omitted: u64,
}

/// An event, with its repeats.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EgressEntry {
    pub kind: EgressKind,
    /// A name or an address.
    pub host: String,
    pub port: Option<u16>,
    pub outcome: EgressOutcome,
    /// Why it did not go through, or that it was intercepted.
    pub reason: Option<String>,
    pub count: u64,
    /// Seconds since the Unix epoch.
    pub first_at: u64,
    pub last_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EgressKind {
    Lookup,
    Tcp,
    Udp,
    /// ICMP, or another protocol over IP.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EgressOutcome {
    Allowed,
    Refused,
    /// The policy allowed it, but the server could not be reached.
    Failed,
}

/// A connection to a service, which waits for the service's client to take it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Call {
    /// The sandbox that the service was offered to, or a fork of it.
    pub sandbox: SandboxId,
    pub ticket: u64,
    /// The `name:port` that the sandbox connected to.
    #[serde(default)]
    pub destination: String,
}
