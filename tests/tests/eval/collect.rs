//! SWE-Trail's collector, and the exports for training.

use std::fs;

use cordon_report::{Branching, Reach, Record, Report, Role, Side, TrialRow};
use cordon_tests::stdout_of;
use serde_json::{Value, json};

use crate::fixtures::{SOLVE, TINY, with};
use crate::support::model::{Answer, Request, ScriptedModel};
use crate::support::{Eval, artifact, observations};

pub const START_SERVER: &str = r#"mkfifo /tmp/in /tmp/out
    (while read -r; do echo "count $((++count))"; done) <>/tmp/in 1<>/tmp/out 2>&1 &"#;
pub const ASK_SERVER: &str = "echo >/tmp/in; head -n 1 /tmp/out";
pub const POOR: &str = "echo POOR >answer";
const REASONING: &str = "  Let me think…\r\n\t\"é\" \\ ";

fn reasoned(command: &str) -> Answer {
    let mut answer = Answer::bash(command);
    answer.1["choices"][0]["message"]["reasoning_content"] = json!(REASONING);
    answer.1["choices"][0]["logprobs"] = json!({"content": [{"id": 7, "logprob": -0.5}]});
    answer
}

/// Starts a server and reads the answer. Then it takes `usual`, or when sampled hot one of several.
fn agent(count: usize, request: &Request, [usual, other]: [&str; 2]) -> Answer {
    let respaced = usual.replace(' ', "  ");
    match (request.turn(), request.body["temperature"].is_null()) {
        (0, _) => reasoned(&format!("{START_SERVER}\n{ASK_SERVER}; cat answer")),
        (1, true) => reasoned(usual),
        (1, false) => reasoned([other, &respaced, "if then ("][count % 3]),
        (2 | 3, _) => reasoned(ASK_SERVER),
        _ => Answer::text("Done."),
    }
}

/// Prefers the branch that has `liked` in it.
pub fn collector(request: &Request, pattern: &str, liked: &str) -> Answer {
    let state = |name, command| json!({"name": name, "objective": "CANARY objective", "when": [{"scope": "last", "command": command}]});
    match (request.tool(), request.turn()) {
        ("record", 0) => Answer::bash("echo CANARY >answer; git log --all -p; ls /tests"),
        ("record", _) => {
            let states = [state("read", pattern), state("unseen", "^cargo")];
            Answer::call(
                "record",
                json!({"repeated_failures": ["CANARY record"], "states": states}),
            )
        }
        ("select", _) => Answer::call("select", json!({"reason": "CANARY", "option": 1})),
        _ => {
            let mut options = request.prompts()[0].split("<option").skip(1);
            Answer::call(
                "compare",
                json!({"evidence": "CANARY evidence", "better": options.position(|text| text.contains(liked))}),
            )
        }
    }
}

pub fn cast(actions: [&'static str; 2], liked: &'static str) -> ScriptedModel {
    ScriptedModel::answering(move |count, request| match request.model() {
        "agent" => agent(count, request, actions),
        _ => collector(request, "cat answer", liked),
    })
}

/// A directory with the tiny task, and a mixed history of it in `history`.
pub fn with_history() -> Eval {
    let model = ScriptedModel::answering(|count, request| match request.turn() {
        0 => Answer::bash(&format!(
            "cat answer; echo CANARY history; {}",
            if count == 0 { SOLVE } else { "" }
        )),
        _ => Answer::text("Done."),
    });
    let eval = Eval::new([&*TINY]);
    eval.report(&format!(
        "eval tasks.jsonl --out history -k 2 -j 1 --model m --base-url {}",
        model.base_url()
    ));
    eval
}

fn command(model: &ScriptedModel, options: &str) -> String {
    format!("collect tasks.jsonl --model agent --base-url {} {options}", model.base_url())
}

#[track_caller]
pub fn collect(eval: &Eval, model: &ScriptedModel, options: &str) -> Report {
    eval.report(&command(
        model,
        &format!("--history history --collector-model collector {options}"),
    ))
}

pub fn branching(trial: &TrialRow) -> Branching {
    serde_json::from_str(&artifact(trial, Branching::FILE)).expect("parse the log")
}

fn rows(eval: &Eval, words: &str) -> Vec<Value> {
    stdout_of(&mut eval.beside(words))
        .lines()
        .map(|row| serde_json::from_str(row).expect(row))
        .collect()
}

#[test]
fn a_better_alternative_goes_on_with_its_processes_and_nothing_private_reaches_the_agent() {
    let (eval, model) = (with_history(), cast([POOR, SOLVE], "echo 42"));
    let report = collect(&eval, &model, "--out run");
    let trial = &report.trials[0];
    assert_eq!(
        (trial.result.resolved, trial.result.reach),
        (true, Some(Reach::Switched)),
        "{report}"
    );
    let counts: Vec<_> = observations(trial)
        .iter()
        .filter_map(|seen| seen.strip_prefix("count ")?.chars().next())
        .collect();
    assert_eq!(counts, ['1', '2', '3']);
    let [occasion] = &branching(trial).occasions[..] else { panic!("not one occasion") };
    assert_eq!(
        (occasion.candidates.len(), occasion.alternatives.len(), &*occasion.state),
        (8, 1, "read")
    );

    let agents = model.requests_where(|request| request.model() == "agent");
    assert!(!agents.iter().any(|request| request.mentions("CANARY")));
    assert!(agents.iter().all(|request| request.turn() == 2 || !request.mentions("POOR")));
    assert_eq!(agents.iter().filter(|request| request.body["temperature"] == 1.0).count(), 7);
    let paid = trial.result.usage + trial.result.overhead[&Role::Discarded];
    assert_eq!(paid.replies, agents.len() as u64);
    let compiling = &model.requests_where(|request| request.tool() == "record")[1];
    assert!(
        compiling.mentions("CANARY history")
            && compiling.mentions("is mixed")
            && !compiling.mentions("+42")
    );
    let comparing = &model.requests_where(|request| request.tool() == "compare")[0];
    assert!(comparing.mentions("CANARY record") && comparing.mentions("CANARY objective"));
    let record: Value = serde_json::from_str(&artifact(trial, "../acquisition.json")).unwrap();
    assert_eq!(record["dropped"][0]["name"], "unseen");
    assert_eq!(report.run.tasks[0].agent_policy.as_ref().unwrap().name, "offline");

    let chat = rows(&eval, "export run --format chat").remove(0);
    stdout_of(&mut eval.beside("export run --format atif --out atif"));
    for export in [chat.to_string(), fs::read_to_string(eval.path("atif/tiny.1.1.json")).unwrap()] {
        assert!(export.contains(SOLVE) && !export.contains("CANARY") && !export.contains("POOR"));
    }
    assert_eq!(chat["messages"][4]["reasoning_content"], REASONING);
    assert_eq!(
        json!([chat["token_data"][0]["logprobs"], chat["token_data"][0]["completion_token_ids"]]),
        json!([[-0.5], [7]])
    );
    let pair = rows(&eval, "export run --format preferences").remove(0);
    assert_eq!(pair["prompt"].as_array().unwrap()[..], chat["messages"].as_array().unwrap()[..4]);
    assert!(
        pair["chosen"].to_string().contains(SOLVE) && pair["rejected"].to_string().contains(POOR)
    );
    let analysis = eval.json("report run --analysis --json");
    assert_eq!(
        json!([analysis["funnel"]["switched"], analysis["tokens_outside_rollouts"]]),
        json!([1, 12 * 107])
    );
}

#[test]
fn a_tie_or_any_failure_keeps_the_default() {
    let eval = with_history();
    let failing = |tool: &'static str| {
        ScriptedModel::answering(move |count, request| match request.model() {
            "agent" if tool == "bash" && request.mentions("echo 42") => Answer::error(400, "No."),
            "agent" => agent(count, request, [POOR, SOLVE]),
            _ if request.tool() == tool => Answer::text("I would rather not."),
            _ => collector(request, "cat answer", "echo 42"),
        })
    };
    for (out, model, reach) in [
        ("tie", cast([POOR, SOLVE], "neither"), Reach::Branched),
        ("bash", failing("bash"), Reach::Branched),
        ("compare", failing("compare"), Reach::Branched),
        ("select", failing("select"), Reach::Varied),
        ("record", failing("record"), Reach::Began),
    ] {
        let report = collect(&eval, &model, &format!("--out {out}"));
        let trial = &report.trials[0];
        assert_eq!((trial.result.score, trial.result.reach), (Some(0.0), Some(reach)), "{out}");
        assert!(
            artifact(trial, "patch.diff").contains("+POOR")
                && observations(trial)[3].starts_with("count 3")
        );
    }
    assert_eq!(
        [
            rows(&eval, "export tie --format preferences").len(),
            rows(&eval, "export tie --format preferences --ties").len()
        ],
        [0, 1]
    );
}

#[test]
fn the_comparer_is_asked_the_same_whichever_branch_is_the_default() {
    let eval = with_history();
    let ask = |out: &str, actions, seed: usize| {
        let model = cast(actions, "echo 42");
        let report = collect(&eval, &model, &format!("--out {out}{seed} --seed {seed}"));
        let preferred =
            branching(&report.trials[0]).occasions[0].comparison.as_ref().unwrap().preferred;
        (model.requests_where(|request| request.tool() == "compare").remove(0).body, preferred)
    };
    let questions = [0, 1, 2, 3, 4, 5].map(|seed| {
        let (one, other) = (ask("a", [POOR, SOLVE], seed), ask("b", [SOLVE, POOR], seed));
        assert_eq!(
            (&one.0, one.1, other.1),
            (&other.0, Some(Side::Alternative), Some(Side::Default))
        );
        one.0
    });
    assert!(questions.iter().any(|question| *question != questions[0]), "the seed has no effect");
}

#[test]
fn the_papers_other_conditions_are_options() {
    let (eval, model) = (with_history(), cast([POOR, SOLVE], "echo 42"));
    let asked = |tool: &str| model.requests_where(|request| request.tool() == tool);
    let independent = eval.report(&command(&model, "--out independent --independent"));
    assert_eq!(
        (independent.trials[0].result.reach, model.requests().len()),
        (Some(Reach::Began), 5)
    );

    let blind = eval.report(&command(&model, "--out h0 --no-history --collector-model collector"));
    assert!(blind.trials[0].result.resolved && !asked("record")[0].mentions("CANARY history"));
    assert!(model.requests().iter().any(|request| request.body["temperature"] == 0.7));
    collect(&eval, &model, "--out h1 --history-size 1");
    assert!(asked("record")[2].mentions("is never-solved"));

    let compared = asked("compare").len();
    let random =
        collect(&eval, &model, "--out random --random-trigger --random-choice --seed 1 -k 10 -j 1");
    assert!(random.trials.iter().all(|trial| branching(trial).occasions[0].state == "random"));
    assert!(
        (1..10).contains(&random.summary.resolved) && asked("compare").len() == compared,
        "{random}"
    );

    let best = rows(&eval, "export independent random --format chat --top 1");
    assert_eq!(Vec::from_iter(best.iter().map(|row| &row["resolved"])), [true]);
    assert_eq!(
        rows(&eval, "export random --format chat --verdict unresolved").len(),
        10 - random.summary.resolved
    );
}

#[test]
fn each_round_learns_from_the_last_and_mixed_tasks_get_the_budget() {
    let tasks = format!("{}\n{}", *TINY, with(&TINY, "instance_id", "new"));
    let (eval, model) = (with_history().file("tasks.jsonl", tasks), cast([POOR, SOLVE], "echo 42"));
    let words = command(
        &model,
        "--history history --collector-model c --out run --rounds 2 --budget 2 -j 1",
    );
    stdout_of(&mut eval.beside(&words));
    let second = eval.report("report run/round-2");
    assert_eq!(Vec::from_iter(second.run.tasks.iter().map(|task| task.attempts)), [3, 1]);
    let compiling =
        model.requests_where(|request| request.tool() == "record" && request.turn() == 0);
    assert_eq!(
        Vec::from_iter(compiling.iter().map(|one| one.prompts()[0].matches("<attempt").count())),
        [2, 0, 5, 1]
    );
    let paid = model.requests().len();
    stdout_of(&mut eval.beside(&words));
    assert_eq!(model.requests().len(), paid);
}

#[test]
fn another_harnesss_trajectories_are_a_history_if_their_verdicts_are_known() {
    let (eval, model) = (with_history(), cast([POOR, SOLVE], "echo 42"));
    stdout_of(&mut eval.beside("export history --format atif --out foreign"));
    let messages = [
        json!({"role": "assistant", "content": "Look.\n```bash\ncat answer # MINI\n```"}),
        json!({"role": "user", "content": "0"}),
    ];
    let eval = eval.file("foreign/tiny.traj.json", json!({"messages": messages}).to_string());
    let words = command(&model, "--history foreign --collector-model c --out run");
    assert!(eval.refusal(&words).contains("does not say if tiny was resolved"));
    let eval = eval.file("foreign/report.json", json!({"unresolved_ids": ["tiny"]}).to_string());
    assert_eq!(eval.report(&words).trials[0].result.reach, Some(Reach::Switched));
    let history = model.requests()[0].prompts()[0].to_owned();
    assert!(
        history.matches("<attempt").count() == 3 && history.contains("# MINI\nOutput: 0"),
        "{history}"
    );
}

#[test]
fn a_trajectory_that_saw_the_answer_is_left_out_of_an_export() {
    let fix = "--- a/answer\n+++ b/answer\n@@ -1 +1,2 @@\n-0\n+42\n+return the_whole(fix, at_once=True)\n";
    let setup = format!(
        "git apply <<'END'\n{fix}END\ngit commit -qam Fix; git tag fix; git reset -q --hard HEAD~"
    );
    let task = with(&crate::fixtures::tiny_with("leaky-export", &setup), "patch", fix);
    let task = with(&task, "eval_script", crate::fixtures::eval_script("sed -i 2d answer"));
    let model =
        ScriptedModel::for_each_trial([Answer::bash("git log --all -p"), Answer::text("Done.")]);
    let [sealed, leaky] = [None, Some("--baseline")]
        .map(|option| Eval::new([&task]).model(&model).args(option).run().eval);
    let exported = |eval, audit| rows(eval, &format!("export run --format chat{audit}")).len();
    assert_eq!([exported(&sealed, ""), exported(&sealed, " --audit clean")], [1, 0]);
    assert_eq!([exported(&leaky, ""), exported(&leaky, " --audit any")], [0, 1]);
}
