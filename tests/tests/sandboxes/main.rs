//! What a sandbox promises, through the library.

mod cpu_count;
mod exec;
mod files;
mod fork;
mod isolation;
mod layers;
mod lifecycle;
mod limits;
mod memory;
mod private_directories;

use std::time::{Duration, Instant};

use cordon_api::{Command, Output, Sandbox, SandboxOptions};
use cordon_tests::{BASE, client, sh};

async fn sandbox_with(options: SandboxOptions) -> Sandbox {
    client().create(BASE, &options).await.expect("create a sandbox")
}

/// Runs a script that may fail.
async fn attempt(sandbox: &Sandbox, script: &str) -> Output {
    sandbox.exec(&Command::shell(script)).await.expect(script)
}

async fn fork(parent: &Sandbox) -> Sandbox {
    parent.fork_one(&Default::default()).await.expect("fork")
}

/// Waits for something that the daemon does in the background.
async fn eventually(what: &str, condition: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition().await {
        assert!(Instant::now() < deadline, "never saw that {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Starts `interpreter.py`, whose state lives only in its memory.
async fn start_python(sandbox: &Sandbox) {
    sandbox.write_file("/interpreter.py", include_str!("interpreter.py")).await.expect("write");
    sh(sandbox, "python3 /interpreter.py").await;
}

/// Has that process run `code`, and returns what it printed.
async fn python(sandbox: &Sandbox, code: &str) -> String {
    let command = Command::new(["curl", "-sS", "--data-binary", code, "localhost:8000"]);
    let output = sandbox.exec(&command).await.expect(code);
    assert!(output.outcome.is_success(), "{code}: {}", output.stderr_text());
    output.stdout_text().trim().to_owned()
}
