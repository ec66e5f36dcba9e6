//! Gives init's executable to the checkpoints that an earlier release saved without it.
//!
//! A daemon's binary embeds that executable verbatim, and an adopted sandbox runs it. A candidate
//! must have the size and the build ID that CRIU recorded in the checkpoint.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::images::DUMP;
use super::init_executable::FILE_NAME;
use super::open_files::{FileIdentity, OpenFiles};
use crate::error::{Context, Error, ErrorKind, Result, log_failure};
use crate::files::Dir;
use crate::launcher::stage;
use crate::sandboxes::Sandboxes;
use crate::snapshots::{Snapshot, Snapshots};
use crate::store;

/// The magic number and the class of a 64-bit ELF file.
const ELF_MAGIC: &[u8] = b"\x7fELF\x02";
const NT_GNU_BUILD_ID: u32 = 3;
/// Linkers put the build ID note in the first page, so that core dumps include it.
const NOTE_SEARCH_BYTES: usize = 4096;

/// A snapshot whose checkpoint has no copy of init's executable.
struct IncompleteSnapshot<'a> {
    snapshot: &'a Snapshot,
    directory: &'a Path,
    expected: FileIdentity,
}

/// Completes each checkpoint whose executable can be found, and removes the previous daemons'
/// binaries once all are complete. Failures are logged, and the next start tries again.
pub async fn migrate_checkpoints(snapshots: &Snapshots, sandboxes: &Sandboxes) {
    let snapshots = snapshots.all();
    let directories: Vec<_> =
        snapshots.iter().filter_map(|it| Some((it, find_incomplete_checkpoint(it)?))).collect();
    let mut pending = Vec::new();
    for (snapshot, directory) in &directories {
        match read_expected_identity(directory) {
            Ok(expected) => pending.push(IncompleteSnapshot { snapshot, directory, expected }),
            Err(error) => tracing::warn!(snapshot = %snapshot.id, "{error}"),
        }
    }
    let has_unreadable_checkpoint = pending.len() < directories.len();

    let binaries = list_previous_daemons();
    for path in &binaries {
        if !pending.is_empty() {
            let binary = fs::read(path).context(format_args!("read {}", path.display()));
            log_failure(binary.map(|binary| complete_from(&binary, &mut pending)));
        }
    }
    complete_from(stage::INIT_EXECUTABLE, &mut pending);
    for sandbox in sandboxes.all() {
        if !pending.is_empty() {
            let executable = sandbox.read_init_executable().await;
            log_failure(executable.map(|it| complete_from(&it.unwrap_or_default(), &mut pending)));
        }
    }

    for IncompleteSnapshot { snapshot, expected, .. } in &pending {
        tracing::warn!(snapshot = %snapshot.id, "{}", describe_missing_init(expected));
    }
    if pending.is_empty() && !has_unreadable_checkpoint {
        for path in binaries {
            log_failure(fs::remove_file(&path).context(format_args!("remove {}", path.display())));
        }
    }
}

/// Fails if the checkpoint in `images` has no copy of its init, and this daemon's is another build.
pub fn check_init_is_available(images: &Dir) -> Result<()> {
    if images.path().join(FILE_NAME).exists() {
        return Ok(());
    }
    let expected = read_expected_identity(&images.path())?;
    if has_identity(stage::INIT_EXECUTABLE, &expected) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unforkable, describe_missing_init(&expected)))
}

fn describe_missing_init(FileIdentity { size_bytes, build_id }: &FileIdentity) -> String {
    format!(
        "the snapshot's processes need the init of the earlier runtimed that saved them \
         ({size_bytes} bytes, build ID {}); copy that runtimed binary into {}/ and restart the \
         daemon. Until then the snapshot is kept, and forks with --files-only",
        hex::encode(build_id),
        store::get_previous_daemons_directory().display()
    )
}

/// Returns the directory of the snapshot's checkpoint, if that has no copy of init's executable.
fn find_incomplete_checkpoint(snapshot: &Snapshot) -> Option<PathBuf> {
    let directory = snapshot.seed.checkpoint.as_ref()?.images.get_disk_path()?;
    (!directory.join(FILE_NAME).exists()).then_some(directory)
}

fn read_expected_identity(directory: &Path) -> Result<FileIdentity> {
    OpenFiles::read(&directory.join(&*DUMP.to_string_lossy()))
        .and_then(|files| files.get_identity(stage::INIT))
        .context("read the identity of init's executable from CRIU's images")
}

fn list_previous_daemons() -> Vec<PathBuf> {
    let entries = fs::read_dir(store::get_previous_daemons_directory());
    entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Completes the snapshots whose executable `source` is or embeds, and removes them from `pending`.
fn complete_from(source: &[u8], pending: &mut Vec<IncompleteSnapshot>) {
    if pending.is_empty() {
        return;
    }
    let candidates = find_elf_files(source);
    pending.retain(|IncompleteSnapshot { snapshot, directory, expected }| {
        let Some(executable) = candidates.iter().find(|elf| has_identity(elf, expected)) else {
            return true;
        };
        let written = write_durably(directory, executable);
        match &written {
            Ok(()) => tracing::info!(snapshot = %snapshot.id, "recovered init's executable"),
            Err(error) => {
                tracing::warn!(snapshot = %snapshot.id, "cannot save init's executable: {error}");
            }
        }
        written.is_err()
    });
}

/// The copy must survive a power failure, because its source is removed next.
fn write_durably(directory: &Path, executable: &[u8]) -> io::Result<()> {
    let path = directory.join(FILE_NAME);
    let partial_path = path.with_extension("partial");
    let mut file = File::create(&partial_path)?;
    file.write_all(executable)?;
    file.sync_all()?;
    fs::rename(partial_path, path)?;
    File::open(directory)?.sync_all()
}

/// Returns every complete ELF file in `bytes`, at any offset.
fn find_elf_files(bytes: &[u8]) -> Vec<&[u8]> {
    let windows = bytes.windows(ELF_MAGIC.len()).enumerate();
    let offsets = windows.filter_map(|(offset, window)| (window == ELF_MAGIC).then_some(offset));
    offsets.filter_map(|offset| slice_elf_file(&bytes[offset..])).collect()
}

/// Returns the ELF file that `bytes` starts with. It ends with its section header table.
fn slice_elf_file(bytes: &[u8]) -> Option<&[u8]> {
    const E_SHOFF: usize = 40;
    const E_SHENTSIZE: usize = 58;
    const E_SHNUM: usize = 60;
    let read_u16 = |offset| Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?));
    let table_offset = u64::from_ne_bytes(*bytes.get(E_SHOFF..)?.first_chunk()?);
    let table_bytes = u64::from(read_u16(E_SHENTSIZE)?) * u64::from(read_u16(E_SHNUM)?);
    bytes.get(..usize::try_from(table_offset.checked_add(table_bytes)?).ok()?)
}

/// Makes the comparison that CRIU makes at a restore: the size, and the build ID if it has one.
fn has_identity(elf: &[u8], FileIdentity { size_bytes, build_id }: &FileIdentity) -> bool {
    let note = [&NT_GNU_BUILD_ID.to_ne_bytes()[..], b"GNU\0", build_id].concat();
    let mut windows = elf.windows(note.len()).take(NOTE_SEARCH_BYTES);
    elf.len() as u64 == *size_bytes && (build_id.is_empty() || windows.any(|bytes| bytes == note))
}
