//! One file of a source, and the ways to read it.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_api::Digest;
use cordon_tree::{about, invalid};
use digest_io::HashReader;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};

use crate::pipe::BUFFER_BYTES;
use crate::registry::Remote;

const MAX_JSON_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Blob {
    /// What errors call it.
    pub name: String,
    pub place: Place,
    /// The digest of the bytes as stored, where the source gives one.
    pub digest: Option<Digest>,
}

#[derive(Clone)]
pub enum Place {
    File(PathBuf),
    Member(Member),
    Remote(Remote),
}

impl Blob {
    /// Reading fails at the end of a blob that does not match its digest.
    pub fn open(&self) -> io::Result<Box<dyn Read>> {
        let stored: Box<dyn Read> = match &self.place {
            Place::File(path) => Box::new(File::open(path)?),
            Place::Member(member) => Box::new(member.clone()),
            Place::Remote(remote) => Box::new(remote.open()),
        };
        Ok(match self.digest {
            Some(expected) => Box::new(Verifier { stored: HashReader::new(stored), expected }),
            None => stored,
        })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> io::Result<T> {
        let parse = || {
            let mut json = Vec::new();
            if self.open()?.take(MAX_JSON_BYTES + 1).read_to_end(&mut json)? as u64 > MAX_JSON_BYTES
            {
                return Err(invalid(format!("it is larger than {} MiB", MAX_JSON_BYTES >> 20)));
            }
            Ok(serde_json::from_slice(&json)?)
        };
        parse().map_err(about(&self.name))
    }
}

/// A file in a tar archive. Any number of them can be read at once.
#[derive(Clone)]
pub struct Member {
    pub archive: Arc<File>,
    pub range: Range<u64>,
}

impl Read for Member {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = usize::try_from(self.range.end - self.range.start).unwrap_or(usize::MAX);
        let wanted = left.min(buffer.len());
        let count = self.archive.read_at(&mut buffer[..wanted], self.range.start)?;
        self.range.start += count as u64;
        Ok(count)
    }
}

struct Verifier {
    stored: HashReader<Sha256, Box<dyn Read>>,
    expected: Digest,
}

impl Read for Verifier {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stored.read(buffer)?;
        let is_at_end = count == 0 && !buffer.is_empty();
        if is_at_end && self.stored.get_hasher().clone().finalize()[..] != self.expected.0 {
            return Err(invalid("its content does not match its digest; get the image again"));
        }
        Ok(count)
    }
}

pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    /// Goes by the first bytes, since media types and file names are often wrong.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', _, 0x31, 0x41, ..] => Some(Self::Bzip2),
            _ => None,
        }
    }
}

/// Each decoder takes any number of concatenated streams, and so reads its input to the end.
pub fn decompress(mut input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    input.by_ref().take(8).read_to_end(&mut start)?;
    let compression = Compression::of(&start);
    let input = BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(start).chain(input));
    Ok(match compression {
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(input)?),
        Some(Compression::Xz) => Box::new(lzma_rust2::XzReader::new(input, true)),
        Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        None => Box::new(input),
    })
}
