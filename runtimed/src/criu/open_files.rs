//! Reads and mends a dump's list of open files.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::edit::{Image, Message};

const FILES: &str = "files.img";
const REGULAR: u32 = 3;
const REGULAR_FLAGS: u32 = 2;
const REGULAR_PATH: u32 = 6;
const REGULAR_SIZE: u32 = 8;
const REGULAR_BUILD_ID: u32 = 11;
const TIMER: u32 = 12;
const TIMER_TICKS: u32 = 5;
/// Seconds and nanoseconds.
const TIMER_LEFT: [u32; 2] = [7, 8];
const TIMER_INTERVAL: [u32; 2] = [9, 10];

pub struct OpenFiles(Image);

/// What CRIU records of a file, and requires of the file at that path in a restore.
pub struct FileIdentity {
    pub size_bytes: u64,
    /// Empty if the file has none.
    pub build_id: Vec<u8>,
}

impl OpenFiles {
    pub fn read(dump: &Path) -> io::Result<Self> {
        Image::read(&dump.join(FILES)).map(Self)
    }

    /// Whether CRIU has given a file a name for the while, because the one that was opened is gone.
    pub fn has_borrowed_names(&self) -> bool {
        let is_borrowed = |name: &OsStr| name.as_bytes().starts_with(b"link_remap.");
        self.regular().any(|(path, _)| path.file_name().is_some_and(is_borrowed))
    }

    pub fn open_for_writing(&self) -> impl Iterator<Item = PathBuf> {
        let access_mode = u64::from(libc::O_ACCMODE.cast_unsigned());
        self.regular().filter(move |(_, flags)| flags & access_mode != 0).map(|(path, _)| path)
    }

    /// Returns the identity of the regular file at `path` in the sandbox.
    pub fn get_identity(&self, path: &str) -> io::Result<FileIdentity> {
        let mut files = self.0.entries.iter().flat_map(|entry| entry.messages(REGULAR)).flatten();
        let file = files
            .find(|file| file.bytes(REGULAR_PATH) == path.as_bytes())
            .ok_or_else(|| io::Error::other(format!("{FILES} has no entry for {path}")))?;
        let words = file.get_numbers(REGULAR_BUILD_ID).flat_map(u32::try_from);
        let build_id = words.flat_map(u32::to_ne_bytes).collect();
        Ok(FileIdentity { size_bytes: file.number(REGULAR_SIZE), build_id })
    }

    fn regular(&self) -> impl Iterator<Item = (PathBuf, u64)> {
        let files = self.0.entries.iter().flat_map(|entry| entry.messages(REGULAR)).flatten();
        files.map(|file| {
            (OsStr::from_bytes(file.bytes(REGULAR_PATH)).into(), file.number(REGULAR_FLAGS))
        })
    }

    /// Makes the changes that a restore needs, and writes the image if there were any.
    pub fn edit_for_restore(mut self, dump: &Path) -> io::Result<()> {
        let has_changed = self.rewind_timers()? | self.clear_cpu_file_sizes()?;
        if has_changed { self.0.write(&dump.join(FILES)) } else { Ok(()) }
    }

    /// CRIU refuses to reopen a file whose size has changed, and a fork may have another CPU count.
    fn clear_cpu_file_sizes(&mut self) -> io::Result<bool> {
        let is_cpu_file = |file: &Message| {
            let path = Path::new(OsStr::from_bytes(file.bytes(REGULAR_PATH)));
            crate::cpus::files::MOUNT_POINTS.iter().any(|mount_point| path.starts_with(mount_point))
        };
        let mut has_changed = false;
        for entry in &mut self.0.entries {
            let Some(mut file) = entry.messages(REGULAR)?.pop().filter(is_cpu_file) else {
                continue;
            };
            file.remove_field(REGULAR_SIZE);
            entry.set_messages(REGULAR, &[file])?;
            has_changed = true;
        }
        Ok(has_changed)
    }

    /// A periodic timer that has fired shows no time left until it is read, and CRIU would restore
    /// it as stopped.
    fn rewind_timers(&mut self) -> io::Result<bool> {
        let has_fired = |timer: &Message| {
            timer.number(TIMER_TICKS) > 0 && TIMER_LEFT.map(|field| timer.number(field)) == [0, 0]
        };
        let mut has_changed = false;
        for entry in &mut self.0.entries {
            let Some(mut timer) = entry.messages(TIMER)?.pop().filter(has_fired) else { continue };
            for (left, interval) in TIMER_LEFT.into_iter().zip(TIMER_INTERVAL) {
                timer.set_number(left, timer.number(interval));
            }
            entry.set_messages(TIMER, &[timer])?;
            has_changed = true;
        }
        Ok(has_changed)
    }
}
