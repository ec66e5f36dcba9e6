//! Private directories. A second supervisor, in a mount namespace that has them, starts all later
//! jobs. Unlike init it can be signalled from inside the sandbox, so the daemon monitors it.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use cordon_init::{Handshake, channel};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::Signal;
use tokio::io::unix::AsyncFd;

use super::control::Control;
use super::instance::Instance;
use super::{Body, Sandbox, State, gone};
use crate::error::{Context, Error, ErrorKind, Result, bad_request, fault};
use crate::files::private::{PrivateMounts, PrivatePaths, pin_mount_points};
use crate::threads::{isolated, run_isolated};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// How often the supervisor is checked for a stop. Only its parent gets an event for that.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(200);
const CLOSE_REASON: &str = "was removed, or the supervisor of its private directories was killed \
    or stopped from inside the sandbox";

impl Sandbox {
    /// Gives every later job a mount namespace in which each of `paths` is a new, empty directory.
    pub async fn make_directories_private(self: Arc<Self>, paths: PrivatePaths) -> Result<()> {
        let mut state = self.state.clone().write_owned().await;
        self.start_if_parked(&mut state).await?;
        let runtime = tokio::runtime::Handle::current();
        // The thread holds the lock and runs to completion, even if the caller disconnects.
        isolated(move || {
            let _runtime_context = runtime.enter();
            let State::Running(instance) = &mut *state else { return Err(gone(self.id)) };
            if instance.body.init.has_ended(Some(&Default::default())) {
                return Err(instance.control.lost());
            }
            if instance.has_private_directories() {
                return Err(bad_request(format!(
                    "sandbox {} already has private directories",
                    self.id
                )));
            }
            let result = self.switch_supervisor(instance, &paths);
            // A partial switch must not leave init to start jobs in the shared mount namespace.
            if result.is_err() && instance.has_private_directories() {
                instance.body.init.kill();
            }
            result
        })
        .await
    }

    fn switch_supervisor(&self, instance: &mut Instance, paths: &PrivatePaths) -> Result<()> {
        let launcher = &self.host.launcher;
        let Body { init, cpus, private_storage, site, .. } = &mut *instance.body;
        // Frozen, no process can replace a path between its validation and its mount.
        let frozen = site.cgroup.freeze()?;
        let PrivateMounts { namespace, storage } =
            run_isolated(|| PrivateMounts::create(launcher, init, site.ids.root(), paths))?;
        self.host.records.remove(&self.id.to_string())?;
        *private_storage = Some(storage);
        run_isolated(|| pin_mount_points(init, paths))?;
        drop(frozen);

        let (_parent, socket) =
            launcher.start_private_supervisor(&site.spec, &site.cgroup, init, &namespace)?;
        let pidfd = self.receive_handshake(&socket)?;
        let pid = read_host_pid(&pidfd)?;
        cpus.apply_to_process(pid);
        let pidfd = crate::sys::watch(pidfd).context("monitor the private supervisor")?;
        let init_pidfd = init.as_fd().try_clone_to_owned().context("duplicate init's pidfd")?;
        instance.control = Control::new(self.id, socket, CLOSE_REASON)?;
        instance.private_supervisor_pid = Some(pid);
        tokio::spawn(monitor_supervisor(pid, pidfd, init_pidfd));
        Ok(())
    }

    /// Returns the supervisor's pidfd.
    fn receive_handshake(&self, socket: &OwnedFd) -> Result<OwnedFd> {
        set_socket_timeout(socket, Timeout::Recv, Some(HANDSHAKE_TIMEOUT))
            .context("set the handshake timeout")?;
        let received = loop {
            match channel::receive::<Handshake>(socket) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                received => break received,
            }
        };
        match received {
            Ok((Ok(()), mut fds)) => {
                fds.pop().ok_or_else(|| fault("the private supervisor's pidfd did not arrive"))
            }
            Ok((Err(_), _)) => Err(Error::new(
                ErrorKind::Exhausted,
                format!(
                    "cannot fork the private supervisor: sandbox {} is at its pid or memory limit",
                    self.id
                ),
            )),
            Err(_) => Err(Error::new(
                ErrorKind::SandboxGone,
                format!("sandbox {} {CLOSE_REASON}", self.id),
            )),
        }
    }
}

/// Returns -1 for a process that has already been reaped.
fn read_host_pid(pidfd: &OwnedFd) -> Result<i32> {
    let path = format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd());
    let fdinfo = fs::read_to_string(&path).context(format_args!("read {path}"))?;
    let pid = fdinfo.lines().find_map(|line| line.strip_prefix("Pid:\t")?.parse().ok());
    pid.ok_or_else(|| fault(format!("{path} has no `Pid` field")))
}

/// Kills the whole sandbox once the supervisor exits or stops, because nothing would then enforce
/// its jobs' timeouts. That closes the control channel, which fails every job in flight.
async fn monitor_supervisor(pid: i32, pidfd: AsyncFd<OwnedFd>, init_pidfd: OwnedFd) {
    while tokio::time::timeout(STOP_POLL_INTERVAL, pidfd.readable()).await.is_err() {
        if is_stopped(pid) {
            break;
        }
    }
    // This fails only if init has already exited.
    let _ = rustix::process::pidfd_send_signal(init_pidfd, Signal::KILL);
}

fn is_stopped(pid: i32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'))
}
