//! Accepts intercepted connections, routes their requests by the sandbox's access, and logs them.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use cordon_api::policy::{Host, INTERCEPT_SERVICE};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use super::forward::{RepositoryForwarder, relay_response};
use super::recording::RecordingIndex;
use super::request::{ProxyRequest, format_url};
use super::{Access, DownloadError, DownloadOutcome, DownloadProxy, DownloadRequest, Recording};
use crate::server::{Connection, Handler, Records, Stream, serve_http};
use crate::tls::CertificateAuthority;

const TLS_HANDSHAKE_RECORD: u8 = 22;
/// A client that is silent for this long expects the server to speak first, as in SMTP.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct DownloadHandler {
    proxy: DownloadProxy,
    /// `None` under [`Access::Record`].
    restrictions: Option<Restrictions>,
    /// The hosts that have been sent an HTTP request.
    http_hosts: Mutex<HashSet<Host>>,
}

struct Restrictions {
    recordings: RecordingIndex,
    repositories: RepositoryForwarder,
}

impl DownloadHandler {
    pub fn new(proxy: DownloadProxy, access: Access) -> Self {
        let restrictions = match access {
            Access::Record => None,
            Access::Restricted { recordings, repositories } => Some(Restrictions {
                recordings: RecordingIndex::new(recordings),
                repositories: RepositoryForwarder::new(repositories),
            }),
        };
        Self { proxy, restrictions, http_hosts: Mutex::default() }
    }

    async fn route_request(
        &self,
        request: ProxyRequest,
        logger: &RequestLogger,
    ) -> Result<Response, DownloadError> {
        let upstream = &self.proxy.upstream;
        match &self.restrictions {
            None if request.is_download() => self.proxy.record_download(request, logger).await,
            None => Ok(relay_response(upstream.fetch(request, |_| false).await?, logger)),
            Some(restrictions) => match restrictions
                .recordings
                .find_recording(&request.compute_key())
            {
                Some(recording) => self.proxy.replay_recording(&request, recording, logger),
                None => restrictions.repositories.forward_request(upstream, request, logger).await,
            },
        }
    }

    fn lock_http_hosts(&self) -> MutexGuard<'_, HashSet<Host>> {
        self.http_hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Handler for DownloadHandler {
    type Record = DownloadRequest;
    const SERVICE: &str = INTERCEPT_SERVICE;
    const MAX_CONNECTIONS: usize = 128;
    const MAX_RECORDED_BYTES: usize = 64 << 20;

    async fn serve_connection(
        &self,
        mut connection: Connection,
        stream: impl Stream,
        records: &Records<DownloadRequest>,
    ) {
        let Some(destination) = connection.destination.clone() else { return };
        let host = destination.host.to_string();
        let logger = RequestLogger { records: records.clone(), host: host.clone(), url: None };
        let log_no_request = || {
            // Clients open spare connections to the hosts that they download from.
            if !self.lock_http_hosts().contains(&destination.host) {
                let reason = format!("the connection to {destination} carried no HTTP request");
                logger.log_error(DownloadError::Refused(reason));
            }
        };
        let mut stream = BufReader::new(stream);
        connection.is_tls = match timeout(FIRST_BYTE_TIMEOUT, stream.fill_buf()).await {
            Ok(Ok([first_byte, ..])) => *first_byte == TLS_HANDSHAKE_RECORD,
            _ => return log_no_request(),
        };
        if !connection.is_tls {
            return serve_http(self, &connection, stream, records, log_no_request).await;
        }
        let handshake = match CertificateAuthority::get_instance() {
            Ok(authority) => authority.accept_tls(&host, stream).await,
            Err(error) => Err(std::io::Error::other(error)),
        };
        match handshake {
            Ok(stream) => {
                connection.server_name = stream.get_ref().1.server_name().map(str::to_owned);
                serve_http(self, &connection, stream, records, log_no_request).await;
            }
            Err(error) => logger.log_error(DownloadError::Failed(format!(
                "the client's TLS handshake with the proxy for {destination} failed: {error}"
            ))),
        }
    }

    async fn handle(
        &self,
        connection: &Connection,
        request: Request<Incoming>,
        records: &Records<DownloadRequest>,
    ) -> Response {
        let destination = connection.destination.as_ref().expect("checked for each connection");
        self.lock_http_hosts().insert(destination.host.clone());
        let url = format_url(destination, connection.is_tls, request.uri());
        let logger = RequestLogger {
            records: records.clone(),
            host: destination.host.to_string(),
            url: Some(url.clone()),
        };
        let response = match ProxyRequest::read(connection, &url, request).await {
            Ok(request) => self.route_request(request, &logger).await,
            Err(error) => Err(error),
        };
        response.unwrap_or_else(|error| {
            let response = error.to_response();
            logger.log_error(error);
            response
        })
    }
}

impl DownloadError {
    pub(super) fn to_response(&self) -> Response {
        let (status, reason) = match self {
            Self::Refused(reason) => (StatusCode::FORBIDDEN, reason),
            Self::Failed(reason) => (StatusCode::BAD_GATEWAY, reason),
        };
        (status, format!("Cordon's download proxy: {reason}.\n")).into_response()
    }
}

/// Adds the outcome of one request to the gateway's records.
#[derive(Clone)]
pub struct RequestLogger {
    records: Records<DownloadRequest>,
    host: String,
    url: Option<String>,
}

impl RequestLogger {
    pub fn log_outcome(&self, outcome: DownloadOutcome) {
        self.push_record(outcome, None, None);
    }

    pub fn log_recording(&self, outcome: DownloadOutcome, recording: Recording) {
        self.push_record(outcome, None, Some(recording));
    }

    pub(super) fn log_error(&self, error: DownloadError) {
        let (outcome, reason) = match error {
            DownloadError::Refused(reason) => (DownloadOutcome::Refused, reason),
            DownloadError::Failed(reason) => (DownloadOutcome::Failed, reason),
        };
        self.push_record(outcome, Some(reason), None);
    }

    fn push_record(
        &self,
        outcome: DownloadOutcome,
        reason: Option<String>,
        recording: Option<Recording>,
    ) {
        if self.records.get_size_bytes() >= DownloadHandler::MAX_RECORDED_BYTES {
            return;
        }
        // The reason or the recording repeats the URL.
        let heap_bytes = self.host.len() + 2 * self.url.as_ref().map_or(0, String::len);
        let record = DownloadRequest {
            host: self.host.clone(),
            url: self.url.clone(),
            outcome,
            reason,
            recording,
        };
        self.records.push(record, heap_bytes);
    }
}
