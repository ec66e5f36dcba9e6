//! Registries that list each package's releases, with dates and digests.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::response::{IntoResponse, Response};
use hyper::header::CONTENT_TYPE;
use reqwest::Url;

use super::cache::Download;
use super::upstream::Upstream;
use super::{Miss, Outcome, Registry, Release, Visit};

/// What is particular to one such registry.
pub trait Index: Sync {
    fn registry(&self) -> Registry;

    /// The package that a request's path asks for, and which of its files, if not its listing.
    fn route(&self, path: &[&str]) -> Option<(String, Option<String>)>;

    /// Where the upstream lists a package, and what to accept from it.
    fn locate(&self, upstream: &Upstream, package: &str) -> (Url, &'static str);

    /// Reads the page that came from `url`.
    fn parse(
        &self,
        upstream: &Upstream,
        package: &str,
        url: &Url,
        page: &str,
    ) -> serde_json::Result<Listing>;

    /// A listing of only these releases, and its media type.
    fn render(&self, package: &str, releases: &[&ListedFile]) -> (String, &'static str);
}

pub type Listing = Vec<ListedFile>;

pub struct ListedFile {
    /// What the sandbox calls the file.
    pub file: String,
    pub version: String,
    pub download: Download,
    /// Seconds since the Unix epoch.
    pub published: Option<u64>,
    /// Its part of the listing that the sandbox sees, which may be empty.
    pub entry: String,
    /// npm's names for it, such as `latest`.
    pub tags: Vec<String>,
}

impl Visit<'_> {
    pub(super) async fn serve_indexed(
        &mut self,
        index: &'static dyn Index,
        path: &[&str],
    ) -> Result<Response, Miss> {
        let (package, file) = index.route(path).ok_or_else(Miss::unknown_route)?;
        self.record.package = Some(package.clone());
        if self.project.owns(index.registry(), &package) {
            return Err(Miss::own_package(&package));
        }
        let listing = self.listing(index, &package).await?;
        let get_release =
            |file: &ListedFile| Release::new(index.registry(), &package, &file.version);
        let is_allowed =
            |file: &&ListedFile| self.project.allows_release(&get_release(file), file.published);
        let Some(file) = file else {
            let releases: Vec<_> = listing.iter().filter(is_allowed).collect();
            let withheld = listing.len() - releases.len();
            if releases.is_empty() && withheld > 0 {
                return Err(Miss::refused(format!(
                    "every release of {package} is newer than the task"
                )));
            }
            let is_undated = listing.iter().any(|release| release.published.is_none());
            self.record.reason = match withheld {
                1.. => Some(format!("left out {withheld} files newer than the task")),
                0 if is_undated && self.project.date.is_some() => {
                    Some("the upstream gives no dates, so nothing was left out".to_owned())
                }
                0 => None,
            };
            let (page, kind) = index.render(&package, &releases);
            return Ok(([(CONTENT_TYPE, kind)], page).into_response());
        };
        let listed = listing.iter().find(|listed| listed.file == file);
        let listed =
            listed.ok_or_else(|| Miss(Outcome::Missing, format!("{package} has no {file}")))?;
        self.record.release = Some(get_release(listed));
        self.record.published = listed.published;
        if !is_allowed(&listed) {
            return Err(Miss::refused(format!("{file} of {package} is newer than the task")));
        }
        self.download(listed.download.clone()).await
    }

    async fn listing(
        &self,
        index: &'static dyn Index,
        package: &str,
    ) -> Result<Arc<Listing>, Miss> {
        let key = (index.registry(), package.to_owned());
        if let Some(listing) = self.registries.listings().get(&key) {
            return Ok(listing);
        }
        let upstream = self.registries.upstreams(index.registry()).await?[0].clone();
        let (url, accept) = index.locate(&upstream, package);
        let (url, page) = self.registries.read(url, accept).await?;
        let package = package.to_owned();
        // A page can hold tens of megabytes.
        let parsing =
            tokio::task::spawn_blocking(move || index.parse(&upstream, &package, &url, &page));
        let listing = parsing.await.map_err(serde::de::Error::custom).flatten();
        let listing = listing.map_err(|error| {
            Miss::failed(format!("cannot read the upstream's listing: {error}"))
        })?;
        let listing = Arc::new(listing);
        self.registries.listings().insert(key, listing.clone());
        Ok(listing)
    }
}

/// Reads an RFC 3339 time. One that is given but cannot be read counts as later than any task.
pub fn seconds_of(time: &str) -> u64 {
    let parsed = humantime::parse_rfc3339_weak(time).ok();
    let since_epoch = parsed.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.unwrap_or(Duration::MAX).as_secs()
}

#[cfg(test)]
mod tests {
    use super::super::{cargo::Cargo, npm::Npm, pypi::Pypi, segments_of};
    use super::*;
    use crate::fuzz::damaged;

    fn upstream() -> Upstream {
        let upstream = Upstream::parse("http://user:secret@mirror.example/index").unwrap();
        Upstream { downloads: "/files".into(), ..upstream }
    }

    #[test]
    fn a_damaged_path_asks_the_upstream_only_for_the_package_that_was_judged() {
        let paths: [(&dyn Index, _); 3] = [
            (&Pypi, "/simple/My.dep/dep-1.zip"),
            (&Npm, "/@team%2fdep/-/dep-1.0.0.tgz"),
            (&Cargo, "/crates/my_dep/1.0.0/download"),
        ];
        for (index, path) in paths {
            let routes = damaged(path).filter_map(|path| {
                let segments = segments_of(&path)?;
                index.route(&Vec::from_iter(segments.iter().map(String::as_str)))
            });
            let checked = routes.map(|(package, _)| {
                let (url, _) = index.locate(&upstream(), &package);
                let last = url.path().trim_end_matches('/').rsplit('/').next().unwrap();
                assert!(url.as_str().starts_with(upstream().base.as_str()), "{url}");
                assert_eq!((last.replace("%2F", "/"), url.query()), (package, None));
            });
            assert!(checked.count() > 100);
        }
    }

    #[test]
    fn a_damaged_listing_is_refused_or_served_without_the_upstreams_password() {
        let pages: [(&dyn Index, _); 4] = [
            (&Pypi, r#"<a href="../a-1.zip#sha256=ab" data-upload-time='2001-09-09T01:46:40Z'>"#),
            (&Pypi, r#"{"files":[{"filename":"a-1.zip","url":"a-1.zip","core-metadata":true}]}"#),
            (
                &Cargo,
                r#"{"name":"abc","vers":"1.0.0","cksum":"ab","pubtime":"2001-09-09T01:46:40Z"}"#,
            ),
            (
                &Npm,
                r#"{"versions":{"1.0.0":{"dist":{"tarball":"a"}}},"time":{"1.0.0":"2001-09-09T01:46:40Z"}}"#,
            ),
        ];
        let upstream = upstream();
        for (index, page) in pages {
            let (url, _) = index.locate(&upstream, "a");
            let listings = damaged(page).flat_map(|page| index.parse(&upstream, "a", &url, &page));
            let checked = listings.map(|listing| {
                let (served, _) = index.render("a", &Vec::from_iter(&listing));
                assert!(!served.contains("secret") && !served.contains("mirror"), "{served}");
            });
            assert!(checked.count() > 100);
        }
    }
}
