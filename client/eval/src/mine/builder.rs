//! An agent rebuilds a session's work in a sandbox. What it hands in is built and tried, and is kept
//! only if the reference solution passes and doing nothing fails.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cordon_api::{Command, Sandbox};
use cordon_grader::{Grader, Submission};
use cordon_report::{Status, Step, Trajectory, write_file};
use cordon_task::anchors::{Intent, RUBRIC};
use cordon_task::{abridged, excerpt};
use minijinja::context;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Candidate, Source, WORK, Works, folder, outline};
use crate::inquiry::Inquiry;
use crate::judge::write_rubric;
use crate::{Fault, Model, Settings, Shell, Tool, prompt};

pub const REPOSITORY: &str = "/workspace/repo";
const LOG: &str = "/tmp/session.json";
const MAX_STEPS: u64 = 150;
const TIME: Duration = Duration::from_secs(3600);
const MAX_DRAFTS: usize = 3;
const MAX_LOG_BYTES: usize = 4000;

/// Hands in the task, to be built and tried.
#[derive(Deserialize, JsonSchema)]
pub struct Draft {
    pub commit: String,
    pub install: String,
    pub first_message: usize,
    pub notes: String,
    pub intents: Vec<Intent>,
}

impl Works<'_> {
    /// The inner error is why the session gives no task.
    pub(super) async fn build(
        &self,
        model: &Model,
        candidate: &Candidate,
    ) -> Result<Result<(), String>, Fault> {
        let image = self.supply.ensure(&self.miner.image).await?;
        let sandbox = self.client.create(&image.name, &self.sandbox_options()).await?;
        furnish(&sandbox, candidate).await?;
        let environment = BTreeMap::new();
        let shell = Shell {
            sandbox: &sandbox,
            directory: REPOSITORY,
            user: "0",
            environment: &environment,
        };
        let inquiry = Inquiry::of(model, &self.meter).at(shell, MAX_STEPS, TIME);
        let system = prompt::BUILDER.render(context!(directory => REPOSITORY, log => LOG));
        let mut talk = Trajectory::opening(system, outline::of(candidate));

        let place = self.out.join(WORK).join(&candidate.name);
        let mut problem = String::new();
        for _ in 0..MAX_DRAFTS {
            let check =
                |draft: Draft| match candidate.recording.user_messages().nth(draft.first_message) {
                    Some(instruction) => Ok((instruction, draft)),
                    None => Err("the user sent no message of that number".to_owned()),
                };
            let (instruction, draft) =
                inquiry.ask(&mut talk, Tool::taking::<Draft>("task"), check).await?;
            let parts = folder::Parts {
                instruction,
                draft,
                recording: &candidate.recording,
                image: &self.miner.image,
            };
            let tried = async {
                parts.write(&sandbox, &place).await?;
                self.try_out(model, &place).await
            };
            problem = match tried.await {
                Ok(()) => return Ok(Ok(folder::keep(&place, &self.out.join(&candidate.name))?)),
                Err(Fault { class: Status::Task | Status::Verifier, message }) => message,
                Err(fault) => return Err(fault),
            };
            talk.steps.push(Step::User(prompt::REJECTED.render(context!(problem => &problem))));
        }
        Ok(Err(excerpt(&problem)))
    }

    /// Adds the rubric, if the task is sound.
    async fn try_out(&self, model: &Model, place: &Path) -> Result<(), Fault> {
        let mut tasks = cordon_task::load(&place.to_string_lossy(), &Default::default()).await?;
        let task = Arc::new(tasks.swap_remove(0));
        self.supply.fetch(&task).await?;
        let grader =
            Grader::new(self.client, task.clone(), Settings::default().build_grader_config(&task)?);
        let reference = task.answers.reference_patch.clone().unwrap_or_default();
        let tried = async {
            for (patch, should_pass) in [(reference, true), (String::new(), false)] {
                let graded = Box::pin(grader.grade(Submission::from_patch(patch.into()))).await?;
                if graded.verdict.is_resolved() != should_pass {
                    let what = if should_pass { "fails with" } else { "passes without" };
                    let log = abridged(&String::from_utf8_lossy(&graded.log), MAX_LOG_BYTES);
                    return Err(Fault::task(format!(
                        "check.sh {what} the change ({}):\n{log}",
                        graded.verdict
                    )));
                }
            }
            write_rubric(model, &task, &grader, &self.meter).await
        };
        let rubric = tried.await;
        grader.remove_snapshots().await;
        Ok(write_file(
            &place.join(RUBRIC),
            format!("{:#}\n", serde_json::json!(rubric?)).as_bytes(),
        )?)
    }
}

/// Puts the session and a clone in the sandbox. A local repository's remotes, which may hold a
/// password, are gone before the agent starts.
async fn furnish(
    sandbox: &Sandbox,
    Candidate { recording, source, .. }: &Candidate,
) -> Result<(), Fault> {
    const ORIGIN: &str = "/tmp/origin.git";
    let origin = match source {
        Source::Local(path) => {
            sandbox.as_user("0").copy_in(&path.join(".git"), ORIGIN).await.map(|()| ORIGIN)?
        }
        Source::Remote(url) => url,
    };
    let script = include_str!("clone.sh");
    let clone = Command::new(["bash", "-c", script, "clone", origin, REPOSITORY, LOG])
        .user("0")
        .timeout(TIME);
    let log = format!("{:#}", recording.to_published());
    let output = sandbox.exec_with_input(&clone, log.as_bytes()).await?;
    match output.outcome.is_success() {
        true => Ok(()),
        false => Err(Fault::task(format!(
            "cannot clone {origin}: {}; see --repository and --clone",
            excerpt(&output.stderr_text())
        ))),
    }
}
