//! The files of a running sandbox, and the two ways to save them.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::copy::{Copier, describe};
use super::delta::{self, Copied, Manifest};
use super::inodes::Inode;
use super::merge::Stack;
use super::{Dir, Files, links, merge};
use crate::error::{Context, Result};
use crate::process::Process;
use crate::store::Tree;

/// An overlay's upper and work directories.
#[derive(Clone, Serialize, Deserialize)]
pub struct Workspace(pub(super) Tree);

impl Workspace {
    pub fn create() -> Result<Self> {
        let tree = Tree::create()?;
        for name in ["upper", "work"] {
            fs::create_dir(tree.path().join(name)).context("create a sandbox's workspace")?;
        }
        Ok(Self(tree))
    }

    pub fn upper(&self) -> io::Result<Dir> {
        self.open("upper")
    }

    /// Moves what the upper directory holds into the top layer of `files`. The overlay locks the
    /// directory itself until it is unmounted, which can take long. After a crash, this can be done again.
    pub fn seal(&self, files: &Files) -> io::Result<()> {
        let (upper, layer) = (self.upper()?, files.top()?);
        let stat = upper.stat(c"")?;
        let move_all = |from: &Dir, to: &Dir| {
            let mut entries = from.entries()?.into_iter();
            entries
                .try_for_each(|entry| Ok(rustix::fs::renameat(from, &entry.name, to, &entry.name)?))
        };
        move_all(&upper, &layer)
            .and_then(|()| Copier::new(&layer).attributes(&upper, &stat, &layer))
            .and_then(|()| links::forget(&self.open("work/index")?))
            .or_else(|error| move_all(&layer, &upper).and(Err(error)))
    }

    /// Whether it holds a file that no layer has.
    pub fn has_files(&self) -> bool {
        self.upper().and_then(|upper| upper.entries()).is_ok_and(|entries| !entries.is_empty())
    }

    fn open(&self, name: &str) -> io::Result<Dir> {
        Dir::open(self.0.path().join(name))
    }
}

pub struct Rootfs {
    pub workspace: Workspace,
    pub lower: Files,
    /// The last copy, and what the upper directory held then.
    copied: Option<(Files, Manifest)>,
}

impl Rootfs {
    pub fn new(workspace: Workspace, mut lower: Files) -> Result<Self> {
        let inodes = std::mem::take(&mut lower.inodes);
        let rootfs = Self::in_use(workspace, lower);
        rootfs.fill_workspace(&inodes).context("prepare a sandbox's workspace")?;
        Ok(rootfs)
    }

    /// One that is mounted already.
    pub fn in_use(workspace: Workspace, lower: Files) -> Self {
        Self { workspace, lower, copied: None }
    }

    fn fill_workspace(&self, inodes: &[Inode]) -> io::Result<()> {
        let upper = self.workspace.upper()?;
        // An overlay's root has the attributes of its upper directory.
        Copier::new(&upper).finish(&self.lower.top()?)?;
        if inodes.is_empty() {
            return Ok(());
        }
        let index = self.workspace.open("work")?.create_child(c"index")?;
        let layers = self.lower.open_layers()?;
        inodes.iter().try_for_each(|inode| inode.plant(&Stack(&layers), &upper, &index))
    }

    /// Those of the files at `paths` whose inode numbers a fork can keep. The sandbox must be frozen.
    pub fn inodes_at(&self, init: &Process, paths: BTreeSet<PathBuf>) -> Result<Vec<Inode>> {
        let upper = self.workspace.upper().context("open the sandbox's files")?;
        let root = init.directory("")?;
        Ok(paths.into_iter().filter_map(|path| Inode::find(&upper, &root, path)).collect())
    }

    /// What `/dev/shm` starts with.
    pub fn saved_shm(&self) -> Result<Option<Dir>> {
        self.lower.shm.as_ref().map(Tree::open).transpose().context("open the saved /dev/shm")
    }

    /// The files as they will be once the workspace is sealed, which takes no longer for more data.
    /// The sandbox must be idle. After the seal, the overlay must never be used again.
    pub fn prepare_to_seal(&self, init: &Process) -> Result<Files> {
        let mut files = Files { shm: save_shm(init)?, ..self.lower.clone() };
        merge::shorten(&mut files)?;
        self.reunite_links(init)?;
        files.changes.push(Tree::create()?);
        Ok(files)
    }

    /// The files, if nothing has changed them since the start. Then they need no new layer.
    pub fn unchanged(&self, init: &Process) -> Result<Option<Files>> {
        let is_unchanged = || {
            let upper = self.workspace.upper()?;
            io::Result::Ok(
                upper.entries()?.is_empty() && describe(&upper)? == describe(&self.lower.top()?)?,
            )
        };
        if !is_unchanged().context("read the sandbox's files")? {
            return Ok(None);
        }
        Ok(Some(Files { shm: save_shm(init)?, ..self.lower.clone() }))
    }

    /// Copies what has changed since the last copy. The sandbox must be frozen.
    pub fn copy(&mut self, init: &Process) -> Result<Files> {
        self.reunite_links(init)?;
        let shm = save_shm(init)?;
        let upper = self.workspace.upper().context("open the sandbox's files")?;
        loop {
            let (mut files, before) = match &self.copied {
                Some((files, manifest)) => (files.clone(), Some(manifest)),
                None => (self.lower.clone(), None),
            };
            let layer = Tree::create()?;
            let copy =
                layer.open().and_then(|top| delta::copy(&upper, before, Copier::new(&top), &top));
            match copy.context("copy the sandbox's files")? {
                Copied::Changes(manifest) => {
                    merge::shorten(&mut files)?;
                    files.changes.push(layer);
                    self.copied = Some((files.clone(), manifest));
                }
                Copied::Nothing => {}
                Copied::Inexpressible => {
                    self.copied = None;
                    continue;
                }
            }
            return Ok(Files { shm, ..files });
        }
    }

    fn reunite_links(&self, init: &Process) -> Result<()> {
        let root = init.directory("")?;
        let index = self.workspace.open("work/index");
        let index = index
            .context("open the overlay's index (the state folder needs ext4, XFS or Btrfs)")?;
        links::reunite(&index, &root).context("save the sandbox's hard links")
    }
}

fn save_shm(init: &Process) -> Result<Option<Tree>> {
    let shm = init.directory("dev/shm")?;
    if shm.entries().context("read /dev/shm")?.is_empty() {
        return Ok(None);
    }
    let tree = Tree::create()?;
    tree.open().and_then(|top| copy_shm(&shm, &top, 0)).context("save /dev/shm")?;
    Ok(Some(tree))
}

pub(super) fn copy_shm(from: &Dir, to: &Dir, root_id: u32) -> io::Result<()> {
    delta::copy(from, None, Copier::new(to).owned_by(root_id), to).map(drop)
}
