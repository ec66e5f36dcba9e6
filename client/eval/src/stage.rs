//! What the attempts at one task share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cordon_api::{Client, Digest};
use cordon_grader::{Grader, inspect_image};
use cordon_report::{Clues, PlannedTask, Rubric, TaskLimits};
use cordon_task::Task;
use tokio::sync::{Mutex, OnceCell};

use crate::Fault;
use crate::collect::Acquisition;
use crate::run::Shared;

pub struct Stage {
    pub task: Arc<Task>,
    pub limits: TaskLimits,
    task_digest: String,
    /// The memory limit of the task's sandboxes, which the reference check may raise.
    memory_bytes: AtomicU64,
    /// Made by the first attempt that needs it.
    ready: Mutex<Option<Result<Arc<Ready>, Fault>>>,
}

pub struct Ready {
    pub grader: Grader,
    pub image_id: Digest,
    /// Written by the first attempt that is judged.
    pub rubric: OnceCell<Rubric>,
    pub acquisition: OnceCell<Option<Acquisition>>,
    /// The image that was made of the task's and an agent's program.
    equipped: Option<(Client, String)>,
}

impl Stage {
    pub fn new(task: Arc<Task>, planned: &PlannedTask) -> Self {
        Self {
            task,
            limits: planned.limits,
            task_digest: planned.digest.clone(),
            memory_bytes: planned.limits.memory_bytes.into(),
            ready: Mutex::default(),
        }
    }

    pub fn get_memory_bytes(&self) -> u64 {
        self.memory_bytes.load(Ordering::Relaxed)
    }

    pub fn set_memory_bytes(&self, memory_bytes: u64) {
        self.memory_bytes.store(memory_bytes, Ordering::Relaxed);
    }

    pub async fn ready(&self, run: &Shared) -> Result<Arc<Ready>, Fault> {
        let mut ready = self.ready.lock().await;
        if let Some(known) = &*ready {
            return known.clone();
        }
        ready.insert(self.prepare(run).await).clone()
    }

    async fn prepare(&self, run: &Shared) -> Result<Arc<Ready>, Fault> {
        let image = run.supply.fetch(&self.task).await?;
        let image_id = image.id;
        let mut task = Arc::clone(&self.task);
        if task.kind_depends_on_image() {
            inspect_image(&run.client, Arc::make_mut(&mut task)).await?;
        }
        let mut equipped = None;
        if let Some(cli) = run.solver.cli() {
            // Another run may have the same task and agent, and end first.
            let purpose = format!("{} {}", run.folder.manifest().id, task.id());
            let name = cli.equip(&run.client, &purpose, image).await?;
            Arc::make_mut(&mut task).machine.image.clone_from(&name);
            equipped = Some((run.client.clone(), name));
        }
        let mut config = run.settings.build_grader_config(&task)?;
        config.registries = Some(run.registries.clone());
        config.reference_check.proxy = Some(run.download_proxy.clone());
        config.reference_check.cache_directory =
            run.settings.checks_reference.then(|| run.reference_cache_directory.clone());
        config.reference_check.task_digest.clone_from(&self.task_digest);
        let grader = Grader::new(&run.client, task, config);
        let (rubric, acquisition) = Default::default();
        Ok(Arc::new(Ready { grader, image_id, rubric, acquisition, equipped }))
    }

    /// Lets go of the task's snapshots. After a fault of the daemon's they may be gone anyway.
    pub async fn clear(&self) {
        let ready = self.ready.lock().await.take();
        if let Some(unused) = ready.and_then(Result::ok).and_then(Arc::into_inner) {
            unused.grader.remove_snapshots().await;
            if let Some((client, name)) = unused.equipped {
                client.remove_image(&name).await.ok();
            }
        }
    }
}

pub fn clues(task @ Task { brief, answers, .. }: &Task, directory: &str) -> Clues {
    Clues {
        repository: task.upstream_repository().map(str::to_owned),
        directory: directory.to_owned(),
        instruction: brief.instruction.clone(),
        reference_patch: task.reference_patch().unwrap_or_default().to_owned(),
        test_patch: answers.test_patch.clone(),
        hidden_paths: answers.hidden_paths(),
    }
}
