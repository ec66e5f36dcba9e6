//! Writes an image's files as one tar stream.

use std::io::{self, Seek};
use std::path::Path;

use cordon_api::policy::PolicyChoice;
use cordon_api::{Digest, Result, SandboxOptions};
use cordon_tree::errand::Errand;
use digest_io::IoWrapper;
use serde_json::json;
use sha2::{Digest as _, Sha256};
use tokio::io::AsyncWrite;

use crate::{Images, blocking, digest_of, errand, failed, platform};

impl Images {
    /// Writes the root file system that a sandbox of the image starts with.
    pub async fn export(&self, name: &str, output: impl AsyncWrite + Unpin) -> Result<()> {
        let policy = Some(PolicyChoice::Named("offline".into()));
        let sandbox = self
            .client
            .create(name, &SandboxOptions { policy, ..SandboxOptions::default() })
            .await?;
        errand::drain(&sandbox, &Errand::SendRoot, output).await?;
        sandbox.remove().await
    }

    /// Writes a file that `docker load` takes. It has one layer, so nothing deleted is left in it.
    pub async fn save(&self, name: &str, path: &Path) -> Result<()> {
        let cannot = |error| failed(format_args!("write {}", path.display()), &error);
        let directory = path.parent().unwrap_or(path).to_owned();
        let mut layer = std::fs::create_dir_all(&directory)
            .and_then(|()| tempfile::tempfile_in(&directory))
            .map_err(cannot)?;
        self.export(name, tokio::fs::File::from_std(layer.try_clone().map_err(cannot)?)).await?;
        let (image, target) = (self.client.image(name).await?, path.to_owned());
        let write = move || {
            let mut hasher = IoWrapper(Sha256::new());
            layer.rewind().and_then(|()| io::copy(&mut layer, &mut hasher))?;
            let (digest, config) = (Digest(hasher.0.finalize().into()), image.config);
            let description = json!({
                "architecture": platform::architecture(),
                "os": "linux",
                "config": {
                    "Env": config.env, "WorkingDir": config.working_dir, "User": config.user,
                    "Entrypoint": config.entrypoint, "Cmd": config.cmd,
                },
                "rootfs": {"type": "layers", "diff_ids": [digest]},
            });
            let tag = if image.name.contains(':') { image.name } else { image.name + ":latest" };
            let manifest =
                json!([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
            let mut archive = tar::Builder::new(tempfile::NamedTempFile::new_in(directory)?);
            for (name, text) in [("manifest.json", manifest), ("config.json", description)] {
                let (mut header, text) = (tar::Header::new_gnu(), text.to_string());
                header.set_size(text.len() as u64);
                header.set_mode(0o644);
                archive.append_data(&mut header, name, text.as_bytes())?;
            }
            layer.rewind().and_then(|()| archive.append_file("layer.tar", &mut layer))?;
            Ok(archive.into_inner()?.persist(target).map(drop)?)
        };
        blocking(write).await.map_err(cannot)
    }
}

/// The name that `cordon seal` gives a task's image.
pub fn sealed_name(task: &str) -> String {
    let words: Vec<_> =
        task.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let hash = digest_of(task).to_string();
    let name = format!("{:.100}", words.join("-").to_lowercase());
    format!("sealed/{}:{}", format!("task-{name}").trim_end_matches('-'), &hash[hash.len() - 8..])
}
