//! Reading each test's status from a runner's output.
//!
//! A dataset's test ids were made by its own parsers, so each of these must spell a name as they
//! do, even where that means cutting it short.

mod nested;
mod python;
mod rebench_v2_1;

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::{Captures, Regex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestStatus {
    Passed,
    /// By an assertion or by an error.
    Failed,
    Skipped,
    ExpectedFailure,
}

pub type Entry = (String, TestStatus);

#[derive(Clone, Copy)]
enum Method {
    /// A pattern for one trimmed line. It has the group `name`, and one for each status.
    Pattern(&'static str),
    ByLine(fn(&str) -> Option<Entry>),
    /// For a runner whose lines depend on those before them.
    Whole(fn(&str) -> Vec<Entry>),
}
use Method::{ByLine, Pattern, Whole};

const GO_RESULT: &str = r"^--- ((?<pass>PASS)|(?<fail>FAIL)|(?<skip>SKIP)): (?<name>.+) \(.+\)$";

/// Each parser, after the names that rows know it by, less their `parse_log_`.
#[rustfmt::skip]
const PARSERS: [(&str, Method); 27] = [
    ("pytest astroid flask marshmallow pvlib pyvista sqlfluff xarray", ByLine(python::pytest)),
    ("pytest_options pydicom pylint requests", ByLine(python::pytest_with_short_paths)),
    ("pytest_v2 astropy scikit sphinx", ByLine(python::pytest_with_whole_names)),
    ("matplotlib", ByLine(python::matplotlib)),
    ("seaborn", ByLine(python::seaborn)),
    ("sympy", ByLine(python::sympy)),
    ("django", Whole(python::unittest)),
    ("ant", Pattern(r"^\[junit\]\s+\[((?<pass>PASS)|(?<fail>FAIL|ERR))\]\s+(?<name>.+)")),
    ("cargo", Pattern(r"^test\s+(?<name>\S+)\s+\.{3}\s+((?<pass>ok)|(?<fail>FAILED))$")),
    ("cucumber", Pattern(r"^(?<name>.*) \.+((?<pass>\.)|(?<fail>F))")),
    ("googletest", Pattern(r"^.*\[\s*((?<pass>OK)|(?<fail>FAILED))\s*\]\s(?<name>.*)\s\(.*\)$")),
    ("gotest", Pattern(GO_RESULT)),
    ("jest", Pattern(r"^((?<pass>✓)|(?<fail>✕)|(?<skip>○))\s(?<name>.+?)(\s\(\d+\s*m?s\))?$")),
    ("jest_json", Pattern(r"^\[((?<pass>PASSED)|(?<fail>FAILED))\]\s(?<name>.+)")),
    ("jq", Pattern(r"^((?<pass>PASS)|(?<fail>FAIL)):\s(?<name>.+)")),
    ("micropython_test", Pattern(r"^((?<pass>pass)|(?<fail>FAIL)|(?<skip>skip))\s+(?<name>.+)")),
    ("minitest", Pattern(r"^(?<name>.+)\. .*=.*((?<pass>\.)|(?<fail>[FE]))")),
    ("rspec_transformed_json", Pattern(r"^(?<name>.+) - ((?<pass>passed)|(?<fail>failed))")),
    ("ruby_unit", Pattern(r"^(test: )?(?<name>.+):\s+((?<pass>\.)|(?<fail>[EF]\b)|(?<skip>O\b))")),
    ("tap", Pattern(r"^((?<pass>ok)|(?<fail>not ok)) \d+ (?<name>.+)")),
    ("vitest", Pattern(r"^((?<pass>✓)|(?<fail>×)|(?<skip>↓))\s(?<name>.+?)(\s(\d+\s*m?s?|\[skipped\]))?$")),
    ("redis", ByLine(redis)),
    ("doctest", Whole(nested::doctest)),
    ("gradle_custom", Whole(nested::gradle)),
    ("karma", Whole(nested::karma)),
    ("maven", Whole(nested::maven)),
    ("phpunit", Whole(nested::phpunit)),
];

/// SWE-rebench's parsers of these names are not SWE-bench's.
const DIFFERENT_IN_REBENCH: [&str; 7] =
    ["pytest_v2", "astropy", "scikit", "sphinx", "sympy", "gradle_custom", "maven"];

/// The parsers of SWE-rebench V2.1 that differ from those in [`PARSERS`].
const REBENCH_V2_1_PARSERS: [(&str, Method); 4] = [
    ("pytest", Whole(rebench_v2_1::parse_pytest)),
    ("pytest_v2", ByLine(rebench_v2_1::parse_pytest_v2_line)),
    ("cargo", Whole(rebench_v2_1::parse_cargo)),
    ("gotest", ByLine(rebench_v2_1::parse_go_line)),
];
const UNCHANGED_IN_REBENCH_V2_1: [&str; 3] = ["ant", "jq", "phpunit"];

/// Removes colours, cursor movements and hyperlinks. No sequence extends past the end of a line.
pub fn strip_ansi_escapes(text: &str) -> Cow<'_, str> {
    let sequence = crate::regex!(
        r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[()][0-9A-Z]|[@-Z\\\]^_])"
    );
    sequence.replace_all(text, "")
}

/// An index into [`PARSERS`] followed by [`REBENCH_V2_1_PARSERS`].
#[derive(Clone, Copy)]
pub struct Parser(usize);

impl Parser {
    /// `name` is SWE-bench's, less its `parse_log_`.
    pub fn named(name: &str) -> Result<Self, String> {
        Self::find(name, list_swe_bench_parsers())
    }

    pub fn named_by_rebench(name: &str) -> Result<Self, String> {
        let parsers = list_swe_bench_parsers();
        Self::find(name, parsers.filter(|(name, _)| !DIFFERENT_IN_REBENCH.contains(name)))
    }

    pub fn named_by_rebench_v2_1(name: &str) -> Result<Self, String> {
        let changed = REBENCH_V2_1_PARSERS.iter().map(|(name, _)| *name).zip(PARSERS.len()..);
        let unchanged =
            list_swe_bench_parsers().filter(|(name, _)| UNCHANGED_IN_REBENCH_V2_1.contains(name));
        Self::find(name, changed.chain(unchanged))
    }

    fn find(
        name: &str,
        known: impl Iterator<Item = (&'static str, usize)> + Clone,
    ) -> Result<Self, String> {
        let found = known.clone().find(|(known, _)| *known == name);
        found.map(|(_, index)| Self(index)).ok_or_else(|| {
            let known = known.map(|(name, _)| name).collect::<Vec<_>>().join(", ");
            format!(
                "its `log_parser` parse_log_{name} is unknown; use parse_log_ and one of {known}"
            )
        })
    }

    /// Every result in the log, in order.
    pub fn parse(self, log: &str) -> Vec<Entry> {
        static COMPILED: [OnceLock<Regex>; PARSERS.len()] = [const { OnceLock::new() }; _];
        let log = strip_ansi_escapes(log);
        let log = crate::regex!(r"\r\n?").replace_all(&log, "\n");
        let (_, method) =
            PARSERS.get(self.0).unwrap_or_else(|| &REBENCH_V2_1_PARSERS[self.0 - PARSERS.len()]);
        let mut entries = match *method {
            Pattern(pattern) => {
                let pattern = COMPILED[self.0].get_or_init(|| Regex::new(pattern).expect(pattern));
                log.lines().filter_map(|line| entry(&pattern.captures(line.trim())?)).collect()
            }
            ByLine(parse) => log.lines().filter_map(parse).collect(),
            Whole(parse) => parse(&log),
        };
        entries.retain(|(name, _)| !name.trim().is_empty());
        entries
    }
}

/// Each name in [`PARSERS`], with its index.
fn list_swe_bench_parsers() -> impl Iterator<Item = (&'static str, usize)> + Clone {
    let parsers = PARSERS.iter().enumerate();
    parsers.flat_map(|(index, (names, _))| names.split(' ').map(move |name| (name, index)))
}

fn status(found: &Captures) -> Option<TestStatus> {
    let groups =
        [("pass", TestStatus::Passed), ("fail", TestStatus::Failed), ("skip", TestStatus::Skipped)];
    groups.into_iter().find(|(group, _)| found.name(group).is_some()).map(|(_, status)| status)
}

fn entry(found: &Captures) -> Option<Entry> {
    Some((found.name("name")?.as_str().to_owned(), status(found)?))
}

/// Only a failure is followed by the test's file.
fn redis(line: &str) -> Option<Entry> {
    let result = crate::regex!(
        r"^\[((?<pass>ok)|(?<fail>err)|(?<skip>skip|ignore))\]:\s(?<name>.+?)(\s\(\d+\s*m?s\))?$"
    );
    Some(match entry(&result.captures(line.trim())?)? {
        (name, TestStatus::Failed) => {
            (crate::regex!(r"\s+in\s+\S+$").replace(&name, "").into_owned(), TestStatus::Failed)
        }
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::TestStatus::*;
    use super::*;

    #[track_caller]
    fn check(parser: &str, log: &str, expected: &[(&str, TestStatus)]) {
        let entries = Parser::named(parser).unwrap().parse(log);
        assert_eq!(entries.iter().map(|(name, s)| (&**name, *s)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn pytest_names_are_spelled_as_each_dataset_spells_them() {
        let log = "PASSED t[a b]\r\nFAILED u - oops\nSKIPPED [2] t.py:3: why\n  PASSED indented";
        check("pytest", log, &[("t[a", Passed), ("u", Failed)]);
        check("sphinx", log, &[("t[a b]", Passed), ("u", Failed)]);
        check(
            "sphinx",
            "\x1b[32mXFAIL\x1b[0m t\nold PASSED",
            &[("t", ExpectedFailure), ("old", Passed)],
        );
        check(
            "requests",
            "PASSED t[/a/b]\nPASSED t[//a/b]",
            &[("t[/b]", Passed), ("t[//a/b]", Passed)],
        );
        check("matplotlib", "ERROR t[MouseButton.RIGHT]", &[("t[3]", Failed)]);
        check("seaborn", "t PASSED [ 50%]\nFAILED u - oops", &[("t", Passed), ("u", Failed)]);
    }

    #[test]
    fn sympy_failures_are_read_from_the_list_and_from_the_headings() {
        let log = "test_a ok\ntest_b E\ntest_c f\ntest_d F      [FAIL]\n____ x.py:test_d ____";
        check("sympy", log, &[("test_a", Passed), ("test_b", Failed), ("x.py:test_d", Failed)]);
    }

    #[test]
    fn a_unittest_status_finds_its_test_across_stray_output() {
        let log =
            "a (m.C) ... noise\nmore noise\nok\nb (m.C)\nA docstring. ... FAIL\nc ... skipped 'x'";
        check("django", log, &[("a (m.C)", Passed), ("A docstring.", Failed), ("c", Skipped)]);
    }

    #[test]
    fn no_output_can_make_a_parser_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = "PASSED|FAILED|FAIL:| | ... |ok|[|]|/|é|\x1b[|\n|✔|Starting browser\n|</SubCase>|test |a::b";
        let pieces: Vec<_> = pieces.split('|').collect();
        for _ in 0..500 {
            let log: String =
                (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for parser in (0..PARSERS.len() + REBENCH_V2_1_PARSERS.len()).map(Parser) {
                assert!(parser.parse(&log).iter().all(|(name, _)| !name.is_empty()), "{log:?}");
            }
        }
    }
}
