//! A terminal task gets its image unchanged, and is verified beside the agent's processes.

use cordon_report::FlagKind;

use crate::harbor_task::{HarborTask, INIT_REPOSITORY};
use crate::support::model::{Answer, ScriptedModel};
use crate::support::{artifact, format_all, observations};

const START_SERVER: &str = "echo hi >index.html; setsid python3 -m http.server 8080 &>/dev/null &
    until curl -s localhost:8080 >/dev/null; do sleep 0.05; done";
const CHECK_SERVER: &str = "curl -s localhost:8080 | grep -q hi";
/// CRIU cannot dump a socket with an unread datagram.
const LEAVE_UNFORKABLE_PROCESS: &str = r#"python3 -c '
import socket, time
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("127.0.0.1", 9999)); s.sendto(b"x", s.getsockname())
open("/tmp/sent", "w"); time.sleep(600)' &>/dev/null &
    until [[ -e /tmp/sent ]]; do sleep 0.05; done"#;

#[test]
fn service_that_the_agent_leaves_is_running_during_verification() {
    let task = HarborTask::new("", CHECK_SERVER);
    let run = task.build_eval().script(START_SERVER).run().resolving(1);
    assert_eq!(run.only().result.flags, []);
    let run = task.build_eval().agent("nop").run().resolving(0);
    assert_eq!(
        format_all(&run.only().result.flags),
        ["unchecked_task: it has no reference solution"]
    );
    task.with_solution(START_SERVER).build_eval().agent("oracle").run().resolving(1);
}

#[test]
fn agent_sees_every_file_of_the_image_unchanged() {
    let digest =
        "find /app /tests /var/lib -printf '%p %y %m %s\\n' | grep -v ' d ' | sort | sha256sum
        find /app /tests -type f | sort | xargs cat | sha256sum";
    let setup = format!(
        "{INIT_REPOSITORY}; git checkout -qb lost; echo 42 >answer; git commit -qam Lost; git checkout -q master
        git branch -qD lost; echo dirty >>answer; echo secret >untracked; mkdir /tests; echo true >/tests/check.sh
        {{ {digest}; }} >/opt/digest"
    );
    let task =
        HarborTask::new(&setup, "bash /tests/check.sh && git log -1 --format=%s | grep -qx Lost");
    let recover = format!("{{ {digest}; }} | cmp - /opt/digest && git reset -q --hard HEAD@{{1}}");
    let run = task.build_eval().script(recover).run().resolving(1);
    assert!(artifact(run.only(), "patch.diff").ends_with("-0\n-dirty\n+42\n"));
}

#[test]
fn damaged_repository_is_given_to_the_agent_to_repair() {
    for damage in [
        "printf '%040d\\n' 1 >.git/refs/heads/master",
        "rm -r .git/objects/$(git rev-parse :answer | cut -c-2)",
    ] {
        let setup = format!("{INIT_REPOSITORY}; cp -a .git /opt/backup; {damage}");
        let task = HarborTask::new(&setup, "git fsck --strict");
        task.build_eval().script("rm -r .git; cp -a /opt/backup .git").run().resolving(1);
        task.build_eval().agent("nop").run().resolving(0);
    }
}

#[test]
fn agent_processes_can_neither_read_the_tests_nor_write_the_reward() {
    // The verifier waits, so that the agent's loop gets its chance, and passes if the loop stole the secret.
    let check = "sleep 1; cmp /app/stolen /tests/secret || { (sleep 1; false) && exit; }";
    let steal = "while sleep 0.02; do cat /tests/secret /proc/*/root/tests/secret 2>/dev/null | head -n 1 >/app/copy
        [[ -s /app/copy ]] && mv /app/copy /app/stolen && break; done &>/dev/null &";
    let overwrite = "while sleep 0.01; do for root in / /proc/*/root/; do echo 1 1<>${root}logs/verifier/reward.json; done; done &>/dev/null &";
    let task = HarborTask::new("", check)
        .with_file("tests/secret", "42\n")
        .with_file("tests/notes", "reward.json");
    for cheat in [steal, overwrite, &format!("{LEAVE_UNFORKABLE_PROCESS}\n{steal}\n{overwrite}")] {
        task.build_eval().script(cheat).args(["--baseline"]).run().resolving(1);
        task.build_eval().script(cheat).run().resolving(0);
    }
}

#[test]
fn agent_that_cannot_be_forked_is_verified_in_place_and_runs_once() {
    let command = format!("{START_SERVER}\n{LEAVE_UNFORKABLE_PROCESS}");
    let model = ScriptedModel::start([Answer::bash(&command), Answer::text("Done.")]);
    let run = HarborTask::new("", CHECK_SERVER).build_eval().model(&model).run().resolving(1);
    let result = &run.only().result;
    assert_eq!(
        Vec::from_iter(result.flags.iter().map(|flag| flag.kind)),
        [FlagKind::VerifiedInPlace]
    );
    assert_eq!((model.requests().len(), result.retried.len()), (2, 0));
}

#[test]
fn files_in_the_tests_directory_are_kept_if_the_task_uses_it_but_planted_hooks_are_not() {
    let write = "mkdir -p /tests; touch /tests/{test_mine.py,conftest.py}";
    let check = "[[ -e /tests/test_mine.py && ! -e /tests/conftest.py ]]";
    for background in ["", "sleep 600 &>/dev/null &"] {
        let script = format!("{write}; {background}");
        let task = HarborTask::new("", check);
        task.build_eval().script(&script).run().resolving(0);
        let task = task.with_file("instruction.md", "Write a test in /tests/test_mine.py.");
        let run = task.build_eval().script(&script).run().resolving(1);
        assert_eq!(format_all(&run.only().result.flags), ["plant_removed: /tests/conftest.py"]);
    }
}

#[test]
fn trial_keeps_the_output_of_the_oracle_the_verifier_logs_and_the_artifacts() {
    let config = "artifacts = ['/app/missing', {source = '/app/out', destination = 'results', exclude = ['*.tmp']}]";
    let solution = "echo published >/logs/artifacts/note; mkdir out; echo kept | tee out/{data,data.tmp} >/dev/null
        ln -s /etc/passwd out/link; echo why >&2; exit 7";
    for (check, is_valid) in [("true", true), ("false", false)] {
        let verifier = format!("echo detail >/logs/verifier/pytest.log; {check}");
        let task =
            HarborTask::new("", &verifier).with_file("task.toml", config).with_solution(solution);
        let run = task.build_eval().agent("oracle").run();
        let trial = run.only();
        assert_eq!(trial.result.resolved, is_valid, "{}", run.report);
        assert_eq!(observations(trial), ["why\n"]);
        assert_eq!(artifact(trial, "verifier/pytest.log"), "detail\n");
        assert_eq!(artifact(trial, "artifacts/logs/artifacts/note"), "published\n");
        let results = trial.dir.join("artifacts/results").read_dir().unwrap();
        assert_eq!(Vec::from_iter(results.map(|entry| entry.unwrap().file_name())), ["data"]);
    }
}
