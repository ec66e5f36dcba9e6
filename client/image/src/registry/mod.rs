//! Pulls images from registries that speak OCI's distribution protocol.
//!
//! `oci-client` will not do for a run of many hours: it hides `Retry-After`, takes no identity
//! token, and does not renew a token that the registry has refused.

mod auth;
mod credentials;
mod endpoint;

use std::io::{self, BufRead};
use std::sync::Arc;

use cordon_api::{Digest, Error, ErrorKind, ImageInfo, Result};
use cordon_tree::invalid;
use oci_spec::distribution::Reference;
use reqwest::{Method, Response};

use self::endpoint::{Endpoint, Query};
use crate::blob::{Blob, Place};
use crate::http::{self, Failure};
use crate::layer::Content;
use crate::oci::{self, Role};
use crate::plan::{Plan, parse_digest};
use crate::progress::{Event, Watcher};
use crate::settings::OFFLINE_VARIABLE;
use crate::{Images, Settings, blocking, failed, pipe};

impl Images {
    /// Gets the image that the name has now in its registry, less the layers that the daemon has.
    pub async fn pull(&self, name: &str) -> Result<ImageInfo> {
        (self.watcher)(Event::Pulling { image: name });
        let plan = self.in_registry(name, Repository::plan).await?;
        let installed = self.install(vec![(name.to_owned(), plan)], &format!("pull {name}")).await;
        Ok(installed.map_err(as_missing_image)?.remove(0))
    }

    /// Fails as [`ensure`](Self::ensure) would for an image that cannot be had, and downloads
    /// nothing. Registries do not count this against their limits on pulls.
    pub async fn probe(&self, name: &str) -> Result<()> {
        if self.client.find_image(name).await?.is_some() {
            return Ok(());
        }
        let ask = |repository: Arc<Repository>| {
            Remote { method: Method::HEAD, ..repository.manifest() }.open().fill_buf().map(drop)
        };
        self.in_registry(name, ask).await
    }

    /// The digest and the compressed size of each blob that [`ensure`](Self::ensure) would fetch.
    pub async fn missing_blobs(&self, name: &str) -> Result<Vec<(Digest, u64)>> {
        let mut missing = Vec::new();
        if self.client.find_image(name).await?.is_some() {
            return Ok(missing);
        }
        for layer in self.in_registry(name, Repository::plan).await?.layers {
            if let (Content::Tar(Blob { place: Place::Remote(remote), .. }), Some(diff_id)) =
                (layer.content, layer.diff_id)
                && self.client.layer(diff_id).await?.is_none()
            {
                missing.extend(remote.expected);
            }
        }
        Ok(missing)
    }

    async fn in_registry<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(Arc<Repository>) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reference, settings, watcher) =
            (parse_name(name)?, self.settings.clone(), self.watcher.clone());
        let done = blocking(move || work(Repository::new(reference, &settings, watcher)?)).await;
        done.map_err(|error| as_missing_image(failed(format_args!("pull {name}"), &error)))
    }
}

fn as_missing_image(error: Error) -> Error {
    match error.kind {
        ErrorKind::FileNotFound => Error { kind: ErrorKind::ImageNotFound, ..error },
        _ => error,
    }
}

pub fn parse_name(name: &str) -> Result<Reference> {
    name.parse().map_err(|error| {
        let shape = "[REGISTRY/]NAME[:TAG][@DIGEST], with the name in lower case";
        Error::new(
            ErrorKind::BadRequest,
            format!("{name:?} names no image ({error}); write {shape}"),
        )
    })
}

/// The places that have an image: its mirrors, and last its own registry.
struct Repository {
    reference: Reference,
    endpoints: Vec<Endpoint>,
    watcher: Watcher,
}

impl Repository {
    fn new(reference: Reference, settings: &Settings, watcher: Watcher) -> io::Result<Arc<Self>> {
        let endpoints = endpoint::all_for(&reference, settings)?;
        if endpoints.is_empty() {
            let cause = format!(
                "the daemon has no image of that name, and {OFFLINE_VARIABLE} or `offline` is set; use `cordon image import`"
            );
            return Err(io::Error::new(io::ErrorKind::NotFound, cause));
        }
        Ok(Arc::new(Self { reference, endpoints, watcher }))
    }

    fn remote(self: &Arc<Self>, path: String, expected: Option<(Digest, u64)>) -> Remote {
        Remote { repository: self.clone(), method: Method::GET, path, expected }
    }

    /// A digest wins over a tag.
    fn manifest(self: &Arc<Self>) -> Remote {
        let version = self.reference.digest().or(self.reference.tag()).unwrap_or_default();
        self.remote(format!("manifests/{version}"), None)
    }

    fn plan(self: Arc<Self>) -> io::Result<Plan> {
        let digest = self.reference.digest().map(parse_digest).transpose()?;
        let top =
            Blob { name: "its manifest".into(), place: Place::Remote(self.manifest()), digest };
        oci::plan(top, |part, role| {
            let digest = parse_digest(part.digest().as_ref())?;
            let place = Place::Remote(match role {
                Role::Manifest => self.remote(format!("manifests/{digest}"), None),
                Role::Content => {
                    self.remote(format!("blobs/{digest}"), Some((digest, part.size())))
                }
            });
            Ok(Blob { name: format!("{digest:.19}"), place, digest: Some(digest) })
        })
    }

    /// Asks each place in turn. If all fail, another round is worth it if it is for any of them.
    async fn ask(&self, query: Query) -> Result<Response, Failure> {
        let (mut causes, mut kind, mut retry_after) = (Vec::new(), io::ErrorKind::Other, None);
        for endpoint in &self.endpoints {
            let failure = match endpoint.ask(&query).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            causes.push(failure.error.to_string());
            (kind, retry_after) = (failure.error.kind(), retry_after.max(failure.retry_after));
        }
        Err(Failure { retry_after, ..io::Error::new(kind, causes.join("; ")).into() })
    }
}

/// A manifest or a blob in a registry.
#[derive(Clone)]
pub struct Remote {
    repository: Arc<Repository>,
    method: Method,
    path: String,
    /// A blob's digest and size.
    expected: Option<(Digest, u64)>,
}

impl Remote {
    pub fn open(&self) -> pipe::Reader {
        let Self { repository, method, path, expected } = self.clone();
        pipe::from_task(|output| async move {
            let on_progress = |bytes| {
                let Some((blob, total_bytes)) = expected else { return Ok(()) };
                if bytes > total_bytes {
                    return Err(invalid("it is larger than its manifest says"));
                }
                (repository.watcher)(Event::Received { blob, bytes, total_bytes });
                Ok(())
            };
            let request = |offset| {
                repository.ask(Query { method: method.clone(), path: path.clone(), offset })
            };
            http::download(request, on_progress, output, &repository.watcher).await
        })
    }
}
