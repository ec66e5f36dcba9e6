//! Pid 1 of every sandbox. It starts each job, so that the whole tree is inside what CRIU dumps,
//! and it reaps orphans. The kernel lets nothing in the sandbox kill it.
//!
//! ```text
//! init ── shepherd ── worker: executes the command, or moves files
//! ```

mod crew;
mod errand;
mod job;
mod private;
mod shepherd;
mod supervisor;
mod sys;
mod user;
mod worker;

use supervisor::{Role, Supervisor};

fn main() -> std::io::Result<()> {
    let role = if std::process::id() == 1 {
        Role::Init
    } else if std::env::args().nth(1).as_deref() == Some(cordon_init::PRIVATE_SUPERVISOR_ARGUMENT) {
        Role::Private
    } else {
        errand::run()
    };
    let channel = sys::control_channel();
    if role == Role::Private {
        private::enter_pid_namespace(&channel[0])?;
    }
    let supervisor_pid = std::process::id();
    // Only a forked shepherd returns from here, and so closes all that belongs to init.
    let assignment = Supervisor::new(channel, role)?.run()?;
    shepherd::run(assignment, supervisor_pid, role)
}
