//! `cordon grade` and `cordon export`.

use std::fs;

use cordon_tests::stdout_of;
use serde_json::{Value, json};

use crate::fixtures::{SOLVE, TINY, eval_script, with};
use crate::support::model::{Answer, ScriptedModel};
use crate::support::{Eval, artifact};

fn named<const N: usize>(ids: [&str; N]) -> [Value; N] {
    ids.map(|id| with(&TINY, "instance_id", id))
}

#[test]
fn predictions_are_graded_and_a_missing_one_is_a_failure() {
    let [right, wrong] =
        ["+42", "+7"].map(|line| TINY["patch"].as_str().unwrap().replace("+42", line));
    let predictions = json!([
        {"instance_id": "right", "model_name_or_path": "org/m", "model_patch": right},
        {"instance_id": "wrong", "model_patch": wrong},
        {"instance_id": "null", "model_patch": null},
    ]);
    let eval = Eval::new(&named(["right", "wrong", "null", "absent"]))
        .file("p.json", predictions.to_string());
    let report = eval.report("grade tasks.jsonl --predictions p.json --out run");
    assert_eq!(
        report.results().map(|result| result.score).collect::<Vec<_>>(),
        [1.0, 0.0, 0.0, 0.0].map(Some)
    );
    assert_eq!(report.run.to_string(), "Agent org/m, run outside Cordon.");

    let summary = eval.json("export run --format report");
    let ids = ["resolved_ids", "unresolved_ids", "empty_patch_ids"].map(|name| &summary[name]);
    assert_eq!(json!(ids), json!([["right"], ["wrong"], ["null", "absent"]]));
    let tests = eval.json("export run --format tests");
    assert_eq!(
        tests["wrong"]["tests_status"]["FAIL_TO_PASS"],
        json!({"success": [], "failure": ["it"]})
    );
    let pro = eval.json("export run --format report --benchmark pro");
    assert_eq!(pro, json!({"right": true, "wrong": false, "null": false, "absent": false}));
    let rebench = eval.json("export run --format report --benchmark rebench");
    assert_eq!(rebench["items"][0]["from_fail_to_pass"], json!(["it"]));

    let eval = eval.file("tasks.jsonl", named(["right"])[0].to_string());
    let refusal = eval.refusal("grade tasks.jsonl --predictions p.json --out other");
    assert!(refusal.contains("p.json has the task null, and tasks.jsonl does not"), "{refusal}");
}

#[test]
fn each_benchmarks_exported_predictions_grade_as_the_run_did() {
    let script = format!("{SOLVE}; printf 'a\\r\\n\\0\\377' > binary; printf 'a\\r\\n' > text");
    let run = Eval::new([&*TINY]).script(script).args(["-k", "2"]).run().resolving(2);
    assert!(run.eval.refusal("export run --format predictions").contains("--attempt from 1 to 2"));
    for benchmark in ["swe-bench", "pro", "rebench"] {
        let export = format!("export run --format predictions --attempt 2 --benchmark {benchmark}");
        fs::write(run.eval.path("p.json"), stdout_of(&mut run.eval.beside(&export))).unwrap();
        let graded =
            run.eval.report(&format!("grade tasks.jsonl --predictions p.json --out {benchmark}"));
        assert_eq!(graded.summary.resolved, 1, "{graded}");
        assert_eq!(
            artifact(&graded.trials[0], "patch.diff"),
            artifact(&run.report.trials[1], "patch.diff")
        );
    }
}

#[test]
fn a_run_is_graded_again_without_its_agents() {
    let model = ScriptedModel::for_each_trial([Answer::bash(SOLVE), Answer::text("Done.")]);
    let broken = with(&TINY, "eval_script", eval_script("echo 1 > answer"));
    let run = Eval::new([&broken])
        .model(&model)
        .args(["-k", "2", "--run-invalid-tasks"])
        .run()
        .resolving(0);
    let eval = run.eval.file("tasks.jsonl", TINY.to_string());
    let again = eval.report("grade tasks.jsonl --run run --out again");
    assert_eq!((again.summary.resolved, model.requests().len()), (2, 4));
    assert_eq!((again.summary.usage, again.summary.spent.replies), (run.report.summary.usage, 0));
    assert_eq!(again.run.to_string(), run.report.run.to_string());
    let [old, new] =
        [&run.report, &again].map(|report| artifact(&report.trials[1], "trajectory.json"));
    assert_eq!(old, new);
}

#[test]
fn logs_are_graded_with_no_daemon() {
    let eval = Eval::new(&named(["a", "b", "no-log"]));
    for (id, status) in [("a", "PASSED"), ("b", "FAILED")] {
        let log = format!(">>>>> Start Test Output\n{status} it\n>>>>> End Test Output\n");
        fs::create_dir_all(eval.path(&format!("logs/{id}"))).unwrap();
        fs::write(eval.path(&format!("logs/{id}/test_output.txt")), log).unwrap();
    }
    let report = eval.report("grade tasks.jsonl --logs logs --out run --socket absent");
    assert_eq!(report.results().map(|result| result.resolved).collect::<Vec<_>>(), [true, false]);
    assert!(report.summary.complete);
    assert!(
        eval.refusal("grade tasks.jsonl --logs absent --out other").contains("has nothing for any")
    );
}
