//! Moving files in and out. A job inside the sandbox does the work, as the image's user.

use std::io::{self, BufReader, BufWriter, Read};
use std::path::Path;

use bytes::Bytes;
use hyper::Method;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::transport::{Body, with_query};
use super::{CHUNK_BYTES, Execution, Sandbox};
use crate::{Error, ErrorKind, FileQuery, Frame, Result};

/// The largest file that [`Sandbox::read_file`] brings into memory.
const MAX_READ_BYTES: usize = 1 << 30;

impl Sandbox {
    /// Reads a file of up to 1 GiB.
    pub async fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        self.read_at_most(path, MAX_READ_BYTES).await?.ok_or_else(|| {
            let message = format!("{path} is larger than 1 GiB; copy it out instead of reading it");
            Error::new(ErrorKind::Exhausted, message)
        })
    }

    /// `None` for a file that is larger.
    pub async fn read_at_most(&self, path: &str, max_bytes: usize) -> Result<Option<Vec<u8>>> {
        let mut reply =
            self.open(Method::GET, &self.route("/file", path, None), Body::empty()).await?;
        let mut contents = Vec::new();
        while contents.len() <= max_bytes {
            match reply.next_frame().await {
                Frame::Stdout(bytes) => contents.extend_from_slice(&bytes),
                Frame::Stderr(_) => {}
                Frame::Ended(_) => return Ok(Some(contents)),
                Frame::Failed(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Writes a file, and makes the directories above it.
    pub async fn write_file(&self, path: &str, contents: impl Into<Bytes>) -> Result<()> {
        let body = Body::bytes(contents.into());
        finish(self.open(Method::PUT, &self.route("/file", path, None), body).await?).await
    }

    /// Copies a local file or directory into the sandbox, as `cp -r` would.
    pub async fn copy_in(&self, source: &Path, destination: &str) -> Result<()> {
        let failed = |error| Error::io(format_args!("copy {}", source.display()), &error);
        source.symlink_metadata().map_err(failed)?;
        let name =
            cordon_tree::copy::name_of(source).map(|name| name.to_string_lossy().into_owned());
        let (writer, reader) = tokio::io::duplex(CHUNK_BYTES);
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, SyncIoBridge::new(writer));
        let (source, (report, mut packing)) = (source.to_owned(), oneshot::channel());
        // A failure is reported before the stream ends, and so before the receiver can object.
        spawn_blocking(move || report.send(cordon_tree::copy::pack(&source, &mut writer)));

        let body = Body::stream(ReaderStream::with_capacity(reader, CHUNK_BYTES));
        let route = self.route("/archive", destination, name);
        let received = finish(self.open(Method::PUT, &route, body).await?).await;
        let packed = if received.is_ok() { packing.await.ok() } else { packing.try_recv().ok() };
        match packed {
            // The receiver may stop reading before the archive's final padding.
            Some(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => Err(failed(error)),
            _ => received,
        }
    }

    /// Copies a file or directory out of the sandbox, as `cp -r` would.
    pub async fn copy_out(&self, source: &str, destination: &Path) -> Result<()> {
        self.copy_out_at_most(source, destination, u64::MAX).await
    }

    /// As [`Self::copy_out`], but fails once the archive exceeds `max_bytes`. What was copied by
    /// then stays at `destination`.
    pub async fn copy_out_at_most(
        &self,
        source: &str,
        destination: &Path,
        max_bytes: u64,
    ) -> Result<()> {
        let reply =
            self.open(Method::GET, &self.route("/archive", source, None), Body::empty()).await?;
        let (writer, reader) = tokio::io::duplex(CHUNK_BYTES);
        let mut reader = BufReader::with_capacity(CHUNK_BYTES, SyncIoBridge::new(reader));
        let (source, target) = (source.to_owned(), destination.to_owned());
        let unpacking = spawn_blocking(move || {
            let name = cordon_tree::copy::name_of(source.as_ref());
            let unpacked = cordon_tree::copy::unpack((&mut reader).take(max_bytes), &target, name);
            // Reading on lets the sender finish, so that its error is never caused by this side.
            io::copy(&mut reader, &mut io::sink()).and(unpacked)
        });

        let sent = reply.forward(writer, tokio::io::sink()).await;
        let unpacked = unpacking.await.map_err(io::Error::other).flatten();
        sent?;
        unpacked.map_err(|error| Error::io(format_args!("write {}", destination.display()), &error))
    }

    fn route(&self, route: &str, path: &str, name: Option<String>) -> String {
        with_query(route, &FileQuery { path: path.to_owned(), user: self.file_user.clone(), name })
    }
}

async fn finish(job: Execution) -> Result<()> {
    job.forward(tokio::io::sink(), tokio::io::sink()).await.map(drop)
}
