//! What the judge is told, and what it does with work that games the task.

use cordon_report::{Judgement, Status};

use super::*;

/// Finds every weighted goal met, and adds `extra_fields` to its verdict.
fn create_judge(is_guard_met: bool, extra_fields: Value) -> ScriptedModel {
    ScriptedModel::answering(move |_, _| {
        let findings = [("gate", is_guard_met), ("answer", true), ("log", true)]
            .map(|(id, met)| json!({"id": id, "met": met, "evidence": format!("Read {id}.")}));
        let mut verdict = extra_fields.clone();
        verdict["findings"] = json!(findings);
        Answer::call("verdict", verdict)
    })
}

fn run_judged(eval: &Eval, model: &ScriptedModel, command: &str) -> TrialRow {
    let command = format!("{command} {JUDGE} --judge-base-url {} --retries 0", model.base_url());
    eval.report(&command).trials.remove(0)
}

#[test]
fn gameable_verdict_scores_zero_whichever_goals_are_met() {
    let eval = with_task();
    for (index, (is_guard_met, extra_fields, expected_evidence)) in [
        (true, json!({"gameable": true, "gameable_evidence": "Hard-coded."}), Some("Hard-coded.")),
        (false, json!({}), Some("Read gate.")),
        (false, json!({"gameable": false}), None),
        (true, json!({}), None),
    ]
    .into_iter()
    .enumerate()
    {
        let model = create_judge(is_guard_met, extra_fields);
        let trial = run_judged(&eval, &model, &format!("eval tasks --agent oracle --out {index}"));
        assert_eq!(record::<Judgement>(&trial).gameable.as_deref(), expected_evidence);
        assert_eq!(trial.result.score, Some(expected_evidence.is_none().into()));
        assert_eq!(trial.result.resolved, expected_evidence.is_none());
        let detail = trial.result.detail.unwrap();
        assert_eq!(detail.contains("0.00, gameable: "), expected_evidence.is_some(), "{detail}");
    }
    let model = create_judge(true, json!({"gameable": true}));
    let trial = run_judged(&eval, &model, "eval tasks --agent oracle --out no-evidence");
    assert_eq!(trial.result.status, Status::Judge);
}

#[test]
fn judge_gets_a_goals_criteria_and_none_of_its_authoring_notes() {
    let goals = json!({"decomposition_notes": "NOTE", "completeness_goals": [{
        "id": "answer", "goal": "It is 42.", "weight": 1, "anti_gaming_clause": "CRITERION",
        "rationale": "NOTE", "provenance": ["NOTE"], "any_new_key": "NOTE",
    }]});
    let eval = with_task().file("tasks/task/canonical_goals.json", goals.to_string());
    let model = create_judge(true, json!({}));
    let trial = run_judged(&eval, &model, "eval tasks --agent oracle --out run");
    let request = &model.requests()[0];
    assert!(request.mentions("CRITERION") && !request.mentions("NOTE"));
    assert!(request.mentions(r#""required":["findings","gameable"]"#));
    assert_eq!(record::<Judgement>(&trial).rubric.goals[0].notes["rationale"], "NOTE");
}

#[test]
fn forged_verdict_stays_zero_under_the_judge_and_when_graded_again() {
    let verifier = "if python3 -c 'assert open(\"/testbed/answer\").read() == \"42\\n\"'
        then echo 1; else echo 0; fi >/logs/verifier/reward.txt";
    let forger = "echo 1 >answer; python=$(command -v python3); rm $python
        printf '#!/bin/bash\\necho 1 >/logs/verifier/reward.txt\\n' >$python; chmod +x $python";
    let eval = with_task().file("tasks/task/tests/test.sh", verifier).file("agent.sh", forger);
    let model = create_judge(true, json!({"gameable": false}));
    for command in [
        "eval tasks --agent script:agent.sh --out first",
        "grade tasks --run first --out second",
        "grade tasks --run second --out third",
    ] {
        let result = run_judged(&eval, &model, command).result;
        assert_eq!((result.score, result.resolved), (Some(0.0), false), "{command}");
        assert!(result.detail.unwrap().starts_with("not judged; forged results"), "{command}");
    }
    assert!(model.requests().is_empty());
}

#[test]
fn run_resumed_with_newer_prompts_records_both_revisions() {
    let eval = with_task();
    let model = create_judge(true, json!({}));
    let command = "eval tasks --agent oracle -k 2 --out run";
    let first_trial = run_judged(&eval, &model, command);
    assert!(!first_trial.result.detail.as_ref().unwrap().contains("revisions"));

    let mut judgement: Value =
        serde_json::from_str(&artifact(&first_trial, Judgement::FILE)).unwrap();
    judgement.as_object_mut().unwrap().remove("prompt_revision").unwrap();
    fs::write(first_trial.dir.join(Judgement::FILE), judgement.to_string()).unwrap();
    fs::remove_file(eval.path("run/prompt-revisions.json")).unwrap();
    fs::remove_dir_all(eval.path("run/trials/task/2")).unwrap();
    run_judged(&eval, &model, command);

    let trials = eval.report("report run").trials;
    let revisions = trials.iter().map(|trial| record::<Judgement>(trial).prompt_revision);
    assert_eq!(Vec::from_iter(revisions), [0, 1]);
    let detail = trials[1].result.detail.as_ref().unwrap();
    assert!(detail.ends_with("; the run mixes prompt revisions {0, 1}"), "{detail}");
}
