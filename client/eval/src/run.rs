//! A run: every attempt at every task that its folder has no score for yet.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_api::Client;
use cordon_api::policy::PolicyChoice;
use cordon_gateway::downloads::DownloadProxy;
use cordon_gateway::get_cache_directory;
use cordon_gateway::packages::Registries;
use cordon_report::{FolderError, Report, RunFolder, Status, TrialResult};
use cordon_task::Task;

use crate::images::{ImageState, Supply};
use crate::schedule::{Progress, Schedule, Waiting};
use crate::stage::Stage;
use crate::{Error, Halt, Helpers, Meter, Pace, Plan, Settings, Solver};

/// The environment variable that names another directory for the results of reference checks.
const REFERENCE_CACHE_VARIABLE: &str = "CORDON_REFERENCE_CACHE";

/// A run that has been checked, and has spent nothing yet.
pub struct Run {
    client: Client,
    supply: Supply,
    tasks: Vec<Task>,
    solver: Solver,
    helpers: Helpers,
    settings: Settings,
    plan: Plan,
}

/// What all of a run's trials use.
pub(crate) struct Shared {
    pub client: Client,
    pub supply: Supply,
    pub registries: Registries,
    pub download_proxy: DownloadProxy,
    pub reference_cache_directory: PathBuf,
    pub solver: Solver,
    pub helpers: Helpers,
    pub settings: Settings,
    pub pace: Pace,
    pub folder: RunFolder,
    pub meter: Meter,
}

pub struct Ending {
    pub report: Report,
    /// Whether every trial of this shard is scored.
    pub is_done: bool,
    /// Why the run stopped early, if it did.
    pub halt: Option<Halt>,
}

impl Run {
    /// Tasks that cannot run are listed in the [`Plan`], and left out.
    pub async fn new(
        client: &Client,
        tasks: Vec<Task>,
        solver: Solver,
        settings: Settings,
    ) -> Result<Self, Error> {
        Self::with_helpers(client, tasks, solver, Helpers::default(), settings).await
    }

    pub async fn with_helpers(
        client: &Client,
        tasks: Vec<Task>,
        solver: Solver,
        helpers: Helpers,
        mut settings: Settings,
    ) -> Result<Self, Error> {
        helpers.check(&solver)?;
        settings.agent_asks_model = solver.cli().is_some();
        if helpers.user.is_some() {
            settings.timeout_secs.get_or_insert(crate::user::SESSION_SECS);
        }
        if helpers.collector.is_some() {
            settings.agent_policy.get_or_insert(PolicyChoice::Named("offline".to_owned()));
        }
        let supply = Supply::new(client)?;
        let plan = Plan::new(&supply, &tasks, &solver, &helpers, &settings).await?;
        Ok(Self { client: client.clone(), supply, tasks, solver, helpers, settings, plan })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Adds to the plan the size of each image to pull.
    pub async fn weigh_images(&mut self) -> Result<(), Error> {
        self.supply.weigh(&mut self.plan.images).await
    }

    /// Keeps the default policies of the run in `out`, if that was planned before tasks had kinds.
    pub fn adopt_stored_defaults(&mut self, out: &Path) -> Result<(), Error> {
        if RunFolder::open(out).is_ok_and(|stored| !stored.manifest().has_kinds()) {
            self.settings.resumes_plan_without_kinds = true;
            self.plan.update_tasks(&self.tasks, &self.solver, &self.settings)?;
        }
        Ok(())
    }

    /// Shows in the plan which tasks are repository tasks by their images, where those are present.
    /// Returns the number of tasks whose kind depends on an image that could not be inspected. The
    /// plan is then only fit to be displayed.
    pub async fn inspect_images(&mut self) -> Result<usize, Error> {
        let uninspected_count = self.supply.inspect_images(&mut self.tasks, &self.plan).await?;
        self.plan.update_tasks(&self.tasks, &self.solver, &self.settings)?;
        Ok(uninspected_count)
    }

    /// Carries out the trials that `out` has no score for, or as many as end before `interrupt` does.
    /// `watch` is called whenever something has changed, with the trial that has just ended, if any.
    pub async fn execute(
        mut self,
        out: &Path,
        pace: Pace,
        interrupt: impl Future<Output = ()>,
        watch: impl FnMut(&Progress, Option<&TrialResult>),
    ) -> Result<Ending, Error> {
        self.check(pace).await?;
        self.adopt_stored_defaults(out)?;
        let Self { client, supply, tasks, solver, helpers, settings, plan } = self;
        let registries = Registries::from_env()?;
        if let Some(cli) = solver.cli() {
            cli.fetch(&client, &registries).await?;
        }
        let cache_directory = get_cache_directory()?;
        let download_proxy = DownloadProxy::new(&client, cache_directory.join("downloads"));
        let reference_cache_directory = std::env::var_os(REFERENCE_CACHE_VARIABLE)
            .filter(|directory| !directory.is_empty())
            .map_or_else(|| cache_directory.join("references"), PathBuf::from);
        let folder = RunFolder::start(out, plan.manifest.clone())?;
        let (waiting, progress) = remaining(&folder, tasks, settings.shard, &plan)?;
        let meter = Meter::new(progress.spent, pace.caps, settings.agent_limits.caps);
        let run = Arc::new(Shared {
            client,
            supply,
            registries,
            download_proxy,
            reference_cache_directory,
            solver,
            helpers,
            settings,
            pace,
            folder,
            meter,
        });
        let schedule = Schedule::new(Arc::clone(&run), waiting, progress);
        let Progress { planned, ended, errors, .. } = schedule.carry_out(interrupt, watch).await?;
        let (report, is_done) = (Report::read(&run.folder)?, ended - errors == planned);
        Ok(Ending { halt: run.meter.halted().filter(|_| !is_done), report, is_done })
    }

    async fn check(&self, pace: Pace) -> Result<(), Error> {
        if self.plan.manifest.tasks.is_empty() {
            self.plan.check_supported()?;
        }
        if self.plan.images.iter().any(|image| image.state == ImageState::Unknown) {
            self.client.snapshots().await?;
        }
        let own_cap = self.settings.agent_limits.caps.dollars;
        let agents = self.solver.model().map(|model| (model, pace.caps.dollars.or(own_cap)));
        let helpers = self.helpers.models().map(|(_, model)| (model, pace.caps.dollars));
        for (model, cap) in agents.into_iter().chain(helpers) {
            if cap.is_some() && model.info().price.is_none() {
                return Err(Error::input(format!(
                    "a cap on cost needs the price of {}; give its --price, in dollars for a \
                     million tokens, such as input=3,output=15",
                    model.info().name
                )));
            }
            model.check_key()?;
        }
        Ok(())
    }
}

/// A task's attempts are adjacent, so only a few tasks hold snapshots at any time.
fn remaining(
    folder: &RunFolder,
    tasks: Vec<Task>,
    shard: crate::Shard,
    plan: &Plan,
) -> Result<(VecDeque<Waiting>, Progress), Error> {
    let manifest = &plan.manifest;
    let mut progress = Progress { spent: folder.spent()?, ..Progress::default() };
    let mut tasks: HashMap<_, _> =
        tasks.into_iter().map(|task| (task.id().to_owned(), task)).collect();
    let images: HashMap<_, _> = plan.images.iter().map(|image| (&image.name, image.id)).collect();
    let mut waiting = Vec::new();
    for planned in shard.of(&manifest.tasks) {
        let Some(task) = tasks.remove(&planned.id) else { continue };
        progress.planned += planned.attempts as usize;
        let (mut attempts, mut has_failed) = (VecDeque::new(), false);
        let mut image_ids = Vec::new();
        for attempt in 1..=planned.attempts {
            match folder.trial(&planned.id, attempt).result()? {
                Some(result) if result.status == Status::Scored => {
                    progress.count(&result);
                    image_ids.extend(result.image_id);
                }
                error => {
                    has_failed |= error.is_some();
                    attempts.push_back(attempt);
                }
            }
        }
        let now = images.get(&planned.image).copied().flatten();
        if now.is_some_and(|now| image_ids.iter().any(|then| *then != now)) {
            let change = format!("the image {} has been replaced", planned.image);
            return Err(FolderError::OtherPlan { path: folder.path().to_owned(), change }.into());
        }
        if !attempts.is_empty() {
            let stage = Arc::new(Stage::new(task.into(), planned));
            waiting.push((has_failed, Waiting { stage, attempts, is_fetching: false }));
        }
    }
    // What failed before goes last, where it cannot halt the run ahead of the rest.
    waiting.sort_by_key(|(has_failed, _)| *has_failed);
    Ok((waiting.into_iter().map(|(_, task)| task).collect(), progress))
}
