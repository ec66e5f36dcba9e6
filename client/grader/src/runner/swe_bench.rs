//! Runs the `eval_script` of a SWE-bench row.

use cordon_api::Command;
use cordon_task::{END_MARKER, EXIT_MARKER, START_MARKER, regex};

use super::{TestOutput, TestRun};
use crate::error::StepError;

const SCRIPT_PATH: &str = "/eval.sh";
/// The prefix of each marker in SWE-bench's logs.
const MARKER_PREFIX: &str = ">>>>> ";

pub(super) async fn run_tests(run: &TestRun<'_>, script: &str) -> Result<TestOutput, StepError> {
    // The script prints the patch, and the patched code can print anything. So under sealing the real
    // markers carry a random number that neither has seen.
    let secret_prefix =
        run.conditions.config().seal.then(|| format!(">>{:016x}>> ", fastrand::u64(..)));
    let prefix = secret_prefix.as_deref().unwrap_or(MARKER_PREFIX);
    let script = instrument_script(script, &run.build_prelude().await?, prefix);
    run.get_script_runner().write_file(SCRIPT_PATH, script.as_bytes()).await?;
    // The markers are traces on stderr, and must stay in order with the results on stdout.
    let mut output =
        run.execute_command(Command::new(["bash", SCRIPT_PATH]).merge_stderr()).await?;
    if let Some(prefix) = &secret_prefix {
        output.stdout = restore_markers(&output.stdout_text(), prefix).into_bytes();
    }
    Ok(output.into())
}

/// Inserts `prelude` just before the tests, and prints their exit status: the script continues after
/// them, so its own status is not theirs.
fn instrument_script(script: &str, prelude: &str, marker_prefix: &str) -> String {
    let replace_prefix = |text: &str| text.replace(MARKER_PREFIX, marker_prefix);
    // The last occurrence of a marker is the real one. An earlier one is in the copy of the test patch.
    let lines: Vec<_> = script.lines().collect();
    let find_marker = |marker: &str| lines.iter().rposition(|line| line.contains(marker));
    let start_index = find_marker(START_MARKER);
    let end_index = find_marker(END_MARKER);
    let instrumented = script.split_inclusive('\n').enumerate().map(|(index, line)| {
        if Some(index) == start_index {
            format!("{prelude}{}", replace_prefix(line))
        } else if Some(index) == end_index {
            let exit_marker = replace_prefix(EXIT_MARKER);
            format!(
                "tests_status=$?\n{}\necho \"{exit_marker}$tests_status\"\n",
                replace_prefix(line)
            )
        } else {
            line.to_owned()
        }
    });
    instrumented.collect()
}

/// Disables imitated markers in `log`, and gives the real ones the prefix that SWE-bench reads.
fn restore_markers(log: &str, secret_prefix: &str) -> String {
    let imitation = regex!(">>>>> ((Start|End) Test|Test Exit|Tests [ET]|Patch Apply|Reset F)");
    imitation.replace_all(log, ">>>>>_$1").replace(secret_prefix, MARKER_PREFIX)
}
