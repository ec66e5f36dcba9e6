//! Searches a whole image for the fix and the hidden tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cordon_task::{Task, diff, regex};

use super::fingerprint::{Fingerprint, build_fingerprints, remove_public_lines};
use crate::error::{StepError, TaskAttribution};
use crate::script::{Script, ScriptRunner, script};
use crate::{Error, GraderConfig};

const SEARCH_ACTION: &str = "search the image for the fix";

/// By path, the patterns in each file that has a line which may be secret.
type Matches = BTreeMap<String, Vec<String>>;
/// By path, the fingerprint that each leak matches. The path of a git directory ends in a slash.
type Leaks<'a> = BTreeMap<String, &'a Fingerprint<'a>>;

#[derive(Default)]
pub struct LeakReport {
    /// The files that were removed, or in which the fix was reverted.
    pub files: Vec<String>,
    /// The git directories that hold an answer. The caller removes them.
    pub git_directories: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct LeakSearch<'a> {
    pub task: &'a Task,
    pub config: &'a GraderConfig,
    pub repository: ScriptRunner<'a>,
}

impl LeakSearch<'_> {
    /// Removes the answers from all files outside git directories.
    pub async fn remove_files(self) -> Result<LeakReport, Error> {
        // The search follows no link, so it reports real paths.
        let real_path = self.repository.read_text(Script::from_command("pwd -P"), &[]).await;
        let real_path = real_path.attribute_to_task(SEARCH_ACTION)?;
        let directory = real_path.trim_end_matches('\n');
        let search =
            LeakSearch { repository: ScriptRunner { directory, ..self.repository }, ..self };

        let patches =
            [self.task.reference_patch().unwrap_or_default(), &self.task.answers.test_patch]
                .concat();
        search.remove_bytecode(&diff::paths(&patches)).await.attribute_to_task(SEARCH_ACTION)?;
        let mut fingerprints = build_fingerprints(&patches);
        let matches =
            search.find_matches(&fingerprints, &["/"]).await.attribute_to_task(SEARCH_ACTION)?;
        let tracked_paths =
            search.select_tracked_paths(&matches).await.attribute_to_task(SEARCH_ACTION)?;
        let patch_or_archive = regex!(r"\.(patch|diff|t?gz|tar|zip|whl|egg|crate|jar)$");
        let source_paths = tracked_paths.iter().filter(|path| !patch_or_archive.is_match(path));
        let public_lines =
            source_paths.flat_map(|path| &matches[path]).map(String::as_str).collect();
        remove_public_lines(&mut fingerprints, &public_lines);

        let mut leaks = select_leaks(&matches, &fingerprints);
        // The git directories in the repository are rebuilt or removed, but their hooks are kept.
        leaks.retain(|path, _| {
            !Path::new(path).starts_with(directory)
                || !path.contains("/.git/")
                || path.contains("/.git/hooks/")
        });
        // A tracked file is in the history that the tests need, and is a part of the task.
        if let Some(path) = tracked_paths.iter().find(|path| leaks.contains_key(*path)) {
            return Err(Error::Task(format!(
                "the fix or its tests are in {path}, which git tracks; remove it from the image"
            )));
        }
        let (git_directories, files) = leaks.keys().cloned().partition(|path| path.ends_with('/'));
        let report = LeakReport { files, git_directories };
        let removed = search.remove_leaks(&leaks, &report.files, &fingerprints).await;
        removed.attribute_to_task("remove the fix from the image")?;
        Ok(report)
    }

    async fn remove_bytecode(self, changed_paths: &[String]) -> Result<(), StepError> {
        if changed_paths.iter().any(|path| path.ends_with(".py")) {
            self.repository.run_script(script!("remove-python-caches.sh"), &[], &[]).await?;
        }
        self.repository.remove_bytecode(changed_paths).await
    }

    /// An installed copy may be in use, as pip uses its copies of other libraries. So the fix is
    /// reverted in it where possible, and only the files that still match are removed.
    async fn remove_leaks(
        self,
        leaks: &Leaks<'_>,
        files: &[String],
        fingerprints: &[Fingerprint<'_>],
    ) -> Result<(), StepError> {
        let root = ScriptRunner::at_root(self.repository.sandbox);
        for (path, fingerprint) in
            leaks.iter().filter(|(path, fingerprint)| fingerprint.is_named_like(path))
        {
            let patch = format!("--- a/copy\n+++ b/copy\n{}", fingerprint.diff.hunks);
            root.run_script(script!("revert-copy.sh"), &[path], patch.as_bytes()).await?;
        }
        root.remove_bytecode(files).await?;
        let paths = Vec::from_iter(files.iter().map(String::as_str));
        let remaining = self.find_matches(fingerprints, &paths).await?;
        root.remove_paths(&Vec::from_iter(select_leaks(&remaining, fingerprints).into_keys())).await
    }

    /// The patterns are the answer, so the search runs in a fork that is not kept.
    async fn find_matches(
        self,
        fingerprints: &[Fingerprint<'_>],
        paths: &[&str],
    ) -> Result<Matches, StepError> {
        let mut matches = Matches::new();
        if fingerprints.is_empty() || paths.is_empty() {
            return Ok(matches);
        }
        let patterns =
            BTreeSet::from_iter(fingerprints.iter().flat_map(Fingerprint::list_patterns));
        let lists: [Vec<&str>; 3] = [
            fingerprints.iter().flat_map(|fingerprint| fingerprint.secrets.clone()).collect(),
            fingerprints.iter().map(|fingerprint| &*fingerprint.path_suffix).collect(),
            patterns.iter().copied().collect(),
        ];
        let input = lists.map(|list| list.join("\n") + "\0").concat();
        let arguments = [&[self.repository.directory], paths].concat();
        let options = self.config.get_offline_options();
        let output = self
            .repository
            .run_in_fork(options, script!("search-files.sh"), &arguments, input.as_bytes())
            .await?;
        for line in String::from_utf8_lossy(&output).lines() {
            // Both the path and the pattern may contain colons.
            let mut splits =
                line.match_indices(':').map(|(index, _)| (&line[..index], &line[index + 1..]));
            if let Some((path, pattern)) = splits.find(|(_, pattern)| patterns.contains(pattern)) {
                matches.entry(path.to_owned()).or_default().push(pattern.to_owned());
            }
        }
        Ok(matches)
    }

    async fn select_tracked_paths(self, matches: &Matches) -> Result<Vec<String>, StepError> {
        if matches.is_empty() {
            return Ok(Vec::new());
        }
        let tracked = self
            .repository
            .read_list(Script::from_command("git_in_original ls-files -z"), &[])
            .await?;
        let paths = tracked.iter().map(|path| format!("{}/{path}", self.repository.directory));
        Ok(paths.filter(|path| matches.contains_key(path)).collect())
    }
}

fn select_leaks<'a>(matches: &Matches, fingerprints: &'a [Fingerprint<'a>]) -> Leaks<'a> {
    let leaks = matches.iter().filter_map(|(path, patterns)| {
        let fingerprint =
            fingerprints.iter().find(|fingerprint| fingerprint.matches(path, patterns))?;
        Some((path.clone(), fingerprint))
    });
    leaks.collect()
}
