//! Reads benchmarks' tasks and their tests' logs. Nothing here needs a daemon.
//!
//! [`load`] turns SWE-bench, SWE-bench Pro and SWE-rebench rows, and Harbor's folders, into the one
//! [`Task`] type. [`Task::grade_log`] applies each benchmark's own rule to what its tests reported.

pub mod anchors;
pub mod diff;
mod formats;
mod hub;
pub mod json;
pub mod kind;
mod load;
pub mod logs;
mod predictions;
mod rows;
mod rules;
pub mod sessions;
mod splits;
mod task;
mod text;

pub use formats::harbor::is_idle_entrypoint;
pub use load::{Edits, LoadOptions, load};
pub use predictions::{Prediction, load_predictions};
pub use rows::read_rows;
pub use rules::{END_MARKER, EXIT_MARKER, START_MARKER};
pub use task::{
    Answers, Brief, Format, History, Machine, Network, Phase, RebenchVersion, Subject, Task, Tests,
};
pub use text::{abridged, excerpt, read_text, with_unix_lines};

/// An input is unusable. The message is one line, which names the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(message: impl AsRef<str>) -> Self {
        Self(cordon_report::printable(message.as_ref()))
    }

    fn in_file(path: &std::path::Path, problem: impl std::fmt::Display) -> Self {
        Self::new(format!("{}: {problem}", path.display()))
    }
}

/// A pattern that is compiled when it is first used.
#[macro_export]
macro_rules! regex {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<::regex::Regex> =
            std::sync::LazyLock::new(|| ::regex::Regex::new($pattern).expect("a valid pattern"));
        &*COMPILED
    }};
}
