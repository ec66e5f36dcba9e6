//! Forwards requests without storing their responses.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hyper::{Method, Uri, header};
use serde_json::Value;

use super::handler::RequestLogger;
use super::request::ProxyRequest;
use super::upstream::{BodyStream, Upstream, is_transient_failure};
use super::{DownloadError, DownloadOutcome, Repository};

const MAX_LFS_BATCH_MEBIBYTES: usize = 4;
const MAX_LFS_URLS: usize = 16_384;

/// Read-only access to some repositories.
pub struct RepositoryForwarder {
    repositories: Vec<Repository>,
    /// The object URLs that the repositories' Git LFS servers have returned.
    lfs_urls: Mutex<HashSet<Uri>>,
}

impl RepositoryForwarder {
    pub fn new(repositories: Vec<Repository>) -> Self {
        Self { repositories, lfs_urls: Mutex::default() }
    }

    pub async fn forward_request(
        &self,
        upstream: &Upstream,
        request: ProxyRequest,
        logger: &RequestLogger,
    ) -> Result<Response, DownloadError> {
        let is_lfs_object =
            request.method == Method::GET && self.lock_urls().contains(&request.url);
        if !is_lfs_object {
            self.check_request(&request)?;
        }
        let is_lfs_batch = is_lfs_download_batch(&request);
        // The client could not follow a redirect that leaves the repositories.
        let mut response = upstream.fetch(request, |target| !self.contains_url(target)).await?;
        if is_lfs_batch {
            let batch = read_lfs_batch(response.body_mut()).await?;
            self.allow_lfs_urls(&batch);
            *response.body_mut() = stream::iter([Ok(batch)]).boxed();
        }
        Ok(relay_response(response, logger))
    }

    fn contains_url(&self, url: &Uri) -> bool {
        Repository::locate_url(url).is_some_and(|located| self.repositories.contains(&located))
    }

    fn check_request(&self, request: &ProxyRequest) -> Result<(), DownloadError> {
        if !self.contains_url(&request.url) {
            let mut reason = format!("{} is not among this task's downloads", request.url);
            if !self.repositories.is_empty() {
                let names = Vec::from_iter(self.repositories.iter().map(Repository::to_string));
                reason += &format!(", nor a plain path within {}", names.join(" or "));
            }
            return Err(DownloadError::Refused(reason));
        }
        if !is_read_only(request) {
            let reason = format!("{} {} is not read-only", request.method, request.url);
            return Err(DownloadError::Refused(reason));
        }
        Ok(())
    }

    fn allow_lfs_urls(&self, batch: &[u8]) {
        let batch: Value = serde_json::from_slice(batch).unwrap_or_default();
        let objects = batch["objects"].as_array().into_iter().flatten();
        let links = objects.filter_map(|object| object["actions"]["download"]["href"].as_str());
        let mut urls = self.lock_urls();
        if urls.len() > MAX_LFS_URLS {
            urls.clear();
        }
        urls.extend(links.filter_map(|link| link.parse::<Uri>().ok()));
    }

    fn lock_urls(&self) -> MutexGuard<'_, HashSet<Uri>> {
        self.lfs_urls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Logs `response`, and passes it to the client.
pub fn relay_response(response: hyper::Response<BodyStream>, logger: &RequestLogger) -> Response {
    let status = response.status();
    if is_transient_failure(status) {
        logger.log_error(DownloadError::Failed(format!("the upstream's status is {status}")));
    } else {
        logger.log_outcome(DownloadOutcome::Forwarded);
    }
    let logger = logger.clone();
    let log_error = move |error: &std::io::Error| {
        logger.log_error(DownloadError::Failed(error.to_string()));
    };
    response.map(|body| Body::from_stream(body.inspect_err(log_error)))
}

fn is_read_only(request: &ProxyRequest) -> bool {
    let is_push_discovery = request.url.query().is_some_and(|query| query.contains("receive-pack"));
    // A model hub takes the list of paths to describe in a POST.
    let is_paths_query = request.method == Method::POST
        && request.url.path().starts_with("/api/")
        && request.url.path().rsplit('/').nth(1) == Some("paths-info");
    request.is_download() && !is_push_discovery || is_paths_query || is_lfs_download_batch(request)
}

fn is_lfs_download_batch(request: &ProxyRequest) -> bool {
    request.method == Method::POST
        && request.url.path().ends_with("/info/lfs/objects/batch")
        && !request.headers.contains_key(header::CONTENT_ENCODING)
        && serde_json::from_slice::<Value>(&request.body)
            .is_ok_and(|batch| batch["operation"] == "download")
}

async fn read_lfs_batch(body: &mut BodyStream) -> Result<Bytes, DownloadError> {
    let mut batch = Vec::new();
    while let Some(chunk) = body.next().await {
        batch.extend(chunk.map_err(|error| DownloadError::Failed(error.to_string()))?);
        if batch.len() > MAX_LFS_BATCH_MEBIBYTES << 20 {
            let reason = format!("the LFS batch response is over {MAX_LFS_BATCH_MEBIBYTES} MiB");
            return Err(DownloadError::Failed(reason));
        }
    }
    Ok(batch.into())
}
