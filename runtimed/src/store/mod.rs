//! The state folder.
//!
//! ```text
//! format              the version of this layout; locked while a daemon runs
//! trees/NAME/         layers, sandboxes' workspaces and CRIU's images
//! images/*.json       records, which name the trees that they keep
//! snapshots/*.json
//! sandboxes/*         records that are good until the host restarts
//! previous-daemons/*  binaries that an upgrade replaced, until no checkpoint lacks its init
//! ```

mod records;
mod tree;

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use self::records::Records;
pub use self::tree::{Leftovers, Tree, trees};
use crate::error::{Context, Result, bad_request};

const FORMAT: &str = "1";
/// `packaging/preinst` writes to this directory too.
const PREVIOUS_DAEMONS: &str = "previous-daemons";

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// Opens the state folder, which stays this daemon's alone until the returned file is closed.
pub fn open(folder: &Path) -> Result<File> {
    let failed = format!("open the state folder {}", folder.display());
    fs::create_dir_all(folder).context(&failed)?;
    let folder = folder.canonicalize().context(&failed)?;
    let is_new = fs::read_dir(&folder)
        .context(&failed)?
        .flatten()
        .all(|entry| entry.file_name() == "lost+found");
    let refuse = |why: &str| Err(bad_request(format!("cannot {failed}: {why}")));
    let path = folder.join("format");
    if !is_new && !path.exists() {
        return refuse("it holds other files; choose another with --state-dir");
    }

    let mut file =
        File::options().read(true).append(true).create(true).open(path).context(&failed)?;
    // Unlike `flock`, this lock does not pass to the launcher, which may outlive a killed daemon.
    if rustix::fs::fcntl_lock(&file, rustix::fs::FlockOperation::NonBlockingLockExclusive).is_err()
    {
        return refuse("another daemon is using it");
    }
    let mut format = String::new();
    file.read_to_string(&mut format).context(&failed)?;
    match format.trim() {
        "" => writeln!(file, "{FORMAT}").context(&failed)?,
        FORMAT => {}
        other => return refuse(&format!("it has format {other}, which needs a newer runtimed")),
    }
    // Layers hold setuid programs, under the ids that they have inside a sandbox.
    fs::set_permissions(&folder, Permissions::from_mode(0o700)).context(&failed)?;
    fs::create_dir_all(folder.join("trees")).context(&failed)?;
    fs::create_dir_all(folder.join(PREVIOUS_DAEMONS)).context(&failed)?;
    FOLDER.get_or_init(|| folder);
    Ok(file)
}

pub fn folder() -> &'static Path {
    FOLDER.get().expect("the daemon opens its state folder first")
}

pub fn get_previous_daemons_directory() -> PathBuf {
    folder().join(PREVIOUS_DAEMONS)
}
