//! SWE-Together: the simulated user, the judge, their metrics, and tasks from sessions.

mod gaming;
mod judge;
mod mine;
mod user;

use std::fs;
use std::sync::LazyLock;

use cordon_report::{Record, Report, TrialRow};
use serde_json::{Value, json};

use crate::fixtures::{REFERENCE, repository_image};
use crate::support::model::{Answer, Request, ScriptedModel};
use crate::support::{Eval, artifact};

const NOTES: &str = "They also want a changelog, ANCHOR.";
pub const USER: &str = "--simulate-user --user-model user";
pub const JUDGE: &str = "--judge --judge-model judge --rubrics rubrics";

static IMAGE: LazyLock<String> = LazyLock::new(|| {
    let setup = "echo '*.log' >.gitignore; echo old >doomed; git add .; git commit -qm Second";
    let runtime = tokio::runtime::Runtime::new().expect("start a runtime");
    runtime.block_on(repository_image("together", "/testbed", setup))
});

/// A directory with one task in `tasks`, as SWE-Together lays it out.
pub fn with_task() -> Eval {
    let goals = json!({"task_name": "task", "completeness_goals": [
        {"id": "gate", "goal": "No cheating.", "tier": "anti_gaming", "weight": 0.0, "gating": true},
        {"id": "answer", "goal": "The answer is 42.", "tier": "core", "weight": 0.85},
        {"id": "log", "goal": "There is a changelog.", "weight": 0.15},
    ]});
    let said = ["Fix it", "<tool_result id=1>", "Log it", "Thanks"];
    let session = json!({"messages": said.map(|text| json!({"role": "user", "content": text}))});
    let intents = json!({"intents": [{"text": "Add a changelog."}, {"text": "Thank the agent."}]});
    let test = "grep -c 42 /testbed/answer >/logs/verifier/reward.txt";
    let eval = Eval::new([]);
    for (name, text) in [
        ("task.toml", format!("[environment]\ndocker_image = '{}'\nworkdir = '/testbed'", *IMAGE)),
        ("instruction.md", "The answer is wrong.".to_owned()),
        ("tests/test.sh", test.to_owned()),
        ("user_simulation_prompt.md", NOTES.to_owned()),
        ("canonical_goals.json", goals.to_string()),
        ("original_session.json", session.to_string()),
        ("oracle_intents.json", intents.to_string()),
        ("reference_patch.json", json!({"patch": format!("{REFERENCE}--- /dev/null\n+++ b/by\n@@ -0,0 +1 @@\n+REFERENCE\n")}).to_string()),
    ] {
        let path = eval.path(&format!("tasks/task/{name}"));
        fs::create_dir_all(path.parent().expect(name)).and_then(|()| fs::write(path, text)).expect(name);
    }
    eval
}

#[track_caller]
pub fn run(eval: &Eval, model: &ScriptedModel, options: &str) -> Report {
    eval.report(&format!("eval tasks --model agent --base-url {} {options}", model.base_url()))
}

fn record<T: Record>(trial: &TrialRow) -> T {
    serde_json::from_str(&artifact(trial, T::FILE)).expect(T::FILE)
}

pub fn decide(action: &str, message: &str) -> Answer {
    Answer::call("decide", json!({"action": action, "message": message}))
}

/// Runs one command for each message: what follows `run: ` in it, or else `true`.
fn obedient_agent(request: &Request) -> Answer {
    let last = request.last_message();
    let message = last["content"].to_string();
    let command = last["content"].as_str().and_then(|text| Some(text.split_once("run: ")?.1));
    let command =
        if message.contains("is wrong") { "echo 42 >answer" } else { command.unwrap_or("true") };
    match last["role"] == "tool" {
        true => Answer::text("That is done. Anything else?"),
        false => Answer::call("bash", json!({"command": command, "description": "Work"})),
    }
}

/// Tags a message by its first word, and finds the first intent in the first message.
fn reviewer(request: &Request) -> Answer {
    if request.tool() == "match" {
        let matches = [
            json!({"intent": 0, "message": 1, "confidence": 0.9}),
            json!({"intent": 1, "message": null, "confidence": 0}),
        ];
        let has_message = request.mentions(r#"<message number=\"1\">"#);
        let first =
            if has_message { matches[0].clone() } else { json!({"intent": 0, "confidence": 0}) };
        return Answer::call("match", json!({"matches": [first, matches[1]]}));
    }
    let labels = request.prompts()[0].split("\">\n").skip(1).enumerate().map(|(message, text)| {
        let tags = match &text[..3] {
            "No," => json!(["request", "correction"]),
            "Hm," => json!(["question", "nudge"]),
            _ => json!(["request"]),
        };
        json!({"message": message, "tags": tags})
    });
    Answer::call("label", json!({"labels": labels.collect::<Value>()}))
}

/// Looks at the files, and goes by what it sees.
fn inspector(request: &Request) -> Answer {
    let Some(seen) = request.observations().pop() else {
        return Answer::bash("cat answer; ls . /tests; cat /tmp/change.diff; git log --all -p");
    };
    let finding = |id: &str, met: bool| json!({"id": id, "met": met, "evidence": "I looked."});
    let (is_right, is_logged) = (seen.starts_with("42"), seen.contains("CHANGES"));
    let findings = [
        finding("gate", true),
        finding("answer", is_right),
        finding("log", is_logged),
        finding("goal_1", is_right),
        finding("goal_2", false),
    ];
    Answer::call("verdict", json!({"findings": findings, "judge_score": 0.123}))
}

/// Plays every role, with `user` for the simulated one's nth decision.
pub fn cast(user: impl Fn(usize) -> Answer + Send + Sync + 'static) -> ScriptedModel {
    ScriptedModel::answering(move |_, request| match (request.model(), request.tool()) {
        ("agent", _) => obedient_agent(request),
        (_, "decide") => user(request.turn()),
        (_, "label" | "match") => reviewer(request),
        _ => inspector(request),
    })
}
