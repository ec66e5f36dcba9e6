//! A prediction that `git diff` printed in the task's own image is applied as its author meant it.

use cordon_api::Command;
use cordon_grader::Submission;
use cordon_tests::client;
use serde_json::Value;

use crate::attempt::sealed;
use crate::fixtures::{SOLVE, eval_script, tiny_with, with};
use crate::formats::only_task;
use crate::support::folder_of;

const DIGEST: &str = "cat numbers setting run.bat | sha256sum";
const SETUP: &str = r"seq 40 >numbers; echo old >setting; printf 'a\r\nb\r\n' >run.bat
    echo '*.bat text eol=crlf' >.gitattributes; git add -A; git commit -qm Second; git tag base";

/// Runs `work` in the task's image. Returns the patch that `print_patch` prints, and the digest of the files.
async fn predict(row: &Value, work: &str, print_patch: &str) -> (Vec<u8>, String) {
    let image = row["image"].as_str().expect("an image");
    let sandbox = client().create(image, &Default::default()).await.expect("create a sandbox");
    let script = format!("set -e; cd /testbed; {SOLVE}; {work}; {print_patch}; {DIGEST} >&2");
    let output =
        sandbox.exec(&Command::new(["bash", "-c", &script])).await.expect("run the script");
    assert!(output.outcome.is_success(), "{}", output.stderr_text());
    let digest = output.stderr_text().lines().last().expect("a digest").to_owned();
    (output.stdout, digest)
}

#[test]
fn prediction_gives_the_files_of_the_sandbox_in_which_it_was_made() {
    let submodule = "git init -q sub; git -C sub commit -q --allow-empty -m First; git add sub 2>/dev/null; git commit -qm Third";
    let edit_line_30 = "sed -i s/^30$/thirty/ numbers";
    let cases = [
        (
            "uncommitted",
            "echo new >setting; echo x >untracked".to_owned(),
            "git add -A",
            "git diff --cached",
        ),
        ("same-file", "sed -i s/^29$/nine/ numbers".to_owned(), edit_line_30, "git diff"),
        (
            "committed",
            "sed -i 's/^3$/3\\nthree/' numbers; git commit -qam Setup".to_owned(),
            edit_line_30,
            "git diff base",
        ),
        (
            "no-index",
            "sed -i 's/^3$/3\\nthree/' numbers; git commit -qam Setup".to_owned(),
            edit_line_30,
            "git diff base | grep -v ^index",
        ),
        (
            "against-head",
            "sed -i 's/^28$/eight/; s/^40$/forty/' numbers".to_owned(),
            edit_line_30,
            "git diff answer; git show HEAD:numbers | sed s/^30$/thirty/ | diff -u --label a/numbers --label b/numbers <(seq 40) - || true",
        ),
        (
            "plain-diff",
            "true".to_owned(),
            "echo x >added; git add -N added; sed -i s/^30$/thirty/ numbers",
            "git diff | grep -vE '^(diff|index|new file)' | sed 's/^ 27$/ other/'",
        ),
        ("crlf", "true".to_owned(), "sed -i s/b/c/ run.bat", "git diff"),
        ("submodule", submodule.to_owned(), "touch sub/note; git -C sub add note", "git diff"),
    ];
    for (name, setup, work, print_patch) in cases {
        let row = tiny_with(&format!("prediction-{name}"), &format!("{SETUP}; {setup}"));
        let row = with(&row, "eval_script", eval_script(DIGEST));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (patch, digest) = predict(&row, work, print_patch).await;
            let grader = sealed(&only_task(&folder_of(&[("rows.json", &row.to_string())])).await);
            let grade = grader.grade(Submission::from_patch(patch)).await.unwrap();
            assert!(grade.verdict.is_resolved(), "{name}: {}", grade.verdict);
            assert!(
                String::from_utf8_lossy(&grade.log).contains(&digest),
                "{name}: {:?}",
                grade.flags
            );
        });
    }
}
