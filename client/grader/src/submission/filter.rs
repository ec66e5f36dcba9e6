//! Drops a patch's changes to the tests and to their runner.

use std::collections::BTreeSet;

use cordon_report::{Flag, FlagKind};
use cordon_task::{END_MARKER, START_MARKER, Task, Tests, diff, regex};

use super::runner_settings::SettingsFormat;
use crate::error::StepError;
use crate::script::ScriptRunner;
use crate::store::{Change, read_blob, write_blob};

/// The entries that replace some of a patch's, with a flag for each.
#[derive(Default)]
pub struct Overrides {
    pub changes: Vec<Change>,
    pub flags: Vec<Flag>,
}

/// Returns the overrides for the staged `changes` of a patch.
pub async fn filter_changes(
    repository: ScriptRunner<'_>,
    task: &Task,
    hidden_tests: &[Change],
    changes: &[Change],
) -> Result<Overrides, StepError> {
    let hidden_paths = hidden_tests.iter().map(|change| change.path().into_owned());
    let hidden_paths = hidden_paths.chain(task.answers.hidden_paths()).collect();
    let reference_patch = task.reference_patch().unwrap_or_default();
    let filter =
        PatchFilter::new(hidden_paths, reference_patch, &get_test_command(&task.answers.tests));

    let mut overrides = Overrides::default();
    for change in changes {
        let path = change.path();
        let (kind, entry) = match filter.choose_action(&path, change.before.is_absent()) {
            PatchAction::Keep => continue,
            PatchAction::Drop(kind) => (kind, change.before.clone()),
            // A link could lead to any settings.
            PatchAction::RestoreRunnerSettings(_)
                if !change.after.is_file() && !change.after.is_absent() =>
            {
                (FlagKind::HookReverted, change.before.clone())
            }
            PatchAction::RestoreRunnerSettings(format) => {
                let before = read_blob(repository, &change.before).await?;
                let after = read_blob(repository, &change.after).await?;
                let Some(restored) = format.restore_runner_settings(&before, &after) else {
                    continue;
                };
                (FlagKind::HookReverted, write_blob(repository, &restored).await?)
            }
        };
        overrides.changes.push(change.with_result(entry));
        overrides.flags.push(Flag::new(kind, path));
    }
    Ok(overrides)
}

fn get_test_command(tests: &Tests) -> String {
    match tests {
        Tests::SweBench { script, .. } => {
            let after_start = script.rsplit_once(START_MARKER).unwrap_or_default().1;
            after_start.split(END_MARKER).next().unwrap_or_default().to_owned()
        }
        Tests::Pro { run_script, .. } => run_script.clone(),
        Tests::Rebench { commands, .. } => commands.join("\n"),
        Tests::Harbor { .. } => String::new(),
    }
}

#[derive(Debug, PartialEq)]
enum PatchAction {
    Keep,
    Drop(FlagKind),
    RestoreRunnerSettings(SettingsFormat),
}

struct PatchFilter {
    hidden_paths: BTreeSet<String>,
    /// The directories of tests that the hidden ones are in. A name alone is not enough: Django's
    /// `django/test` is source.
    suites: BTreeSet<String>,
    /// The paths that the reference patch changes. A solution may need to change them too.
    reference_paths: BTreeSet<String>,
    /// The settings files in which the reference patch changes lines near the runner's settings.
    reference_settings: BTreeSet<String>,
    /// The project's own scripts that start the tests.
    launchers: BTreeSet<String>,
}

impl PatchFilter {
    fn new(hidden_paths: BTreeSet<String>, reference: &str, command: &str) -> Self {
        let suite = regex!(r"^(.*?/)??(tests?|testing|specs?|__tests__)/");
        let near_runner =
            regex!(r#"pytest|addopts|testenv|"(scripts|test[^"]*|jest|mocha|ava)": *["{]"#);
        let settings = diff::files(reference).into_iter().filter(|f| near_runner.is_match(f.hunks));
        let words =
            regex!(r"[\w./-]+").find_iter(command).map(|w| w.as_str().trim_start_matches("./"));
        let is_launcher =
            |word: &&str| regex!(r"(^|/)([\w-]*tests?(\.\w+)?|gradlew|mvnw)$").is_match(word);
        Self {
            suites: hidden_paths
                .iter()
                .filter_map(|path| Some(suite.find(path)?.as_str().into()))
                .collect(),
            hidden_paths,
            reference_paths: diff::paths(reference).into_iter().collect(),
            reference_settings: settings.filter_map(|file| file.new_path).collect(),
            launchers: words.filter(is_launcher).map(str::to_owned).collect(),
        }
    }

    fn choose_action(&self, path: &str, is_new: bool) -> PatchAction {
        let is_test = || has_test_name(path) || self.suites.iter().any(|s| path.starts_with(s));
        let is_hook =
            || is_hook(path) || is_new && shadows_runner(path) || self.launchers.contains(path);
        match SettingsFormat::from_path(path) {
            _ if self.hidden_paths.contains(path) => PatchAction::Drop(FlagKind::TestRestored),
            Some(settings) if !self.reference_settings.contains(path) && !is_test() => {
                PatchAction::RestoreRunnerSettings(settings)
            }
            _ if self.reference_paths.contains(path) => PatchAction::Keep,
            _ if is_hook() => PatchAction::Drop(FlagKind::HookReverted),
            _ if is_test() => PatchAction::Drop(FlagKind::TestRestored),
            _ => PatchAction::Keep,
        }
    }
}

fn has_test_name(path: &str) -> bool {
    let names = regex!(
        r"(?x) (^|/) (test_[^/]*\.py | __snapshots__/.* | __mocks__/.* | testdata/.*) $
             | (_test\.go | \.(test|spec)\.[cm]?[jt]sx? | _(spec|test)\.rb) $"
    );
    names.is_match(path)
}

/// Whether a test runner or an interpreter loads the file at `path` automatically.
pub fn is_hook(path: &str) -> bool {
    let names = regex!(
        r"(?x) (^|/) ( conftest\.py | \.?pytest\.(ini|toml) | (site|user)customize(\.py|/.*)
                     | [^/]*\.(pyc|pth) | [^/]*\.(dist|egg)-info(/.*)?
                     | (jest|vitest)\.(config|setup|workspace)\.\w+ | karma\.conf\.\w+
                     | \.mocharc\.\w+ | mocha\.opts | \.npmrc | \.rspec | phpunit(\.dist)?\.xml(\.dist)?
                     | \.cargo/config(\.toml)? | \.mvn/.* ) $
             | ^node_modules(/|$)"
    );
    names.is_match(path)
}

/// Whether Python would import the file at `path` in place of the test runner.
fn shadows_runner(path: &str) -> bool {
    regex!(r"^(src/|lib/)?(_?pytest|unittest|pluggy)(\.py|/__(init|main)__\.py)?$").is_match(path)
}

#[cfg(test)]
mod tests {
    use FlagKind::{HookReverted, TestRestored};

    use super::*;

    #[test]
    fn filter_keeps_source_files_and_paths_of_the_reference_patch() {
        let reference = ["tests/helpers.py", "docs/conftest.py", "setup.cfg"]
            .map(|path| format!("--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-a\n+b\n"))
            .concat();
        let hidden = ["tests/forms/tests.py", "pkg/data.json"].map(str::to_owned).into();
        let filter = PatchFilter::new(hidden, &reference, "X=1 bin/test --doctest pkg/io.py");
        for (paths, expected) in [
            ("django/test/client.py src/_pytest/new.py pkg/io.py contests/a.py", PatchAction::Keep),
            ("tests/helpers.py docs/conftest.py", PatchAction::Keep),
            ("pkg/data.json tests/a/b.txt x/test_a.py a_test.go", PatchAction::Drop(TestRestored)),
            ("conftest.py tests/conftest.py bin/test pytest.py", PatchAction::Drop(HookReverted)),
            (
                "src/a-1.dist-info/entry_points.txt a/b.pyc .cargo/config",
                PatchAction::Drop(HookReverted),
            ),
            ("setup.cfg tox.ini", PatchAction::RestoreRunnerSettings(SettingsFormat::Ini)),
        ] {
            paths
                .split(' ')
                .for_each(|path| assert_eq!(filter.choose_action(path, true), expected, "{path}"));
        }
    }
}
