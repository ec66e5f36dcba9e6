//! Run directories that a release left half finished.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use cordon_tests::stdout_of;
use serde_json::Value;

use crate::check::run_checks;
use crate::fixture::{Workspace, list_directory, list_files, read_json, read_text};

/// Replaces the scripted model's base URL in the fixtures.
const URL_PLACEHOLDER: &str = "http://127.0.0.1:0/v1";

/// `scripts/model_server.py`, which exits when its standard input is closed.
struct ModelServer {
    process: Child,
    base_url: String,
}

impl ModelServer {
    fn start(workspace: &Workspace) -> Self {
        let mut command = workspace.build_command("model_server.py");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().expect("start the model server");
        let mut stdout = BufReader::new(process.stdout.take().expect("the output is piped"));
        let mut line = String::new();
        stdout.read_line(&mut line).expect("read the model server's URL");
        Self { process, base_url: line.trim().to_owned() }
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        // `wait` closes the standard input first.
        let _ = self.process.wait();
    }
}

fn replace_in_file(path: &Path, old: &str, new: &str) {
    fs::write(path, read_text(path).replace(old, new)).expect("write a file");
}

/// Replaces the ids of the release's images by this host's, since each host builds its own base.
fn substitute_image_ids(workspace: &Workspace, run_directory: &Path) {
    let released_ids: BTreeMap<String, String> =
        read_json(&workspace.fixture_directory.join("image-ids.json"));
    let listing = stdout_of(&mut workspace.build_command("cordon image ls --json"));
    let images: Vec<Value> = serde_json::from_str(&listing).expect("parse the list of images");
    for image in &images {
        let name = image["name"].as_str().expect("an image has a name");
        let current_id = image["id"].as_str().expect("an image has an id");
        let Some(released_id) = released_ids.get(name) else { continue };
        for path in list_files(run_directory) {
            replace_in_file(&path, released_id, current_id);
        }
    }
}

/// Whether resuming must leave this file of a run unchanged.
fn is_final(path: &Path) -> bool {
    let has_sibling = |name| path.with_file_name(name).exists();
    let is_scored = has_sibling("result.json")
        && read_json::<Value>(&path.with_file_name("result.json"))["status"] == "scored";
    let has_agent_finished = has_sibling("work.json") || has_sibling("tested.json");
    let is_agent_output = ["trajectory.json", "patch.diff"].iter().any(|name| path.ends_with(name));
    let is_archived_error = path.components().any(|part| part.as_os_str() == "errors");
    is_scored
        || is_archived_error
        || (has_agent_finished && is_agent_output)
        || path.ends_with("acquisition.json")
}

fn read_files(paths: &[PathBuf]) -> BTreeMap<&PathBuf, String> {
    paths.iter().map(|path| (path, read_text(path))).collect()
}

/// Resumes the run `name` of each release with the command that started it.
fn assert_resumes(name: &str, uses_model: bool) {
    for mut workspace in Workspace::for_each_release() {
        workspace.copy_runs();
        workspace.build_task_image();
        let run_directory = workspace.path().join("runs").join(name);
        substitute_image_ids(&workspace, &run_directory);
        let model = uses_model.then(|| ModelServer::start(&workspace));
        if let Some(ModelServer { base_url, .. }) = &model {
            replace_in_file(&run_directory.join("run.json"), URL_PLACEHOLDER, base_url);
            workspace.set_variable("MODEL_URL", base_url.clone());
        }
        let mut final_paths = list_files(&run_directory);
        final_paths.retain(|path| is_final(path));
        let expected_files = read_files(&final_paths);
        let expected_rubrics = list_files(&workspace.path().join("rubrics"));

        run_checks(&workspace, &format!("resume-{name}"));

        for (path, expected) in expected_files {
            assert_eq!(read_text(path), expected, "resuming rewrote {}", path.display());
        }
        let rubrics = list_files(&workspace.path().join("rubrics"));
        assert_eq!(rubrics, expected_rubrics, "the cached rubric was not found");
    }
}

#[test]
fn released_runs_give_the_released_reports_audits_exports_and_viewer_data() {
    for workspace in Workspace::for_each_release() {
        workspace.copy_runs();
        let paths = list_directory(&workspace.fixture_directory.join("checks"));
        let names = paths.iter().filter_map(|path| path.file_stem()?.to_str());
        let names: Vec<_> = names.filter(|name| name.starts_with("read-")).collect();
        assert!(!names.is_empty(), "the fixture has no checks/read-*.jsonl");
        for name in names {
            run_checks(&workspace, name);
        }
    }
}

#[test]
fn released_run_of_a_script_on_rows_resumes_without_repeating_agents() {
    assert_resumes("rows-script", false);
}

#[test]
fn released_run_of_a_model_with_an_errored_trial_resumes_without_repeating_agents() {
    assert_resumes("rows-bash", true);
}

#[test]
fn released_run_on_harbor_tasks_resumes_without_repeating_agents() {
    assert_resumes("harbor-script", false);
}

#[test]
fn released_run_with_a_simulated_user_and_a_judge_resumes_with_its_cached_rubric() {
    assert_resumes("together", true);
}

#[test]
fn released_collection_resumes_without_repeating_agents_or_the_compiler() {
    assert_resumes("collect", true);
}

#[test]
fn released_regrading_resumes_without_repeating_scored_trials() {
    assert_resumes("regrade", false);
}
