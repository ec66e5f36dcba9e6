//! The parsers that SWE-rebench V2.1 changed. Its test ids were recorded with these.

use serde_json::Value;

use super::{Entry, TestStatus};
use crate::regex;

/// In the order in which the benchmark tries them. It does not recognize `XFAIL`.
const PYTEST_STATUSES: [(&str, TestStatus); 4] = [
    ("FAILED", TestStatus::Failed),
    ("PASSED", TestStatus::Passed),
    ("SKIPPED", TestStatus::Skipped),
    ("ERROR", TestStatus::Failed),
];

/// Reads the last JUnit report in `log` if it has a usable one, and otherwise each line.
pub fn parse_pytest(log: &str) -> Vec<Entry> {
    parse_junit_report(log).unwrap_or_else(|| log.lines().filter_map(parse_pytest_line).collect())
}

/// `STATUS name` in the summary, or `file::name STATUS` in verbose progress output.
fn parse_pytest_line(line: &str) -> Option<Entry> {
    let line = line.trim();
    PYTEST_STATUSES.into_iter().find_map(|(word, status)| {
        let summary_name = line.starts_with(word).then(|| get_summary_name(line)).flatten();
        Some((summary_name.or_else(|| find_progress_name(line, word))?.to_owned(), status))
    })
}

/// The second word of `line`, apart from the dash that precedes a failure's message.
fn get_summary_name(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace().skip(1);
    let name = words.next()?;
    if name == "-" && line.starts_with("FAILED") { words.next().or(Some(name)) } else { Some(name) }
}

fn find_progress_name<'a>(line: &'a str, status_word: &str) -> Option<&'a str> {
    line.match_indices(status_word).find_map(|(start, _)| {
        let before = line[..start].strip_suffix(char::is_whitespace)?.trim_end();
        let ends_word =
            line[start + status_word.len()..].chars().next().is_none_or(char::is_whitespace);
        (ends_word && regex!(r"^\S+::\S").is_match(before)).then_some(before)
    })
}

/// `None` unless the report has test cases, and each can be mapped to a pytest node id.
fn parse_junit_report(log: &str) -> Option<Vec<Entry>> {
    const END_TAG: &str = "</testsuites>";
    let report = &log[log.rfind("<testsuites")?..];
    let report = &report[..report.find(END_TAG)? + END_TAG.len()];
    let document = roxmltree::Document::parse(report).ok()?;
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let entries = cases.map(|case| {
        let has_child = |tag| case.children().any(|child| child.has_tag_name(tag));
        let status = if has_child("failure") || has_child("error") {
            TestStatus::Failed
        } else if has_child("skipped") {
            TestStatus::Skipped
        } else {
            TestStatus::Passed
        };
        let name = case.attribute("name").filter(|name| !name.is_empty())?;
        Some((build_node_id(case.attribute("classname")?, name)?, status))
    });
    entries.collect::<Option<Vec<_>>>().filter(|entries| !entries.is_empty())
}

/// `tests.test_a.Class` and `name` give `tests/test_a.py::Class::name`.
fn build_node_id(class_name: &str, name: &str) -> Option<String> {
    let parts: Vec<_> = class_name.split('.').collect();
    let is_module = |part: &&str| part.starts_with("test_") || part.ends_with("_test");
    let (path, classes) = parts.split_at(parts.iter().rposition(is_module)? + 1);
    Some(format!("{}.py::{}", path.join("/"), [classes, &[name]].concat().join("::")))
}

/// `STATUS name`, or `name STATUS` from an old pytest. A name ends at its first space.
pub fn parse_pytest_v2_line(line: &str) -> Option<Entry> {
    let line = regex!(r"\[\d+m|[\x01-\x1f]").replace_all(line, "");
    let get_status = |word| PYTEST_STATUSES.iter().find(|(known, _)| *known == word).map(|s| s.1);
    let mut words = line.split_whitespace();
    let first_word = words.next()?;
    if PYTEST_STATUSES.iter().any(|(word, _)| line.starts_with(word)) {
        return Some((get_summary_name(&line)?.to_owned(), get_status(first_word)?));
    }
    let status = get_status(words.next()?)?;
    let ends_with_status = PYTEST_STATUSES.iter().any(|(word, _)| line.ends_with(word));
    ends_with_status.then(|| (first_word.to_owned(), status))
}

/// A result line of `go test -v`, or an event of `go test -json`.
pub fn parse_go_line(line: &str) -> Option<Entry> {
    let line = line.trim();
    if !line.starts_with('{') {
        return super::entry(&regex!(super::GO_RESULT).captures(line)?);
    }
    let event: Value = crate::json::parse(line).ok()?;
    let get_text = |key| event[key].as_str().filter(|text| !text.is_empty());
    let status = match get_text("Action")? {
        "pass" => TestStatus::Passed,
        "fail" => TestStatus::Failed,
        "skip" => TestStatus::Skipped,
        _ => return None,
    };
    let name = match (get_text("Package"), get_text("Test")) {
        (Some(package), Some(test)) => format!("{package}::{test}"),
        (None, Some(test)) => test.to_owned(),
        (Some(package), None) if status == TestStatus::Failed => {
            get_text("FailedBuild").map(|_| format!("{}::<build>", package.trim()))?
        }
        (_, None) => return None,
    };
    Some((name, status))
}

/// libtest and nextest. A test that prints has its status on a later line, and several tests may
/// start on one line.
pub fn parse_cargo(log: &str) -> Vec<Entry> {
    let build_failure = regex!(
        r"^error: could not compile `([^`]+)`( \([^)]+\))? due to (\d+ )?previous errors?(; \d+ warnings? emitted)?$"
    );
    let delayed_status = regex!(r"^((?<pass>ok)|(?<fail>FAILED)($|[^\pL\pN]))");
    let nextest_result = regex!(r"^((?<pass>PASS)|(?<fail>FAIL))\s+\[[^\]]+\]\s+\S+\s+(?<name>.+)");
    let mut entries = Vec::new();
    let mut running_tests = Vec::new();
    for line in log.lines().map(str::trim) {
        if let Some(failure) = build_failure.captures(line) {
            entries.push((format!("{}::<build>", &failure[1]), TestStatus::Failed));
            continue;
        }
        if let Some(status) = delayed_status.captures(line).as_ref().and_then(super::status)
            && let Some(name) = running_tests.pop()
        {
            entries.push((name, status));
            continue;
        }
        let started_tests = find_libtest_starts(line);
        if started_tests.is_empty() {
            entries.extend(nextest_result.captures(line).as_ref().and_then(super::entry));
        }
        for (name, status) in started_tests {
            match status {
                Some(status) => entries.push((name, status)),
                None => running_tests.push(name),
            }
        }
    }
    entries
}

/// Each `test NAME ...` in `line`, with its status if the line has one.
fn find_libtest_starts(line: &str) -> Vec<(String, Option<TestStatus>)> {
    // The search repeats for each `test `, so an arbitrarily long line would take quadratic time.
    const MAX_TESTS_PER_LINE: usize = 256;
    let starts = line.match_indices("test ").take(MAX_TESTS_PER_LINE).filter_map(|(start, _)| {
        let (_, [name, output]) =
            regex!(r"^test\s+(.+?)\s+\.{3}\s*(.*)").captures(&line[start..])?.extract();
        let has_word = |word: &str| {
            output.starts_with(word) || output.strip_suffix(word).is_some_and(|o| o.ends_with(' '))
        };
        let statuses = [("ok", TestStatus::Passed), ("FAILED", TestStatus::Failed)];
        let status = statuses.into_iter().find(|(word, _)| has_word(word));
        Some((name.rsplit("test ").next()?.to_owned(), status.map(|(_, status)| status)))
    });
    starts.collect()
}
