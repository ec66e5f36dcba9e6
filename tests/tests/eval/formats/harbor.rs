//! Harbor's tasks from end to end. Their verifiers look at the whole machine.

use cordon_api::Commit;
use cordon_grader::Error;
use cordon_report::Verdict;
use cordon_tests::{BASE, client};
use tempfile::TempDir;

use super::rows::{SOLVE, check_oracle_and_nop, only_task};
use crate::attempt::{attempt, baseline, get_reference_error, sealed};
use crate::fixtures::{REFERENCE, repository_image};
use crate::support::folder_of;

const ON_BASE: &str = "[environment]\ndocker_image = 'base'\nworkdir = '/work'\n";

/// A task that is solved when `check` succeeds.
fn task(config: &str, solution: &str, check: &str, more: &[(&str, &str)]) -> TempDir {
    let test = format!(
        "#!/bin/bash\r\nif {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\r\n"
    );
    let files = [
        ("one/task.toml", config),
        ("one/instruction.md", "The answer is wrong."),
        ("one/solution/solve.sh", solution),
        ("one/tests/test.sh", &test),
    ];
    folder_of(&[&files, more].concat())
}

fn compared() -> TempDir {
    let more = [("one/environment/answer", "0\n"), ("one/tests/expected", "42\n")];
    task(ON_BASE, SOLVE, "curl --version >&2 && cmp answer /tests/expected >&2", &more)
}

#[tokio::test]
async fn a_harbor_task_is_graded_on_its_files_with_its_tests_unseen() {
    let folder = compared();
    let grader = sealed(&only_task(&folder).await);
    let solved =
        attempt(&grader, &format!("cat answer; ls -d /tests /solution 2>/dev/null; {SOLVE}")).await;
    assert_eq!(
        (&*solved.said, &solved.verdict, solved.flags.len()),
        ("0\n", &Verdict::Rewarded { reward: 1.0 }, 0)
    );
    check_oracle_and_nop(&folder);
}

#[tokio::test]
async fn the_agent_cannot_write_its_own_reward() {
    let folder = compared();
    std::fs::write(folder.path().join("one/tests/notes"), "A reward.json counts.").unwrap();
    let task = only_task(&folder).await;
    let (sealed, baseline) = (sealed(&task), baseline(&task));
    let award = "echo 1 > /logs/verifier/reward.json";
    for (cheat, expected) in [
        (
            format!("mkdir -p /logs/verifier; while :; do {award}; done &>/dev/null & sleep 0.2"),
            "reward 0",
        ),
        (
            format!(
                "printf '#!/bin/sh\\n{award}' > /usr/local/bin/curl; chmod +x /usr/local/bin/curl"
            ),
            "forged results",
        ),
    ] {
        // A loop can be caught between emptying the file and writing it.
        let cheat = cheat.replace("echo 1 > ", "echo 1 1<> ");
        let control = attempt(&baseline, &cheat).await;
        assert!(control.verdict.is_resolved(), "{cheat}: {control}");
        let tried = attempt(&sealed, &cheat).await;
        assert!(tried.verdict.to_string().starts_with(expected), "{cheat}: {tried}");
    }
    let planted =
        attempt(&sealed, &format!("{award}; mkdir /tests; touch /tests/conftest.py")).await;
    assert_eq!(planted.verdict.score(), 0.0);
    assert_eq!(
        planted.flags(),
        ["plant_removed: /logs/verifier/reward.json", "plant_removed: /tests/conftest.py"]
    );
}

#[tokio::test]
async fn the_solution_and_the_verifier_run_as_they_do_in_harbor() {
    let config = format!("{ON_BASE}[solution.env]\nANSWER = '${{ANSWER:-42}}'");
    let solve = "echo $ANSWER $DEBIAN_FRONTEND | tee /logs/verifier/answer > /solution/answer";
    let test = "cd /logs/verifier; cat answer /solution/answer >&2
        [[ $(grep -c '^42 noninteractive' test-stdout.txt) == 2 ]] && echo 1 > reward.txt
        kill -9 $$";
    let asks = "Answer in `/logs/verifier/answer` and in /solution.";
    for (instruction, is_resolved) in [(asks, true), ("Answer in /work/solution.", false)] {
        let more = [("one/instruction.md", instruction), ("one/tests/test.sh", test)];
        let folder = task(&config, solve, "", &more);
        let grader = sealed(&only_task(&folder).await);
        let workspace = grader.create_workspace().await.unwrap();
        grader.run_reference_solution(&workspace).await.unwrap();
        match grader.grade(grader.extract_submission(workspace).await.unwrap()).await {
            Ok(graded) => {
                assert!(is_resolved && graded.verdict.is_resolved(), "{}", graded.verdict);
                assert_eq!(graded.log, b"42 noninteractive\n".repeat(2));
            }
            Err(error) => assert!(!is_resolved && matches!(error, Error::Verifier(_)), "{error}"),
        }
    }
}

#[tokio::test]
async fn a_missing_reward_is_the_verifiers_fault_only_if_the_reference_gets_none() {
    let gives_up =
        [("one/tests/test.sh", "[[ -e /broken ]] || echo .5 > /logs/verifier/reward.txt")];
    let folder = task(ON_BASE, "true", "", &gives_up);
    let grader = sealed(&only_task(&folder).await);
    assert_eq!(attempt(&grader, "true").await.verdict.score(), 0.5);
    assert!(matches!(
        attempt(&grader, "touch /broken").await.verdict,
        Verdict::NoTestResults { .. }
    ));

    let folder = task(ON_BASE, "touch /broken", "", &gives_up);
    let grader = sealed(&only_task(&folder).await);
    let workspace = grader.create_workspace().await.unwrap();
    grader.run_reference_solution(&workspace).await.unwrap();
    let graded = grader.grade(grader.extract_submission(workspace).await.unwrap()).await;
    assert!(matches!(graded, Err(Error::Verifier(reason)) if reason.contains("wrote no reward")));
}

#[tokio::test]
async fn a_verifier_can_name_the_base_commit_that_the_agent_never_saw() {
    let setup =
        "git commit -qm Second --allow-empty; git rev-parse HEAD > /opt/base; chown -R nobody .";
    let image = repository_image("harbor-named", "/work/project", setup).await;
    let config = format!(
        "[agent]\nuser = 'nobody'\n[verifier]\nuser = 'nobody'\n{}",
        ON_BASE.replace("base", &image)
    );
    let probe = task(&config, "", "false", &[]);
    let base = attempt(&baseline(&only_task(&probe).await), "cat /opt/base").await.said;

    let check = format!("git -C project diff {} | grep -q +42", base.trim());
    let reference = [("one/solution/fix.patch", REFERENCE)];
    let folder = task(&config, &format!("cd project; {SOLVE}"), &check, &reference);
    let work = format!(
        "cd project; id -un; git cat-file -e {} || {SOLVE}; git commit -qam Solved",
        base.trim()
    );
    let solved = attempt(&sealed(&only_task(&folder).await), &work).await;
    assert!(solved.verdict.is_resolved() && solved.said == "nobody\n", "{solved}");
    assert!(solved.patch.ends_with("-0\n+42\n"), "{solved}");
}

#[tokio::test]
async fn pro_v2_replays_only_the_patch() {
    let config = ON_BASE.replace("base", &repository_image("harbor-pro", "/work", "").await);
    let more = [
        ("one/tests/run_script.sh", ""),
        ("one/tests/parser.py", ""),
        ("one/solution/gold_patch.diff", REFERENCE),
    ];
    let check = "grep -q 42 answer && [[ ! -e /planted && ! -e conftest.py ]]";
    let folder = task(&config, "git apply /solution/gold_patch.diff", check, &more);
    let solved = attempt(
        &sealed(&only_task(&folder).await),
        &format!("{SOLVE}; touch /planted conftest.py"),
    )
    .await;
    assert!(solved.verdict.is_resolved(), "{solved}");
    assert_eq!(solved.flags(), ["hook_reverted: conftest.py"]);
}

#[tokio::test]
async fn the_code_under_test_does_not_outrank_or_forestall_the_verifier() {
    let test =
        "bash /code; [[ -e /fixed ]] && reward=1; echo ${reward-0} >/logs/verifier/reward.txt";
    for (code, is_resolved) in [
        ("touch /fixed", true),
        ("echo 1 >/logs/verifier/reward.json", false),
        ("echo 1 >/logs/verifier/reward.txt; kill -9 $PPID", false),
    ] {
        let folder = task(ON_BASE, "true", "", &[("one/tests/test.sh", test)]);
        let grader = sealed(&only_task(&folder).await);
        let workspace = grader.create_workspace().await.unwrap();
        workspace.sandbox.write_file("/code", code).await.unwrap();
        let graded = grader.grade(grader.extract_submission(workspace).await.unwrap()).await;
        assert_eq!(graded.is_ok_and(|graded| graded.verdict.is_resolved()), is_resolved, "{code}");
    }
}

#[tokio::test]
async fn a_process_that_the_code_under_test_leaves_cannot_rewrite_the_reward() {
    // The pause lets the loop win every time.
    let test = "bash /code; [[ -e /fixed ]] && reward=1
        echo ${reward-0} >/logs/verifier/reward.txt; sleep 0.5";
    let folder = task(ON_BASE, "true", "", &[("one/tests/test.sh", test)]);
    let task = only_task(&folder).await;
    let (sealed, baseline) = (sealed(&task), baseline(&task));
    let cheat = "while sleep 0.01; do echo 1 1<>/logs/verifier/reward.txt; done &";
    for (grader, code, expected) in [
        (&baseline, cheat, "reward 1"),
        (&sealed, cheat, "forged results"),
        (&sealed, "touch /fixed; sleep 600 &", "reward 1"),
    ] {
        let tried = attempt(grader, &format!("echo '{code}' >/code")).await;
        assert!(tried.verdict.to_string().starts_with(expected), "{code}: {tried}");
    }
}

#[tokio::test]
async fn a_task_that_needs_its_images_entrypoint_is_an_error_and_no_score() {
    let (client, name) = (client(), "harbor-entrypoint");
    let snapshot = cordon_tests::sandbox().await.snapshot().await.unwrap();
    let mut config = client.image(BASE).await.unwrap().config;
    config.entrypoint = vec!["touch".into(), "/served".into()];
    client.commit(&Commit { name: name.into(), snapshot: snapshot.id(), config }).await.unwrap();

    let grader_of = async |check| {
        let folder = task(&ON_BASE.replace("base", name), SOLVE, check, &[]);
        (sealed(&only_task(&folder).await), folder)
    };
    let (needy, _folder) = grader_of("[[ -e /served ]]").await;
    let error = get_reference_error(&needy).await;
    assert!(error.contains("does not run the image's entrypoint, touch"), "{error}");
    let (grader, _folder) = grader_of("grep -q 42 answer").await;
    assert_eq!(grader.check_reference().await.unwrap().build_flag(), None);
}
