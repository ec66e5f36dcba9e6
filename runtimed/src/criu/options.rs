//! What CRIU is told.

use std::os::fd::{AsFd, AsRawFd};

use oci_spec::runtime::Spec;
use rust_criu::rust_criu_protobuf::rpc::{Criu_cg_mode, Criu_network_lock_method, Criu_opts};

use crate::cpus::files::{MOUNT_POINTS, get_source_path};
use crate::files::Dir;
use crate::launcher::stage;
use crate::process::Process;
use crate::sandbox::{Site, plan};

/// CRIU's log, in its directory.
pub const LOG: &str = "criu.log";

/// The level at which CRIU's log says which process it is working on.
const INFO: i32 = 3;

/// The sandbox is frozen. A log that `explains` a failure makes the dump slower.
pub fn dump(init: &Process, site: &Site, directory: &Dir, explains: bool) -> Criu_opts {
    let mut options = common(directory);
    options.set_pid(init.pid());
    options.set_leave_running(true);
    options.set_freeze_cgroup(site.cgroup.directories().freezer().display().to_string());
    options.log_level = explains.then_some(INFO);
    options.irmap_scan_paths = vec!["/.".to_owned()];
    options.set_link_remap(true);
    options.set_ghost_limit(u32::MAX);
    options.external =
        external_mounts(&site.spec).map(|(at, _)| format!("mnt[{at}]:{at}")).collect();
    options.external.extend(MOUNT_POINTS.map(|path| format!("mnt[{path}]:{path}")));
    options
}

pub fn restore(site: &Site, cpu_count: usize, directory: &Dir) -> Criu_opts {
    let mut options = common(directory);
    options.set_root(format!("{}/{}", stage::PATH, stage::ROOT));
    options.set_rst_sibling(true);
    options.set_empty_ns(libc::CLONE_NEWNET.cast_unsigned());
    options.external =
        external_mounts(&site.spec).map(|(at, source)| format!("mnt[{at}]:{source}")).collect();
    let bind_cpu_file = |path| format!("mnt[{path}]:{}", get_source_path(cpu_count, path));
    options.external.extend(MOUNT_POINTS.map(bind_cpu_file));
    options
}

fn common(directory: &Dir) -> Criu_opts {
    let mut options = Criu_opts::new();
    options.set_images_dir_fd(directory.as_fd().as_raw_fd());
    options.set_log_file(LOG.to_owned());
    options.set_manage_cgroups_mode(Criu_cg_mode::IGNORE);
    // The daemon holds the traffic itself, in a fortieth of the time.
    options.set_network_lock(Criu_network_lock_method::SKIP);
    options.set_tcp_established(true);
    options.set_notify_scripts(true);
    options.set_file_locks(true);
    options
}

/// The mounts that CRIU leaves to the daemon, each with what a restore binds there. Their keys are
/// the plan's own paths, and never anything that a sandbox chose.
fn external_mounts(spec: &Spec) -> impl Iterator<Item = (String, String)> {
    let binds = spec.mounts().iter().flatten().filter_map(|mount| {
        Some((
            mount.destination().display().to_string(),
            plan::bind_source(mount)?.display().to_string(),
        ))
    });
    binds.chain([(plan::SHM.to_owned(), format!("{}/{}", stage::PATH, stage::SHM))])
}
