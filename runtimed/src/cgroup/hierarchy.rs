//! Finds the cgroups that the daemon was started in, and makes its own below them.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use procfs_core::process::MountInfos;
use procfs_core::{FromRead, ProcessCGroups};

use super::{Cgroup, write};
use crate::error::{Context, Result, fault, log_failure};

const V1_CONTROLLERS: [&str; 4] = ["memory", "cpu", "pids", "freezer"];
const V2_CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];

/// One cgroup's directories.
#[derive(Clone, Debug)]
pub enum Directories {
    V1 {
        memory: PathBuf,
        cpu: PathBuf,
        pids: PathBuf,
        freezer: PathBuf,
        cpuacct: Option<PathBuf>,
        /// One cgroup for all sandboxes, which restricts nothing. The JVM ignores every limit
        /// unless this controller and `cpuacct` are mounted.
        cpuset: Option<PathBuf>,
    },
    V2(PathBuf),
}

impl Directories {
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        match self {
            Self::V1 { memory, cpu, pids, freezer, cpuacct, cpuset } => Self::V1 {
                memory: memory.join(&name),
                cpu: cpu.join(&name),
                pids: pids.join(&name),
                freezer: freezer.join(&name),
                cpuacct: cpuacct.as_ref().map(|cpuacct| cpuacct.join(&name)),
                cpuset: cpuset.clone(),
            },
            Self::V2(directory) => Self::V2(directory.join(name)),
        }
    }

    /// Each directory once, though controllers may share a hierarchy. The shared cpuset is excluded.
    pub fn distinct(&self) -> Vec<&Path> {
        let mut all: Vec<&Path> = match self {
            Self::V1 { memory, cpu, pids, freezer, cpuacct, .. } => {
                [memory, cpu, pids, freezer].into_iter().chain(cpuacct).map(AsRef::as_ref).collect()
            }
            Self::V2(directory) => vec![directory],
        };
        all.sort();
        all.dedup();
        all
    }

    pub fn shared_cpuset(&self) -> Option<&Path> {
        match self {
            Self::V1 { cpuset, .. } => cpuset.as_deref(),
            Self::V2(_) => None,
        }
    }

    pub fn freezer(&self) -> &Path {
        match self {
            Self::V1 { freezer: directory, .. } | Self::V2(directory) => directory,
        }
    }

    fn of_process(pid: i32) -> Result<Self> {
        let unreadable = |error| fault(format!("cannot find the daemon's cgroups: {error}"));
        let mounts = MountInfos::from_file("/proc/self/mountinfo").map_err(unreadable)?;
        let groups =
            ProcessCGroups::from_file(format!("/proc/{pid}/cgroup")).map_err(unreadable)?;
        let find = |controller: Option<&str>| {
            let group = groups.0.iter().find(|group| match controller {
                Some(name) => group.controllers.iter().any(|listed| listed == name),
                None => group.hierarchy == 0,
            })?;
            let mut mounted = mounts.iter().filter(|mount| match controller {
                Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
                None => mount.fs_type == "cgroup2",
            });
            mounted.find_map(|mount| {
                let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
                Some(mount.mount_point.join(below))
            })
        };
        match (V1_CONTROLLERS.map(|name| find(Some(name))), find(None)) {
            ([Some(memory), Some(cpu), Some(pids), Some(freezer)], _) => {
                let cpuacct = find(Some("cpuacct"));
                let cpuset = find(Some("cpuset"));
                Ok(Self::V1 { memory, cpu, pids, freezer, cpuacct, cpuset })
            }
            ([None, ..], Some(directory)) => Ok(Self::V2(directory)),
            _ => Err(fault("mount cgroup v2, or the v1 memory, cpu, pids and freezer controllers")),
        }
    }
}

/// The parent of every sandbox's cgroup.
pub struct Hierarchy {
    base: Directories,
    /// On v2, the cgroup that the daemon had to leave so that it could have controlled children.
    vacated: Option<PathBuf>,
}

impl Hierarchy {
    /// Makes the cgroup `name` below that of `holder`, which is by default the daemon itself.
    pub fn open(name: &str, holder: Option<i32>) -> Result<Self> {
        let holder = holder.unwrap_or(rustix::process::getpid().as_raw_pid());
        let base = match Directories::of_process(holder)? {
            // An earlier daemon has moved it.
            Directories::V2(leaf) if leaf.ends_with(Path::new(name).join("daemon")) => {
                Directories::V2(leaf.parent().unwrap_or(&leaf).to_owned())
            }
            directories => directories.join(name),
        };
        let mut hierarchy = Self { base, vacated: None };
        for directory in hierarchy.base.distinct() {
            fs::create_dir_all(directory)
                .context(format_args!("create {}", directory.display()))?;
        }
        if let Directories::V1 { cpuset, .. } = &mut hierarchy.base {
            *cpuset = cpuset.take().and_then(|parent| {
                let created = create_cpuset(&parent, name);
                created
                    .inspect_err(|error| tracing::warn!("the JVM will see no limits: {error}"))
                    .ok()
            });
        }
        if let Directories::V2(base) = &hierarchy.base {
            match delegate(base, holder) {
                Ok(vacated) => hierarchy.vacated = vacated,
                Err(error) => {
                    hierarchy.close();
                    return Err(error);
                }
            }
        }
        Ok(hierarchy)
    }

    pub fn version(&self) -> &'static str {
        match self.base {
            Directories::V1 { .. } => "v1",
            Directories::V2(_) => "v2",
        }
    }

    pub fn create(&self) -> Result<Cgroup> {
        Cgroup::create(self.base.join(format!("{:016x}", fastrand::u64(..))))
    }

    /// Removes everything that the daemon made.
    pub fn close(&self) {
        log_failure(self.sweep(&HashSet::new()));
        if let (Some(original), Directories::V2(base)) = (&self.vacated, &self.base) {
            let _ = write(base, "cgroup.subtree_control", v2_controllers('-'));
            log_failure(return_to(original, &base.join("daemon")));
        }
        for directory in self.base.distinct().into_iter().chain(self.base.shared_cpuset()) {
            log_failure(fs::remove_dir(directory).context(format_args!("remove {directory:?}")));
        }
    }

    /// Takes over a cgroup that an earlier daemon made, and may have left frozen.
    pub fn adopt(&self, name: &str) -> Result<Cgroup> {
        let cgroup = Cgroup { directories: self.base.join(name) };
        cgroup.set_frozen(false)?;
        // An earlier release made no `cpuacct` cgroup.
        for directory in cgroup.directories.distinct() {
            fs::create_dir_all(directory)
                .context(format_args!("create {}", directory.display()))?;
        }
        Ok(cgroup)
    }

    /// Removes every cgroup but those named, with its processes.
    pub fn sweep(&self, spared: &HashSet<String>) -> Result<()> {
        let mut others = self.children().into_iter().filter(|name| !spared.contains(name));
        others.try_for_each(|name| Cgroup { directories: self.base.join(name) }.destroy())
    }

    /// A CRIU that has lost its daemon lets go of the sandbox and ends. Killed sooner, it would leave
    /// its own code in the sandbox's processes.
    pub fn wait_for_criu(&self) {
        let is_criu = |pid: &i32| {
            // A sandbox's process has a second id in its own namespace.
            let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            status.starts_with("Name:\tcriu") && status.contains(&format!("\nNSpid:\t{pid}\n"))
        };
        let cgroups: Vec<_> =
            self.children().into_iter().map(|name| self.base.join(name)).collect();
        log_failure(super::wait_until("wait for an earlier CRIU", || {
            let processes = cgroups.iter().flat_map(|cgroup| super::processes_in(cgroup.freezer()));
            Ok(!processes.flatten().any(|pid| is_criu(&pid)))
        }));
    }

    fn children(&self) -> HashSet<String> {
        let entries = self.base.distinct().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let names = entries
            .filter(|entry| entry.path().is_dir())
            .flat_map(|entry| entry.file_name().into_string());
        names.filter(|name| name != "daemon").collect()
    }
}

/// Creates the v1 cpuset `name`, with all the CPUs and memory nodes of `parent`.
fn create_cpuset(parent: &Path, name: &str) -> Result<PathBuf> {
    let directory = parent.join(name);
    fs::create_dir_all(&directory).context(format_args!("create {}", directory.display()))?;
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if let Err(error) = super::read(parent, file).and_then(|ids| write(&directory, file, ids)) {
            let _ = fs::remove_dir(&directory);
            return Err(error);
        }
    }
    Ok(directory)
}

/// Enables the controllers down to `base`. Returns the cgroup that `holder` left for that, if any:
/// except at the root, v2 allows a cgroup either processes or controlled children.
fn delegate(base: &Path, holder: i32) -> Result<Option<PathBuf>> {
    let original = base.parent().unwrap_or(base);
    let enable = |directory| write(directory, "cgroup.subtree_control", v2_controllers('+'));
    let mut vacated = None;
    if enable(original).is_err() {
        let leaf = base.join("daemon");
        fs::create_dir_all(&leaf).context(format_args!("create {}", leaf.display()))?;
        write(&leaf, "cgroup.procs", holder)?;
        if let Err(error) = enable(original) {
            log_failure(write(original, "cgroup.procs", holder));
            let _ = fs::remove_dir(&leaf);
            return Err(fault(format!(
                "{error}; the daemon needs a cgroup to itself, with the memory, cpu and pids \
                 controllers: start it with `systemd-run --scope -p Delegate=yes`"
            )));
        }
        vacated = Some(original.to_owned());
    }
    enable(base).map(|()| vacated)
}

fn return_to(original: &Path, leaf: &Path) -> Result<()> {
    write(original, "cgroup.subtree_control", v2_controllers('-'))?;
    for pid in super::read(leaf, "cgroup.procs")?.lines() {
        write(original, "cgroup.procs", pid)?;
    }
    fs::remove_dir(leaf).context(format_args!("remove {}", leaf.display()))
}

fn v2_controllers(sign: char) -> String {
    V2_CONTROLLERS.map(|name| format!("{sign}{name}")).join(" ")
}
