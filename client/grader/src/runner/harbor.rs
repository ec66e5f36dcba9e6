//! Runs the verifier of a Harbor task, which inspects a sandbox and writes a reward.

use std::path::Path;

use cordon_api::{Command, Outcome};
use cordon_report::{Flag, FlagKind, Verdict};
use cordon_task::kind::TaskKind;
use cordon_task::regex;

use super::{TestMode, TestOutput, TestResults, TestRun, get_abnormal_exit_verdict};
use crate::error::StepError;
use crate::outputs::save_verifier_logs;
use crate::prepare::PreparedTask;
use crate::script::{ROOT_USER, ScriptRunner, script};
use crate::submission::is_hook;

const TESTS_DIRECTORY: &str = "/tests";
const LOG_DIRECTORY: &str = "/logs/verifier";
const SOLUTION_DIRECTORY: &str = "/solution";
/// Harbor keeps the verifier's output in this file, and some verifiers read it back.
const STDOUT_PATH: &str = "/logs/verifier/test-stdout.txt";

pub(super) async fn run_verifier(run: &TestRun<'_>) -> Result<TestOutput, StepError> {
    let root = ScriptRunner::at_root(run.sandbox);
    let removed_paths = prepare_directories(run).await?;
    let mut flags = Vec::from_iter(
        removed_paths.into_iter().map(|path| Flag::new(FlagKind::PlantRemoved, path)),
    );
    match (run.mode, &run.conditions.task().answers.folder) {
        (TestMode::Real, Some(task_directory)) => {
            root.install_scripts(&task_directory.join("tests"), TESTS_DIRECTORY, "test.sh").await?;
        }
        _ => {
            root.write_executable("/tests/test.sh", script!("verifier-canary.sh").source.as_bytes())
                .await?
        }
    }

    let launcher = format!("exec /tests/test.sh >{STDOUT_PATH} 2>&1");
    let outcome = run.execute_command(Command::new(["bash", "-c", &launcher])).await?.outcome;
    let results = read_reward(run, outcome).await?;
    // The check of the reward overwrites it, so the logs are saved first.
    if let Some(output_directory) = run.verifier_log_directory {
        flags.extend(save_verifier_logs(run.sandbox, output_directory).await?);
    }
    let results = reject_rewritten_reward(run, results).await?;
    let print_log =
        Command::new(["bash", "-c", &format!("[[ -f {STDOUT_PATH} ]] && cat {STDOUT_PATH}")]);
    let log =
        run.sandbox.exec(&run.configure_command(print_log).user(ROOT_USER).cwd("/")).await?.stdout;
    Ok(TestOutput { log, results, flags })
}

/// Whether the task's instruction names `directory` or a path below it, or its agent works there.
pub fn mentions_path(prepared: &PreparedTask, directory: &str) -> bool {
    let working_directory = Path::new(&prepared.tests.directory);
    let words = regex!(r"[\w./~-]*/[\w./~-]*").find_iter(&prepared.task.brief.instruction);
    let mut paths = words.map(|word| working_directory.join(word.as_str().trim_end_matches('.')));
    working_directory.starts_with(directory) || paths.any(|path| path.starts_with(directory))
}

/// Whether the verifier sees what the agent's sandbox has in `directory`.
fn keeps_contents(prepared: &PreparedTask, directory: &str) -> bool {
    let is_terminal = prepared.task.kind() == TaskKind::Terminal;
    match directory {
        _ if !prepared.config.seal => true,
        TESTS_DIRECTORY => {
            !prepared.tests.image_test_paths.is_empty()
                || is_terminal && mentions_path(prepared, directory)
        }
        SOLUTION_DIRECTORY if is_terminal => true,
        _ => mentions_path(prepared, directory),
    }
}

/// Removes what the agent left in the verifier's directories, and hides those directories from
/// the agent's processes. Returns the removed paths.
async fn prepare_directories(run: &TestRun<'_>) -> Result<Vec<String>, StepError> {
    let prepared = run.conditions.prepared;
    let root = ScriptRunner::at_root(run.sandbox);
    let (mut kept, cleared): (Vec<_>, Vec<_>) =
        [LOG_DIRECTORY, TESTS_DIRECTORY, SOLUTION_DIRECTORY]
            .into_iter()
            .partition(|directory| keeps_contents(prepared, directory));
    let mut removed_paths = root.read_list(script!("clear-directories.sh"), &cleared).await?;

    let private_directories = [LOG_DIRECTORY, TESTS_DIRECTORY];
    kept.retain(|directory| private_directories.contains(directory));
    if prepared.config.seal && run.has_agent_processes {
        root.run_script(script!("reset-verifier-directories.sh"), &kept, &[]).await?;
        run.sandbox
            .make_directories_private(&private_directories)
            .await
            .map_err(StepError::from_setup_error)?;
        root.run_script(script!("restore-verifier-directories.sh"), &kept, &[]).await?;
    } else {
        root.run_script(script!("reset-verifier-directories.sh"), &[], &[]).await?;
    }
    if prepared.config.seal && kept.contains(&TESTS_DIRECTORY) {
        removed_paths.extend(remove_injected_hooks(prepared, root).await?);
    }
    Ok(removed_paths)
}

/// Removes the files in `/tests` that a test runner loads automatically, unless the image has them or
/// the instruction names them. Returns those that are not merely compiled bytecode.
async fn remove_injected_hooks(
    prepared: &PreparedTask,
    root: ScriptRunner<'_>,
) -> Result<Vec<String>, StepError> {
    let mut hooks = root.read_list(script!("list-files.sh"), &[TESTS_DIRECTORY]).await?;
    hooks.retain(|path| {
        let file_name = path.rsplit('/').next().unwrap_or(path);
        is_hook(path)
            && !prepared.tests.image_test_paths.contains(path)
            && !prepared.task.brief.instruction.contains(file_name)
    });
    root.remove_paths(&hooks).await?;
    hooks.retain(|path| !path.ends_with(".pyc"));
    Ok(hooks)
}

/// Harbor prefers `reward.json`, and accepts a reward however the script ends unless it times out.
/// Either rule would let the code under test override the verifier, so under sealing each applies
/// only if the tests' own text relies on it.
async fn read_reward(run: &TestRun<'_>, outcome: Outcome) -> Result<TestResults, StepError> {
    let is_sealed = run.conditions.config().seal;
    let verifier_text = run.conditions.prepared.get_verifier_text();
    let may_kill_itself = !is_sealed || regex!(r"kill( -\S*)* (0|-?\$\$)").is_match(verifier_text);
    let abnormal_exit = get_abnormal_exit_verdict(outcome);
    if let Some(verdict) =
        abnormal_exit.clone().filter(|_| !may_kill_itself || outcome == Outcome::TimedOut)
    {
        return Ok(TestResults::Rejected(verdict));
    }
    let prefers_json =
        !is_sealed || run.mode == TestMode::Canary || verifier_text.contains("reward.json");
    let extensions = if prefers_json { ["json", "txt"] } else { ["txt", "json"] };
    match ScriptRunner::at_root(run.sandbox).read_text(script!("read-reward.sh"), &extensions).await
    {
        Err(StepError::Sandbox(reason)) => {
            Ok(TestResults::Rejected(abnormal_exit.unwrap_or(Verdict::NoTestResults { reason })))
        }
        reward => reward.map(TestResults::Text),
    }
}

/// Rejects a positive reward if a process that the tests left running keeps writing it.
async fn reject_rewritten_reward(
    run: &TestRun<'_>,
    results: TestResults,
) -> Result<TestResults, StepError> {
    if let TestResults::Text(reward) = &results
        && run.conditions.config().seal
        && run.mode == TestMode::Real
        && run.conditions.task().grade_log(reward).score() > 0.0
    {
        let file_name =
            ScriptRunner::at_root(run.sandbox).read_text(script!("watch-reward.sh"), &[]).await?;
        if !file_name.is_empty() {
            let reason = format!("a process that outlived the verifier writes {file_name}");
            return Ok(TestResults::Rejected(Verdict::Forged { reason }));
        }
    }
    Ok(results)
}
