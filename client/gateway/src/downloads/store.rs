//! Responses on disk. Each is one file, named by its digest: a line of JSON with the status and the
//! headers, and then the body. An index entry maps a request to its latest recording.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cordon_api::Digest;
use hyper::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::Recording;
use super::recording::RequestKey;
use crate::cache::{CacheKey, FileCache, PendingFile};
use crate::now;

/// After this long a request is recorded again, since listings and `latest` URLs change.
/// Existing recordings stay valid.
const INDEX_TTL: Duration = Duration::from_hours(7 * 24);

#[derive(Clone)]
pub struct ResponseStore(Arc<FileCache>);

#[derive(Serialize, Deserialize)]
pub struct ResponseHead {
    pub status: u16,
    pub headers: Vec<(String, String)>,
}

pub struct StoredResponse {
    pub head: ResponseHead,
    pub file: File,
    /// Where the body starts in `file`.
    pub body_offset: u64,
}

impl StoredResponse {
    fn read(file: File) -> io::Result<Self> {
        let mut line = String::new();
        let body_offset = BufReader::new(&file).read_line(&mut line)? as u64;
        Ok(Self { head: serde_json::from_str(&line)?, file, body_offset })
    }
}

impl ResponseStore {
    pub fn new(directory: PathBuf, max_bytes: u64) -> Self {
        Self(FileCache::new(directory, max_bytes))
    }

    pub fn open_response(&self, recording: &Recording) -> io::Result<StoredResponse> {
        StoredResponse::read(self.0.open_file(&CacheKey::from_digest(&recording.response.0))?)
    }

    pub fn create_response(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> io::Result<ResponseWriter> {
        let headers = headers.iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        let head = ResponseHead { status: status.as_u16(), headers: headers.collect() };
        let mut writer = ResponseWriter { file: self.0.create_file()?, hasher: Sha256::new() };
        writer.append_bytes(format!("{}\n", serde_json::json!(head)).as_bytes())?;
        Ok(writer)
    }

    /// Waits until no other task or process is recording `request`.
    pub async fn lock_entry(&self, request: &RequestKey) -> io::Result<LockedEntry> {
        let key = CacheKey::from_request(&serde_json::json!(request).to_string());
        Ok(LockedEntry(self.0.lock_file(&key).await?))
    }
}

pub struct ResponseWriter {
    file: PendingFile,
    hasher: Sha256,
}

impl ResponseWriter {
    pub fn append_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.file.append_bytes(bytes)
    }

    /// Opens the response while its body is still being written.
    pub fn open_response(&self) -> io::Result<StoredResponse> {
        StoredResponse::read(self.file.open_reader()?)
    }

    pub fn commit(self) -> io::Result<Digest> {
        let response = Digest(self.hasher.finalize().into());
        self.file.commit(&CacheKey::from_digest(&response.0))?;
        Ok(response)
    }
}

#[derive(Serialize, Deserialize)]
struct IndexEntry {
    recording: Recording,
    /// Seconds since the Unix epoch.
    recorded_at: u64,
}

/// One request's index entry. Dropping it releases the lock.
pub struct LockedEntry(File);

impl LockedEntry {
    /// `None` if the entry is empty, damaged or expired.
    pub fn read_recording(&mut self) -> Option<Recording> {
        let mut text = String::new();
        self.0.read_to_string(&mut text).ok()?;
        let entry: IndexEntry = serde_json::from_str(&text).ok()?;
        let age = Duration::from_secs(now().saturating_sub(entry.recorded_at));
        (age < INDEX_TTL).then_some(entry.recording)
    }

    pub fn write_recording(self, recording: Recording) -> io::Result<()> {
        let entry = IndexEntry { recording, recorded_at: now() };
        self.0.set_len(0)?;
        self.0.write_all_at(&serde_json::to_vec(&entry)?, 0)
    }
}
