//! Checks a restored tree against the plan, before any of it runs. CRIU has been seen to lose a
//! namespace and a read-only flag without a word.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Linux, Spec};
use procfs_core::FromRead;
use procfs_core::process::MountInfos;

use crate::error::{Context, Result, fault};
use crate::sandbox::plan;

const NAMESPACES: [&str; 7] = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"];
const RESTRICTIONS: [&str; 4] = ["ro", "nosuid", "nodev", "noexec"];

/// The `launcher` is the pid of the process whose namespaces CRIU starts in.
pub fn restored_tree(init: i32, launcher: i32, spec: &Spec) -> Result<()> {
    let [init, launcher] = [init, launcher].map(|pid| PathBuf::from(format!("/proc/{pid}")));
    let failed = "inspect the restored processes";
    let theirs = namespaces(&init).context(failed)?;
    for outsider in [&launcher, Path::new("/proc/self")] {
        let hosts = namespaces(outsider).context(failed)?;
        if let Some(shared) = theirs.iter().find(|namespace| hosts.contains(namespace)) {
            return refuse(format!("it shares the host's {}", shared.display()));
        }
    }
    check_mounts(&init, spec)?;
    let mut pending = vec![init];
    while let Some(process) = pending.pop() {
        for thread in fs::read_dir(process.join("task")).context(failed)? {
            let thread = thread.context(failed)?.path();
            let status = fs::read(thread.join("status")).context(failed)?;
            let status = String::from_utf8_lossy(&status);
            let status: BTreeMap<_, _> =
                status.lines().filter_map(|line| line.split_once(":\t")).collect();
            if status.get("State").is_some_and(|state| state.starts_with('Z')) {
                continue;
            }
            check_credentials(&status, spec)?;
            if namespaces(&thread).context(failed)? != theirs {
                return refuse("a process is outside its namespaces".to_owned());
            }
            let children = fs::read_to_string(thread.join("children")).context(failed)?;
            pending.extend(children.split_whitespace().map(|pid| Path::new("/proc").join(pid)));
        }
    }
    Ok(())
}

fn namespaces(task: &Path) -> io::Result<Vec<PathBuf>> {
    NAMESPACES.iter().map(|kind| fs::read_link(task.join("ns").join(kind))).collect()
}

fn check_credentials(status: &BTreeMap<&str, &str>, spec: &Spec) -> Result<()> {
    let mapping = plan::id_mapping(spec)?;
    let range = mapping.host_id()..mapping.host_id() + mapping.size();
    let allowed = spec.process().as_ref().map_or(0, |process| plan::capabilities(process).bits());
    let is_mapped =
        |ids: &str| ids.split_whitespace().all(|id| id.parse().is_ok_and(|id| range.contains(&id)));
    let is_allowed = |set: &str| u64::from_str_radix(set, 16).is_ok_and(|set| set & !allowed == 0);
    let check = |fields: &[&str], holds: &dyn Fn(&str) -> bool| {
        fields.iter().try_for_each(|field| match status.get(field) {
            Some(value) if holds(value) => Ok(()),
            value => refuse(format!("a process has {field} {:?}", value.unwrap_or(&""))),
        })
    };
    check(&["Uid", "Gid", "Groups"], &is_mapped)?;
    check(&["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"], &is_allowed)?;
    check(&["Seccomp"], &|mode| mode == "2")
}

fn check_mounts(init: &Path, spec: &Spec) -> Result<()> {
    let mut planned = BTreeMap::from([
        (Path::new("/"), vec!["nodev"]),
        (Path::new(plan::SHM), vec!["nosuid", "nodev"]),
    ]);
    let cpu_files = crate::cpus::files::MOUNT_POINTS.map(Path::new);
    planned.extend(cpu_files.map(|path| (path, vec!["ro", "nosuid", "nodev"])));
    for mount in spec.mounts().iter().flatten() {
        planned.insert(
            mount.destination(),
            mount.options().iter().flatten().map(String::as_str).collect(),
        );
    }
    planned.extend(
        spec.linux()
            .iter()
            .flat_map(Linux::readonly_paths)
            .flatten()
            .map(|path| (Path::new(path), vec!["ro"])),
    );

    let mounts = MountInfos::from_file(init.join("mountinfo"));
    for mount in mounts.map_err(io::Error::other).context("read the restored mounts")? {
        let at = mount.mount_point.display();
        let Some(options) = planned.remove(&*mount.mount_point) else {
            return refuse(format!("it has a mount at {at:?}"));
        };
        let mut restrictions = options.into_iter().filter(|option| RESTRICTIONS.contains(option));
        if let Some(lost) = restrictions.find(|option| !mount.mount_options.contains_key(*option)) {
            return refuse(format!("{at} is not {lost}"));
        }
    }
    // These only describe limits, and a snapshot from an earlier release lacks them.
    for path in cpu_files.into_iter().chain(plan::OPTIONAL_CGROUP_MOUNTS.map(Path::new)) {
        planned.remove(path);
    }
    planned.keys().next().map_or(Ok(()), |at| refuse(format!("it lacks {}", at.display())))
}

fn refuse(why: String) -> Result<()> {
    Err(fault(format!("the restored sandbox differs from its plan, and was ended: {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroup::Directories;

    fn spec() -> Spec {
        plan::plan(100_000, &Directories::V2("/sys/fs/cgroup/x".into()), Default::default())
            .unwrap()
    }

    #[test]
    fn a_process_of_the_host_is_refused_for_its_namespaces_and_its_mounts() {
        let own = std::process::id().cast_signed();
        let error = restored_tree(own, own, &spec()).unwrap_err();
        assert!(error.message.contains("shares the host's user"), "{error}");
        let error = check_mounts("/proc/self".as_ref(), &spec()).unwrap_err();
        assert!(error.message.contains("differs from its plan"), "{error}");
    }

    #[test]
    fn any_credential_beyond_the_plan_is_refused() {
        let mut planned = BTreeMap::from([("Seccomp", "2")]);
        planned.extend(["Uid", "Gid", "Groups"].map(|field| (field, "100000")));
        planned.extend(["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"].map(|set| (set, "1")));
        check_credentials(&planned, &spec()).unwrap();
        for (field, value) in [("Uid", "100000 0"), ("CapEff", "200000"), ("Seccomp", "0")] {
            let mut status = planned.clone();
            status.insert(field, value);
            assert!(check_credentials(&status, &spec()).unwrap_err().message.contains(field));
        }
    }
}
