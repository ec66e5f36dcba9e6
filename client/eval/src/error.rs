use cordon_report::{FolderError, Status};

/// What keeps a whole run from starting or from going on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or an option is unusable. The message names the cause and the remedy.
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Tasks(#[from] cordon_task::Error),
    #[error(transparent)]
    Daemon(#[from] cordon_api::Error),
    #[error(transparent)]
    Folder(#[from] FolderError),
}

impl Error {
    pub(crate) fn input(message: impl AsRef<str>) -> Self {
        Self::Input(cordon_report::printable(message.as_ref()))
    }
}

/// What keeps one trial from a score. An agent's own failure is never one of these: it is a
/// [`Stop`](cordon_report::Stop) or a [`Verdict`](cordon_report::Verdict).
#[derive(Clone, Debug)]
pub struct Fault {
    pub class: Status,
    pub message: String,
}

impl Fault {
    pub fn provider(message: impl Into<String>) -> Self {
        Self { class: Status::Provider, message: message.into() }
    }

    pub fn task(message: impl Into<String>) -> Self {
        Self { class: Status::Task, message: message.into() }
    }
}

impl From<cordon_api::Error> for Fault {
    fn from(error: cordon_api::Error) -> Self {
        Self { class: Status::Infrastructure, message: error.message }
    }
}

impl From<cordon_grader::Error> for Fault {
    fn from(error: cordon_grader::Error) -> Self {
        match error {
            cordon_grader::Error::Task(message) => Self::task(message),
            cordon_grader::Error::Verifier(message) => Self { class: Status::Verifier, message },
            cordon_grader::Error::Daemon(error) => error.into(),
        }
    }
}

impl From<cordon_task::Error> for Fault {
    fn from(error: cordon_task::Error) -> Self {
        Self::task(error.to_string())
    }
}

impl From<FolderError> for Fault {
    fn from(error: FolderError) -> Self {
        Self { class: Status::Infrastructure, message: error.to_string() }
    }
}
