//! Real programs and kernel features, forked while they run. docs/fork-support.md has the table.

mod failures;
mod limits;
mod programs;

use std::time::Duration;

use cordon_api::{Command, ForkOptions, Sandbox, SandboxOptions};
use cordon_tests::{client, cordon, images_dir, repository, stdout_of};

const IMAGE: &str = "zoo";
/// How long a workload may take to start or to answer on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

async fn create_sandbox(options: &SandboxOptions) -> Sandbox {
    static IMPORT: std::sync::Once = std::sync::Once::new();
    IMPORT.call_once(|| {
        let tar = images_dir().join("zoo.tar");
        stdout_of(cordon().args(["image", "import", "--name", IMAGE]).arg(tar));
    });
    client().create(IMAGE, options).await.expect("create a sandbox")
}

/// A sandbox that runs one of the workloads in `workloads/programs.sh`.
struct Workload {
    name: &'static str,
    sandbox: Sandbox,
}

impl Workload {
    async fn start(name: &'static str) -> Self {
        Self::start_in(create_sandbox(&SandboxOptions::default()).await, name).await
    }

    async fn start_in(sandbox: Sandbox, name: &'static str) -> Self {
        let scripts = repository().join("tests/tests/zoo/workloads");
        sandbox.copy_in(&scripts, "/zoo").await.expect("copy the workloads in");
        let workload = Self { name, sandbox };
        workload.run("start").await;
        workload
    }

    async fn step(&self) -> String {
        self.run("step").await
    }

    async fn fork(&self) -> Self {
        let child = self.sandbox.fork_one(&ForkOptions::default()).await;
        Self { sandbox: child.unwrap_or_else(|error| panic!("{error}")), ..*self }
    }

    async fn run(&self, verb: &str) -> String {
        let command = Command::new(["/zoo/programs.sh", verb, self.name]);
        let output = self.sandbox.exec(&command.merge_stderr().timeout(PATIENCE)).await;
        let output = output.expect("run a workload");
        let text = output.stdout_text();
        assert!(output.outcome.is_success(), "{verb} {} {}:\n{text}", self.name, output.outcome);
        text.trim().to_owned()
    }
}

/// A test's runtime ends before a dropped sandbox is removed, and busy ones would slow the rest.
impl Drop for Workload {
    fn drop(&mut self) {
        let _ = cordon().args(["rm", &self.sandbox.id().to_string()]).output();
    }
}
