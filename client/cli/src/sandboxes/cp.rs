//! `cordon cp`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use cordon_api::{Client, SandboxId};

#[derive(clap::Args)]
pub struct Args {
    /// A local path, or ID:PATH. `DIR/.` means the directory's contents
    #[arg(value_name = "SRC")]
    source: OsString,
    /// A local path, or ID:PATH. If it is a directory, the copy goes inside it
    #[arg(value_name = "DST")]
    destination: OsString,
}

enum Place {
    Local(PathBuf),
    Inside(SandboxId, String),
}

impl Place {
    /// A local name may hold a colon too. `./` marks one that also starts as an id does.
    fn parse(text: OsString) -> Result<Self> {
        Ok(match text.to_str().and_then(|text| text.split_once(':')) {
            Some((id, "")) if id.starts_with("sb-") => Self::Inside(id.parse()?, ".".into()),
            Some((id, path)) if id.starts_with("sb-") => Self::Inside(id.parse()?, path.into()),
            _ => Self::Local(text.into()),
        })
    }
}

pub async fn run(args: Args, client: &Client) -> Result<ExitCode> {
    match (Place::parse(args.source)?, Place::parse(args.destination)?) {
        (Place::Local(from), Place::Inside(id, to)) => {
            client.sandbox(id).copy_in(&from, &to).await?
        }
        (Place::Inside(id, from), Place::Local(to)) => {
            client.sandbox(id).copy_out(&from, &to).await?
        }
        (Place::Local(_), Place::Local(_)) => {
            bail!("neither path is in a sandbox; write one as ID:PATH, with an id from `cordon ls`")
        }
        (Place::Inside(..), Place::Inside(..)) => {
            bail!("both paths are in sandboxes; copy out to a local path, and then in")
        }
    }
    Ok(ExitCode::SUCCESS)
}
