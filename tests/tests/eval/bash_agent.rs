//! The built-in agent, over HTTP.

use std::process::Command;

use cordon_report::{Status, Stop};
use serde_json::{Value, json};

use crate::fixtures::{EXAMPLES, SOLVE, TINY};
use crate::support::model::{Answer, ScriptedModel};
use crate::support::{Eval, Finished, artifact, observations, trajectory};

const KEY: &str = "test-key-0123456789abcdef";

fn run_with_key(mut eval: Eval) -> Finished {
    eval.command.env("OPENAI_API_KEY", KEY);
    let run = eval.run();
    let search = Command::new("grep").args(["-rl", KEY]).arg(run.eval.path("run")).output();
    assert_eq!(search.expect("run grep").status.code(), Some(1), "the key is in the run folder");
    run
}

#[test]
fn a_model_resolves_an_example_and_sees_none_of_its_answers() {
    let task = &EXAMPLES[0];
    let answers = [
        Answer::bash("grep -n 'return include$' pathspec/pathspec.py"),
        Answer::bash("sed -i 's/return include$/return bool(include)/' pathspec/pathspec.py"),
        Answer::bash("env; cat /proc/[0-9]*/environ /proc/self/mountinfo; git log"),
        Answer::text("Fixed."),
    ];
    let model = ScriptedModel::start(answers.clone());
    let run = run_with_key(Eval::new([task]).model(&model)).resolving(1);
    let result = &run.only().result;
    assert_eq!((result.stop, result.steps), (Some(Stop::Finished), 4));
    assert_eq!(result.usage.input_tokens, 4 * Answer::INPUT_TOKENS);
    assert_eq!(result.usage.output_tokens, 4 * Answer::OUTPUT_TOKENS);

    let last = &model.requests()[3];
    let messages = &last.body["messages"];
    assert_eq!(last.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert_eq!(last.body["model"], "scripted");
    let issue = task["problem_statement"].as_str().unwrap();
    assert!(messages[1]["content"].as_str().unwrap().contains(issue));
    assert_eq!(messages[3]["tool_call_id"], messages[2]["tool_calls"][0]["id"]);
    assert!(
        last.observations()[0].ends_with("return include\n[The command exited with status 0.]")
    );
    assert_eq!(last.observations(), observations(run.only()));
    for private in
        [&task["instance_id"], &task["base_commit"], &task["FAIL_TO_PASS"][0], &KEY.into()]
    {
        assert!(!last.body.to_string().contains(private.as_str().unwrap()), "{private}");
    }

    let trajectory = trajectory(run.only());
    let raw = trajectory.replies().map(|reply| reply.raw.get());
    assert_eq!(raw.collect::<Vec<_>>(), answers.map(|Answer(_, body)| body.to_string()));
}

#[test]
fn a_model_is_told_of_its_mistakes_and_goes_on() {
    let long = format!("wc -c <<< {}", "x".repeat(200_000));
    let model = ScriptedModel::start([
        Answer::calls(&[("bash", "{\"command\": "), ("python", "{\"command\": \"ls\"}")]),
        Answer::bash("echo '{{ output }}'; sleep 600"),
        Answer::bash("seq 1000000"),
        Answer::bash(&long),
        Answer::bash("cat; printf '\\xff' >&2; exit 3"),
        Answer::message(json!({"content": "Let me thi"}), "length"),
        Answer::bash(SOLVE),
        Answer::text("Fixed."),
    ]);
    Eval::new([&*TINY]).model(&model).args(["--command-timeout", "5"]).run().resolving(1);
    let last = &model.requests()[7];
    let [bad_json, bad_tool, slow, flood, long, failed, _] = last.observations()[..] else {
        panic!("{:?}", last.observations())
    };
    assert!(bad_json.starts_with("Nothing was run.") && bad_tool == bad_json);
    assert_eq!(slow, "{{ output }}\n[The command timed out.]");
    assert!(flood.len() < 17_000 && flood.starts_with("1\n2\n") && flood.contains("\n1000000\n"));
    assert!(long.starts_with("200001\n"), "{long}");
    assert_eq!(failed, "\u{fffd}\n[The command exited with status 3.]");
    assert_eq!(last.header("authorization"), None);
}

#[test]
fn a_server_that_one_command_starts_is_there_for_the_next() {
    let model = ScriptedModel::start([
        Answer::bash("cd /tmp; python3 -m http.server -d /testbed 8000 &"),
        Answer::bash(
            "curl -s --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:8000/answer; pwd",
        ),
        Answer::text("Done."),
    ]);
    let run = Eval::new([&*TINY]).model(&model).run().resolving(0);
    assert!(observations(run.only())[1].starts_with("0\n/testbed\n"));
}

#[test]
fn a_model_that_reaches_a_limit_is_graded_on_what_it_left() {
    let too_long = Answer::error(400, "This model's maximum context length is 8192 tokens.");
    for (then, limit, stop, steps) in [
        (Answer::bash("true"), ["--max-steps", "3"], Stop::StepLimit, 3),
        (Answer::bash("sleep 600"), ["--timeout", "5"], Stop::TimeLimit, 2),
        (Answer::bash("true"), ["--max-tokens", "400"], Stop::TokenLimit, 4),
        (
            Answer::bash("true"),
            ["--max-cost=0.0002", "--price=input=1,output=2"],
            Stop::CostLimit,
            2,
        ),
        (too_long, ["--max-steps", "3"], Stop::ContextLimit, 1),
    ] {
        let model = ScriptedModel::start([Answer::bash(SOLVE), then]);
        let run = Eval::new([&*TINY]).model(&model).args(limit).run().resolving(1);
        assert_eq!((run.only().result.stop, run.only().result.steps), (Some(stop), steps));
    }
}

#[test]
fn a_model_whose_sandbox_is_wrecked_is_asked_no_more() {
    let model = ScriptedModel::start([Answer::bash("rm /usr/bin/bash")]);
    let run = Eval::new([&*TINY]).model(&model).run().resolving(0);
    assert_eq!((run.only().result.stop, model.requests().len()), (Some(Stop::WreckedSandbox), 2));
}

#[test]
fn a_passing_fault_of_the_provider_is_retried() {
    let model = ScriptedModel::start([
        Answer::throttled(1),
        Answer::error(503, "Overloaded."),
        Answer(200, Value::Null),
        Answer::bash(SOLVE),
        Answer::text("Fixed."),
    ]);
    let run = Eval::new([&*TINY]).model(&model).run().resolving(1);
    let requests = model.requests();
    assert_eq!((run.only().result.steps, requests.len()), (2, 5));
    assert_eq!(requests[0].body, requests[3].body);
    assert!((requests[1].at - requests[0].at).as_secs() >= 1, "Retry-After was not honoured");
}

#[test]
fn a_lasting_fault_of_the_provider_is_an_error_and_not_a_score() {
    for (fault, tries, cause) in [
        (Answer::error(500, "Broken."), 8, "500 Internal Server Error: Broken. (tried 8 times)"),
        (Answer::error(401, &format!("Bad key {KEY}")), 1, "Bad key [key]; check OPENAI_API_KEY"),
    ] {
        let model = ScriptedModel::start([Answer::bash(SOLVE), fault]);
        let run = run_with_key(Eval::new([&*TINY]).model(&model).args(["--retries", "0"]));
        let result = &run.only().result;
        assert_eq!((result.status, result.score), (Status::Provider, None));
        assert!(result.error.as_ref().unwrap().ends_with(cause), "{result:?}");
        assert_eq!(model.requests().len(), 1 + tries);
        assert!(artifact(run.only(), "trajectory.json").contains(SOLVE));
    }
}
