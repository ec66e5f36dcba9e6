//! Repeats the commands that a release ran, and compares the output with the release's.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::fixture::{Workspace, read_text};

/// The last keys of each value that is deliberately computed differently than in a release.
const RECOMPUTED_KEYS: [&str; 3] = [
    // f872a0c used the normal quantile for the interval of a mean, and not Student's.
    ".margin",
    // f872a0c used Wilson's interval for the mean score, and not Student's or that of pass@1.
    ".score.low",
    ".score.high",
];
const RELATIVE_TOLERANCE: f64 = 1e-9;

#[derive(Deserialize)]
struct Check {
    command: String,
    status: i32,
    output: Value,
}

/// Runs each command of the fixture's `checks/NAME.jsonl` in order.
pub fn run_checks(workspace: &Workspace, name: &str) {
    let path = workspace.fixture_directory.join(format!("checks/{name}.jsonl"));
    for line in read_text(&path).lines() {
        let check: Check = serde_json::from_str(line).expect("parse a check");
        let output = workspace.build_command(&check.command).output().expect("run bash");
        let stderr = String::from_utf8_lossy(&output.stderr);
        let context = format!("{}: `{}`\n{stderr}", path.display(), check.command);
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stdout = stdout.replace(&*workspace.path().to_string_lossy(), "$WORKSPACE");
        let actual = serde_json::from_str(&stdout)
            .unwrap_or_else(|error| panic!("{context}\nthe output is not JSON: {error}"));
        let differences = find_differences("", &check.output, &actual);
        assert!(differences.is_empty(), "{context}\n{}", differences.join("\n"));
        assert_eq!(output.status.code(), Some(check.status), "{context}");
    }
}

/// Lists the values of `expected` that `actual` lacks or changes. An object may gain keys.
fn find_differences(path: &str, expected: &Value, actual: &Value) -> Vec<String> {
    match (expected, actual) {
        _ if expected == actual => Vec::new(),
        (Value::Object(expected), Value::Object(actual)) => {
            let compare = |(key, expected)| match actual.get(key) {
                Some(actual) => find_differences(&format!("{path}.{key}"), expected, actual),
                None => vec![format!("{path}.{key}: missing")],
            };
            expected.iter().flat_map(compare).collect()
        }
        (Value::Array(expected), Value::Array(actual)) if expected.len() == actual.len() => {
            let compare = |(index, expected)| {
                find_differences(&format!("{path}[{index}]"), expected, &actual[index])
            };
            expected.iter().enumerate().flat_map(compare).collect()
        }
        (Value::Number(_), Value::Number(_))
            if is_recomputed(path) || is_within_tolerance(expected, actual) =>
        {
            Vec::new()
        }
        _ => vec![format!("{path}: expected {expected}, got {actual}")],
    }
}

fn is_recomputed(path: &str) -> bool {
    RECOMPUTED_KEYS.iter().any(|suffix| path.ends_with(suffix))
}

fn is_within_tolerance(expected: &Value, actual: &Value) -> bool {
    let is_close = |(expected, actual): (f64, f64)| {
        (expected - actual).abs() <= RELATIVE_TOLERANCE * expected.abs()
    };
    expected.is_f64() && expected.as_f64().zip(actual.as_f64()).is_some_and(is_close)
}

#[test]
fn comparison_accepts_added_keys_and_reports_renamed_changed_and_removed_values() {
    let expected = json!({"old": null, "count": 1, "list": [1, 2], "nested": [{"rate": 0.5}]});
    let actual = json!({"new": null, "count": 2, "list": [1], "nested": [{"rate": 0.5, "k": 1}]});
    let mut differences = find_differences("", &expected, &actual);
    differences.sort();
    assert_eq!(
        differences,
        [".count: expected 1, got 2", ".list: expected [1,2], got [1]", ".old: missing"]
    );
}
