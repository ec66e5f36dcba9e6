//! What a request that brought no reply means, and what to do next.

use std::time::{Duration, SystemTime};

use cordon_gateway::http::cause_of;
use cordon_gateway::model::error_in;
use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap};

/// Servers share no error codes, so causes are known by these phrases, in lower case.
const CONTEXT_IS_FULL: &[&str] = &[
    "`inputs` tokens + `max_new_tokens` must be",
    "context_length_exceeded",
    "context length",
    "context limit",
    "context size",
    "context window",
    "input is too long",
    "maximum allowed input length",
    "maximum input length",
    "maximum model length",
    "maximum number of tokens allowed",
    "maximum prompt length",
    "prompt is too long",
    "reduce the length of the messages",
    "request_too_large",
    "tokens) exceeds the maximum allowed length",
];
const ACCOUNT_IS_UNUSABLE: &[&str] = &[
    "api key not valid",
    "billing_hard_limit_reached",
    "credit balance is too low",
    "insufficient_quota",
    "specified api usage limits",
];
/// One request has more tokens than the account may use in a minute, so no wait will help.
const OVER_THE_RATE_ALONE: &[&str] = &["request too large for"];
const TEMPERATURE_IS_FIXED: &[&str] = &["deprecated", "may only be set", "support"];

const MAX_TRIES: u32 = 8;
/// A rate limit is no sign that anything is wrong, so it is given about a quarter of an hour.
const MAX_TRIES_WHEN_THROTTLED: u32 = 20;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ContextFull,
    /// No request can succeed until a person acts.
    Account,
    /// The key, the URL or the model's name is wrong, unless they have worked before.
    Setup,
    /// This request is at fault.
    Refused,
    Unanswered,
    Throttled,
    Transient,
}

pub struct Miss {
    pub kind: Kind,
    pub cause: String,
    pub retry_after: Option<Duration>,
}

impl Miss {
    pub fn new(kind: Kind, cause: String) -> Self {
        Self { kind, cause, retry_after: None }
    }

    pub fn unanswered(error: reqwest::Error) -> Self {
        let cause = format!("did not answer: {}; check --base-url", cause_of(error));
        Self::new(Kind::Unanswered, cause)
    }

    /// `body` must not hold the key.
    pub fn answered(status: StatusCode, headers: &HeaderMap, body: &str, key_name: &str) -> Self {
        let error = error_in(body);
        // The rest of a success is the model's words or its prompt, which may hold any phrase.
        let lower = match &error {
            _ if !status.is_success() => body.to_lowercase(),
            Some(error) => error.to_string().to_lowercase(),
            None => String::new(),
        };
        let is_retry_asked = headers.get("x-should-retry").is_some_and(|value| value == "true");
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let retry_after = retry_after(headers);
        let check_key = format!("; check {key_name}");
        let (kind, remedy) = match status.as_u16() {
            401 => (Kind::Account, &*check_key),
            402 => (Kind::Account, ""),
            _ if says(ACCOUNT_IS_UNUSABLE) => (Kind::Account, ""),
            _ if retry_after > Some(MAX_RETRY_AFTER) => {
                (Kind::Account, "; it asks for a long wait")
            }
            _ if says(OVER_THE_RATE_ALONE) => (Kind::Refused, "; raise the account's rate limit"),
            429 => (Kind::Throttled, ""),
            200..=299 if says(&["rate_limit"]) => (Kind::Throttled, ""),
            _ if says(CONTEXT_IS_FULL) => (Kind::ContextFull, ""),
            _ if is_retry_asked => (Kind::Transient, ""),
            403 => (Kind::Setup, &*check_key),
            300..=399 | 404 | 405 => (Kind::Setup, "; check --model and --base-url"),
            // Streams and proxies report failures in the body of a success.
            200..=299 | 408 | 409 | 500.. => (Kind::Transient, ""),
            _ => (Kind::Refused, ""),
        };
        let message = error.as_ref().and_then(|error| error["message"].as_str());
        let said = cordon_task::excerpt(message.unwrap_or(body));
        Self { kind, cause: format!("answered {status}: {said}{remedy}"), retry_after }
    }

    /// Whether the model takes no temperature but its own, as many that reason do not.
    pub fn is_of_fixed_temperature(&self) -> bool {
        let says = |phrase: &&str| self.cause.contains(phrase);
        self.kind == Kind::Refused && says(&"temperature") && TEMPERATURE_IS_FIXED.iter().any(says)
    }

    /// How long to wait after this many tries, or `None` to give up.
    pub fn pause(&self, tries: u32) -> Option<Duration> {
        let max_tries = match self.kind {
            Kind::Throttled => MAX_TRIES_WHEN_THROTTLED,
            Kind::Transient | Kind::Unanswered => MAX_TRIES,
            Kind::ContextFull | Kind::Account | Kind::Setup | Kind::Refused => 1,
        };
        // Jitter keeps trials that failed together from coming back together.
        let backoff = (FIRST_BACKOFF * (1 << (tries - 1))).min(MAX_BACKOFF);
        let pause = match self.retry_after {
            Some(asked) => asked.mul_f64(1.0 + fastrand::f64() / 10.0),
            None => backoff.mul_f64(0.5 + fastrand::f64()),
        };
        (tries < max_tries).then_some(pause)
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let number = |name| text(name)?.parse::<f32>().ok().filter(|number| *number < 1e12);
    let name = header::RETRY_AFTER;
    let seconds = number("retry-after-ms").map(|ms| ms / 1e3).or_else(|| number(name.as_str()));
    match seconds {
        Some(seconds) => Duration::try_from_secs_f32(seconds).ok(),
        None => {
            let date = httpdate::parse_http_date(text(name.as_str())?).ok()?;
            date.duration_since(SystemTime::now()).ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn miss(status: u16, header: (&'static str, &str), body: &str) -> Miss {
        let mut headers = HeaderMap::new();
        headers.insert(header.0, header.1.parse().unwrap());
        Miss::answered(StatusCode::from_u16(status).unwrap(), &headers, body, "KEY")
    }

    #[test]
    fn a_wait_is_never_shorter_than_the_server_asks_for_in_any_spelling() {
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100));
        for header in [("retry-after", "90.5"), ("retry-after-ms", "90500"), ("retry-after", &date)]
        {
            let pause = miss(429, header, "").pause(1).unwrap().as_secs_f64();
            assert!((90.5..=110.0).contains(&pause), "{header:?}: {pause}");
        }
        for nonsense in ["-1", "NaN", "1e30", "soon"] {
            assert!(miss(503, ("retry-after", nonsense), "").pause(1).unwrap() < FIRST_BACKOFF * 2);
        }
    }

    #[test]
    fn a_stream_that_fails_is_judged_by_its_error_and_not_by_what_the_model_wrote() {
        let words = r#"data: {"delta": "if insufficient_quota or the context window is full"}"#;
        for (code, kind) in [
            ("server_error", Kind::Transient),
            ("rate_limit_exceeded", Kind::Throttled),
            ("context_length_exceeded", Kind::ContextFull),
        ] {
            let stream = format!("{words}\n\ndata: {{\"error\": {{\"code\": \"{code}\"}}}}\n\n");
            assert_eq!(miss(200, ("retry-after", ""), &stream).kind, kind);
        }
        assert_eq!(miss(200, ("retry-after", ""), words).kind, Kind::Transient);
    }

    #[test]
    fn a_refusal_is_tried_again_if_the_server_asks_for_that() {
        assert!(miss(400, ("x-should-retry", "true"), "").pause(1).is_some());
        assert!(miss(400, ("x-should-retry", "false"), "").pause(1).is_none());
    }

    #[test]
    fn the_body_tells_apart_what_the_status_does_not() {
        for (status, wait, body, kind) in [
            (429, "1", "Too many tokens a minute for this context length", Kind::Throttled),
            (429, "1", r#"{"error": {"code": "insufficient_quota"}}"#, Kind::Account),
            (429, "86400", "", Kind::Account),
            (400, "", "Your credit balance is too low", Kind::Account),
            (400, "", "prompt is too long: 200001 tokens", Kind::ContextFull),
            (
                400,
                "",
                "Input length (9 tokens) exceeds the maximum allowed length",
                Kind::ContextFull,
            ),
            (400, "", "This model's maximum prompt length is 131072", Kind::ContextFull),
            (400, "", "You have reached your specified API usage limits.", Kind::Account),
            (429, "", "Request too large for m on tokens per min (TPM)", Kind::Refused),
            (400, "", "Unknown parameter", Kind::Refused),
            (529, "", "Overloaded", Kind::Transient),
        ] {
            assert_eq!(miss(status, ("retry-after", wait), body).kind, kind, "{body}");
        }
    }
}
