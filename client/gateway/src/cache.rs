//! A directory of files with a size limit, shared by all trials, runs and processes. The least
//! recently used files are evicted first.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// How much of a file is read at a time.
pub const CHUNK_BYTES: usize = 256 << 10;
const MAX_FILE_GIBIBYTES: u64 = 8;
/// Each file counts as at least this, so that the limit also bounds the number of files.
const BLOCK_BYTES: u64 = 4096;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A file's name in the cache.
pub struct CacheKey(String);

impl CacheKey {
    /// `digest` is the SHA-256 or SHA-512 of the file's content.
    pub fn from_digest(digest: &[u8]) -> Self {
        Self(format!("sha{}-{}", 8 * digest.len(), hex::encode(digest)))
    }

    /// `request` is a URL, or any other text that identifies a request.
    pub fn from_request(request: &str) -> Self {
        Self(format!("url-{}", hex::encode(Sha256::digest(request))))
    }
}

pub struct FileCache {
    directory: PathBuf,
    max_bytes: u64,
    bytes_since_eviction: AtomicU64,
}

impl FileCache {
    pub fn new(directory: PathBuf, max_bytes: u64) -> Arc<Self> {
        // Earlier runs may have filled the directory, so the first commit triggers an eviction.
        Arc::new(Self { directory, max_bytes, bytes_since_eviction: max_bytes.into() })
    }

    /// Opens a file for reading, and marks it as recently used.
    pub fn open_file(&self, key: &CacheKey) -> io::Result<File> {
        let file = File::open(self.directory.join(&key.0))?;
        file.set_modified(SystemTime::now()).ok();
        Ok(file)
    }

    /// Opens or creates a file, and waits for an exclusive lock that lasts until it is closed.
    pub async fn lock_file(&self, key: &CacheKey) -> io::Result<File> {
        fs::create_dir_all(&self.directory)?;
        let path = self.directory.join(&key.0);
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        // A blocking wait could not be cancelled.
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        file.set_modified(SystemTime::now()).ok();
        Ok(file)
    }

    pub fn create_file(self: &Arc<Self>) -> io::Result<PendingFile> {
        fs::create_dir_all(&self.directory)?;
        let file = NamedTempFile::new_in(&self.directory)?;
        Ok(PendingFile { cache: self.clone(), file, size_bytes: 0 })
    }

    fn count_added_bytes(self: Arc<Self>, size_bytes: u64) {
        let previous_bytes = self.bytes_since_eviction.fetch_add(size_bytes, Ordering::Relaxed);
        if previous_bytes.saturating_add(size_bytes) >= self.max_bytes / 16 {
            self.bytes_since_eviction.store(0, Ordering::Relaxed);
            tokio::task::spawn_blocking(move || evict_files(&self.directory, self.max_bytes));
        }
    }
}

/// A file that is being written. It is deleted unless it is committed.
pub struct PendingFile {
    cache: Arc<FileCache>,
    file: NamedTempFile,
    size_bytes: u64,
}

impl PendingFile {
    /// Fails with `FileTooLarge` at the limit for one file.
    pub fn append_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.size_bytes += bytes.len() as u64;
        if self.size_bytes > MAX_FILE_GIBIBYTES << 30 {
            let message = format!("the file is over {MAX_FILE_GIBIBYTES} GiB");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        self.file.write_all(bytes)
    }

    /// Opens the file again, with a position of its own.
    pub fn open_reader(&self) -> io::Result<File> {
        self.file.reopen()
    }

    pub fn commit(self, key: &CacheKey) -> io::Result<()> {
        self.file.as_file().sync_data()?;
        self.file.persist(self.cache.directory.join(&key.0))?;
        self.cache.count_added_bytes(self.size_bytes.max(BLOCK_BYTES));
        Ok(())
    }
}

/// Removes the least recently used files beyond `max_bytes`. Ignores files with foreign names.
fn evict_files(directory: &Path, max_bytes: u64) {
    let is_cache_file = |name: &str| match name.split_once('-') {
        Some(("sha256" | "sha512" | "url", digest)) => {
            digest.len() >= 64 && hex::decode(digest).is_ok()
        }
        _ => name.starts_with(".tmp"),
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries
        .filter(|entry| is_cache_file(&entry.file_name().to_string_lossy()))
        .filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        })
        .collect();
    files.sort();
    let mut total_bytes = 0;
    for (_, size_bytes, path) in files.into_iter().rev() {
        total_bytes += size_bytes.max(BLOCK_BYTES);
        if total_bytes > max_bytes {
            fs::remove_file(path).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn eviction_keeps_recently_used_files_and_foreign_files() {
        let directory = tempfile::tempdir().unwrap();
        let cached = ["a", "b", "c"].map(|digit| format!("sha256-{}", digit.repeat(64)));
        let names = ["notes.txt", &cached[0], &cached[1], &cached[2]];
        for (name, seconds) in names.iter().zip(1..) {
            let file = File::create(directory.path().join(name)).unwrap();
            file.set_len(10_000).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        }
        evict_files(directory.path(), 25_000);
        assert_eq!(
            names.map(|name| directory.path().join(name).exists()),
            [true, false, true, true]
        );
    }
}
