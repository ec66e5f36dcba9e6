//! Python's simple index, for pip and uv. It is read as JSON or HTML, and served as HTML, which
//! the oldest pip understands too.

use std::collections::HashMap;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;

use super::cache::{Checksum, Download};
use super::index::{Index, ListedFile, Listing, seconds_of};
use super::project::canonical;
use super::upstream::Upstream;
use super::{Registry, is_plain};

const ENTITIES: [(&str, &str); 4] =
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;")];

pub struct Pypi;

#[derive(Deserialize)]
struct Page {
    files: Vec<File>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    filename: String,
    url: String,
    hashes: HashMap<String, String>,
    requires_python: Option<String>,
    upload_time: Option<String>,
    /// A flag, or the reason.
    yanked: Value,
    /// A flag, or the hashes of the file's metadata, which is then served apart from it too.
    core_metadata: Value,
}

impl Index for Pypi {
    fn registry(&self) -> Registry {
        Registry::Pypi
    }

    fn route(&self, path: &[&str]) -> Option<(String, Option<String>)> {
        let (name, file) = match *path {
            ["simple", name] => (name, None),
            ["simple", name, file] => (name, Some(file.to_owned())),
            _ => return None,
        };
        let is_name =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        Some((canonical(name), file)).filter(|(name, _)| is_name && !name.is_empty())
    }

    fn locate(&self, upstream: &Upstream, package: &str) -> (Url, &'static str) {
        (upstream.url([package, ""]), "application/vnd.pypi.simple.v1+json, text/html;q=0.1")
    }

    fn parse(
        &self,
        upstream: &Upstream,
        package: &str,
        url: &Url,
        page: &str,
    ) -> serde_json::Result<Listing> {
        let is_json = page.trim_start().starts_with('{');
        let files =
            if is_json { serde_json::from_str::<Page>(page)?.files } else { links_in(page) };
        let mut listing = Listing::new();
        for file in files.into_iter().filter(|file| is_plain(&file.filename)) {
            let Some(url) = upstream.follow(url, &file.url) else { continue };
            let published = file.upload_time.as_deref().map(seconds_of);
            let version = parse_version(package, &file.filename);
            let release = |file, url, sha256: Option<&str>, entry| {
                let download = Download { url, checksum: sha256.and_then(Checksum::sha256) };
                let version = version.to_owned();
                ListedFile { file, version, download, published, entry, tags: Vec::new() }
            };
            if is_set(&file.core_metadata) {
                let (mut url, name) = (url.clone(), format!("{}.metadata", file.filename));
                url.set_path(&format!("{}.metadata", url.path()));
                listing.push(release(
                    name,
                    url,
                    file.core_metadata["sha256"].as_str(),
                    String::new(),
                ));
            }
            let sha256 = file.hashes.get("sha256").map(String::as_str);
            listing.push(release(file.filename.clone(), url, sha256, link_to(package, &file)));
        }
        Ok(listing)
    }

    fn render(&self, _: &str, releases: &[&ListedFile]) -> (String, &'static str) {
        let links: String = releases.iter().map(|release| release.entry.as_str()).collect();
        (format!("<!DOCTYPE html>\n<html><body>\n{links}</body></html>\n"), "text/html")
    }
}

/// The version in the name of one of `package`'s wheels or source archives.
fn parse_version<'a>(package: &str, filename: &'a str) -> &'a str {
    let mut hyphens = filename.match_indices('-').map(|(index, _)| index);
    let name_length = hyphens.find(|&index| canonical(&filename[..index]) == package);
    let rest = name_length.map_or(filename, |length| &filename[length + 1..]);
    match rest.rsplit_once('.') {
        Some((stem, "whl" | "egg")) => stem.split('-').next().unwrap_or(stem),
        Some((stem, _extension)) => stem.trim_suffix(".tar"),
        None => rest,
    }
}

fn is_set(flag: &Value) -> bool {
    !matches!(flag, Value::Null | Value::Bool(false))
}

/// The reason for a yank is left out, since it was written later and may name the fix.
fn link_to(package: &str, file: &File) -> String {
    let fragment = file.hashes.get("sha256").map(|hash| format!("#sha256={hash}"));
    let attributes = [
        (
            "href",
            Some(format!("/simple/{package}/{}{}", file.filename, fragment.unwrap_or_default())),
        ),
        ("data-requires-python", file.requires_python.clone()),
        ("data-upload-time", file.upload_time.clone()),
        ("data-yanked", is_set(&file.yanked).then(|| "yanked".to_owned())),
        ("data-core-metadata", is_set(&file.core_metadata).then(|| "true".to_owned())),
    ];
    let attributes = attributes.into_iter().filter_map(|(name, value)| {
        let value =
            ENTITIES.iter().fold(value?, |text, (plain, entity)| text.replace(plain, entity));
        Some(format!(" {name}=\"{value}\""))
    });
    format!("<a{}>{}</a><br>\n", String::from_iter(attributes), file.filename)
}

/// For the mirrors that serve only HTML.
fn links_in(page: &str) -> Vec<File> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let anchor = r#"(?i)<a\s((?:"[^"]*"|'[^']*'|[^>"'])*)>"#;
        let attribute = r#"([\w-]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+)))?"#;
        [anchor, attribute].map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let [anchor, attribute] = &*PATTERNS;
    let file = |attributes: &str| {
        let mut file = File::default();
        for found in attribute.captures_iter(attributes) {
            let value =
                (2..5).find_map(|group| found.get(group)).map_or("", |value| value.as_str());
            let unescape =
                |text: String, (plain, entity): &(&str, &str)| text.replace(entity, plain);
            let value = ENTITIES.iter().rev().fold(value.to_owned(), unescape);
            match &*found[1].to_lowercase() {
                "href" => file.url = value,
                "data-requires-python" => file.requires_python = Some(value),
                "data-upload-time" => file.upload_time = Some(value),
                "data-yanked" => file.yanked = true.into(),
                _ => {}
            }
        }
        let (address, fragment) = file.url.split_once('#').unwrap_or((&file.url, ""));
        let name = address.split('?').next().and_then(|path| path.rsplit('/').next());
        file.filename = percent_decode_str(name.unwrap_or_default()).decode_utf8_lossy().into();
        file.hashes.extend(fragment.split_once('=').map(|(kind, hash)| (kind.into(), hash.into())));
        file
    };
    anchor.captures_iter(page).map(|found| file(&found[1])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filename_gives_its_version() {
        for filename in
            ["my_lib-2-1.0rc1-py3-none-any.whl", "My.Lib-2-1.0rc1.tar.gz", "my-lib-2-1.0rc1.zip"]
        {
            assert_eq!(parse_version("my-lib-2", filename), "1.0rc1", "{filename}");
        }
    }

    #[test]
    fn html_and_json_give_the_same_listing() {
        let upstream = Upstream::parse("http://user:secret@mirror.example/simple").unwrap();
        let json = r#"{"files": [{"filename": "a-1+x.whl", "url": "../../f/a-1%2Bx.whl",
            "hashes": {"sha256": "ab"}, "requires-python": ">=3,<4", "yanked": "see issue 7",
            "upload-time": "2001-09-09T01:46:40.5Z"}]}"#;
        let html = r#"<A data-requires-python=">=3,&lt;4" HREF='../../f/a-1%2Bx.whl#sha256=ab'
            data-yanked data-upload-time=2001-09-09T01:46:40.5Z>a-1+x.whl</A>"#;
        for page in [json, html] {
            let listing = Pypi.parse(&upstream, "a", &Pypi.locate(&upstream, "a").0, page).unwrap();
            let [ListedFile { download, published, entry, .. }] = &listing[..] else {
                panic!("{page}")
            };
            assert_eq!(download.url.as_str(), "http://user:secret@mirror.example/f/a-1%2Bx.whl");
            assert_eq!(*published, Some(1_000_000_000));
            let start =
                r#"<a href="/simple/a/a-1+x.whl#sha256=ab" data-requires-python="&gt;=3,&lt;4""#;
            assert!(
                entry.starts_with(start) && entry.contains(r#"data-yanked="yanked""#),
                "{entry}"
            );
        }
    }
}
