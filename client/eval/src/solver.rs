//! Where a run's patches come from.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use cordon_api::Digest;
use cordon_report::{Manifest, ModelInfo, RunFolder};
use cordon_task::{Task, load_predictions};
use sha2::{Digest as _, Sha256};

use crate::{Agent, Cli, Error, Model, prompt};

pub enum Solver {
    Agent(Agent),
    /// Applies the reference solution. It reads a task's answers, so it cannot be an [`Agent`].
    Oracle,
    /// Patches that another harness made, by task.
    Predictions {
        model: String,
        patches: BTreeMap<String, String>,
    },
    /// What the agents of an earlier run left.
    Earlier(Box<RunFolder>),
    /// No patches, but what their tests printed, in `TASK/test_output.txt` under this folder.
    Logs(PathBuf),
}

impl Solver {
    /// The agent's name in the plan of a run of [`Self::Oracle`].
    pub(crate) const ORACLE_NAME: &str = "oracle";

    pub fn predictions(path: &Path) -> Result<Self, Error> {
        let predictions = load_predictions(path)?;
        let model = predictions.iter().find_map(|prediction| prediction.model.clone());
        let patches = predictions.into_iter().map(|prediction| (prediction.id, prediction.patch));
        Ok(Self::Predictions {
            model: model.unwrap_or("predictions".into()),
            patches: patches.collect(),
        })
    }

    pub(crate) fn model(&self) -> Option<&Model> {
        match self {
            Self::Agent(Agent::Bash(model)) => Some(model),
            _ => self.cli().map(|cli| &cli.model),
        }
    }

    pub(crate) fn cli(&self) -> Option<&Cli> {
        if let Self::Agent(Agent::Cli(cli)) = self { Some(cli) } else { None }
    }

    /// The ids of the tasks that it holds work for.
    pub fn tasks(&self) -> HashSet<&str> {
        match self {
            Self::Predictions { patches, .. } => patches.keys().map(String::as_str).collect(),
            Self::Earlier(run) => run.manifest().tasks.iter().map(|task| &*task.id).collect(),
            Self::Agent(_) | Self::Oracle | Self::Logs(_) => HashSet::new(),
        }
    }

    pub fn has_log(&self, task: &Task) -> bool {
        matches!(self, Self::Logs(folder) if log_of(folder, task).is_file())
    }

    pub(crate) fn needs_sandbox(&self, task: &Task) -> bool {
        match self {
            Self::Predictions { patches, .. } => {
                patches.get(task.id()).is_some_and(|patch| !patch.trim().is_empty())
            }
            Self::Logs(_) => false,
            Self::Agent(_) | Self::Oracle | Self::Earlier(_) => true,
        }
    }

    /// Why this solver cannot do the task, with the remedy.
    pub(crate) fn objection(&self, task: &Task, is_judged: bool) -> Option<String> {
        let is_regrade = matches!(self, Self::Earlier(_)) && !is_judged;
        let lost = "its verifier needs the agent's whole sandbox, which is gone; use `cordon eval`";
        task.unsupported().or_else(|| (is_regrade && task.grades_state()).then(|| lost.to_owned()))
    }

    /// Its name, a digest of what it is made of, and its model.
    pub(crate) fn identity(&self) -> (String, Option<Digest>, Option<ModelInfo>) {
        match self {
            Self::Oracle => (Self::ORACLE_NAME.to_owned(), None, None),
            Self::Agent(Agent::Nop) => ("nop".to_owned(), None, None),
            Self::Agent(Agent::Script { path, text }) => {
                (format!("script:{}", path.display()), digest(text), None)
            }
            Self::Agent(Agent::Bash(model)) => (
                "bash".to_owned(),
                digest(&prompt::text_of(prompt::OF_AGENT)),
                Some(model.info().clone()),
            ),
            Self::Agent(Agent::Cli(cli)) => {
                (cli.name.clone(), digest(&cli.text), Some(cli.model.info().clone()))
            }
            Self::Predictions { model, patches } => {
                (model.clone(), digest(&serde_json::json!(patches).to_string()), None)
            }
            Self::Earlier(run) => {
                let manifest @ Manifest { agent, model, .. } = run.manifest();
                (agent.clone(), digest(&serde_json::json!(manifest).to_string()), model.clone())
            }
            Self::Logs(folder) => (format!("logs:{}", folder.display()), None, None),
        }
    }
}

pub(crate) fn log_of(folder: &Path, task: &Task) -> PathBuf {
    folder.join(task.id()).join("test_output.txt")
}

pub(crate) fn digest(text: &str) -> Option<Digest> {
    Some(Digest(Sha256::digest(text).into()))
}
