//! The package gate: lets a sandbox install dependencies, but not a later state of its own project.
//!
//! It forwards no request as it came. Each is parsed into a package and a file, judged, and then
//! asked of the upstream in the gate's own words.

mod apt;
mod cache;
mod cargo;
mod configure;
mod go;
mod index;
mod npm;
mod pins;
mod project;
mod pypi;
mod registries;
mod release;
mod tunnel;
mod upstream;

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use cordon_api::policy::SERVICE_DOMAIN;
use cordon_api::{Result, Sandbox, SandboxId};
use hyper::body::Incoming;
use hyper::header::{HOST, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio::io::BufReader;

use self::cache::Download;
pub use self::configure::{ENVIRONMENT, configure, is_named_by};
pub use self::project::Project;
pub use self::registries::{CONFIG_VARIABLE, Registries, Settings};
pub use self::release::Release;
use crate::server::{Connection, Handler, Records, Stream, serve_http};
use crate::{Gateway, now};

const MAX_PATH_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Registry {
    Pypi,
    Npm,
    Cargo,
    Go,
    Apt,
}

/// One request to the gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub sandbox: SandboxId,
    /// Seconds since the Unix epoch.
    pub at: u64,
    pub registry: Option<Registry>,
    pub path: String,
    pub package: Option<String>,
    pub outcome: Outcome,
    /// Why it was refused or failed, or what a listing left out.
    pub reason: Option<String>,
    /// The release that a requested file belongs to. `None` for listings and for apt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// When that file was published, in seconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// An index was served.
    Listed,
    Downloaded,
    /// A file was served from the cache.
    Cached,
    Refused,
    /// There is no such package or file.
    Missing,
    /// The upstream or the cache failed.
    Failed,
}

/// Why a request gets no content.
#[derive(Clone, Debug)]
struct Miss(Outcome, String);

impl Miss {
    fn refused(reason: impl Into<String>) -> Self {
        Self(Outcome::Refused, reason.into())
    }

    fn failed(reason: impl Into<String>) -> Self {
        Self(Outcome::Failed, reason.into())
    }

    fn unknown_route() -> Self {
        Self::refused("the gate serves only packages and their indexes")
    }

    fn own_package(package: &str) -> Self {
        Self::refused(format!("{package} is the task's own project"))
    }
}

/// Serves `packages.cordon.internal` to the sandbox and to the forks that are made of it from now
/// on. [`configure`] points the package managers there.
pub async fn serve(
    sandbox: &Sandbox,
    registries: &Registries,
    project: &Project,
) -> Result<Gateway<Request>> {
    let gate = Gate { registries: registries.clone(), project: Arc::new(project.clone()) };
    Gateway::open(sandbox, gate).await
}

struct Gate {
    registries: Registries,
    project: Arc<Project>,
}

impl Handler for Gate {
    type Record = Request;
    const SERVICE: &str = "packages";
    const MAX_CONNECTIONS: usize = 128;
    const MAX_RECORDED_BYTES: usize = 64 << 20;

    async fn serve_connection(
        &self,
        connection: Connection,
        stream: impl Stream,
        records: &Records<Request>,
    ) {
        let mut stream = BufReader::new(stream);
        match tunnel::read_connect_request(&mut stream).await {
            Ok(None) => serve_http(self, &connection, stream, records, || {}).await,
            Ok(Some(host)) if let Ok(stream) = tunnel::accept_tunnel(&host, &mut stream).await => {
                serve_http(self, &connection, stream, records, || {}).await;
            }
            _ => {}
        }
    }

    async fn handle(
        &self,
        connection: &Connection,
        request: hyper::Request<Incoming>,
        records: &Records<Request>,
    ) -> Response {
        let (head, _) = request.into_parts();
        let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let registry = if tunnel::is_cargo_proxy(connection) {
            Some(Registry::Cargo)
        } else {
            registry_at(host, head.uri.authority().is_some())
        };
        let record = Request {
            sandbox: connection.sandbox,
            at: now(),
            registry,
            path: format!("{:.MAX_PATH_BYTES$}", head.uri.path()),
            package: None,
            outcome: Outcome::Listed,
            reason: None,
            release: None,
            published: None,
        };
        let mut visit =
            Visit { registries: &self.registries, project: &self.project, records, record };

        let served = visit.serve(&head, host).await;
        let response = served.unwrap_or_else(|Miss(outcome, reason)| {
            let status = match outcome {
                Outcome::Failed => StatusCode::BAD_GATEWAY,
                // go tries each prefix of an import path, and stops at any other status.
                Outcome::Refused if registry != Some(Registry::Go) => StatusCode::FORBIDDEN,
                _ => StatusCode::NOT_FOUND,
            };
            let text = format!("Cordon's package gate: {reason}.\n");
            (visit.record.outcome, visit.record.reason) = (outcome, Some(reason));
            (status, text).into_response()
        });
        file(records, visit.record);
        response
    }
}

fn file(records: &Records<Request>, record: Request) {
    let bytes = 2 * record.path.len() + record.reason.as_ref().map_or(0, String::len);
    records.push(record, bytes);
}

/// Each registry has a name below the gate's, but for apt, which uses the gate as its proxy.
fn registry_at(host: &str, is_to_proxy: bool) -> Option<Registry> {
    match host.strip_suffix(SERVICE_DOMAIN) {
        Some("pypi.packages.") => Some(Registry::Pypi),
        Some("npm.packages.") => Some(Registry::Npm),
        Some("cargo.packages.") => Some(Registry::Cargo),
        Some("go.packages.") => Some(Registry::Go),
        _ => is_to_proxy.then_some(Registry::Apt),
    }
}

/// A request in progress.
struct Visit<'a> {
    registries: &'a Registries,
    project: &'a Project,
    records: &'a Records<Request>,
    record: Request,
}

impl Visit<'_> {
    async fn serve(&mut self, head: &Parts, host: &str) -> Result<Response, Miss> {
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        let segments = segments_of(head.uri.path()).filter(|_| is_read);
        let segments = segments.ok_or_else(Miss::unknown_route)?;
        let segments = Vec::from_iter(segments.iter().map(String::as_str));
        match self.record.registry.ok_or_else(Miss::unknown_route)? {
            Registry::Pypi => self.serve_indexed(&pypi::Pypi, &segments).await,
            Registry::Npm => self.serve_indexed(&npm::Npm, &segments).await,
            Registry::Cargo => {
                let conditions = [IF_NONE_MATCH, IF_MODIFIED_SINCE];
                let is_conditional = conditions.iter().any(|name| head.headers.contains_key(name));
                self.serve_cargo(&segments, is_conditional).await
            }
            Registry::Go => self.serve_go(&segments).await,
            Registry::Apt => self.serve_apt(host, &segments).await,
        }
    }

    async fn download(&mut self, download: Download) -> Result<Response, Miss> {
        let cache = self.registries.cache();
        if let Some(response) = download.find_cached(cache) {
            self.record.outcome = Outcome::Cached;
            return Ok(response);
        }
        self.record.outcome = Outcome::Downloaded;
        let response = self.registries.get(download.url.clone(), "*/*").await?;
        let (records, record) = (self.records.clone(), self.record.clone());
        let on_failure = move |reason| {
            file(
                &records,
                Request { outcome: Outcome::Failed, reason: Some(reason), ..record.clone() },
            );
        };
        download.stream_and_cache(cache, response, on_failure)
    }
}

fn segments_of(path: &str) -> Option<Vec<String>> {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let segments = decoded.trim_matches('/').split('/');
    let segments = segments.map(|segment| is_plain(segment).then(|| segment.to_owned()));
    segments.collect::<Option<_>>().filter(|_| path.len() <= MAX_PATH_BYTES)
}

/// Whether a segment of a path means the same to every server, and cannot lead out of its place.
fn is_plain(segment: &str) -> bool {
    !segment.bytes().all(|byte| byte == b'.')
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~+@!:".contains(&byte))
}
