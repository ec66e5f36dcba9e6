//! An image that is ready to upload, whatever form it came in.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use cordon_api::{Digest, ErrorKind, ImageConfig, ImageInfo, NewImage, Result};
use cordon_tree::invalid;
use futures::future::try_join_all;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::blob::Blob;
use crate::layer::{Content, Layer};
use crate::{Images, platform};

#[derive(Clone)]
pub struct Plan {
    /// Lowest first.
    pub layers: Vec<Layer>,
    pub config: ImageConfig,
}

/// OCI's configuration, with the fields that Docker adds to it.
#[derive(Deserialize)]
struct Configuration {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    rootfs: RootFs,
    config: Option<Defaults>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

/// Docker writes null, or an empty string, for what is not set.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Defaults {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    shell: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    exposed_ports: Option<BTreeMap<String, IgnoredAny>>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
    stop_signal: Option<String>,
    healthcheck: Option<Healthcheck>,
    on_build: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Healthcheck {
    test: Option<Vec<String>>,
}

impl From<Defaults> for ImageConfig {
    fn from(defaults: Defaults) -> Self {
        let if_set = |value: Option<String>| value.filter(|value| !value.is_empty());
        Self {
            env: defaults.env.unwrap_or_default(),
            working_dir: if_set(defaults.working_dir),
            user: if_set(defaults.user),
            entrypoint: defaults.entrypoint.unwrap_or_default(),
            cmd: defaults.cmd.unwrap_or_default(),
            shell: defaults.shell.unwrap_or_default(),
            labels: defaults.labels.unwrap_or_default(),
            exposed_ports: defaults.exposed_ports.unwrap_or_default().into_keys().collect(),
            volumes: defaults.volumes.unwrap_or_default().into_keys().collect(),
            stop_signal: if_set(defaults.stop_signal),
            healthcheck: defaults.healthcheck.and_then(|check| check.test).unwrap_or_default(),
            on_build: defaults.on_build.unwrap_or_default(),
        }
    }
}

impl Plan {
    /// Pairs the layers that a manifest lists with the diff ids in its configuration.
    pub fn new(configuration: &Blob, blobs: Vec<Blob>) -> io::Result<Self> {
        let Configuration { os, architecture, rootfs, config } = configuration.parse()?;
        let offered = format!("{os}/{architecture}");
        if !platform::runs_here(&offered) {
            return Err(platform::refuse(&offered));
        }
        let diff_ids = rootfs.diff_ids.unwrap_or_default();
        if diff_ids.len() != blobs.len() {
            let (listed, described) = (blobs.len(), diff_ids.len());
            let message =
                format!("a manifest has {listed} layers, but its configuration {described}");
            return Err(invalid(message));
        }
        let layer = |(blob, diff_id)| Layer { content: Content::Tar(blob), diff_id: Some(diff_id) };
        let layers = blobs.into_iter().zip(diff_ids).map(layer).collect();
        Ok(Self { layers, config: config.unwrap_or_default().into() })
    }
}

impl Images {
    /// Uploads what the daemon lacks, and only then names the images.
    pub(crate) async fn install(
        &self,
        plans: Vec<(String, Plan)>,
        action: &str,
    ) -> Result<Vec<ImageInfo>> {
        match self.try_install(&plans, action).await {
            // A layer that the daemon had went with another image meanwhile.
            Err(error) if error.kind == ErrorKind::ImageNotFound => {
                self.try_install(&plans, action).await
            }
            installed => installed,
        }
    }

    async fn try_install(&self, plans: &[(String, Plan)], action: &str) -> Result<Vec<ImageInfo>> {
        // Only a root file system comes with no diff id, and that is its source's only layer.
        let (mut seen, mut uploads) = (HashSet::new(), Vec::new());
        for layer in plans.iter().flat_map(|(_, plan)| &plan.layers) {
            if seen.insert(layer.diff_id) {
                uploads.push(async { Ok((layer.diff_id, self.provide(layer, action).await?)) });
            }
        }
        let uploaded: Result<Vec<_>> = try_join_all(uploads).await;
        let uploaded: HashMap<_, _> = uploaded?.into_iter().collect();

        let mut images = Vec::new();
        for (name, Plan { layers, config }) in plans {
            let layers = layers.iter().map(|layer| uploaded[&layer.diff_id]).collect();
            let image = NewImage { name: name.clone(), layers, config: config.clone() };
            images.push(self.client.add_image(&image).await?);
        }
        Ok(images)
    }
}

pub fn parse_digest(text: &str) -> io::Result<Digest> {
    text.parse().map_err(|error: cordon_api::Error| invalid(error.message))
}
