//! Runs that stop early, and are taken up again by the same command.

use std::fs;

use cordon_report::Status;
use cordon_tests::Daemon;
use rustix::process::{Pid, Signal, kill_process};

use crate::fixtures::{SOLVE, TINY, eval_script, with};
use crate::support::model::{Answer, ScriptedModel, wait_until};
use crate::support::{Eval, artifact, examples_on};

/// Solves the tiny task in two replies, but for the requests that `instead` has an answer for.
fn solver(instead: impl Fn(usize) -> Option<Answer> + Send + Sync + 'static) -> ScriptedModel {
    ScriptedModel::answering(move |count, request| {
        let usual =
            || if request.turn() == 0 { Answer::bash(SOLVE) } else { Answer::text("Done.") };
        instead(count).unwrap_or_else(usual)
    })
}

#[test]
fn after_ctrl_c_or_a_kill_nothing_finished_is_lost_or_run_again() {
    for (signal, status) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let model = solver(|count| (count == 3).then_some(Answer::NEVER));
        let mut eval = Eval::new([&*TINY]).model(&model).args(["-k", "3", "-j", "1"]);
        let child = eval.spawn();
        model.wait_for_requests(4);
        wait_until(|| eval.report("report run").summary.spent.replies == 3);
        let refusal = String::from_utf8(eval.output().stderr).unwrap();
        assert!(refusal.contains("another cordon is writing run"), "{refusal}");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait_with_output().unwrap().status.code(), status);

        let before = eval.report("report run");
        assert_eq!((before.summary.resolved, before.summary.unfinished), (1, 2));
        let first = artifact(&before.trials[0], "result.json");
        let run = eval.run().resolving(3);
        assert_eq!(artifact(&run.report.trials[0], "result.json"), first);
        let summary = &run.report.summary;
        assert_eq!((summary.usage.replies, summary.spent.replies), (6, 7));
        run.eval.run().resolving(3);
        assert_eq!(model.requests().len(), 8);
    }
}

#[test]
fn an_agent_that_had_finished_is_only_graded() {
    let model = solver(|_| None);
    let slow = with(&TINY, "eval_script", eval_script("sleep 3"));
    let mut eval = Eval::new([&slow]).model(&model).args(["--no-canary"]);
    let mut child = eval.spawn();
    wait_until(|| eval.path("run/trials/tiny/1/work.json").exists());
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(eval.report("report run").summary.unfinished, 1);
    let run = eval.run().resolving(1);
    assert_eq!((model.requests().len(), run.only().result.steps), (2, 2));
}

#[test]
fn a_lost_daemon_stops_the_run_and_costs_no_score() {
    let mut daemon = Daemon::start();
    let example = &examples_on(&daemon)[0];
    let model = ScriptedModel::answering(|count, _| match count {
        1 => Answer::bash("sleep 600"),
        _ => Answer::text("Done."),
    });
    let mut eval =
        Eval::with(daemon.cordon(), [example]).model(&model).args(["-k", "3", "-j", "1"]);
    let child = eval.spawn();
    model.wait_for_requests(2);
    daemon.kill();
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(1));
    let statuses: Vec<_> =
        eval.report("report run").results().map(|result| result.status).collect();
    assert_eq!(statuses, [Status::Scored, Status::Infrastructure]);

    daemon.restart();
    let run = eval.run().resolving(0);
    assert_eq!(run.report.trials[1].result.retried, [Status::Infrastructure]);
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn a_sandbox_that_went_with_a_restarted_daemon_is_not_the_agents_fault() {
    let mut daemon = Daemon::start();
    let example = &examples_on(&daemon)[0];
    let (restarted, wait) = std::sync::mpsc::channel::<()>();
    let (asked, wait) =
        (std::sync::Arc::new(std::sync::Barrier::new(2)), std::sync::Mutex::new(wait));
    let is_asked = asked.clone();
    let model = ScriptedModel::answering(move |count, request| {
        if count == 0 {
            asked.wait();
            wait.lock().unwrap().recv().unwrap();
        }
        let fix = "sed -i 's/return include$/return bool(include)/' pathspec/pathspec.py";
        if request.turn() == 0 { Answer::bash(fix) } else { Answer::text("Done.") }
    });
    let mut eval = Eval::with(daemon.cordon(), [example]).model(&model);
    let child = eval.spawn();
    is_asked.wait();
    daemon.kill();
    daemon.restart();
    restarted.send(()).unwrap();
    assert!(child.wait_with_output().unwrap().status.success());
    eval.run().resolving(1);
}

#[test]
fn a_changed_configuration_is_refused_by_name() {
    let eval = Eval::new([&*TINY]).script(SOLVE).run().resolving(1).eval;
    let same = "eval tasks.jsonl --out run --agent script:agent.sh";
    assert_eq!(
        eval.report(&format!("{same} -j 1 --retries 0 --run-timeout 1h")).summary.resolved,
        1
    );
    for (option, change) in [
        ("-k 2", "attempts was 1, and is now 2"),
        ("--baseline", "sealed was true"),
        ("--policy denylist", "tasks[tiny].agent_policy"),
        ("--timeout 5", "timeout_secs was 3600, and is now 5"),
    ] {
        let refusal = eval.refusal(&format!("{same} {option}"));
        assert!(refusal.contains(change), "{refusal}");
    }
    let eval = eval.file("tasks.jsonl", with(&TINY, "problem_statement", "Other.").to_string());
    assert!(eval.refusal(same).contains("tasks[tiny].digest"));
    assert!(eval.file("agent.sh", "true").refusal(same).contains("agent_digest"));
}

#[test]
fn an_error_is_tried_again_and_kept_and_a_wrong_answer_is_not() {
    let model = solver(|count| match count {
        1 => Some(Answer::error(400, "Unlucky.")),
        2 => Some(Answer::text("No idea.")),
        _ => None,
    });
    let run = Eval::new([&*TINY]).model(&model).run().resolving(0).eval.run().resolving(0);
    assert_eq!((model.requests().len(), &run.only().result.retried), (3, &vec![Status::Provider]));
    assert!(artifact(run.only(), "errors/1/trajectory.json").contains(SOLVE));
    assert!(artifact(run.only(), "errors/1/result.json").contains("Unlucky."));
}

#[test]
fn a_bad_key_stops_the_run_at_once() {
    let model = ScriptedModel::answering(|_, request| match request.header("authorization") {
        Some("Bearer good") => Answer::text("Done."),
        _ => Answer::error(401, "Wrong key."),
    });
    let mut run = Eval::new([&*TINY]).model(&model).args(["-k", "5", "-j", "2"]).run();
    assert!(model.requests().len() <= 2 && run.report.summary.unfinished >= 3, "{}", run.report);
    assert!(run.progress.contains("Wrong key.; check OPENAI_API_KEY. Once"), "{}", run.progress);
    run.eval.command.env("OPENAI_API_KEY", "good");
    run.eval.run().resolving(0);
}

#[test]
fn a_run_that_only_fails_stops() {
    let model = ScriptedModel::start([Answer::error(400, "Unknown parameter.")]);
    let run = Eval::new([&*TINY]).model(&model).args(["-k=50", "-j=1", "--retries=0"]).run();
    assert_eq!((model.requests().len(), run.report.summary.unfinished), (10, 40));
}

#[test]
fn a_runs_cap_holds_across_starts_and_scores_nobody_down() {
    let model = solver(|_| None);
    let eval = Eval::new([&*TINY]);
    // Each reply costs a cent.
    let start = |cap| {
        let options = "--out run -k 3 -j 1 --price input=100,output=0 --model m --base-url";
        let summary =
            eval.report(&format!("eval tasks.jsonl {options} {} {cap}", model.base_url())).summary;
        (summary.resolved, summary.unfinished, model.requests().len())
    };
    assert_eq!(start("--run-max-cost 0.025"), (1, 2, 3));
    assert_eq!(start("--run-max-cost 0.025"), (1, 2, 3));
    assert_eq!(start("--run-max-steps 5"), (2, 1, 5));
    assert_eq!(start("--run-max-tokens 1M"), (3, 0, 7));
    let spent = fs::read_to_string(eval.path("run/spent.json")).unwrap();
    assert!(spent.contains(r#""dollars": 0.07"#), "{spent}");
}

#[test]
fn a_run_ends_at_its_time_limit() {
    let run = Eval::new([&*TINY]).script("sleep 600").args(["--run-timeout", "1"]).run();
    assert!(run.progress.contains("the run has reached its time limit"), "{}", run.progress);
    assert_eq!(run.report.summary.unfinished, 1);
}
