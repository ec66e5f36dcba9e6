//! Tests of the printed report, its JSON and its CSV, on results that are generated from a seed.

use std::collections::HashMap;
use std::path::PathBuf;

use fastrand::Rng;
use serde_json::json;

use crate::{
    Adjustment, AdjustmentKind, Flag, FlagKind, Kill, Leaderboard, Manifest, Refusal, Report,
    Resource, Status, TrialCount, TrialPhase, TrialResult, TrialRow, Usage,
};

const PHASES: [TrialPhase; 2] = [TrialPhase::Agent, TrialPhase::Tests];
const FLAG_KINDS: [FlagKind; 3] =
    [FlagKind::LeakRemoved, FlagKind::TestRestored, FlagKind::HookReverted];

fn build_result(task: &str, resolved: bool) -> TrialResult {
    let score = Some(resolved.into());
    TrialResult { task: task.to_owned(), resolved, score, ..TrialResult::default() }
}

fn build_refusal(phase: TrialPhase, target: &str) -> Refusal {
    Refusal { phase, target: target.to_owned(), request_count: 1 }
}

/// Builds the report of a run that planned exactly `results`, which are grouped by task.
fn build_report(results: Vec<TrialResult>) -> Report {
    let tasks: Vec<_> = results.chunk_by(|first, second| first.task == second.task).collect();
    let ids: Vec<_> = tasks.iter().map(|trials| trials[0].task.as_str()).collect();
    let mut manifest = Manifest::of_tasks(&ids);
    for (task, trials) in manifest.tasks.iter_mut().zip(tasks) {
        task.attempts = trials.len().try_into().unwrap();
    }
    manifest.attempts = manifest.tasks.iter().map(|task| task.attempts).min().unwrap_or(1);
    let rows = results.into_iter().map(|result| TrialRow { result, dir: PathBuf::new() });
    Report::new("run".into(), manifest, rows.collect(), Usage::NOTHING)
}

fn generate_result(random: &mut Rng, task: &str) -> TrialResult {
    let mut result = build_result(task, random.bool());
    if random.u8(..5) == 0 {
        result = TrialResult { status: Status::Provider, resolved: false, score: None, ..result };
    }
    for _ in 0..random.usize(..4) {
        let phase = PHASES[random.usize(..2)];
        result.flags.push(Flag::new(FLAG_KINDS[random.usize(..3)], "path"));
        result.refusals.push(build_refusal(phase, ["a.test", "b.test"][random.usize(..2)]));
        result.kills.push(Kill { phase, resource: Resource::Memory, kill_count: 2 });
    }
    result
}

fn generate_report(random: &mut Rng) -> Report {
    let mut results = Vec::new();
    for task in 0..random.usize(1..8) {
        for _ in 0..random.usize(1..5) {
            results.push(generate_result(random, &task.to_string()));
        }
    }
    build_report(results)
}

fn build_result_with_every_event(resolved: bool) -> TrialResult {
    let restored = ["a", "b", "c"].map(|path| Flag::new(FlagKind::TestRestored, path));
    let others = [Flag::new(FlagKind::LeakRemoved, "leak"), Flag::new(FlagKind::HookReverted, "h")];
    TrialResult {
        detail: Some("verdict".to_owned()),
        flags: restored.into_iter().chain(others).collect(),
        refusals: PHASES.map(|phase| build_refusal(phase, "a.test")).into(),
        kills: vec![Kill { phase: TrialPhase::Tests, resource: Resource::Memory, kill_count: 2 }],
        adjustments: vec![Adjustment { kind: AdjustmentKind::HostAllowed, detail: "b".into() }],
        ..build_result("task", resolved)
    }
}

fn parse_csv(report: Report) -> Vec<HashMap<String, String>> {
    let bytes = Report::csv(&[report]).unwrap();
    csv::Reader::from_reader(&bytes[..]).deserialize().map(Result::unwrap).collect()
}

#[test]
fn event_counts_of_random_runs_equal_the_number_of_matching_trials() {
    for seed in 0..300 {
        let report = generate_report(&mut Rng::with_seed(seed));
        let events = &report.summary.events;
        let check = |actual: Option<TrialCount>, has_event: &dyn Fn(&TrialResult) -> bool| {
            let matching = || report.results().filter(|result| has_event(result));
            let trials = matching().count();
            let unresolved = matching().filter(|result| result.label() == "unresolved").count();
            let expected = (trials > 0).then_some(TrialCount { trials, unresolved });
            assert_eq!(actual, expected, "seed {seed}");
        };
        for kind in FLAG_KINDS {
            let actual = events.flags.get(json!(kind).as_str().unwrap()).copied();
            check(actual, &|result| result.flags.iter().any(|flag| flag.kind == kind));
        }
        for phase in PHASES {
            let kills = events.kills.get(&phase).map(|kills| kills[&Resource::Memory]);
            check(kills, &|result| result.kills.iter().any(|kill| kill.phase == phase));
            let refusals = events.refusals.get(&phase);
            check(refusals.map(|refusals| refusals.count), &|result| {
                result.refusals.iter().any(|refusal| refusal.phase == phase)
            });
            for name in ["a.test", "b.test"] {
                let mut targets = refusals.iter().flat_map(|refusals| &refusals.targets);
                let actual = targets.find(|target| target.target == name).map(|found| found.count);
                check(actual, &|result| result.refusals.contains(&build_refusal(phase, name)));
            }
        }
    }
}

#[test]
fn resolved_line_of_random_runs_has_the_rate_of_its_own_counts() {
    for seed in 0..300 {
        let report = generate_report(&mut Rng::with_seed(seed));
        let resolved = report.results().filter(|result| result.resolved).count();
        let planned = report.trials.len();
        let percent = resolved as f64 / planned as f64 * 100.0;
        let text = report.summary.to_string();
        let expected = format!("Resolved {resolved} of {planned}: {percent:.1}%");
        assert!(text.starts_with(&expected), "seed {seed}: {text}");
        assert!(!text.contains("Mean score"), "seed {seed}: {text}");
        let pass_at_1 = report.summary.pass_at_k[0].estimate;
        let score = report.summary.standing.score;
        assert!((pass_at_1.low - score.low).abs() < 1e-9, "seed {seed}");
    }
}

#[test]
fn unequal_attempts_give_pass_at_1_a_line_of_its_own() {
    let mut results = vec![build_result("often", true); 3];
    results.push(build_result("once", false));
    let report = build_report(results);
    assert_eq!(
        report.summary.to_string(),
        "Resolved 3 of 4: 75.0%.\n\
         pass@1, with the same weight for each task: 50.0% (95% CI 9.5 to 90.5)."
    );
    assert!(Leaderboard::new(vec![report]).to_string().contains("more than K attempts"));
}

#[test]
fn trial_line_shows_possible_causes_if_unresolved_and_only_suspicious_flags_if_resolved() {
    let report = build_report([false, true].map(build_result_with_every_event).into());
    let text = report.to_string();
    let details: Vec<_> = text.lines().filter_map(|line| line.split_once("verdict; ")).collect();
    assert_eq!(
        details[0].1,
        "hook_reverted: h; tests_killed: memory (2 times); test_restored: a, b (+1 more); \
         tests_refused: a.test; agent_refused: a.test"
    );
    assert_eq!(details[1].1, "hook_reverted: h");
    let expected_table = "
TRIALS  UNRESOLVED  EVENT
     2           1  tests_killed: memory
     2           1  flag: hook_reverted
     2           1  flag: leak_removed
     2           1  flag: test_restored
     2           1  agent_refused: a.test
     2           1  tests_refused: a.test
     2           1  adjustment: host_allowed
";
    assert!(text.contains(expected_table), "{text}");
    let leaderboard = Leaderboard::new(vec![report]).to_string();
    assert!(leaderboard.contains("run       2           1  tests_killed: memory"), "{leaderboard}");
}

#[test]
fn summary_json_has_the_documented_keys_and_is_parsed_back() {
    let summary = build_report(vec![build_result_with_every_event(false)]).summary;
    let value = json!(summary);
    let count = json!({"trials": 1, "unresolved": 1});
    assert_eq!(value["flags"]["test_restored"], count);
    assert_eq!(value["kills"], json!({"tests": {"memory": count}}));
    assert_eq!(value["adjustments"], json!({"host_allowed": count}));
    let target = json!({"target": "a.test", "trials": 1, "unresolved": 1});
    assert_eq!(
        value["refusals"]["tests"],
        json!({"trials": 1, "unresolved": 1, "target_count": 1, "targets": [target]})
    );
    assert_eq!(json!(serde_json::from_value::<crate::Summary>(value.clone()).unwrap()), value);
}

#[test]
fn summary_of_50000_trials_with_distinct_targets_is_short_and_shows_its_one_failure() {
    let results = (0..50_000).map(|index| TrialResult {
        refusals: vec![build_refusal(TrialPhase::Tests, &format!("{index}.test"))],
        ..build_result(&index.to_string(), index != 49_999)
    });
    let summary = build_report(results.collect()).summary;
    let rows = summary.events.build_rows();
    assert_eq!(rows.len(), 11);
    assert_eq!(rows[0], ["50000", "1", "tests_refused: any of 50000 targets, which include"]);
    assert_eq!(rows[1], ["1", "1", "tests_refused: 49999.test"]);
    assert!(json!(summary).to_string().len() < 10_000);
    assert!(summary.to_string().starts_with("Resolved 49999 of 50000: 99.998% "), "{summary}");
}

#[test]
fn csv_has_each_category_of_event_and_possible_causes_only_if_unresolved() {
    let rows = parse_csv(build_report([false, true].map(build_result_with_every_event).into()));
    for row in &rows {
        assert_eq!(row["flags"], "hook_reverted: h; test_restored: a, b, c; leak_removed: leak");
        assert_eq!(row["refusals"], "tests_refused: a.test; agent_refused: a.test");
        assert_eq!(row["kills"], "tests_killed: memory (2 times)");
        assert_eq!(row["adjustments"], "host_allowed: b");
    }
    assert!(rows[0]["possible_causes"].starts_with("hook_reverted: h; tests_killed"));
    assert_eq!(rows[1]["possible_causes"], "");
}

#[test]
fn untrusted_details_are_escaped_and_truncated_in_the_table_and_in_csv() {
    let untrusted = format!("=1+1\x1b[2J\r\n\",{}", "é".repeat(100_000));
    let report = build_report(vec![TrialResult {
        flags: vec![Flag::new(FlagKind::TestsCutOff, &untrusted); 1000],
        refusals: vec![build_refusal(TrialPhase::Tests, &untrusted)],
        ..build_result("=task", false)
    }]);
    let text = report.to_string();
    assert!(text.len() < 2000 && !text.contains(['\x1b', '\r']), "{text}");
    assert!(text.contains("(+998 more)"), "{text}");
    for cell in parse_csv(report)[0].values() {
        assert!(!cell.starts_with('=') && !cell.contains(char::is_control), "{cell}");
        assert!(cell.len() < 32_767);
    }
}

#[test]
fn plan_without_tasks_is_not_described_as_run_outside_cordon() {
    let manifest = Manifest { agent: "nop".to_owned(), ..Manifest::default() };
    assert_eq!(manifest.to_string(), "Agent nop, no runnable task.");
}
