//! Prepares a task's sandboxes, extracts an agent's submission and grades it.
//!
//! ```text
//! image ── prepare ──▶ tests' snapshot ──────── fork + patch ────────▶ runner ──▶ canary
//!                            └──▶ agent's snapshot ──fork──▶ workspace ──fork──▶ runner ──▶ canary
//! ```
//!
//! A [`Grader`] holds a task's answers. An agent is given a [`Workspace`], which has none.

mod canary;
mod conditions;
mod config;
mod error;
mod grader;
mod network;
mod outputs;
mod prepare;
mod runner;
mod sandbox;
mod script;
mod solution;
mod store;
mod submission;
mod workspace;

pub use self::config::{GraderConfig, ReferenceCheckConfig};
pub use self::error::Error;
pub use self::grader::Grader;
pub use self::network::NetworkActivity;
pub use self::prepare::image::inspect_image;
pub use self::prepare::reference::{ReferenceCheck, ReferenceFailure, ReferenceStatus};
pub use self::runner::Grade;
pub use self::submission::{DiffTracker, Submission};
pub use self::workspace::Workspace;
