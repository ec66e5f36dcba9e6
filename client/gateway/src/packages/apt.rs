//! apt, which uses the gate as its proxy. Its indexes are signed and have no dates, so they pass
//! unchanged, and only downloads are refused.

use std::io;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http_body_util::BodyExt;

use super::cache::{Checksum, Download};
use super::project::canonical;
use super::upstream::Upstream;
use super::{Miss, Project, Registry, Visit};

/// What distributions put around a project's name.
const PREFIXES: [&str; 12] = [
    "", "golang-", "lib", "libjs-", "librust-", "node-", "php-", "pypy3-", "python-", "python3-",
    "ruby-", "rust-",
];
const SUFFIXES: [&str; 7] = ["", "-common", "-dbg", "-dev", "-doc", "-java", "-perl"];

impl Visit<'_> {
    pub(super) async fn serve_apt(&mut self, host: &str, path: &[&str]) -> Result<Response, Miss> {
        let start = path.iter().position(|&segment| segment == "dists" || segment == "pool");
        let (archive, path) = path.split_at(start.ok_or_else(Miss::unknown_route)?);
        self.record.package = package_in(path);
        judge(self.project, path)?;

        let upstreams = self.registries.upstreams(Registry::Apt).await?;
        let url = mirror_of(upstreams, host, archive)?.url(path.iter().copied());
        let checksum = match path {
            ["pool", ..] => None,
            [.., "by-hash", "SHA256", hash] if let Some(hash) = Checksum::claimed(hash) => {
                Some(hash)
            }
            // An index under its own name changes, so it is not kept.
            _ => {
                let body = reqwest::Body::from(self.registries.get(url, "*/*").await?);
                let body =
                    body.into_data_stream().map_err(|error| io::Error::other(error.without_url()));
                return Ok(Body::from_stream(body).into_response());
            }
        };
        self.download(Download { url, checksum }).await
    }
}

fn judge(project: &Project, path: &[&str]) -> Result<(), Miss> {
    let sources = || Miss::refused("source packages are not served");
    match *path {
        ["dists", ..] if path.iter().any(|segment| segment.eq_ignore_ascii_case("source")) => {
            Err(sources())
        }
        ["dists", ..] if !path.iter().any(|segment| segment.ends_with("deb")) => Ok(()),
        [.., source, file] if file.ends_with(".deb") => {
            let package = package_in(path).unwrap_or_default();
            if [source, &package].into_iter().any(|name| is_own(project, name)) {
                return Err(Miss::own_package(&package));
            }
            Ok(())
        }
        _ => Err(sources()),
    }
}

fn package_in(path: &[&str]) -> Option<String> {
    let file = path.last().filter(|_| path[0] == "pool")?;
    Some(file.split_once('_')?.0.to_owned())
}

fn is_own(project: &Project, name: &str) -> bool {
    // Rust's packages add features after a plus, and many packages a version.
    let name = canonical(name.split('+').next().unwrap_or(name));
    let stems = PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix));
    let mut stems =
        stems.flat_map(|stem| SUFFIXES.iter().filter_map(|suffix| stem.strip_suffix(suffix)));
    stems.any(|stem| {
        let unversioned = stem.trim_end_matches(|last: char| last.is_ascii_digit() || last == '-');
        [stem, unversioned, unversioned.trim_suffix("-v")]
            .into_iter()
            .any(|name| project.owns(Registry::Apt, name))
    })
}

/// An image names its own mirror. The operator's mirror of the same archive stands in for it.
fn mirror_of<'a>(
    upstreams: &'a [Upstream],
    host: &str,
    archive: &[&str],
) -> Result<&'a Upstream, Miss> {
    let name = archive.last().copied().unwrap_or_default();
    let is_same_host =
        |upstream: &&Upstream| upstream.base.authority().rsplit('@').next() == Some(host);
    let mirrors = upstreams.iter().filter(|upstream| {
        upstream.base.path().trim_end_matches('/').rsplit('/').next() == Some(name)
    });
    mirrors.min_by_key(|upstream| !is_same_host(upstream)).ok_or_else(|| {
        Miss::refused(format!(
            "no apt upstream ends in /{name}; add one to `apt` in registries.toml"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_and_the_distributions_names_for_the_project_are_refused() {
        let project = Project::default().also_named(["SymPy", "@babel/core", "serde_json"]);
        for (path, is_served) in [
            ("dists/stable/main/binary-amd64/Packages.xz", true),
            ("pool/main/m/mpmath/python3-mpmath_1.2_all.deb", true),
            ("pool/main/s/sympy-extras/python3-sympy-extras_1_all.deb", true),
            ("dists/stable/main/source/by-hash/SHA256/ab", false),
            ("pool/main/m/mpmath/mpmath_1.2.orig.tar.gz", false),
            ("pool/main/m/mpmath/mpmath_1.2.dsc", false),
            ("pool/main/s/sympy/isympy3_1.11_all.deb", false),
            ("pool/updates/main/o/other/python3-sympy_1.11_all.deb", false),
            ("pool/main/o/other/python-sympy-doc_1.11_all.deb", false),
            ("pool/main/o/other/golang-sympy-v2-dev_2_all.deb", false),
            ("pool/main/o/other/node-babel-core_7_all.deb", false),
            ("pool/main/o/other/librust-serde-json-0.9+std-dev_1_amd64.deb", false),
        ] {
            let segments: Vec<_> = path.split('/').collect();
            assert_eq!(judge(&project, &segments).is_ok(), is_served, "{path}");
        }
    }
}
