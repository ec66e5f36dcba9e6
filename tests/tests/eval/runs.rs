//! Whole runs, and their folders.

use std::fs;

use cordon_report::{Report, Verdict};
use cordon_tests::{Daemon, cordon, stdout_of};
use serde_json::{Value, json};

use crate::fixtures::{EXAMPLES, SOLVE, TINY, tiny_with, with};
use crate::support::model::{Answer, ScriptedModel};
use crate::support::{Eval, artifact, examples_on, observations, verdict};

#[test]
fn the_reference_patches_resolve_the_examples() {
    let run = Eval::new(&*EXAMPLES).agent("oracle").run().resolving(EXAMPLES.len());
    for (trial, row) in run.report.trials.iter().zip(&*EXAMPLES) {
        assert_eq!(trial.result.task, row["instance_id"]);
        assert_eq!(trial.result.score, Some(1.0));
        assert_eq!(artifact(trial, "patch.diff"), row["patch"]);
    }
}

#[test]
fn without_a_patch_the_examples_fail_only_the_tests_that_reveal_their_bugs() {
    for trial in &Eval::new(&*EXAMPLES).agent("nop").run().resolving(0).report.trials {
        let Verdict::Tested { fail_to_pass, pass_to_pass, .. } = verdict(trial) else {
            panic!("{trial:?}")
        };
        assert_eq!((fail_to_pass.failed.len(), pass_to_pass.all_passed()), (1, true));
        assert_eq!((trial.result.score, artifact(trial, "patch.diff")), (Some(0.0), String::new()));
    }
}

#[test]
fn attempts_do_not_see_each_other() {
    let script = "echo x >> /tmp/marks; echo x >> marks; cat /tmp/marks marks";
    let run = Eval::new([&*TINY]).script(script).args(["-k", "5", "-j", "2"]).run().resolving(0);
    for (trial, attempt) in run.report.trials.iter().zip(1..) {
        assert_eq!((trial.result.attempt, observations(trial)), (attempt, vec!["x\nx\n".into()]));
    }
    assert_eq!(run.report.summary.scored, 5);
}

#[test]
fn trials_overlap_as_far_as_jobs_and_free_memory_allow() {
    let most_at_once = |jobs, memory, seconds| {
        let eval = Eval::new([&*TINY]).script(format!("date +%s%N; sleep {seconds}; date +%s%N"));
        let run = eval.args(["-k", "3", "-j", jobs, "--memory", memory]).run().resolving(0);
        let times = |trial| observations(trial)[0].lines().map(|n| n.parse().unwrap()).collect();
        let spans: Vec<Vec<u64>> = run.report.trials.iter().map(times).collect();
        let running_at =
            |time| spans.iter().filter(|span| (span[0]..span[1]).contains(time)).count();
        spans.iter().map(|span| running_at(&span[0])).max()
    };
    assert_eq!([most_at_once("2", "256M", 3), most_at_once("2", "8T", 1)], [Some(2), Some(1)]);
}

#[test]
fn a_dry_run_lists_what_can_and_cannot_run_and_spends_nothing() {
    let odd = with(&with(&TINY, "instance_id", "odd"), "log_parser", "parse_log_cobol");
    let model = ScriptedModel::start([Answer::text("Done.")]);
    let eval = Eval::new([&*TINY, &odd]).model(&model);
    let plan = eval.json(&format!(
        "eval tasks.jsonl --out run -k 3 --dry-run --json --model m --base-url {}",
        model.base_url()
    ));
    assert_eq!((&plan["tasks"][0]["id"], &plan["trials"]), (&json!("tiny"), &json!(3)));
    assert_eq!(plan["unsupported"][0]["id"], "odd");
    assert_eq!(plan["images"][0]["state"], "present");
    assert!(model.requests().is_empty() && !eval.path("run").exists());

    let text = stdout_of(&mut eval.beside("eval tasks.jsonl --dry-run --socket absent"));
    assert!(text.contains("Cannot run odd: ") && text.contains("no daemon"), "{text}");
    let run = eval.args(["--skip-unsupported"]).run().resolving(0);
    assert_eq!(run.only().result.task, "tiny");
}

#[test]
fn an_agent_has_the_toolchain_that_the_image_sets_up_in_bashrc() {
    let task = tiny_with("bashrc", "echo 'echo Hello; export TOOLCHAIN=ready' > /root/.bashrc");
    let run = Eval::new([&task]).script("echo $TOOLCHAIN $PWD $(id -u)").run();
    assert_eq!(observations(run.only()), ["ready /testbed 0\n"]);
}

#[test]
fn a_report_needs_only_the_folder_wherever_it_is_moved() {
    let odd = with(&TINY, "instance_id", "../odd/\x1b[2J");
    let run = Eval::new([&*TINY, &odd]).script(SOLVE).run().resolving(2);
    let moved = run.eval.path("moved");
    fs::rename(run.eval.path("run"), &moved).unwrap();
    let report = |args: &[&str]| {
        let no_daemon = run.eval.path("no-socket");
        stdout_of(cordon().env("CORDON_SOCKET", no_daemon).arg("report").arg(&moved).args(args))
    };
    let json: Report = serde_json::from_str(&report(&["--json"])).unwrap();
    assert_eq!(json.trials[1].result.task, odd["instance_id"]);
    assert_eq!(json.trials[1].dir.ancestors().nth(3), Some(&*moved));
    assert!(artifact(&json.trials[1], "patch.diff").ends_with("-0\n+42\n"));
    let table = report(&[]);
    assert!(
        table.ends_with("Resolved 2 of 2: 100.0% (95% CI 34.2 to 100.0).")
            && !table.contains('\x1b'),
        "{table}"
    );

    // As an interrupted run leaves it.
    fs::remove_dir_all(&json.trials[0].dir).unwrap();
    assert!(
        report(&[]).ends_with("1 of 2: 50.0% (95% CI 9.5 to 90.5).\nIncomplete: 1 unfinished.")
    );
}

/// The daemon's own network is cut off, so nothing here can reach another machine.
#[test]
fn the_policy_is_the_agents_alone_and_a_run_leaves_nothing_in_the_daemon() {
    const PROBE: &str =
        "getent hosts allowed.example.com >/dev/null && echo allowed || echo refused";
    let daemon = Daemon::builder().wrapper(["unshare", "--net"]).start();
    let example = &examples_on(&daemon)[0];
    let script = format!("{PROBE}\n{}", example["eval_script"].as_str().unwrap());
    let task: Value = with(example, "eval_script", script);
    for (args, agent, tests) in [
        (&[][..], "refused\n", "refused\n"),
        (&["--policy", "open"], "allowed\n", "refused\n"),
        (&["--baseline"], "allowed\n", "allowed\n"),
    ] {
        let run = Eval::with(daemon.cordon(), [&task]).script(PROBE).args(args).run().resolving(0);
        assert_eq!(observations(run.only()), [agent], "{args:?}");
        assert!(artifact(run.only(), "test_output.txt").starts_with(tests), "{args:?}");
    }
    assert_eq!(stdout_of(daemon.cordon().args(["ls", "-q"])), "");
    assert_eq!(stdout_of(daemon.cordon().args(["snapshot", "ls", "-q"])), "");
}

#[test]
fn a_trial_with_nothing_to_export_takes_no_place_among_the_best() {
    let (eval, model) = (Eval::new([&*TINY]), ScriptedModel::start([Answer::text("I give up.")]));
    eval.report("eval tasks.jsonl --agent oracle --out oracle");
    eval.report(&format!("eval tasks.jsonl --model m --base-url {} --out run", model.base_url()));
    let best = eval.json("export oracle run --format chat --top 1");
    assert_eq!(best["messages"][2]["content"], "I give up.");
}
