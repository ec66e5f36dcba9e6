//! The operator's side of the gate: where packages come from, and where they are kept.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use cordon_api::{Error, Result};
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::header::ACCEPT;
use reqwest::{Url, redirect};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::index::Listing;
use super::upstream::{self, Upstream};
use super::{Miss, Outcome, Registry};
use crate::cache::FileCache;
use crate::{bad_input, http, xdg};

/// The environment variable that names another file than `~/.config/cordon/registries.toml`.
pub const CONFIG_VARIABLE: &str = "CORDON_REGISTRIES";

const PATIENCE: Duration = Duration::from_secs(120);
const MAX_PAGE_MEBIBYTES: usize = 256;
const MAX_LISTINGS_BYTES: u64 = 256 << 20;
const LISTING_LIFETIME: Duration = Duration::from_secs(3600);

/// `registries.toml`. A registry that is left out is the one that the host uses.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub pypi: Option<String>,
    pub npm: Option<String>,
    pub cargo: Option<String>,
    pub go: Option<String>,
    pub apt: Vec<String>,
    /// The default is `~/.cache/cordon/packages`.
    pub cache: Option<PathBuf>,
    /// The default is 20.
    pub cache_gib: Option<u32>,
}

impl Settings {
    fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        let bytes =
            fs::read(path).map_err(|error| Error::io(format_args!("read {name}"), &error))?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let mut settings: Self = toml::from_str(&text).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            bad_input(format!("{name}:{}: {}", before.split('\n').count(), error.message()))
        })?;
        settings.cache =
            settings.cache.map(|cache| match (cache.strip_prefix("~"), env::home_dir()) {
                (Ok(below), Some(home)) => home.join(below),
                _ => path.with_file_name("").join(cache),
            });
        Ok(settings)
    }
}

type Listings = moka::sync::Cache<(Registry, String), Arc<Listing>>;

/// Clones share their connections, their listings and the cache.
#[derive(Clone)]
pub struct Registries(Arc<Shared>);

struct Shared {
    /// In the order of [`Registry`].
    sources: Vec<Source>,
    http: reqwest::Client,
    listings: Listings,
    cache: Arc<FileCache>,
}

struct Source {
    key: &'static str,
    configured: Vec<Upstream>,
    ready: OnceCell<Vec<Upstream>>,
}

impl Registries {
    /// Reads the operator's `registries.toml`, if there is one.
    pub fn from_env() -> Result<Self> {
        let default = xdg::find_config_directory().map(|dir| dir.join("registries.toml"));
        let named = env::var_os(CONFIG_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = named.or(default.filter(|path| path.exists()));
        Self::new(path.map_or_else(|| Ok(Settings::default()), |path| Settings::load(&path))?)
    }

    pub fn new(settings: Settings) -> Result<Self> {
        let Settings { pypi, npm, cargo, go, apt, cache, cache_gib } = settings;
        let [pypi, npm, cargo, go] = [pypi, npm, cargo, go].map(Vec::from_iter);
        let sources = [("pypi", pypi), ("npm", npm), ("cargo", cargo), ("go", go), ("apt", apt)];
        let sources = sources.into_iter().map(|(key, urls)| {
            let configured = urls.iter().map(|url| Upstream::parse(url)).collect::<Option<_>>();
            let configured = configured.ok_or_else(|| {
                bad_input(format!("`{key}` in registries.toml is not an HTTP URL"))
            })?;
            Ok(Source { key, configured, ready: OnceCell::new() })
        });
        let cache = match cache {
            Some(directory) => directory,
            None => xdg::get_cache_directory()?.join("packages"),
        };
        let weigh = |_: &_, listing: &Arc<Listing>| {
            let bytes: usize = listing.iter().map(|release| release.entry.len() + 512).sum();
            u32::try_from(bytes + 512).unwrap_or(u32::MAX)
        };
        let listings = Listings::builder().weigher(weigh).max_capacity(MAX_LISTINGS_BYTES);
        Ok(Self(Arc::new(Shared {
            sources: sources.collect::<Result<_>>()?,
            http: http::client(PATIENCE, redirect::Policy::default())?,
            listings: listings.time_to_live(LISTING_LIFETIME).build(),
            cache: FileCache::new(cache, u64::from(cache_gib.unwrap_or(20)) << 30),
        })))
    }

    pub(super) fn cache(&self) -> &Arc<FileCache> {
        &self.0.cache
    }

    pub(super) fn listings(&self) -> &Listings {
        &self.0.listings
    }

    /// At least one. They are found on first use, so a host needs only the managers that tasks use.
    pub(super) async fn upstreams(&self, registry: Registry) -> Result<&[Upstream], Miss> {
        let Source { key, configured, ready } = &self.0.sources[registry as usize];
        let find = async || {
            let mut upstreams = if configured.is_empty() {
                upstream::of_host(registry).await
            } else {
                configured.clone()
            };
            if registry == Registry::Cargo
                && let Some(first) = upstreams.first_mut()
            {
                let (_, config) = self.read(first.url(["config.json"]), "application/json").await?;
                let config: serde_json::Value = serde_json::from_str(&config).unwrap_or_default();
                let downloads = config["dl"]
                    .as_str()
                    .ok_or_else(|| Miss::failed("the cargo upstream is no sparse index"));
                first.downloads = downloads?.to_owned();
            }
            Ok(upstreams)
        };
        match &ready.get_or_try_init(find).await?[..] {
            [] => Err(Miss::failed(format!(
                "the host has no {key} upstream; install that package manager there, or set `{key}` \
                 in registries.toml"
            ))),
            upstreams => Ok(upstreams),
        }
    }

    pub(super) async fn get(&self, url: Url, accept: &str) -> Result<reqwest::Response, Miss> {
        let response = self.0.http.get(url).header(ACCEPT, accept).send().await;
        let response = response.map_err(|error| {
            Miss::failed(format!("the upstream did not answer: {}", http::cause_of(error)))
        })?;
        match response.status() {
            StatusCode::OK => Ok(response),
            StatusCode::NOT_FOUND | StatusCode::GONE => {
                Err(Miss(Outcome::Missing, "the upstream does not have it".to_owned()))
            }
            status => Err(Miss::failed(format!("the upstream answered {status}"))),
        }
    }

    /// A page, and where it was in the end.
    pub(super) async fn read(&self, url: Url, accept: &str) -> Result<(Url, String), Miss> {
        let response = self.get(url, accept).await?;
        let url = response.url().clone();
        let body = Limited::new(reqwest::Body::from(response), MAX_PAGE_MEBIBYTES << 20).collect();
        let body = body.await.map_err(|_| {
            Miss::failed(format!(
                "the upstream's page broke off, or is over {MAX_PAGE_MEBIBYTES} MiB"
            ))
        })?;
        Ok((url, String::from_utf8_lossy_owned(body.to_bytes().into())))
    }
}
