//! Inputs of ten times the usual size, beside what the same work costs with no sandbox.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cordon_api::{Command as Job, SandboxOptions};
use cordon_tests::model::{Answer, ScriptedModel};
use cordon_tests::{BASE, client, path_with_python, scratch_dir};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, repeat, sink};
use tokio::runtime::Runtime;

use super::Row;
use super::trials::{WORK, make_task};
use crate::Bench;
use crate::race::{Measure, Race, time, timed};
use crate::runtime::output;

pub const ROWS: &[Row] = &[
    Row { name: "streams", is_quick: false, rounds: 3, run: streams },
    Row { name: "cp", is_quick: false, rounds: 1, run: copies },
    Row { name: "large-trials", is_quick: false, rounds: 1, run: trials },
];

const WRITE: &str = "head -c 1G /dev/zero";
const READ: &str = "cat >/dev/null";

fn shell(dir: &Path, script: &str) -> Result<f64> {
    let mut bash = Command::new("bash");
    time(|| output(bash.args(["-eo", "pipefail", "-c", script]).current_dir(dir)))
}

/// Times the call alone, with `sandbox` in scope.
fn python(dir: &Path, id: &str, call: &str) -> Result<f64> {
    let script = format!(
        "import cordon, time; sandbox = cordon.Sandbox(cordon.AsyncSandbox({id:?})); start = time.perf_counter()
{call}; print((time.perf_counter() - start) * 1000)"
    );
    let mut python = Command::new("python");
    python.args(["-c", &script]).env("PATH", path_with_python()).current_dir(dir);
    Ok(output(&mut python)?.parse()?)
}

fn streams(_: &Bench, rounds: usize) -> Result<()> {
    let (tokio, here) = (Runtime::new()?, Path::new("."));
    let sandbox = tokio.block_on(client().create(BASE, &SandboxOptions::default()))?;
    let id = &sandbox.id().to_string();
    let finish = |started: cordon_api::Result<cordon_api::Execution>| {
        let ending = tokio.block_on(started?.forward(sink(), sink()))?;
        ending.outcome.is_success().then_some(()).context("the command failed")
    };
    Race::new([Measure("1 GiB of a command's output", "ms"), Measure("1 GiB of its input", "ms")])
        .add("cordon", || {
            Ok([
                shell(here, &format!("cordon exec {id} -- {WRITE} | {READ}"))?,
                shell(here, &format!("{WRITE} | cordon exec -i {id} -- sh -c '{READ}'"))?,
            ])
        })
        .add("cordon library", || {
            let (write, read, zeros) =
                (Job::shell(WRITE), Job::shell(READ), repeat(0).take(1 << 30));
            Ok([
                time(|| finish(tokio.block_on(sandbox.spawn(&write))))?,
                time(|| finish(tokio.block_on(sandbox.spawn_with_input(&read, zeros))))?,
            ])
        })
        .add("python, all in memory", || {
            // It keeps less of a command's output than this, so it reads a file.
            tokio.block_on(sandbox.exec(&Job::shell("truncate --size 1G /zeros")))?;
            let read = format!("sandbox.exec({READ:?}, input=bytes(1 << 30))");
            Ok([python(here, id, "sandbox.read('/zeros')")?, python(here, id, &read)?])
        })
        .add("one bare pipe", || Ok([shell(here, &format!("{WRITE} | {READ}"))?; 2]))
        .run(rounds)
}

fn copies(_: &Bench, rounds: usize) -> Result<()> {
    let (tokio, scratch) = (Runtime::new()?, scratch_dir());
    let dir = scratch.path();
    for file in 0..100_000 {
        let parent = dir.join(format!("tree/{}", file / 100));
        fs::create_dir_all(&parent)?;
        fs::write(parent.join(file.to_string()), [b'x'; 1000])?;
    }
    let sandbox = tokio.block_on(client().create(BASE, &SandboxOptions::default()))?;
    let id = &sandbox.id().to_string();
    // Nothing is removed between samples, since that would slow the next one.
    let name = || format!("copy-{}", fastrand::u32(..));
    Race::new([Measure("Copy 100,000 files of 1 kB in", "ms"), Measure("Copy them out", "ms")])
        .add("cordon", || {
            let copy = name();
            Ok([
                shell(dir, &format!("cordon cp tree {id}:/{copy}"))?,
                shell(dir, &format!("cordon cp {id}:/{copy} ."))?,
            ])
        })
        .add("python, on the library", || {
            let copy = name();
            Ok([
                python(dir, id, &format!("sandbox.upload('tree', '/{copy}')"))?,
                python(dir, id, &format!("sandbox.download('/{copy}', '.')"))?,
            ])
        })
        .add("cp -a", || Ok([shell(dir, &format!("cp -a tree {}", name()))?; 2]))
        .run(rounds)
}

fn trials(_: &Bench, rounds: usize) -> Result<()> {
    let scratch = scratch_dir();
    let dir = scratch.path();
    make_task(dir)?;
    let task: Value = serde_json::from_slice(&fs::read(dir.join("task.jsonl"))?)?;
    let with = |field: &str, value: String| {
        let mut task = task.clone();
        task[field] = json!(value);
        format!("{task}\n")
    };
    let many: String = (0..10_000).map(|n| with("instance_id", format!("task-{n}"))).collect();
    fs::write(dir.join("many.jsonl"), many)?;
    let log = "\nseq -f 'PASSED tests/test_something.py::test_number_%.0f' 2000000\n";
    let script = task["eval_script"].as_str().context("no script")?.replacen('\n', log, 1);
    fs::write(dir.join("log.jsonl"), with("eval_script", script))?;
    fs::write(dir.join("patch.sh"), format!("{}; seq 100000000 109000000 >large", WORK[4]))?;

    let resolves = |arguments: &str| eval(dir, arguments, ": 100.0%");
    Race::new([Measure("`cordon eval`", "ms"), Measure("Its peak memory", "MiB")])
        .add("one small trial", || resolves("task.jsonl --agent oracle"))
        .add("64 at once", || resolves("task.jsonl --agent oracle -k 64 -j 64"))
        .add("500 steps", || {
            let steps = WORK.into_iter().cycle().take(500).map(Answer::bash);
            let model =
                ScriptedModel::start(steps.chain([Answer::text("Done.")]).collect::<Vec<_>>());
            let url = model.base_url();
            resolves(&format!("task.jsonl --model scripted --base-url {url} --max-steps 501"))
        })
        .add("a patch of 100 MB", || resolves("task.jsonl --agent script:patch.sh"))
        .add("a log of 100 MB", || resolves("log.jsonl --agent oracle"))
        .add("a plan of 10,000 tasks", || {
            eval(dir, "many.jsonl --agent oracle --dry-run", "task-9999")
        })
        .run(rounds)
}

fn eval(dir: &Path, arguments: &str, expected: &str) -> Result<[f64; 2]> {
    let out = tempfile::tempdir_in(dir)?;
    let mut command = Command::new("time");
    command.args(["--format=%M", "--output=peak", "cordon", "eval"]).args(arguments.split(' '));
    command.arg("--out").arg(out.path()).env("NO_PROXY", "127.0.0.1").current_dir(dir);
    let (millis, printed) = timed(|| output(&mut command))?;
    ensure!(printed.contains(expected), printed);
    Ok([millis, fs::read_to_string(dir.join("peak"))?.trim().parse::<f64>()? / 1024.0])
}
