//! `RUN`, with what is lent to it: mounts, and the host's certificates.

use cordon_api::{CA_BUNDLE_VARIABLES, Command, Frame, Result, Sandbox};
use cordon_tree::errand::Errand;
use serde_json::json;

use super::steps::{Builder, Stack, step_name};
use crate::dockerfile::recipe::{Directory, Mount, Run};
use crate::progress::Event;
use crate::{bad_input, errand};

// /dev/shm is no part of an image.
const SCRIPT: &str = "/dev/shm/cordon-script";
const CA_BUNDLE: &str = "/dev/shm/cordon-ca.crt";
/// For programs that learn of a bundle only from a file: the variable, the file, and its text.
const CA_FILES: [(&str, &str, &str); 2] = [
    ("APT_CONFIG", "/dev/shm/cordon-apt.conf", "Acquire::https::CaInfo \"{}\";\n"),
    ("WGETRC", "/dev/shm/cordon-wgetrc", "ca_certificate = {}\n"),
];
/// Where a cache's own image keeps it.
const CACHE: &str = "/cache";
/// How much of a failed command's output its error quotes.
const QUOTED_BYTES: usize = 400;

impl Builder<'_> {
    /// A caller can give a sandbox no mount, so each is copied in, and taken out afterwards.
    pub async fn run_command(&self, sandbox: &Sandbox, run: &Run) -> Result<()> {
        for mount in &run.mounts {
            self.mount(sandbox, mount).await?;
        }
        errand::make_directory(sandbox, &Directory::for_commands(&run.cwd)).await?;
        let mut command = Command::new(&run.argv).cwd(&run.cwd).user(&run.user).merge_stderr();
        command.env = run.env.clone();
        self.lend_certificates(sandbox, &mut command).await?;
        if let Some(script) = &run.script {
            sandbox.write_file(SCRIPT, script.clone()).await?;
            command = command.arg(SCRIPT);
        }
        self.execute(sandbox, &command).await?;

        for mount in &run.mounts {
            if let Mount::Cache { id, directory } = mount {
                let keeper = self.start(&Stack::default(), false).await?;
                move_cache(sandbox, &directory.path, &keeper, CACHE).await?;
                self.commit(keeper, &cache_name(id)).await?;
            }
        }
        if run.mounts.is_empty() { Ok(()) } else { errand::run(sandbox, &Errand::Uncover).await }
    }

    async fn mount(&self, sandbox: &Sandbox, mount: &Mount) -> Result<()> {
        errand::run(sandbox, &Errand::Cover { path: mount.target().to_owned() }).await?;
        match mount {
            Mount::Bind(transfer) => self.copy(sandbox, transfer).await,
            Mount::Empty(directory) => errand::make_directory(sandbox, directory).await,
            Mount::Cache { id, directory } => {
                errand::make_directory(sandbox, directory).await?;
                let Some(kept) = self.client.find_image(&cache_name(id)).await? else {
                    return Ok(());
                };
                let keeper = self.start(&kept.into(), false).await?;
                move_cache(&keeper, CACHE, sandbox, &directory.path).await
            }
        }
    }

    /// A variable that the Dockerfile sets keeps its value.
    async fn lend_certificates(&self, sandbox: &Sandbox, command: &mut Command) -> Result<()> {
        let Some(bundle) = &self.ca_bundle else { return Ok(()) };
        sandbox.write_file(CA_BUNDLE, bundle.clone()).await?;
        for (_, path, text) in CA_FILES {
            sandbox.write_file(path, text.replace("{}", CA_BUNDLE)).await?;
        }
        let variables = CA_BUNDLE_VARIABLES.into_iter().map(|name| (name, CA_BUNDLE));
        for (name, path) in variables.chain(CA_FILES.map(|(name, path, _)| (name, path))) {
            command.env.entry(name.to_owned()).or_insert_with(|| path.to_owned());
        }
        Ok(())
    }

    async fn execute(&self, sandbox: &Sandbox, command: &Command) -> Result<()> {
        let (mut execution, mut tail) = (sandbox.spawn(command).await?, Vec::new());
        let outcome = loop {
            match execution.next_frame().await {
                Frame::Stdout(bytes) | Frame::Stderr(bytes) => {
                    (self.images.watcher)(Event::Output(&bytes));
                    tail.extend_from_slice(&bytes);
                    tail.drain(..tail.len().saturating_sub(QUOTED_BYTES));
                }
                Frame::Ended(ending) => break ending.outcome,
                Frame::Failed(error) => return Err(error),
            }
        };
        match String::from_utf8_lossy(&tail).trim().replace('\n', " | ") {
            _ if outcome.is_success() => Ok(()),
            said if said.is_empty() => Err(bad_input(format!("the command {outcome}"))),
            said => Err(bad_input(format!("the command {outcome}; its output ends: {said}"))),
        }
    }
}

fn cache_name(id: &str) -> String {
    step_name(&json!({ "cache": id }))
}

async fn move_cache(from: &Sandbox, source: &str, to: &Sandbox, destination: &str) -> Result<()> {
    let send = Errand::Send { pattern: source.to_owned(), exclude: Vec::new() };
    let destination = destination.to_owned();
    let receive = Errand::Receive { destination, may_rename: false, owner: None, mode: None };
    errand::relay(from, &send, to, &receive).await
}
