//! Cordon with its defaults, so with all its isolation, its limits and the denylist.

use std::process;

use anyhow::{Result, ensure};
use cordon_api::{Client, Command, ForkOptions, Sandbox, SandboxOptions, SnapshotOptions};
use cordon_tests::BASE;

use super::{Runtime, output, tar_of};

/// No process outside a sandbox can reach its ports, so the request is made by an exec.
const GET: &[&str] = &[
    "bash",
    "-c",
    r"exec 3<>/dev/tcp/127.0.0.1/8000 && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && exec cat <&3",
];

fn in_background<'a>(service: &[&'a str]) -> Vec<&'a str> {
    [&["sh", "-c", r#""$@" >/dev/null 2>&1 &"#, "sh"], service].concat()
}

/// Through the `cordon` command.
pub struct Cli;

impl Cli {
    pub fn command() -> process::Command {
        process::Command::new("cordon")
    }
}

fn cordon(args: &[&str]) -> Result<String> {
    output(Cli::command().args(args))
}

impl Runtime for Cli {
    fn name(&self) -> &'static str {
        "cordon"
    }

    fn import(&self, image: &str) -> Result<()> {
        cordon(&["image", "import", &tar_of(image).to_string_lossy(), "--name", image]).map(drop)
    }

    fn run_true(&self) -> Result<()> {
        cordon(&["run", BASE, "--", "true"]).map(drop)
    }

    fn create(&self, image: &str, service: Option<&[&str]>) -> Result<String> {
        let id = cordon(&["create", image])?;
        service.map(|service| self.exec(&id, &in_background(service))).transpose()?;
        Ok(id)
    }

    fn exec(&self, id: &str, argv: &[&str]) -> Result<String> {
        cordon(&[&["exec", id, "--"], argv].concat())
    }

    fn get(&self, id: &str) -> Result<String> {
        self.exec(id, GET)
    }

    fn snapshot(&self, id: &str) -> Result<String> {
        cordon(&["snapshot", id])
    }

    fn restore(&self, snapshot: &str, count: usize) -> Result<Vec<String>> {
        let ids = cordon(&["fork", snapshot, "-n", &count.to_string()])?;
        Ok(ids.lines().map(String::from).collect())
    }

    fn fork(&self, id: &str, count: usize) -> Result<(Vec<String>, Option<String>)> {
        Ok((self.restore(id, count)?, None))
    }

    fn remove(&self, id: &str) -> Result<()> {
        cordon(&["rm", id]).map(drop)
    }

    fn remove_snapshot(&self, snapshot: &str) -> Result<()> {
        self.remove(snapshot)
    }
}

/// Through `cordon_api`, on connections that stay open.
pub struct Library {
    tokio: tokio::runtime::Runtime,
    client: Client,
    /// Detached, because a `Guest` owns the sandbox and not its handle.
    options: ForkOptions,
}

impl Library {
    pub fn new() -> Result<Self> {
        let sandbox = SandboxOptions { detached: true, ..SandboxOptions::default() };
        Ok(Self {
            tokio: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            client: cordon_tests::client(),
            options: ForkOptions { files_only: false, sandbox },
        })
    }

    fn sandbox(&self, id: &str) -> Result<Sandbox> {
        Ok(self.client.sandbox(id.parse()?))
    }
}

fn ids(sandboxes: &[Sandbox]) -> Vec<String> {
    sandboxes.iter().map(|sandbox| sandbox.id().to_string()).collect()
}

impl Runtime for Library {
    fn name(&self) -> &'static str {
        "cordon library"
    }

    fn import(&self, image: &str) -> Result<()> {
        Cli.import(image)
    }

    fn run_true(&self) -> Result<()> {
        let id = self.create(BASE, None)?;
        self.exec(&id, &["true"])?;
        self.remove(&id)
    }

    fn create(&self, image: &str, service: Option<&[&str]>) -> Result<String> {
        let sandbox = self.tokio.block_on(self.client.create(image, &self.options.sandbox))?;
        let id = sandbox.id().to_string();
        service.map(|service| self.exec(&id, &in_background(service))).transpose()?;
        Ok(id)
    }

    fn exec(&self, id: &str, argv: &[&str]) -> Result<String> {
        let command = Command::new(argv.iter().copied());
        let output = self.tokio.block_on(self.sandbox(id)?.exec(&command))?;
        ensure!(
            output.outcome.is_success(),
            "{argv:?} {}: {}",
            output.outcome,
            output.stderr_text()
        );
        Ok(output.stdout_text().into_owned())
    }

    fn get(&self, id: &str) -> Result<String> {
        self.exec(id, GET)
    }

    fn snapshot(&self, id: &str) -> Result<String> {
        let options = SnapshotOptions { files_only: false, detached: true };
        Ok(self.tokio.block_on(self.sandbox(id)?.snapshot_with(options))?.id().to_string())
    }

    fn restore(&self, snapshot: &str, count: usize) -> Result<Vec<String>> {
        let snapshot = self.client.snapshot(snapshot.parse()?);
        Ok(ids(&self.tokio.block_on(snapshot.fork_with(count, &self.options))?))
    }

    fn fork(&self, id: &str, count: usize) -> Result<(Vec<String>, Option<String>)> {
        Ok((ids(&self.tokio.block_on(self.sandbox(id)?.fork_with(count, &self.options))?), None))
    }

    fn remove(&self, id: &str) -> Result<()> {
        Ok(self.tokio.block_on(self.sandbox(id)?.remove())?)
    }

    fn remove_snapshot(&self, snapshot: &str) -> Result<()> {
        Ok(self.tokio.block_on(self.client.snapshot(snapshot.parse()?).remove())?)
    }
}
