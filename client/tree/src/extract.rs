//! Writes out the entries of a tar stream.
//!
//! For a layer and a build, paths and links resolve as usual, and the caller's root directory
//! confines them: the daemon changes its thread's root to the layer, and init is inside its sandbox.
//! A copy may land on the host, so there each directory is checked to be inside the target.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};

use crate::read::{Entry, Extent, Kind, Reader, cut_short};
use crate::{about, fit_id, invalid, normalize, whiteout};

/// The attributes that an image may set. Others, overlayfs's above all, would act on the host.
const ATTRIBUTES: [&str; 3] = ["user.", "security.capability", "system.posix_acl_"];
/// A run of zeros this long is left as a hole.
const HOLE: [u8; 16 << 10] = [0; _];
const DISK_BLOCK_BYTES: u64 = 4096;
const IMPLIED: &str = "trusted.cordon.implied";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub entries: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Roughly what it takes on disk.
    pub bytes: u64,
    pub entries: u64,
    /// Whether some directory [is implied](is_implied).
    pub has_implied: bool,
}

/// Unpacks an OCI layer into the root directory, in overlayfs's format. Devices are left out.
pub fn extract_layer(input: impl BufRead, limits: Limits) -> io::Result<Usage> {
    let mut extractor = Extractor::new(Path::new("/"), Purpose::Layer(limits));
    extractor.extract(None, Reader::new(input))?;
    Ok(extractor.usage)
}

/// Unpacks into the directory `destination`, beside what is there. With `may_rename`, an archive
/// that starts with no directory holds one file, which takes the name `destination` unless that is
/// a directory. A link at `destination` is followed, and an empty archive changes nothing.
pub fn merge(
    input: impl BufRead,
    destination: &Path,
    may_rename: bool,
    owner: Option<Owner>,
    mode: Option<u32>,
) -> io::Result<()> {
    let mut reader = Reader::new(input);
    let Some(mut first) = reader.next_entry()? else { return Ok(()) };
    let destination = Path::new("/").join(crate::resolve_in(Path::new("/"), destination)?);
    let (is_tree, is_new) = (matches!(first.kind, Kind::Directory), !destination.is_dir());
    let mut directory = destination.as_path();
    if let (Some(parent), Some(name)) = (destination.parent(), destination.file_name())
        && may_rename
        && is_new
        && !is_tree
    {
        (directory, first.path) = (parent, name.into());
    }
    make_directories(directory, owner.unwrap_or_default())?;
    if let Some(mode) = mode.filter(|_| is_tree && is_new) {
        // The mode may be meant for files, so whoever may read the directory may enter it.
        fs::set_permissions(directory, fs::Permissions::from_mode(mode | ((mode & 0o444) >> 2)))?;
    }
    Extractor::new(directory, Purpose::Build { owner, mode }).extract(Some(first), reader)
}

/// Whether a layer has this directory only because files are in it, with no entry of its own.
pub fn is_implied(directory: &Path) -> bool {
    xattr::get_deref(directory, IMPLIED).is_ok_and(|mark| mark.is_some())
}

/// Makes what is missing of `path`.
pub fn make_directories(path: &Path, owner: Owner) -> io::Result<()> {
    let path = crate::resolve_in(Path::new("/"), path)?;
    let mut extractor =
        Extractor::new(Path::new("/"), Purpose::Build { owner: Some(owner), mode: None });
    extractor.make_missing(&Path::new("/").join(&path)).map_err(about(path.display()))
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Layer(Limits),
    /// These two replace what the entries say.
    Build {
        owner: Option<Owner>,
        mode: Option<u32>,
    },
    /// Files become the receiver's, with no setuid bit or attribute. The root has no link in it.
    Copy,
}

pub(crate) struct Extractor<'a> {
    root: &'a Path,
    purpose: Purpose,
    usage: Usage,
    parent: Option<Parent>,
    /// A copy's directories get their modes last, or a user could not fill a read-only one.
    modes_due: Vec<(PathBuf, u32)>,
}

/// The directory that is being filled. It gets its time back when the entries move on to another.
struct Parent {
    named: PathBuf,
    located: PathBuf,
    fd: OwnedFd,
    modified: Timespec,
}

impl<'a> Extractor<'a> {
    pub fn new(root: &'a Path, purpose: Purpose) -> Self {
        Self { root, purpose, usage: Usage::default(), parent: None, modes_due: Vec::new() }
    }

    /// `first` is an entry that was read already.
    pub fn extract(
        &mut self,
        mut first: Option<Entry>,
        mut reader: Reader<impl BufRead>,
    ) -> io::Result<()> {
        while let Some(entry) =
            first.take().map_or_else(|| reader.next_entry(), |entry| Ok(Some(entry)))?
        {
            self.add(&entry, reader.data())?;
        }
        self.finish()
    }

    pub fn add(&mut self, entry: &Entry, data: &mut impl BufRead) -> io::Result<()> {
        let relative = normalize(&entry.path);
        self.add_as(&relative, entry, data).map_err(about(relative.display()))
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.leave()?;
        let mut due = self.modes_due.drain(..).rev();
        due.try_for_each(|(path, mode)| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
    }

    fn is_layer(&self) -> bool {
        matches!(self.purpose, Purpose::Layer(_))
    }

    fn add_as(
        &mut self,
        relative: &Path,
        entry: &Entry,
        data: &mut impl BufRead,
    ) -> io::Result<()> {
        self.count(match &entry.kind {
            Kind::File { extents, .. } => extents.iter().map(|extent| extent.length).sum(),
            Kind::Directory => DISK_BLOCK_BYTES,
            _ => 0,
        })?;
        // The entry for the root itself changes nothing.
        let (Some(directory), Some(name)) = (relative.parent(), relative.file_name()) else {
            return Ok(());
        };
        let parent = match self.parent.take_if(|parent| parent.named == directory) {
            Some(parent) => parent,
            None => self.enter(directory)?,
        };
        match self.is_layer().then(|| whiteout::translate(&parent.located, name)).flatten() {
            Some(translated) => translated?,
            None => {
                let path = parent.located.join(name);
                match self.create(&parent.fd, name, entry, data) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                        self.replace(&path, entry, |this| {
                            this.create(&parent.fd, name, entry, data)
                        })?;
                    }
                    created => created?,
                }
                self.describe(&parent.fd, name, &path, entry)?;
            }
        }
        self.parent = Some(parent);
        Ok(())
    }

    fn enter(&mut self, named: &Path) -> io::Result<Parent> {
        self.leave()?;
        let path = self.root.join(named);
        self.make_missing(&path)?;
        let located = self.locate(&path)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = File::from(rustix::fs::open(&located, flags, Mode::empty())?);
        let metadata = directory.metadata()?;
        let modified = Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() };
        Ok(Parent { named: named.to_owned(), located, fd: directory.into(), modified })
    }

    fn leave(&mut self) -> io::Result<()> {
        let Some(left) = self.parent.take().filter(|left| left.located != self.root) else {
            return Ok(());
        };
        Ok(rustix::fs::utimensat(left.fd, ".", &times(left.modified), AtFlags::empty())?)
    }

    /// For a copy, the directory's path with no link in it, which no later entry can lead astray.
    fn locate(&self, directory: &Path) -> io::Result<PathBuf> {
        let Purpose::Copy = self.purpose else { return Ok(directory.to_owned()) };
        let inside = Some(directory.canonicalize()?).filter(|real| real.starts_with(self.root));
        inside.ok_or_else(|| invalid("a link leads outside the copy"))
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        let on_disk = bytes.checked_next_multiple_of(DISK_BLOCK_BYTES).unwrap_or(u64::MAX);
        self.usage.bytes = self.usage.bytes.saturating_add(on_disk);
        self.usage.entries += 1;
        let (limit, unit) = match self.purpose {
            Purpose::Layer(most) if self.usage.bytes > most.bytes => (most.bytes, "bytes"),
            Purpose::Layer(most) if self.usage.entries > most.entries => (most.entries, "entries"),
            _ => return Ok(()),
        };
        Err(invalid(format!("the layer has more than the daemon's limit of {limit} {unit}")))
    }

    fn make_missing(&mut self, directory: &Path) -> io::Result<()> {
        let missing: Vec<_> = directory.ancestors().take_while(|path| !path.is_dir()).collect();
        for path in missing.into_iter().rev() {
            self.count(DISK_BLOCK_BYTES)?;
            self.locate(path.parent().unwrap_or(path))?;
            let made_over_whiteout = self.is_layer() && remove_whiteout(path)?;
            fs::create_dir(path).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
                _ => error,
            })?;
            if let Some(Owner { uid, gid }) = self.owner(Owner::default()) {
                std::os::unix::fs::chown(path, Some(uid), Some(gid))?;
                fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
            }
            if made_over_whiteout {
                whiteout::make_opaque(path)?;
            } else if self.is_layer() {
                xattr::set(path, IMPLIED, b"")?;
                self.usage.has_implied = true;
            }
        }
        Ok(())
    }

    fn owner(&self, written: Owner) -> Option<Owner> {
        match self.purpose {
            Purpose::Build { owner: Some(owner), .. } => Some(owner),
            Purpose::Copy => None,
            _ => Some(written),
        }
    }

    /// Fails before it reads any data if the name is taken, and never follows a link that has it.
    fn create(
        &self,
        parent: &OwnedFd,
        name: &OsStr,
        entry: &Entry,
        data: &mut impl BufRead,
    ) -> io::Result<()> {
        let private = Mode::RUSR | Mode::WUSR;
        match &entry.kind {
            Kind::File { size, extents } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = rustix::fs::openat(parent, name, flags, private)?;
                fill(&file.into(), *size, extents, data)?;
            }
            Kind::Directory => rustix::fs::mkdirat(parent, name, Mode::RWXU)?,
            Kind::Symlink(target) => rustix::fs::symlinkat(target, parent, name)?,
            Kind::HardLink(target) => {
                let path = self.root.join(normalize(target));
                let linked = self.locate(path.parent().unwrap_or(&path)).and_then(|_| {
                    Ok(rustix::fs::linkat(parent, &path, parent, name, AtFlags::empty())?)
                });
                linked.map_err(about(format_args!("link to {}", target.display())))?;
            }
            Kind::Fifo => rustix::fs::mknodat(parent, name, FileType::Fifo, private, 0)?,
            Kind::Device => {}
        }
        Ok(())
    }

    /// Directories merge. Anything else gives way to the later entry.
    fn replace(
        &self,
        path: &Path,
        entry: &Entry,
        create: impl FnOnce(&Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let (old, is_directory) = (path.symlink_metadata()?, matches!(entry.kind, Kind::Directory));
        match (is_directory, self.is_layer()) {
            (true, true) if old.is_dir() => return xattr::remove(path, IMPLIED).or(Ok(())),
            // A copy of `bin/` must not replace the link from /bin to /usr/bin.
            (true, false) if path.is_dir() => return Ok(()),
            (false, false) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            _ if old.is_dir() => fs::remove_dir_all(path)?,
            _ => fs::remove_file(path)?,
        }
        create(self)?;
        // What the earlier entry hid of the lower layers stays hidden.
        if is_directory && self.is_layer() { whiteout::make_opaque(path) } else { Ok(()) }
    }

    /// The owner comes first, since changing it clears the setuid bits and the capabilities.
    fn describe(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        path: &Path,
        entry: &Entry,
    ) -> io::Result<()> {
        let at = match entry.kind {
            Kind::Device | Kind::HardLink(_) => return Ok(()),
            Kind::Symlink(_) => AtFlags::SYMLINK_NOFOLLOW,
            _ => AtFlags::empty(),
        };
        let owner = self.owner(Owner { uid: fit_id(entry.uid), gid: fit_id(entry.gid) });
        if let Some(Owner { uid, gid }) = owner {
            rustix::fs::chownat(
                parent,
                name,
                Some(Uid::from_raw(uid)),
                Some(Gid::from_raw(gid)),
                at,
            )?;
        }
        let set_mode = |mode: u32| rustix::fs::chmodat(parent, name, mode.into(), at);
        match (&entry.kind, self.purpose) {
            (Kind::Symlink(_), _) => {}
            (Kind::Directory, Purpose::Copy) => {
                self.modes_due.push((self.locate(path)?, entry.mode & 0o777))
            }
            (_, Purpose::Copy) => set_mode(entry.mode & 0o777)?,
            (_, Purpose::Build { mode: Some(mode), .. }) => set_mode(mode)?,
            _ => set_mode(entry.mode)?,
        }
        if owner.is_some() && matches!(entry.kind, Kind::File { .. } | Kind::Directory) {
            for (key, value) in entry.attributes.iter().filter(|(key, _)| is_allowed(key)) {
                let key = OsStr::from_bytes(key);
                xattr::set_deref(path, key, value).map_err(about(key.display()))?;
            }
        }
        Ok(rustix::fs::utimensat(parent, name, &times(entry.modified), at)?)
    }
}

fn is_allowed(attribute: &[u8]) -> bool {
    ATTRIBUTES.iter().any(|prefix| attribute.starts_with(prefix.as_bytes()))
        && !attribute.starts_with(b"user.overlay.")
}

/// Says whether there was one. A layer has no other character device.
fn remove_whiteout(path: &Path) -> io::Result<bool> {
    let is_whiteout = path.symlink_metadata().is_ok_and(|old| old.file_type().is_char_device());
    if is_whiteout { fs::remove_file(path).map(|()| true) } else { Ok(false) }
}

fn fill(file: &File, size: u64, extents: &[Extent], data: &mut impl BufRead) -> io::Result<()> {
    let mut written_to = 0;
    for &Extent { mut offset, length } in extents {
        let end = offset + length;
        while offset < end {
            let buffer = data.fill_buf()?;
            let count = buffer.len().min(usize::try_from(end - offset).unwrap_or(usize::MAX));
            if count == 0 {
                return Err(cut_short());
            }
            let chunk = &buffer[..count];
            if count < HOLE.len() || chunk.chunks(HOLE.len()).any(|run| run != &HOLE[..run.len()]) {
                file.write_all_at(chunk, offset)?;
                written_to = offset + count as u64;
            }
            data.consume(count);
            offset += count as u64;
        }
    }
    if written_to < size { file.set_len(size) } else { Ok(()) }
}

fn times(modified: Timespec) -> Timestamps {
    Timestamps { last_access: modified, last_modification: modified }
}
