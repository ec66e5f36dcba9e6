//! What a sealed sandbox can reach: its model, its dependencies and its recorded downloads. The
//! client serves them, so the key and what is known of the task never come near the sandbox
//! or the daemon.
//!
//! ```no_run
//! use cordon_gateway::{model, packages};
//!
//! # async fn example(sandbox: cordon_api::Sandbox, key: &str) -> cordon_api::Result<()> {
//! let project = packages::Project::read(&sandbox, "/testbed").await?;
//! packages::configure(&sandbox).await?;
//! let gate = packages::serve(&sandbox, &packages::Registries::from_env()?, &project).await?;
//!
//! let provider = model::Provider::new("my-model", "http://localhost:8000/v1", Some(key))?;
//! let gateway = model::serve(&sandbox, &provider).await?;
//! // The agent works here.
//! let (downloads, exchanges) = (gate.close().await, gateway.close().await);
//! # Ok(())
//! # }
//! ```

mod cache;
pub mod downloads;
#[cfg(test)]
mod fuzz;
pub mod http;
pub mod model;
pub mod packages;
mod server;
mod tls;
mod xdg;

pub use server::Gateway;
pub use xdg::get_cache_directory;

fn bad_input(message: impl Into<String>) -> cordon_api::Error {
    cordon_api::Error::new(cordon_api::ErrorKind::BadRequest, message)
}

/// Seconds since the Unix epoch.
fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
