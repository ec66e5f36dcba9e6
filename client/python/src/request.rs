//! What Python can ask for.

use std::path::PathBuf;

use cordon_api::policy::PolicyChoice;
use cordon_api::{
    Client, Command, ForkOptions, Output, Result, Sandbox, SandboxId, SandboxOptions, SnapshotId,
    SnapshotOptions,
};
use cordon_image::{Build, Images};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Pull { image: String },
    Entrypoint { image: String },
    Build { name: String, context: PathBuf, dockerfile: Option<PathBuf>, no_cache: bool },
    Create { image: String, options: SandboxOptions, network: Network },
    Restore { id: SnapshotId, count: usize },
    RemoveSnapshot { id: SnapshotId },
    Sandbox { id: SandboxId, user: Option<String>, act: Act },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Exec(Command),
    Read { path: String, max_bytes: usize },
    Write { path: String },
    Upload { source: PathBuf, path: String },
    Download { path: String, destination: PathBuf },
    Fork { count: usize, files_only: bool },
    Snapshot(SnapshotOptions),
    SetPolicy(Network),
    Egress,
    Remove,
}

/// A policy by its name or its file, with more rules that allow.
#[derive(Deserialize)]
pub struct Network {
    policy: Option<String>,
    allow: Vec<String>,
}

#[derive(Default)]
pub struct Reply {
    pub value: Value,
    pub streams: [Vec<u8>; 2],
}

fn reply(value: impl Serialize) -> Reply {
    Reply { value: json!(value), ..Reply::default() }
}

/// Python removes them itself, and otherwise they go with its process.
fn hand_over(sandboxes: Vec<Sandbox>) -> Reply {
    reply(Vec::from_iter(sandboxes.into_iter().map(Sandbox::into_id)))
}

impl Request {
    pub async fn perform(self, client: &Client, input: Vec<u8>) -> Result<Reply> {
        match self {
            Self::Pull { image } => Images::new(client)?.ensure(&image).await.map(reply),
            Self::Entrypoint { image } => Ok(reply(client.image(&image).await?.config.entrypoint)),
            Self::Build { name, context, dockerfile, no_cache } => {
                let build = Build { dockerfile, no_cache, ..Build::new(name, context) };
                Images::new(client)?.build(&build).await.map(reply)
            }
            Self::Create { image, options, network } => {
                let options = SandboxOptions { policy: network.choice()?, ..options };
                Ok(reply(client.create(&image, &options).await?.into_id()))
            }
            Self::Restore { id, count } => client.snapshot(id).fork(count).await.map(hand_over),
            Self::RemoveSnapshot { id } => client.snapshot(id).remove().await.map(reply),
            Self::Sandbox { id, user: Some(user), act } => {
                act.perform(client.sandbox(id).as_user(user), input).await
            }
            Self::Sandbox { id, user: None, act } => act.perform(client.sandbox(id), input).await,
        }
    }
}

impl Act {
    async fn perform(self, sandbox: Sandbox, input: Vec<u8>) -> Result<Reply> {
        match self {
            Self::Exec(command) => {
                let Output { outcome, stdout, stderr, omitted_bytes, .. } =
                    sandbox.exec_with_input(&command, &input).await?;
                let value = json!({"outcome": json!(outcome)["kind"], "status": outcome.exit_code(), "omitted_bytes": omitted_bytes});
                Ok(Reply { value, streams: [stdout, stderr] })
            }
            Self::Read { path, max_bytes } => {
                let contents = sandbox.read_at_most(&path, max_bytes).await?;
                Ok(Reply {
                    value: contents.is_some().into(),
                    streams: [contents.unwrap_or_default(), Vec::new()],
                })
            }
            Self::Write { path } => sandbox.write_file(&path, input).await.map(reply),
            Self::Upload { source, path } => sandbox.copy_in(&source, &path).await.map(reply),
            Self::Download { path, destination } => {
                sandbox.copy_out(&path, &destination).await.map(reply)
            }
            Self::Fork { count, files_only } => sandbox
                .fork_with(count, &ForkOptions { files_only, ..ForkOptions::default() })
                .await
                .map(hand_over),
            Self::Snapshot(options) => Ok(reply(sandbox.snapshot_with(options).await?.into_id())),
            Self::SetPolicy(network) => match network.choice()? {
                Some(choice) => sandbox.set_policy(&choice).await.map(reply),
                None => Ok(Reply::default()),
            },
            Self::Egress => Ok(reply(sandbox.egress().await?.entries)),
            Self::Remove => sandbox.remove().await.map(reply),
        }
    }
}

impl Network {
    /// Rules with no policy are all that is allowed.
    fn choice(self) -> Result<Option<PolicyChoice>> {
        let policy = self.policy.or((!self.allow.is_empty()).then(|| "offline".to_owned()));
        policy.map(|policy| PolicyChoice::from_argument(&policy)?.allowing(&self.allow)).transpose()
    }
}
