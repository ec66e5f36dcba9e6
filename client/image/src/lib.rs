//! Brings images to the daemon: from registries, from files, and from Dockerfiles.
//!
//! The daemon takes only plain tar streams and snapshots. Registries, credentials, image formats
//! and decompression are dealt with here, without privilege.
//!
//! ```no_run
//! # async fn example() -> cordon_api::Result<()> {
//! let images = cordon_image::Images::new(&cordon_api::Client::from_env())?;
//! images.ensure("debian:12").await?;
//! # Ok(())
//! # }
//! ```

mod blob;
mod build;
mod dockerfile;
mod errand;
mod export;
mod http;
mod import;
mod layer;
mod oci;
mod pipe;
mod plan;
mod platform;
mod progress;
mod registry;
mod settings;

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use cordon_api::{Client, Digest, Error, ErrorKind, ImageInfo, Result};
use sha2::{Digest as _, Sha256};
use tokio::sync::Semaphore;

pub use crate::build::{Build, Outline};
pub use crate::export::sealed_name;
pub use crate::progress::Event;
use crate::progress::Watcher;
pub use crate::settings::{RegistrySettings, Settings};

/// How many layers are fetched and unpacked at a time, over all images.
const PARALLEL_LAYERS: usize = 4;

/// Brings images to one daemon. Clones share their limit on transfers.
#[derive(Clone)]
pub struct Images {
    client: Client,
    settings: Arc<Settings>,
    transfers: Arc<Semaphore>,
    watcher: Watcher,
}

impl Images {
    /// Reads the user's [`Settings`].
    pub fn new(client: &Client) -> Result<Self> {
        Ok(Self::with_settings(client, Settings::load()?))
    }

    pub fn with_settings(client: &Client, settings: Settings) -> Self {
        Self {
            client: client.clone(),
            settings: Arc::new(settings),
            transfers: Arc::new(Semaphore::new(PARALLEL_LAYERS)),
            watcher: Arc::new(|_| {}),
        }
    }

    /// Reports progress to `watcher`, which may be called from any thread.
    pub fn watched(self, watcher: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { watcher: Arc::new(watcher), ..self }
    }

    /// The image that has this name, which is pulled if the daemon lacks it. However many callers
    /// and processes ask at once, one pulls and the rest wait.
    pub async fn ensure(&self, name: &str) -> Result<ImageInfo> {
        self.once(name, Box::pin(self.pull(name))).await
    }

    /// Awaits `make` only if the image is missing, and nobody else is making it.
    async fn once(
        &self,
        name: &str,
        make: impl Future<Output = Result<ImageInfo>>,
    ) -> Result<ImageInfo> {
        if let Some(image) = self.client.find_image(name).await? {
            return Ok(image);
        }
        let _claim = self.client.claim(digest_of(name)).await?;
        match self.client.find_image(name).await? {
            Some(image) => Ok(image),
            None => make.await,
        }
    }
}

fn digest_of(bytes: impl AsRef<[u8]>) -> Digest {
    Digest(Sha256::digest(bytes).into())
}

fn bad_input(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::BadRequest, message)
}

/// `action` completes "cannot ...".
fn failed(action: impl Display, error: &io::Error) -> Error {
    let mut failure = Error::io(action, error);
    // Parsers and servers quote what a stranger wrote.
    failure.message = failure.message.replace(char::is_control, "\u{fffd}");
    failure
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten()
}

/// Reads a text file as an editor saved it, with any byte order mark and line ending.
fn read_text(path: &std::path::Path) -> io::Result<String> {
    const MAX_BYTES: u64 = 4 << 20;
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    if io::copy(&mut io::Read::take(file, MAX_BYTES + 1), &mut bytes)? > MAX_BYTES {
        return Err(cordon_tree::invalid("it is larger than 4 MiB"));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
    // Among line feeds, a carriage return may be part of a command.
    Ok(if text.trim_end().contains('\n') { text } else { text.replace('\r', "\n") })
}
