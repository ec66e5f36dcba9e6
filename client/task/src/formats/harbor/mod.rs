//! Harbor's task folders, which Terminal-Bench, SWE-Together and SWE-bench Pro V2 use too.

mod config;
mod upstream;

use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use self::config::Config;
use self::upstream::{find_upstream_repository, parse_repository_name, read_embedded_patch};
use super::{PROBLEM, TaskEdits, check_id};
use crate::rows::Field;
use crate::task::digest_of_folder;
use crate::{
    Answers, Brief, Error, History, Machine, Subject, Task, Tests, anchors, diff, read_text, regex,
};

pub const CONFIG: &str = "task.toml";
const INSTRUCTION: Field = Field("instruction", "text");
const MAX_FILE_MEBIBYTES: u64 = 256;

pub fn id(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn task(folder: &Path, edits: &TaskEdits) -> Result<Task, Error> {
    let id = id(folder);
    check_id(&id).map_err(|why| Error::in_file(folder, format!("its name {why}; shorten it")))?;
    let config = Config::read(&folder.join(CONFIG))?;
    let mut machine = machine(folder, &config)?;

    // A task with steps has no instruction of its own, and is still to be listed as unsupported.
    let mut instruction = match read(&folder.join("instruction.md")) {
        Err(_) if machine.lacking.is_some() => String::new(),
        instruction => without_canary(&instruction?),
    };
    for (name, text) in edits {
        if !(PROBLEM.is(name) || INSTRUCTION.is(name)) {
            let problem = format!("`{name}` cannot be edited; edit {}", PROBLEM.0);
            return Err(Error::in_file(folder, problem));
        }
        instruction.clone_from(text);
    }

    let record = optional(&folder.join("reference_patch.json"))?.unwrap_or_default();
    let record: Value = crate::json::parse(&record).unwrap_or_default();
    let reference_patch = match record["patch"].as_str() {
        Some(patch) => Some(diff::repaired(patch.to_owned())).filter(|patch| !patch.is_empty()),
        None => only_patch_in(&folder.join("solution")),
    };
    if reference_patch.is_none() {
        machine.harbor.embedded_patch = read_embedded_patch(&folder.join("solution"));
    }
    // Harbor's adapters keep the task's row in this file.
    let row = read(&folder.join("tests/config.json")).unwrap_or_default();
    let row: Value = crate::json::parse(&row).unwrap_or_default();
    let metadata = serde_json::json!(config.metadata.other_keys);
    machine.harbor.upstream_repository =
        [&metadata, &record, &row].into_iter().find_map(find_upstream_repository);
    // SWE-bench Pro V2 replays the patch in a clean image, and is known by these two scripts.
    let is_pro = ["tests/run_script.sh", "tests/parser.py"].iter().all(|f| folder.join(f).exists());
    let usual = if is_pro && reference_patch.is_some() { Subject::Patch } else { Subject::Files };
    let url = record["_repo_url"].as_str().unwrap_or_default();
    let answers = Answers {
        id,
        repository: parse_repository_name(url),
        created_at: None,
        reference_patch,
        test_patch: only_patch_in(&folder.join("tests")).unwrap_or_default(),
        fail_to_pass: Vec::new(),
        pass_to_pass: Vec::new(),
        tests: Tests::Harbor { subject: config.metadata.cordon.grade.unwrap_or(usual) },
        folder: Some(folder.to_owned()),
        fields: [(PROBLEM.0.to_owned(), instruction.clone())].into(),
    };
    Ok(Task { brief: Brief { instruction }, machine, answers })
}

/// Benchmarks mark their files with a comment, to keep them out of training data. Harbor shows it
/// to no agent.
fn without_canary(instruction: &str) -> String {
    let opening = regex!(r"(?i)\A([ \t]*(<!--.*canary.*-->|#.*canary.*)[ \t\r]*\n)*(\s*\n)?");
    opening.replace(instruction, "").into_owned()
}

impl Machine {
    /// Replaces the task's image with the one that its Dockerfile builds, if it has a Dockerfile.
    pub fn use_dockerfile(&mut self) {
        if let Some(directory) = &self.harbor.dockerfile_directory {
            self.image = format!("harbor/{}", &digest_of_folder(directory)[..16]);
            self.build = Some(directory.clone());
        }
    }
}

fn machine(folder: &Path, config: &Config) -> Result<Machine, Error> {
    let mut machine = config.machine().map_err(|why| Error::in_file(&folder.join(CONFIG), why))?;
    let environment = folder.join("environment");
    let compose = optional(&environment.join("docker-compose.yaml"))?;
    let dockerfile = optional(&environment.join("Dockerfile"))?;
    if folder.join(anchors::NOTES).exists() {
        as_swe_together_runs(&mut machine, dockerfile.as_deref().unwrap_or_default());
    }
    if let Some(dockerfile) = &dockerfile {
        machine.has_repository |= regex!(r"\bgit\b.* (clone|fetch)\b").is_match(dockerfile);
        machine.harbor.dockerfile_directory = Some(environment);
        if machine.image.is_empty() {
            machine.use_dockerfile();
        }
    } else if compose.is_none() && environment.is_dir() {
        machine.upload = Some(environment);
    }
    let need = config.unmet_need().or_else(|| {
        unmet_need(folder, dockerfile.as_deref(), compose.as_deref()).map(str::to_owned)
    });
    machine.lacking = if let Some(what) = need {
        Some(format!("it needs {what}; leave it out with --only"))
    } else if machine.image.is_empty() {
        Some("it has no image; add environment/Dockerfile, or set `docker_image`".to_owned())
    } else if !folder.join("tests/test.sh").is_file() {
        Some("it has no verifier; add tests/test.sh".to_owned())
    } else {
        None
    };
    Ok(machine)
}

/// What the task's files ask for and Cordon lacks.
fn unmet_need(
    folder: &Path,
    dockerfile: Option<&str>,
    compose: Option<&str>,
) -> Option<&'static str> {
    let uploads =
        ["tests", "solution"].into_iter().flat_map(|name| WalkDir::new(folder.join(name)));
    let has_filter = uploads.flatten().any(|file| file.file_name() == ".harborignore");
    let needs = [
        (compose.is_some_and(|compose| !changes_nothing(compose)), "Docker Compose"),
        (dockerfile.is_some_and(starts_something), "its Dockerfile's ENTRYPOINT to be run"),
        (folder.join("trajectory.json").is_file(), "its agent to resume trajectory.json"),
        (has_filter, "files to be left out by .harborignore"),
    ];
    needs.into_iter().find_map(|(needed, what)| needed.then_some(what))
}

/// Its published results are as root. Its users speak of branches and commits that the Dockerfile
/// makes, nearly always after pruning all that came later.
fn as_swe_together_runs(machine: &mut Machine, dockerfile: &str) {
    for phase in [&mut machine.agent, &mut machine.tests] {
        phase.user.get_or_insert_with(|| "root".to_owned());
    }
    let is_pruned = regex!(r"(?s)reflog expire.*gc --prune=now").is_match(dockerfile);
    machine.history = machine.history.max(if is_pruned { History::All } else { History::Past });
    machine.has_repository = true;
    machine.harbor.is_recorded_session = true;
}

/// Some tasks have a Compose file only to say how their one image is pulled.
fn changes_nothing(compose: &str) -> bool {
    compose
        .lines()
        .all(|line| regex!(r"^\s*(services:|main:|pull_policy:.*)?\s*(#.*)?$").is_match(line))
}

/// Harbor runs the entrypoint before the agent. Some only keep the container alive.
pub fn is_idle_entrypoint(entrypoint: &str) -> bool {
    let idle = regex!(
        r"^(\S*/)?((ba)?sh|env|tini|dumb-init|sleep|infinity|tail|null|exec|\\*\$@\\*|\\+|\d+[smhd]?|-[-a-z]*)$"
    );
    regex!(r#"[^\s\[\]",]+"#).find_iter(entrypoint).all(|word| idle.is_match(word.as_str()))
}

fn starts_something(dockerfile: &str) -> bool {
    let bare = regex!(r"(?m)^[ \t]*(#.*|\r)?\n").replace_all(dockerfile, "");
    let joined = regex!(r"\\[ \t\r]*\n").replace_all(&bare, "");
    let entrypoints = regex!(r"(?im)^[ \t]*entrypoint[ \t]+([^=\s].*)").captures_iter(&joined);
    entrypoints.last().is_some_and(|last| !is_idle_entrypoint(&last[1]))
}

fn find_patch_files(directory: &Path) -> Vec<PathBuf> {
    let is_patch = |path: &PathBuf| path.extension().is_some_and(|e| e == "patch" || e == "diff");
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(is_patch).collect();
    paths.sort();
    paths
}

fn only_patch_in(folder: &Path) -> Option<String> {
    match &find_patch_files(folder)[..] {
        // A patch need not be UTF-8. The task's own scripts apply such a one from its file.
        [only] => read(only).ok().map(diff::repaired),
        _ => None,
    }
}

fn optional(path: &Path) -> Result<Option<String>, Error> {
    path.exists().then(|| read(path)).transpose()
}

fn read(path: &Path) -> Result<String, Error> {
    read_text(path, MAX_FILE_MEBIBYTES, "a Harbor task has it as a text file")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entrypoint_is_judged_with_its_continued_lines() {
        for form in ["\\\n  [\"LAST\"]", "[\"tini\", \\ \r\n  # why\r\n  \"--\", \\\r\n  \"LAST\"]"]
        {
            let starts = |last| {
                starts_something(&format!("ENTRYPOINT {}\nUSER app", form.replace("LAST", last)))
            };
            assert!(starts("server") && !starts("bash"), "{form}");
        }
    }
}
