//! Mounts a sandbox's files on a [`stage`]. The calling thread is isolated, and nothing here happens
//! in the host's mount namespace.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::unistd::{Gid, Uid};
use rustix::fs::CWD;
use rustix::mount::{MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::thread::CapabilitiesSecureBits;

use super::rootfs::copy_shm;
use super::{Dir, Rootfs};
use crate::error::{Context, Result};
use crate::launcher::stage;
use crate::{store, sys};

/// - `index` keeps hard links whole, and `redirect_dir` lets directories be renamed.
/// - Without `metacopy`, a file's bytes are in the layer that has its name.
/// - `volatile` skips syncs: a running sandbox does not outlive a crash of the host.
const OVERLAY_OPTIONS: &str =
    "index=on,redirect_dir=on,metacopy=off,xino=off,nfs_export=off,uuid=off,volatile";

/// The trees, with their ids mapped into a sandbox's range.
pub struct View(OwnedFd);

impl View {
    /// The thread must still be in the host's mount namespace.
    pub fn new(user_namespace: impl AsFd) -> Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let view = rustix::mount::open_tree(CWD, store::trees(), flags)
            .context("open the state folder")?;
        sys::set_mount_attributes(&view, MountAttrFlags::empty(), Some(user_namespace.as_fd()))
            .context("map the state folder's ids (it needs ext4, XFS or Btrfs)")?;
        Ok(Self(view))
    }

    pub fn attach(self, stage: &Path) -> Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        rustix::mount::move_mount(self.0, "", CWD, stage.join(stage::STORE), flags)
            .context("attach the state folder")
    }

    pub fn detach(stage: &Path) -> Result<()> {
        rustix::mount::unmount(stage.join(stage::STORE), UnmountFlags::DETACH)
            .context("detach the state folder")
    }
}

/// Mounts the overlay at the stage's [`stage::ROOT`]. A [`View`] must be attached.
pub fn root(stage: &Path, rootfs: &Rootfs, root_id: u32) -> Result<()> {
    let lower: Vec<_> = rootfs.lower.layers_from_top().map(store::Tree::name).collect();
    let (lower, workspace) = (lower.join(":"), rootfs.workspace.0.name());
    let options = format!(
        "lowerdir={lower},upperdir={workspace}/upper,workdir={workspace}/work,{OVERLAY_OPTIONS}"
    );
    (|| {
        // Relative names keep the host's paths out of the sandbox's mount table.
        std::env::set_current_dir(stage.join(stage::STORE))?;
        // The overlay acts as its mounter, who needs an id that the view maps.
        run_with_fs_id(root_id, || {
            mount("overlay", &stage.join(stage::ROOT), MountFlags::NODEV, options)
        })
    })()
    .context("mount the sandbox's files")
}

/// Runs `work` with `host_id` as this thread's filesystem uid and gid. Capabilities are kept.
pub(super) fn run_with_fs_id<T>(
    host_id: u32,
    work: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    nix::unistd::setfsuid(Uid::from_raw(host_id));
    nix::unistd::setfsgid(Gid::from_raw(host_id));
    let result = work();
    nix::unistd::setfsuid(Uid::from_raw(0));
    nix::unistd::setfsgid(Gid::from_raw(0));
    result
}

/// Returns a detached bind mount of `path` in `directory`, or of `directory` if `path` is empty.
pub fn clone_mount(directory: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(directory, path.as_ref(), flags)?)
}

/// Attaches a detached mount at the file that `target` refers to.
pub fn attach_mount(detached: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(detached, "", target, "", flags)?)
}

/// Mounts a tmpfs to serve as `/dev/shm`, and fills it from `saved`.
pub fn shm(target: &Path, saved: Option<&Dir>, root_id: u32, memory_bytes: u64) -> Result<()> {
    // Its pages count as the sandbox's memory, and killing a process does not free them.
    let (bytes, inodes) = (memory_bytes / 2, memory_bytes >> 14);
    let options = format!("mode=1777,uid={root_id},gid={root_id},size={bytes},nr_inodes={inodes}");
    mount("tmpfs", target, MountFlags::NOSUID | MountFlags::NODEV, options)
        .context("mount /dev/shm")?;
    let fill = |saved| copy_shm(saved, &Dir::open(target)?, root_id);
    saved.map_or(Ok(()), fill).context("fill /dev/shm")
}

fn mount(kind: &str, target: &Path, flags: MountFlags, options: String) -> io::Result<()> {
    Ok(rustix::mount::mount(kind, target, kind, flags, CString::new(options)?.as_c_str())?)
}
