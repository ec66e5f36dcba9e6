//! Earlier attempts at tasks.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use cordon_api::Digest;
use cordon_report::{Class, Report, RunFolder, Status};
use cordon_task::Task;
use serde::Serialize;
use sha2::{Digest as _, Sha256};

use super::act::Act;
use super::foreign;
use crate::{Error, Solver};

#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    pub resolved: bool,
    pub acts: Vec<Act>,
}

/// By task.
#[derive(Default)]
pub struct History(BTreeMap<String, Vec<Attempt>>);

impl History {
    /// Each of `sources` is a run, or a file or a folder of another harness's trajectories.
    pub fn read(sources: &[PathBuf], tasks: &[Task]) -> Result<Self, Error> {
        let (wanted, mut history) = (tasks.iter().map(Task::id).collect(), Self::default());
        for source in sources {
            let is_run = source.join(cordon_report::MANIFEST).is_file();
            let attempts =
                if is_run { in_run(source, &wanted)? } else { foreign::read(source, &wanted)? };
            if attempts.is_empty() {
                let source = source.display();
                return Err(Error::input(format!(
                    "{source} has no attempt at these tasks; check --history"
                )));
            }
            for (task, attempt) in attempts {
                history.0.entry(task).or_default().push(attempt);
            }
        }
        Ok(history)
    }

    /// Keeps each task's newest attempts, which are those of the last sources.
    pub fn keep_last(&mut self, count: usize) {
        for attempts in self.0.values_mut() {
            attempts.drain(..attempts.len().saturating_sub(count));
        }
    }

    pub fn of(&self, task: &str) -> &[Attempt] {
        self.0.get(task).map_or(&[], Vec::as_slice)
    }

    pub fn class(&self, task: &str) -> Option<Class> {
        let attempts = self.of(task);
        Class::of(attempts.iter().filter(|attempt| attempt.resolved).count(), attempts.len())
    }

    pub(crate) fn digest(&self) -> Digest {
        let mut hash = Sha256::new();
        self.0.iter().for_each(|task| hash.update(serde_json::json!(task).to_string()));
        Digest(hash.finalize().into())
    }
}

fn in_run(path: &Path, wanted: &HashSet<&str>) -> Result<Vec<(String, Attempt)>, Error> {
    let run = RunFolder::open(path)?;
    let report = Report::read(&run)?;
    let scored =
        report.results().filter(|one| one.status == Status::Scored && wanted.contains(&*one.task));
    // The oracle's trajectory has the output of the reference solution.
    let is_oracle = run.manifest().agent == Solver::ORACLE_NAME;
    let attempts = scored.map(|result| {
        let trajectory = run.trial(&result.task, result.attempt).trajectory()?;
        let acts = if is_oracle { Vec::new() } else { Act::all_in(&trajectory.steps) };
        Ok((result.task.clone(), Attempt { resolved: result.resolved, acts }))
    });
    attempts.collect()
}
