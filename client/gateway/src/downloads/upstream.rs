//! Requests to the real servers. The daemon opens each connection, so its address rules and its
//! proxy apply. Certificates are verified against the host's roots.

use std::error::Error;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use cordon_api::{Client, ErrorKind};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use reqwest::Url;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;

use super::DownloadError;
use super::connector::TunnelConnector;
use super::request::ProxyRequest;
use crate::http::format_root_cause;
use crate::tls::create_crypto_provider;

const READ_TIMEOUT: Duration = Duration::from_secs(120);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 10;
/// These describe the connection or the moment, or would make clients' later requests differ from
/// the recorded ones. `x-xet-hash` switches a client to a protocol with servers of its own.
const DROPPED_HEADERS: [&str; 11] = [
    "age",
    "alt-svc",
    "connection",
    "date",
    "keep-alive",
    "set-cookie",
    "strict-transport-security",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-xet-hash",
];

type HttpClient = legacy::Client<HttpsConnector<TunnelConnector>, Full<Bytes>>;
pub type BodyStream = BoxStream<'static, io::Result<Bytes>>;

/// A response's extension with the URL that it came from, after any redirects.
#[derive(Clone)]
pub struct FinalUrl(pub Uri);

pub struct Upstream {
    daemon: Client,
    extra_roots: String,
    http_client: OnceLock<HttpClient>,
}

impl Upstream {
    pub fn new(daemon: Client, extra_roots: String) -> Self {
        Self { daemon, extra_roots, http_client: OnceLock::new() }
    }

    /// Sends `request`, and follows each redirect whose target `should_follow` accepts. The `x-`
    /// headers of those redirects are kept, since model hubs put a file's metadata there.
    pub async fn fetch(
        &self,
        mut request: ProxyRequest,
        should_follow: impl Fn(&Uri) -> bool,
    ) -> Result<Response<BodyStream>, DownloadError> {
        let mut redirect_headers = HeaderMap::new();
        for redirect_count in 0..=MAX_REDIRECTS {
            let mut response = self.send_request(&request).await?;
            let target = resolve_redirect(&request.url, &response);
            // After the first, the client would resolve a relative target against the wrong URL.
            let Some(target) = target.filter(|target| redirect_count > 0 || should_follow(target))
            else {
                let headers = response.headers_mut();
                headers.extend(redirect_headers);
                for name in DROPPED_HEADERS {
                    headers.remove(name);
                }
                response.extensions_mut().insert(FinalUrl(request.url));
                return Ok(response.map(stream_body));
            };
            for (name, value) in response.headers() {
                if name.as_str().starts_with("x-") {
                    redirect_headers.insert(name, value.clone());
                }
            }
            apply_redirect(&mut request, response.status(), target);
        }
        Err(DownloadError::Failed(format!("the upstream redirected over {MAX_REDIRECTS} times")))
    }

    async fn send_request(
        &self,
        request: &ProxyRequest,
    ) -> Result<Response<Incoming>, DownloadError> {
        let mut outgoing = Request::new(Full::new(request.body.clone()));
        *outgoing.method_mut() = request.method.clone();
        *outgoing.uri_mut() = request.url.clone();
        *outgoing.headers_mut() = request.headers.clone();
        outgoing
            .headers_mut()
            .insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let http_client = self.http_client.get_or_init(|| self.create_http_client());
        let response = timeout(READ_TIMEOUT, http_client.request(outgoing)).await;
        let response = response.map_err(|_| DownloadError::Failed(format_timeout()))?;
        response.map_err(|error| classify_error(&error))
    }

    fn create_http_client(&self) -> HttpClient {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let extra_roots = CertificateDer::pem_slice_iter(self.extra_roots.as_bytes());
        roots.add_parsable_certificates(extra_roots.flatten());
        let config = ClientConfig::builder_with_provider(Arc::new(create_crypto_provider()))
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnector::from((TunnelConnector(self.daemon.clone()), config));
        legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector)
    }
}

/// Whether a later identical request may well get another status.
pub fn is_transient_failure(status: StatusCode) -> bool {
    status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

fn resolve_redirect(url: &Uri, response: &Response<Incoming>) -> Option<Uri> {
    let location = response.headers().get(header::LOCATION)?;
    let location = str::from_utf8(location.as_bytes()).ok()?;
    let mut target = Url::parse(&url.to_string()).ok()?.join(location).ok()?;
    target.set_fragment(None);
    let is_http = matches!(target.scheme(), "http" | "https");
    target.as_str().parse().ok().filter(|_| is_http && response.status().is_redirection())
}

fn apply_redirect(request: &mut ProxyRequest, status: StatusCode, target: Uri) {
    if (target.scheme(), target.authority()) != (request.url.scheme(), request.url.authority()) {
        request.headers.remove(header::AUTHORIZATION);
    }
    if status == StatusCode::SEE_OTHER && request.method != Method::HEAD {
        request.method = Method::GET;
        request.body = Bytes::new();
    }
    request.url = target;
}

fn stream_body(body: Incoming) -> BodyStream {
    let chunks = stream::try_unfold(body.into_data_stream(), async |mut chunks| {
        let chunk = timeout(READ_TIMEOUT, chunks.try_next()).await;
        let chunk = chunk.map_err(|_| io::Error::other(format_timeout()))?.map_err(|error| {
            io::Error::other(format!("the response is truncated: {}", format_root_cause(&error)))
        })?;
        Ok(chunk.map(|chunk| (chunk, chunks)))
    });
    chunks.boxed()
}

fn format_timeout() -> String {
    format!("the upstream sent nothing for {} s", READ_TIMEOUT.as_secs())
}

fn classify_error(error: &legacy::Error) -> DownloadError {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref::<cordon_api::Error>()) {
        Some(error) if error.kind == ErrorKind::PermissionDenied => {
            DownloadError::Refused(error.to_string())
        }
        _ => DownloadError::Failed(format!("the request failed: {}", format_root_cause(error))),
    }
}
