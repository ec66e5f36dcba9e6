//! Where each kind of site has a repository's name in its URLs.

use super::Repository;

const GITHUB: &str = "github.com";
pub const HUGGING_FACE: &str = "huggingface.co";
/// On a hub these precede the owner.
pub const HUB_KINDS: [&str; 3] = ["datasets", "models", "spaces"];
/// Archives, mirrors and search engines are left out: a path prefix there leads to any repository.
const HOST_LISTS: [&str; 2] = [
    include_str!("../../../../../policies/lists/code-hosts.txt"),
    include_str!("../../../../../policies/lists/dataset-hubs.txt"),
];
const CASE_INSENSITIVE_HOSTS: [&str; 5] =
    [GITHUB, HUGGING_FACE, "bitbucket.org", "codeberg.org", "gitlab.com"];
/// The first segments of a site's own pages.
const RESERVED_OWNERS: &str = "- about account advisories api apps blog collections dashboard docs \
    enterprise explore features groups help join learn login marketplace notifications oauth \
    organizations orgs papers repos repositories search settings site sponsors tasks topics \
    trending user user-attachments users v2";
/// On Hugging Face, one of these in place of the name shows that the repository has no owner.
const HUB_ROUTES: [&str; 7] = ["blob", "info", "paths-info", "raw", "resolve", "revision", "tree"];

/// Further domains that serve the repositories of `host`.
pub fn get_extra_domains(host: &str) -> &'static [&'static str] {
    match host {
        GITHUB => &["githubusercontent.com"],
        HUGGING_FACE => &["hf.co"],
        _ => &[],
    }
}

/// The repository that the path `segments` on `host` belongs to. `host` is in lower case.
pub fn locate_repository(host: &str, segments: &[&str]) -> Option<Repository> {
    match (host.trim_prefix("www."), segments) {
        (GITHUB | "codeload.github.com" | "raw.github.com" | "raw.githubusercontent.com", path)
        | ("api.github.com", ["repos", path @ ..])
        | ("media.githubusercontent.com", ["media", path @ ..]) => {
            create_repository(GITHUB, path.get(..2)?)
        }
        (HUGGING_FACE | "hf.co", path) => locate_on_hugging_face(path),
        (host, ["api", "v1", "repos", path @ ..]) if is_listed(host) => {
            create_repository(host, path.get(..2)?)
        }
        (host, path) => locate_on_other_site(host, path),
    }
}

fn locate_on_hugging_face(path: &[&str]) -> Option<Repository> {
    let path = match path {
        ["api", "resolve-cache", path @ ..] | ["api", path @ ..] => {
            Some(path).filter(|path| path.first().is_some_and(|kind| HUB_KINDS.contains(kind)))?
        }
        path => path,
    };
    let path = path.strip_prefix(&["models"]).unwrap_or(path);
    let kind_length = usize::from(HUB_KINDS.contains(path.first()?));
    let has_owner = path.get(kind_length + 1).is_some_and(|name| !HUB_ROUTES.contains(name));
    create_repository(HUGGING_FACE, path.get(..=kind_length + usize::from(has_owner))?)
}

fn locate_on_other_site(host: &str, path: &[&str]) -> Option<Repository> {
    let clone_path_length = path.iter().position(|segment| segment.ends_with(".git"));
    let clone_path_length = clone_path_length.map(|index| index + 1);
    // Other subdomains of listed hosts serve users' own pages.
    let mut domains = std::iter::successors(Some(host), |name| Some(name.split_once('.')?.1));
    let is_code_site = is_listed(host.trim_prefix("git."))
        || clone_path_length.is_some() && domains.any(is_listed);
    if !is_code_site {
        return None;
    }
    let length = match clone_path_length {
        Some(length) => length,
        // GitLab's groups nest.
        None if host.contains("gitlab") => {
            let is_route = |segment: &&str| {
                matches!(*segment, "-" | "blob" | "git-upload-pack" | "info" | "raw" | "tree")
            };
            path.iter().position(is_route).unwrap_or(path.len()).max(2)
        }
        None => 2 + usize::from(HUB_KINDS.contains(path.first()?)),
    };
    create_repository(host, path.get(..length)?)
}

fn is_listed(host: &str) -> bool {
    HOST_LISTS.iter().flat_map(|list| list.lines()).any(|line| line == host && !host.is_empty())
}

fn create_repository(host: &str, segments: &[&str]) -> Option<Repository> {
    let mut path = segments.join("/").trim_suffix(".git").to_owned();
    if CASE_INSENSITIVE_HOSTS.contains(&host) {
        path.make_ascii_lowercase();
    }
    let is_name = |segment: &str| {
        !segment.bytes().all(|byte| byte == b'.')
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte))
    };
    let owner = path.split('/').next()?;
    let is_reserved = RESERVED_OWNERS.split(' ').any(|word| word.eq_ignore_ascii_case(owner));
    (path.split('/').all(is_name) && !is_reserved)
        .then(|| Repository { host: host.to_owned(), path })
}
