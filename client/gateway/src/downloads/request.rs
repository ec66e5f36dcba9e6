//! A sandbox's request, checked and reduced to what the upstream receives.

use bytes::Bytes;
use cordon_api::Digest;
use cordon_api::policy::{Destination, Host};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName};
use hyper::{Method, Request, Uri};
use sha2::{Digest as _, Sha256};

use super::DownloadError;
use super::recording::RequestKey;
use crate::server::Connection;

const MAX_BODY_MEBIBYTES: usize = 4;
const MAX_URL_BYTES: usize = 8192;
const GIT_PROTOCOL: HeaderName = HeaderName::from_static("git-protocol");
/// The headers that [`RequestKey::variant`] covers.
const VARIANT_HEADERS: [HeaderName; 3] =
    [header::AUTHORIZATION, header::CONTENT_ENCODING, GIT_PROTOCOL];
/// Only these and [`VARIANT_HEADERS`] are kept. Some others can override the method or the path,
/// and without `Accept-Encoding` one stored response serves every client.
const OTHER_HEADERS: [HeaderName; 5] =
    [header::ACCEPT, header::CONTENT_TYPE, header::IF_RANGE, header::RANGE, header::USER_AGENT];

#[derive(Clone)]
pub struct ProxyRequest {
    pub method: Method,
    /// Absolute, and without a default port.
    pub url: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl ProxyRequest {
    /// Reads `request`, whose URL is `url`. Refuses it if it names any other host.
    pub async fn read(
        connection: &Connection,
        url: &str,
        request: Request<Incoming>,
    ) -> Result<Self, DownloadError> {
        let (head, body) = request.into_parts();
        let url = url.parse::<Uri>().ok().filter(|_| url.len() <= MAX_URL_BYTES);
        let url = url.filter(|_| head.uri.path().starts_with('/')).ok_or_else(|| {
            DownloadError::Refused(format!("the URL is invalid or over {MAX_URL_BYTES} bytes"))
        })?;
        let host_headers = head.headers.get_all(header::HOST).into_iter();
        let host_headers = host_headers.map(|value| value.to_str().unwrap_or_default());
        let other_names = connection.server_name.as_deref().into_iter().chain(head.uri.host());
        for name in host_headers.chain(other_names) {
            check_host(url.host().unwrap_or_default(), name)?;
        }
        let body = Limited::new(body, MAX_BODY_MEBIBYTES << 20).collect().await.map_err(|_| {
            let reason = format!("the request body is truncated or over {MAX_BODY_MEBIBYTES} MiB");
            DownloadError::Refused(reason)
        })?;
        let headers = VARIANT_HEADERS.into_iter().chain(OTHER_HEADERS).filter_map(|name| {
            let value = head.headers.get(&name)?.clone();
            Some((name, value))
        });
        Ok(Self { headers: headers.collect(), method: head.method, url, body: body.to_bytes() })
    }

    /// Whether this is a GET, a HEAD, or the POST with which git fetches.
    pub fn is_download(&self) -> bool {
        match self.method {
            Method::GET | Method::HEAD => true,
            Method::POST => self.url.path().ends_with("/git-upload-pack"),
            _ => false,
        }
    }

    pub fn compute_key(&self) -> RequestKey {
        let mut variant = Vec::new();
        for name in VARIANT_HEADERS {
            if let Some(value) = self.headers.get(&name) {
                variant.extend([name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"].concat());
            }
        }
        if !self.body.is_empty() {
            variant.extend([b"\n", &self.body[..]].concat());
        }
        let accept = self.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        RequestKey {
            url: self.url.to_string(),
            method: self.method.to_string(),
            accept: accept.filter(|&accept| accept != "*/*").map(str::to_owned),
            variant: (!variant.is_empty()).then(|| Digest(Sha256::digest(variant).into())),
        }
    }
}

/// The URL of a request for `target` on a connection to `destination`.
pub fn format_url(destination: &Destination, is_tls: bool, target: &Uri) -> String {
    let origin = match (is_tls, destination.port) {
        (true, Some(443)) => format!("https://{}", destination.host),
        (true, _) => format!("https://{destination}"),
        (false, Some(80)) => format!("http://{}", destination.host),
        (false, _) => format!("http://{destination}"),
    };
    let query = target.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{origin}/{}{query}", target.path().trim_prefix('/'))
}

/// `authority` is a host that the request names, perhaps with a port.
fn check_host(expected_host: &str, authority: &str) -> Result<(), DownloadError> {
    let host = authority.split_once(':').map_or(authority, |(host, _port)| host);
    match host.parse::<Host>() {
        Ok(host) if host.to_string() == expected_host => Ok(()),
        _ => Err(DownloadError::Refused(format!(
            "the connection is to {expected_host}, but the request names {host:.253}"
        ))),
    }
}
