//! SWE-rebench V2.1's rule: every listed test passes, and other tests are ignored. Names are
//! compared without the parts that differ between runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use cordon_report::{Tally, Verdict};
use regex::Regex;

use crate::logs::TestStatus::{Failed, Passed};
use crate::logs::{Entry, Parser, strip_ansi_escapes};
use crate::{Answers, regex};

/// Patterns for the variable parts of a test's name, each with its replacement. Order matters.
#[rustfmt::skip]
const VARIABLE_PARTS: [(&str, &str); 19] = [
    // CTest's progress line.
    (r"^\s*\d+/\d+\s+Test\s+#\d+:\s+(\S.*?)\s+\.+\s*(\*\*\*)?(Passed|Failed|Not Run|Skipped|Timeout|Exception)\b.*", "$1"),
    (r"\s+(\[NUMBER\s*ms\]|\(NUMBER\s*(m?s|ms\s+and\s+\d+\s+assertions)\)|NUMBERm?s)$", ""),
    (r"(\$\$Lambda/0x)[[:xdigit:]]+", "$1<id>"),
    (r"@[[:xdigit:]]{4,}\b", "@<id>"),
    (r"0x[[:xdigit:]]{7,}", "0x<addr>"),
    (r"&\{\[[0-9_ ]{9,}\]\}", "&{[<addr>]}"),
    (r"\b(localhost|127\.0\.0\.1|0\.0\.0\.0):\d+\b", "$1:<port>"),
    (r"\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z(\[[^\]]+\])?|[+-]\d\d:\d\d)?\b", "<timestamp>"),
    (r"\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun) (Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) \d\d \d{4} \d\d:\d\d:\d\d GMT[+-]\d{4} \([^)]*\)", "<date>"),
    (r"\[(?:\d{10}\.\d+|\d\d-\d\d-\d{4}|\d\d:\d\d:\d\d)([\]-])", "[<param>$1"),
    (r"\bCompiled in NUMBERs\b", "Compiled in <duration>s"),
    (r"^NUMBER%\s+passed$", "<percent> passed"),
    (r"/tmp/[^/\s,)]+", "/tmp/<tmp>"),
    (r"\s+ran (\d+|ZERO) tests?\b.*", ""),
    (r"^\[\s*#\d+\]\s+", ""),
    (r"^.*?(\[ok\]: )", "$1"),
    (r"\s+\(cached\)$", ""),
    // Playwright's test number.
    (r"^\d+\s+(\[[\w.-]+\] › )", "$1"),
    (r"(^|[^\w.])\d+\.\d{6,}(?:e-?\d+)?\b", "$1<float>"),
];

/// Parses `log`. A failure on any line overrides a pass of the same test, wherever that is.
pub fn parse_entries(parser: Parser, log: &str) -> Vec<Entry> {
    let mut entries = parser.parse(log);
    let line_entries = log.split(['\n', '\r']).flat_map(|line| parser.parse(line));
    let failures: BTreeSet<_> =
        line_entries.filter(|(_, status)| *status == Failed).map(|(name, _)| name).collect();
    for (name, status) in &mut entries {
        if *status == Passed && failures.contains(name) {
            *status = Failed;
        }
    }
    entries
}

/// Whether `answers` lists any name that denotes a test. If not, the benchmark resolves no patch.
pub fn lists_real_test(answers: &Answers) -> bool {
    answers.fail_to_pass.iter().chain(&answers.pass_to_pass).any(|t| normalize_name(t).is_some())
}

pub fn grade_entries(answers: &Answers, entries: Vec<Entry>) -> Verdict {
    let mut passed = BTreeSet::new();
    let mut reported = BTreeSet::new();
    for (name, status) in entries.into_iter().collect::<BTreeMap<_, _>>() {
        let aliases = normalize_name(&name).map(list_aliases).unwrap_or_default();
        if status == Passed { &mut passed } else { &mut reported }.extend(aliases);
    }
    let tally_tests = |tests: &[String]| {
        let mut tally = Tally::default();
        for test in tests {
            let list = match normalize_name(test) {
                None => &mut tally.passed,
                Some(name) => {
                    let selectors = split_selectors(&name);
                    if selectors.iter().all(|selector| matches_any(selector, &passed)) {
                        &mut tally.passed
                    } else if selectors.iter().any(|selector| matches_any(selector, &reported)) {
                        &mut tally.failed
                    } else {
                        &mut tally.absent
                    }
                }
            };
            list.push(test.clone());
        }
        tally
    };
    Verdict::Tested {
        fail_to_pass: tally_tests(&answers.fail_to_pass),
        pass_to_pass: tally_tests(&answers.pass_to_pass),
        unexpected: Vec::new(),
    }
}

/// `None` for a name that a parser took from a line that is not a test's result.
fn normalize_name(name: &str) -> Option<String> {
    static REPLACEMENTS: LazyLock<[(Regex, &str); VARIABLE_PARTS.len()]> = LazyLock::new(|| {
        VARIABLE_PARTS.map(|(pattern, replacement)| {
            let compiled = Regex::new(&pattern.replace("NUMBER", r"\d+(?:\.\d+)?"));
            (compiled.expect(pattern), replacement)
        })
    });
    let mut name = strip_quotes(&strip_ansi_escapes(&repair_encoding(name))).to_owned();
    for (pattern, replacement) in &*REPLACEMENTS {
        name = pattern.replace_all(&name, *replacement).into_owned();
    }
    let placeholder = regex!(
        r"^((|ok|---NO TEST NAME FOUND YET---|\d+ modules transformed\.)$|=== \([^)]*\) Starting server\b)"
    );
    let name = strip_quotes(&name);
    (!placeholder.is_match(name)).then(|| name.to_owned())
}

/// Some ids were recorded as UTF-8 that had been decoded as Latin-1.
fn repair_encoding(name: &str) -> String {
    let bytes: Option<Vec<u8>> = name.chars().map(|c| c.try_into().ok()).collect();
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_else(|| name.to_owned())
}

fn strip_quotes(name: &str) -> &str {
    const QUOTES: [char; 2] = ['\'', '"'];
    let mut name = name.trim();
    while let Some(inner) = QUOTES.iter().find_map(|q| name.strip_prefix(*q)?.strip_suffix(*q)) {
        name = inner.trim();
    }
    name.trim_matches(QUOTES).trim()
}

/// Whether `name` is a Java test class, or a pattern for such classes with `*`.
fn is_class_pattern(name: &str) -> bool {
    regex!(r"^([A-Za-z_$][\w$]*\.)*[A-Z_$*][\w$*]*(Tests?|IT|ITCase)$").is_match(name)
}

/// The name without its package, if `name` is a Java test class.
fn get_simple_class_name(name: &str) -> Option<&str> {
    name.rsplit('.').next().filter(|_| is_class_pattern(name) && !name.contains('*'))
}

/// `name`, and for `Class` or `Class method` the same without the class's package.
fn list_aliases(name: String) -> Vec<String> {
    let alias = match name.split_once(' ') {
        Some((class, method)) => {
            get_simple_class_name(class).map(|class| format!("{class} {}", method.trim_start()))
        }
        None => get_simple_class_name(&name).map(str::to_owned),
    };
    alias.into_iter().chain([name]).collect()
}

/// An id may be Maven's comma-separated list of classes, all of which must pass.
fn split_selectors(name: &str) -> Vec<&str> {
    let classes: Vec<_> = name.split(',').filter(|class| !class.is_empty()).collect();
    let is_list = classes.len() > 1 && classes.iter().all(|class| is_class_pattern(class));
    if is_list { classes } else { vec![name] }
}

fn matches_any(selector: &str, names: &BTreeSet<String>) -> bool {
    if selector.contains('*') && is_class_pattern(selector) {
        let glob = Regex::new(&format!("^{}$", regex::escape(selector).replace(r"\*", ".*")));
        return glob.is_ok_and(|glob| names.iter().any(|name| glob.is_match(name)));
    }
    let mut spellings = vec![selector.to_owned()];
    spellings.extend(get_simple_class_name(selector).map(str::to_owned));
    if let Some((class, method)) = selector.split_once('#') {
        let method = method.trim_end_matches(['(', ')']);
        for class in get_simple_class_name(class).into_iter().chain([class]) {
            spellings.extend([format!("{class} {method}"), format!("{class} {method}()")]);
        }
    }
    spellings.iter().any(|spelling| names.contains(spelling))
}
