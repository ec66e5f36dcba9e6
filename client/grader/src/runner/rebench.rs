//! Runs the test commands of a SWE-rebench row.

use cordon_api::Command;

use super::{TestOutput, TestRun};
use crate::error::StepError;

const SCRIPT_PATH: &str = "/eval.sh";

pub(super) async fn run_tests(
    run: &TestRun<'_>,
    commands: &[String],
) -> Result<TestOutput, StepError> {
    let script = format!("{}set -e\n{}\n", run.build_prelude().await?, commands.join("\n"));
    run.get_script_runner().write_file(SCRIPT_PATH, script.as_bytes()).await?;
    Ok(run.execute_command(Command::new(["bash", SCRIPT_PATH])).await?.into())
}
