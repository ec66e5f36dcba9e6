//! Applies a `Spec` to this process, which then becomes a sandbox's init or private supervisor.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::mount::MsFlags;
use nix::sched::CloneFlags;
use nix::unistd::{Gid, Uid};
use oci_spec::runtime::{Linux, LinuxNamespaceType, Mount, PosixRlimitType, Process, Spec};
use rustix::mount::{MountAttrFlags, MountPropagationFlags};
use rustix::process::{Resource, Rlimit};
use rustix::thread::CapabilitySet;

use super::{seccomp, stage};
use crate::error::{Context, Result, fault};
use crate::sandbox::plan;
use crate::sys;

/// This process must be pid 1 of new user and pid namespaces.
pub fn become_init(spec: &Spec) -> Result<Infallible> {
    let (Some(linux), Some(process), Some(root)) = (spec.linux(), spec.process(), spec.root())
    else {
        return Err(fault("the plan is incomplete"));
    };
    become_root().context("become the sandbox's root")?;
    // These come after the cgroups were joined, so that the cgroup namespace is rooted there.
    nix::sched::unshare(namespaces(linux)).context("create namespaces")?;
    let hostname = spec.hostname().as_deref().unwrap_or_default();
    rustix::system::sethostname(hostname.as_bytes()).context("set the host name")?;
    build_mounts(root.path(), spec)?;
    limit_resources(process)?;

    // Made here, so that CRIU finds it in the sandbox's network namespace.
    let (init_end, daemon_end) = cordon_init::channel::pair().context("create init's channel")?;
    pass_descriptors(&init_end, &daemon_end)?;
    drop_privileges(linux, plan::capabilities(process))?;
    let program = process.args().iter().flatten().next().map_or("", String::as_str);
    Err(Command::new(program).env_clear().exec()).context(format_args!("run {program}"))
}

/// The descriptors that a private supervisor is started with.
pub struct SupervisorFds {
    pub init_pidfd: OwnedFd,
    pub mount_namespace: OwnedFd,
    pub supervisor_end: OwnedFd,
    pub daemon_end: OwnedFd,
}

/// Joins a running sandbox, with the restrictions of its init and one more capability.
pub fn become_private_supervisor(spec: &Spec, fds: &SupervisorFds) -> Result<Infallible> {
    let (Some(linux), Some(process)) = (spec.linux(), spec.process()) else {
        return Err(fault("the OCI spec lacks `linux` or `process`"));
    };
    // The copy in an adopted sandbox's /dev is the previous daemon's, and may be an older release.
    let program = File::open(format!("{}{}", stage::PATH, stage::INIT)).context("open init")?;
    let program = rustix::io::fcntl_dupfd_cloexec(program, cordon_nursery::FIRST_SPARED_FD)
        .context("duplicate the descriptor of init's executable")?;
    // The host's user namespace owns this one, so it must be joined first.
    nix::sched::setns(&fds.mount_namespace, CloneFlags::CLONE_NEWNS)
        .context("join the private mount namespace")?;
    let shared = namespaces(linux).difference(CloneFlags::CLONE_NEWNS)
        | CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWPID;
    nix::sched::setns(&fds.init_pidfd, shared).context("join the sandbox's namespaces")?;
    become_root().context("become the sandbox's root")?;
    limit_resources(process)?;
    pass_descriptors(&fds.supervisor_end, &fds.daemon_end)?;
    drop_privileges(linux, plan::capabilities(process) | cordon_init::PRIVATE_CAPABILITY)?;
    let argv = [stage::INIT, cordon_init::PRIVATE_SUPERVISOR_ARGUMENT].map(CString::new);
    let argv: Vec<_> = argv.into_iter().collect::<Result<_, _>>().context("encode arguments")?;
    nix::unistd::fexecve(program, &argv, &[] as &[CString]).context("run the private supervisor")
}

/// Leaves only `/dev/null` and the two ends of the control channel open across the next exec.
fn pass_descriptors(init_end: &OwnedFd, daemon_end: &OwnedFd) -> Result<()> {
    let null =
        File::options().read(true).write(true).open("/dev/null").context("open /dev/null")?;
    // Its number may be one of those that are replaced, so it must not be closed afterwards.
    let null = std::mem::ManuallyDrop::new(null);
    let fds = [null.as_fd(), null.as_fd(), null.as_fd(), init_end.as_fd(), daemon_end.as_fd()];
    cordon_nursery::pass_on_exec(0, &fds).context("pass init its descriptors")
}

fn drop_privileges(linux: &Linux, kept: CapabilitySet) -> Result<()> {
    // Root's exec takes its capabilities from the bounding set, so until then all of them remain.
    drop_capabilities(kept)?;
    let profile =
        linux.seccomp().as_ref().ok_or_else(|| fault("the plan has no seccomp filter"))?;
    sys::install_seccomp(&seccomp::compile(profile)).context("install the seccomp filter")
}

fn become_root() -> nix::Result<()> {
    rustix::process::umask(0o022.into());
    nix::unistd::setsid()?;
    nix::unistd::setgroups(&[])?;
    nix::unistd::setgid(Gid::from_raw(0))?;
    nix::unistd::setuid(Uid::from_raw(0))
}

fn namespaces(linux: &Linux) -> CloneFlags {
    let flags = linux.namespaces().iter().flatten().map(|namespace| match namespace.typ() {
        LinuxNamespaceType::Mount => CloneFlags::CLONE_NEWNS,
        LinuxNamespaceType::Cgroup => CloneFlags::CLONE_NEWCGROUP,
        LinuxNamespaceType::Uts => CloneFlags::CLONE_NEWUTS,
        LinuxNamespaceType::Ipc => CloneFlags::CLONE_NEWIPC,
        LinuxNamespaceType::Network => CloneFlags::CLONE_NEWNET,
        _ => CloneFlags::empty(),
    });
    flags.collect()
}

/// No image is in sight yet: every path here is the daemon's own, so none can have been planted.
fn build_mounts(root: &Path, spec: &Spec) -> Result<()> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).context("make the mounts private")?;
    // What came from the host's namespace is locked in place, and cannot become the root.
    rustix::mount::mount_bind(root, root).context("bind the stage")?;
    for mount in spec.mounts().iter().flatten() {
        let destination = mount.destination();
        let target = root.join(destination.strip_prefix("/").unwrap_or(destination));
        attach(mount, &target).context(format_args!("mount {}", destination.display()))?;
    }
    for path in spec.linux().iter().flat_map(Linux::readonly_paths).flatten() {
        let target = root.join(path.trim_start_matches('/'));
        bind(&target, &target, MountAttrFlags::MOUNT_ATTR_RDONLY)
            .context(format_args!("make {path} read-only"))?;
    }
    stage::pivot_to(root)
}

fn attach(mount: &Mount, target: &Path) -> std::io::Result<()> {
    let (mut flags, mut attributes, mut data) = (MsFlags::empty(), MountAttrFlags::empty(), vec![]);
    for option in mount.options().iter().flatten() {
        let (flag, attribute) = match option.as_str() {
            "ro" => (MsFlags::MS_RDONLY, MountAttrFlags::MOUNT_ATTR_RDONLY),
            "nosuid" => (MsFlags::MS_NOSUID, MountAttrFlags::MOUNT_ATTR_NOSUID),
            "nodev" => (MsFlags::MS_NODEV, MountAttrFlags::MOUNT_ATTR_NODEV),
            "noexec" => (MsFlags::MS_NOEXEC, MountAttrFlags::MOUNT_ATTR_NOEXEC),
            other => {
                data.push(other);
                continue;
            }
        };
        (flags, attributes) = (flags | flag, attributes | attribute);
    }
    match plan::bind_source(mount) {
        Some(source) => bind(source, target, attributes),
        None => {
            let (kind, data) = (mount.typ().as_deref(), data.join(","));
            Ok(nix::mount::mount(kind, target, kind, flags, Some(data.as_str()))?)
        }
    }
}

fn bind(source: &Path, target: &Path, attributes: MountAttrFlags) -> std::io::Result<()> {
    rustix::mount::mount_bind(source, target)?;
    sys::set_mount_attributes(File::open(target)?, attributes, None)
}

fn limit_resources(process: &Process) -> Result<()> {
    for limit in process.rlimits().iter().flatten() {
        let resource = match limit.typ() {
            PosixRlimitType::RlimitNofile => Resource::Nofile,
            PosixRlimitType::RlimitCore => Resource::Core,
            other => return Err(fault(format!("the plan has the unknown limit {other}"))),
        };
        // Nothing in a user namespace can raise a hard limit.
        let ceiling = rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
        let [current, maximum] = [limit.soft(), limit.hard()].map(|value| Some(value.min(ceiling)));
        rustix::process::setrlimit(resource, Rlimit { current, maximum })
            .context(format_args!("set {}", limit.typ()))?;
    }
    Ok(())
}

fn drop_capabilities(kept: CapabilitySet) -> Result<()> {
    let every = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in every.filter(|&capability| !kept.contains(capability)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // This is past the last one that the kernel knows.
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped.context(format_args!("drop {capability:?}"))?,
        }
    }
    Ok(())
}
