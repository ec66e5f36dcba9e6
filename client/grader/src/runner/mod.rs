//! Runs a task's tests on a submission. Each format has a module.

pub mod harbor;
mod pro;
mod rebench;
mod swe_bench;

use std::collections::BTreeMap;
use std::path::Path;

use cordon_api::{Command, Outcome, Output, Sandbox, Stats};
use cordon_report::{Flag, FlagKind, Kill, Refusal, TrialPhase, Verdict};
use cordon_task::Tests;

use crate::canary::inject_canary;
use crate::conditions::Conditions;
use crate::error::StepError;
use crate::network::NetworkActivity;
use crate::sandbox::{count_kills, discard_sandbox, read_stats};
use crate::script::ScriptRunner;
use crate::submission::{TestSandbox, TestSetup};
use crate::{Error, Submission};

const MAX_LOG_BYTES: usize = 256 << 20;

/// Whether the tests run as they are, or changed so that they must fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TestMode {
    Real,
    Canary,
}

/// The result of grading one submission.
pub struct Grade {
    pub verdict: Verdict,
    /// The output of the tests.
    pub log: Vec<u8>,
    pub flags: Vec<Flag>,
    /// The kills at the sandbox's limits while the tests ran.
    pub kills: Vec<Kill>,
    pub(crate) network: NetworkActivity,
}

impl Grade {
    /// Creates the grade of a log that no sandbox produced.
    pub fn from_log(verdict: Verdict, log: Vec<u8>) -> Self {
        Self {
            verdict,
            log,
            flags: Vec::new(),
            kills: Vec::new(),
            network: NetworkActivity::default(),
        }
    }

    /// Returns the requests of the tests that were refused.
    pub fn list_refusals(&self) -> Vec<Refusal> {
        self.network.list_refusals(TrialPhase::Tests)
    }
}

impl From<Verdict> for Grade {
    fn from(verdict: Verdict) -> Self {
        Self::from_log(verdict, Vec::new())
    }
}

/// One run of the tests: what each format's runner needs.
struct TestRun<'a> {
    conditions: Conditions<'a>,
    sandbox: &'a Sandbox,
    mode: TestMode,
    has_agent_processes: bool,
    /// The variables of the test commands.
    environment: BTreeMap<String, String>,
    verifier_log_directory: Option<&'a Path>,
}

/// What a format's runner returns.
struct TestOutput {
    log: Vec<u8>,
    results: TestResults,
    flags: Vec<Flag>,
}

enum TestResults {
    /// The log holds the results.
    InLog,
    /// The results are this text: a parser's output, or a reward.
    Text(String),
    /// There are no results to trust.
    Rejected(Verdict),
}

/// Runs the tests on `submission`, in a sandbox of their own.
pub async fn run_tests(
    conditions: Conditions<'_>,
    submission: &mut Submission,
    mode: TestMode,
) -> Result<Grade, Error> {
    let test_sandbox = match submission.set_up_tests(conditions).await? {
        TestSetup::Ready(test_sandbox) => test_sandbox,
        TestSetup::Rejected(verdict) => return Ok(verdict.into()),
    };
    let log_directory =
        submission.verifier_log_directory.as_deref().filter(|_| mode == TestMode::Real);
    let grade = run_in_sandbox(conditions, &test_sandbox, mode, log_directory).await;
    discard_sandbox(test_sandbox.sandbox).await;
    let mut grade = grade?;
    grade.flags.splice(..0, test_sandbox.flags);
    Ok(grade)
}

async fn run_in_sandbox(
    conditions: Conditions<'_>,
    test_sandbox: &TestSandbox,
    mode: TestMode,
    verifier_log_directory: Option<&Path>,
) -> Result<Grade, Error> {
    let TestSandbox { sandbox, has_agent_processes, .. } = test_sandbox;
    let services = match conditions.start_services(sandbox, TrialPhase::Tests).await {
        Ok(services) => services,
        Err(error) => {
            return Ok(Verdict::NoTestResults { reason: error.attribute_to_agent()? }.into());
        }
    };
    let mut environment = conditions.task().machine.tests.environment.clone();
    environment.extend(services.environment.clone());
    let run = TestRun {
        conditions,
        sandbox,
        mode,
        has_agent_processes: *has_agent_processes,
        environment,
        verifier_log_directory,
    };

    // The agent's own sandbox has the agent's events already.
    let is_measured = mode == TestMode::Real;
    let mut initial_stats = Stats::default();
    let mut initial_network = NetworkActivity::default();
    if is_measured && run.has_agent_processes {
        initial_stats = read_stats(sandbox).await?;
        initial_network = services.take_activity(sandbox).await?;
    }
    let mut grade = match run.run_format().await {
        Ok(output) => run.grade_output(output),
        Err(error) => Verdict::NoTestResults { reason: error.attribute_to_agent()? }.into(),
    };
    if is_measured {
        grade.kills = count_kills(TrialPhase::Tests, &initial_stats, &read_stats(sandbox).await?);
        grade.network = services.take_activity(sandbox).await?;
        grade.network.subtract_egress(&initial_network);
        if !grade.verdict.is_resolved() {
            grade.flags.extend(grade.network.build_failure_flags());
        }
    }
    Ok(grade)
}

impl TestRun<'_> {
    async fn run_format(&self) -> Result<TestOutput, StepError> {
        match &self.conditions.task().answers.tests {
            Tests::SweBench { script, .. } => swe_bench::run_tests(self, script).await,
            Tests::Rebench { commands, .. } => rebench::run_tests(self, commands).await,
            Tests::Pro { run_script, selection, parser_script, .. } => {
                pro::run_tests(self, run_script, selection, parser_script).await
            }
            Tests::Harbor { .. } => harbor::run_verifier(self).await,
        }
    }

    fn grade_output(&self, TestOutput { log, results, mut flags }: TestOutput) -> Grade {
        let task = self.conditions.task();
        let mut grade_text = |text: &str| {
            let conflicts = task.conflicts_in(text).into_iter();
            flags.extend(conflicts.map(|test| Flag::new(FlagKind::ConflictingResults, test)));
            task.grade_log(text)
        };
        let verdict = match results {
            TestResults::InLog => grade_text(&String::from_utf8_lossy(&log)),
            TestResults::Text(text) => grade_text(&text),
            TestResults::Rejected(verdict) => verdict,
        };
        Grade { flags, ..Grade::from_log(verdict, log) }
    }

    /// Returns a runner of Cordon's scripts in the task's directory.
    fn get_script_runner(&self) -> ScriptRunner<'_> {
        ScriptRunner { sandbox: self.sandbox, directory: &self.conditions.prepared.tests.directory }
    }

    /// Returns the shell commands that must run just before the tests. In canary mode they install
    /// the failing tests.
    async fn build_prelude(&self) -> Result<String, StepError> {
        match self.mode {
            TestMode::Real => Ok(String::new()),
            TestMode::Canary => {
                inject_canary(self.conditions.prepared, self.get_script_runner()).await
            }
        }
    }

    /// Gives `command` the user, directory, variables and limits of the tests.
    fn configure_command(&self, command: Command) -> Command {
        let prepared = self.conditions.prepared;
        Command { env: self.environment.clone(), ..command }
            .cwd(&prepared.tests.directory)
            .user(&prepared.tests.test_user)
            .timeout(prepared.config.test_timeout)
            .max_output_bytes(MAX_LOG_BYTES)
    }

    /// Runs one of the task's own commands.
    async fn execute_command(&self, command: Command) -> Result<Output, StepError> {
        Ok(self.sandbox.exec(&self.configure_command(command)).await?)
    }
}

impl From<Output> for TestOutput {
    fn from(output: Output) -> Self {
        let Output { outcome, stdout: mut log, stderr, .. } = output;
        log.extend(stderr);
        let results =
            get_abnormal_exit_verdict(outcome).map_or(TestResults::InLog, TestResults::Rejected);
        Self { log, results, flags: Vec::new() }
    }
}

/// Returns the verdict on a test script that did not exit by itself.
fn get_abnormal_exit_verdict(outcome: Outcome) -> Option<Verdict> {
    match outcome {
        Outcome::Exited { .. } => None,
        outcome => Some(Verdict::NoTestResults { reason: format!("the test script {outcome}") }),
    }
}
