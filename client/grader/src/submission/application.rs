//! Applies a patch as leniently as its benchmark's own harness does.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use cordon_api::Sandbox;
use cordon_report::{Flag, FlagKind};
use cordon_task::{Format, RebenchVersion, Task, Tests, diff, regex};
use regex::bytes::Regex;

use super::filter::{Overrides, filter_changes};
use crate::error::StepError;
use crate::prepare::PreparedTask;
use crate::sandbox::{build_files_fork_options, discard_sandbox, discard_snapshot, snapshot_files};
use crate::script::{Script, ScriptRunner, join_paths, script, split_paths};
use crate::store::{Change, check_out_stage, stage_patch};

/// A patch in the stage.
pub struct StagedPatch {
    pub changes: Vec<Change>,
    /// How it differed from an exact patch.
    pub flags: Vec<Flag>,
}

/// Applies the permitted part of `patch` in a fork of the tests' snapshot, and installs the hidden
/// tests. Returns a flag for each change to the patch.
pub async fn apply_patch(
    prepared: &PreparedTask,
    sandbox: &Sandbox,
    patch: &[u8],
) -> Result<Vec<Flag>, StepError> {
    let PreparedTask { task, config, tests, .. } = prepared;
    let repository = match &tests.repository {
        Some(directory) => ScriptRunner { sandbox, directory },
        None if patch.is_empty() => return Ok(Vec::new()),
        None => return Err(StepError::Sandbox("the task has no repository".to_owned())),
    };
    let staged = stage_leniently(prepared, repository, patch).await?;
    let mut overrides = match config.seal && !task.grades_state() {
        true => filter_changes(repository, task, &tests.hidden_tests, &staged.changes).await?,
        false => Overrides::default(),
    };
    // SWE-bench's scripts install the tests themselves.
    if task.format() != Format::SweBench {
        overrides.changes.extend(tests.hidden_tests.iter().cloned());
    }
    check_out_stage(repository, &overrides.changes).await?;
    Ok([overrides.flags, staged.flags].concat())
}

/// Stages `patch`. One that does not apply exactly is first converted into one that does.
pub async fn stage_leniently(
    prepared: &PreparedTask,
    repository: ScriptRunner<'_>,
    patch: &[u8],
) -> Result<StagedPatch, StepError> {
    let mut notes = BTreeSet::new();
    let mut usable_patch = Vec::with_capacity(patch.len());
    for section in split_sections(patch) {
        match describe_unappliable(section).or_else(|| describe_skipped(&prepared.task, section)) {
            Some(note) => notes.extend([note.to_owned()]),
            None => usable_patch.extend_from_slice(section),
        }
    }
    let changes = match stage_patch(repository, &usable_patch).await {
        Err(StepError::Sandbox(_)) => {
            let exact_patch = normalize_patch(prepared, &usable_patch, &mut notes).await?;
            stage_patch(repository, &exact_patch).await?
        }
        changes => changes?,
    };
    let flags = notes.into_iter().map(|note| Flag::new(FlagKind::AppliedLoosely, note)).collect();
    Ok(StagedPatch { changes, flags })
}

/// Applies `patch` to the files of a temporary fork, with the project's own git settings, and returns
/// the exact patch of the result. Adds the inexact methods that it needed to `notes`.
async fn normalize_patch(
    prepared: &PreparedTask,
    patch: &[u8],
    notes: &mut BTreeSet<String>,
) -> Result<Vec<u8>, StepError> {
    let tests = &prepared.tests;
    let fork = tests
        .snapshot
        .fork_one(&build_files_fork_options(prepared.config.get_offline_options()))
        .await?;
    let repository =
        ScriptRunner { sandbox: &fork, directory: tests.repository.as_deref().unwrap_or("/") };
    let normalize = async {
        let sections = join_paths(split_sections(patch));
        let methods = repository
            .run_script(script!("apply-leniently.sh"), &[tests.get_home_directory()], &sections)
            .await?;
        notes.extend(String::from_utf8_lossy(&methods).lines().map(str::to_owned));

        let real_path = repository.read_text(Script::from_command("pwd -P"), &[]).await?;
        let snapshot = snapshot_files(&fork).await?;
        let listing = snapshot.changes(&tests.snapshot, real_path.trim_end_matches('\n')).await;
        discard_snapshot(snapshot).await;
        let listing = listing?;
        let paths = split_paths(&listing)
            .filter(|path| !path.starts_with(b".git/") && !path.ends_with(b".rej"));
        repository.run_script(script!("print-patch.sh"), &["all"], &join_paths(paths)).await
    };
    let exact_patch = normalize.await;
    discard_sandbox(fork).await;
    exact_patch
}

/// Returns `patch` without the sections that hold no file contents, for which git would refuse all of it.
pub fn remove_unappliable_sections(patch: &[u8]) -> Cow<'_, [u8]> {
    let sections = split_sections(patch);
    let usable = Vec::from_iter(
        sections.iter().copied().filter(|section| describe_unappliable(section).is_none()),
    );
    if usable.len() == sections.len() { patch.into() } else { usable.concat().into() }
}

/// Splits `patch` before each `diff --git` line. Text before the first one that has no hunk, such as
/// a commit message, is dropped.
fn split_sections(patch: &[u8]) -> Vec<&[u8]> {
    static HEADER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m-u)^diff --git ").expect("a valid pattern"));
    let mut starts = Vec::from_iter(HEADER.find_iter(patch).map(|header| header.start()));
    let has_hunk = |text: &[u8]| text.windows(5).any(|window| window == b"\n@@ -");
    if starts.first().is_none_or(|&first| has_hunk(&patch[..first])) {
        starts.insert(0, 0);
    }
    starts.push(patch.len());
    starts.windows(2).map(|bounds| &patch[bounds[0]..bounds[1]]).collect()
}

/// Returns why a section cannot be applied to files, if it cannot.
fn describe_unappliable(section: &[u8]) -> Option<&'static str> {
    // `git diff` without `--binary` only says that such a file differs.
    static BINARY_STUB: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\Adiff --git .*\n(?:[a-z]+ [^-].*\n)*?Binary files .* differ\n")
            .expect("a valid pattern")
    });
    static SUBMODULE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?-u)\Adiff --git .*\n(?:[a-z]+ .*\n)*--- .*\n\+\+\+ .*\n@@ .*\n(?:[-+]Subproject commit [0-9a-f]{40,}(?:-dirty)?\n){1,2}\s*\z";
        Regex::new(pattern).expect("a valid pattern")
    });
    if BINARY_STUB.is_match(section) {
        Some("it lacks its binary files' data")
    } else if SUBMODULE.is_match(section) {
        Some("its change to a submodule's commit has no effect on files")
    } else {
        None
    }
}

/// Returns why the task's own harness skips a section, if it does.
fn describe_skipped(task: &Task, section: &[u8]) -> Option<&'static str> {
    let Tests::Rebench { version: RebenchVersion::V2_1, .. } = task.answers.tests else {
        return None;
    };
    let skipped_path =
        regex!(r"^\.gitmodules$|\.(tar\.gz|tgz|zip|rej|snap)$|/snapshots/|^testdata/result/");
    let paths = diff::paths(&String::from_utf8_lossy(section));
    let is_skipped = !paths.is_empty() && paths.iter().all(|path| skipped_path.is_match(path));
    is_skipped.then_some("SWE-rebench V2.1 skips its snapshots, archives and .gitmodules")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sections_without_file_contents_are_removed() {
        let mode = "diff --git a/m b/m\nold mode 100644\nnew mode 100755\n";
        let stub = "diff --git a/b b/b\nindex 1..2 100644\nBinary files a/b and b/b differ\n";
        let text = "diff --git a/t b/t\n--- a/t\n+++ b/t\n@@ -0,0 +1 @@\n+Binary files a differ\n";
        let commit = "0".repeat(40);
        let submodule = format!(
            "diff --git a/s b/s\n--- a/s\n+++ b/s\n@@ -1 +1 @@\n-Subproject commit {commit}\n+Subproject commit {commit}-dirty\n"
        );
        let patch = [mode, stub, text, &submodule, stub].concat();
        assert_eq!(remove_unappliable_sections(patch.as_bytes()), [mode, text].concat().as_bytes());
    }

    #[test]
    fn sections_cover_all_hunks_and_omit_a_commit_message() {
        let plain = "--- a/p\n+++ b/p\n@@ -1 +1 @@\n-a\n+diff --git b\n";
        let git = "diff --git a/g b/g\nold mode 100644\nnew mode 100755\n";
        for (patch, expected) in [
            (format!("{plain}{git}{git}"), vec![plain, git, git]),
            (format!("Subject: a fix\n\n{git}"), vec![git]),
            ("No patch.\n".to_owned(), vec!["No patch.\n"]),
        ] {
            assert_eq!(
                split_sections(patch.as_bytes()),
                Vec::from_iter(expected.into_iter().map(str::as_bytes))
            );
        }
    }
}
