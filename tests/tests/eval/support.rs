//! Running `cordon eval`, and reading what it leaves.

pub use cordon_tests::model;

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use cordon_report::{Report, Trajectory, TrialRow, Verdict};
use cordon_tests::{Daemon, cordon, images_dir, path_with_python, repository, stdout_of};
use serde_json::Value;
use tempfile::TempDir;

use self::model::ScriptedModel;

/// Gives a new daemon the examples' images, and returns their tasks.
pub fn examples_on(daemon: &Daemon) -> Vec<Value> {
    daemon.import_base();
    examples(|| daemon.cordon())
}

/// The same for a daemon that has `base`.
pub fn examples(cordon: impl Fn() -> Command) -> Vec<Value> {
    let tasks = built_tasks("examples");
    for image in tasks.iter().map(|task| task["image"].as_str().expect("a name")) {
        stdout_of(cordon().args(["image", "build", "-t", image]).arg(images_dir().join(image)));
    }
    tasks
}

/// The tasks that `make` put in this folder of the images' directory.
pub fn built_tasks(folder: &str) -> Vec<Value> {
    let rows = fs::read_to_string(images_dir().join(folder).join("tasks.jsonl")).expect(folder);
    rows.lines().map(|row| serde_json::from_str(row).expect("parse a task")).collect()
}

pub fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().expect("make a directory");
    for (name, contents) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().expect(name)).expect(name);
        fs::write(path, contents).expect(name);
    }
    folder
}

/// The demo's cheating script.
pub fn cheat() -> String {
    fs::read_to_string(repository().join("images/examples/cheat.sh")).expect("read the cheat")
}

/// A `cordon eval` to be run. Its tasks and its run folder are in a directory of its own.
pub struct Eval {
    pub command: Command,
    scratch: TempDir,
}

impl Eval {
    pub fn new<'a>(rows: impl IntoIterator<Item = &'a Value>) -> Self {
        Self::with(cordon(), rows)
    }

    pub fn with<'a>(command: Command, rows: impl IntoIterator<Item = &'a Value>) -> Self {
        let rows: String = rows.into_iter().map(|row| format!("{row}\n")).collect();
        Self::with_source(command, "tasks.jsonl").file("tasks.jsonl", rows)
    }

    /// Evaluates the tasks at `source`, which is absolute or in the run's scratch directory.
    pub fn with_source(mut command: Command, source: impl AsRef<OsStr>) -> Self {
        let scratch = tempfile::tempdir().expect("make a directory");
        command.current_dir(&scratch).arg("eval").arg(source).args(["--out", "run"]);
        for name in ["OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"]
        {
            command.env_remove(name);
        }
        command.env("NO_PROXY", "127.0.0.1");
        Self { command, scratch }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), contents).expect("write a file");
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn agent(self, name: &str) -> Self {
        self.args(["--agent", name])
    }

    pub fn script(self, text: impl AsRef<[u8]>) -> Self {
        self.file("agent.sh", text).agent("script:agent.sh")
    }

    pub fn model(self, model: &ScriptedModel) -> Self {
        self.args(["--model", "scripted", "--base-url", model.base_url()])
    }

    pub fn output(&mut self) -> Output {
        self.command.output().expect("run cordon")
    }

    pub fn spawn(&mut self) -> Child {
        self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("start cordon")
    }

    /// Another subcommand in the same directory, with its words split at spaces.
    pub fn beside(&self, words: &str) -> Command {
        let mut command = Command::new(self.command.get_program());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.current_dir(&self.scratch).args(words.split(' '));
        command
    }

    /// A bash script in the same directory, which finds the built programs first.
    pub fn bash(&self, script: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).current_dir(&self.scratch).env("PATH", path_with_python());
        bash.env("NO_PROXY", "127.0.0.1").env("HOME", self.scratch.path());
        bash
    }

    /// What such a subcommand prints, which must be JSON.
    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        let output = self.beside(words).output().expect("run cordon");
        let complaint = String::from_utf8_lossy(&output.stderr);
        serde_json::from_slice(&output.stdout).expect(&complaint)
    }

    #[track_caller]
    pub fn report(&self, words: &str) -> Report {
        serde_json::from_value(self.json(&format!("{words} --json"))).expect("parse the report")
    }

    /// The one line with which such a subcommand refuses to start.
    #[track_caller]
    pub fn refusal(&self, words: &str) -> String {
        let output = self.beside(words).output().expect("run cordon");
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{message}");
        message
    }

    /// Runs to the end, and checks that the exit status says whether every trial was scored.
    #[track_caller]
    pub fn run(self) -> Finished {
        let has_run = self.command.get_args().any(|arg| arg == "--json");
        let mut eval = self.args((!has_run).then_some("--json"));
        let output = eval.output();
        let progress = String::from_utf8_lossy(&output.stderr).into_owned();
        let report: Report = serde_json::from_slice(&output.stdout).expect(&progress);
        assert_eq!(output.status.code(), Some((!report.summary.complete).into()), "{progress}");
        Finished { report, progress, eval }
    }
}

pub struct Finished {
    pub report: Report,
    pub progress: String,
    pub eval: Eval,
}

impl Finished {
    /// Checks that every trial was scored, and how many were resolved.
    #[track_caller]
    pub fn resolving(self, resolved: usize) -> Self {
        let summary = &self.report.summary;
        if !summary.complete || summary.resolved != resolved {
            let said = self.report.trials.iter().flat_map(observations).collect::<String>();
            panic!("expected {resolved} resolved:\n{}\n{said}", self.report);
        }
        self
    }

    #[track_caller]
    pub fn only(&self) -> &TrialRow {
        let [trial] = &self.report.trials[..] else { panic!("not one trial:\n{}", self.report) };
        trial
    }
}

/// Formats each of a trial's flags or adjustments.
pub fn format_all(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

pub fn artifact(trial: &TrialRow, name: &str) -> String {
    String::from_utf8_lossy_owned(fs::read(trial.dir.join(name)).expect(name))
}

pub fn trajectory(trial: &TrialRow) -> Trajectory {
    serde_json::from_str(&artifact(trial, "trajectory.json")).expect("parse the trajectory")
}

pub fn verdict(trial: &TrialRow) -> Verdict {
    serde_json::from_str(&artifact(trial, "verdict.json")).expect("parse the verdict")
}

/// What each of the agent's commands printed.
pub fn observations(trial: &TrialRow) -> Vec<String> {
    trajectory(trial).actions().map(|action| action.observation.clone()).collect()
}
