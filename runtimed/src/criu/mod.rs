//! Saves and restores a sandbox's processes, with CRIU.

mod budget;
mod census;
mod connections;
mod diagnosis;
mod dump;
mod edit;
mod images;
mod init_executable;
mod init_migration;
mod obstacles;
mod open_files;
mod options;
mod regions;
mod restore;
mod rpc;
mod server;
mod shortcut;
mod sockets;
mod stopped;
mod verify;
mod watches;

use std::sync::{Arc, Mutex, OnceLock};

use serde::{Deserialize, Serialize};

pub use self::budget::Budget;
use self::budget::Template;
use self::connections::Connections;
pub use self::dump::save;
use self::images::Images;
pub use self::init_migration::migrate_checkpoints;
use self::server::{Server, Shared};
use crate::error::log_failure;
use crate::host::Host;

/// A sandbox's processes at one moment.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    images: Images,
    connections: Arc<Connections>,
    /// How much of the memory is in regions, which restores can share.
    region_bytes: u64,
    /// With only one restore, the memory is better counted as that sandbox's own.
    #[serde(skip)]
    is_for_one: bool,
    /// Holds the regions that took the [`shortcut`], and so are not in the images.
    #[serde(skip)]
    preloaded: Option<Shared>,
    #[serde(skip)]
    template: Arc<Template>,
    /// The executable of init, if it is not this daemon's. The first restore reads it.
    #[serde(skip)]
    other_init: OnceLock<Option<Arc<[u8]>>>,
    /// Held while the template is made.
    #[serde(skip)]
    loading: Mutex<()>,
}

impl Checkpoint {
    pub fn size_bytes(&self) -> u64 {
        self.images.size_bytes
    }

    /// For one that an earlier daemon saved.
    pub fn count_in(&self, budget: &Budget) {
        self.images.count_in(budget);
    }
}

/// Does ahead of time what the first live fork would have to wait for.
pub fn warm_up(host: &Host) {
    log_failure(Server::plain(host).map(drop));
}
