//! Downloads on disk, shared by all trials and runs. Each is named by the digest that its registry
//! gives, which is checked, or else by its URL, whose content never changes.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use hyper::header::CONTENT_LENGTH;
use reqwest::Url;
use sha2::digest::DynDigest;
use sha2::{Digest, Sha256, Sha512};
use tokio_util::io::ReaderStream;

use super::Miss;
use crate::cache::{CHUNK_BYTES, CacheKey, FileCache, PendingFile};
use crate::http;

#[derive(Clone)]
pub struct Download {
    pub url: Url,
    pub checksum: Option<Checksum>,
}

/// A SHA-256 or a SHA-512 digest.
#[derive(Clone)]
pub struct Checksum {
    digest: Vec<u8>,
    /// Whether a registry gave it. One that the sandbox gave must not find a file in the cache,
    /// where another task may have left a release that this one is refused.
    is_listed: bool,
}

impl Checksum {
    pub fn sha256(hex: &str) -> Option<Self> {
        hex::decode(hex).ok().filter(|bytes| bytes.len() == 32).map(Self::listed)
    }

    /// A SHA-256 digest from a request's path.
    pub fn claimed(hex: &str) -> Option<Self> {
        Some(Self { is_listed: false, ..Self::sha256(hex)? })
    }

    /// As npm writes one.
    pub fn integrity(text: &str) -> Option<Self> {
        let encoded = text.split(' ').find_map(|hash| hash.strip_prefix("sha512-"))?;
        BASE64_STANDARD.decode(encoded).ok().filter(|bytes| bytes.len() == 64).map(Self::listed)
    }

    fn listed(digest: Vec<u8>) -> Self {
        Self { digest, is_listed: true }
    }

    fn hasher(&self) -> Box<dyn DynDigest + Send> {
        if self.digest.len() == 32 { Box::new(Sha256::new()) } else { Box::new(Sha512::new()) }
    }
}

impl Download {
    fn get_cache_key(&self) -> CacheKey {
        match &self.checksum {
            Some(Checksum { digest, is_listed: true }) => CacheKey::from_digest(digest),
            _ => CacheKey::from_request(self.url.as_str()),
        }
    }

    /// The file as a response, if `cache` has it.
    pub fn find_cached(&self, cache: &FileCache) -> Option<Response> {
        let file = cache.open_file(&self.get_cache_key()).ok()?;
        let length = file.metadata().ok()?.len();
        let body = ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES);
        Some(([(CONTENT_LENGTH, length)], Body::from_stream(body)).into_response())
    }

    /// Passes a download on as it arrives, since pip gives up on a server that is silent for long.
    pub fn stream_and_cache(
        self,
        cache: &Arc<FileCache>,
        response: reqwest::Response,
        on_failure: impl Fn(String) + Send + 'static,
    ) -> Result<Response, Miss> {
        let file = cache.create_file().map_err(|error| Miss::failed(unwritable(&error)))?;
        let length = response.content_length().map(|length| [(CONTENT_LENGTH, length)]);
        let hasher = self.checksum.as_ref().map(Checksum::hasher);
        let transfer = Transfer { download: self, response, file, hasher };
        // Each chunk waits for the next, so that a file is checked and kept before it looks whole.
        let chunks = stream::try_unfold(Some((transfer, Bytes::new())), async |state| {
            let Some((mut transfer, held)) = state else { return Ok(None) };
            match transfer.next().await? {
                Some(chunk) => Ok(Some((held, Some((transfer, chunk))))),
                None => transfer.finish().map(|()| Some((held, None))),
            }
        });
        let chunks = chunks.map_err(move |reason: String| {
            on_failure(reason.clone());
            io::Error::other(reason)
        });
        Ok((length, Body::from_stream(chunks)).into_response())
    }
}

struct Transfer {
    download: Download,
    response: reqwest::Response,
    file: PendingFile,
    hasher: Option<Box<dyn DynDigest + Send>>,
}

impl Transfer {
    async fn next(&mut self) -> Result<Option<Bytes>, String> {
        let chunk = self.response.chunk().await;
        let chunk =
            chunk.map_err(|error| format!("the download broke off: {}", http::cause_of(error)))?;
        let bytes = chunk.as_deref().unwrap_or_default();
        self.hasher.iter_mut().for_each(|hasher| hasher.update(bytes));
        self.file.append_bytes(bytes).map_err(|error| unwritable(&error))?;
        Ok(chunk)
    }

    fn finish(self) -> Result<(), String> {
        let digest = self.hasher.map(|hasher| hasher.finalize().into_vec());
        if digest.as_ref() != self.download.checksum.as_ref().map(|checksum| &checksum.digest) {
            return Err("the file does not match the digest that its registry gives".to_owned());
        }
        self.file.commit(&self.download.get_cache_key()).map_err(|error| unwritable(&error))
    }
}

fn unwritable(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::FileTooLarge => error.to_string(),
        kind => format!("cannot write to the cache: {kind}; see `cache` in registries.toml"),
    }
}
