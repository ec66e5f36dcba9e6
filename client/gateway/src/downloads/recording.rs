//! A reference to a stored response, and the lookup of one by its request.

use std::collections::HashMap;

use cordon_api::Digest;
use serde::{Deserialize, Serialize};

use super::package_urls;

/// All of a request that can change its response.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestKey {
    /// As the client spelled its path and query.
    pub url: String,
    pub method: String,
    /// `None` for `*/*`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept: Option<String>,
    /// Covers the body, the credentials and git's protocol version. `None` if there are none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<Digest>,
}

/// A request, and the digest of its stored response.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Recording {
    #[serde(flatten)]
    pub(super) request: RequestKey,
    pub(super) response: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) redirect_host: Option<String>,
}

impl Recording {
    pub fn host(&self) -> &str {
        let authority = self.url().split('/').nth(2).unwrap_or_default();
        authority.split_once(':').map_or(authority, |(host, _port)| host)
    }

    pub fn url(&self) -> &str {
        &self.request.url
    }

    /// The host that sent the response, if the proxy followed a redirect to another one. A sandbox
    /// that makes the request without the proxy needs that host too.
    pub fn redirect_host(&self) -> Option<&str> {
        self.redirect_host.as_deref()
    }

    /// Whether the request looks like one for a package registry's file, listing or metadata.
    pub fn is_package_file(&self) -> bool {
        let target = self.url().splitn(4, '/').nth(3).unwrap_or_default();
        let path = target.split_once('?').map_or(target, |(path, _query)| path);
        package_urls::is_package_request(&format!("/{path}"), self.request.accept.as_deref())
    }
}

/// Recordings by URL.
pub struct RecordingIndex(HashMap<String, Vec<Recording>>);

impl RecordingIndex {
    pub fn new(recordings: Vec<Recording>) -> Self {
        let mut by_url = HashMap::<_, Vec<_>>::new();
        for recording in recordings {
            by_url.entry(recording.url().to_owned()).or_default().push(recording);
        }
        Self(by_url)
    }

    /// The best recording for `request`. One of a GET also answers a HEAD, and one with another
    /// `Accept` is used if none has the same: neither reveals more than the recording itself.
    pub fn find_recording(&self, request: &RequestKey) -> Option<&Recording> {
        let candidates = self.0.get(&request.url)?.iter().filter(|recording| {
            let recorded = &recording.request;
            let is_head_of_get = request.method == "HEAD" && recorded.method == "GET";
            recorded.variant == request.variant
                && (recorded.method == request.method || is_head_of_get)
        });
        candidates.min_by_key(|recording| {
            let recorded = &recording.request;
            (recorded.accept != request.accept, recorded.method != request.method)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::damaged;

    const URL: &str = "https://code.example:8443/team/tool/releases/v1/install.sh?raw=1";

    fn create_key(method: &str, url: &str, accept: Option<&str>) -> RequestKey {
        RequestKey {
            url: url.to_owned(),
            method: method.to_owned(),
            accept: accept.map(str::to_owned),
            variant: None,
        }
    }

    fn create_recording(request: RequestKey, digest_byte: u8) -> Recording {
        Recording { request, response: Digest([digest_byte; 32]), redirect_host: None }
    }

    #[test]
    fn only_the_exact_url_finds_a_recording() {
        let index = RecordingIndex::new(vec![create_recording(create_key("GET", URL, None), 1)]);
        for url in damaged(URL).chain([URL.to_owned()]) {
            let found = index.find_recording(&create_key("GET", &url, None));
            assert_eq!(found.is_some(), url == URL, "{url}");
        }
    }

    #[test]
    fn lookup_prefers_the_same_accept_and_requires_the_same_variant() {
        let index = RecordingIndex::new(vec![
            create_recording(create_key("GET", URL, Some("text/html")), 1),
            create_recording(create_key("GET", URL, None), 2),
        ]);
        let find_digest_byte = |key| index.find_recording(&key).map(|found| found.response.0[0]);
        assert_eq!(find_digest_byte(create_key("GET", URL, None)), Some(2));
        assert_eq!(find_digest_byte(create_key("HEAD", URL, Some("text/html"))), Some(1));
        assert_eq!(find_digest_byte(create_key("GET", URL, Some("text/plain"))), Some(1));
        assert_eq!(find_digest_byte(create_key("POST", URL, None)), None);
        let variant = Some(Digest([9; 32]));
        assert_eq!(find_digest_byte(RequestKey { variant, ..create_key("GET", URL, None) }), None);
    }

    #[test]
    fn a_recording_round_trips_through_json() {
        let recording = create_recording(create_key("GET", URL, None), 0);
        let expected = serde_json::json!({
            "url": URL,
            "method": "GET",
            "response": format!("sha256:{}", "0".repeat(64)),
        });
        assert_eq!(serde_json::json!(recording), expected);
        assert_eq!(serde_json::from_value::<Recording>(expected).unwrap(), recording);
        assert_eq!(recording.host(), "code.example");
    }
}
