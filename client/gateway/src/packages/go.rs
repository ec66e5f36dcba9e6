//! Go's module proxy. The real one serves any commit of any public repository, so this one serves
//! only the versions that the project lists.

use std::collections::BTreeSet;

use axum::response::{IntoResponse, Response};
use semver::Version;

use super::cache::Download;
use super::{Miss, Registry, Release, Visit};

impl Visit<'_> {
    pub(super) async fn serve_go(&mut self, path: &[&str]) -> Result<Response, Miss> {
        let (module, file) = match path {
            [module @ .., "@v", file] => (unescape(&module.join("/")), unescape(file)),
            [module @ .., "@latest"] => (unescape(&module.join("/")), "latest.info".to_owned()),
            _ => return Err(Miss::unknown_route()),
        };
        self.record.package = Some(module.clone());
        let project = self.project;
        let not_listed = |what: &str| Miss::refused(format!("{what} is not in the task's go.sum"));
        let versions = BTreeSet::from_iter(project.list_module_versions(&module));
        let allows_any_version = project.allows_any_version(&module);
        if versions.is_empty() && !allows_any_version {
            return Err(not_listed(&module));
        }
        let version = match file.rsplit_once('.') {
            Some((version, "zip")) => version.to_owned(),
            Some((version, "info" | "mod")) => format!("{version}/go.mod"),
            _ if file != "list" => return Err(Miss::unknown_route()),
            _ if allows_any_version => return self.forward_go_query(path).await,
            _ => {
                let whole = versions.iter().filter(|version| !version.ends_with("/go.mod"));
                return Ok(
                    String::from_iter(whole.map(|version| format!("{version}\n"))).into_response()
                );
            }
        };
        let exact_version = version.trim_suffix("/go.mod");
        let is_exact =
            exact_version.strip_prefix('v').is_some_and(|text| Version::parse(text).is_ok());
        if !is_exact && allows_any_version {
            return self.forward_go_query(path).await;
        }
        let release = Release::new(Registry::Go, &module, &version);
        let is_allowed = project.allows_release(&release, None);
        self.record.release = Some(release);
        if !is_allowed {
            return Err(not_listed(&format!("{module}@{exact_version}")));
        }
        let url = self.registries.upstreams(Registry::Go).await?[0].url(path.iter().copied());
        self.download(Download { url, checksum: None }).await
    }

    /// Answers a request for the list, the latest version or a branch, none of which may be cached.
    async fn forward_go_query(&self, path: &[&str]) -> Result<Response, Miss> {
        let url = self.registries.upstreams(Registry::Go).await?[0].url(path.iter().copied());
        let (_, page) = self.registries.read(url, "*/*").await?;
        Ok(page.into_response())
    }
}

/// The protocol writes a capital as `!` and the small letter.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('!');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (first, rest) = piece.split_at_checked(1).unwrap_or(("!", ""));
        plain.extend([&first.to_uppercase(), rest]);
    }
    plain
}
