//! A sandbox as its callers know it. It keeps its id while instances come and go.

mod control;
mod disk;
mod instance;
mod job;
mod order;
mod output;
pub mod plan;
mod pool;
mod private;
mod record;
mod shell;
mod terminal;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cordon_api::policy::Policy;
use cordon_api::{SandboxId, SandboxInfo, Terminal};
use cordon_gate::Guest;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use self::instance::Instance;
pub use self::job::Job;
pub use self::order::{Order, seconds};
pub use self::pool::Pool;
pub use self::record::Record;
pub use self::shell::{Body, Site};
use crate::error::{Context, Error, ErrorKind, Result, log_failure};
use crate::files::Files;
use crate::host::Host;
use crate::lease::Terms;
use crate::network::Access;
use crate::seed::{Purpose, Seed, Settings};
use crate::threads::isolated;

pub struct Sandbox {
    pub id: SandboxId,
    /// As they were at the start. The guest has the policy that is now in force.
    pub settings: Settings,
    pub guest: Arc<Guest>,
    pub disk: disk::Account,
    /// The out-of-memory kills in earlier instances, whose cgroups are gone.
    earlier_memory_kill_count: AtomicU64,
    created_at: u64,
    terms: Terms,
    host: &'static Host,
    /// Jobs start under the read lock, so none starts while the sandbox is being saved.
    state: Arc<RwLock<State>>,
}

enum State {
    Running(Box<Instance>),
    /// Its upper directory has become a layer. It runs again once it has a job.
    Parked(Files),
    Removed,
}

impl Sandbox {
    pub async fn start(host: &'static Host, seed: Seed, terms: Terms) -> Result<Self> {
        host.pressure.admit()?;
        let (id, settings) = (SandboxId(crate::ids::random()), seed.settings.clone());
        let guest = host.gate.admit(id, settings.access.policy.clone(), seed.heritage.clone());
        let state = State::Running(Instance::start(host, id, seed, &guest).await?.into());
        let (disk, created_at) = (disk::Account::new(host, settings.limits), crate::ids::now());
        let sandbox = Self {
            id,
            settings,
            guest,
            disk,
            earlier_memory_kill_count: AtomicU64::new(0),
            created_at,
            terms,
            host,
            state: Arc::new(state.into()),
        };
        sandbox.record(&*sandbox.state.read().await)?;
        Ok(sandbox)
    }

    pub fn info(&self) -> SandboxInfo {
        let Settings { ref image, limits, owner, .. } = self.settings;
        let (image, policy) = (image.clone(), self.guest.policy().name().to_owned());
        SandboxInfo { id: self.id, image, policy, limits, owner, created_at: self.created_at }
    }

    pub async fn start_job(&self, order: Order) -> Result<Job> {
        if let State::Running(instance) = &*self.state.read().await {
            return instance.start_job(order).await;
        }
        let mut state = self.state.write().await;
        self.start_if_parked(&mut state).await?;
        match &*state {
            State::Running(instance) => instance.start_job(order).await,
            _ => Err(gone(self.id)),
        }
    }

    async fn start_if_parked(&self, state: &mut State) -> Result<()> {
        if let State::Parked(files) = state {
            let seed = self.seed(files.clone());
            let running = State::Running(
                Instance::start(self.host, self.id, seed, &self.guest).await?.into(),
            );
            self.record(&running)?;
            *state = running;
        }
        Ok(())
    }

    pub async fn resize(&self, terminal: Terminal) -> Result<()> {
        let State::Running(instance) = &*self.state.read().await else { return Ok(()) };
        instance.terminals.resize(terminal).context("resize the terminal")
    }

    /// Returns the executable of the sandbox's init, or `None` if it has no processes.
    pub async fn read_init_executable(&self) -> Result<Option<Vec<u8>>> {
        let State::Running(instance) = &*self.state.read().await else { return Ok(None) };
        let path = format!("/proc/{}/exe", instance.body.init.pid());
        std::fs::read(&path).map(Some).context(format_args!("read {path}"))
    }

    pub async fn set_policy(&self, policy: Arc<Policy>) -> Result<()> {
        let state = self.state.write().await;
        self.guest.switch(policy).context("change the sandbox's rules")?;
        self.record(&state)
    }

    /// Saves the sandbox as it is now. It runs on, whether or not this succeeds.
    pub async fn save(self: Arc<Self>, purpose: Purpose) -> Result<Seed> {
        let state = self.state.clone().write_owned().await;
        let is_idle = match &*state {
            State::Running(instance) if instance.has_private_directories() => {
                let message = format!(
                    "sandbox {} has private directories, so it cannot be snapshotted or forked",
                    self.id
                );
                return Err(Error::new(ErrorKind::Unforkable, message));
            }
            State::Running(instance) => instance.is_idle().await?,
            State::Parked(files) => return Ok(self.seed(files.clone())),
            State::Removed => return Err(gone(self.id)),
        };
        isolated(move || self.save_running(state, is_idle, purpose)).await
    }

    fn save_running(
        &self,
        mut state: OwnedRwLockWriteGuard<State>,
        is_idle: bool,
        purpose: Purpose,
    ) -> Result<Seed> {
        let State::Running(instance) = &mut *state else { return Err(gone(self.id)) };
        if !is_idle {
            let (files, checkpoint) = instance.save_live(self.host, purpose)?;
            return Ok(Seed { checkpoint: checkpoint.map(Arc::new), ..self.seed(files) });
        }
        if let Some(files) = instance.unchanged_files()? {
            return Ok(self.seed(files));
        }
        let Body { init, rootfs, site, .. } = &*instance.body;
        let (files, workspace) = (rootfs.prepare_to_seal(init)?, rootfs.workspace.clone());
        let kill_count = site.cgroup.oom_counter().read().unwrap_or(0);
        self.earlier_memory_kill_count.fetch_add(kill_count, Ordering::Relaxed);
        // From here on, a crash leaves the next daemon to finish the seal.
        let sealed = self
            .record_sealing(&files, &workspace)
            .and_then(|()| workspace.seal(&files).context("seal the sandbox's files"));
        if let Err(error) = sealed {
            self.earlier_memory_kill_count.fetch_sub(kill_count, Ordering::Relaxed);
            log_failure(self.record(&state));
            return Err(error);
        }
        *state = State::Parked(files.clone());
        Ok(self.seed(files))
    }

    fn seed(&self, files: Files) -> Seed {
        Seed { heritage: self.guest.heritage(), ..Seed::new(self.current_settings(), files) }
    }

    fn current_settings(&self) -> Settings {
        Settings { access: Access { policy: self.guest.policy() }, ..self.settings.clone() }
    }

    /// Kills the processes. The rest is cleaned up in the background.
    pub async fn remove(&self) {
        let mut state = self.state.write().await;
        self.forget();
        *state = State::Removed;
    }

    /// Waits for whatever is being done to it, and lets nothing more be done. A sandbox with
    /// private directories is removed, because the next daemon cannot adopt it.
    pub async fn set_aside(&self) {
        let mut state = self.state.write().await;
        if matches!(&*state, State::Running(instance) if instance.has_private_directories()) {
            *state = State::Removed;
        }
        std::mem::forget(state);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.forget();
    }
}

pub fn gone(id: SandboxId) -> Error {
    Error::new(
        ErrorKind::SandboxGone,
        format!("no sandbox {id}; `cordon ls` lists those that exist"),
    )
}
