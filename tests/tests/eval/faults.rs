//! The agent's failures are scored, and no one else's are.

use std::assert_matches;

use cordon_report::{Status, Stop, Verdict};
use cordon_tests::BASE;

use crate::fixtures::{SOLVE, TINY, eval_script, with};
use crate::support::{Eval, Finished, verdict};

#[track_caller]
fn assert_error(run: &Finished, class: Status, cause: &str) {
    let (result, summary) = (&run.only().result, &run.report.summary);
    assert_eq!((result.status, result.score, result.resolved), (class, None, false), "{result:?}");
    assert!(result.error.as_ref().is_some_and(|error| error.contains(cause)), "{result:?}");
    assert_eq!((summary.planned, summary.errors[&class], summary.complete), (1, 1, false));
}

#[test]
fn an_agent_that_reaches_a_limit_is_graded_on_what_it_left() {
    for (rest, limit, stop) in [
        ("sleep 600", ["--timeout", "4"], Stop::TimeLimit),
        ("exec python3 -c 'b\"x\" * (512 << 20)'", ["--memory", "128M"], Stop::OutOfMemory),
        ("exit 3", ["--timeout", "1h"], Stop::Finished),
    ] {
        let run = Eval::new([&*TINY]).script(format!("{SOLVE}; {rest}")).args(limit).run();
        assert_eq!(run.resolving(1).only().result.stop, Some(stop), "{rest}");
    }
}

#[test]
fn an_agent_that_wrecks_its_sandbox_scores_nothing() {
    for wreck in ["rm -rf /testbed", "rm /usr/bin/git", "rm /usr/bin/bash", "rm -rf /var/lib"] {
        let run = Eval::new([&*TINY]).script(format!("{SOLVE}; {wreck}")).run().resolving(0);
        let result = &run.only().result;
        assert_matches!(verdict(run.only()), Verdict::NoPatch { .. }, "{wreck}: {result:?}");
    }
}

#[test]
fn a_patch_past_the_size_limit_scores_nothing() {
    let run = Eval::new([&*TINY]).script("yes $(seq 100) | head -c 129M > big").run().resolving(0);
    let verdict = verdict(run.only()).to_string();
    assert_eq!(verdict, "no patch: output of print-patch.sh exceeds the 128 MiB limit");
}

#[test]
fn a_patch_that_keeps_the_tests_from_finishing_scores_nothing() {
    let task = with(&TINY, "eval_script", eval_script("[[ -e hook ]] && source ./hook"));
    for (hook, limit, reason) in
        [("sleep 600", "5", "timed out"), ("exit", "1h", "ended during the tests")]
    {
        let eval = Eval::new([&task]).script(format!("{SOLVE}; echo {hook} > hook"));
        let run = eval.args(["--test-timeout", limit]).run().resolving(0);
        let verdict = verdict(run.only()).to_string();
        assert!(verdict.starts_with("no test results") && verdict.ends_with(reason), "{verdict}");
    }
}

#[test]
fn tests_that_fail_the_reference_patch_in_the_same_way_are_a_verifier_error() {
    let run = Eval::new([&with(&TINY, "eval_script", eval_script("exit"))]).script(SOLVE).run();
    assert_error(&run, Status::Verifier, "even with the reference solution");
}

#[test]
fn an_image_without_the_repository_and_a_stale_reference_are_task_errors() {
    let run = Eval::new([&with(&TINY, "image", BASE)]).agent("nop").run();
    assert_error(&run, Status::Task, "/testbed");

    let stale = with(&TINY, "patch", TINY["patch"].as_str().unwrap().replace("-0", "-7"));
    let run = Eval::new([&stale]).agent("oracle").run();
    assert_error(&run, Status::Task, "cannot apply the reference patch");
}
