use std::process::Command;

use cordon_tests::stdout_of;

use super::*;

const SECRET: &str = "hunter2-7781";
const SAID: [&str; 3] =
    ["The answer is wrong.", "Use DB_PASSWORD=hunter2-7781 if you must.", "No, log it too."];

/// As Claude Code writes it.
fn log(id: &str, said: &[&str], tool: &str, directory: &str) -> String {
    let call = json!({"type": "tool_use", "name": tool, "input": {"file_path": "answer", "content": "42"}});
    let result = json!({"type": "tool_result", "content": format!("connected with {SECRET}")});
    let users = said
        .iter()
        .chain(&["<command-name>/clear</command-name>"])
        .map(|text| ("user", json!(text)));
    let messages = users.chain([("assistant", json!([call])), ("user", json!([result]))]);
    let line = |(role, content)| {
        format!(
            "{}\r\n",
            json!({"type": role, "sessionId": id, "cwd": directory, "message": {"role": role, "content": content}})
        )
    };
    messages.map(line).collect()
}

/// Its first verifier passes whatever the answer is.
fn miner(request: &Request) -> Answer {
    let draft = json!({
        "commit": "HEAD~", "install": "touch /opt/installed", "first_message": 0, "notes": NOTES,
        "intents": [{"text": "Add a changelog."}, {"text": "Thank the agent."}],
    });
    let goal = |tier, weight| json!({"goal": "It works.", "tier": tier, "weight": weight});
    match (request.tool(), request.turn()) {
        ("screen", _) => Answer::call(
            "screen",
            json!({"viable": !request.mentions("deploy it"), "reason": "It deploys."}),
        ),
        ("task", 0) => Answer::bash(
            "cat /tmp/session.json .git/config; rm later; echo 42 >answer; echo true >/tests/check.sh",
        ),
        ("task", 2) => Answer::bash("echo 'ls /opt/installed && grep 42 answer' >/tests/check.sh"),
        ("task", _) => Answer::call("task", draft),
        _ => Answer::call("goals", json!({"goals": [goal("core", 9), goal("polish", 1)]})),
    }
}

#[test]
fn a_session_log_becomes_a_task_that_is_simulated_and_judged() {
    let eval = Eval::new([]);
    let script = format!(
        "mkdir logs; git init -q project; cd project; git remote add origin https://me:{SECRET}@host.invalid/a/b
        for file in answer later; do echo 0 >$file; git add .; git -c user.name=A -c user.email=a@a commit -qm $file; done"
    );
    stdout_of(Command::new("sh").args(["-ec", &script]).current_dir(eval.path("")));
    let good = log("good", &SAID, "Write", "/home/me/project");
    let eval = eval
        .file("logs/a.jsonl", format!("\u{feff}{good}{{\"type\": \"us"))
        .file("logs/b.jsonl", good)
        .file("logs/c.jsonl", log("short", &SAID[..2], "Write", "/project"))
        .file("logs/d.jsonl", log("idle", &SAID, "Read", "/project"))
        .file("logs/e.jsonl", log("lost", &SAID, "Write", "/elsewhere"))
        .file("logs/f.jsonl", log("live", &["Now deploy it."; 3], "Write", "/project"))
        .file("logs/g.json", "Not JSON");
    let model = ScriptedModel::answering(|_, request| miner(request));
    let command = format!(
        "mine logs --out tasks --clone project --image base --policy offline --model m --base-url {}",
        model.base_url()
    );

    stdout_of(&mut eval.beside(&format!("{command} --until screen")));
    assert_eq!(model.requests().len(), 2);
    let funnel = stdout_of(&mut eval.beside(&command));
    for line in [
        "a.jsonl: passed build, as project-",
        "b.jsonl: dropped at filter: a copy",
        "c.jsonl: dropped at filter: fewer than 3 messages",
        "d.jsonl: dropped at filter: no change to code",
        "e.jsonl: dropped at filter: no sign of its repository",
        "f.jsonl: dropped at screen: It deploys.",
        "g.json: expected value at line 1",
        "Passed filter: 2 of 7.\nPassed screen: 1 of 2.\nPassed build: 1 of 1.",
    ] {
        assert!(funnel.contains(line), "{line}\n{funnel}");
    }
    let requests = model.requests();
    assert!(requests.iter().any(|request| request.mentions("passes without the change")));
    assert!(requests.iter().any(|request| request.mentions("connected with [secret]")));
    assert!(!requests.iter().any(|request| request.mentions(SECRET)));
    let search = |text| {
        Command::new("grep").args(["-rq", text]).arg(eval.path("tasks")).status().unwrap().success()
    };
    assert!(search("DB_PASSWORD") && !search(SECRET));
    stdout_of(&mut eval.beside(&command));
    assert_eq!(model.requests().len(), requests.len());

    let model =
        cast(
            |turn| if turn == 0 { decide("redirect", "No, log it.") } else { decide("no-op", "") },
        );
    let result = run(&eval, &model, &format!("--out run {USER} {JUDGE}")).trials.remove(0).result;
    assert_eq!(
        (result.score, result.test_score, result.interaction.unwrap().correction),
        (Some(0.9), Some(1.0), 1.0)
    );
}

#[test]
fn repository_comes_from_an_edited_path_or_the_option_and_never_from_a_comment() {
    let comment = "# See https://github.com/other/library/pull/1";
    let calls = json!([
        {"tool": "Read", "input": {"file_path": "/home/me/app/src/a.py"}, "output": comment},
        {"tool": "Edit", "input": {"file_path": "/home/me/app/src/a.py"}},
    ]);
    let messages = json!([
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "tool_uses": calls},
    ]);
    let eval = Eval::new([]).file("log.json", json!({"messages": messages}).to_string());
    stdout_of(
        &mut eval.bash("for name in app renamed me; do git init -q $name; done; mkdir app/src"),
    );
    let command = "mine log.json --until filter --min-messages 1 --out tasks --json";
    let get_path = |name| json!(eval.path(name).canonicalize().unwrap());
    for (options, expected) in [
        ("", Value::Null),
        (" --clone renamed", Value::Null),
        (" --clone me --clone app", get_path("app")),
        (" --repository renamed", get_path("renamed")),
        (" --repository https://host.invalid/me/app", json!("https://host.invalid/me/app")),
    ] {
        let session = &eval.json(&format!("{command}{options}"))["sessions"][0];
        assert_eq!(session["repository"], expected, "{options}");
        assert_eq!(session["passed"].is_null(), expected.is_null(), "{options}");
    }
    for (repository, cause) in
        [("missing", "has no .git"), ("https://me:token@host.invalid/a/b", "has credentials")]
    {
        let error = eval.refusal(&format!("{command} --repository {repository}"));
        assert!(error.contains(cause), "{error}");
    }
}
