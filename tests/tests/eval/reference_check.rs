//! The reference check: invalid tasks, adjustments other than downloads, and the cache.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use cordon_grader::{Grader, GraderConfig, ReferenceStatus};
use cordon_report::{Kill, Resource, Status, TrialPhase};
use serde_json::json;

use crate::attempt::attempt;
use crate::fixtures::{REFERENCE, SOLVE, TINY, eval_script, with};
use crate::formats::only_task;
use crate::harbor_task::{HarborTask, INIT_REPOSITORY};
use crate::support::model::{Answer, ScriptedModel};
use crate::support::{Eval, Finished, artifact, folder_of, format_all, observations};

/// Returns a command that fails unless it can use `mebibytes` of memory.
fn build_allocation(mebibytes: u32) -> String {
    format!("python3 -c 'b\"x\" * ({mebibytes} << 20)'")
}

#[track_caller]
fn get_task_error(run: &Finished) -> &str {
    let result = &run.only().result;
    assert_eq!((result.status, result.score), (Status::Task, None), "{}", run.report);
    result.error.as_deref().expect("an error")
}

#[test]
fn task_whose_reference_fails_is_an_error_before_any_model_request() {
    let task =
        HarborTask::new("", "echo from-tests; false").with_solution("echo from-solution; exit 7");
    let model = ScriptedModel::start([Answer::text("Done.")]);
    let run = task.build_eval().model(&model).run();
    let error = get_task_error(&run);
    assert!(
        error.starts_with(
            "its reference solution fails (reward 0); solution/solve.sh exited with status 7"
        ),
        "{error}"
    );
    let log = artifact(run.only(), "reference.log");
    assert!(log.contains("from-solution\n") && log.contains("from-tests\n"), "{log}");
    assert_eq!(model.requests().len(), 0);

    for (option, flag_count) in [("--run-invalid-tasks", 1), ("--no-reference-check", 0)] {
        let model = ScriptedModel::start([Answer::text("Done.")]);
        let run = task.build_eval().model(&model).args([option]).run().resolving(0);
        assert_eq!(
            (model.requests().len(), run.only().result.flags.len()),
            (1, flag_count),
            "{option}"
        );
    }
}

#[test]
fn failing_prediction_is_an_error_only_if_the_reference_fails_too() {
    let wrong_patch = REFERENCE.replace("+42", "+41");
    for (pass_to_pass, expected) in [(json!([]), Status::Scored), (json!(["gone"]), Status::Task)] {
        let prediction = json!({"instance_id": "tiny", "model_patch": wrong_patch});
        let eval = Eval::new([&with(&TINY, "PASS_TO_PASS", pass_to_pass)])
            .file("p.jsonl", prediction.to_string());
        let report = eval.report("grade tasks.jsonl --predictions p.jsonl --out graded");
        assert_eq!(report.trials[0].result.status, expected, "{report}");
    }
}

#[test]
fn second_run_reads_the_check_from_the_cache_unless_a_condition_differs() {
    let cache = tempfile::tempdir().unwrap();
    let task = &*TINY;
    let is_reference_graded = |options: &[&str]| {
        let mut eval = Eval::new([task]).agent("nop").args(options);
        eval.command.env("CORDON_REFERENCE_CACHE", cache.path());
        let modified_before = list_cache(cache.path());
        eval.run().resolving(0);
        list_cache(cache.path()) != modified_before
    };
    assert!(is_reference_graded(&[]));
    assert!(!is_reference_graded(&["-k", "2"]));
    assert!(is_reference_graded(&["--memory", "1G"]));
}

/// Returns the name and the modification time of each cached result.
fn list_cache(directory: &Path) -> BTreeMap<OsString, SystemTime> {
    let entries = directory.read_dir().expect("list the cache").flatten();
    entries
        .map(|entry| {
            (entry.file_name(), entry.metadata().and_then(|data| data.modified()).expect("a time"))
        })
        .collect()
}

#[test]
fn memory_limit_that_the_user_set_is_kept_and_named_in_the_error() {
    let task = with(
        &TINY,
        "eval_script",
        eval_script(&format!("{} || echo 0 >answer", build_allocation(300))),
    );
    Eval::new([&task]).script(SOLVE).run().resolving(1);
    let run = Eval::new([&task]).script(SOLVE).args(["--memory", "128M"]).run();
    assert!(
        get_task_error(&run).contains("killed at the memory limit of 128 MiB"),
        "{}",
        run.report
    );
}

#[test]
fn kills_and_refusals_of_both_phases_are_recorded() {
    let exceed_limits = format!("{}; curl -s http://tools.example", build_allocation(300));
    let task = with(
        &TINY,
        "eval_script",
        eval_script(&format!("[[ -e greedy ]] && {{ {exceed_limits}; }}")),
    );
    let run = Eval::new([&task])
        .script(format!("touch greedy; {exceed_limits}"))
        .args(["--memory", "128M"])
        .run()
        .resolving(0);
    let result = &run.only().result;
    let phases = [TrialPhase::Agent, TrialPhase::Tests];
    assert_eq!(
        result.kills,
        phases.map(|phase| Kill { phase, resource: Resource::Memory, kill_count: 1 })
    );
    let refusals =
        Vec::from_iter(result.refusals.iter().map(|refusal| (refusal.phase, &*refusal.target)));
    assert_eq!(refusals, phases.map(|phase| (phase, "tools.example")));
}

#[tokio::test]
async fn default_memory_limit_is_raised_until_the_reference_passes() {
    let directory = folder_of(&[
        ("one/task.toml", "[environment]\ndocker_image = 'base'"),
        ("one/instruction.md", "Do nothing."),
        ("one/solution/solve.sh", "true"),
        (
            "one/tests/test.sh",
            &format!("{}; echo $((!$?)) >/logs/verifier/reward.txt", build_allocation(150)),
        ),
    ]);
    let task = Arc::new(only_task(&directory).await);
    for (max_mebibytes, expected_mebibytes, is_passed) in [(1024, 256, true), (100, 100, false)] {
        let mut config = GraderConfig::default();
        config.agent.memory_bytes = Some(64 << 20);
        config.tests.memory_bytes = Some(64 << 20);
        config.reference_check.max_memory_bytes = Some(max_mebibytes << 20);
        let grader = Grader::new(&cordon_tests::client(), task.clone(), config);
        let check = grader.check_reference().await.unwrap();
        assert_eq!(matches!(check.status, ReferenceStatus::Passed), is_passed);
        assert_eq!(
            format_all(&grader.list_adjustments().await.unwrap()),
            [format!("memory_raised: {expected_mebibytes} MiB")]
        );
        assert_eq!(attempt(&grader, "true").await.verdict.is_resolved(), is_passed);
    }
}

#[test]
fn repository_task_gets_the_processes_or_the_history_that_its_reference_needs() {
    let setup = format!("{INIT_REPOSITORY}; git commit -q --allow-empty -m Second");
    let serve = "setsid sleep 600 &>/dev/null & sleep 0.1";
    for (solution, check, expected) in [
        ("true", "true", &[][..]),
        (serve, "pgrep -x sleep", &["processes_kept: the verifier runs in a live fork"]),
        ("true", "git log | grep First", &["history_kept: the commits that HEAD reaches"]),
    ] {
        let task = HarborTask::new(&setup, check)
            .with_solution(solution)
            .with_file("solution/fix.patch", REFERENCE);
        for eval in [task.build_eval().agent("oracle"), task.build_eval().script(solution)] {
            assert_eq!(format_all(&eval.run().resolving(1).only().result.adjustments), expected);
        }
    }
}

#[test]
fn repository_task_that_needs_what_sealing_removed_is_an_error_that_names_it() {
    let later_branch =
        "git checkout -qb later; echo 42 >answer; git commit -qam Later; git checkout -q master";
    for (setup, solution, check, cause) in [
        (
            "mkdir /tests; touch /tests/data",
            "true",
            "[[ -e /tests/data ]]",
            "it fails without /tests/data; ",
        ),
        (later_branch, "git merge -q later", "grep 42 answer", "set `history` to \"all\""),
    ] {
        let task = HarborTask::new(&format!("{INIT_REPOSITORY}; {setup}"), check)
            .with_solution(solution)
            .with_file("solution/fix.patch", REFERENCE);
        let run = task.build_eval().agent("nop").run();
        assert!(get_task_error(&run).contains(cause), "{}", run.report);
        task.build_eval().agent("oracle").args(["--baseline"]).run().resolving(1);
    }
}

#[test]
fn reference_with_partial_credit_does_not_make_its_task_invalid() {
    let verifier = "[[ -e done ]] && reward=0.8; echo ${reward-0} >/logs/verifier/reward.txt";
    let task =
        HarborTask::new("", "").with_file("tests/test.sh", verifier).with_solution("touch done");
    let run = task.build_eval().script("touch done; echo worked").run().resolving(0);
    assert_eq!(
        (run.only().result.score, observations(run.only())),
        (Some(0.8), vec!["worked\n".to_owned()])
    );
    assert_eq!(
        format_all(&run.only().result.flags),
        ["unchecked_task: its reference solution gets only reward 0.8"]
    );
}
