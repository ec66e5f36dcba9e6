//! The three APIs, and what goes with each on the wire.

use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    ChatCompletions,
    Responses,
    Messages,
}

impl Dialect {
    pub(super) const ALL: [Self; 3] = [Self::ChatCompletions, Self::Responses, Self::Messages];

    pub(super) fn route(self) -> &'static str {
        match self {
            Self::ChatCompletions => "/chat/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }

    /// Anthropic's clients count the version as part of the route, so base URLs come without it.
    pub(super) fn path_below(self, base: &str) -> String {
        let base = base.trim_end_matches('/');
        let version = if self == Self::Messages && !base.ends_with("/v1") { "/v1" } else { "" };
        format!("{base}{version}{}", self.route())
    }

    /// What every request needs. A key that no header can hold is left out.
    pub fn headers(self, key: Option<&str>) -> HeaderMap {
        let secret = |scheme| HeaderValue::try_from(format!("{scheme}{}", key?)).ok();
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // Some servers that imitate Messages look for the key only here.
        headers.extend(secret("Bearer ").map(|value| (AUTHORIZATION, value)));
        if self == Self::Messages {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
            if let Some(key) = secret("") {
                headers.insert("x-api-key", key);
            }
        }
        headers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_messages_gets_a_version_that_its_base_url_lacks() {
        for base in ["/api", "/api/", "/api/v1"] {
            assert_eq!(Dialect::Messages.path_below(base), "/api/v1/messages");
        }
        assert_eq!(Dialect::ChatCompletions.path_below("/v4/"), "/v4/chat/completions");
    }
}
