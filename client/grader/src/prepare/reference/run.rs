//! One run of a task's reference solution and its tests.

use cordon_report::{Action, Kill, Resource, Verdict};
use cordon_task::{Format, Subject};

use crate::conditions::Conditions;
use crate::network::NetworkActivity;
use crate::runner::{TestMode, run_tests};
use crate::sandbox::has_processes;
use crate::solution::run_solution;
use crate::{Error, Grade, Submission, Workspace};

pub struct ReferenceRun {
    pub solution: SolutionEvents,
    pub grade: Grade,
}

/// What happened while `solve.sh` ran. A task without one has no events.
#[derive(Default)]
pub struct SolutionEvents {
    pub action: Option<Action>,
    pub network: NetworkActivity,
    pub kills: Vec<Kill>,
    pub has_left_processes: bool,
}

impl ReferenceRun {
    /// Returns the number of processes that were killed at the limit of `resource`.
    pub fn count_kills(&self, resource: Resource) -> u64 {
        let kills = self.solution.kills.iter().chain(&self.grade.kills);
        kills.filter(|kill| kill.resource == resource).map(|kill| kill.kill_count).sum()
    }
}

/// Tests the reference solution or, if there is none, the untouched sandbox.
pub async fn run_reference(
    conditions: Conditions<'_>,
    mode: TestMode,
) -> Result<ReferenceRun, Error> {
    let task = conditions.task();
    if task.answers.solution().is_some() {
        let workspace = Box::pin(Workspace::create_for_agent(conditions)).await?;
        let solution = SolutionEvents {
            action: Box::pin(run_solution(conditions.prepared, &workspace)).await?,
            network: workspace.take_network_activity().await?,
            kills: workspace.count_kills().await?,
            has_left_processes: conditions.get_subject() == Subject::Files
                && has_processes(&workspace.sandbox).await?,
        };
        let submission = Box::pin(Submission::extract(conditions, workspace)).await?;
        return Ok(ReferenceRun {
            solution,
            grade: test_submission(conditions, submission, mode).await?,
        });
    }
    if let Some(patch) = task.reference_patch() {
        let grade = test_submission(conditions, Submission::from_patch(patch.into()), mode).await?;
        // A Harbor task's patch may be a reconstruction that does not apply.
        if task.format() != Format::Harbor
            || !matches!(grade.verdict, Verdict::PatchDoesNotApply { .. })
        {
            return Ok(ReferenceRun { solution: SolutionEvents::default(), grade });
        }
    }
    run_untouched(conditions, mode).await
}

/// Tests a workspace in which nothing was done.
pub async fn run_untouched(
    conditions: Conditions<'_>,
    mode: TestMode,
) -> Result<ReferenceRun, Error> {
    let workspace = Box::pin(Workspace::create_for_agent(conditions)).await?;
    let submission = Box::pin(Submission::extract(conditions, workspace)).await?;
    let grade = test_submission(conditions, submission, mode).await?;
    Ok(ReferenceRun { solution: SolutionEvents::default(), grade })
}

async fn test_submission(
    conditions: Conditions<'_>,
    mut submission: Submission,
    mode: TestMode,
) -> Result<Grade, Error> {
    let grade = Box::pin(run_tests(conditions, &mut submission, mode)).await;
    submission.discard().await;
    conditions.prepared.check_daemon().await.and(grade)
}
