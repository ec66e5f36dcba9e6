//! A Harbor task that a test writes, and evaluates through the command.

use std::fs;

use cordon_tests::cordon;
use tempfile::TempDir;

use crate::support::Eval;

/// Shell commands that create a repository with one commit, of the file `answer`.
pub const INIT_REPOSITORY: &str =
    "git config --global user.name Test; git config --global user.email test@test
    git init -q -b master; echo 0 >answer; git add answer; git commit -qm First";

/// The task `one`, whose working directory is `/app`.
pub struct HarborTask {
    directory: TempDir,
}

impl HarborTask {
    /// Creates a task whose image has run `setup`, and whose verifier awards 1 if `check` succeeds.
    pub fn new(setup: &str, check: &str) -> Self {
        let dockerfile = "FROM base\nWORKDIR /app\nRUN --mount=source=setup.sh,target=/setup.sh bash -e /setup.sh\n";
        let verifier = format!("#!/bin/bash\n{check}\necho $((!$?)) >/logs/verifier/reward.txt\n");
        Self { directory: tempfile::tempdir().expect("create a directory") }
            .with_file("task.toml", "")
            .with_file("instruction.md", "Do the task.")
            .with_file("environment/Dockerfile", dockerfile)
            .with_file("environment/setup.sh", setup)
            .with_file("tests/test.sh", &verifier)
    }

    pub fn with_file(self, relative_path: &str, contents: &str) -> Self {
        let path = self.directory.path().join("one").join(relative_path);
        fs::create_dir_all(path.parent().expect(relative_path)).expect(relative_path);
        fs::write(path, contents).expect(relative_path);
        self
    }

    pub fn with_solution(self, script: &str) -> Self {
        self.with_file("solution/solve.sh", &format!("#!/bin/bash\n{script}\n"))
    }

    /// Returns a `cordon eval` of the task, with default options.
    pub fn build_eval(&self) -> Eval {
        Eval::with_source(cordon(), self.directory.path())
    }
}
