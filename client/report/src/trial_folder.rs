//! One trial on disk. Three files mark how far it came, and each is written after those it vouches
//! for: `work.json` once the agent is done, `tested.json` if models are still to assess it, and
//! `result.json` at the end.

use std::fs;
use std::path::{Path, PathBuf};

use cordon_api::EgressLog;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::{Result, failed, if_present, read, read_json, write, write_json};
use crate::{Branching, Session, Trajectory, TrialResult, Verdict};

const TRAJECTORY: &str = "trajectory.json";
const PATCH: &str = "patch.diff";
const TRAFFIC: &str = "egress.json";
const WORK: &str = "work.json";
const TESTED: &str = "tested.json";
const TEST_OUTPUT: &str = "test_output.txt";
const VERIFIER_LOGS: &str = "verifier";
const TASK_ARTIFACTS: &str = "artifacts";
const REFERENCE_LOG: &str = "reference.log";
const VERDICT: &str = "verdict.json";
const RESULT: &str = "result.json";
/// Holds a numbered directory for each try that ended in an error and was made again.
const ERRORS: &str = "errors";

/// A file that only some trials have.
pub trait Record: Serialize + DeserializeOwned {
    const FILE: &str;
}

/// What an agent leaves. A part that it never reached is empty.
#[derive(Default)]
pub struct Artifacts {
    pub trajectory: Trajectory,
    pub patch: Vec<u8>,
    pub traffic: Traffic,
}

/// `egress.json`: what the agent asked of the network.
#[derive(Default, Serialize, Deserialize)]
pub struct Traffic {
    pub egress: Option<EgressLog>,
    /// As the package gate recorded them.
    pub packages: Vec<Value>,
    /// As the download proxy recorded them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub downloads: Vec<Value>,
}

impl Traffic {
    /// A fork's log starts empty, so an agent that has gone on in one has two.
    pub fn add(&mut self, mut log: EgressLog) {
        if let Some(earlier) = self.egress.take() {
            log.entries.splice(..0, earlier.entries);
            log.omitted += earlier.omitted;
        }
        self.egress = Some(log);
    }
}

pub struct TrialFolder {
    dir: PathBuf,
}

impl TrialFolder {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn path(&self) -> &Path {
        &self.dir
    }

    pub fn test_output_path(&self) -> PathBuf {
        self.dir.join(TEST_OUTPUT)
    }

    /// The directory for a copy of a Harbor verifier's `/logs/verifier`.
    pub fn verifier_logs_path(&self) -> PathBuf {
        self.dir.join(VERIFIER_LOGS)
    }

    /// The directory for the artifacts that a Harbor task names.
    pub fn task_artifacts_path(&self) -> PathBuf {
        self.dir.join(TASK_ARTIFACTS)
    }

    /// Saves the output of a reference solution that failed, and returns the file's name.
    pub fn write_reference_log(&self, log: &[u8]) -> Result<&'static str> {
        write(&self.dir.join(REFERENCE_LOG), log).map(|()| REFERENCE_LOG)
    }

    pub(crate) fn result_path(&self) -> PathBuf {
        self.dir.join(RESULT)
    }

    pub fn write<T: Record>(&self, record: &T) -> Result<()> {
        write_json(&self.dir.join(T::FILE), record)
    }

    pub fn read<T: Record>(&self) -> Result<Option<T>> {
        read_json(&self.dir.join(T::FILE))
    }

    pub fn trajectory(&self) -> Result<Trajectory> {
        Ok(read_json(&self.dir.join(TRAJECTORY))?.unwrap_or_default())
    }

    pub fn write_artifacts(&self, artifacts: &Artifacts) -> Result<()> {
        write_json(&self.dir.join(TRAJECTORY), &artifacts.trajectory)?;
        write_json(&self.dir.join(TRAFFIC), &artifacts.traffic)?;
        write(&self.dir.join(PATCH), &artifacts.patch)
    }

    pub fn artifacts(&self) -> Result<Artifacts> {
        Ok(Artifacts {
            trajectory: self.trajectory()?,
            traffic: read_json(&self.dir.join(TRAFFIC))?.unwrap_or_default(),
            patch: self.patch()?,
        })
    }

    pub fn patch(&self) -> Result<Vec<u8>> {
        Ok(read(&self.dir.join(PATCH))?.unwrap_or_default())
    }

    /// Says that the artifacts are all that grading needs, so that the agent never runs again.
    pub fn write_work(&self, so_far: &TrialResult) -> Result<()> {
        write_json(&self.dir.join(WORK), so_far)
    }

    pub fn work(&self) -> Result<Option<TrialResult>> {
        read_json(&self.dir.join(WORK))
    }

    /// Says that the tests need not run again either.
    pub fn write_tested(&self, so_far: &TrialResult) -> Result<()> {
        write_json(&self.dir.join(TESTED), so_far)
    }

    pub fn tested(&self) -> Result<Option<TrialResult>> {
        read_json(&self.dir.join(TESTED))
    }

    pub fn write_verdict(&self, verdict: &Verdict, test_output: &[u8]) -> Result<()> {
        write(&self.test_output_path(), test_output)?;
        write_json(&self.dir.join(VERDICT), verdict)
    }

    pub fn verdict(&self) -> Result<Option<Verdict>> {
        read_json(&self.dir.join(VERDICT))
    }

    pub fn write_result(&self, result: &TrialResult) -> Result<()> {
        write_json(&self.result_path(), result)
    }

    /// `None` for a trial that has not ended.
    pub fn result(&self) -> Result<Option<TrialResult>> {
        read_json(&self.result_path())
    }

    /// Makes way for another try, and returns how each earlier one ended. An agent's finished work
    /// stays where it is.
    pub fn set_aside(&self) -> Result<Vec<TrialResult>> {
        let place = |number: usize| self.dir.join(ERRORS).join(number.to_string());
        let mut earlier = Vec::new();
        while let Some(result) = read_json(&place(earlier.len() + 1).join(RESULT))? {
            earlier.push(result);
        }
        let Some(last) = self.result()? else { return Ok(earlier) };
        let aside = place(earlier.len() + 1);
        fs::create_dir_all(&aside).map_err(failed("create", &aside))?;
        let is_done = self.work()?.is_some() || self.tested()?.is_some();
        let names: &[_] = if is_done {
            &[REFERENCE_LOG, RESULT]
        } else {
            &[
                TRAJECTORY,
                TRAFFIC,
                PATCH,
                Session::FILE,
                Branching::FILE,
                TASK_ARTIFACTS,
                VERIFIER_LOGS,
                REFERENCE_LOG,
                RESULT,
            ]
        };
        for name in names {
            let path = self.dir.join(name);
            if_present(fs::rename(&path, aside.join(name))).map_err(failed("move", &path))?;
        }
        earlier.push(last);
        Ok(earlier)
    }
}
