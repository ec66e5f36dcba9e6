//! The stage: a small read-only tree in the launcher's own mount namespace. It holds what every
//! sandbox has in `/dev`, and it is init's root until an image takes its place.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use nix::sched::CloneFlags;
use rustix::fs::{CWD, FileType};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};

use crate::error::{Context, Result};

pub const PATH: &str = "/run/stage";
/// Where init is, in the stage and in every sandbox.
pub const INIT: &str = "/dev/cordon-init";
pub const PLUGINS: &str = "/run/stage/plugins";
/// Relative to the stage.
pub const PLUGIN: &str = "plugins/cordon.so";

/// Mount points, relative to the stage, for a sandbox's root, its `/dev/shm`, and its layers.
pub const ROOT: &str = "root";
pub const SHM: &str = "shm";
pub const STORE: &str = "store";

const DIRECTORIES: [&str; 11] = [
    ROOT,
    SHM,
    STORE,
    "plugins",
    "proc",
    "sys",
    "cgroup/memory",
    "cgroup/cpu",
    "cgroup/cpuacct",
    "cgroup/cpuset",
    "dev",
];
const DEV_DIRECTORIES: [&str; 3] = ["pts", "shm", "mqueue"];
const DEVICES: [(&str, u32, u32); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];
const LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];
pub const INIT_EXECUTABLE: &[u8] = include_bytes!(concat!(env!("EMBEDDED"), "/cordon-init"));
const PLUGIN_LIBRARY: &[u8] =
    include_bytes!(concat!(env!("EMBEDDED"), "/libcordon_criu_plugin.so"));

/// Moves this process into a new mount namespace, and builds the stage there.
pub fn build() -> Result<()> {
    nix::sched::unshare(CloneFlags::CLONE_NEWNS).context("create a mount namespace (as root)")?;
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", downstream).context("keep mounts from the host")?;
    std::env::set_current_dir("/").context("leave the working directory")?;
    let tmpfs = |path, flags| rustix::mount::mount("tmpfs", path, "tmpfs", flags, c"mode=755");
    // CRIU keeps its probe of the kernel in /run, but only on a tmpfs. Each probe takes 40 ms.
    tmpfs("/run", MountFlags::NOSUID | MountFlags::NODEV).context("mount a private /run")?;
    fs::create_dir(PATH).context("create the stage")?;
    tmpfs(PATH, MountFlags::NOSUID).context("mount the stage")?;
    furnish(Path::new(PATH)).context("fill the stage")?;
    // The filesystem itself is read-only, so no bind mount or restore can make init writable.
    rustix::mount::mount_remount(PATH, MountFlags::RDONLY | MountFlags::NOSUID, "")
        .context("make the stage read-only")
}

/// Covers the stage's `dev` with a read-only one that has `init_executable` as its init. The calling
/// thread must be in a private copy of the launcher's mount namespace.
pub fn replace_init(init_executable: &[u8]) -> io::Result<()> {
    let dev = Path::new(PATH).join("dev");
    rustix::mount::mount("tmpfs", &dev, "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    populate_dev(&dev, init_executable)?;
    Ok(rustix::mount::mount_remount(&dev, MountFlags::RDONLY | MountFlags::NOSUID, "")?)
}

fn furnish(stage: &Path) -> io::Result<()> {
    rustix::process::umask(0o022.into());
    DIRECTORIES.iter().try_for_each(|name| fs::create_dir_all(stage.join(name)))?;
    populate_dev(&stage.join("dev"), INIT_EXECUTABLE)?;
    write_executable(&stage.join(PLUGIN), PLUGIN_LIBRARY)
}

fn populate_dev(dev: &Path, init_executable: &[u8]) -> io::Result<()> {
    DEV_DIRECTORIES.iter().try_for_each(|name| fs::create_dir(dev.join(name)))?;
    LINKS.iter().try_for_each(|(name, target)| symlink(target, dev.join(name)))?;
    for (name, major, minor) in DEVICES {
        let (path, device) = (dev.join(name), rustix::fs::makedev(major, minor));
        rustix::fs::mknodat(CWD, &path, FileType::CharacterDevice, 0.into(), device)?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
    }
    write_executable(&dev.join("cordon-init"), init_executable)
}

fn write_executable(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::write(path, bytes)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// Makes `root` the root of this mount namespace, and lets go of the old one.
pub fn pivot_to(root: &Path) -> Result<()> {
    std::env::set_current_dir(root).context("enter the new root")?;
    // This stacks the old root on the new one, so that it needs no directory there.
    rustix::process::pivot_root(".", ".").context("change the root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).context("detach the old root")
}
