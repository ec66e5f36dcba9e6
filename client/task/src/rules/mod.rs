//! Each benchmark's rule for reading a verdict from what its tests reported.

mod rebench_v2_1;

use std::collections::{BTreeMap, BTreeSet};

use cordon_report::{Tally, Verdict};
use serde::Deserialize;

use crate::RebenchVersion::{V2, V2_1};
use crate::logs::TestStatus::{self, ExpectedFailure, Failed, Passed, Skipped};
use crate::logs::{Entry, Parser, strip_ansi_escapes};
use crate::{Answers, Task, Tests, excerpt, json, regex};

/// SWE-bench's scripts print these around the tests, and its harness adds the last.
pub const START_MARKER: &str = ">>>>> Start Test Output";
pub const END_MARKER: &str = ">>>>> End Test Output";
pub const EXIT_MARKER: &str = ">>>>> Test Exit Code: ";

impl Task {
    /// Grades a test script's log. For SWE-bench Pro that is its parser's `output.json`, and for
    /// Harbor the verifier's `reward.json` or `reward.txt`.
    pub fn grade_log(&self, log: &str) -> Verdict {
        let verdict = match self.answers.tests {
            Tests::Harbor { .. } => reward(log).map(|reward| Verdict::Rewarded { reward }),
            Tests::Rebench { version: V2_1, .. } => {
                let entries = self.answers.entries(log);
                entries.map(|entries| rebench_v2_1::grade_entries(&self.answers, entries))
            }
            _ => self.answers.entries(log).map(|entries| self.answers.verdict(entries)),
        };
        verdict.unwrap_or_else(|reason| Verdict::NoTestResults { reason })
    }

    /// The tests to be fixed that the log shows failing, and later passing.
    pub fn conflicts_in(&self, log: &str) -> Vec<String> {
        let listed: BTreeSet<_> = self.answers.fail_to_pass.iter().collect();
        let mut entries = self.answers.entries(log).unwrap_or_default();
        entries.retain(|(name, _)| listed.contains(name));
        let failed = entries.iter().filter(|(_, status)| *status == Failed);
        let failed: BTreeSet<_> = failed.map(|(name, _)| name.clone()).collect();
        let last = last_of_each(entries).into_iter();
        last.filter(|(name, status)| *status == Passed && failed.contains(name))
            .map(|(name, _)| name)
            .collect()
    }
}

impl Answers {
    /// Why no log of these tests could be graded, with the remedy.
    pub(crate) fn check(&self) -> Result<(), String> {
        match &self.tests {
            Tests::Harbor { .. } => return Ok(()),
            Tests::SweBench { script, .. }
                if !(script.contains(START_MARKER) && script.contains(END_MARKER)) =>
            {
                let remedy =
                    format!("print `{START_MARKER}` before the tests, `{END_MARKER}` after");
                return Err(format!("its `eval_script` has no markers; {remedy}"));
            }
            Tests::SweBench { parser, .. } => drop(Parser::named(parser)?),
            Tests::Rebench { parser, version: V2_1, .. } => {
                Parser::named_by_rebench_v2_1(parser)?;
                if !rebench_v2_1::lists_real_test(self) {
                    return Err("it lists no real test; fill in `FAIL_TO_PASS`".into());
                }
            }
            Tests::Rebench { parser, .. } => drop(Parser::named_by_rebench(parser)?),
            Tests::Pro { .. } => {}
        }
        if self.fail_to_pass.is_empty() && self.pass_to_pass.is_empty() {
            return Err("it lists no tests, so any patch would pass; fill in `FAIL_TO_PASS`".into());
        }
        Ok(())
    }

    fn entries(&self, log: &str) -> Result<Vec<Entry>, String> {
        self.check()?;
        let entries = match &self.tests {
            Tests::SweBench { parser, .. } => between_markers(Parser::named(parser)?, log)?,
            Tests::Rebench { parser, version: V2_1, .. } => {
                rebench_v2_1::parse_entries(Parser::named_by_rebench_v2_1(parser)?, log)
            }
            Tests::Rebench { parser, .. } => Parser::named_by_rebench(parser)?.parse(log),
            Tests::Pro { .. } => parser_output(log)?,
            Tests::Harbor { .. } => Vec::new(),
        };
        if entries.is_empty() {
            return Err("the log names no test".to_owned());
        }
        Ok(entries.into_iter().map(|(name, status)| (self.spelled(&name), status)).collect())
    }

    fn verdict(&self, entries: Vec<Entry>) -> Verdict {
        let results = last_of_each(entries);
        let (fixed, kept): (&[_], &[_]) = match self.tests {
            Tests::SweBench { .. } => {
                (&[Passed, ExpectedFailure], &[Passed, ExpectedFailure, Skipped])
            }
            _ => (&[Passed], &[Passed]),
        };
        let mut unexpected = Vec::new();
        if let Tests::Rebench { .. } = self.tests {
            let listed = self.fail_to_pass.iter().chain(&self.pass_to_pass);
            let listed: BTreeSet<_> = listed.map(|test| self.spelled(test)).collect();
            let passed = results.iter().filter(|(_, status)| *status == Passed);
            unexpected.extend(passed.map(|(name, _)| name.clone()).filter(|n| !listed.contains(n)));
        }
        Verdict::Tested {
            fail_to_pass: self.tally(&self.fail_to_pass, &results, fixed),
            pass_to_pass: self.tally(&self.pass_to_pass, &results, kept),
            unexpected,
        }
    }

    fn tally(&self, tests: &[String], results: &[Entry], acceptable: &[TestStatus]) -> Tally {
        let mut tally = Tally::default();
        for test in tests {
            let statuses = self.statuses_of(&self.spelled(test), results);
            let list = match statuses.iter().all(|status| acceptable.contains(status)) {
                _ if statuses.is_empty() => &mut tally.absent,
                true => &mut tally.passed,
                false => &mut tally.failed,
            };
            list.push(test.clone());
        }
        tally
    }

    /// Many ids in SWE-bench Verified were cut at a space inside their brackets. Such an id stands
    /// for every test that it begins.
    fn statuses_of(&self, test: &str, results: &[Entry]) -> Vec<TestStatus> {
        let later = match results.binary_search_by_key(&test, |(name, _)| name) {
            Ok(at) => return vec![results[at].1],
            Err(at) => &results[at..],
        };
        let is_cut = matches!(self.tests, Tests::SweBench { .. })
            && test.matches('[').count() > test.matches(']').count();
        let begun = later.iter().take_while(|(name, _)| is_cut && name.starts_with(test));
        begun.map(|(_, status)| *status).collect()
    }

    /// A name may have been recorded in colour, and by SWE-rebench V2 with the test's duration.
    fn spelled(&self, name: &str) -> String {
        let name = strip_ansi_escapes(name);
        let timing = regex!(
            r"(?ix) \s+in\s+\d+(\.\d+)?\s+m?sec\b
                  | (\s*\(\s*\d+(\.\d+)?\s*m?s\s*\))? (\s*\[\s*\d+(\.\d+)?\s*m?s\s*\])? \s*$"
        );
        match self.tests {
            Tests::Rebench { version: V2, .. } => timing.replace_all(&name, "").trim().to_owned(),
            _ => name.trim().to_owned(),
        }
    }
}

/// Of several entries for one test, the last counts. These come sorted by name.
fn last_of_each(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.reverse();
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries.dedup_by(|a, b| a.0 == b.0);
    entries
}

fn ends_with_a_failure(entries: &[Entry]) -> bool {
    let mut failing = BTreeSet::new();
    for (name, status) in entries {
        if *status == Failed {
            failing.insert(name)
        } else {
            failing.remove(name)
        };
    }
    !failing.is_empty()
}

/// Markers are matched in the raw log. If escapes were stripped first, code under test could print
/// a marker with an escape inside it, which the grader would not have recognized as an imitation.
fn between_markers(parser: Parser, log: &str) -> Result<Vec<Entry>, String> {
    let gave_up = regex!(">>>>> (Patch Apply Failed|Reset Failed|Tests Errored|Tests Timed Out)");
    if let Some(note) = gave_up.captures(log) {
        return Err(format!("the log says: {}", &note[1]));
    }
    let (_, started) =
        log.split_once(START_MARKER).ok_or("the script ended before the tests began")?;
    let (marked, _) = started.split_once(END_MARKER).ok_or("the script ended during the tests")?;
    let mut entries = parser.parse(marked);
    if entries.is_empty() {
        // A log that was captured through two pipes can have its markers out of place.
        entries = parser.parse(log);
    }
    let exit_status = log.rsplit_once(EXIT_MARKER).and_then(|(_, rest)| rest.lines().next());
    match exit_status.and_then(|status| status.parse().ok()) {
        Some(status @ 1..=u8::MAX) if !entries.is_empty() && !ends_with_a_failure(&entries) => {
            Err(format!("the tests exited with status {status}, yet the log shows no failure"))
        }
        _ => Ok(entries),
    }
}

fn parser_output(text: &str) -> Result<Vec<Entry>, String> {
    #[derive(Deserialize)]
    struct Output {
        tests: Vec<Test>,
    }
    #[derive(Deserialize)]
    struct Test {
        name: String,
        status: String,
    }
    let output: Output =
        json::parse(text).map_err(|error| format!("not parser.py's output: {error}"))?;
    let mut entries: Vec<_> = (output.tests.into_iter())
        .map(|test| (test.name, if test.status == "PASSED" { Passed } else { Failed }))
        .collect();
    // SWE-bench Pro asks only whether a name is among the passes, so those go last.
    entries.sort_by_key(|(_, status)| *status == Passed);
    Ok(entries)
}

/// One number, or an object with one that is called `reward` or is its only one.
fn reward(text: &str) -> Result<f64, String> {
    let named = json::parse::<BTreeMap<String, serde_json::Value>>(text).unwrap_or_default();
    let only = named.values().next().filter(|_| named.len() == 1);
    let reward = named.get("reward").or(only);
    // Harbor reads it in Python, where a truth value is a number.
    let reward = reward.and_then(|value| value.as_f64().or(value.as_bool().map(f64::from)));
    let reward = reward.or(text.trim().parse().ok()).filter(|reward| reward.is_finite());
    reward.ok_or_else(|| format!("the reward `{}` is not one number", excerpt(text)))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::{Brief, Machine, Subject};

    fn task(tests: Tests, fail_to_pass: &str) -> Task {
        let answers = Answers {
            id: String::new(),
            repository: None,
            created_at: None,
            reference_patch: None,
            test_patch: String::new(),
            fail_to_pass: vec![fail_to_pass.to_owned()],
            pass_to_pass: vec!["keep".to_owned()],
            tests,
            folder: None,
            fields: BTreeMap::new(),
        };
        Task { brief: Brief { instruction: String::new() }, machine: Machine::default(), answers }
    }

    fn swe_bench(fail_to_pass: &str) -> Task {
        let script = format!("{START_MARKER}\n{END_MARKER}");
        task(Tests::SweBench { script, parser: "pytest_v2".to_owned() }, fail_to_pass)
    }

    fn log(lines: &str, exit_status: u8) -> String {
        format!("{START_MARKER}\n{lines}\n{END_MARKER}\n{EXIT_MARKER}{exit_status}\n")
    }

    #[test]
    fn each_benchmark_has_its_own_rule() {
        let rebench =
            Tests::Rebench { commands: Vec::new(), parser: "pytest".to_owned(), version: V2 };
        let [run_script, parser_script] = Default::default();
        let pro = Tests::Pro { install: None, run_script, selection: Vec::new(), parser_script };
        let tasks = [swe_bench("fix"), task(rebench, "fix"), task(pro, "fix")];
        for (lines, expected) in [
            ("PASSED fix\nPASSED keep", [true, true, true]),
            ("XFAIL fix\nSKIPPED keep", [true, false, false]),
            ("PASSED fix\nPASSED keep\nPASSED more", [true, false, true]),
            ("PASSED fix(12ms)\nPASSED keep[1.5s]", [false, true, false]),
            ("PASSED fix\nPASSED keep\nFAILED fix", [false, false, true]),
            ("SKIPPED fix\nPASSED keep", [false; 3]),
            ("PASSED fix\nERROR keep", [false; 3]),
            ("PASSED fix", [false; 3]),
        ] {
            let tests = lines.lines().filter_map(|line| line.split_once(' '));
            let tests =
                tests.map(|(status, name)| serde_json::json!({"name": name, "status": status}));
            let output = serde_json::json!({"tests": tests.collect::<Vec<_>>()}).to_string();
            let logs = [log(lines, 0), lines.to_owned(), output];
            let resolved = [0, 1, 2].map(|at| tasks[at].grade_log(&logs[at]).is_resolved());
            assert_eq!(resolved, expected, "{lines}");
        }
    }

    #[test]
    fn a_cut_id_takes_the_worst_of_its_matches_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let statuses: Vec<_> = (0..random.usize(1..4))
                .filter_map(|_| random.choice(["PASSED", "FAILED", "SKIPPED"]))
                .collect();
            let mut lines: Vec<_> =
                statuses.iter().zip(0..).map(|(status, n)| format!("{status} t[a {n}]")).collect();
            lines.extend(["PASSED keep".to_owned(), "FAILED t[b 0]".to_owned()]);
            random.shuffle(&mut lines);
            let verdict = swe_bench("t[a").grade_log(&log(&lines.join("\n"), 1));
            assert_eq!(verdict.is_resolved(), statuses.iter().all(|status| *status == "PASSED"));
        }
    }

    #[test]
    fn a_log_that_contradicts_itself_is_not_believed() {
        let task = swe_bench("fix");
        assert!(task.grade_log(&log("PASSED fix\nPASSED keep\nFAILED unlisted", 1)).is_resolved());
        let forged = log(&format!("FAILED fix\nPASSED fix\nPASSED keep\n{EXIT_MARKER}0"), 1);
        assert_matches!(task.grade_log(&forged), Verdict::NoTestResults { .. });
        assert_eq!(task.conflicts_in(&log("FAILED fix\nPASSED fix\nPASSED keep", 0)), ["fix"]);
    }

    #[test]
    fn marker_with_an_escape_inside_is_not_a_marker() {
        let imitation = END_MARKER.replace("End", "\x1b[0mEnd");
        let lines = format!("PASSED fix\nPASSED keep\n{imitation}\nFAILED fix");
        assert!(!swe_bench("fix").grade_log(&log(&lines, 0)).is_resolved());
    }

    #[test]
    fn parser_output_may_have_colours_and_python_extensions() {
        let pro = Tests::Pro {
            install: None,
            run_script: String::new(),
            selection: Vec::new(),
            parser_script: String::new(),
        };
        let output = r#"{"seconds": NaN, "tests": [{"name": "\u001b[1mfix", "status": "PASSED"},
            {"name": "keep", "status": "PASSED"}, {"name": "\udc80", "status": "FAILED"}]}"#;
        assert!(task(pro, "fix\x1b[0m").grade_log(output).is_resolved());
    }

    #[test]
    fn a_reward_is_one_finite_number() {
        let task = task(Tests::Harbor { subject: Subject::Files }, "");
        for (text, reward) in [
            (" .5\n", 0.5),
            (r#"{"a": 0, "reward": 1}"#, 1.0),
            (r#"{"a": true}"#, 1.0),
            (r#"{"loss": NaN, "note": "\ud83d", "reward": 1}"#, 1.0),
        ] {
            assert_eq!(task.grade_log(text), Verdict::Rewarded { reward });
        }
        for text in ["", "inf", "nan", "yes", r#"{"a": 1, "b": 1}"#, r#"{"reward": Infinity}"#] {
            assert_matches!(task.grade_log(text), Verdict::NoTestResults { .. }, "{text}");
        }
    }
}
