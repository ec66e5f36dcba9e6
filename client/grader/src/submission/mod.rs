//! What an agent leaves to be graded, and how it reaches the sandbox of the tests.

mod application;
mod diff_tracker;
mod extraction;
mod filter;
mod ignored_files;
mod runner_settings;
mod state;

use std::path::PathBuf;

use cordon_api::Sandbox;
use cordon_report::{Flag, TrialPhase, Verdict};
use cordon_task::Subject;

pub use self::application::{apply_patch, remove_unappliable_sections, stage_leniently};
pub use self::diff_tracker::DiffTracker;
pub use self::extraction::extract_patch;
pub use self::filter::is_hook;
use self::state::SandboxState;
use crate::conditions::Conditions;
use crate::sandbox::{build_files_fork_options, discard_sandbox};
use crate::{Error, Workspace};

/// The work of one attempt.
pub struct Submission {
    /// The error is the reason why the agent's sandbox gave no patch.
    patch: Result<Vec<u8>, String>,
    /// The agent's files and processes, for a task that grades more than a patch holds.
    state: Option<SandboxState>,
    /// What the extraction dropped or could not do.
    pub flags: Vec<Flag>,
    /// Where the grader saves the files that a Harbor verifier writes to `/logs/verifier`.
    pub verifier_log_directory: Option<PathBuf>,
}

/// A sandbox that holds a submission, for one run of the tests.
pub struct TestSandbox {
    pub sandbox: Sandbox,
    /// Whether processes that the agent started may run in it.
    pub has_agent_processes: bool,
    /// What was changed in the submission on its way there.
    pub flags: Vec<Flag>,
}

pub enum TestSetup {
    Ready(TestSandbox),
    /// The submission cannot be tested, and has this verdict.
    Rejected(Verdict),
}

impl Submission {
    /// Creates the submission of a patch from an earlier run, or from another harness.
    pub fn from_patch(patch: Vec<u8>) -> Self {
        Self { patch: Ok(patch), state: None, flags: Vec::new(), verifier_log_directory: None }
    }

    /// Returns the patch, which is empty if none could be extracted.
    pub fn patch(&self) -> &[u8] {
        self.patch.as_deref().unwrap_or_default()
    }

    pub(crate) async fn extract(
        conditions: Conditions<'_>,
        workspace: Workspace,
    ) -> Result<Self, Error> {
        let Workspace { sandbox, origin, .. } = workspace;
        let origin =
            origin.ok_or_else(|| Error::Task("a review workspace holds no attempt".into()))?;
        let extracted = extract_patch(conditions.prepared, &origin, &sandbox).await?;
        let mut submission =
            Self { patch: extracted.diff, flags: extracted.flags, ..Self::from_patch(Vec::new()) };
        if conditions.get_subject() == Subject::Patch {
            discard_sandbox(sandbox).await;
            return Ok(submission);
        }
        // The tests see all files, so what the patch omits cannot affect the score.
        submission.flags.clear();
        match SandboxState::capture(conditions, origin, sandbox, &mut submission.flags).await {
            Ok(state) => submission.state = Some(state),
            Err(error) => {
                submission.patch = Err(error.attribute_to_agent()?);
                conditions.prepared.check_daemon().await?;
            }
        }
        Ok(submission)
    }

    /// Creates a sandbox for one run of the tests. The submission can be tested again afterwards.
    pub(crate) async fn set_up_tests(
        &mut self,
        conditions: Conditions<'_>,
    ) -> Result<TestSetup, Error> {
        if let Some(state) = &mut self.state {
            return match state.take_test_sandbox(conditions).await {
                Ok(sandbox) => Ok(TestSetup::Ready(sandbox)),
                Err(error) => Ok(TestSetup::Rejected(Verdict::NoTestResults {
                    reason: error.attribute_to_agent()?,
                })),
            };
        }
        let patch = match &self.patch {
            Ok(patch) => patch,
            Err(reason) => {
                return Ok(TestSetup::Rejected(Verdict::NoPatch { reason: reason.clone() }));
            }
        };
        let options = build_files_fork_options(conditions.get_sandbox_options(TrialPhase::Tests)?);
        let sandbox = conditions.prepared.tests.snapshot.fork_one(&options).await?;
        match apply_patch(conditions.prepared, &sandbox, patch).await {
            Ok(flags) => {
                Ok(TestSetup::Ready(TestSandbox { sandbox, has_agent_processes: false, flags }))
            }
            Err(error) => {
                discard_sandbox(sandbox).await;
                Ok(TestSetup::Rejected(Verdict::PatchDoesNotApply {
                    reason: error.attribute_to_agent()?,
                }))
            }
        }
    }

    /// Removes the sandbox and the snapshot that the submission holds.
    pub(crate) async fn discard(self) {
        if let Some(state) = self.state {
            state.discard().await;
        }
    }
}
