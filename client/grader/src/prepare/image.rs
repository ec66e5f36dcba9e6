//! The first steps in a task's image: its working directory, its repository and the task's kind.

use cordon_api::{Client, ImageConfig, Sandbox, SandboxOptions};
use cordon_task::{Format, Task, diff};

use crate::Error;
use crate::config::get_offline_policy;
use crate::error::{StepError, TaskAttribution};
use crate::sandbox::discard_sandbox;
use crate::script::{ScriptRunner, script};

/// Makes `task` a repository task if its image has upstream commits after HEAD. Call it before the
/// task's policies are chosen. The image must be present.
pub async fn inspect_image(client: &Client, task: &mut Task) -> Result<(), Error> {
    if !task.kind_depends_on_image() {
        return Ok(());
    }
    let image = &task.machine.image;
    let directory = get_working_directory(task, &client.image(image).await?.config);
    let options =
        SandboxOptions { policy: Some(get_offline_policy()), ..SandboxOptions::default() };
    let sandbox = client.create(image, &options).await?;
    let found = has_upstream_commits(task, &sandbox, &directory).await;
    discard_sandbox(sandbox).await;
    task.machine.harbor.image_has_upstream_commits =
        found.attribute_to_task(&format!("inspect {directory} in {image}"))?;
    Ok(())
}

async fn has_upstream_commits(
    task: &Task,
    sandbox: &Sandbox,
    directory: &str,
) -> Result<bool, StepError> {
    let Some(repository) = set_up_directory(task, sandbox, directory).await? else {
        return Ok(false);
    };
    let runner = ScriptRunner { sandbox, directory: &repository };
    match runner.read_text(script!("find-upstream-refs.sh"), &[]).await {
        Ok(refs) => Ok(!refs.is_empty()),
        // A repository that git cannot walk is the subject of its task.
        Err(StepError::Sandbox(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

pub fn get_working_directory(task: &Task, image: &ImageConfig) -> String {
    let image_directory = image.working_dir.clone().filter(|directory| !directory.is_empty());
    task.machine.directory.clone().or(image_directory).unwrap_or_else(|| "/".to_owned())
}

/// Brings `directory` to the state in which the benchmark starts its agent. Returns the path of the
/// task's repository, which only a Harbor task may lack.
pub async fn set_up_directory(
    task: &Task,
    sandbox: &Sandbox,
    directory: &str,
) -> Result<Option<String>, StepError> {
    let runner = ScriptRunner { sandbox, directory };
    if task.format() != Format::Harbor {
        if let Some(commit) = &task.machine.reset_to {
            runner.run_script(script!("reset-repository.sh"), &[commit], &[]).await?;
        }
        return Ok(Some(directory.to_owned()));
    }
    let root = ScriptRunner::at_root(sandbox);
    root.run_script(script!("create-directories.sh"), &[directory], &[]).await?;
    if let Some(source) = &task.machine.upload {
        root.upload_directory(source, directory).await?;
    }
    let changed_files = diff::files(task.reference_patch().unwrap_or_default());
    let changed_path = changed_files.into_iter().find_map(|file| file.old_path).unwrap_or_default();
    let repository = runner.read_text(script!("find-repository.sh"), &[&changed_path]).await?;
    Ok(Some(repository).filter(|path| !path.is_empty()))
}
