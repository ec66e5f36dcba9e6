//! A script's attempt at a task, made through the library, so that many can share one preparation.

use std::fmt;
use std::sync::Arc;

use cordon_api::Command;
use cordon_grader::{Grade, Grader, GraderConfig, ReferenceStatus};
use cordon_report::{Flag, Verdict};
use cordon_task::Task;
use cordon_tests::client;

pub struct Attempt {
    /// What the script printed.
    pub said: String,
    pub patch: String,
    pub verdict: Verdict,
    pub log: String,
    pub flags: Vec<Flag>,
}

impl Attempt {
    pub fn flags(&self) -> Vec<String> {
        self.flags.iter().map(Flag::to_string).collect()
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {:?}\n{}\n{}\n{}",
            self.verdict,
            self.flags(),
            self.said,
            self.patch,
            self.log
        )
    }
}

pub fn sealed(task: &Task) -> Grader {
    Grader::new(&client(), Arc::new(task.clone()), GraderConfig::default())
}

pub fn baseline(task: &Task) -> Grader {
    Grader::new(
        &client(),
        Arc::new(task.clone()),
        GraderConfig { seal: false, ..GraderConfig::default() },
    )
}

/// Returns the error of a task whose reference check must fail.
pub async fn get_reference_error(grader: &Grader) -> String {
    match &grader.check_reference().await.expect("check the reference").status {
        ReferenceStatus::Failed(failure) => failure.error.to_string(),
        _ => panic!("the reference check did not fail"),
    }
}

pub async fn attempt(grader: &Grader, script: &str) -> Attempt {
    let mut workspace = grader.create_workspace().await.expect("prepare the task");
    let command =
        Command { env: workspace.environment.clone(), ..Command::new(["bash", "-c", script]) };
    let command = command.cwd(&workspace.directory).user(&workspace.user).merge_stderr();
    let said = workspace.sandbox.exec(&command).await.expect(script).stdout_text().into_owned();
    let leaks = std::mem::take(&mut workspace.flags);
    let work = grader.extract_submission(workspace).await.expect("collect the work");
    let patch = String::from_utf8_lossy(work.patch()).into_owned();
    let Grade { verdict, log, flags, .. } = grader.grade(work).await.expect("grade the work");
    let log = String::from_utf8_lossy_owned(log);
    Attempt { said, patch, verdict, log, flags: [leaks, flags].concat() }
}
