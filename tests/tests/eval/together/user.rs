use cordon_report::{Interaction, Leaderboard, Session, Status, Stop};

use super::*;

fn scripted_user(decisions: &'static [(&str, &str)]) -> ScriptedModel {
    cast(|turn| {
        decisions.get(turn).map_or(decide("no-op", ""), |(action, message)| decide(action, message))
    })
}

fn last_prompts(model: &ScriptedModel, of: fn(&Request) -> bool) -> Vec<String> {
    let last = model.requests_where(of).pop().expect("a request");
    last.prompts().into_iter().map(str::to_owned).collect()
}

#[test]
fn the_agent_hears_only_what_the_user_says_and_the_user_sees_each_turns_own_diff() {
    let model = scripted_user(&[
        ("no-op", "unsent"),
        ("redirect", "No, it fails silently, run: echo 43 >answer; rm doomed; sleep 99 &"),
        (
            "question",
            "Hm, run: echo a >':odd name'; echo b >x.log; mkdir v; touch v/{pyvenv.cfg,lib}; git commit -qam It",
        ),
        ("new-requirement", "Now run: mkdir many; for n in {1..300}; do seq 999 >many/$n; done"),
    ]);
    let eval = with_task();
    let report = run(&eval, &model, &format!("--out run {USER}"));
    let heard = last_prompts(&model, |request| request.model() == "agent");
    assert_eq!(
        heard.iter().map(|message| &message[..3]).collect::<Vec<_>>(),
        ["The", "con", "No,", "Hm,", "Now", "con", "con", "con"]
    );
    assert!(
        model
            .requests_where(|request| request.model() == "agent" && request.mentions("ANCHOR"))
            .is_empty()
    );

    let session: Session = record(&report.trials[0]);
    let diffs: Vec<_> = session.turns.iter().map(|turn| turn.diff.as_str()).collect();
    assert!(
        diffs[0].contains("--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-0\n+42\n")
            && diffs[1].is_empty(),
        "{diffs:?}"
    );
    assert!(
        diffs[2].contains("-42\n+43\n") && diffs[2].contains("+++ /dev/null\n@@ -1 +0,0 @@\n-old"),
        "{}",
        diffs[2]
    );
    assert!(
        diffs[3].contains("+++ b/:odd name") && diffs[3].matches("diff --git").count() == 1,
        "{}",
        diffs[3]
    );
    assert!(diffs[4].len() < 21_000 && diffs[4].ends_with("Files written: 300.]"));

    let asked = model.requests_where(|request| request.tool() == "decide");
    assert!(asked[0].mentions("ANCHOR") && asked[0].mentions("send 2 to 5 messages"));
    let checkpoints = asked[7].prompts();
    for part in ["bash: echo 42 >answer", "That is done.", "with a question for you", "+42"] {
        assert!(checkpoints[0].contains(part), "{}", checkpoints[0]);
    }
    assert!(checkpoints[1].contains("No file changed.") && asked[7].mentions("it fails silently"));
    let coverage = Some(0.39);
    assert_eq!(
        report.trials[0].result.interaction,
        Some(Interaction { messages: 3, correction: 1.2, coverage })
    );
}

#[test]
fn a_session_ends_after_15_follow_ups_and_a_turn_that_runs_long_is_resumed_unseen() {
    let model =
        cast(|turn| decide("question", if turn == 0 { "So run: sleep 99" } else { "And?" }));
    let eval = with_task();
    let report = run(&eval, &model, &format!("--out run {USER} --turn-timeout 5"));
    let session: Session = record(&report.trials[0]);
    assert_eq!((session.turns.len(), session.messages().count()), (16, 14));
    assert_eq!(
        (session.turns[1].stop, report.trials[0].result.stop),
        (Stop::TimeLimit, Some(Stop::Finished))
    );
    assert!(
        last_prompts(&model, |request| request.model() == "agent")[2].contains("Pick up where")
    );
}

#[test]
fn a_user_who_fails_is_an_error_and_one_who_is_silent_costs_nothing() {
    let eval = with_task();
    for (out, answer) in [
        ("a", Answer::error(400, "No.")),
        ("b", Answer::text("Looks fine")),
        ("c", decide("redirect", " ")),
    ] {
        let report =
            run(&eval, &cast(move |_| answer.clone()), &format!("--out {out} {USER} --retries 0"));
        assert_eq!(
            (report.trials[0].result.status, report.trials[0].result.score),
            (Status::Provider, None)
        );
    }
    let model = scripted_user(&[]);
    let report = run(&eval, &model, &format!("--out d {USER}"));
    assert_eq!(report.summary.standing.correction.unwrap().mean, 0.0);
    assert_eq!(last_prompts(&model, |request| request.model() == "agent").len(), 4);
    assert!(eval.refusal("eval tasks --out e --model m --simulate-user").contains("--user-model"));
    assert!(
        eval.refusal(&format!("eval tasks --out e --agent nop {USER}")).contains("cannot talk")
    );
}

#[test]
fn several_runs_make_the_papers_table() {
    let eval = with_task();
    let users: [&[_]; 3] = [
        &[("new-requirement", "Now run: touch CHANGES")],
        &[("question", "Hm, really?")],
        &[("redirect", "No, run: echo 1 >answer")],
    ];
    for (out, user) in ["a", "b", "c"].into_iter().zip(users) {
        run(&eval, &scripted_user(user), &format!("--out {out} -k 2 {USER} {JUDGE}"));
    }
    let board: Leaderboard = serde_json::from_value(eval.json("report a b c --json")).unwrap();
    let figures = board.runs.iter().map(|run| &run.summary.standing).map(|row| {
        [
            row.score.rate,
            row.stable_solve_rate.rate,
            row.pass_all.rate,
            row.correction.unwrap().mean,
        ]
    });
    assert_eq!(
        Vec::from_iter(figures),
        [[1.0, 1.0, 1.0, 0.0], [0.85, 1.0, 1.0, 0.2], [0.0, 0.0, 0.0, 1.0]]
    );
    let table = cordon_tests::stdout_of(&mut eval.beside("report a b c"));
    assert!(table.contains("0.850 [") && table.contains("correction over runs: -1.00"), "{table}");
}

#[test]
fn opencode_holds_a_session_that_is_judged_and_reported() {
    let model = cast(|turn| match turn {
        0 => decide("new-requirement", "Now run: touch CHANGES"),
        _ => decide("redirect", "No, run: echo note >CHANGES"),
    });
    // Each of its turns takes two replies.
    let eval = with_task();
    let report =
        run(&eval, &model, &format!("--out run --agent opencode --max-steps 6 {USER} {JUDGE}"));
    let (session, result) = (record::<Session>(&report.trials[0]), &report.trials[0].result);
    assert_eq!(
        session.turns[..3].iter().map(|turn| turn.stop).collect::<Vec<_>>(),
        [Stop::Finished; 3]
    );
    assert!(session.turns[2].diff.contains("+note"), "{:?}", session.turns);
    assert!(model.requests_where(|request| request.model() == "agent")[5].mentions("is wrong"));
    assert_eq!(result.score, Some(1.0));
    assert!(report.to_string().contains("User Correction: 2.00"), "{report}");
}

#[test]
fn user_sees_each_commands_exit_status_and_the_end_of_its_output() {
    let model = scripted_user(&[("check-external", "Now run: seq 1000 3000; exit 3")]);
    run(&with_task(), &model, &format!("--out run {USER}"));
    let checkpoints = last_prompts(&model, |request| request.tool() == "decide");
    let success = "bash: echo 42 >answer\n  [The command exited with status 0.]\n</activity>";
    assert!(checkpoints[0].contains(success), "{}", checkpoints[0]);
    let failure = "  2999\n  3000\n  [The command exited with status 3.]\n</activity>";
    assert!(checkpoints[1].contains(failure), "{}", checkpoints[1]);
    assert!(checkpoints[1].contains("bytes omitted") && !checkpoints[1].contains("2800"));
}

#[test]
#[ignore = "slow; see docs/agents.md"]
fn user_sees_the_exit_status_that_each_external_agent_reports() {
    const COMMAND: &str = "seq 1000 1500; exit 3";
    let submit = Answer::bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT");
    for (agent, api, tool, argument, last_answer) in [
        ("claude-code", "messages", "Bash", "command", Answer::text("Done.")),
        ("codex", "responses", "exec_command", "cmd", Answer::text("Done.")),
        ("mini-swe-agent", "chat", "bash", "command", submit),
    ] {
        let answers = [Answer::call(tool, json!({argument: COMMAND})), last_answer];
        let agent_model = ScriptedModel::start(answers);
        let user_model = scripted_user(&[]);
        let user = format!("{USER} --user-api chat --user-base-url {}", user_model.base_url());
        let options = format!("--out run --agent {agent} --api {api} --max-steps 2 {user}");
        run(&with_task(), &agent_model, &options);
        let checkpoint = &last_prompts(&user_model, |request| request.tool() == "decide")[0];
        assert!(checkpoint.contains("1500"), "{agent}: {checkpoint}");
        assert!(
            checkpoint.contains("[The command exited with status 3.]"),
            "{agent}: {checkpoint}"
        );
    }
}
