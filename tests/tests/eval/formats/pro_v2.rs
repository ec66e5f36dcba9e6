//! SWE-bench Pro V2's rows, which are graded by the benchmark's Harbor tasks.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::{REFERENCE, repository_image};
use crate::support::{Eval, folder_of};

const ID: &str = "instance_acme__sums-1f-vnan";

fn build_row(image: &str) -> Value {
    json!({
        "instance_id": ID,
        "repo": "acme/sums",
        "docker_image": image,
        "version": "2.0.0",
        "hard": false,
        "base_commit": "not-in-the-image",
        "problem_statement": "The answer is wrong.",
        "patch": REFERENCE,
        "selected_test_files_to_run": "[]",
        "fail_to_pass": r#"["it()"]"#,
        "pass_to_pass": "[]",
    })
}

/// The benchmark's repository, where V1's scripts for the same id fail every patch.
fn create_checkout() -> TempDir {
    let verifier = "cd /app; bash /tests/run_script.sh >/logs/verifier/reward.txt";
    let files = [
        (format!("run_scripts/{ID}/run_script.sh"), "exit 1"),
        (format!("run_scripts/{ID}/parser.py"), "raise SystemExit(1)"),
        (format!("v2/tasks/{ID}/task.toml"), "[environment]\ndocker_image = 'x'\nworkdir = '/app'"),
        (format!("v2/tasks/{ID}/instruction.md"), "Make the answer 42."),
        (format!("v2/tasks/{ID}/solution/gold_patch.diff"), REFERENCE),
        (format!("v2/tasks/{ID}/solution/solve.sh"), "git apply /solution/gold_patch.diff"),
        (format!("v2/tasks/{ID}/tests/test.sh"), verifier),
        (format!("v2/tasks/{ID}/tests/run_script.sh"), "grep -c 42 answer"),
        (format!("v2/tasks/{ID}/tests/parser.py"), ""),
    ];
    folder_of(&files.each_ref().map(|(path, text)| (path.as_str(), *text)))
}

#[tokio::test]
async fn v2_row_is_graded_by_v2s_verifier_whichever_directory_is_named() {
    let eval = Eval::new([&build_row(&repository_image("pro-v2", "/app", "").await)]);
    let checkout = create_checkout();
    let prediction = json!({"instance_id": ID, "patch": REFERENCE});
    let eval = eval.file("predictions.json", prediction.to_string());
    for (index, (command, directory, resolved_count)) in [
        ("eval tasks.jsonl --agent oracle --policy offline", "v2/tasks", 1),
        ("eval tasks.jsonl --agent nop --policy offline", "v2", 0),
        ("grade tasks.jsonl --predictions predictions.json", "run_scripts", 1),
    ]
    .into_iter()
    .enumerate()
    {
        let scripts = checkout.path().join(directory);
        let report =
            eval.report(&format!("{command} --scripts {} --out {index}", scripts.display()));
        assert!(report.summary.complete && report.summary.resolved == resolved_count, "{report}");
    }
}

#[test]
fn v2_row_is_refused_with_only_v1s_scripts() {
    let mut row = build_row(&format!("registry.example/swe-bench_pro-v2:{ID}"));
    row["version"] = Value::Null;
    let checkout = create_checkout();
    std::fs::remove_dir_all(checkout.path().join("v2")).unwrap();
    let scripts = checkout.path().join("run_scripts");
    let command = format!("eval tasks.jsonl --agent nop --out run --scripts {}", scripts.display());
    let error = Eval::new([&row]).refusal(&command);
    assert!(error.contains("Pro V2") && error.contains("--scripts the v2/tasks"), "{error}");
}
