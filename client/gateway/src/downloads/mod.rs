//! The download proxy: serves hosts that a sandbox's policy refuses, one URL at a time.
//!
//! While trusted code runs, [`Access::Record`] fetches what it requests and stores each response.
//! [`Access::Restricted`] then replays exactly those responses to untrusted code, and can forward
//! read-only requests for named repositories. Every other request is refused.

mod access;
mod connector;
mod forward;
mod handler;
mod package_urls;
mod recorder;
mod recording;
mod repository;
mod request;
mod response;
mod store;
mod trust;
mod upstream;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_api::policy::{Policy, PolicyChoice};
use cordon_api::{Client, Result, Sandbox};
use serde::{Deserialize, Serialize};

pub use self::access::Access;
use self::handler::DownloadHandler;
pub use self::recording::Recording;
pub use self::repository::Repository;
use self::store::ResponseStore;
use self::upstream::Upstream;
use crate::Gateway;

/// One request to the proxy, or one connection that carried none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DownloadRequest {
    pub host: String,
    /// `None` if the TLS handshake failed, or the client sent no HTTP request.
    pub url: Option<String>,
    pub outcome: DownloadOutcome,
    /// Why it was refused or failed.
    pub reason: Option<String>,
    /// Present if the outcome is `Recorded` or `Replayed`.
    pub recording: Option<Recording>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DownloadOutcome {
    /// Fetched from the upstream, and stored.
    Recorded,
    /// Served from the store, under either kind of [`Access`].
    Replayed,
    /// Fetched from the upstream, and not stored.
    Forwarded,
    Refused,
    /// The upstream or the store failed, or the upstream's status was 408, 429 or 5xx.
    Failed,
}

/// Why a request gets no response from the upstream or the store.
#[derive(Clone, Debug)]
enum DownloadError {
    Refused(String),
    Failed(String),
}

#[derive(Clone)]
pub struct DownloadSettings {
    /// The size limit of the response store. The default is 20 GiB.
    pub max_store_bytes: u64,
    /// PEM certificates to trust for upstreams, in addition to the host's roots.
    pub extra_roots: String,
}

impl Default for DownloadSettings {
    fn default() -> Self {
        Self { max_store_bytes: 20 << 30, extra_roots: String::new() }
    }
}

/// Clones share the response store and the upstream connections.
#[derive(Clone)]
pub struct DownloadProxy {
    store: ResponseStore,
    upstream: Arc<Upstream>,
}

impl DownloadProxy {
    /// Does no I/O. Several processes may use the same `store_directory` at once.
    pub fn new(client: &Client, store_directory: PathBuf) -> Self {
        Self::with_settings(client, store_directory, DownloadSettings::default())
    }

    pub fn with_settings(
        client: &Client,
        store_directory: PathBuf,
        settings: DownloadSettings,
    ) -> Self {
        Self {
            store: ResponseStore::new(store_directory, settings.max_store_bytes),
            upstream: Arc::new(Upstream::new(client.clone(), settings.extra_roots)),
        }
    }

    /// Serves the intercepted connections of `sandbox` and of its later forks. Their policy must
    /// come from [`Access::extend_policy`].
    pub async fn serve(
        &self,
        sandbox: &Sandbox,
        access: Access,
    ) -> Result<Gateway<DownloadRequest>> {
        Gateway::open(sandbox, DownloadHandler::new(self.clone(), access)).await
    }

    /// Adds the proxy's CA to the trust stores in `sandbox`, and returns the environment variables
    /// that its commands need. Calling it again changes nothing.
    pub async fn install_certificate(&self, sandbox: &Sandbox) -> Result<BTreeMap<String, String>> {
        trust::install_certificate(sandbox).await
    }

    /// Whether the store still has the response. If so, it counts as recently used.
    pub fn has_recording(&self, recording: &Recording) -> bool {
        self.store.open_response(recording).is_ok()
    }
}

/// Whether the built-in policy `denylist` denies the name `host`.
pub fn is_denylisted(host: &str) -> bool {
    let denylist = Policy::resolve(&PolicyChoice::Named("denylist".to_owned()));
    let denylist = denylist.expect("the built-in policies are valid");
    host.parse().is_ok_and(|destination| denylist.denial(&destination).is_some())
}
