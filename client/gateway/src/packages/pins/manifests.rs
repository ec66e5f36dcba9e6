//! Parsers of the dependencies that manifests give by one version.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Pin;

/// Each `name==version`, also with extras, and wherever it is in a line.
pub fn parse_requirements(text: &str) -> Vec<Pin<'_>> {
    static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\w[\w.-]*)\s*(?:\[[^\]]*\])?\s*\(?===?\s*([\w.+!*-]+)")
            .expect("a valid pattern")
    });
    let lines =
        text.lines().filter(|line| line.contains("==") && !line.trim_start().starts_with('#'));
    let pins = lines.flat_map(|line| REQUIREMENT.captures_iter(line)).filter_map(|captures| {
        Pin::from_exact_version(captures.get(1)?.as_str(), captures.get(2)?.as_str())
    });
    pins.collect()
}

/// `name = "1.0"`, `name = { version = "=1.0" }`, and `version` below `[dependencies.name]`. For
/// cargo a bare version is a minimum, and that release is the one which the author had.
pub fn parse_toml_dependencies(text: &str) -> Vec<Pin<'_>> {
    let mut pins = Vec::new();
    let mut table_package = "";
    for line in text.lines().map(str::trim) {
        if let Some(table) = line.strip_circumfix('[', ']') {
            table_package = table.rsplit_once("dependencies.").map_or("", |(_, package)| package);
        }
        let Some((key, value)) = line.split_once('=') else { continue };
        let key = key.trim().trim_matches('"');
        let package = if key == "version" { table_package } else { key };
        let package = find_inline_string(value, "package").unwrap_or(package);
        let version = find_inline_string(value, "version").or_else(|| parse_string(value));
        pins.extend(version.and_then(|version| Pin::from_exact_version(package, version)));
    }
    pins
}

/// Each `"name": "1.0.0"`.
pub fn parse_package_json(text: &str) -> Vec<Pin<'_>> {
    let pins = text.lines().filter_map(|line| {
        let (key, value) = line.split_once(':')?;
        let package = parse_string(key).filter(|&key| key != "version")?;
        Pin::from_npm_specifier(package, parse_string(value)?)
    });
    pins.collect()
}

/// The string that `text` starts with, after whitespace.
fn parse_string(text: &str) -> Option<&str> {
    text.trim_start().strip_prefix(['"', '\''])?.split(['"', '\'']).next()
}

fn find_inline_string<'a>(table: &'a str, key: &str) -> Option<&'a str> {
    let mut entries = table.split(['{', ',']).filter_map(|entry| entry.split_once('='));
    entries.find(|(name, _)| name.trim() == key).and_then(|(_, value)| parse_string(value))
}
