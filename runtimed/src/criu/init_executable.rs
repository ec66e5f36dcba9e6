//! Keeps init's executable with a checkpoint. CRIU maps a program's code from its file, so a
//! checkpoint restores only with the build of init that it ran, which an upgrade replaces.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use crate::error::{Context, Result};
use crate::files::Dir;
use crate::launcher::{Launcher, stage};
use crate::process::Process;

pub const FILE_NAME: &str = "cordon-init";

/// Copies the executable into `images` if a restore might otherwise lack it: the checkpoint
/// `is_lasting`, or an earlier daemon supplied the sandbox's `/dev`.
pub fn save(launcher: &Launcher, init: &Process, images: &Dir, is_lasting: bool) -> Result<()> {
    let dev = init.directory("dev")?;
    let source = dev.path().join(FILE_NAME);
    let current = format!("/proc/{}/root{}{}", launcher.pid(), stage::PATH, stage::INIT);
    let copy = || {
        if is_lasting || fs::metadata(&source)?.dev() != fs::metadata(current)?.dev() {
            fs::copy(source, images.path().join(FILE_NAME))?;
        }
        io::Result::Ok(())
    };
    copy().context("save init's executable")
}

/// Returns the saved executable, if there is one and it differs from this daemon's.
pub fn load_if_different(images: &Dir) -> Result<Option<Vec<u8>>> {
    match fs::read(images.path().join(FILE_NAME)) {
        Ok(bytes) => Ok((bytes != stage::INIT_EXECUTABLE).then_some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).context("read the saved executable of init"),
    }
}
