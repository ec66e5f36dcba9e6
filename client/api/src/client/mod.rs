//! The async client.

mod execution;
mod files;
mod handle;
mod image;
mod network;
mod sandbox;
mod snapshot;
mod socket;
mod transport;

use std::path::Path;

use hyper::Method;

pub use self::execution::{Execution, Output};
pub use self::image::Claim;
pub use self::network::{Caller, Service};
pub use self::sandbox::Sandbox;
pub use self::snapshot::Snapshot;
use self::transport::{Body, Transport};
use crate::{
    CreateRequest, HostReport, Result, SandboxId, SandboxInfo, SandboxOptions, SnapshotId,
    SnapshotInfo,
};

/// How much of a streamed input is sent at a time.
const CHUNK_BYTES: usize = 256 << 10;

/// A daemon. Clones share one pool of connections, which are made as they are needed.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
}

impl Client {
    pub fn new(socket: impl AsRef<Path>) -> Self {
        Self { transport: Transport::new(socket.as_ref()) }
    }

    /// The daemon that `CORDON_SOCKET` names, or the system's.
    pub fn from_env() -> Self {
        Self::new(crate::socket_from_env())
    }

    /// Has the daemon try everything that it needs from the host, a live fork included.
    pub async fn check_host(&self) -> Result<HostReport> {
        self.transport.call(Method::POST, "/check", Body::empty()).await
    }

    /// In Prometheus's text format.
    pub async fn metrics(&self) -> Result<String> {
        let reply = self.transport.open(Method::GET, "/metrics", Body::empty()).await?;
        Ok(String::from_utf8_lossy_owned(self.transport.collect(reply).await?.into()))
    }

    /// Starts a sandbox. Unless it is detached, it goes with its handle or with this process.
    pub async fn create(&self, image: &str, options: &SandboxOptions) -> Result<Sandbox> {
        let request = CreateRequest { image: image.to_owned(), options: options.clone() };
        let info: SandboxInfo =
            self.transport.call(Method::POST, "/sandboxes", Body::json(&request)).await?;
        Ok(Sandbox::new(&self.transport, info.id, !options.detached))
    }

    /// A handle to an existing sandbox. Dropping it leaves the sandbox alone.
    pub fn sandbox(&self, id: SandboxId) -> Sandbox {
        Sandbox::new(&self.transport, id, false)
    }

    pub async fn sandboxes(&self) -> Result<Vec<SandboxInfo>> {
        self.get("/sandboxes").await
    }

    /// A handle to an existing snapshot. Dropping it leaves the snapshot alone.
    pub fn snapshot(&self, id: SnapshotId) -> Snapshot {
        Snapshot::new(&self.transport, id, false)
    }

    pub async fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        self.get("/snapshots").await
    }

    async fn get<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.transport.call(Method::GET, path, Body::empty()).await
    }
}
