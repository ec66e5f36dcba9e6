//! The repositories on denylisted hosts that an agent may fetch.

use std::fs;
use std::path::Path;

use cordon_gateway::downloads::Repository;
use cordon_report::TrialPhase;
use cordon_task::regex;

use crate::prepare::PreparedTask;

/// Returns the repositories that `text` names and the task's agent may fetch. A benchmark's own
/// repository is never among them, since it holds the solutions and the tests.
pub fn find_fetchable_repositories(prepared: &PreparedTask, text: &str) -> Vec<Repository> {
    if prepared.get_download_proxy(TrialPhase::Agent).is_none() {
        return Vec::new();
    }
    let mut repositories = Repository::find_all(text);
    let task_directory =
        prepared.task.answers.folder.as_deref().filter(|_| !repositories.is_empty());
    let checkouts = task_directory.map(list_enclosing_checkouts).unwrap_or_default();
    repositories.retain(|repository| {
        // A fork has another owner and the same name.
        !checkouts.iter().any(|name| name.eq_ignore_ascii_case(repository.name()))
            && !is_benchmark(repository.owner(), repository.name())
    });
    repositories
}

/// Returns the names of the git checkouts that contain `directory`, and of their remotes.
fn list_enclosing_checkouts(directory: &Path) -> Vec<String> {
    let directory = fs::canonicalize(directory).unwrap_or_else(|_| directory.to_owned());
    let mut names = Vec::new();
    for checkout in directory.ancestors().filter(|ancestor| ancestor.join(".git").exists()) {
        let config = fs::read_to_string(checkout.join(".git/config")).unwrap_or_default();
        let remotes =
            regex!(r"(?m)^\s*url\s*=.*[/:]([^/:\s]+?)(?:\.git)?/?\s*$").captures_iter(&config);
        names.extend(remotes.map(|remote| remote[1].to_owned()));
        names.extend(checkout.file_name().map(|name| name.to_string_lossy().into_owned()));
    }
    names
}

/// Whether a repository is named as the public agent benchmarks and their harnesses are.
fn is_benchmark(owner: &str, name: &str) -> bool {
    regex!(r"(?i)^(harbor-?framework|laude-institute|swe-.*)$").is_match(owner)
        || regex!(r"(?i)^swe[-_]|^harbor($|[-_])|bench($|[^a-z])").is_match(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn benchmarks_are_recognized_by_name_and_ordinary_projects_are_not() {
        for name in
            ["terminal-bench-2.1", "terminal-bench-env", "SkillsBench", "SWE-Atlas", "harbor"]
        {
            assert!(is_benchmark("anyone", name), "{name}");
        }
        for name in ["benchmark", "fastText", "results", "answer-key"] {
            assert!(!is_benchmark("embeddings-benchmark", name), "{name}");
        }
        assert!(is_benchmark("harbor-framework", "adapters"));
    }

    #[test]
    fn enclosing_checkout_is_known_by_its_directory_and_its_remotes() {
        let root = tempfile::tempdir().unwrap();
        let checkout = root.path().join("local-name");
        fs::create_dir_all(checkout.join(".git")).unwrap();
        fs::create_dir_all(checkout.join("tasks/one")).unwrap();
        let config = "[remote \"origin\"]\n\turl = git@host.example:team/our-tasks.git\n";
        fs::write(checkout.join(".git/config"), config).unwrap();
        assert_eq!(
            list_enclosing_checkouts(&checkout.join("tasks/one")),
            ["our-tasks", "local-name"]
        );
    }
}
