//! Turns each failure into one line on standard error, and an exit status.

use std::io;
use std::process::ExitCode;

use cordon_api::ErrorKind;

use crate::print;

/// Status 1 is kept for a negative answer, such as a denied host.
pub const FAILED: u8 = 2;
/// `exec` and `run` pass on their command's status, so their own are the ones that `env` uses.
pub const EXEC_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
/// What a shell reports for a program that SIGPIPE ended.
const OUTPUT_CLOSED: u8 = 141;

/// Returns `status`, unless the failure has one of its own.
pub fn report(error: &anyhow::Error, status: u8) -> ExitCode {
    if error.chain().next().is_some_and(is_closed_output) {
        return OUTPUT_CLOSED.into();
    }
    print::note(format_args!("{error:#}"));
    match error.downcast_ref::<cordon_api::Error>().map(|error| error.kind) {
        Some(ErrorKind::NotExecutable) => NOT_EXECUTABLE.into(),
        Some(ErrorKind::CommandNotFound) => NOT_FOUND.into(),
        _ => status.into(),
    }
}

/// Does the job for each item. A failure is reported, and does not stop the rest.
pub async fn for_each<T>(
    items: Vec<T>,
    job: impl AsyncFn(T) -> cordon_api::Result<()>,
) -> anyhow::Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for item in items {
        match job(item).await {
            Ok(()) => {}
            Err(error) if error.kind == ErrorKind::Unreachable => return Err(error.into()),
            Err(error) => status = report(&error.into(), FAILED),
        }
    }
    Ok(status)
}

/// Only writes to our own output fail with a bare I/O error; every other one carries a context.
fn is_closed_output(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
