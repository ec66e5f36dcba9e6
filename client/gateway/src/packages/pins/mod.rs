//! The exact versions that lock files and manifests name.
//!
//! The parsers go line by line and skip what they do not recognize, because they also read the
//! hunks of patches, which are no valid documents.

mod lock_files;
mod manifests;
#[cfg(test)]
mod tests;

use super::{Registry, Release};

/// The releases that `text`, which is all or part of the file at `path`, pins.
pub fn parse_file(path: &str, text: &str) -> Vec<Release> {
    let filename = path.rsplit('/').next().unwrap_or(path);
    let extension = filename.rsplit('.').next().unwrap_or_default();
    let is_python_list = path.contains("requirements") || path.contains("constraints");
    let (registry, pins) = match filename {
        "Cargo.lock" => (Registry::Cargo, lock_files::parse_toml_lock(text)),
        "Cargo.toml" => (Registry::Cargo, manifests::parse_toml_dependencies(text)),
        _ if extension == "crate" => (Registry::Cargo, lock_files::parse_crate_filename(filename)),
        "package-lock.json" | ".package-lock.json" | "npm-shrinkwrap.json" => {
            (Registry::Npm, lock_files::parse_json_lock(text))
        }
        "yarn.lock" => (Registry::Npm, lock_files::parse_yarn_lock(text)),
        "pnpm-lock.yaml" => (Registry::Npm, lock_files::parse_pnpm_lock(text)),
        "package.json" => (Registry::Npm, manifests::parse_package_json(text)),
        "go.sum" | "go.work.sum" | "go.mod" => (Registry::Go, lock_files::parse_go_versions(text)),
        "poetry.lock" | "uv.lock" | "pdm.lock" => {
            (Registry::Pypi, lock_files::parse_toml_lock(text))
        }
        _ if filename.starts_with("pylock.") => (Registry::Pypi, lock_files::parse_toml_lock(text)),
        "Pipfile.lock" => (Registry::Pypi, lock_files::parse_json_lock(text)),
        "pyproject.toml" | "Pipfile" => {
            let mut pins = manifests::parse_toml_dependencies(text);
            pins.extend(manifests::parse_requirements(text));
            (Registry::Pypi, pins)
        }
        "setup.py" | "setup.cfg" | "tox.ini" => {
            (Registry::Pypi, manifests::parse_requirements(text))
        }
        _ if is_python_list && matches!(extension, "txt" | "in" | "lock") => {
            (Registry::Pypi, manifests::parse_requirements(text))
        }
        _ => return Vec::new(),
    };
    pins.into_iter().map(|pin| Release::new(registry, pin.package, pin.version)).collect()
}

/// The releases that the new side of each hunk of a unified diff pins. Context lines are included,
/// since a package's name is often one.
pub fn parse_patch(patch: &str) -> Vec<Release> {
    let mut releases = Vec::new();
    let mut path = "";
    let mut hunk = String::new();
    for line in patch.lines().chain(["@@"]) {
        let new_path = line.strip_prefix("+++ ");
        if new_path.is_some() || line.starts_with("@@") {
            releases.extend(parse_file(path, &std::mem::take(&mut hunk)));
        } else if let Some(content) = line.strip_prefix([' ', '+']) {
            hunk.extend([content, "\n"]);
        }
        if let Some(new_path) = new_path {
            path = new_path.split('\t').next().unwrap_or(new_path).trim_matches('"');
        }
    }
    releases
}

struct Pin<'a> {
    package: &'a str,
    version: &'a str,
}

impl<'a> Pin<'a> {
    /// `None` unless `version` is one exact version, perhaps after `=` or `==`.
    fn from_exact_version(package: &'a str, version: &'a str) -> Option<Self> {
        let version = version.trim_start_matches('=').trim();
        let is_exact = version.starts_with(|first: char| first.is_ascii_digit())
            && version.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-+_!".contains(&byte));
        (is_exact && !package.is_empty()).then_some(Self { package, version })
    }

    /// Resolves an alias, as in `"short": "npm:real-name@1.0.0"`.
    fn from_npm_specifier(package: &'a str, specifier: &'a str) -> Option<Self> {
        let alias = specifier.strip_prefix("npm:").and_then(|target| target.rsplit_once('@'));
        let (package, version) = alias.unwrap_or((package, specifier));
        Self::from_exact_version(package, version)
    }
}
