//! The fixtures in `releases/`, and a working directory in which to use one.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use cordon_api::SOCKET_VARIABLE;
use cordon_tests::{path_with_python, repository, stdout_of};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

/// A temporary directory with the input files of one release's fixture.
pub struct Workspace {
    /// The release's directory in `releases/`.
    pub fixture_directory: PathBuf,
    directory: TempDir,
    environment: BTreeMap<&'static str, String>,
}

impl Workspace {
    /// Creates a workspace for each release. Its commands use the shared daemon.
    pub fn for_each_release() -> Vec<Self> {
        let releases = list_directory(&get_golden_directory().join("releases"));
        assert!(!releases.is_empty(), "releases/ holds no fixture");
        releases.into_iter().map(Self::new).collect()
    }

    fn new(fixture_directory: PathBuf) -> Self {
        let directory = tempfile::tempdir().expect("create a directory");
        let inputs: BTreeMap<PathBuf, String> = read_json(&fixture_directory.join("inputs.json"));
        for (name, text) in inputs {
            write_input(directory.path(), &name, &text);
        }
        let scripts = get_golden_directory().join("scripts");
        let environment = BTreeMap::from([
            ("PATH", format!("{}:{}", scripts.display(), path_with_python())),
            ("CORDON_OFFLINE", "1".to_owned()),
            ("NO_PROXY", "127.0.0.1".to_owned()),
        ]);
        Self { fixture_directory, directory, environment }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn set_variable(&mut self, name: &'static str, value: String) {
        self.environment.insert(name, value);
    }

    pub fn use_socket(&mut self, socket: &Path) {
        self.set_variable(SOCKET_VARIABLE, socket.display().to_string());
    }

    /// Builds a bash command that finds the built programs and `scripts/` on its `PATH`.
    pub fn build_command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-eo", "pipefail", "-c", script]);
        command.current_dir(self.path()).envs(&self.environment);
        command
    }

    /// Copies the fixture's run directories and cached rubrics into the workspace.
    pub fn copy_runs(&self) {
        let sources = ["runs", "rubrics"].map(|name| self.fixture_directory.join(name));
        stdout_of(Command::new("cp").arg("-r").args(sources).arg(self.path()));
    }

    /// Builds the image of the fixture's tasks on the shared daemon.
    pub fn build_task_image(&self) {
        // A concurrent build could replace the image while another test resumes a run on it.
        static BUILD_LOCK: Mutex<()> = Mutex::new(());
        let _guard = BUILD_LOCK.lock();
        stdout_of(&mut self.build_command("cordon image build -t golden/repository image"));
    }
}

/// Sets the modes explicitly, because those of a build's context are part of its cache keys.
fn write_input(root: &Path, name: &Path, text: &str) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().expect("an input is inside the workspace"))
        .and_then(|()| fs::write(&path, text))
        .expect("write an input");
    for path in name.ancestors().map(|ancestor| root.join(ancestor)) {
        let mode = if path.is_dir() { 0o755 } else { 0o644 };
        fs::set_permissions(path, Permissions::from_mode(mode)).expect("set an input's mode");
    }
}

fn get_golden_directory() -> PathBuf {
    repository().join("tests/tests/golden")
}

pub fn read_text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("read {}: {error}", path.display()))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> T {
    serde_json::from_str(&read_text(path))
        .unwrap_or_else(|error| panic!("parse {}: {error}", path.display()))
}

/// Returns the paths of a directory's entries, sorted.
pub fn list_directory(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).expect("list a directory");
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("read an entry").path()).collect();
    paths.sort();
    paths
}

/// Returns the paths of all files below a directory, sorted.
pub fn list_files(directory: &Path) -> Vec<PathBuf> {
    let expand = |path: PathBuf| if path.is_dir() { list_files(&path) } else { vec![path] };
    list_directory(directory).into_iter().flat_map(expand).collect()
}
