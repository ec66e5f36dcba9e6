//! SWE-Trail's collector. A task's history decides where a rollout branches and which branch goes on.
//! It never reaches the agent, whose every request is made from its own trajectory alone.

mod act;
mod advisor;
mod compiler;
mod detector;
mod foreign;
mod history;
mod rollout;

use std::collections::HashMap;

use cordon_grader::Grader;
use cordon_report::{Class, Collection, RunFolder, Trigger, read_json, write_json};
use cordon_task::Task;

pub use self::act::Act;
pub(crate) use self::compiler::Acquisition;
pub use self::detector::{Detector, State};
pub use self::history::History;
pub(crate) use self::rollout::Rollout;
use crate::{Fault, Meter, Model};

pub struct Collector {
    /// Compiles, selects and compares. Independent sampling needs none.
    pub model: Option<Model>,
    pub history: History,
    pub plan: Collection,
}

impl Collector {
    /// The budget, shared as evenly as it goes among the tasks whose history is mixed.
    pub(crate) fn extra_attempts<'a>(
        &self,
        tasks: impl Iterator<Item = &'a str>,
    ) -> HashMap<String, u32> {
        let mixed: Vec<_> =
            tasks.filter(|id| self.history.class(id) == Some(Class::Mixed)).collect();
        let count = u32::try_from(mixed.len()).unwrap_or(u32::MAX);
        let shares = mixed.into_iter().zip(0..);
        let share = |place| self.plan.budget / count + u32::from(place < self.plan.budget % count);
        shares.map(|(id, place)| (id.to_owned(), share(place))).collect()
    }

    /// The task's record, from the run's folder if it was compiled before. `None` if nothing branches.
    pub(crate) async fn acquisition(
        &self,
        task: &Task,
        grader: &Grader,
        folder: &RunFolder,
        meter: &Meter,
    ) -> Result<Option<Acquisition>, Fault> {
        let Some(model) = self.model.as_ref().filter(|_| self.plan.trigger != Trigger::Never)
        else {
            return Ok(None);
        };
        let path = folder.task_dir(task.id()).join("acquisition.json");
        if let Some(frozen) = read_json(&path)? {
            return Ok(Some(frozen));
        }
        let workspace = Box::pin(grader.create_workspace()).await?;
        let acquisition =
            self.compile(model, (task.id(), &task.brief), (&workspace).into(), meter).await?;
        write_json(&path, &acquisition)?;
        Ok(Some(acquisition))
    }
}
