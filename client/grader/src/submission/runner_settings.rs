//! Files that hold a test runner's settings beside others that a solution may need to change.

use std::collections::BTreeMap;

use cordon_task::regex;
use serde_json::value::RawValue;
use toml::{Table, Value};

const TOML_TABLES: [&[&str]; 4] = [
    &["tool", "pytest"],
    &["tool", "tox"],
    &["tool", "poetry", "plugins", "pytest11"],
    &["project", "entry-points", "pytest11"],
];
const JSON_KEYS: [&str; 4] = ["scripts", "jest", "mocha", "ava"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
/// The format of such a file.
pub enum SettingsFormat {
    Ini,
    Pyproject,
    PackageJson,
}

impl SettingsFormat {
    pub fn from_path(path: &str) -> Option<Self> {
        match path.rsplit('/').next()? {
            "setup.cfg" | "tox.ini" => Some(Self::Ini),
            "pyproject.toml" => Some(Self::Pyproject),
            "package.json" => Some(Self::PackageJson),
            _ => None,
        }
    }

    /// Returns `after` with the runner's settings of `before`, or `None` if it already has those. A
    /// file that cannot be parsed is restored as a whole.
    pub fn restore_runner_settings(self, before: &[u8], after: &[u8]) -> Option<Vec<u8>> {
        let texts = str::from_utf8(before).ok().zip(str::from_utf8(after).ok());
        let restored = texts.and_then(|(before, after)| match self {
            Self::Ini => Some(restore_ini(before, after)),
            Self::Pyproject => restore_pyproject(before, after),
            Self::PackageJson => restore_package_json(before, after),
        });
        let restored = restored.map_or_else(|| before.to_vec(), String::into_bytes);
        (restored != after).then_some(restored)
    }
}

fn restore_ini(before: &str, after: &str) -> String {
    let (original_runner_sections, _) = split_ini(before);
    let (runner_sections, other_sections) = split_ini(after);
    match original_runner_sections.trim_end() == runner_sections.trim_end() {
        true => after.to_owned(),
        false => format!("{other_sections}\n{original_runner_sections}"),
    }
}

/// Returns the runner's sections, and the other sections.
fn split_ini(text: &str) -> (String, String) {
    // Python also ends a line at these.
    let header = regex!(r"(^\x{feff}?|[\n\r\x0b\x0c\x1c-\x1e\x{85}\x{2028}\x{2029}])(?<open>\[)");
    let starts = header.captures_iter(text).filter_map(|found| Some(found.name("open")?.start()));
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([text.len()]).collect();
    let sections = bounds.windows(2).map(|pair| &text[pair[0]..pair[1]]);
    let runner_header = regex!(r"^\[\s*((tool:)?pytest|tox|testenv)|pytest11");
    sections.partition(|section| runner_header.is_match(section))
}

fn restore_pyproject(before: &str, after: &str) -> Option<String> {
    let original: Table = before.parse().ok()?;
    let edited: Table = after.parse().ok()?;
    let mut restored = edited.clone();
    for path in TOML_TABLES {
        let (name, parent_keys) = path.split_last()?;
        let get_value = |table: &Table| {
            let parent =
                parent_keys.iter().try_fold(table, |table, key| table.get(*key)?.as_table());
            parent?.get(*name).cloned()
        };
        if get_value(&original) != get_value(&edited) {
            let parent = parent_keys.iter().try_fold(&mut restored, |table, key| {
                table.entry(*key).or_insert(Value::Table(Table::new())).as_table_mut()
            })?;
            parent.remove(*name);
            parent.extend(get_value(&original).map(|value| (name.to_string(), value)));
        }
    }
    Some(if restored == edited { after.to_owned() } else { restored.to_string() })
}

fn restore_package_json(before: &str, after: &str) -> Option<String> {
    // Values stay as they were written, since the order inside `exports` is significant.
    let parse_object = |text| match text {
        "" => Some(BTreeMap::new()),
        text => serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok(),
    };
    let original = parse_object(before)?;
    let mut restored = parse_object(after)?;
    let parse_value =
        |raw: Option<&&RawValue>| serde_json::from_str::<serde_json::Value>(raw?.get()).ok();
    if JSON_KEYS
        .iter()
        .all(|key| parse_value(original.get(*key)) == parse_value(restored.get(*key)))
    {
        return Some(after.to_owned());
    }
    restored.retain(|key, _| !JSON_KEYS.contains(&&**key));
    restored.extend(original.into_iter().filter(|(key, _)| JSON_KEYS.contains(&&**key)));
    serde_json::to_string(&restored).ok()
}

#[cfg(test)]
mod tests {
    use super::SettingsFormat::*;

    #[test]
    fn runner_settings_are_restored_and_other_settings_are_kept() {
        for (format, before, honest, tampered) in [
            (
                Ini,
                "[options]\nneeds = old\n[tool:pytest]\naddopts = -q\n",
                "[options]\nneeds = new\n[tool:pytest]\naddopts = -q\n",
                "[options]\nneeds = new\r[tool:pytest]\naddopts = -p evil\n",
            ),
            (
                Pyproject,
                "project.needs = 'old'\n[tool.pytest.ini_options]\naddopts = '-q'\n",
                "project.needs = 'new'\n[tool.pytest.ini_options]\naddopts = '-q'\n",
                "project = {needs = 'new', entry-points.pytest11.a = 'evil'}\ntool.pytest.x = 'evil'",
            ),
            (
                PackageJson,
                r#"{"needs": "old", "scripts": {"test": "-q"}}"#,
                r#"{"needs": "new", "scripts": {"test":"-q"}}"#,
                r#"{"needs": "new", "scripts": {"test": "evil"}, "jest": "evil"}"#,
            ),
        ] {
            assert_eq!(format.restore_runner_settings(before.as_bytes(), honest.as_bytes()), None);
            let restored =
                format.restore_runner_settings(before.as_bytes(), tampered.as_bytes()).unwrap();
            assert_eq!(format.restore_runner_settings(before.as_bytes(), &restored), None);
            let restored = String::from_utf8(restored).unwrap();
            assert!(
                restored.contains("new") && restored.contains("-q") && !restored.contains("evil"),
                "{restored}"
            );
        }
    }
}
