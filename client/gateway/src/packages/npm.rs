//! npm's registry, which pnpm and Yarn also speak.

use std::collections::HashMap;

use cordon_api::policy::SERVICE_DOMAIN;
use indexmap::IndexMap;
use reqwest::Url;
use semver::Version;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Registry;
use super::cache::{Checksum, Download};
use super::index::{Index, ListedFile, Listing, seconds_of};
use super::upstream::Upstream;

pub struct Npm;

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default, borrow)]
    versions: IndexMap<String, &'a RawValue>,
    #[serde(default)]
    time: HashMap<String, Value>,
    #[serde(default, rename = "dist-tags")]
    tags: HashMap<String, Value>,
}

impl Index for Npm {
    fn registry(&self) -> Registry {
        Registry::Npm
    }

    fn route(&self, path: &[&str]) -> Option<(String, Option<String>)> {
        let (name, rest) =
            path.split_at_checked(if path.first()?.starts_with('@') { 2 } else { 1 })?;
        let (package, base) = (name.join("/"), name.last()?);
        // Some servers read `name@version` as a package, and `-` holds search and the like.
        if base.contains(['@', ':', '+', '!']) || package == "-" {
            return None;
        }
        let version = match rest {
            [] => None,
            ["-", file] => Some(file.strip_prefix(base)?.strip_circumfix('-', ".tgz")?),
            _ => return None,
        };
        Some((package, version.map(str::to_owned)))
    }

    /// The abbreviated form of the page has no dates.
    fn locate(&self, upstream: &Upstream, package: &str) -> (Url, &'static str) {
        (upstream.url([package]), "application/json")
    }

    fn parse(
        &self,
        upstream: &Upstream,
        package: &str,
        url: &Url,
        page: &str,
    ) -> serde_json::Result<Listing> {
        let Page { versions, time, tags } = serde_json::from_str(page)?;
        let base = package.rsplit('/').next().unwrap_or(package);
        let mut listing = Listing::new();
        for (version, manifest) in versions {
            let mut manifest: Value = serde_json::from_str(manifest.get())?;
            let tarball = manifest["dist"]["tarball"].as_str();
            let Some(url) = tarball.and_then(|link| upstream.follow(url, link)) else { continue };
            let checksum = manifest["dist"]["integrity"].as_str().and_then(Checksum::integrity);
            manifest["dist"]["tarball"] =
                format!("http://npm.packages.{SERVICE_DOMAIN}/{package}/-/{base}-{version}.tgz")
                    .into();
            // This was written after the release, and may tell what a later one fixed.
            if let Some(Value::String(notice)) = manifest.get_mut("deprecated")
                && !notice.is_empty()
            {
                *notice = "deprecated".to_owned();
            }
            listing.push(ListedFile {
                download: Download { url, checksum },
                published: time.get(&version).and_then(Value::as_str).map(seconds_of),
                entry: format!("{}:{manifest}", json!(version)),
                tags: tags
                    .iter()
                    .filter(|(_, tagged)| **tagged == version)
                    .map(|(tag, _)| tag.clone())
                    .collect(),
                file: version.clone(),
                version,
            });
        }
        Ok(listing)
    }

    fn render(&self, package: &str, releases: &[&ListedFile]) -> (String, &'static str) {
        let (mut tags, mut times) = (Map::new(), Map::new());
        // If the upstream's `latest` is left out, the highest stable version takes its place.
        let versions = releases.iter().filter_map(|release| Version::parse(&release.file).ok());
        let highest = versions.max_by_key(|version| (version.pre.is_empty(), version.clone()));
        tags.extend(highest.map(|version| ("latest".to_owned(), version.to_string().into())));
        for ListedFile { file, published, tags: names, .. } in releases {
            tags.extend(names.iter().map(|name| (name.clone(), json!(file))));
            times.extend(published.and_then(timestamp).map(|time| (file.clone(), time.into())));
        }
        let entries: Vec<_> = releases.iter().map(|release| release.entry.as_str()).collect();
        let (name, tags, times, entries) =
            (json!(package), json!(tags), json!(times), entries.join(","));
        let page = format!(
            r#"{{"name":{name},"dist-tags":{tags},"time":{times},"versions":{{{entries}}}}}"#
        );
        (page, "application/json")
    }
}

fn timestamp(seconds: u64) -> Option<String> {
    let time = std::time::UNIX_EPOCH.checked_add(std::time::Duration::from_secs(seconds))?;
    Some(humantime::format_rfc3339_millis(time).to_string())
}
