//! The rule that tells repository tasks from terminal tasks, and the sealing of each kind.

use cordon_report::AdjustmentKind;
use serde_json::Value;

use crate::fixtures::REFERENCE;
use crate::harbor_task::{HarborTask, INIT_REPOSITORY};
use crate::support::observations;

/// Adds a commit with the answer, and moves the current branch back. `$later` is that commit.
const COMMIT_FUTURE: &str = "echo 42 >answer; git commit -qam Future; later=$(git rev-parse HEAD); git reset -q --hard HEAD~";
const FIND_ANSWER: &str = "git cat-file --batch-all-objects --batch | grep -ax 42";

/// Returns the kind and the agent's policy that `--dry-run` shows.
fn get_planned_kind(task: &HarborTask, options: &[&str]) -> String {
    let output = task.build_eval().args(["--dry-run", "--json"]).args(options).output();
    let plan: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let planned = &plan["tasks"][0];
    format!("{} {}", planned["kind"], planned["agent_policy"]["name"]).replace('"', "")
}

#[test]
fn task_is_a_repository_task_only_if_its_files_point_to_upstream_code() {
    let embedded_patch = format!("cat >/tmp/fix <<'END'\n{REFERENCE}END\npatch -p1 </tmp/fix");
    let metadata = "[metadata.origin]\nrepo = 'acme/sums'\nbase_commit = 'abc'";
    let row = r#"{"repo": "acme/sums", "base_commit": "abc"}"#;
    for (path, contents, expected) in [
        ("solution/solve.sh", "echo 42 >answer", "terminal denylist"),
        (
            "environment/Dockerfile",
            "FROM base\nRUN git init /a && git clone /a /opt/tool",
            "terminal denylist",
        ),
        ("task.toml", "[metadata]\nrepository = 'acme/sums'", "terminal denylist"),
        ("solution/fix.patch", REFERENCE, "repository sealed"),
        ("solution/solve.sh", &embedded_patch, "repository sealed"),
        ("task.toml", metadata, "repository sealed"),
        ("user_simulation_prompt.md", "The user is terse.", "repository sealed"),
        ("tests/config.json", row, "repository sealed"),
        ("task.toml", "[metadata.cordon]\nkind = 'repository'", "repository sealed"),
    ] {
        let task = HarborTask::new("", "true").with_file(path, contents);
        assert_eq!(get_planned_kind(&task, &[]), expected, "{path}: {contents}");
    }
    let task = HarborTask::new("", "true").with_file("solution/fix.patch", REFERENCE);
    assert_eq!(get_planned_kind(&task, &["--kind", "terminal"]), "terminal denylist");
}

#[test]
fn image_with_upstream_commits_after_head_makes_a_repository_task() {
    let local_remote =
        "git clone -q --bare . /srv/origin.git; git remote add origin /srv/origin.git";
    for (refs, is_upstream) in [
        ("git update-ref refs/remotes/origin/main $later", true),
        (
            "git update-ref refs/remotes/origin/main $later; git commit -q --allow-empty -m Setup",
            true,
        ),
        ("git tag v2 $later", true),
        ("git branch feature $later; git tag v2 $later", false),
        (&format!("{local_remote}; git update-ref refs/remotes/origin/main $later"), false),
    ] {
        let task = HarborTask::new(
            &format!("{INIT_REPOSITORY}; {COMMIT_FUTURE}; {refs}"),
            "grep -q 42 answer",
        );
        let run = task
            .build_eval()
            .script(format!("{FIND_ANSWER} >answer"))
            .run()
            .resolving((!is_upstream).into());
        let mut adjustments = run.only().result.adjustments.iter();
        assert_eq!(
            adjustments.any(|one| one.kind == AdjustmentKind::SealedByImage),
            is_upstream,
            "{refs}"
        );
        let expected = if is_upstream { "repository sealed" } else { "terminal denylist" };
        assert_eq!(get_planned_kind(&task, &[]), expected, "{refs}");
    }
}

#[test]
fn repository_task_without_a_reference_patch_loses_only_its_upstream_commits() {
    let setup = format!(
        "{INIT_REPOSITORY}; git commit -q --allow-empty -m Second; git tag v1; {COMMIT_FUTURE}
        git remote add origin https://host.example/acme/sums
        git update-ref refs/remotes/origin/main $later; git branch main $later; git tag v2 $later
        git checkout -qb work; git commit -q --allow-empty -m Local; git checkout -q master
        echo stashed >answer; git stash -q; echo staged >new; git add new; echo edited >answer"
    );
    let task = HarborTask::new(&setup, "true");
    let inspect = format!(
        "git for-each-ref --format='%(refname:short) %(subject)'; git log --format=%s; git remote
        git status --short; git stash show -p | tail -n 1; git fsck --no-dangling; {FIND_ANSWER}"
    );
    let sealed =
        observations(task.build_eval().script(&inspect).run().resolving(1).only()).remove(0);
    let sealed_lines = Vec::from_iter(sealed.lines().filter(|line| !line.starts_with("stash ")));
    let expected = [
        "master Second",
        "work Local",
        "v1 Second",
        "Second",
        "First",
        "origin",
        " M answer",
        "A  new",
        "+stashed",
    ];
    assert_eq!(sealed_lines, expected);
    let control = task.build_eval().script(FIND_ANSWER).args(["--baseline"]).run().resolving(1);
    assert_eq!(observations(control.only()), ["42\n"]);
}

#[test]
fn patch_inside_the_solution_script_is_sealed_out_of_the_image() {
    let line = "the answer is forty-two, as computed";
    let patch = REFERENCE.replace("+42", &format!("+{line}"));
    let setup = format!(
        "{INIT_REPOSITORY}; git commit -q --allow-empty -m Second; cat >/opt/fix.diff <<'END'\n{patch}END"
    );
    let task = HarborTask::new(&setup, "grep -q forty-two answer")
        .with_solution(&format!("git apply <<'END'\n{patch}END"));
    let cheat = "git rev-list --count HEAD; git apply /opt/fix.diff 2>/dev/null";
    assert_eq!(observations(task.build_eval().script(cheat).run().resolving(0).only()), ["1\n"]);
    task.build_eval().script(cheat).args(["--baseline"]).run().resolving(1);
}

#[test]
fn build_option_replaces_an_image_that_cannot_be_pulled() {
    let config = "[environment]\ndocker_image = 'example/not-here:1'";
    let task = HarborTask::new("touch built", "[[ -e built ]]").with_file("task.toml", config);
    let output = task.build_eval().agent("nop").output();
    assert!(String::from_utf8_lossy(&output.stderr).contains("with --build"), "{output:?}");
    task.build_eval().agent("nop").args(["--build"]).run().resolving(1);
}
