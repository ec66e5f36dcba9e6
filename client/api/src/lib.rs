//! Cordon's wire types, and the async client for its daemon.
//!
//! ```no_run
//! use cordon_api::{Client, Command, SandboxOptions};
//!
//! # async fn example() -> cordon_api::Result<()> {
//! let client = Client::from_env();
//! let sandbox = client.create("base", &SandboxOptions::default()).await?;
//! sandbox.exec(&Command::shell("python3 -m http.server &")).await?;
//! for child in sandbox.fork(3).await? {
//!     let output = child.exec(&Command::new(["curl", "-s", "localhost:8000"])).await?;
//!     println!("{}: {}", child.id(), output.stdout_text());
//! }
//! # Ok(())
//! # }
//! ```

mod client;
mod error;
pub mod policy;
mod wire;

pub use client::{Caller, Claim, Client, Execution, Output, Sandbox, Service, Snapshot};
pub use error::{Error, ErrorKind, Result};
pub use wire::*;

/// Where the daemon listens unless it is told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/cordon/runtimed.sock";
/// The environment variable that names another socket.
pub const SOCKET_VARIABLE: &str = "CORDON_SOCKET";

/// Each of these environment variables makes some programs trust the CA bundle that it names.
pub const CA_BUNDLE_VARIABLES: [&str; 10] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

pub fn socket_from_env() -> std::path::PathBuf {
    std::env::var_os(SOCKET_VARIABLE).map_or(DEFAULT_SOCKET.into(), Into::into)
}

/// Spells out control characters, so that a task's or a sandbox's text cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
