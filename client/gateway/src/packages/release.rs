//! One version of one package.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Registry;
use super::project::canonical;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release {
    pub registry: Registry,
    pub package: String,
    /// For Go, as in `go.sum`: one that ends in `/go.mod` means only that file.
    pub version: String,
}

impl Release {
    /// Normalizes the spellings that the registry takes for the same package and version.
    pub fn new(registry: Registry, package: &str, version: &str) -> Self {
        let package = match registry {
            Registry::Pypi => canonical(package),
            Registry::Cargo => package.to_lowercase(),
            Registry::Npm | Registry::Go | Registry::Apt => package.to_owned(),
        };
        let version = match registry {
            Registry::Pypi => normalize_python_version(version),
            _ => version.to_owned(),
        };
        Self { registry, package, version }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let registry = format!("{:?}", self.registry).to_lowercase();
        write!(f, "{registry} {} {}", self.package, self.version)
    }
}

/// `==1.0` also matches `1.0.0` and `1.0+cpu`. The result has at least three numbers.
fn normalize_python_version(version: &str) -> String {
    let version = version.split('+').next().unwrap_or(version).to_lowercase();
    let version = version.trim_start_matches('v');
    let suffix = version.trim_start_matches(|next: char| next.is_ascii_digit() || next == '.');
    let numbers = version[..version.len() - suffix.len()].split('.').flat_map(str::parse::<u64>);
    let mut numbers = Vec::from_iter(numbers);
    let significant_count =
        numbers.iter().rposition(|&number| number != 0).map_or(0, |index| index + 1);
    numbers.resize(significant_count.max(3), 0);
    let numbers = Vec::from_iter(numbers.iter().map(u64::to_string));
    numbers.join(".") + &suffix.replace(['-', '_', '.'], "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::damaged;

    #[test]
    fn equal_python_versions_have_one_spelling() {
        for version in ["1.2", "v1.2.0", "1.02.0.0", "1.2+cpu"] {
            assert_eq!(normalize_python_version(version), "1.2.0");
        }
        assert_eq!(normalize_python_version("1.20.RC1"), "1.20.0rc1");
    }

    #[test]
    fn normalization_is_idempotent() {
        for version in damaged("10.2.0.post1").filter(|version| !version.contains('-')) {
            let normalized = normalize_python_version(&version);
            assert_eq!(normalize_python_version(&normalized), normalized, "{version}");
        }
    }
}
