//! A task's goals: those that it was published with, or else written once and kept.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use cordon_grader::Grader;
use cordon_report::{Goal, Rubric, Status, Trajectory};
use cordon_task::Task;
use cordon_task::anchors::read_rubric;
use minijinja::context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Judge, case, inspecting};
use crate::{Fault, Meter, Model, Tool, prompt};

/// Records the task's goals.
#[derive(Deserialize, JsonSchema)]
struct Goals {
    goals: Vec<Draft>,
}

#[derive(Deserialize, JsonSchema)]
struct Draft {
    goal: String,
    tier: Tier,
    weight: f64,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Tier {
    Core,
    Secondary,
    Polish,
}

impl Judge {
    pub(crate) async fn rubric(
        &self,
        task: &Task,
        grader: &Grader,
        meter: &Meter,
    ) -> Result<Rubric, Fault> {
        if let Some(published) = task.answers.rubric()? {
            return Ok(published);
        }
        let path = self.rubrics.join(format!("{}.json", task.digest()));
        loop {
            if let Some(frozen) = read_rubric(&path)? {
                return Ok(frozen);
            }
            let rubric = write_rubric(&self.model, task, grader, meter).await?;
            freeze(&rubric, &path).map_err(|error| Fault {
                class: Status::Infrastructure,
                message: format!(
                    "cannot write {}: {error}; choose other --rubrics",
                    path.display()
                ),
            })?;
        }
    }
}

/// Of two runs that write a task's goals at once, the first has its way.
fn freeze(rubric: &Rubric, path: &Path) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    std::fs::create_dir_all(directory)?;
    let mut file =
        tempfile::Builder::new().make_in(directory, |path| std::fs::File::create_new(path))?;
    writeln!(file, "{:#}", serde_json::json!(rubric))?;
    match file.persist_noclobber(path) {
        Err(refusal) if refusal.error.kind() != ErrorKind::AlreadyExists => Err(refusal.error),
        _ => Ok(()),
    }
}

pub async fn write_rubric(
    model: &Model,
    task: &Task,
    grader: &Grader,
    meter: &Meter,
) -> Result<Rubric, Fault> {
    let reference = task.answers.reference_patch.as_deref().unwrap_or_default();
    let workspace = Box::pin(grader.create_review_workspace(reference.as_bytes())).await?;
    let workspace =
        workspace.map_err(|why| Fault::task(format!("cannot apply the reference patch: {why}")))?;
    let system = prompt::RUBRIC_WRITER.render(context!(
        directory => &workspace.directory,
        patch => Grader::PATCH_PATH,
        has_reference => !reference.is_empty(),
    ));
    let mut trajectory = Trajectory::opening(system, case(task, None)?);
    inspecting(model, meter, &workspace)
        .ask(&mut trajectory, Tool::taking::<Goals>("goals"), scaled)
        .await
}

fn scaled(Goals { goals }: Goals) -> Result<Rubric, String> {
    if !goals.iter().any(|goal| goal.tier == Tier::Core) {
        return Err("at least one goal must be core".to_owned());
    }
    if goals.iter().any(|goal| goal.weight <= 0.0 || goal.goal.trim().is_empty()) {
        return Err("each goal needs a text and a weight above 0".to_owned());
    }
    let total: f64 = goals.iter().map(|goal| goal.weight).sum();
    let goals = goals.into_iter().zip(1..).map(|(Draft { goal, tier, weight }, number)| Goal {
        id: format!("goal_{number}"),
        goal,
        weight: weight / total,
        notes: [("tier".to_owned(), serde_json::json!(tier))].into_iter().collect(),
    });
    let rubric = Rubric { goals: goals.collect() };
    rubric.check().map(|()| rubric)
}
