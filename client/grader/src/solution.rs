//! Runs a task's reference solution in a workspace.

use std::path::Path;
use std::time::Instant;

use cordon_api::Command;
use cordon_report::Action;
use cordon_task::kind::TaskKind;

use crate::error::TaskAttribution;
use crate::prepare::PreparedTask;
use crate::runner::harbor::mentions_path;
use crate::script::ScriptRunner;
use crate::store::check_out_stage;
use crate::submission::stage_leniently;
use crate::{Error, Workspace};

const SOLUTION_DIRECTORY: &str = "/solution";
const SOLUTION_COMMAND: &str = "/solution/solve.sh";
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// Runs `solve.sh` and returns its command and output, or else applies the reference patch.
pub async fn run_solution(
    prepared: &PreparedTask,
    workspace: &Workspace,
) -> Result<Option<Action>, Error> {
    if let Some(directory) = prepared.task.answers.solution() {
        return run_script(prepared, workspace, &directory).await.map(Some);
    }
    let origin = workspace.origin.as_deref();
    let repository = origin.and_then(|origin| origin.repository.as_deref());
    let (Some(patch), Some(origin), Some(directory)) =
        (prepared.task.reference_patch(), origin, repository)
    else {
        return Err(Error::Task("it has no reference solution; add solution/solve.sh".into()));
    };
    let repository = ScriptRunner { sandbox: &workspace.sandbox, directory };
    let apply = async {
        origin.install_store(&workspace.sandbox).await?;
        stage_leniently(prepared, repository, patch.as_bytes()).await?;
        check_out_stage(repository, &[]).await
    };
    apply.await.attribute_to_task("apply the reference patch").map(|()| None)
}

/// As in Harbor, the work is graded however the script ends.
async fn run_script(
    prepared: &PreparedTask,
    workspace: &Workspace,
    solution_directory: &Path,
) -> Result<Action, Error> {
    const ACTION: &str = "run solution/solve.sh";
    let task = &prepared.task;
    let root = ScriptRunner::at_root(&workspace.sandbox);
    let installed = root.install_scripts(solution_directory, SOLUTION_DIRECTORY, "solve.sh").await;
    installed.attribute_to_task(ACTION)?;

    let mut env = workspace.environment.clone();
    env.insert("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned());
    env.extend(task.machine.solution_environment.clone());
    let command = Command { env, ..Command::new(["bash", "-c", SOLUTION_COMMAND]) }
        .cwd(&workspace.directory)
        .user(&workspace.user)
        .merge_stderr()
        .max_output_bytes(MAX_OUTPUT_BYTES)
        .timeout(task.machine.agent.timeout.unwrap_or(prepared.config.test_timeout));
    let started_at = Instant::now();
    let output = workspace.sandbox.exec(&command).await.attribute_to_task(ACTION)?;
    let seconds = started_at.elapsed().as_secs_f64();

    // The runner would otherwise flag these files as the agent's.
    let is_cleared = prepared.config.seal && task.kind() == TaskKind::Repository;
    if is_cleared && !mentions_path(prepared, SOLUTION_DIRECTORY) {
        root.remove_paths(&[SOLUTION_DIRECTORY.to_owned()]).await.attribute_to_task(ACTION)?;
    }
    Ok(Action {
        command: Some(SOLUTION_COMMAND.to_owned()),
        outcome: Some(output.outcome),
        observation: String::from_utf8_lossy_owned(output.stdout),
        seconds,
        ..Action::default()
    })
}
