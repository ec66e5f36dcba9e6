//! Where a checkpoint's images are kept.

use std::ffi::CStr;
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};
use serde::{Deserialize, Serialize};

use super::budget::{Budget, Charge};
use crate::error::{Context, Result, fault};
use crate::files::Dir;
use crate::store::Tree;
use crate::threads::DropLater;

/// The directory that CRIU writes.
pub const DUMP: &CStr = c"dump";
/// The variant that [`super::regions`] makes.
pub const MARKED: &CStr = c"marked";

#[derive(Serialize, Deserialize)]
pub struct Images {
    tree: Option<Tree>,
    /// In place of a tree: a tmpfs that is mounted nowhere, and goes when it is closed.
    #[serde(skip)]
    tmpfs: Option<DropLater<Dir>>,
    pub size_bytes: u64,
    #[serde(skip)]
    charge: OnceLock<Charge>,
}

impl Images {
    /// Makes room for about `size_bytes`.
    pub fn create(budget: &Budget, size_bytes: u64, must_last: bool) -> Result<Self> {
        if !must_last && let Some(charge) = budget.in_memory(size_bytes) {
            let tmpfs = DropLater::new(tmpfs().context("make a tmpfs for CRIU's images")?);
            return Ok(Self { tree: None, tmpfs: Some(tmpfs), size_bytes, charge: charge.into() });
        }
        let charge = budget.on_disk(size_bytes)?.into();
        Ok(Self { tree: Some(Tree::create()?), tmpfs: None, size_bytes, charge })
    }

    pub fn is_in_memory(&self) -> bool {
        self.tmpfs.is_some()
    }

    /// Returns the directory of images that are on disk.
    pub fn get_disk_path(&self) -> Option<PathBuf> {
        self.tree.as_ref().map(Tree::path)
    }

    /// For images that an earlier daemon saved.
    pub fn count_in(&self, budget: &Budget) {
        self.charge.get_or_init(|| budget.found_on_disk(self.size_bytes));
    }

    pub fn open(&self) -> Result<Dir> {
        match (&self.tree, &self.tmpfs) {
            (Some(tree), _) => tree.open(),
            (_, Some(tmpfs)) => tmpfs.child(c"."),
            (None, None) => return Err(fault("the snapshot's record names no images")),
        }
        .context("open CRIU's images")
    }
}

/// Links everything but the log.
pub fn link_images(from: &Dir, to: &Dir) -> io::Result<()> {
    for entry in from.entries()?.iter().filter(|entry| !entry.name.to_bytes().ends_with(b".log")) {
        rustix::fs::linkat(from, &entry.name, to, &entry.name, rustix::fs::AtFlags::empty())?;
    }
    Ok(())
}

fn tmpfs() -> io::Result<Dir> {
    let context = rustix::mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    // A kernel without huge pages refuses the option, and is only slower.
    let _ = rustix::mount::fsconfig_set_string(&context, "huge", "within_size");
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?
        .into())
}
