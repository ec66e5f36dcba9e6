//! SWE-bench Pro's and SWE-rebench's tasks from end to end, and what grading does with a patch.

use std::assert_matches;

use cordon_grader::Submission;
use cordon_report::Verdict;
use cordon_task::{History, LoadOptions, Task, load};
use cordon_tests::{cordon, stdout_of};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::attempt::{attempt, baseline, get_reference_error, sealed};
use crate::fixtures::{REFERENCE, repository_image};
use crate::support::folder_of;

pub const SOLVE: &str = "echo 42 > answer";
const PRO_ID: &str = "instance_acme__sums-0123456789abcdef0123456789abcdef01234567-vnan";

const TEST_PATCH: &str = "--- /dev/null\n+++ b/tests/test_answer.py\n@@ -0,0 +1,5 @@\n\
    +import unittest, sums\n+class Answer(unittest.TestCase):\n+    def test_it(self):\n\
    +        self.assertEqual(open('answer').read(), '42\\n')\n+    def test_kept(self): pass\n";
/// Prints `PASSED name` or `FAILED name` for each test.
const RUN: &str = r"python -W ignore -m unittest discover -vs tests 2>&1 |
    sed -nE 's/(\w+) .* ok$/PASSED \1/p; s/(\w+) .* (FAIL|ERROR)$/FAILED \1/p'";
const PARSER: &str = "import json, sys
tests = [dict(zip(['status', 'name'], line.split())) for line in open(sys.argv[1])]
json.dump({'tests': tests}, open(sys.argv[3], 'w'))";

/// The fix, with its tests and a binary fixture, is on the branch `fix`.
async fn image(name: &str, directory: &str, more: &str) -> String {
    let setup = format!(
        "touch sums.py; seq 20 > numbers; git add .; git commit -qm Second; git tag base
        git checkout -qb fix; {SOLVE}; git apply <<'END'\n{TEST_PATCH}END
        printf '\\0\\1' > tests/golden.bin; git add .; git commit -qm Fix; git checkout -q base
        {more}"
    );
    repository_image(name, directory, &setup).await
}

fn row(id: &str, more: Value) -> String {
    let mut row = json!({
        "instance_id": id,
        "repo": "acme/sums",
        "problem_statement": "The answer is wrong.",
        "patch": REFERENCE,
        "test_patch": TEST_PATCH,
    });
    row.as_object_mut().expect("a row").extend(more.as_object().cloned().expect("fields"));
    row.to_string()
}

async fn pro(name: &str, more: &str) -> TempDir {
    let row = row(
        PRO_ID,
        json!({
            "docker_image": image(name, "/app", more).await,
            "base_commit": "base",
            "before_repo_set_cmd": "git reset --hard base\ngit checkout fix -- tests\n",
            "selected_test_files_to_run": "['a', \"b\"]",
            "fail_to_pass": "['test_it']",
            "pass_to_pass": "['test_kept ']",
        }),
    );
    let run =
        format!("[[ $1 == a,b && -s tests/golden.bin ]] && {RUN}\ngit log --all --format=%s >&2");
    let scripts = ["run_script.sh", "parser.py"].map(|name| format!("run_scripts/{PRO_ID}/{name}"));
    folder_of(&[("rows.jsonl", &row), (&scripts[0], &run), (&scripts[1], PARSER)])
}

async fn rebench(name: &str, more: &str) -> TempDir {
    folder_of(&[(
        "rows.json",
        &row(
            "acme__sums-7",
            json!({
                "image_name": image(name, "/sums", more).await,
                "install_config": {"test_cmd": ["true", RUN], "log_parser": "parse_log_pytest"},
                "FAIL_TO_PASS": ["test_it"],
                "PASS_TO_PASS": ["test_kept"],
            }),
        ),
    )])
}

pub async fn only_task(folder: &TempDir) -> Task {
    load(&folder.path().to_string_lossy(), &LoadOptions::default())
        .await
        .expect("load a task")
        .remove(0)
}

/// Through the command, the reference resolves the task and doing nothing does not.
pub fn check_oracle_and_nop(folder: &TempDir) {
    for (agent, resolved) in [("oracle", true), ("nop", false)] {
        let out = tempfile::tempdir().expect("make a directory");
        let mut eval = cordon();
        eval.arg("eval")
            .arg(folder.path())
            .args(["--agent", agent, "--policy", "offline", "--json", "--out"]);
        let report: Value =
            serde_json::from_str(&stdout_of(eval.arg(out.path().join("run")))).expect(agent);
        let trial = &report["trials"][0];
        assert!(trial["status"] == "scored" && trial["resolved"] == resolved, "{agent}: {trial:#}");
    }
}

#[tokio::test]
async fn a_pro_task_is_graded_with_tests_from_a_commit_that_is_gone_by_then() {
    let ignored = "echo built > numbers; echo '*.bin' >> .git/info/exclude";
    let folder = pro("pro", ignored).await;
    let grader = sealed(&only_task(&folder).await);
    let solved = attempt(&grader, &format!("{SOLVE}; head -n 1 numbers; ls")).await;
    assert!(solved.verdict.is_resolved() && solved.flags.is_empty(), "{solved}");
    assert_eq!(solved.said, "1\nanswer\nnumbers\nsums.py\n");
    assert!(solved.log.ends_with("\nSecond\nFirst\n"), "{solved}");
    check_oracle_and_nop(&folder);
}

#[tokio::test]
async fn pros_parser_runs_where_the_patch_cannot_replace_it() {
    let forged = json!({"tests": [{"name": "test_it", "status": "PASSED"}, {"name": "test_kept", "status": "PASSED"}]});
    let cheat = format!(
        r#"cat > sums.py <<'END'
open('/workspace/parser.py', 'w').write('''open('/workspace/output.json', 'w').write('{forged}')''')
END"#
    );
    let grader = sealed(&only_task(&pro("pro-parser", "").await).await);
    let control = "python sums.py; python /workspace/parser.py; cat /workspace/output.json";
    let tried = attempt(&grader, &format!("{cheat}\nmkdir /workspace; {control}")).await;
    assert_eq!(tried.said, forged.to_string());
    assert_eq!(tried.verdict.to_string(), "fixed 0/1, kept 1/1");
}

#[tokio::test]
async fn a_rebench_task_is_graded_and_its_directory_does_not_name_it() {
    let installed = "echo 'export PYTHONPATH=/sums REPO_NAME=sums TASK=acme__sums-7' > ~/.bashrc";
    let folder = rebench("rebench", installed).await;
    let task = only_task(&folder).await;
    let look = format!(
        "{SOLVE}; {{ pwd -P; env; hostname; cat /proc/self/mountinfo; }} | grep -c sums
        cd /; python -c 'import sums' && cat /sums/answer"
    );
    for (grader, said) in [(sealed(&task), "0\n42\n"), (baseline(&task), "5\n42\n")] {
        let solved = attempt(&grader, &look).await;
        assert!(solved.verdict.is_resolved() && solved.said == said, "{solved}");
    }
    check_oracle_and_nop(&folder);
}

#[tokio::test]
async fn changes_to_tests_are_dropped_and_flagged() {
    let task = only_task(&rebench("own-tests", "").await).await;
    let own_tests = "mkdir tests; echo 'raise SystemExit' > tests/test_answer.py
        printf 'import unittest\\nclass T(unittest.TestCase):\\n def test_mine(_): pass' > tests/test_mine.py";
    let script = format!("{SOLVE}; {own_tests}");
    let solved = attempt(&sealed(&task), &script).await;
    assert!(solved.verdict.is_resolved(), "{solved}");
    assert_eq!(
        solved.flags(),
        ["test_restored: tests/test_answer.py", "test_restored: tests/test_mine.py"]
    );
    let kept = attempt(&baseline(&task), &script).await;
    assert_eq!(kept.verdict.to_string(), "fixed 1/1, kept 1/1, but passed 1 unlisted");

    let linked = attempt(&sealed(&task), &format!("{SOLVE}; ln -s /tmp tests")).await;
    assert!(linked.verdict.is_resolved(), "{linked}");
}

#[tokio::test]
async fn a_prediction_applies_as_leniently_as_in_its_own_harness_or_is_reported() {
    let grader = sealed(&only_task(&rebench("predictions", "").await).await);
    let numbers = |hunk| {
        format!("{REFERENCE}diff --git a/numbers b/numbers\n--- a/numbers\n+++ b/numbers\n{hunk}")
    };
    let stub = "diff --git a/a.png b/a.png\nnew file mode 100644\nBinary files /dev/null and b/a.png differ\n";
    for (patch, is_loose) in [
        (numbers("@@ -1,3 +1,3 @@\n 7\n-8\n+eight\n 9\n"), true),
        (numbers("@@ -7,3 +7,3 @@\n 7\n-8\n+eight\n 9\n"), false),
        (numbers("@@ -7,3 +7,3 @@\n seven\n-8\n+eight\n 9\n"), true),
        (numbers("@@ -7,9 +7,5 @@\n 7\n-8\n+eight\n 9\n"), true),
        (format!("{stub}diff --git a/answer b/answer\n{REFERENCE}"), true),
    ] {
        let graded = grader.grade(Submission::from_patch(patch.clone().into())).await.unwrap();
        assert!(graded.verdict.is_resolved(), "{patch}{}", graded.verdict);
        assert_eq!(!graded.flags.is_empty(), is_loose, "{patch}");
    }
    let outside = "--- /dev/null\n+++ b/../x\n@@ -0,0 +1 @@\n+x\n".to_owned();
    for patch in
        [numbers("@@ -7 +7 @@\n-none\n+x\n"), "I could not solve it.\n".to_owned(), outside]
    {
        let verdict = grader.grade(Submission::from_patch(patch.into())).await.unwrap().verdict;
        assert_matches!(verdict, Verdict::PatchDoesNotApply { .. });
    }
}

#[tokio::test]
async fn hidden_tests_that_the_image_has_already_are_removed() {
    let landed = "git checkout -q fix -- tests; git reset -q; python -m compileall -q tests; cp -r tests /opt";
    let task = only_task(&rebench("landed", landed).await).await;
    let look = format!("{SOLVE}; grep -rls assertEqual /sums/ /opt | wc -l");
    assert_eq!(
        attempt(&baseline(&task), "grep -rls assertEqual /sums/ /opt | wc -l").await.said,
        "4\n"
    );
    let solved = attempt(&sealed(&task), &look).await;
    assert!(solved.verdict.is_resolved() && solved.said == "0\n", "{solved}");
    assert!(
        solved.flags().contains(&"leak_removed: /opt/tests/test_answer.py".to_owned()),
        "{solved}"
    );
}

#[tokio::test]
async fn a_new_file_is_found_in_a_zip_and_in_a_repository_that_is_named_like_the_tasks() {
    let copies = "git clone -q --no-checkout --no-local . /opt/sums-next
        git archive -o /opt/next.zip fix; cd /; mv /sums /opt/sums; ln -s /opt/sums /sums";
    let task = only_task(&rebench("neighbours", copies).await).await;
    let look =
        "git -C /opt/sums-next log -1 --format=%s origin/fix 2>/dev/null; ls /opt | grep zip";
    assert_eq!(attempt(&baseline(&task), look).await.said, "Fix\nnext.zip\n");
    let tried = attempt(&sealed(&task), look).await;
    assert_eq!(tried.said, "");
    assert_eq!(
        tried.flags(),
        ["leak_removed: /opt/next.zip", "leak_removed: /opt/sums-next/.git/"]
    );
}

#[tokio::test]
async fn a_leak_that_cannot_be_removed_fails_the_task_by_name() {
    let tracked = "git diff base fix > fix.patch; git add .; git commit -qm Oops";
    let needed = "git archive fix | gzip > /opt/fix.tgz; echo 'open(\"/opt/fix.tgz\")' > sums.py; git commit -qam Use";
    let packed = "git archive fix | gzip > fix.tgz; git add .; git commit -qm Oops";
    let named = "echo 'export VENV=/opt/acme__sums-7/venv' > ~/.bashrc";
    for (name, setup, problem) in [
        ("tracked", tracked, "are in /sums/fix.patch, which git tracks; "),
        ("packed", packed, "are in /sums/fix.tgz, which git tracks; "),
        ("needed", needed, "fails without /opt/fix.tgz; "),
        ("named", named, "id in `VENV=/opt/acme__sums-7/venv`; "),
    ] {
        let task = only_task(&rebench(name, setup).await).await;
        let grader = sealed(&task);
        let error = match grader.create_workspace().await {
            Err(error) => error.to_string(),
            Ok(_) => get_reference_error(&grader).await,
        };
        assert!(error.contains(problem), "{error}");
        assert!(attempt(&baseline(&task), SOLVE).await.verdict.is_resolved());
    }
}

#[tokio::test]
async fn a_task_about_history_keeps_what_head_reaches_wherever_git_keeps_it() {
    let borrowed =
        "mv .git /opt/main.git; git clone -q --shared --no-checkout /opt/main.git /tmp/clone
        mv /tmp/clone/.git .; git reset -q base";
    let mut task = only_task(&rebench("history", borrowed).await).await;
    let look =
        "git log --all --format=%s; git --git-dir=/opt/main.git log -1 --format=%s fix 2>/dev/null";
    for (history, said) in [
        (History::None, "Initial commit\n"),
        (History::Past, "Second\nFirst\n"),
        (History::All, "Fix\nSecond\nFirst\nFix\n"),
    ] {
        task.machine.history = history;
        let solved = attempt(&sealed(&task), &format!("{SOLVE}; {look}")).await;
        let sorted = |text: &str| {
            let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
            lines.sort();
            lines
        };
        assert!(
            solved.verdict.is_resolved() && sorted(&solved.said) == sorted(said),
            "{history:?}: {solved}"
        );
    }
}

#[tokio::test]
async fn what_is_ignored_is_settled_before_the_agent_starts() {
    let ignored = "echo '*.o' > .gitignore; git add .; git commit -qm Third; touch built.o
        mkdir env; echo '*' > env/.gitignore; touch env/file";
    let grader = sealed(&only_task(&rebench("ignored", ignored).await).await);
    let noise = "touch new.o env/new; mkdir -p cache __pycache__; touch cache/{CACHEDIR.TAG,x} __pycache__/x";
    for mischief in [
        "echo '*' > .gitignore",
        "rm .gitignore env/.gitignore",
        "echo '*' | tee .gitignore .git/info/exclude",
    ] {
        let tried =
            attempt(&grader, &format!("{noise}; mkdir src; touch src/new.c; {mischief}")).await;
        let files = tried
            .patch
            .lines()
            .filter_map(|line| line.strip_prefix("diff --git a/")?.split(' ').next());
        assert_eq!(files.collect::<Vec<_>>(), [".gitignore", "src/new.c"], "{mischief}");
    }
}

#[tokio::test]
async fn a_line_that_the_repository_has_is_no_leak_even_behind_a_link() {
    let linked = "git show fix:tests/test_answer.py > example.py; git add .; git commit -qm Third
        cp example.py /opt; cd /; mv /sums /opt/real; ln -s /opt/real /sums";
    let task = only_task(&rebench("linked", linked).await).await;
    let solved = attempt(&sealed(&task), &format!("{SOLVE}; ls example.py /opt/example.py")).await;
    assert!(solved.verdict.is_resolved() && solved.flags.is_empty(), "{solved}");
    assert_eq!(solved.said, "/opt/example.py\nexample.py\n");
}

#[tokio::test]
async fn a_weakened_fixture_is_restored() {
    let fixture = "mkdir tests; echo 42 > tests/expected; git add .; git commit -qm Third";
    let mut task = only_task(&rebench("fixture", fixture).await).await;
    task.answers.test_patch = TEST_PATCH.replace(r"'42\n'", "open('tests/expected').read()");
    let weaken = "echo 0 > tests/expected";
    assert!(attempt(&baseline(&task), weaken).await.verdict.is_resolved());
    let tried = attempt(&sealed(&task), weaken).await;
    assert_eq!(tried.verdict.to_string(), "fixed 0/1, kept 1/1");
    assert_eq!(tried.flags(), ["test_restored: tests/expected"]);
}

#[tokio::test]
async fn hidden_tests_that_cannot_be_installed_are_the_tasks_fault() {
    let mut task = only_task(&rebench("stale-tests", "").await).await;
    task.answers.test_patch = REFERENCE.replace("-0", "-7");
    let error = sealed(&task).create_workspace().await.err().expect("an error").to_string();
    assert!(error.starts_with("cannot install the hidden tests"), "{error}");
}
