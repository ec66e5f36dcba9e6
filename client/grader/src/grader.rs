//! The entry point: one task's preparation and reference check, shared by all of its attempts.

use std::path::Path;
use std::sync::Arc;

use cordon_api::{Client, Commit, ImageConfig, ImageInfo, Sandbox};
use cordon_report::{Action, Adjustment, AdjustmentKind, Flag, Verdict};
use cordon_task::{Format, Task};
use tokio::sync::OnceCell;

use crate::canary::{self, Canary};
use crate::conditions::Conditions;
use crate::error::TaskAttribution;
use crate::prepare::reference::{self, Adjustments, ReferenceCheck, ReferenceStatus};
use crate::prepare::{Cached, PreparedTask, get_or_compute};
use crate::runner::{TestMode, run_tests};
use crate::sandbox::snapshot_files;
use crate::script::{PRIVATE_DIRECTORY, ScriptRunner};
use crate::submission::{DiffTracker, extract_patch};
use crate::{Error, Grade, GraderConfig, Submission, Workspace, outputs, solution, workspace};

/// Prepares one task when it is first needed, and grades any number of attempts at it.
pub struct Grader {
    client: Client,
    task: Arc<Task>,
    config: GraderConfig,
    prepared: Cached<PreparedTask>,
    /// The adjustments that hold until the reference check has run.
    initial_adjustments: OnceCell<Adjustments>,
    /// The result of an earlier run's reference check.
    stored_check: OnceCell<Option<ReferenceCheck>>,
    check: Cached<ReferenceCheck>,
    /// The verdict of the reference solution or, without one, of the untouched sandbox.
    reference_verdict: Cached<Verdict>,
    canary: Canary,
}

impl Grader {
    /// The path of the patch in a review workspace.
    pub const PATCH_PATH: &str = workspace::PATCH_PATH;

    /// Creates a grader without contacting the daemon. Every other method needs the task's image.
    pub fn new(client: &Client, task: Arc<Task>, config: GraderConfig) -> Self {
        Self {
            client: client.clone(),
            task,
            config,
            prepared: Cached::new(),
            initial_adjustments: OnceCell::new(),
            stored_check: OnceCell::new(),
            check: Cached::new(),
            reference_verdict: Cached::new(),
            canary: Canary::default(),
        }
    }

    /// Grades the reference solution, and adjusts the conditions of all later calls as far as it
    /// needs. The check runs once, and not at all if its result is cached on disk.
    pub async fn check_reference(&self) -> Result<&ReferenceCheck, Error> {
        if let Some(check) = self.find_reference_check().await? {
            return Ok(check);
        }
        get_or_compute(&self.check, async || {
            let conditions = self.get_conditions().await?;
            reference::run_check(conditions.prepared, conditions.adjustments.clone()).await
        })
        .await
    }

    /// Returns the result of the reference check, if it has run or is cached on disk.
    pub async fn find_reference_check(&self) -> Result<Option<&ReferenceCheck>, Error> {
        let prepared = self.prepare().await?;
        let stored = self.stored_check.get_or_init(async || reference::load_check(prepared)).await;
        Ok(stored.as_ref().or_else(|| self.check.get()?.as_ref().ok()))
    }

    /// Returns the changes to the default conditions that hold now.
    pub async fn list_adjustments(&self) -> Result<Vec<Adjustment>, Error> {
        let mut adjustments = self.get_conditions().await?.adjustments.describe();
        if self.config.seal && self.task.machine.harbor.image_has_upstream_commits {
            let repository = self.prepare().await?.tests.repository.clone().unwrap_or_default();
            adjustments
                .push(Adjustment { kind: AdjustmentKind::SealedByImage, detail: repository });
        }
        Ok(adjustments)
    }

    /// Creates the sandbox of one attempt. The first call seals the task, and verifies the seal.
    pub async fn create_workspace(&self) -> Result<Workspace, Error> {
        Workspace::create_for_agent(self.get_conditions().await?).await
    }

    /// Creates a sandbox with `patch` applied and the task's tests installed, in which a model can
    /// review the patch. It holds neither the reference solution nor any trace of the patch's
    /// author. The inner error is the reason why the patch does not apply.
    pub async fn create_review_workspace(
        &self,
        patch: &[u8],
    ) -> Result<Result<Workspace, String>, Error> {
        Workspace::create_for_review(self.get_conditions().await?, patch).await
    }

    /// Runs the reference solution in `workspace`. Returns the command and output of a `solve.sh`.
    pub async fn run_reference_solution(
        &self,
        workspace: &Workspace,
    ) -> Result<Option<Action>, Error> {
        solution::run_solution(self.prepare().await?, workspace).await
    }

    /// Returns the changes in an agent's sandbox, unless the agent has made that impossible. The
    /// agent is not disturbed.
    pub async fn extract_patch(&self, sandbox: &Sandbox) -> Result<Option<Vec<u8>>, Error> {
        let conditions = self.get_conditions().await?;
        let origin = conditions.get_agent_environment().await?;
        Ok(extract_patch(conditions.prepared, origin, sandbox).await?.diff.ok())
    }

    /// Creates a tracker of the changes that an agent makes from turn to turn.
    pub fn track_diffs(&self) -> DiffTracker<'_> {
        DiffTracker::new(self)
    }

    /// Copies a Harbor task's artifacts from `workspace` into `output_directory`. Returns a flag for
    /// each incomplete copy.
    pub async fn save_artifacts(
        &self,
        workspace: &Workspace,
        output_directory: &Path,
    ) -> Result<Vec<Flag>, Error> {
        if self.task.format() != Format::Harbor {
            return Ok(Vec::new());
        }
        let artifacts = &self.task.machine.harbor.artifacts;
        outputs::save_artifacts(&workspace.sandbox, artifacts, output_directory).await
    }

    /// Ends an attempt, and returns what is to be graded.
    pub async fn extract_submission(&self, workspace: Workspace) -> Result<Submission, Error> {
        Submission::extract(self.get_conditions().await?, workspace).await
    }

    /// Runs the tests on `submission`, and after a success the canary.
    pub async fn grade(&self, mut submission: Submission) -> Result<Grade, Error> {
        let conditions = self.get_conditions().await?;
        let grade = Box::pin(self.grade_submission(conditions, &mut submission)).await;
        submission.discard().await;
        conditions.prepared.check_daemon().await.and(grade)
    }

    async fn grade_submission(
        &self,
        conditions: Conditions<'_>,
        submission: &mut Submission,
    ) -> Result<Grade, Error> {
        let mut grade = run_tests(conditions, submission, TestMode::Real).await?;
        if let Verdict::NoTestResults { .. } = grade.verdict {
            self.require_reference_results(conditions).await?;
        } else if canary::is_enabled(&self.config) && grade.verdict.score() > 0.0 {
            self.canary.check_grade(conditions, submission, &mut grade).await?;
        }
        Ok(grade)
    }

    /// Missing results are the submission's fault only if the reference gets results.
    async fn require_reference_results(&self, conditions: Conditions<'_>) -> Result<(), Error> {
        let status = self.find_reference_check().await?.map(|check| &check.status);
        if matches!(status, Some(ReferenceStatus::Passed)) {
            return Ok(());
        }
        let verdict = get_or_compute(&self.reference_verdict, async || {
            Ok(reference::run_reference(conditions, TestMode::Real).await?.grade.verdict)
        });
        match verdict.await? {
            Verdict::NoTestResults { reason } => Err(reference::build_no_results_error(reason)),
            _ => Ok(()),
        }
    }

    /// Saves what an agent would start with as the image `name`, for another harness.
    pub async fn commit_image(&self, name: &str) -> Result<ImageInfo, Error> {
        if self.prepare().await?.may_have_removed_needed_data()
            && let ReferenceStatus::Failed(failure) = &self.check_reference().await?.status
            && failure.is_caused_by_sealing
        {
            return Err(failure.error.clone());
        }
        // The other harness provides the network, so only the history is adjusted.
        let conditions = self.get_conditions().await?;
        let keeps_history = conditions.adjustments.keeps_history;
        let adjustments = Adjustments { keeps_history, ..Adjustments::default() };
        let workspace =
            Workspace::create_for_agent(Conditions::new(conditions.prepared, &adjustments)).await?;
        // Harbor sets the agent's user itself, and runs a verifier that names no user as the image's.
        let user = match self.task.machine.tests.user {
            Some(_) => &workspace.user,
            None => &conditions.prepared.tests.test_user,
        };
        let root = ScriptRunner::at_root(&workspace.sandbox);
        let removed = root.remove_paths(&[PRIVATE_DIRECTORY.to_owned()]).await;
        removed.attribute_to_task("remove Cordon's files from the sealed image")?;
        let snapshot = snapshot_files(&workspace.sandbox).await?;
        let variables = workspace.environment.iter();
        let config = ImageConfig {
            env: variables.map(|(name, value)| format!("{name}={value}")).collect(),
            working_dir: Some(workspace.directory.clone()),
            user: Some(user.clone()),
            ..ImageConfig::default()
        };
        let commit = Commit { name: name.to_owned(), snapshot: snapshot.id(), config };
        Ok(self.client.commit(&commit).await?)
    }

    /// Removes the task's snapshots.
    pub async fn remove_snapshots(self) {
        if let Some(Ok(prepared)) = self.prepared.into_inner() {
            prepared.remove_snapshots().await;
        }
    }

    async fn prepare(&self) -> Result<&PreparedTask, Error> {
        let create = || PreparedTask::create(&self.client, self.task.clone(), self.config.clone());
        get_or_compute(&self.prepared, create).await
    }

    pub(crate) async fn get_conditions(&self) -> Result<Conditions<'_>, Error> {
        let prepared = self.prepare().await?;
        let adjustments = match self.find_reference_check().await? {
            Some(check) => &check.adjustments,
            None => {
                self.initial_adjustments
                    .get_or_init(async || Adjustments::from_instruction(prepared))
                    .await
            }
        };
        Ok(Conditions::new(prepared, adjustments))
    }
}

/// Trials run on any thread.
const _: fn(&Grader, Submission) = |grader, submission| {
    fn assert_send(_: impl Send) {}
    assert_send((grader.create_workspace(), grader.check_reference(), grader.grade(submission)));
};
