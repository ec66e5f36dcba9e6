//! Test logs with ANSI escapes.

use std::fs;

use cordon_task::logs::Parser;
use cordon_tests::repository;
use serde_json::json;

use super::files::row;
use crate::fixtures::with;
use crate::support::Eval;

const SWE_BENCH_PARSERS: &str = "ant cargo cucumber django doctest googletest gotest gradle_custom \
    jest jest_json jq karma matplotlib maven micropython_test minitest phpunit pytest pytest_options \
    pytest_v2 redis rspec_transformed_json ruby_unit seaborn sympy tap vitest";
const REBENCH_V2_1_PARSERS: &str = "cargo gotest pytest pytest_v2";
const PYTHON_LOG: &str = "PASSED t.py::a\nFAILED t.py::b - no\ntest_c (m.C) ... ok\ntest_d ok\n";
const ESCAPES: [&str; 7] = [
    "\x1b[0m",
    "\x1b[m",
    "\x1b[0;32;49m",
    "\x1b[38:5:1m",
    "\x1b[2K\x1b[?25l",
    "\x1b(B",
    "\x1b]8;;file:///t.py\x1b\\",
];

#[test]
fn escapes_at_any_position_do_not_change_any_parsers_results() {
    let mut random = fastrand::Rng::with_seed(1);
    let swe_bench = SWE_BENCH_PARSERS.split(' ').map(|name| (name, Parser::named(name)));
    let rebench =
        REBENCH_V2_1_PARSERS.split(' ').map(|name| (name, Parser::named_by_rebench_v2_1(name)));
    for (name, parser) in swe_bench.chain(rebench) {
        let parser = parser.unwrap();
        let directory = repository().join("tests/tests/eval/formats/logs");
        let read_log = |name| fs::read_to_string(directory.join(format!("{name}.txt")));
        let log = read_log(name).or_else(|_| read_log("written")).unwrap() + PYTHON_LOG;
        let expected = parser.parse(&log);
        assert!(!expected.is_empty(), "{name}");
        for _ in 0..10 {
            let mut coloured = String::new();
            for character in log.chars() {
                coloured.extend(ESCAPES.get(random.usize(..40)).copied());
                coloured.push(character);
            }
            assert_eq!(parser.parse(&coloured), expected, "{name}: {coloured:?}");
        }
    }
}

#[test]
fn coloured_logs_of_swe_bench_and_rebench_rows_are_resolved() {
    let config = json!({"test_cmd": "pytest", "log_parser": "parse_log_pytest"});
    let mut v2 = with(&row("v2"), "install_config", config);
    v2["image_name"] = json!("example");
    v2["repo"] = json!("a/b");
    let mut v2_1 = with(&v2, "instance_id", "v2_1");
    v2_1["workdir"] = json!("/b");
    v2_1["test_files"] = json!([]);
    let eval = Eval::new([&row("swe"), &v2, &v2_1]);
    let log = ">>>>> Start Test Output\n\x1b[32mPASSED\x1b[0m \x1b[1ma\x1b[0m\n\
        \x1b[32mPASSED\x1b[0m b\n>>>>> End Test Output\n";
    for id in ["swe", "v2", "v2_1"] {
        fs::create_dir_all(eval.path(&format!("logs/{id}"))).unwrap();
        fs::write(eval.path(&format!("logs/{id}/test_output.txt")), log).unwrap();
    }
    let report = eval.report("grade tasks.jsonl --logs logs --out run");
    assert_eq!(report.summary.resolved, 3, "{report}");
}
