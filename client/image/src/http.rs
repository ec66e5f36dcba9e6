//! Downloads that ride out a busy server and a broken connection.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::header::{CONTENT_RANGE, RANGE, RETRY_AFTER};
use reqwest::{ClientBuilder, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use crate::pipe::Chunks;
use crate::progress::{Event, Watcher};

/// How many times in a row a request may fail, with waits that double from [`FIRST_WAIT`].
const MAX_RETRIES: u32 = 8;
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A server that asks for a longer wait has, in effect, said no.
const MAX_WAIT: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub fn client() -> ClientBuilder {
    // This fails only if there is a provider already, which will do as well.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .user_agent(concat!("cordon/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(60))
}

pub fn is_loopback(url: &Url) -> bool {
    let host = bare_host(url);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// With no brackets around an IPv6 address.
pub fn bare_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

/// Why a request failed.
pub struct Failure {
    pub error: io::Error,
    /// If it is worth trying again, the least time to wait.
    pub retry_after: Option<Duration>,
    /// Whether there was no connection at all.
    pub is_unreachable: bool,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { error, retry_after: None, is_unreachable: false }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let outermost: &dyn std::error::Error = &error;
        let cause = std::iter::successors(Some(outermost), |cause| cause.source()).last();
        // The rest of an address may be a signature.
        let host = error.url().map_or("the server", Url::authority);
        Self {
            error: io::Error::other(format!("{host}: {}", cause.unwrap_or(outermost))),
            retry_after: (!error.is_builder() && !error.is_redirect()).then_some(Duration::ZERO),
            is_unreachable: error.is_connect(),
        }
    }
}

/// Turns a refusal into a failure that has the server's own words.
pub async fn accepted(response: Response) -> Result<Response, Failure> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let asked =
        response.headers().get(RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
    let wait = Duration::from_secs(asked.unwrap_or(0));
    let is_passing = matches!(status.as_u16(), 408 | 429 | 500 | 502..=599) && wait <= MAX_WAIT;
    let kind = match status.as_u16() {
        // Registries say the same of an image that is private and one that is not there.
        401 | 403 | 404 => io::ErrorKind::NotFound,
        _ => io::ErrorKind::Other,
    };
    let host = response.url().authority().to_owned();
    let reply = json(response).await.unwrap_or_default();
    let words = reply["errors"][0]["message"].as_str().map(|words| format!(" ({words:.200})"));
    let error =
        io::Error::new(kind, format!("{host} answers {status}{}", words.unwrap_or_default()));
    Err(Failure { retry_after: is_passing.then_some(wait), ..error.into() })
}

pub async fn json(mut response: Response) -> Result<Value, Failure> {
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_REPLY_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(serde_json::from_slice(&bytes).map_err(io::Error::from)?)
}

pub fn starting_at(request: RequestBuilder, offset: u64) -> RequestBuilder {
    if offset == 0 { request } else { request.header(RANGE, format!("bytes={offset}-")) }
}

/// Sends a resource to `output`. `request` asks for it from an offset, and `on_progress` is given
/// each new total, which it may refuse.
pub async fn download<F: Future<Output = Result<Response, Failure>>>(
    request: impl Fn(u64) -> F,
    on_progress: impl Fn(u64) -> io::Result<()>,
    output: Chunks,
    watcher: &Watcher,
) -> io::Result<()> {
    let (mut received, mut failures) = (0, 0);
    loop {
        let before = received;
        let attempt = async {
            let mut response = request(received).await?;
            let mut position = first_position(&response, received)?;
            while let Some(mut chunk) = response.chunk().await? {
                // A server that knows no ranges starts again from the beginning.
                let repeated = usize::try_from(received - position.min(received));
                position += chunk.len() as u64;
                let fresh = chunk.split_off(repeated.unwrap_or(usize::MAX).min(chunk.len()));
                received = received.max(position);
                on_progress(received)?;
                output.send(Ok(fresh)).await.map_err(io::Error::other)?;
            }
            Ok::<_, Failure>(())
        };
        let Err(Failure { error, retry_after, .. }) = attempt.await else { return Ok(()) };
        failures = if received > before { 0 } else { failures };
        let Some(asked) = retry_after.filter(|_| failures < MAX_RETRIES) else { return Err(error) };
        let after = asked.max((FIRST_WAIT * (1 << failures)).mul_f64(0.5 + fastrand::f64()));
        watcher(Event::Retrying { cause: &error.to_string(), after });
        tokio::time::sleep(after).await;
        failures += 1;
    }
}

fn first_position(response: &Response, wanted: u64) -> io::Result<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Ok(0);
    }
    let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
    let start =
        range.and_then(|range| range.strip_prefix("bytes ")?.split('-').next()?.parse().ok());
    start
        .filter(|&start| start <= wanted)
        .ok_or(io::Error::other("the server sent the wrong range"))
}
