//! Passes a reply on as it arrives, a line at a time, so that the key cannot slip by in two halves.

use std::io;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use serde_json::json;

use super::stream::{event_in, is_last_event};
use super::{Recording, select_headers};
use crate::http;

const MAX_REPLY_MEBIBYTES: usize = 64;
const PASSED_HEADERS: [&str; 6] = [
    "content-type",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "x-request-id",
    "x-should-retry",
];
/// A shorter key is a placeholder for a local server, and may well be a word in the model's code.
const MIN_SECRET_BYTES: usize = 16;

pub async fn relay(
    response: reqwest::Response,
    key: Option<String>,
    added_usage: bool,
    mut recording: Recording,
) -> Response {
    let (status, headers) =
        (response.status(), select_headers(response.headers(), &PASSED_HEADERS));
    recording.exchange.status = Some(status.as_u16());
    let key = key.filter(|key| key.len() >= MIN_SECRET_BYTES || !status.is_success());
    let relay =
        Relay { response, lines: Lines { key, ..Lines::default() }, added_usage, recording };
    let body = futures::stream::try_unfold(Some(relay), async |relay| {
        let Some(mut relay) = relay else { return io::Result::Ok(None) };
        let (text, has_ended) = relay.next().await.map_err(|reason| {
            io::Error::other(relay.recording.exchange.error.insert(reason).clone())
        })?;
        Ok(Some((text, (!has_ended).then_some(relay))))
    });
    if status.is_success() {
        return (status, headers, Body::from_stream(body)).into_response();
    }
    // An agent may retry on the status alone, so an error is on record before the agent sees it.
    (status, headers, body.try_collect::<String>().await.unwrap_or_default()).into_response()
}

struct Relay {
    response: reqwest::Response,
    lines: Lines,
    added_usage: bool,
    recording: Recording,
}

impl Relay {
    /// What to send the agent next, and whether that is all.
    async fn next(&mut self) -> Result<(String, bool), String> {
        let chunk = self.response.chunk().await;
        let chunk =
            chunk.map_err(|error| format!("the reply broke off: {}", http::cause_of(error)))?;
        let text = self.lines.push(chunk.as_deref());
        let exchange = &mut self.recording.exchange;
        exchange.reply.push_str(&text);
        if exchange.reply.len() + self.lines.unfinished.len() > MAX_REPLY_MEBIBYTES << 20 {
            return Err(format!("the reply is over {MAX_REPLY_MEBIBYTES} MiB"));
        }
        // An agent may hang up at the last event, before the body's end has come.
        if chunk.is_none() || text.lines().any(is_last_event) {
            exchange.error = None;
        }
        // Some clients cannot bear an event with no choices, which they did not ask for.
        let is_wanted = |line: &&str| !(self.added_usage && is_only_usage(line));
        Ok((text.split_inclusive('\n').filter(is_wanted).collect(), chunk.is_none()))
    }
}

#[derive(Default)]
struct Lines {
    unfinished: Vec<u8>,
    key: Option<String>,
}

impl Lines {
    /// The lines that `chunk` finishes, without the key. `None` ends the last one.
    fn push(&mut self, chunk: Option<&[u8]>) -> String {
        let (before, bytes) = (self.unfinished.len(), chunk.unwrap_or_default());
        self.unfinished.extend_from_slice(bytes);
        let end = match chunk {
            Some(_) => {
                bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| before + at + 1)
            }
            None => before,
        };
        let text = String::from_utf8_lossy(self.unfinished.drain(..end).as_slice()).into_owned();
        self.key.iter().fold(text, |text, key| text.replace(key, "[key]"))
    }
}

fn is_only_usage(line: &str) -> bool {
    event_in(line).is_some_and(|event| event["choices"] == json!([]) && event["usage"].is_object())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_removed_and_all_else_kept_however_the_reply_is_split() {
        let reply = "data: bücher sk-secret\r\n\r\ndata: sk-sk-secret, sk-secret";
        for size in 1..=reply.len() {
            let mut lines = Lines { key: Some("sk-secret".into()), ..Lines::default() };
            let chunks = reply.as_bytes().chunks(size).map(Some).chain([None]);
            let text: String = chunks.map(|chunk| lines.push(chunk)).collect();
            assert_eq!(text, reply.replace("sk-secret", "[key]"));
        }
    }
}
