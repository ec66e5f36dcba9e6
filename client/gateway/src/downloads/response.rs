//! Turns a stored response into an HTTP response.

use std::io::{self, Seek, SeekFrom};
use std::ops::Range;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::stream;
use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio_util::io::ReaderStream;

use super::request::ProxyRequest;
use super::store::{ResponseHead, StoredResponse};
use crate::cache::CHUNK_BYTES;

/// How much of a body that is being recorded may be sent.
#[derive(Clone)]
pub enum Progress {
    Partial { readable_bytes: u64 },
    Complete,
    Failed { reason: String },
}

/// Serves a complete response, or the part of it that `request` selects.
pub fn serve_complete(request: &ProxyRequest, mut stored: StoredResponse) -> io::Result<Response> {
    let body_bytes = stored.file.metadata()?.len().saturating_sub(stored.body_offset);
    let mut response = create_response(stored.head)?;
    let mut range = 0..body_bytes;
    // The recording of a HEAD has no body, but the length of one.
    if body_bytes == 0 {
        return Ok(response);
    }
    if let Some(requested) = select_range(request, &response, body_bytes) {
        let content_range = if requested.is_empty() {
            *response.status_mut() = StatusCode::RANGE_NOT_SATISFIABLE;
            format!("bytes */{body_bytes}")
        } else {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            format!("bytes {}-{}/{body_bytes}", requested.start, requested.end - 1)
        };
        let content_range = content_range.try_into().map_err(io::Error::other)?;
        response.headers_mut().insert(header::CONTENT_RANGE, content_range);
        range = requested;
    }
    let length = range.end - range.start;
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    stored.file.seek(SeekFrom::Start(stored.body_offset + range.start))?;
    let reader = tokio::fs::File::from_std(stored.file).take(length);
    *response.body_mut() = Body::from_stream(ReaderStream::with_capacity(reader, CHUNK_BYTES));
    Ok(response)
}

/// Serves a whole response as its body is written to the store.
pub fn serve_in_progress(
    mut stored: StoredResponse,
    progress: watch::Receiver<Progress>,
) -> io::Result<Response> {
    let mut response = create_response(stored.head)?;
    stored.file.seek(SeekFrom::Start(stored.body_offset))?;
    let reader = GrowingFile { file: stored.file.into(), progress, position: 0 };
    *response.body_mut() = Body::from_stream(stream::try_unfold(reader, async |mut reader| {
        let chunk = reader.read_chunk().await?;
        Ok::<_, io::Error>((!chunk.is_empty()).then_some((chunk, reader)))
    }));
    Ok(response)
}

struct GrowingFile {
    file: tokio::fs::File,
    progress: watch::Receiver<Progress>,
    position: u64,
}

impl GrowingFile {
    /// An empty chunk is the end.
    async fn read_chunk(&mut self) -> io::Result<Bytes> {
        let progress = self.progress.wait_for(|progress| match progress {
            Progress::Partial { readable_bytes } => *readable_bytes > self.position,
            _ => true,
        });
        let progress = progress.await.map_err(io::Error::other)?.clone();
        let max_bytes = match progress {
            Progress::Partial { readable_bytes } => readable_bytes - self.position,
            Progress::Complete => u64::MAX,
            Progress::Failed { reason } => return Err(io::Error::other(reason)),
        };
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        self.position += (&mut self.file).take(max_bytes).read_buf(&mut chunk).await? as u64;
        Ok(chunk.into())
    }
}

fn create_response(head: ResponseHead) -> io::Result<Response> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::from_u16(head.status).map_err(io::Error::other)?;
    for (name, value) in head.headers {
        let name = HeaderName::try_from(name).map_err(io::Error::other)?;
        let value = HeaderValue::try_from(value).map_err(io::Error::other)?;
        response.headers_mut().append(name, value);
    }
    Ok(response)
}

/// `None` selects the whole body, which is a valid answer to any `Range`.
fn select_range(request: &ProxyRequest, response: &Response, length: u64) -> Option<Range<u64>> {
    let validators = [header::ETAG, header::LAST_MODIFIED].map(|name| response.headers().get(name));
    let if_range = request.headers.get(header::IF_RANGE);
    if response.status() != StatusCode::OK || if_range.is_some() && !validators.contains(&if_range)
    {
        return None;
    }
    parse_range(request.headers.get(header::RANGE)?.to_str().ok()?, length)
}

/// Parses a single byte range, and clamps it to `length`. An empty result is unsatisfiable.
fn parse_range(text: &str, length: u64) -> Option<Range<u64>> {
    let range = match text.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", suffix_length) => length.saturating_sub(suffix_length.parse().ok()?)..length,
        (first, "") => first.parse().ok()?..length,
        (first, last) => first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1),
    };
    let start = range.start.min(length);
    Some(start..range.end.clamp(start, length))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::damaged;

    #[test]
    fn single_ranges_are_parsed_and_clamped() {
        for (text, expected) in [
            ("bytes=0-3", Some(0..4)),
            ("bytes=4-", Some(4..10)),
            ("bytes=-3", Some(7..10)),
            ("bytes=-30", Some(0..10)),
            ("bytes=8-99", Some(8..10)),
            ("bytes=10-", Some(10..10)),
            ("bytes=0-1,4-5", None),
            ("lines=0-1", None),
        ] {
            assert_eq!(parse_range(text, 10), expected, "{text}");
        }
    }

    #[test]
    fn a_parsed_range_lies_within_the_body() {
        let ranges =
            Vec::from_iter(damaged("bytes=120-450").filter_map(|text| parse_range(&text, 300)));
        assert!(ranges.len() > 20);
        assert!(ranges.iter().all(|range| range.start <= range.end && range.end <= 300));
    }
}
