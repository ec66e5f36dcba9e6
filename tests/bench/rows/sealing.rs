//! Sealing a large repository, and following an agent's turns in it.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cordon_api::{Command, SandboxOptions};
use cordon_grader::{Grader, GraderConfig};
use cordon_task::{LoadOptions, Task};
use cordon_tests::{BASE, client, derive_image, sh};
use serde_json::json;
use tokio::runtime::Runtime;

use super::Row;
use crate::Bench;
use crate::race::{Measure, Race, timed};
use crate::runtime::Guest;

pub const ROWS: &[Row] = &[
    Row { name: "seal", is_quick: false, rounds: 3, run: seal },
    Row { name: "turn", is_quick: false, rounds: 20, run: turn },
];

/// 50,000 files of 1 to 7 KB, cut from Python's library, and a later commit.
const REPOSITORY: &str = r#"set -e; git init -q /testbed; cd /testbed
python3 - <<'END'
import pathlib, random
random.seed(1)
text = b"".join(path.read_bytes() for path in sorted(pathlib.Path(random.__file__).parent.rglob("*.py")))
for number in range(50_000):
    path, start = pathlib.Path(f"{number // 1000}/{number // 20}/{number}.py"), random.randrange(len(text) - 7000)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text[start:start + random.randrange(1000, 7000)])
END
git config user.name Bench; git config user.email bench@example.invalid; git config gc.auto 0
git add -A; git commit -qm Base; git apply <<<"$FIX"; git add -A; git commit -qm Fix
git tag future; git reset -q --hard HEAD~; git repack -adq --window=0"#;

const FIX: &str = "--- /dev/null\n+++ b/fix.py\n@@ -0,0 +1 @@\n+print('a line that no file has')\n";
const REBUILD: &str = "git init -q && git add -A &&
    git -c user.name=Bench -c user.email=bench@example.invalid -c gc.auto=0 commit -qm Base";
const COUNT: &str = "cd /testbed; git rev-list --all --count; git ls-files | wc -l";

fn seal(_: &Bench, rounds: usize) -> Result<()> {
    let runtime = Runtime::new()?;
    let task = Arc::new(runtime.block_on(task())?);
    Race::new([Measure("Seal a repository of 50,000 files", "ms")])
        .add("cordon (search, prove)", || {
            let grader = Grader::new(&client(), task.clone(), GraderConfig::default());
            let (time, workspace) = timed(|| Ok(runtime.block_on(grader.create_workspace())?))?;
            runtime.block_on(async {
                ensure!(sh(&workspace.sandbox, COUNT).await == "1\n50000", "it is not sealed");
                workspace.sandbox.remove().await?;
                grader.remove_snapshots().await;
                Ok([time])
            })
        })
        .add("git init, add, commit", || {
            let sandbox = runtime
                .block_on(client().create(&task.machine.image, &SandboxOptions::default()))?;
            runtime.block_on(sh(&sandbox, "rm -rf /testbed/.git"));
            let rebuild = Command::shell(REBUILD).cwd("/testbed");
            let (time, _) = timed(|| Ok(runtime.block_on(sandbox.exec(&rebuild))?))?;
            ensure!(runtime.block_on(sh(&sandbox, COUNT)) == "1\n50000", "it is not rebuilt");
            runtime.block_on(sandbox.remove())?;
            Ok([time])
        })
        .run(rounds)
}

/// What an agent does in a turn: it changes five files, and adds one.
const EDIT: &str =
    "cd /testbed; for file in 7/350/700{1..5}.py new-$RANDOM; do echo $RANDOM >>$file; done";
const COMMIT: &str = "cd /testbed; git add -A && git commit -qm Turn && git diff HEAD~";

fn turn(bench: &Bench, rounds: usize) -> Result<()> {
    let runtime = Runtime::new()?;
    let task = Arc::new(runtime.block_on(task())?);
    let grader = Grader::new(&client(), task.clone(), GraderConfig::default());
    let (sandbox, mut watch) =
        (runtime.block_on(grader.create_workspace())?.sandbox, grader.track_diffs());
    bench.podman.copy_from_cordon(&task.machine.image)?;
    let container = Guest::idle(&bench.podman, &task.machine.image)?;
    let checked = |(time, diff): (f64, String)| {
        ensure!(diff.matches("diff --git").count() == 6, "the diff is wrong: {diff}");
        Ok([time])
    };
    Race::new([Measure("The diff of one turn, in a repository of 50,000 files", "ms")])
        .add("cordon", || {
            runtime.block_on(sandbox.exec(&Command::new(["bash", "-c", EDIT])))?;
            checked(timed(|| {
                let diff = runtime.block_on(watch.compute_turn_diff(&sandbox, 20_000))?;
                // Its next command pays for the sandbox's new start.
                runtime.block_on(sh(&sandbox, ":"));
                Ok(diff)
            })?)
        })
        .add("podman exec, git commit", || {
            container.exec(&["bash", "-c", EDIT])?;
            checked(timed(|| container.exec(&["sh", "-c", COMMIT]))?)
        })
        .run(rounds)
}

async fn task() -> Result<Task> {
    let script = format!("FIX=\"{FIX}\"\n{REPOSITORY}");
    let row = json!({
        "instance_id": "large",
        "image": derive_image("large", BASE, &script, "testbed").await,
        "problem_statement": "Unused.",
        "patch": FIX,
        "eval_script": "true",
        "log_parser": "parse_log_pytest",
        "FAIL_TO_PASS": [],
        "PASS_TO_PASS": [],
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, row.to_string())?;
    Ok(cordon_task::load(&file.path().to_string_lossy(), &LoadOptions::default()).await?.remove(0))
}
