//! Errors, and their attribution to the task, the agent or the daemon.

use cordon_api::ErrorKind;

/// An error that keeps a trial from a score. An agent's own failure is never one of these: it is a
/// [`Verdict`](cordon_report::Verdict).
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The task's image, tests or reference solution is unusable, or the task cannot be sealed.
    #[error("{0}")]
    Task(String),
    /// The tests give no result, even with the reference solution.
    #[error("{0}")]
    Verifier(String),
    #[error(transparent)]
    Daemon(#[from] cordon_api::Error),
}

/// The failure of a step in a sandbox. Only the caller knows whether an agent has had access to the
/// sandbox, so the caller attributes it.
#[derive(Debug)]
pub enum StepError {
    /// The sandbox's files or programs made the step fail, for this reason.
    Sandbox(String),
    /// The cause is outside the sandbox.
    External(Error),
}

impl From<cordon_api::Error> for StepError {
    fn from(error: cordon_api::Error) -> Self {
        use ErrorKind::{
            CommandNotFound, FileNotFound, IsADirectory, NotExecutable, PermissionDenied,
            UnknownUser,
        };
        match error.kind {
            CommandNotFound | NotExecutable | UnknownUser | FileNotFound | IsADirectory
            | PermissionDenied => Self::Sandbox(error.message),
            _ => Self::External(error.into()),
        }
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::External(error)
    }
}

impl StepError {
    /// Converts an error of a request that the sandbox's contents can also make invalid.
    pub fn from_setup_error(error: cordon_api::Error) -> Self {
        match error.kind {
            ErrorKind::BadRequest => Self::Sandbox(error.message),
            _ => error.into(),
        }
    }

    /// Returns the reason for a verdict, for a sandbox that an agent or its code may have damaged,
    /// killed or filled. Fails if the agent cannot have caused the error.
    pub fn attribute_to_agent(self) -> Result<String, Error> {
        match self {
            Self::Sandbox(reason) => Ok(reason),
            Self::External(Error::Daemon(error))
                if matches!(error.kind, ErrorKind::SandboxGone | ErrorKind::Exhausted) =>
            {
                Ok(error.message)
            }
            Self::External(error) => Err(error),
        }
    }
}

pub trait TaskAttribution<T> {
    /// Attributes a failure in a sandbox that no agent has used. `action` completes "cannot ...".
    fn attribute_to_task(self, action: &str) -> Result<T, Error>;
}

impl<T, E: Into<StepError>> TaskAttribution<T> for Result<T, E> {
    fn attribute_to_task(self, action: &str) -> Result<T, Error> {
        self.map_err(|error| match error.into() {
            StepError::Sandbox(reason) => Error::Task(format!("cannot {action}: {reason}")),
            StepError::External(error) => error,
        })
    }
}
