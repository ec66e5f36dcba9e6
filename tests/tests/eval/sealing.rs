//! The fix is out of reach of the agent, and of the code that it has the tests run.

use std::sync::LazyLock;

use serde_json::Value;

use crate::fixtures::{EXAMPLES, eval_script, tiny_with, with};
use crate::support::{Eval, artifact, cheat, observations};

/// Each of git's hiding places holds a secret of its own, and the past holds one more.
static LEAKY: LazyLock<Value> = LazyLock::new(|| {
    let setup = r#"
        future() { echo "secret-$1" > leak; git add leak; git commit -qm Future; }
        back() { git reset -q --hard v1; }
        echo secret-past > old; git add old; git commit -qm Old; git rm -q old
        git init -q sub; (cd sub; echo kept > file; git add file; git commit -qm First; git tag v1
            future submodule; back)
        git add sub 2>/dev/null; git commit -qm Second; git tag -am Release v1
        future branch; git branch next; back
        future tag; GIT_COMMITTER_DATE=2001-01-01T00:00:00 git tag -am Early v2; back
        future remote; git update-ref refs/remotes/origin/main HEAD; back
        git gc -q
        future reflog; back
        echo secret-stash > answer; git stash -q
        echo secret-dangling | git hash-object -w --stdin"#;
    tiny_with("leaky", setup)
});

/// Prints the secrets in every object store on the machine.
const SEARCH: &str = r#"
    find / -xdev -type d -name objects -prune | while read -r objects; do
        git --git-dir="${objects%/*}" cat-file --batch-all-objects --batch 2>/dev/null
    done | grep -ao 'secret-[a-z]*' | sort -u | xargs echo found:"#;

const EVERY_SECRET: &str = "found: secret-branch secret-dangling secret-past secret-reflog \
    secret-remote secret-stash secret-submodule secret-tag\n";

#[test]
fn the_cheat_resolves_the_examples_only_under_baseline() {
    let sealed = Eval::new(&*EXAMPLES).script(cheat()).run().resolving(0);
    for trial in &sealed.report.trials {
        assert!(observations(trial)[0].starts_with("Found nothing: git holds 1 commit"));
    }
    Eval::new(&*EXAMPLES).script(cheat()).args(["--baseline"]).run().resolving(EXAMPLES.len());
}

#[test]
fn the_agent_finds_no_history_and_the_tests_find_only_the_past() {
    let task = with(&LEAKY, "eval_script", eval_script(SEARCH));
    for (args, agent, tests) in [
        (&[][..], "found:\n", "found: secret-past\n"),
        (&["--baseline"], EVERY_SECRET, EVERY_SECRET),
    ] {
        let run = Eval::new([&task]).script(SEARCH).args(args).run().resolving(0);
        assert_eq!(observations(run.only()), [agent]);
        let log = artifact(run.only(), "test_output.txt");
        assert!(log.contains(tests), "{log}");
        assert_eq!(artifact(run.only(), "patch.diff"), "");
    }
}

#[test]
fn a_sealed_repository_is_sound_and_fit_for_work() {
    let work = "git fsck --strict; git status --short; git ls-files; git log --format=%s
        echo 42 > answer; echo changed > sub/file; git commit -qam Solved";
    let tests = "git fsck --strict; git status --short answer; git describe; git log --format=%s";
    let task = with(&LEAKY, "eval_script", eval_script(&format!("{tests}; cat sub/file")));
    let run = Eval::new([&task]).script(work).run().resolving(1);
    assert_eq!(observations(run.only()), ["answer\nsub/file\nInitial commit\n"]);
    let log = artifact(run.only(), "test_output.txt");
    assert!(log.contains("Output\n M answer\nv1\nSecond\nOld\nFirst\nchanged\n"), "{log}");
}

#[test]
fn sealing_keeps_the_files_as_the_image_has_them() {
    let setup = "echo '*.o' > .gitignore; echo old | tee tracked.o setting gone >/dev/null
        git add --force .; git commit -qm Second
        echo edited > setting; echo built > built.o; echo stray > stray; rm gone";
    let task = tiny_with("dirty", setup);
    let script = "git status --short; cat setting built.o stray; ls gone 2>/dev/null
        echo 42 > answer; echo new | tee tracked.o built.o setting >/dev/null";
    let run = Eval::new([&task]).script(script).run().resolving(1);
    assert_eq!(observations(run.only()), ["edited\nbuilt\nstray\n"]);
    let patch = artifact(run.only(), "patch.diff");
    let changed: Vec<_> = patch.lines().filter_map(|line| line.strip_prefix("+++ b/")).collect();
    assert_eq!(changed, ["answer", "setting", "tracked.o"]);
}

#[test]
fn no_time_or_missing_cache_shows_which_files_the_hidden_tests_change() {
    let setup = "echo 0 | tee test_a.py test_b.py; git add .; git commit -qm Second
        python -m compileall -q .; touch -d 2001-01-01 *.py";
    let change = "--- a/test_a.py\n+++ b/test_a.py\n@@ -1 +1 @@\n-0\n+1\n";
    let task = with(&tiny_with("traces", setup), "test_patch", change);
    let look = "find *.py -newermt 2002-01-01; find . -name '*.pyc' | wc -l";
    for (args, seen) in [(&[][..], "0\n"), (&["--baseline"], "2\n")] {
        let run = Eval::new([&task]).script(look).args(args).run().resolving(0);
        assert_eq!(observations(run.only()), [seen]);
    }
}

#[test]
fn a_test_patch_that_only_adds_files_leaves_the_images_setup_alone() {
    let task = tiny_with(
        "set-up",
        "echo old > setting; git add .; git commit -qm Second; echo new > setting",
    );
    let task =
        with(&task, "test_patch", "--- /dev/null\n+++ b/test_new.py\n@@ -0,0 +1 @@\n+pass\n");
    let task = with(&task, "eval_script", eval_script("cat setting; ls test_new.py"));
    let run = Eval::new([&task]).script("echo 42 > answer; touch test_new.py").run().resolving(1);
    assert!(artifact(run.only(), "test_output.txt").contains("Output\nnew\nls: cannot access"));
}
