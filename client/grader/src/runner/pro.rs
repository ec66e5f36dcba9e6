//! Runs the test script and the log parser of a SWE-bench Pro row.

use cordon_api::{Command, Output, Sandbox};
use cordon_report::Verdict;
use cordon_task::excerpt;

use super::{TestOutput, TestResults, TestRun, get_abnormal_exit_verdict};
use crate::error::StepError;
use crate::sandbox::{build_files_fork_options, discard_sandbox};
use crate::script::{ScriptRunner, script};

/// SWE-bench Pro's scripts expect to be in this directory.
const WORKSPACE: &str = "/workspace";

pub(super) async fn run_tests(
    run: &TestRun<'_>,
    run_script: &str,
    selected_tests: &[String],
    parser_script: &str,
) -> Result<TestOutput, StepError> {
    let script_path = format!("{WORKSPACE}/run_script.sh");
    run.get_script_runner().write_file(&script_path, run_script.as_bytes()).await?;
    let launcher = format!("{}exec bash {script_path} \"$@\"", run.build_prelude().await?);
    let selection = Some(selected_tests.join(",")).filter(|list| !list.is_empty());
    let argv = ["bash", "-c", &launcher, "bash"].into_iter().chain(selection.as_deref());
    let output = run.execute_command(Command::new(argv)).await?;
    if get_abnormal_exit_verdict(output.outcome).is_some() {
        return Ok(output.into());
    }

    // The patched code has never run in this fork, so it cannot have replaced the parser or Python.
    let prepared = run.conditions.prepared;
    let options = build_files_fork_options(prepared.config.get_offline_options());
    let sandbox = prepared.tests.snapshot.fork_one(&options).await?;
    let results = parse_log(run, &sandbox, &output, parser_script).await;
    discard_sandbox(sandbox).await;
    Ok(TestOutput { results: results?, ..output.into() })
}

async fn parse_log(
    run: &TestRun<'_>,
    sandbox: &Sandbox,
    output: &Output,
    parser_script: &str,
) -> Result<TestResults, StepError> {
    let files = [
        ("stdout.log", output.stdout.as_slice()),
        ("stderr.log", output.stderr.as_slice()),
        ("parser.py", parser_script.as_bytes()),
    ];
    for (name, contents) in files {
        ScriptRunner::at_root(sandbox).write_file(&format!("{WORKSPACE}/{name}"), contents).await?;
    }
    let parsed =
        sandbox.exec(&run.configure_command(script!("run-pro-parser.sh").to_command())).await?;
    if parsed.outcome.is_success() {
        return Ok(TestResults::Text(String::from_utf8_lossy_owned(parsed.stdout)));
    }
    let reason = format!("parser.py {}: {}", parsed.outcome, excerpt(&parsed.stderr_text()));
    Ok(TestResults::Rejected(Verdict::NoTestResults { reason }))
}
