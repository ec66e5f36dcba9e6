//! A sandbox's cgroup, on v2 and on hybrid v1.

mod hierarchy;
mod usage;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use oci_spec::runtime::LinuxResources;

pub use self::hierarchy::{Directories, Hierarchy};
pub use self::usage::Counter;
use crate::error::{Context, Result, fault, log_failure};
use crate::process::open_pidfd;

/// How long freezing, or the death of killed processes, may take.
const PATIENCE: Duration = Duration::from_secs(30);

/// How a new process gets into a cgroup. Neither way takes the kernel's global migration lock,
/// which would wait for an RCU grace period.
pub enum Entrance {
    /// The process writes `0` to each `tasks` file.
    V1(Vec<OwnedFd>),
    /// The process is cloned into this directory.
    V2(OwnedFd),
}

pub struct Cgroup {
    directories: Directories,
}

impl Cgroup {
    fn create(directories: Directories) -> Result<Self> {
        let cgroup = Self { directories };
        for directory in cgroup.directories.distinct() {
            fs::create_dir(directory).context(format_args!("create {}", directory.display()))?;
        }
        Ok(cgroup)
    }

    pub fn name(&self) -> String {
        self.directories.freezer().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn directories(&self) -> &Directories {
        &self.directories
    }

    pub fn entrance(&self) -> Result<Entrance> {
        let tasks = |directory: &Path| File::options().write(true).open(directory.join("tasks"));
        match &self.directories {
            Directories::V2(directory) => File::open(directory).map(|fd| Entrance::V2(fd.into())),
            v1 => (v1.distinct().into_iter().chain(v1.shared_cpuset()))
                .map(|directory| tasks(directory).map(OwnedFd::from))
                .collect::<io::Result<_>>()
                .map(Entrance::V1),
        }
        .context("open a sandbox's cgroup")
    }

    /// Applies memory, CPU and pid limits. Swap does not extend the memory limit.
    pub fn limit(&self, resources: &LinuxResources) -> Result<()> {
        let memory_bytes = resources.memory().and_then(|memory| memory.limit());
        let cpu = resources.cpu().as_ref().and_then(|cpu| cpu.quota().zip(cpu.period()));
        let tasks = resources.pids().map(|pids| pids.limit());
        let (Some(memory_bytes), Some((quota, period)), Some(tasks)) = (memory_bytes, cpu, tasks)
        else {
            return Err(fault("the plan lacks a limit"));
        };
        // The swap files are absent where the host does not account for swap.
        let write_swap = |directory: &Path, file: &str, value| match directory.join(file).exists() {
            true => write(directory, file, value),
            false => Ok(()),
        };
        match &self.directories {
            Directories::V1 { memory, cpu, pids, .. } => {
                // The sum may never be below the limit, whichever way that moves.
                write_swap(memory, "memory.memsw.limit_in_bytes", -1)?;
                write(memory, "memory.limit_in_bytes", memory_bytes)?;
                write_swap(memory, "memory.memsw.limit_in_bytes", memory_bytes)?;
                write(cpu, "cpu.cfs_period_us", period)?;
                write(cpu, "cpu.cfs_quota_us", quota)?;
                write(pids, "pids.max", tasks)
            }
            Directories::V2(directory) => {
                write(directory, "memory.max", memory_bytes)?;
                write_swap(directory, "memory.swap.max", 0)?;
                write(directory, "cpu.max", format_args!("{quota} {period}"))?;
                write(directory, "pids.max", tasks)
            }
        }
    }

    /// Stops every process until the guard is dropped.
    pub fn freeze(&self) -> Result<Frozen<'_>> {
        let guard = Frozen(self);
        wait_until("freeze the sandbox", || {
            // On v1, writing again also catches the processes that forked meanwhile.
            self.set_frozen(true)?;
            Ok(match &self.directories {
                Directories::V1 { freezer, .. } => read(freezer, "freezer.state")? == "FROZEN\n",
                Directories::V2(directory) => {
                    read(directory, "cgroup.events")?.contains("frozen 1")
                }
            })
        })?;
        Ok(guard)
    }

    /// Lets one thread of a frozen cgroup run. On v2 a tracer's stop needs no such help.
    pub fn thaw_briefly(&self, thread: i32) -> Result<()> {
        let Directories::V1 { freezer, .. } = &self.directories else { return Ok(()) };
        write(&freezer.join(".."), "tasks", thread)?;
        write(freezer, "tasks", thread)
    }

    fn set_frozen(&self, frozen: bool) -> Result<()> {
        match &self.directories {
            Directories::V1 { freezer, .. } => {
                write(freezer, "freezer.state", if frozen { "FROZEN" } else { "THAWED" })
            }
            Directories::V2(directory) => write(directory, "cgroup.freeze", u8::from(frozen)),
        }
    }

    pub fn get_thread_list_path(&self) -> PathBuf {
        match &self.directories {
            Directories::V1 { freezer, .. } => freezer.join("tasks"),
            Directories::V2(directory) => directory.join("cgroup.threads"),
        }
    }

    pub fn processes(&self) -> Result<Vec<i32>> {
        processes_in(self.directories.freezer())
    }

    /// Kills whatever is left inside, and removes the directories.
    fn destroy(&self) -> Result<()> {
        for directory in self.directories.distinct() {
            wait_until(format_args!("empty {}", directory.display()), || {
                match fs::remove_dir(directory) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
                    done => {
                        return done.context(format_args!("remove {directory:?}")).map(|()| true);
                    }
                }
                self.kill_processes_in(directory, &[])?;
                Ok(false)
            })?;
        }
        Ok(())
    }

    pub fn kill_all_but(&self, excluded_pids: &[i32]) -> Result<()> {
        // Frozen, none can fork its way out.
        let _frozen = self.freeze()?;
        self.kill_processes_in(self.directories.freezer(), excluded_pids)
    }

    fn kill_processes_in(&self, directory: &Path, excluded_pids: &[i32]) -> Result<()> {
        let open = |pid| Some((pid, open_pidfd(pid).ok()?));
        let opened: Vec<_> = processes_in(directory)?.into_iter().filter_map(open).collect();
        // A pid that is still listed after it was opened has not passed to a process outside.
        let listed = processes_in(directory)?;
        for (_, pidfd) in
            opened.iter().filter(|(pid, _)| listed.contains(pid) && !excluded_pids.contains(pid))
        {
            let _ = rustix::process::pidfd_send_signal(pidfd, rustix::process::Signal::KILL);
        }
        // On v1, a frozen process cannot die. A half-made cgroup may have no freezer.
        let _ = self.set_frozen(false);
        Ok(())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        log_failure(self.destroy());
    }
}

pub struct Frozen<'a>(&'a Cgroup);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        log_failure(self.0.set_frozen(false));
    }
}

fn processes_in(directory: &Path) -> Result<Vec<i32>> {
    Ok(read(directory, "cgroup.procs")?.lines().filter_map(|pid| pid.parse().ok()).collect())
}

fn wait_until(action: impl Display, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        if start.elapsed() > PATIENCE {
            return Err(fault(format!("cannot {action}: a process is stuck in the kernel")));
        }
        std::thread::sleep(start.elapsed() / 4 + Duration::from_micros(50));
    }
    Ok(())
}

fn read(directory: &Path, file: &str) -> Result<String> {
    let path = directory.join(file);
    fs::read_to_string(&path).context(format_args!("read {}", path.display()))
}

fn write(directory: &Path, file: &str, value: impl Display) -> Result<()> {
    let (path, value) = (directory.join(file), value.to_string());
    (File::options().write(true).open(&path).and_then(|mut file| file.write_all(value.as_bytes())))
        .context(format_args!("write {value:?} to {}", path.display()))
}
