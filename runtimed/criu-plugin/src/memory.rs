//! Loads a checkpoint's regions into this process.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cordon_init::channel;
use cordon_nursery::criu::{REGIONS, Region, Source};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};

use crate::sys::{self, Mapping};

/// How much one thread loads at a time. A multiple of any huge page's size that is worth having.
const PIECE_BYTES: usize = 8 << 20;
const MAX_THREADS: usize = 8;

/// Bytes to fill, with the source that has them and their offset in it.
type Piece<'a> = (&'a mut [u8], &'a Source, u64);

/// In the order of their regions.
pub fn loaded() -> MutexGuard<'static, Vec<Mapping>> {
    static LOADED: Mutex<Vec<Mapping>> = Mutex::new(Vec::new());
    LOADED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Leaves out the regions that this process has inherited.
pub fn load(checkpoint: &OwnedFd) -> io::Result<()> {
    let open = |name: &str| rustix::fs::openat(checkpoint, name, OFlags::CLOEXEC, Mode::empty());
    let regions: Vec<Region> =
        postcard::from_bytes(&channel::disclose(open(REGIONS)?)?).map_err(io::Error::other)?;
    let regions = regions.get(loaded().len()..).unwrap_or_default();
    let mappings = regions.iter().map(|region| Mapping::new(region.length, region.flags));
    let mut mappings = mappings.collect::<io::Result<Vec<_>>>()?;

    let pieces: Vec<_> = mappings
        .iter_mut()
        .zip(regions)
        .flat_map(|(mapping, region)| split(mapping.bytes(), region))
        .collect();
    let total_bytes: usize = pieces.iter().map(|(bytes, ..)| bytes.len()).sum();
    let threads = std::thread::available_parallelism()?
        .get()
        .min(MAX_THREADS)
        .min(1 + total_bytes / PIECE_BYTES);
    let pieces = Mutex::new(pieces);
    let next = || pieces.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let work = || {
        std::iter::from_fn(next).try_for_each(|(bytes, source, offset)| {
            sys::populate(bytes);
            match source {
                Source::File(name) => File::from(open(name)?).read_exact_at(bytes, offset),
                Source::Process(pid) => read_process(*pid, bytes, offset),
            }
        })
    };
    std::thread::scope(|scope| {
        let helpers = (1..threads).map(|_| std::thread::Builder::new().spawn_scoped(scope, work));
        // A thread that cannot be had only makes this slower.
        let helpers: Vec<_> = helpers.flatten().collect();
        let joined = |helper: std::thread::ScopedJoinHandle<_>| {
            helper.join().unwrap_or(Err(io::ErrorKind::Other.into()))
        };
        work().and(helpers.into_iter().try_for_each(joined))
    })?;
    loaded().extend(mappings);
    Ok(())
}

fn read_process(pid: i32, bytes: &mut [u8], address: u64) -> io::Result<()> {
    let theirs =
        RemoteIoVec { base: address.try_into().map_err(io::Error::other)?, len: bytes.len() };
    let length = process_vm_readv(Pid::from_raw(pid), &mut [IoSliceMut::new(bytes)], &[theirs])?;
    (length == theirs.len).ok_or(io::ErrorKind::UnexpectedEof.into())
}

/// Cuts at aligned addresses, so that no huge page is divided.
fn split<'a>(mut rest: &'a mut [u8], region: &'a Region) -> Vec<Piece<'a>> {
    let mut pieces = Vec::new();
    for run in &region.runs {
        let skipped = run.start - (region.length - rest.len());
        let mut bytes;
        (bytes, rest) = rest[skipped..].split_at_mut(run.length);
        while !bytes.is_empty() {
            let offset = run.offset + (run.length - bytes.len()) as u64;
            let length = bytes.len().min(PIECE_BYTES - bytes.as_ptr().addr() % PIECE_BYTES);
            let piece;
            (piece, bytes) = bytes.split_at_mut(length);
            pieces.push((piece, &region.source, offset));
        }
    }
    pieces
}
