//! The run folder's format, and the reports that are made from it. Nothing here needs a daemon.

mod analysis;
mod collection;
mod event;
mod event_summary;
mod export;
mod files;
mod folder;
mod intervention;
mod judgement;
mod manifest;
mod merge;
mod parallel;
mod report;
#[cfg(test)]
mod report_tests;
mod session;
mod spreadsheet;
mod standing;
mod statistics;
mod table;
mod training;
mod trajectory;
mod trial;
mod trial_folder;
mod usage;
mod verdict;
mod watch;

pub use analysis::{Analysis, Habits, Yield};
pub use collection::{Branching, Class, Collection, Comparison, Occasion, Reach, Side, Trigger};
pub use cordon_api::printable;
pub use event::{EventCategory, EventGroup, Relevance};
pub use event_summary::{EventSummary, PhaseRefusals, RefusedTarget, TrialCount};
pub use export::{Benchmark, Export};
pub use files::{FolderError, read_json, write as write_file, write_json, write_parts};
pub use folder::{MANIFEST, RunFolder, directory_name};
pub use intervention::{Adjustment, AdjustmentKind, Kill, Refusal, Resource, TrialPhase};
pub use judgement::{Finding, Goal, Judgement, PASS_MARK, Rubric};
pub use manifest::{
    AgentLimits, Caps, Clues, Manifest, ModelInfo, PlannedTask, PolicyInfo, Role, TaskKind,
    TaskLimits,
};
pub use parallel::in_parallel;
pub use report::{PassAtK, Report, Summary, TaskTrials, TrialRow, count};
pub use session::{Decision, Interaction, Match, Review, Session, Tag, Turn, UserAction};
pub use standing::{Leaderboard, Standing};
pub use statistics::{Estimate, Mean, mcnemar};
pub use table::plural;
pub use training::Example;
pub use trajectory::{Action, Reply, Scene, Step, ToolCall, Trajectory};
pub use trial::{Status, Stop, Timings, TrialResult};
pub use trial_folder::{Artifacts, Record, Traffic, TrialFolder};
pub use usage::{Price, Usage};
pub use verdict::{Flag, FlagKind, Tally, Verdict};
pub use watch::Watch;
