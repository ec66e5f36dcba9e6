//! Cargo's sparse index.

use axum::Json;
use axum::response::{IntoResponse, Response};
use cordon_api::policy::SERVICE_DOMAIN;
use hyper::StatusCode;
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cache::{Checksum, Download};
use super::index::{Index, ListedFile, Listing, seconds_of};
use super::upstream::Upstream;
use super::{Miss, Outcome, Registry, Visit};

pub struct Cargo;

#[derive(Deserialize)]
struct Line {
    name: String,
    vers: String,
    cksum: String,
    pubtime: Option<String>,
}

fn config() -> Json<Value> {
    Json(json!({"dl": format!("http://cargo.packages.{SERVICE_DOMAIN}/crates")}))
}

impl Visit<'_> {
    /// `is_conditional` says that cargo has a copy of the listing at `path`.
    pub(super) async fn serve_cargo(
        &mut self,
        path: &[&str],
        is_conditional: bool,
    ) -> Result<Response, Miss> {
        if path.last() == Some(&"config.json") {
            return Ok(config().into_response());
        }
        match self.serve_indexed(&Cargo, path).await {
            // Any error would fail the whole resolution, while the image's copy reveals nothing new.
            Err(Miss(Outcome::Refused | Outcome::Failed, reason))
                if is_conditional && matches!(Cargo.route(path), Some((_, None))) =>
            {
                self.record.reason = Some(format!("cargo keeps its cached listing: {reason}"));
                Ok(StatusCode::NOT_MODIFIED.into_response())
            }
            served => served,
        }
    }
}

impl Index for Cargo {
    fn registry(&self) -> Registry {
        Registry::Cargo
    }

    fn route(&self, path: &[&str]) -> Option<(String, Option<String>)> {
        // Through a tunnel, paths are those of the image's registry, which may add a prefix.
        let (name, version) = match *path {
            [ref directories @ .., name]
                if directories.ends_with(&Vec::from_iter(prefix(name).split('/'))) =>
            {
                (name, None)
            }
            [.., name, version, "download"] => (name, Some(version.to_owned())),
            [.., name, file] => {
                let version = file.strip_prefix(name)?.strip_circumfix('-', ".crate")?;
                (name, Some(version.to_owned()))
            }
            _ => return None,
        };
        let is_name =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        is_name.then(|| (name.to_lowercase(), version))
    }

    fn locate(&self, upstream: &Upstream, package: &str) -> (Url, &'static str) {
        (upstream.url(prefix(package).split('/').chain([package])), "text/plain")
    }

    fn parse(
        &self,
        upstream: &Upstream,
        _: &str,
        url: &Url,
        page: &str,
    ) -> serde_json::Result<Listing> {
        let mut listing = Listing::new();
        for entry in page.lines().filter(|line| !line.trim().is_empty()) {
            let line: Line = serde_json::from_str(entry)?;
            let Some(url) = upstream.follow(url, &link(&upstream.downloads, &line)) else {
                continue;
            };
            listing.push(ListedFile {
                download: Download { url, checksum: Checksum::sha256(&line.cksum) },
                published: line.pubtime.as_deref().map(seconds_of),
                entry: format!("{entry}\n"),
                tags: Vec::new(),
                file: line.vers.clone(),
                version: line.vers,
            });
        }
        Ok(listing)
    }

    fn render(&self, _: &str, releases: &[&ListedFile]) -> (String, &'static str) {
        (releases.iter().map(|release| release.entry.as_str()).collect(), "text/plain")
    }
}

/// The directories that hold a crate's listing.
fn prefix(name: &str) -> String {
    match name.len() {
        length @ ..3 => length.to_string(),
        3 => format!("3/{name:.1}"),
        _ => format!("{name:.2}/{:.2}", name.get(2..).unwrap_or_default()),
    }
}

/// Fills in the `dl` of the upstream's `config.json`.
fn link(template: &str, Line { name, vers, cksum, .. }: &Line) -> String {
    if !template.contains('{') {
        return format!("{}/{name}/{vers}/download", template.trim_end_matches('/'));
    }
    let markers = [
        ("{crate}", name),
        ("{version}", vers),
        ("{prefix}", &prefix(name)),
        ("{lowerprefix}", &prefix(name).to_lowercase()),
        ("{sha256-checksum}", cksum),
    ];
    markers.iter().fold(template.to_owned(), |link, (marker, value)| link.replace(marker, value))
}
