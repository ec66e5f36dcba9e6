//! What a run would do, found out before anything is spent.

use std::collections::HashMap;
use std::time::SystemTime;

use cordon_report::{Benchmark, Manifest, PlannedTask};
use cordon_task::{Format, Task};
use serde::Serialize;

use crate::images::{ImageNeed, Supply};
use crate::settings::Policies;
use crate::{Error, Helpers, Settings, Solver};

const MAX_TRIALS: usize = 10_000_000;
/// How many more tasks a message lists, after the first that cannot run.
const MAX_LISTED: usize = 10;

/// What `--dry-run` prints.
#[derive(Serialize)]
pub struct Plan {
    #[serde(flatten)]
    pub manifest: Manifest,
    pub unsupported: Vec<Unsupported>,
    pub images: Vec<ImageNeed>,
}

#[derive(Serialize)]
pub struct Unsupported {
    pub id: String,
    /// With the remedy.
    pub reason: String,
}

impl Plan {
    pub(crate) async fn new(
        supply: &Supply,
        tasks: &[Task],
        solver: &Solver,
        helpers: &Helpers,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let (mut runnable, mut unsupported, mut policies) =
            (Vec::new(), Vec::new(), Policies::default());
        let mut refuse = |task: &Task, reason| {
            unsupported.push(Unsupported { id: task.id().to_owned(), reason })
        };
        for task in tasks {
            let objection = solver.objection(task, helpers.judge.is_some());
            match objection.or_else(|| helpers.objection(task)).map_or_else(
                || describe(task, settings, &mut policies).map_err(|error| error.message),
                Err,
            ) {
                Ok(planned) => runnable.push((task, planned)),
                Err(reason) => refuse(task, reason),
            }
        }
        let own = settings.shard.of(&runnable).map(|(task, _)| *task);
        let images = supply.survey(own.filter(|task| solver.needs_sandbox(task))).await?;
        let mut planned = Vec::new();
        for (task, plan) in runnable {
            let image = images.get(&task.machine.image).filter(|_| solver.needs_sandbox(task));
            let lack = image.and_then(|image| image.clone().err());
            // The shards of a run must have one plan, whichever images each host has.
            if lack.is_none() || settings.shard.count.get() > 1 {
                planned.push(plan);
            }
            lack.into_iter().for_each(|reason| refuse(task, reason));
        }
        let manifest = manifest(planned, solver, helpers, settings);
        if manifest.planned_trials() > MAX_TRIALS {
            return Err(Error::input(format!("a run has at most {MAX_TRIALS} trials; lower -k")));
        }
        Ok(Self { manifest, unsupported, images: images.into_values().flatten().collect() })
    }

    /// Derives the kind and the policies of each planned task again.
    pub(crate) fn update_tasks(
        &mut self,
        tasks: &[Task],
        solver: &Solver,
        settings: &Settings,
    ) -> Result<(), Error> {
        let tasks: HashMap<_, _> = tasks.iter().map(|task| (task.id(), task)).collect();
        let mut policies = Policies::default();
        for planned in &mut self.manifest.tasks {
            let Some(task) = tasks.get(&*planned.id) else { continue };
            let [agent_policy, grading_policy] = settings.policies(task)?;
            planned.kind = Some(task.kind());
            planned.grading_policy = policies.describe(grading_policy)?;
            if matches!(solver, Solver::Agent(_) | Solver::Oracle) {
                planned.agent_policy = Some(policies.describe(agent_policy)?);
            }
        }
        Ok(())
    }

    /// Fails, and names them, if there are tasks that cannot run.
    pub fn check_supported(&self) -> Result<(), Error> {
        let [Unsupported { id, reason }, others @ ..] = &self.unsupported[..] else {
            return Ok(());
        };
        let mut message = format!("cannot run the task {id}: {reason}");
        if !others.is_empty() {
            let ids: Vec<_> = others.iter().take(MAX_LISTED).map(|task| task.id.as_str()).collect();
            let more = if others.len() > MAX_LISTED { ", ..." } else { "" };
            message += &format!(". Nor can {} more ({}{more})", others.len(), ids.join(", "));
        }
        if !self.manifest.tasks.is_empty() {
            message += "; --skip-unsupported runs the rest";
        }
        Err(Error::input(message))
    }
}

fn describe(
    task: &Task,
    settings: &Settings,
    known: &mut Policies,
) -> cordon_api::Result<PlannedTask> {
    let [agent_policy, grading_policy] = settings.policies(task)?;
    Ok(PlannedTask {
        id: task.id().to_owned(),
        digest: task.digest(),
        benchmark: match task.format() {
            Format::SweBench => Benchmark::SweBench,
            Format::Pro => Benchmark::Pro,
            Format::Rebench => Benchmark::Rebench,
            Format::Harbor => Benchmark::Harbor,
        },
        kind: Some(task.kind()),
        attempts: settings.attempts.get(),
        is_edited: settings.edited.contains(task.id()),
        image: task.machine.image.clone(),
        agent_policy: Some(known.describe(agent_policy)?),
        grading_policy: known.describe(grading_policy)?,
        limits: settings.limits(task),
    })
}

fn manifest(
    tasks: Vec<PlannedTask>,
    solver: &Solver,
    helpers: &Helpers,
    settings: &Settings,
) -> Manifest {
    let (agent, agent_digest, model) = solver.identity();
    let mut manifest = Manifest {
        cordon_version: env!("CARGO_PKG_VERSION").to_owned(),
        id: format!("{:016x}", fastrand::u64(..)),
        started_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        agent,
        agent_digest,
        model,
        helpers: helpers.models().map(|(role, model)| (role, model.info().clone())).collect(),
        helpers_digest: helpers.digest(),
        collection: helpers.collector.as_ref().map(|collector| collector.plan),
        sealed: !settings.baseline,
        keeps_history: settings.keep_history,
        canary: settings.canary,
        agent_limits: settings.agent_limits,
        attempts: settings.attempts.get(),
        tasks,
    };
    if let Some(collector) = &helpers.collector {
        let extra = collector.extra_attempts(manifest.tasks.iter().map(|task| &*task.id));
        for task in &mut manifest.tasks {
            task.attempts = task.attempts.saturating_add(extra.get(&task.id).copied().unwrap_or(0));
        }
    }
    // Grading alone says nothing of what an agent could reach.
    match solver {
        Solver::Agent(_) | Solver::Oracle => {}
        Solver::Predictions { .. } | Solver::Logs(_) => {
            manifest.tasks.iter_mut().for_each(|task| task.agent_policy = None);
        }
        Solver::Earlier(run) => {
            let earlier = run.manifest();
            let tasks = earlier.tasks.iter();
            let tasks: HashMap<_, _> = tasks.map(|task| (&task.id, task)).collect();
            for task in &mut manifest.tasks {
                let earlier = tasks.get(&task.id);
                task.agent_policy = earlier.and_then(|earlier| earlier.agent_policy.clone());
                task.attempts = earlier.map_or(task.attempts, |earlier| earlier.attempts);
            }
            let Manifest { keeps_history, agent_limits, attempts, .. } = *earlier;
            let sealed = manifest.sealed && earlier.sealed;
            manifest = Manifest { sealed, keeps_history, agent_limits, attempts, ..manifest };
        }
    }
    manifest
}
