//! What a sandbox is, as an OCI runtime `Spec`. Nothing here touches the host.

use std::path::Path;

use cordon_api::Limits;
use oci_spec::runtime::{LinuxIdMapping, LinuxResources, Mount, Process, Spec};
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use crate::cgroup::Directories;
use crate::error::{Context, Result, bad_request, fault};
use crate::ids::IDS_PER_SANDBOX;
use crate::launcher::stage;

/// The same in every sandbox, so that a fork is exact and a name gives nothing away.
pub const HOSTNAME: &str = "sandbox";

pub const SHM: &str = "/dev/shm";

/// The mounts of cgroup v1 controllers that a host, or a snapshot from an earlier release, may lack.
pub const OPTIONAL_CGROUP_MOUNTS: [&str; 2] = ["/sys/fs/cgroup/cpuacct", "/sys/fs/cgroup/cpuset"];

/// Docker's default set. Init's jobs lose [`cordon_init::GUARD_CAPABILITY`] as well.
const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD \
    NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

/// Calls that fail as they do without privilege. Any other that is not allowed looks unimplemented,
/// which makes programs fall back: from io_uring, which CRIU cannot dump, from memory protection
/// keys, which it drops without an error, and from `clone3`, whose flags a filter cannot read.
const FORBIDDEN: &str = "acct add_key bpf clock_settime clone delete_module finit_module fsmount \
    fsopen init_module keyctl mount move_mount open_by_handle_at open_tree perf_event_open \
    pidfd_getfd pivot_root reboot request_key setdomainname sethostname setns settimeofday swapoff \
    swapon syslog umount2 unshare userfaultfd";

const CPU_PERIOD_MICROS: f64 = 100_000.0;

pub fn plan(root_id: u32, cgroup: &Directories, limits: Limits) -> Result<Spec> {
    let ids = json!([{ "containerID": 0, "hostID": root_id, "size": IDS_PER_SANDBOX }]);
    let capabilities: Vec<_> =
        CAPABILITIES.split_whitespace().map(|c| format!("CAP_{c}")).collect();
    let namespaces = ["user", "pid", "mount", "network", "ipc", "uts", "cgroup"];
    let spec = json!({
        "ociVersion": oci_spec::runtime::VERSION,
        "hostname": HOSTNAME,
        "root": { "path": stage::PATH },
        "mounts": mounts(cgroup),
        "process": {
            "args": [stage::INIT],
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "capabilities": { "bounding": capabilities },
            "rlimits": [
                { "type": "RLIMIT_NOFILE", "soft": 65536, "hard": 65536 },
                { "type": "RLIMIT_CORE", "soft": 0, "hard": u64::MAX },
            ],
        },
        "linux": {
            "namespaces": namespaces.map(|kind| json!({ "type": kind })),
            "uidMappings": ids,
            "gidMappings": ids,
            "sysctl": {
                "net.ipv4.ip_unprivileged_port_start": "0",
                "net.ipv4.ping_group_range": format!("{root_id} {}", root_id + IDS_PER_SANDBOX - 1),
            },
            // What Docker masks in /proc is closed already: only the host's root may open it.
            "readonlyPaths": ["/proc/sys"],
            "resources": resources(limits)?,
            "seccomp": seccomp(),
        },
    });
    serde_json::from_value(spec).context("plan the sandbox")
}

/// Checks `limits`, and puts them in the kernel's units.
pub fn resources(
    Limits { memory_bytes, cpus, pids, disk_bytes }: Limits,
) -> Result<LinuxResources> {
    let invalid = [
        (!(16 << 20..=1 << 50).contains(&memory_bytes), "memory must be from 16 MiB to 1 PiB"),
        (!(0.01..=4096.0).contains(&cpus), "cpus must be from 0.01 to 4096"),
        (!(8..=1 << 22).contains(&pids), "pids must be from 8 to 4194304"),
        (!(16 << 20..=1 << 60).contains(&disk_bytes), "disk must be from 16 MiB to 1 EiB"),
    ];
    if let Some((_, rule)) = invalid.into_iter().find(|(is_invalid, _)| *is_invalid) {
        return Err(bad_request(rule));
    }
    #[expect(clippy::cast_possible_truncation, reason = "the range was checked above")]
    let [quota, period] = [cpus, 1.0].map(|share| (share * CPU_PERIOD_MICROS).round() as i64);
    let resources = json!({
        "memory": { "limit": memory_bytes },
        "cpu": { "quota": quota, "period": period },
        "pids": { "limit": pids },
    });
    serde_json::from_value(resources).context("plan the limits")
}

/// Every mount but those that depend on the sandbox's files or limits: `/`, `/dev/shm` and
/// [`crate::cpus::files`].
fn mounts(cgroup: &Directories) -> Vec<Value> {
    let new = |at: &str, kind: &str, options: &str| json!({ "destination": at, "type": kind, "options": options.split(',').collect::<Vec<_>>() });
    let bind = |at: &str, source: &Path| json!({ "destination": at, "type": "bind", "source": source, "options": ["ro", "nosuid"] });
    let stage = Path::new(stage::PATH);
    let mut mounts = vec![
        new("/proc", "proc", "nosuid,nodev,noexec"),
        new("/sys", "sysfs", "ro,nosuid,nodev,noexec"),
        bind("/dev", &stage.join("dev")),
        new("/dev/pts", "devpts", "nosuid,noexec,ptmxmode=0666,mode=0620,gid=5,max=256"),
        new("/dev/mqueue", "mqueue", "nosuid,nodev,noexec"),
    ];
    // Runtimes size their heaps and thread pools by the limits that they read here.
    match cgroup {
        Directories::V2(directory) => mounts.push(bind("/sys/fs/cgroup", directory)),
        Directories::V1 { memory, cpu, cpuacct, cpuset, .. } => {
            mounts.extend([
                bind("/sys/fs/cgroup", &stage.join("cgroup")),
                bind("/sys/fs/cgroup/memory", memory),
                bind("/sys/fs/cgroup/cpu", cpu),
            ]);
            for (mount_point, source) in OPTIONAL_CGROUP_MOUNTS.into_iter().zip([cpuacct, cpuset]) {
                mounts.extend(source.as_ref().map(|source| bind(mount_point, source)));
            }
        }
    }
    mounts
}

fn seccomp() -> Value {
    let listed = include_str!("syscalls.txt").lines().filter(|line| !line.starts_with('#'));
    let allowed: Vec<_> = listed.flat_map(str::split_whitespace).collect();
    let masked = |index: u8, mask: i32, value: i32| {
        let [mask, value] = [mask, value].map(i32::cast_unsigned);
        json!({ "index": index, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": value })
    };
    let allow_if = |names: &[&str], argument: Value| json!({ "names": names, "action": "SCMP_ACT_ALLOW", "args": [argument] });
    let refuse = |names: &[&str], errno: i32, arguments: Option<Vec<Value>>| json!({ "names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": arguments });
    // In a nested user namespace the workload would have every capability, and could not be forked.
    let no_new_user = masked(0, libc::CLONE_NEWUSER, 0);
    let mptcp = vec![masked(2, -1, libc::IPPROTO_MPTCP)];
    let sockets = ["socket", "socketpair"];

    let mut rules = vec![
        json!({ "names": allowed, "action": "SCMP_ACT_ALLOW" }),
        allow_if(&["clone", "unshare"], no_new_user),
        refuse(&FORBIDDEN.split_whitespace().collect::<Vec<_>>(), libc::EPERM, None),
        // CRIU cannot dump MPTCP, which Go listens with wherever the kernel offers it.
        refuse(&["socket"], libc::EPROTONOSUPPORT, Some(mptcp)),
        // Other families, such as vsock, reach past the network namespace.
        refuse(&sockets, libc::EAFNOSUPPORT, None),
    ];
    let families =
        [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK, libc::AF_PACKET];
    rules.extend(families.map(|family| allow_if(&sockets, masked(0, -1, family))));
    json!({ "defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": libc::ENOSYS, "syscalls": rules })
}

pub fn id_mapping(spec: &Spec) -> Result<&LinuxIdMapping> {
    let mappings = spec.linux().as_ref().and_then(|linux| linux.uid_mappings().as_ref());
    mappings.and_then(|mappings| mappings.first()).ok_or_else(|| fault("the plan maps no ids"))
}

pub fn bind_source(mount: &Mount) -> Option<&Path> {
    mount.source().as_deref().filter(|_| mount.typ().as_deref() == Some("bind"))
}

pub fn capabilities(process: &Process) -> CapabilitySet {
    let bounding = process.capabilities().iter().flat_map(|sets| sets.bounding()).flatten();
    bounding.filter_map(|capability| CapabilitySet::from_name(&capability.to_string())).collect()
}
