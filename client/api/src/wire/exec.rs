use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// A program to run in a sandbox. What is left out comes from the image.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Command {
    pub argv: Vec<String>,
    /// Added to the image's environment.
    pub env: BTreeMap<String, String>,
    /// Absolute, or relative to the image's working directory.
    pub cwd: Option<String>,
    /// `user` or `user:group`, each a name or a number.
    pub user: Option<String>,
    /// After this long, the command and everything that it started are killed.
    pub timeout_secs: Option<f64>,
    /// Give the command one pipe for both streams, which keeps the order of its writes.
    pub merge_stderr: bool,
    /// Of a longer stream, only the first and last halves of this are sent, around a mark.
    pub max_output_bytes: Option<usize>,
    /// Give the command a terminal for all three streams.
    pub terminal: Option<Terminal>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    /// Chosen by the caller, to resize it by.
    pub id: u32,
    pub rows: u16,
    pub columns: u16,
}

impl Command {
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Runs `script` with `/bin/sh -c`.
    pub fn shell(script: impl Into<String>) -> Self {
        Self::new(["/bin/sh", "-c"]).arg(script)
    }

    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.argv.push(arg.into());
        self
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    pub fn cwd(self, directory: impl Into<String>) -> Self {
        Self { cwd: Some(directory.into()), ..self }
    }

    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_secs: Some(timeout.as_secs_f64()), ..self }
    }

    pub fn merge_stderr(self) -> Self {
        Self { merge_stderr: true, ..self }
    }

    pub fn max_output_bytes(self, bytes: usize) -> Self {
        Self { max_output_bytes: Some(bytes), ..self }
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Outcome {
    Exited { code: u8 },
    Signaled { signal: u8 },
    TimedOut,
    OutOfMemory,
    OutOfDisk,
}

impl Outcome {
    pub fn is_success(self) -> bool {
        self == Self::Exited { code: 0 }
    }

    /// The status that a shell would report, and 124 for a timeout.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Exited { code } => code,
            Self::Signaled { signal } => signal.saturating_add(128),
            Self::TimedOut => 124,
            Self::OutOfMemory | Self::OutOfDisk => 137,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { code } => write!(f, "exited with status {code}"),
            Self::Signaled { signal } => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::OutOfMemory => f.write_str("ran out of memory"),
            Self::OutOfDisk => f.write_str("ran out of disk space"),
        }
    }
}

/// The last frame of a command that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Ending {
    pub outcome: Outcome,
    /// What `max_output_bytes` cut from both streams together.
    pub omitted_bytes: u64,
    /// How many processes of the sandbox the kernel killed for lack of memory while the command
    /// ran, whatever the command's own outcome.
    #[serde(default)]
    pub memory_kill_count: u64,
}

/// A path in a sandbox.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    /// Absolute, or relative to the image's working directory.
    pub path: String,
    /// Whose rights to use. The default is the image's user.
    pub user: Option<String>,
    /// The name that an uploaded archive takes if `path` is a directory.
    pub name: Option<String>,
}
