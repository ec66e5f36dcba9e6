//! The processes of a sandbox that is frozen, and what they hold.

use std::fs;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;

use procfs_core::process::Status;
use procfs_core::{ExplicitSystemInfo, FromRead, FromReadSI};
use rustix::process::PidfdGetfdFlags;
use serde::{Deserialize, Serialize};

use super::diagnosis::printable;
use crate::cgroup::Cgroup;
use crate::error::{Context, Result, fault};
use crate::process::{Process, open_pidfd};

pub struct Census {
    pub members: Vec<Member>,
    init: PathBuf,
}

pub struct Member {
    /// Its `pid` is the host's.
    pub status: Status,
    /// Each with the text of its link in `/proc`.
    descriptors: Vec<(RawFd, PathBuf)>,
}

/// Names a descriptor in the same way in a sandbox and in its forks.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Descriptor {
    inner_pid: i32,
    pub fd: RawFd,
}

impl Census {
    pub fn take(init: &Process, cgroup: &Cgroup) -> Result<Self> {
        let root = Member::read(init.pid()).context("inspect the sandbox's init")?;
        let depth = |member: &Member| member.status.nspid.as_ref().map(Vec::len);
        // A process may still be ending, and during a restore CRIU's own share the cgroup.
        let members = cgroup.processes()?.into_iter().filter_map(|pid| Member::read(pid).ok());
        let members = members.filter(|member| depth(member) == depth(&root)).collect();
        Ok(Self { members, init: root.path() })
    }

    /// About what a dump will write.
    pub fn memory_bytes(&self) -> u64 {
        self.members.iter().map(Member::memory_bytes).sum()
    }

    pub fn member(&self, host_pid: i32) -> Option<&Member> {
        self.members.iter().find(|member| member.status.pid == host_pid)
    }

    /// Every descriptor, with its process and the text of its link.
    pub fn descriptors(&self) -> impl Iterator<Item = (&Member, Descriptor, &str)> {
        self.members.iter().flat_map(|member| {
            member.descriptors.iter().filter_map(move |(fd, link)| {
                Some((
                    member,
                    Descriptor { inner_pid: member.inner_pid(), fd: *fd },
                    link.to_str()?,
                ))
            })
        })
    }

    pub fn holders_of(&self, wanted: &str) -> impl Iterator<Item = (&Member, Descriptor)> {
        let found = self.descriptors().filter(move |(.., link)| *link == wanted);
        found.map(|(member, descriptor, _)| (member, descriptor))
    }

    pub fn borrow(&self, Descriptor { inner_pid, fd }: Descriptor) -> Result<OwnedFd> {
        let member = self.members.iter().find(|member| member.inner_pid() == inner_pid);
        let member = member.ok_or_else(|| fault(format!("process {inner_pid} is missing")))?;
        rustix::process::pidfd_getfd(open_pidfd(member.status.pid)?, fd, PidfdGetfdFlags::empty())
            .context(format_args!("take descriptor {fd} of {member}"))
    }

    /// One of the sandbox's tables in `/proc/net`. A kernel without IPv6 lacks some.
    pub fn table<T: FromReadSI>(&self, name: &str) -> Option<T> {
        let is_little_endian = cfg!(target_endian = "little");
        let host = ExplicitSystemInfo {
            boot_time_secs: 0,
            ticks_per_second: 0,
            page_size: 0,
            is_little_endian,
        };
        T::from_file(self.init.join("net").join(name), &host).ok()
    }
}

impl Member {
    fn read(pid: i32) -> io::Result<Self> {
        // A process chooses its own name, which need not be text.
        let status = fs::read(format!("/proc/{pid}/status"))?;
        let status = Status::from_read(String::from_utf8_lossy(&status).as_bytes());
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().filter_map(|entry| {
            Some((entry.file_name().to_str()?.parse().ok()?, fs::read_link(entry.path()).ok()?))
        });
        Ok(Self { status: status.map_err(io::Error::other)?, descriptors: descriptors.collect() })
    }

    pub fn memory_bytes(&self) -> u64 {
        let Status { rssanon, rssshmem, vmswap, .. } = self.status;
        [rssanon, rssshmem, vmswap].into_iter().flatten().sum::<u64>() << 10
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}", self.status.pid).into()
    }

    fn inner_pid(&self) -> i32 {
        self.status.nspid.iter().flatten().last().copied().unwrap_or(self.status.pid)
    }
}

/// As the sandbox knows it.
impl std::fmt::Display for Member {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "process {} ({})", self.inner_pid(), printable(&self.status.name))
    }
}
