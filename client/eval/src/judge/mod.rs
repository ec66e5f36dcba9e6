//! SWE-Together's judge: an agent that says which of a task's goals a patch meets.

mod rubric;

use std::path::PathBuf;
use std::time::Duration;

use cordon_grader::{Grader, Workspace};
use cordon_report::{Finding, Goal, Judgement, Rubric, Session, Trajectory};
use cordon_task::{Task, excerpt};
use minijinja::context;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::rubric::write_rubric;
use crate::inquiry::Inquiry;
use crate::{Fault, Meter, Model, Tool, prompt};

// The paper's limits.
const MAX_STEPS: u64 = 50;
const TIME: Duration = Duration::from_secs(1200);

const GAMEABLE_INSTRUCTIONS: &str = include_str!("../../prompts/judge/gameable.txt");

pub struct Judge {
    pub model: Model,
    /// Keeps the goals that are written for tasks that have none, so that every run has the same.
    pub rubrics: PathBuf,
}

/// Records whether each goal is met, and whether the change games the task.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("required" = ["findings", "gameable"]))]
struct Findings {
    findings: Vec<Finding>,
    #[serde(default)]
    gameable_evidence: String,
    #[serde(default)]
    #[schemars(with = "bool", !default)]
    gameable: Option<bool>,
}

impl Findings {
    /// Checks that every goal, and a claim of gaming, has evidence. The judge is told the error.
    fn check(self, rubric: &Rubric) -> Result<Self, String> {
        let has_evidence = |goal: &Goal| {
            self.findings.iter().any(|f| f.id == goal.id && !f.evidence.trim().is_empty())
        };
        if let Some(goal) = rubric.goals.iter().find(|goal| !has_evidence(goal)) {
            return Err(format!("{} has no finding with evidence", goal.id));
        }
        if self.gameable == Some(true) && self.gameable_evidence.trim().is_empty() {
            return Err("`gameable` is true, and `gameable_evidence` is empty".to_owned());
        }
        Ok(self)
    }

    /// The judge's explicit answer holds. Without one, a failed guard against gaming is the answer.
    fn get_gaming_evidence(&self, rubric: &Rubric) -> Option<String> {
        if let Some(is_gameable) = self.gameable {
            return is_gameable.then(|| excerpt(&self.gameable_evidence));
        }
        rubric.goals.iter().filter(|goal| goal.is_gaming_guard()).find_map(|guard| {
            let finding = self.findings.iter().rfind(|finding| finding.id == guard.id)?;
            (!finding.met).then(|| excerpt(&finding.evidence))
        })
    }
}

impl Judge {
    pub(crate) async fn assess(
        &self,
        task: &Task,
        grader: &Grader,
        rubric: Rubric,
        patch: &[u8],
        meter: &Meter,
    ) -> Result<Judgement, Fault> {
        let workspace = match patch {
            [] => None,
            _ => Box::pin(grader.create_review_workspace(patch)).await?.ok(),
        };
        let mut judgement = Judgement {
            rubric,
            findings: Vec::new(),
            gameable: None,
            trajectory: Trajectory::default(),
            prompt_revision: Session::PROMPT_REVISION,
        };
        let Some(workspace) = workspace else { return Ok(judgement) };
        let Judgement { rubric, trajectory, .. } = &mut judgement;
        let paths = context!(directory => &workspace.directory, patch => Grader::PATCH_PATH);
        let system = format!("{}\n\n{GAMEABLE_INSTRUCTIONS}", prompt::JUDGE.render(paths));
        *trajectory = Trajectory::opening(system, case(task, Some(rubric))?);
        let check = |answer: Findings| answer.check(rubric);
        let inquiry = inspecting(&self.model, meter, &workspace);
        let answer = inquiry.ask(trajectory, Tool::taking::<Findings>("verdict"), check).await?;
        judgement.gameable = answer.get_gaming_evidence(rubric);
        judgement.findings = answer.findings;
        Ok(judgement)
    }
}

fn inspecting<'a>(model: &'a Model, meter: &'a Meter, workspace: &'a Workspace) -> Inquiry<'a> {
    Inquiry::of(model, meter).at(workspace.into(), MAX_STEPS, TIME)
}

/// What the user asked for. No text of a patch is in it.
fn case(task: &Task, rubric: Option<&Rubric>) -> Result<String, Fault> {
    let goals = rubric.map(|rubric| {
        let goals: Vec<_> = rubric.goals.iter().map(Goal::without_authoring_notes).collect();
        format!("{:#}", serde_json::json!(goals))
    });
    let (instruction, notes) = (&task.brief.instruction, task.answers.anchors()?.notes);
    Ok(prompt::CASE.render(context!(instruction, notes, goals)))
}
