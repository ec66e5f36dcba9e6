//! pytest, unittest and SymPy's own runner.

use super::{Entry, TestStatus};
use crate::regex;

fn pytest_status(word: &str) -> Option<TestStatus> {
    match word {
        "PASSED" => Some(TestStatus::Passed),
        "FAILED" | "ERROR" => Some(TestStatus::Failed),
        "SKIPPED" => Some(TestStatus::Skipped),
        "XFAIL" => Some(TestStatus::ExpectedFailure),
        _ => None,
    }
}

/// A line of the summary that `pytest -rA` prints: a status, and then a name and maybe a message.
fn pytest_summary(line: &str) -> Option<(&str, TestStatus)> {
    let (word, rest) = line.split_once(char::is_whitespace)?;
    let (rest, status) = (rest.trim(), pytest_status(word)?);
    let counts_skips = status == TestStatus::Skipped && rest.starts_with('[');
    (!rest.is_empty() && !counts_skips).then_some((rest, status))
}

/// A name ends at its first space.
pub fn pytest(line: &str) -> Option<Entry> {
    let (rest, status) = pytest_summary(line)?;
    Some((rest.split_whitespace().next()?.to_owned(), status))
}

/// A parameter that is an absolute path keeps only its last part, which is the same on any machine.
pub fn pytest_with_short_paths(line: &str) -> Option<Entry> {
    let (name, status) = pytest(line)?;
    let bracketed = name.rsplit_once(']').and_then(|(before, _)| before.split_once('['));
    let Some((function, parameter)) = bracketed else { return Some((name, status)) };
    let is_path =
        parameter.starts_with('/') && !parameter.starts_with("//") && !parameter.contains('*');
    let kept = parameter.rfind('/').filter(|_| is_path).unwrap_or(0);
    Some((format!("{function}[{}]", &parameter[kept..]), status))
}

/// A name keeps its spaces, and an old pytest puts the status last.
pub fn pytest_with_whole_names(line: &str) -> Option<Entry> {
    let line = regex!(r"[\x00-\x1f]").replace_all(line, "");
    let (name, status) = match pytest_summary(&line) {
        Some((rest, TestStatus::Failed)) => (rest.split(" - ").next()?, TestStatus::Failed),
        Some(summary) => summary,
        None => {
            let (name, word) = line.rsplit_once(' ')?;
            (name, pytest_status(word)?)
        }
    };
    let words: Vec<_> = name.split_whitespace().collect();
    (!words.is_empty()).then(|| (words.join(" "), status))
}

/// The ids were recorded with a Python that printed these enum members as numbers.
pub fn matplotlib(line: &str) -> Option<Entry> {
    let (name, status) = pytest(line)?;
    Some((name.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"), status))
}

/// Passes and failures in the summary, and passes in verbose progress lines too.
pub fn seaborn(line: &str) -> Option<Entry> {
    let mut words = line.split_whitespace();
    match (words.next()?, words.next()?) {
        ("FAILED", name) => Some((name.to_owned(), TestStatus::Failed)),
        ("PASSED", name) | (name, "PASSED") => Some((name.to_owned(), TestStatus::Passed)),
        _ => None,
    }
}

/// `test_name ok`, or the ruled heading `___ file.py:test_name ___` of a failure's traceback.
pub fn sympy(line: &str) -> Option<Entry> {
    let words: Vec<_> = line.split_whitespace().collect();
    let (name, status) = match words[..] {
        [name, .., "ok"] if name.starts_with("test_") => (name, TestStatus::Passed),
        [name, .., "F" | "E"] if name.starts_with("test_") => (name, TestStatus::Failed),
        // A long name leaves no room for the rule.
        [_, name, _] | [name] if line.starts_with(['_', ' ']) && name.contains(".py:test_") => {
            (name, TestStatus::Failed)
        }
        _ => return None,
    };
    Some((name.to_owned(), status))
}

pub fn unittest(log: &str) -> Vec<Entry> {
    let mut running = None;
    log.lines().filter_map(|line| unittest_line(line.trim(), &mut running)).collect()
}

/// `name ... ok`, where the name may be a docstring. If the test prints, its `ok` is on a later
/// line, so `running` remembers whose it is.
fn unittest_line<'a>(line: &'a str, running: &mut Option<&'a str>) -> Option<Entry> {
    if let Some((name, _)) = line.split_once(" ... ") {
        *running = Some(name);
    }
    let ending = |endings: &[&str]| endings.iter().find_map(|ending| line.strip_suffix(ending));
    let heading = line.strip_prefix("FAIL:").or_else(|| line.strip_prefix("ERROR:"));
    let (name, status) = if let Some(name) = ending(&[" ... ok", " ... OK", " ...  OK"]) {
        (name, TestStatus::Passed)
    } else if let Some(name) = ending(&[" ... FAIL", " ... ERROR"]) {
        (name, TestStatus::Failed)
    } else if let Some((name, _)) = line.split_once(" ... skipped") {
        (name, TestStatus::Skipped)
    } else if let Some(heading) = heading {
        (heading.split_whitespace().next()?, TestStatus::Failed)
    } else {
        (running.filter(|_| line.starts_with("ok"))?, TestStatus::Passed)
    };
    Some((name.to_owned(), status))
}
