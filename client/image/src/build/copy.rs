//! `COPY` and `ADD`.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use cordon_api::{Digest, Result, Sandbox};
use cordon_tree::errand::Errand;
use cordon_tree::{Packer, Selection};
use digest_io::IoWrapper;
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::context::is_archive;
use super::download::Download;
use super::steps::Builder;
use crate::blob::decompress;
use crate::dockerfile::recipe::{Action, Source, Transfer};
use crate::{blocking, digest_of, errand, pipe};

/// What one tar stream is made from.
enum Parcel {
    Files(Selection),
    Archive(PathBuf),
    /// A file that is in no context.
    One {
        name: String,
        mode: u32,
        size: u64,
        content: Box<dyn Read + Send>,
    },
}

impl Parcel {
    fn write(self, output: &mut impl Write) -> io::Result<()> {
        let mut packer;
        match self {
            Self::Archive(path) => {
                return io::copy(&mut decompress(File::open(path)?)?, output).map(drop);
            }
            Self::Files(selection) => {
                packer = Packer::new(output);
                selection.pack(&mut packer)?;
            }
            Self::One { name, mode, size, content } => {
                packer = Packer::new(output);
                packer.add_content(Path::new(&name), mode, size, content)?;
            }
        }
        packer.finish()
    }
}

impl Builder<'_> {
    /// A digest of the content of each thing that the action reads.
    pub async fn fingerprints(&self, action: &Action) -> Result<Vec<Digest>> {
        let mut digests = Vec::new();
        for (source, transfer) in action.sources() {
            digests.push(match source {
                Source::Context { pattern, .. } => {
                    let selection = self.context.select(pattern, &transfer.exclude);
                    let digest = blocking(|| fingerprint(&selection?)).await;
                    digest.map_err(|error| self.context.failed(&error))?
                }
                Source::Image { origin, .. } => {
                    digest_of(json!(self.stack_of(origin).layers).to_string())
                }
                Source::Url { url, checksum: None } => self.download(url, None).await?.digest,
                // The action itself says all of these.
                Source::Url { .. } | Source::Text { .. } => continue,
            });
        }
        Ok(digests)
    }

    pub async fn copy(&self, sandbox: &Sandbox, transfer: &Transfer) -> Result<()> {
        for source in &transfer.sources {
            let parcels = match source {
                Source::Image { origin, pattern } => {
                    let from = self.start(&self.stack_of(origin), false).await?;
                    let send = Errand::Send {
                        pattern: pattern.clone(),
                        exclude: transfer.exclude.clone(),
                    };
                    let receive = receive(transfer, transfer.may_rename, None, transfer.mode);
                    errand::relay(&from, &send, sandbox, &receive).await?;
                    continue;
                }
                Source::Context { pattern, unpacks_archives } => {
                    let selection = self.context.select(pattern, &transfer.exclude);
                    parcels_of(
                        selection.map_err(|error| self.context.failed(&error))?,
                        *unpacks_archives,
                    )
                }
                Source::Text { name, content } => {
                    let (size, content) =
                        (content.len() as u64, Box::new(io::Cursor::new(content.clone())));
                    vec![Parcel::One { name: name.clone(), mode: 0o644, size, content }]
                }
                Source::Url { url, checksum } => {
                    let Download { name, content, .. } = self.download(url, *checksum).await?;
                    vec![Parcel::One {
                        name,
                        mode: 0o600,
                        size: content.range.end,
                        content: Box::new(content),
                    }]
                }
            };
            let may_rename = transfer.may_rename && parcels.len() == 1;
            for parcel in parcels {
                let errand = match parcel {
                    // In Docker, `--chmod` does not reach into an archive.
                    Parcel::Archive(_) => receive(transfer, false, None, None),
                    _ => receive(transfer, may_rename, Some("0:0"), transfer.mode),
                };
                let (tar, writing) = pipe::from_thread(move |output| parcel.write(output));
                let received = errand::feed(sandbox, &errand, tar).await;
                writing.await.map_err(|error| self.context.failed(&error)).and(received)?;
            }
        }
        Ok(())
    }
}

/// Without `--chown` or a `default_owner`, files keep the owners that they had.
fn receive(
    transfer: &Transfer,
    may_rename: bool,
    default_owner: Option<&str>,
    mode: Option<u32>,
) -> Errand {
    let owner = transfer.owner.as_deref().or(default_owner).map(str::to_owned);
    Errand::Receive { destination: transfer.destination.clone(), may_rename, owner, mode }
}

fn parcels_of(selection: Selection, unpacks_archives: bool) -> Vec<Parcel> {
    let parcel = |one: Selection| match one.only_file().filter(|file| is_archive(file)) {
        Some(archive) => Parcel::Archive(archive),
        None => Parcel::Files(one),
    };
    if unpacks_archives {
        selection.split().into_iter().map(parcel).collect()
    } else {
        vec![Parcel::Files(selection)]
    }
}

fn fingerprint(selection: &Selection) -> io::Result<Digest> {
    let mut hasher = IoWrapper(Sha256::new());
    let mut packer = Packer::new(BufWriter::new(&mut hasher)).without_times_and_owners();
    selection.pack(&mut packer)?;
    packer.finish()?;
    Ok(Digest(hasher.0.finalize().into()))
}
