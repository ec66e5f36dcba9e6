//! The files from which programs count CPUs. Sandboxes with the same CPU count share one read-only
//! set, in the launcher's private `/run`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::sched::CloneFlags;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{MountAttrFlags, UnmountFlags};

use super::proc_stat::ProcStat;
use super::topology::{self, SYSFS_CPU_DIRECTORY};
use crate::error::{Context, Result};
use crate::files::mount::{attach_mount, clone_mount};
use crate::launcher::Launcher;
use crate::process::Process;
use crate::sys;
use crate::threads::lock;

const PROC_CGROUPS: &str = "/proc/cgroups";
const PROC_CPUINFO: &str = "/proc/cpuinfo";
const PROC_STAT: &str = "/proc/stat";
/// Where a sandbox may have one of these files.
pub const MOUNT_POINTS: [&str; 4] = [SYSFS_CPU_DIRECTORY, PROC_CPUINFO, PROC_STAT, PROC_CGROUPS];

/// A JVM that reads `/proc/cgroups` ignores all cgroup limits unless it lists these. From Linux
/// 6.12 on, it omits a controller that is built without cgroup v1 support.
const JVM_CONTROLLERS: [&str; 5] = ["cpuset", "cpu", "cpuacct", "blkio", "memory"];

pub struct CpuFiles {
    /// The launcher's root, as the host's mount namespace reaches it.
    launcher_root: PathBuf,
    proc_cgroups: String,
    replaces_proc_cgroups: bool,
    /// The writable `/proc/stat` of each CPU count that has files.
    stat_files: Mutex<BTreeMap<usize, File>>,
}

/// Returns the source of the bind mount at `mount_point`, in the launcher's mount namespace.
pub fn get_source_path(cpu_count: usize, mount_point: &str) -> String {
    format!("/run/cpus/{cpu_count}{mount_point}")
}

impl CpuFiles {
    pub(super) fn new(launcher_pid: i32) -> Self {
        let host_cgroups = fs::read_to_string(PROC_CGROUPS).ok();
        let proc_cgroups = add_missing_controllers(host_cgroups.as_deref().unwrap_or_default());
        Self {
            launcher_root: format!("/proc/{launcher_pid}/root").into(),
            replaces_proc_cgroups: host_cgroups.is_some_and(|text| text != proc_cgroups),
            proc_cgroups,
            stat_files: Mutex::default(),
        }
    }

    /// Creates the files for `cpu_count`, unless they exist.
    pub(super) fn create(&self, cpu_count: usize) -> Result<()> {
        let mut stat_files = lock(&self.stat_files);
        let Entry::Vacant(entry) = stat_files.entry(cpu_count) else { return Ok(()) };
        let stat = ProcStat::read()?;
        let get_path = |mount_point| {
            self.launcher_root.join(get_source_path(cpu_count, mount_point).trim_start_matches('/'))
        };
        let write_files = || {
            // An earlier attempt may have failed part of the way.
            let _ = fs::remove_dir_all(get_path(""));
            fs::create_dir_all(get_path("/proc"))?;
            topology::write_sysfs_directory(&get_path(SYSFS_CPU_DIRECTORY), cpu_count)?;
            let cpuinfo = topology::render_cpuinfo(&fs::read_to_string(PROC_CPUINFO)?, cpu_count);
            fs::write(get_path(PROC_CPUINFO), cpuinfo)?;
            fs::write(get_path(PROC_CGROUPS), &self.proc_cgroups)?;
            fs::write(get_path(PROC_STAT), stat.render(cpu_count))?;
            File::options().write(true).open(get_path(PROC_STAT))
        };
        entry.insert(write_files().context(format_args!("describe {cpu_count} CPUs"))?);
        Ok(())
    }

    pub(super) fn refresh(&self, stat: &ProcStat) -> Result<()> {
        for (&cpu_count, file) in lock(&self.stat_files).iter() {
            file.write_all_at(stat.render(cpu_count).as_bytes(), 0)
                .context(format_args!("refresh /proc/stat for {cpu_count} CPUs"))?;
        }
        Ok(())
    }

    /// Mounts the files for `cpu_count` in the mount namespace of `init`, and leaves the calling
    /// thread there. The thread must be isolated.
    pub fn mount(&self, launcher: &Launcher, init: &Process, cpu_count: usize) -> Result<()> {
        let mount_points = MOUNT_POINTS
            .into_iter()
            .filter(|&mount_point| mount_point != PROC_CGROUPS || self.replaces_proc_cgroups);
        replace_mounts(launcher, init, cpu_count, mount_points, false)
    }

    /// Replaces the `/proc/stat` of an adopted sandbox, which the previous daemon no longer
    /// refreshes. The calling thread must be isolated.
    pub fn remount_proc_stat(
        &self,
        launcher: &Launcher,
        init: &Process,
        cpu_count: usize,
    ) -> Result<()> {
        replace_mounts(launcher, init, cpu_count, [PROC_STAT].into_iter(), true)
    }
}

fn replace_mounts(
    launcher: &Launcher,
    init: &Process,
    cpu_count: usize,
    mount_points: impl Iterator<Item = &'static str>,
    unmounts_first: bool,
) -> Result<()> {
    launcher.enter_mount_namespace()?;
    let clone_source = |mount_point| {
        let source = clone_mount(CWD, get_source_path(cpu_count, mount_point))?;
        sys::set_mount_attributes(&source, MountAttrFlags::MOUNT_ATTR_RDONLY, None)?;
        Ok((mount_point, source))
    };
    let sources: io::Result<Vec<_>> = mount_points.map(clone_source).collect();
    let sources = sources.context(format_args!("open the description of {cpu_count} CPUs"))?;
    init.enter(CloneFlags::CLONE_NEWNS)?;
    // No sandbox can change these paths: /proc and /sys are mount points of kernel filesystems.
    for (mount_point, source) in sources {
        // A sandbox that an earlier release started has the kernel's own file, and keeps it.
        if unmounts_first && rustix::mount::unmount(mount_point, UnmountFlags::DETACH).is_err() {
            continue;
        }
        rustix::fs::open(Path::new(mount_point), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .map_err(io::Error::from)
            .and_then(|target| attach_mount(source, target))
            .context(format_args!("mount {mount_point}"))?;
    }
    Ok(())
}

/// Adds a row, with the hierarchy id of cgroup v2, for each of [`JVM_CONTROLLERS`] that is absent.
fn add_missing_controllers(proc_cgroups: &str) -> String {
    let is_listed =
        |name: &str| proc_cgroups.lines().any(|line| line.split('\t').next() == Some(name));
    let missing = JVM_CONTROLLERS.into_iter().filter(|name| !is_listed(name));
    missing.fold(proc_cgroups.to_owned(), |text, name| text + name + "\t0\t1\t1\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_missing_controllers_are_added_to_proc_cgroups() {
        let host = "#subsys_name\thierarchy\tnum_cgroups\tenabled
cpu\t0\t9\t1\ncpuacct\t0\t9\t1\nblkio\t0\t9\t1\n";
        let expected = format!("{host}cpuset\t0\t1\t1\nmemory\t0\t1\t1\n");
        assert_eq!(add_missing_controllers(host), expected);
        assert_eq!(add_missing_controllers(&expected), expected);
    }
}
