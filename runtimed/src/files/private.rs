//! Mounts private directories in a copy of a sandbox's mount namespace.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::sched::CloneFlags;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::MountPropagationFlags;

use super::mount::{self, View, attach_mount, clone_mount};
use super::{Dir, Files, Rootfs, Workspace};
use crate::error::{Context, Result, bad_request};
use crate::launcher::{Launcher, stage};
use crate::process::Process;
use crate::store::Tree;

const MAX_DIRECTORY_COUNT: usize = 16;
const MAX_COMPONENT_COUNT: usize = 16;
const MAX_PATH_BYTES: usize = 1024;

/// Validated paths of private directories, relative to the sandbox's root. None contains another.
pub struct PrivatePaths(Vec<PathBuf>);

impl PrivatePaths {
    pub fn parse(directories: &[String]) -> Result<Self> {
        if !(1..=MAX_DIRECTORY_COUNT).contains(&directories.len()) {
            return Err(bad_request(format!(
                "`directories` must have from 1 to {MAX_DIRECTORY_COUNT} paths; got {}",
                directories.len()
            )));
        }
        let mut paths: Vec<PathBuf> = Vec::new();
        for directory in directories {
            let path = parse_path(directory)?;
            let overlaps = |other: &&PathBuf| path.starts_with(other) || other.starts_with(&path);
            if let Some(other) = paths.iter().find(overlaps) {
                return Err(bad_request(format!(
                    "private directories {directory:?} and {:?} overlap",
                    Path::new("/").join(other)
                )));
            }
            paths.push(path);
        }
        Ok(Self(paths))
    }

    /// Returns the paths and their ancestors except the root. A parent sorts before its children.
    fn list_with_ancestors(&self) -> BTreeSet<&Path> {
        let ancestors = self.0.iter().flat_map(|path| path.ancestors());
        ancestors.filter(|path| !path.as_os_str().is_empty()).collect()
    }
}

fn parse_path(directory: &str) -> Result<PathBuf> {
    let relative = Path::new(directory).strip_prefix("/").unwrap_or(Path::new(""));
    let is_valid = directory.len() <= MAX_PATH_BYTES
        && !directory.contains('\0')
        && (1..=MAX_COMPONENT_COUNT).contains(&relative.components().count())
        && relative.components().all(|component| matches!(component, Component::Normal(_)));
    if !is_valid {
        return Err(bad_request(format!(
            "private directory {directory:?} must be an absolute path below `/`, without `..` or \
             NUL, of at most {MAX_COMPONENT_COUNT} components and {MAX_PATH_BYTES} bytes"
        )));
    }
    Ok(relative.components().collect())
}

/// A mount namespace with private directories, and the overlay that stores them.
pub struct PrivateMounts {
    pub namespace: OwnedFd,
    pub storage: Rootfs,
}

impl PrivateMounts {
    /// Creates the missing mount points and the namespace. The mounts of `init` stay as they are.
    /// The sandbox must be frozen, and the calling thread isolated.
    pub fn create(
        launcher: &Launcher,
        init: &Process,
        root_id: u32,
        paths: &PrivatePaths,
    ) -> Result<Self> {
        // The sandbox's /proc has no entry for this thread.
        let host_proc = Dir::open("/proc").context("open /proc")?;
        rustix::process::umask(0o022.into());
        // An overlay, because `mountinfo` would show the host's path for a plain bind mount.
        let storage = Rootfs::new(Workspace::create()?, Files::of_image(vec![Tree::create()?]))?;
        let view = View::new(init.namespace("user")?)?;
        let stage = Path::new(stage::PATH);
        launcher.copy_mount_namespace()?;
        view.attach(stage)?;
        mount::root(stage, &storage, root_id)?;
        let create_source = |index: usize| {
            let source = stage.join(stage::ROOT).join(index.to_string());
            mount::run_with_fs_id(root_id, || std::fs::create_dir(&source))?;
            clone_mount(CWD, source)
        };
        let sources: io::Result<Vec<_>> = (0..paths.0.len()).map(create_source).collect();
        let sources = sources.context("create the private directories")?;

        init.enter(CloneFlags::CLONE_NEWNS)?;
        nix::sched::unshare(CloneFlags::CLONE_NEWNS).context("create a mount namespace")?;
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private).context("disable mount propagation")?;
        let root = Dir::open("/").context("open the sandbox's root")?;
        for path in paths.list_with_ancestors() {
            create_mount_point(&root, path, root_id)?;
        }
        for (path, source) in paths.0.iter().zip(sources) {
            open_path(&root, path)
                .and_then(|target| attach_mount(source, target))
                .context(format_args!("mount the private directory /{}", path.display()))?;
        }
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let namespace = rustix::fs::openat(host_proc, "thread-self/ns/mnt", flags, Mode::empty())
            .context("open the private mount namespace")?;
        Ok(Self { namespace, storage })
    }
}

/// Binds each path and each ancestor onto itself in the mount namespace of `init`.
///
/// Linux lets a process rename or remove a directory that is a mount point only in other mount
/// namespaces, which moves or detaches the mount there. A local mount point gives `EBUSY`.
/// The sandbox must be frozen, and the calling thread isolated.
pub fn pin_mount_points(init: &Process, paths: &PrivatePaths) -> Result<()> {
    init.enter(CloneFlags::CLONE_NEWNS)?;
    let root = Dir::open("/").context("open the sandbox's root")?;
    // Children come first, so that no lookup crosses a mount.
    for path in paths.list_with_ancestors().into_iter().rev() {
        open_path(&root, path)
            .and_then(|directory| attach_mount(clone_mount(&directory, "")?, &directory))
            .context(format_args!("bind /{} onto itself", path.display()))?;
    }
    Ok(())
}

/// Creates the directory `path` unless it exists. Its parent must have been validated.
fn create_mount_point(root: &Dir, path: &Path, root_id: u32) -> Result<()> {
    let create = || {
        match rustix::fs::mkdirat(root, path, Mode::from(0o755)) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        root.open_entry(&CString::new(path.as_os_str().as_bytes())?, OFlags::DIRECTORY).map(drop)
    };
    let result = mount::run_with_fs_id(root_id, create);
    let path = Path::new("/").join(path);
    let reason = match result.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::ELOOP)) => "is a symbolic link",
        Err(Some(libc::ENOTDIR)) => "is not a directory",
        Err(Some(libc::EXDEV)) => "is a mount point",
        Err(Some(libc::ENAMETOOLONG)) => "has a name that is too long",
        Err(Some(libc::EMLINK)) => "has a parent with too many subdirectories",
        _ => return result.context(format_args!("create the directory {path:?}")),
    };
    Err(bad_request(format!("cannot make a private directory: {path:?} {reason}")))
}

fn open_path(root: &Dir, path: &Path) -> io::Result<OwnedFd> {
    root.open_path(&CString::new(path.as_os_str().as_bytes())?)
}
