//! Serves a download from the store, after fetching it if the store lacks it.

use std::io;
use std::time::Duration;

use axum::response::Response;
use futures::TryStreamExt;
use hyper::{Method, StatusCode, Uri, header};
use tokio::sync::watch;

use super::handler::RequestLogger;
use super::recording::RequestKey;
use super::request::ProxyRequest;
use super::response::{Progress, serve_complete, serve_in_progress};
use super::store::{LockedEntry, ResponseWriter};
use super::upstream::{BodyStream, FinalUrl, is_transient_failure};
use super::{DownloadError, DownloadOutcome, DownloadProxy, Recording, forward};

/// A body that takes longer is streamed while it is recorded, since clients have read timeouts.
const MAX_BUFFERING_TIME: Duration = Duration::from_secs(2);

impl DownloadProxy {
    pub(super) fn replay_recording(
        &self,
        request: &ProxyRequest,
        recording: &Recording,
        logger: &RequestLogger,
    ) -> Result<Response, DownloadError> {
        let stored = self.store.open_response(recording).map_err(convert_store_error)?;
        let response = serve_complete(request, stored).map_err(convert_store_error)?;
        logger.log_recording(DownloadOutcome::Replayed, recording.clone());
        Ok(response)
    }

    pub(super) async fn record_download(
        &self,
        request: ProxyRequest,
        logger: &RequestLogger,
    ) -> Result<Response, DownloadError> {
        let key = request.compute_key();
        let mut entry = self.store.lock_entry(&key).await.map_err(convert_store_error)?;
        if let Some(recording) = entry.read_recording()
            && let Ok(response) = self.replay_recording(&request, &recording, logger)
        {
            return Ok(response);
        }

        let mut whole_request = request.clone();
        whole_request.headers.remove(header::RANGE);
        whole_request.headers.remove(header::IF_RANGE);
        let should_follow = |target: &Uri| may_expire(&request.url, target);
        let response = self.upstream.fetch(whole_request, should_follow).await?;
        if is_transient_failure(response.status()) {
            return Ok(forward::relay_response(response, logger));
        }
        let writer = self.store.create_response(response.status(), response.headers());
        let writer = writer.map_err(convert_store_error)?;
        let stored = writer.open_response().map_err(convert_store_error)?;
        let entry = is_reusable(response.status()).then_some(entry);
        let final_host = response.extensions().get().and_then(|FinalUrl(url)| url.host());
        let redirect_host =
            final_host.filter(|_| final_host != request.url.host()).map(str::to_owned);
        let transfer = Transfer { key, redirect_host, body: response.into_body(), writer, entry };
        let (sender, mut progress) = watch::channel(Progress::Partial { readable_bytes: 0 });
        // The transfer outlives a client that stops reading, which will do so again in a replay.
        let task = tokio::spawn(transfer.run(sender, logger.clone()));
        if request.method == Method::HEAD || request.headers.contains_key(header::RANGE) {
            task.await.ok();
        } else {
            tokio::time::timeout(MAX_BUFFERING_TIME, task).await.ok();
        }

        let current_progress = progress.borrow_and_update().clone();
        let response = match current_progress {
            Progress::Complete => serve_complete(&request, stored),
            Progress::Partial { .. } => serve_in_progress(stored, progress),
            Progress::Failed { reason } => {
                return Ok(DownloadError::Failed(reason).to_response());
            }
        };
        response.map_err(convert_store_error)
    }
}

/// Whether a redirect's `target` may be a signed URL. The proxy follows such a redirect itself and
/// stores the final response under `url`, so that no recording depends on a signature.
fn may_expire(url: &Uri, target: &Uri) -> bool {
    target.query().is_some() && target.query() != url.query()
}

/// Whether another task may be given this response. A 401 or a 403 often means an expired token or
/// a rate limit, so it is replayed only to the task that recorded it.
fn is_reusable(status: StatusCode) -> bool {
    !status.is_client_error() || matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
}

fn convert_store_error(error: io::Error) -> DownloadError {
    DownloadError::Failed(format!("cannot use the response store: {error}"))
}

/// A response body on its way to the store.
struct Transfer {
    key: RequestKey,
    redirect_host: Option<String>,
    body: BodyStream,
    writer: ResponseWriter,
    /// `None` if the response is not to be indexed.
    entry: Option<LockedEntry>,
}

impl Transfer {
    async fn run(self, progress: watch::Sender<Progress>, logger: RequestLogger) {
        let final_progress = match self.store_body(&progress).await {
            Ok(recording) => {
                logger.log_recording(DownloadOutcome::Recorded, recording);
                Progress::Complete
            }
            Err(error) => {
                let reason = format!("cannot record the response: {error}");
                logger.log_error(DownloadError::Failed(reason.clone()));
                Progress::Failed { reason }
            }
        };
        progress.send_replace(final_progress);
    }

    async fn store_body(mut self, progress: &watch::Sender<Progress>) -> io::Result<Recording> {
        let mut written_bytes = 0;
        while let Some(chunk) = self.body.try_next().await? {
            self.writer.append_bytes(&chunk)?;
            written_bytes += chunk.len() as u64;
            // The last byte is withheld, so that a client finishes only after its request is logged.
            let readable_bytes = written_bytes.saturating_sub(1);
            progress.send_replace(Progress::Partial { readable_bytes });
        }
        // The commit waits for the disk.
        let commit = tokio::task::spawn_blocking(move || {
            let response = self.writer.commit()?;
            let recording =
                Recording { request: self.key, response, redirect_host: self.redirect_host };
            if let Some(entry) = self.entry {
                entry.write_recording(recording.clone())?;
            }
            Ok(recording)
        });
        commit.await?
    }
}
