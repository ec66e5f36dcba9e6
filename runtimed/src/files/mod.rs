//! A sandbox's files: an overlay on shared layers, and a tmpfs at `/dev/shm`.
//!
//! On disk every file has the ids that it has inside a sandbox. Each sandbox sees the state folder
//! through a mount that maps those to its own range.

mod compare;
mod copy;
mod delta;
mod dir;
mod footprint;
mod inodes;
mod links;
mod marks;
mod merge;
pub mod mount;
mod origin;
pub mod private;
mod remove;
mod rootfs;

use serde::{Deserialize, Serialize};

pub use self::compare::changes;
pub use self::dir::Dir;
pub use self::footprint::Footprint;
pub use self::marks::OPAQUE;
pub use self::origin::Origin;
pub use self::remove::remove;
pub use self::rootfs::{Rootfs, Workspace};
use crate::store::Tree;

/// A sandbox's files at one moment. Nothing ever changes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Files {
    /// The image's layers, lowest first.
    pub image: Vec<Tree>,
    /// What sandboxes have changed since, as overlayfs layers, lowest first.
    pub changes: Vec<Tree>,
    /// The contents of `/dev/shm`, unless it is empty.
    pub shm: Option<Tree>,
    /// The files that are to keep their inode numbers.
    pub inodes: Vec<inodes::Inode>,
}

impl Files {
    pub fn of_image(image: Vec<Tree>) -> Self {
        Self { image, changes: Vec::new(), shm: None, inodes: Vec::new() }
    }

    fn layers_from_top(&self) -> impl Iterator<Item = &Tree> {
        self.image.iter().chain(&self.changes).rev()
    }

    fn top(&self) -> std::io::Result<Dir> {
        self.layers_from_top().next().ok_or(std::io::ErrorKind::NotFound)?.open()
    }

    fn open_layers(&self) -> std::io::Result<Vec<Dir>> {
        self.layers_from_top().map(Tree::open).collect()
    }
}
