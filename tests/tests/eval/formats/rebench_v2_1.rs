//! SWE-rebench V2.1's rows.

use cordon_task::Task;
use serde_json::{Value, json};

use super::rows::{check_oracle_and_nop, only_task};
use crate::attempt::{attempt, baseline};
use crate::fixtures::{REFERENCE, repository_image, with};
use crate::support::folder_of;

fn build_row(parser: &str, fail_to_pass: &str) -> Value {
    json!({
        "instance_id": "acme__sums-7",
        "repo": "acme/sums",
        "image_name": "example",
        "problem_statement": "The answer is wrong.",
        "interface": "Not shown.",
        "patch": REFERENCE,
        "install_config": {"test_cmd": "true", "log_parser": format!("parse_log_{parser}")},
        "workdir": "/srv/project",
        "test_files": [],
        "env": null,
        "FAIL_TO_PASS": [fail_to_pass],
        "PASS_TO_PASS": [],
    })
}

async fn load_row(row: &Value) -> Task {
    only_task(&folder_of(&[("rows.jsonl", &row.to_string())])).await
}

#[tokio::test]
async fn row_is_v2_1_only_with_both_workdir_and_test_files() {
    let row = build_row("pytest", "a");
    let log = "PASSED a\nPASSED unlisted";
    let task = load_row(&row).await;
    assert!(task.grade_log(log).is_resolved());
    assert_eq!(task.brief.instruction, "The answer is wrong.");
    assert_eq!(task.machine.directory.as_deref(), Some("/srv/project"));
    for field in ["workdir", "test_files"] {
        let mut v2_row = row.clone();
        v2_row.as_object_mut().unwrap().remove(field);
        let task = load_row(&v2_row).await;
        assert_eq!(task.grade_log(log).to_string(), "fixed 1/1, kept 0/0, but passed 1 unlisted");
        assert_eq!(task.machine.directory.as_deref(), Some("/sums"));
    }
}

#[tokio::test]
async fn logs_are_graded_with_v2_1s_parsers_and_name_matching() {
    let junit = |body| {
        format!(
            "PASSED x\n<testsuites><testcase classname='t.test_a.C' name='b[&lt;]'>{body}</testcase></testsuites>"
        )
    };
    for (parser, test, log, is_resolved) in [
        ("pytest", "t.py::a[x y]", "t.py::a[x y] PASSED  [ 50%]", true),
        ("pytest", "t.py::a", "FAILED t.py::a - flaky\nPASSED t.py::a", false),
        ("pytest", "t.py::a", "XFAIL t.py::a\nPASSED t.py::b", false),
        ("pytest", "t/test_a.py::C::b[<]", &junit(""), true),
        ("pytest", "t/test_a.py::C::b[<]", &junit("<error/>"), false),
        ("pytest", "a[0x7f0011223344-/tmp/x1/f]", "PASSED a[0x7fffeeddccbb-/tmp/y2/f]", true),
        ("pytest", "a[0x11]", "PASSED a[0x22]", false),
        ("pytest", "a[Ã©]", "PASSED a[é]", true),
        ("pytest_v2", "t.py::a[x", "PASSED t.py::a[x y]", true),
        ("gotest", "m/p::TestA", r#"{"Action":"pass","Package":"m/p","Test":"TestA"}"#, true),
        ("gotest", "TestA/localhost:1", "  --- PASS: TestA/localhost:2 (0.00s)", true),
        ("cargo", "lib.rs - f (line 3)", "test lib.rs - f (line 3) ... ok", true),
        ("cargo", "a", "test a ... output\nmore\nok", true),
        ("cargo", "a", "test a ... output\nFAILED", false),
        ("cargo", "m::a", "    PASS [   0.1s] crate m::a", true),
        ("phpunit", "Sum (S) > Adds [1.5 ms]", "Sum (S) (T)\n ✔ Adds [22.0 ms]", true),
        ("ant", "ATest,org.B*Test", "[junit] [PASS] org.ATest\n[junit] [PASS] org.BigTest", true),
        ("ant", "ATest,BTest", "[junit] [PASS] org.ATest", false),
        ("ant", "org.ATest#m", "[junit] [PASS] org.ATest m()", true),
    ] {
        let verdict = load_row(&build_row(parser, test)).await.grade_log(log);
        assert_eq!(verdict.is_resolved(), is_resolved, "{parser}, {test}, {log}: {verdict}");
    }
}

#[tokio::test]
async fn row_that_cannot_be_graded_as_v2_1_is_unsupported() {
    for (row, cause) in [
        (build_row("maven", "a"), "parse_log_maven is unknown"),
        (build_row("jest", "a"), "parse_log_jest is unknown"),
        (with(&build_row("cargo", "a"), "FAIL_TO_PASS", json!(["ok"])), "no real test"),
    ] {
        let reason = load_row(&row).await.unsupported().unwrap();
        assert!(reason.contains(cause), "{reason}");
    }
}

#[tokio::test]
async fn tests_run_in_a_login_shell_with_the_rows_directory_variables_and_restored_files() {
    let setup = "echo 42 >'expected value'; echo clean >setting; git add .; git commit -qm Second
        echo dirty >setting";
    let command = r#"false
        shopt -q login_shell && [[ $FOR_BOTH == 'a $b' && $FOR_TESTS == /srv/project/src:'a $b' ]] &&
            [[ $(<setting) == dirty && -e hidden && ! -e planted ]] &&
            cmp answer 'expected value' && echo 'PASSED it' >&2
        echo 'PASSED unlisted'"#;
    let mut row = build_row("pytest", "it");
    row["image_name"] = json!(repository_image("rebench-v2-1", "/srv/project", setup).await);
    row["install_config"]["test_cmd"] = json!(command);
    row["test_patch"] = json!("--- /dev/null\n+++ b/hidden\n@@ -0,0 +1 @@\n+hidden\n");
    row["test_files"] = json!(["hidden", "expected value", "planted"]);
    row["env"] = json!([{"name": "FOR_BOTH", "value": "a $b"}]);
    row["test_env"] = json!([{"name": "FOR_TESTS", "value": "$PWD/src:$FOR_BOTH"}]);
    let directory = folder_of(&[("rows.jsonl", &row.to_string())]);
    check_oracle_and_nop(&directory);

    let grader = baseline(&only_task(&directory).await);
    let script = "echo 42 >answer; touch planted; echo 0 >'expected value'";
    let solved = attempt(&grader, &format!("{script}; echo $FOR_BOTH,$FOR_TESTS")).await;
    assert!(solved.verdict.is_resolved() && solved.said == "a $b,\n", "{solved}");
}
