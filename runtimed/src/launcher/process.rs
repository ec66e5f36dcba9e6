//! What runs in the launcher and in its children.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use cordon_init::channel;
use cordon_nursery::criu::SOCKET;
use cordon_nursery::{Child, SingleThreaded};
use nix::sched::CloneFlags;
use oci_spec::runtime::Spec;

use super::{Role, enter, stage};
use crate::error::{Context, Result, fault};

pub fn run(single: &SingleThreaded, socket: OwnedFd, criu: &Path) -> ! {
    let prepared = prepare();
    if channel::send(&socket, &prepared, &[]).is_err() || prepared.is_err() {
        std::process::exit(1);
    }
    let mut child = cordon_nursery::serve(single, socket);
    let Err(error) = assume_role(&mut child, criu);
    child.fail(error)
}

fn prepare() -> Result<()> {
    // Ctrl-C at the daemon's terminal must not reach a CRIU in mid-dump.
    nix::unistd::setsid().context("start a session")?;
    crate::sys::heed_terminal_signals();
    nix::sys::prctl::set_name(c"cordon-launcher").context("name the launcher")?;
    // A restored init can outlive the CRIU that is its parent.
    nix::sys::prctl::set_child_subreaper(true).context("adopt orphans")?;
    give_networks_their_own_tcp_tables()?;
    stage::build()
}

/// Listing a network's connections, as each fork does, and removing the network both walk the whole
/// table that it uses. The host's is large. A network's maker decides, so the launcher needs its own.
fn give_networks_their_own_tcp_tables() -> Result<()> {
    nix::sched::unshare(CloneFlags::CLONE_NEWNET).context("leave the host's network")?;
    // Linux before 6.1 lacks the setting, and is only slower.
    let _ = std::fs::write("/proc/sys/net/ipv4/tcp_child_ehash_entries", "4096");
    Ok(())
}

fn assume_role(child: &mut Child<Role>, criu: &Path) -> Result<Infallible> {
    let fd = child.next_fd().context("start a process")?;
    match child.role {
        Role::Init => enter::become_init(&read_spec(fd)?),
        Role::Criu => become_criu(criu, &fd),
        Role::PrivateSupervisor => {
            let mut take_fd = || child.next_fd().context("start the private supervisor");
            let fds = enter::SupervisorFds {
                init_pidfd: take_fd()?,
                mount_namespace: take_fd()?,
                supervisor_end: take_fd()?,
                daemon_end: take_fd()?,
            };
            enter::become_private_supervisor(&read_spec(fd)?, &fds)
        }
    }
}

fn read_spec(memfd: OwnedFd) -> Result<Spec> {
    let json = channel::disclose(memfd).context("read the plan")?;
    serde_json::from_slice(&json).context("parse the plan")
}

fn become_criu(program: &Path, socket: &OwnedFd) -> Result<Infallible> {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    // The host's own CRIU settings and plugins must not change what a fork means.
    command.args(["--no-default-config", "swrk", &SOCKET.to_string()]);
    command.env_remove("CRIU_CONFIG_FILE").env("CRIU_LIBS_DIR", stage::PLUGINS);
    command.env("LD_PRELOAD", Path::new(stage::PATH).join(stage::PLUGIN));
    // Symbols are then bound once, and not again in every fork.
    command.env("LD_BIND_NOW", "1");
    cordon_nursery::pass_on_exec(SOCKET, &[socket.as_fd()]).context("pass CRIU its socket")?;
    let error = command.exec();
    Err(fault(format!(
        "cannot run {}: {error}; `make deps` builds a CRIU, and CORDON_CRIU tells the daemon where",
        program.display()
    )))
}
