//! Parsers of lock files.

use super::Pin;

/// `name = "..."`, and `version = "..."` on the next line.
pub fn parse_toml_lock(text: &str) -> Vec<Pin<'_>> {
    let pairs = text.lines().zip(text.lines().skip(1));
    let pins = pairs.filter_map(|(first, second)| {
        let package = first.strip_circumfix("name = \"", '"')?;
        Pin::from_exact_version(package, second.strip_circumfix("version = \"", '"')?)
    });
    pins.collect()
}

/// Objects that are keyed by a package's name or path, and have a `version`.
pub fn parse_json_lock(text: &str) -> Vec<Pin<'_>> {
    let mut pins = Vec::new();
    let mut package = "";
    for line in text.lines() {
        // Strings are at odd indexes, each followed by its punctuation.
        let pieces = Vec::from_iter(line.split('"'));
        for index in (1..pieces.len()).step_by(2) {
            match pieces[index..] {
                [key, separator, ..]
                    if separator.trim_start_matches([':', ' ']).starts_with('{') =>
                {
                    package = key.rsplit("node_modules/").next().unwrap_or(key);
                }
                ["name", separator, name, ..] if separator.trim() == ":" => package = name,
                ["version", separator, version, ..] if separator.trim() == ":" => {
                    pins.extend(Pin::from_npm_specifier(package, version));
                }
                _ => {}
            }
        }
    }
    pins
}

/// An unindented line of specifiers, and then `version "..."` or `version: ...`.
pub fn parse_yarn_lock(text: &str) -> Vec<Pin<'_>> {
    let pairs = text.lines().zip(text.lines().skip(1));
    let pins = pairs.filter_map(|(first, second)| {
        let version = second.strip_prefix("  version")?.trim_matches([':', ' ', '"']);
        let specifier = first.split(',').next()?.trim_start_matches('"');
        let (name, range) = split_npm_name(specifier)?;
        let alias = range.strip_prefix("npm:").and_then(split_npm_name);
        Pin::from_exact_version(alias.map_or(name, |(name, _range)| name), version)
    });
    pins.collect()
}

/// Keys such as `name@1.0.0(peer@2.0.0):`, `/name@1.0.0:` and `/name/1.0.0_peer@2.0.0:`.
pub fn parse_pnpm_lock(text: &str) -> Vec<Pin<'_>> {
    let pins = text.lines().filter_map(|line| {
        let key = line.strip_prefix("  ")?.trim_suffix(" {}").strip_suffix(':')?;
        let key = key.trim_matches(['\'', '"']).trim_prefix('/');
        let scope_length = if key.starts_with('@') { key.find('/')? + 1 } else { 0 };
        let name_length = scope_length + key[scope_length..].find(['@', '/'])?;
        let version = key[name_length + 1..].split(['(', '_']).next()?;
        Pin::from_exact_version(&key[..name_length], version)
    });
    pins.collect()
}

/// Each module that is followed by a version, in `go.sum` or `go.mod`.
pub fn parse_go_versions(text: &str) -> Vec<Pin<'_>> {
    let pairs = text.lines().flat_map(|line| {
        let words = line.split_whitespace();
        words.clone().zip(words.skip(1))
    });
    let is_version = |word: &str| {
        word.strip_prefix('v')
            .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
    };
    let pairs = pairs.filter(|(module, version)| module.contains('.') && is_version(version));
    pairs.map(|(package, version)| Pin { package, version }).collect()
}

/// A crate's name has no dot, and its version starts with a number and a dot.
pub fn parse_crate_filename(filename: &str) -> Vec<Pin<'_>> {
    let stem = filename.trim_suffix(".crate");
    let name_length = stem.split('.').next().and_then(|prefix| prefix.rfind('-'));
    let pin = name_length
        .and_then(|length| Pin::from_exact_version(&stem[..length], &stem[length + 1..]));
    Vec::from_iter(pin)
}

/// Splits `@scope/name@rest` at the `@` after the name.
fn split_npm_name(specifier: &str) -> Option<(&str, &str)> {
    let name_length = 1 + specifier.get(1..)?.find('@')?;
    Some((&specifier[..name_length], &specifier[name_length + 1..]))
}
