//! Whole trials, and reports on many.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cordon_tests::model::{Answer, ScriptedModel};
use cordon_tests::{images_dir, scratch_dir};
use serde_json::{Value, json};

use super::Row;
use crate::Bench;
use crate::race::{Measure, Race, time};
use crate::runtime::output;

pub const ROWS: &[Row] = &[
    Row { name: "trial", is_quick: false, rounds: 3, run: trial },
    Row { name: "report", is_quick: false, rounds: 3, run: report },
];

pub const IMAGE: &str = "trial";
/// Long enough for sealing to search the image for it.
const ANSWER: &str = "the answer is now forty-two";
const STEPS: usize = 40;
/// What agents mostly do, in turn. The last one solves the task.
pub const WORK: [&str; 5] = [
    "ls -la src | head -30",
    "grep -rn 4217 src",
    "sed -n 1,60p src/7",
    "git status --short",
    "echo the answer is now forty-two > answer",
];
const MAKE_REPOSITORY: &str = "git init -q testbed; cd testbed; mkdir src; echo 0 > answer
    for file in $(seq 200); do seq $file 200 20000 > src/$file; done
    git add -A; git -c user.name=Bench -c user.email=bench@bench commit -qm First";
const TEST: &str = "echo '>>>>> Start Test Output'
    [[ $(</testbed/answer) == *forty-two ]] && echo PASSED it || echo FAILED it
    echo '>>>>> End Test Output'";

/// Makes the task in `dir`, with its image as `image.tar`, and gives Cordon the image.
pub fn make_task(dir: &Path) -> Result<()> {
    fs::copy(images_dir().join("base.tar"), dir.join("image.tar"))?;
    let script = format!("({MAKE_REPOSITORY}); tar -rf image.tar testbed");
    output(Command::new("sh").args(["-ec", &script]).current_dir(dir))?;
    output(cordon(dir).args(["image", "import", "image.tar", "--name", IMAGE]))?;
    let task = json!({
        "instance_id": "task",
        "image": IMAGE,
        "problem_statement": "The answer is wrong.",
        "patch": format!("--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-0\n+{ANSWER}\n"),
        "eval_script": TEST,
        "log_parser": "parse_log_pytest",
        "FAIL_TO_PASS": ["it"],
        "PASS_TO_PASS": [],
    });
    Ok(fs::write(dir.join("task.jsonl"), task.to_string())?)
}

fn cordon(dir: &Path) -> Command {
    let mut command = crate::runtime::Cli::command();
    command.current_dir(dir);
    command
}

/// Times `harness` from outside, and also from the model's side, which leaves out its start and end.
fn time_trial(last: Answer, harness: impl Fn(&str) -> Result<()>) -> Result<[f64; 2]> {
    let steps = WORK.into_iter().cycle().take(STEPS).map(Answer::bash);
    let model = ScriptedModel::start(steps.chain([last]).collect::<Vec<_>>());
    let whole = time(|| harness(model.base_url()))?;
    let requests = model.requests();
    ensure!(requests.len() == STEPS + 1, "the model was asked {} times", requests.len());
    ensure!(requests[STEPS].mentions("M answer"), "the commands did not run");
    Ok([whole, (requests[STEPS].at - requests[0].at).as_secs_f64() * 1e3])
}

fn trial(bench: &Bench, rounds: usize) -> Result<()> {
    let scratch = scratch_dir();
    let dir = scratch.path();
    make_task(dir)?;
    output(
        bench.podman.command().args(["import", "--quiet", "image.tar", IMAGE]).current_dir(dir),
    )?;
    write_script(&dir.join("podman"), &bench.podman.command())?;

    let ours = |url: &str| {
        let out = tempfile::tempdir_in(dir)?;
        let mut eval = cordon(dir);
        eval.args(["eval", "task.jsonl", "--model", "scripted", "--base-url", url, "--out"]);
        let report = output(eval.arg(out.path()).env("NO_PROXY", "127.0.0.1"))?;
        ensure!(report.contains("Resolved 1 of 1"), report);
        Ok(())
    };
    let submit = Answer::bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff");
    Race::new([
        Measure("A trial of 40 steps, as one command. Only Cordon also seals and grades", "ms"),
        Measure("Its steps alone, from the model's first request to its last", "ms"),
    ])
    .add("cordon", || time_trial(Answer::text("Done."), ours))
    .add("mini-swe-agent, podman", || time_trial(submit.clone(), |url| mini(dir, url)))
    .run(rounds)
}

/// With its own settings for SWE-bench, and nothing to look up on the network.
fn mini(dir: &Path, url: &str) -> Result<()> {
    let settings = [
        "swebench.yaml".to_owned(),
        format!("environment.image={IMAGE}"),
        format!("environment.executable={}", dir.join("podman").display()),
        r#"environment.run_args=["--rm", "--network=none", "--pull=never", "--stop-timeout=0"]"#
            .to_owned(),
        "model.context_window=200000".to_owned(),
        format!("model.model_kwargs.api_base={url}"),
    ];
    let mut mini = Command::new("mini");
    mini.args([
        "--task",
        "The answer is wrong.",
        "--model",
        "openai/scripted",
        "--output",
        "mini.json",
    ])
    .args(["--agent-class", "default", "--environment-class", "docker"])
    .args(settings.iter().flat_map(|setting| ["--config", setting]))
    .envs([("MSWEA_CONFIGURED", "1"), ("MSWEA_COST_TRACKING", "ignore_errors")])
    .envs([("LITELLM_LOCAL_MODEL_COST_MAP", "True"), ("NO_PROXY", "127.0.0.1")])
    .env("OPENAI_API_KEY", "none")
    .env("MSWEA_GLOBAL_CONFIG_DIR", dir);
    output(mini.current_dir(dir)).map(drop)
}

/// mini-swe-agent takes one program's name, and no options for it.
fn write_script(path: &Path, command: &Command) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\nexec env {command:?} \"$@\"\n"))?;
    output(Command::new("chmod").arg("+x").arg(path)).map(drop)
}

fn report(_: &Bench, rounds: usize) -> Result<()> {
    let scratch = scratch_dir();
    let dir = scratch.path();
    make_task(dir)?;
    output(cordon(dir).args(["eval", "task.jsonl", "--agent", "oracle", "--out", "run"]))?;
    multiply(&dir.join("run"), 10_000, 5)?;
    Race::new([Measure("Load and report 50,000 trials", "ms"), Measure("Its peak memory", "MiB")])
        .add("cordon report", || time_report(dir, &[]))
        .add("cordon report --json", || time_report(dir, &["--json"]))
        .run(rounds)
}

/// Turns a run of one trial into a large one, with copies of its result.
fn multiply(run: &Path, tasks: usize, attempts: u32) -> Result<()> {
    let read = |name| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(run.join(name))?)?);
    let (mut manifest, mut result) = (read("run.json")?, read("trials/task/1/result.json")?);
    let (mut planned, mut random) =
        (vec![manifest["tasks"][0].clone(); tasks], fastrand::Rng::with_seed(1));
    for (number, task) in planned.iter_mut().enumerate() {
        let id = format!("owner__project-{number}");
        for attempt in 1..=attempts {
            (task["id"], result["task"], result["attempt"]) =
                (json!(id), json!(id), json!(attempt));
            result["resolved"] = random.bool().into();
            let dir = run.join(format!("trials/{id}/{attempt}"));
            fs::create_dir_all(&dir)?;
            fs::write(dir.join("result.json"), format!("{result:#}"))?;
        }
    }
    (manifest["tasks"], manifest["attempts"]) = (planned.into(), attempts.into());
    Ok(fs::write(run.join("run.json"), format!("{manifest:#}"))?)
}

fn time_report(dir: &Path, options: &[&str]) -> Result<[f64; 2]> {
    let started = Instant::now();
    let mut child =
        cordon(dir).args(["report", "run"]).args(options).stdout(Stdio::piped()).spawn()?;
    let mut printed = child.stdout.take().context("no output")?;
    // The report is whole before its first byte, and too large for the pipe, so the process waits.
    printed.read_exact(&mut [0])?;
    let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
    std::io::copy(&mut printed, &mut std::io::sink())?;
    ensure!(child.wait()?.success(), "the report failed");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak")?;
    let kibibytes: f64 = peak.trim_end_matches("kB").trim().parse()?;
    Ok([started.elapsed().as_secs_f64() * 1e3, kibibytes / 1024.0])
}
