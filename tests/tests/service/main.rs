//! The daemon as a service on a shared host. `make soak` runs the long forms of two of these tests.

mod callers;
mod classes;
mod cpu_balance;
mod crashes;
mod hoarders;
mod operation;
mod soak;
mod upgrades;

use std::path::Path;

use cordon_api::{Client, Sandbox, SandboxOptions};
use cordon_tests::{BASE, Daemon};

const COUNTER: &str = r#"mkfifo /in /out
    (while read -r _; do echo $((count += 1)); done) <>/in 1<>/out 2>&1 &"#;
const COUNT: &str = "echo >/in; head -n 1 /out";

fn daemon_with(config: &str) -> Daemon {
    let daemon = Daemon::builder().config(config).start();
    daemon.import_base();
    daemon
}

fn detached() -> SandboxOptions {
    SandboxOptions { detached: true, ..SandboxOptions::default() }
}

async fn create(client: &Client, options: &SandboxOptions) -> Sandbox {
    client.create(BASE, options).await.expect("create a sandbox")
}

fn size_of_test(variable: &str, usual: usize) -> usize {
    std::env::var(variable).map_or(usual, |size| size.parse().expect(variable))
}

fn count_entries(directory: impl AsRef<Path>) -> usize {
    std::fs::read_dir(directory).expect("list a directory").count()
}
