//! Every sandbox starts from a seed, which is made from an image or saved from another sandbox.

use std::sync::Arc;

use cordon_api::{ImageConfig, Limits, SandboxOptions};
use cordon_gate::Heritage;
use serde::{Deserialize, Serialize};

use crate::criu::Checkpoint;
use crate::error::Result;
use crate::files::Files;
use crate::network::Access;

#[derive(Clone, Serialize, Deserialize)]
pub struct Seed {
    pub settings: Settings,
    pub files: Files,
    /// The processes, if there were any but init.
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub heritage: Heritage,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// A user of the host.
    pub owner: u32,
    pub image: String,
    pub config: Arc<ImageConfig>,
    pub limits: Limits,
    pub access: Access,
}

/// What a sandbox is being saved for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    FilesOnly,
    /// To be forked once, now.
    OneFork,
    /// To be forked several times, now.
    Forks,
    /// To be forked while this daemon runs.
    Temporary,
    /// To outlive this daemon.
    Lasting,
}

impl Seed {
    /// With no processes.
    pub fn new(settings: Settings, files: Files) -> Self {
        Self { settings, files, checkpoint: None, heritage: Heritage::default() }
    }
}

impl Settings {
    /// Root's, with the default limits.
    pub fn new(image: String, config: ImageConfig, access: Access) -> Self {
        Self { owner: 0, image, config: Arc::new(config), limits: Limits::default(), access }
    }

    /// With what a caller chose in place of what was inherited.
    pub fn with(self, owner: u32, options: &SandboxOptions) -> Result<Self> {
        let limits = options.limits(self.limits);
        crate::sandbox::plan::resources(limits)?;
        let access = options.policy.clone().map_or(Ok(self.access), Access::try_from)?;
        Ok(Self { owner, limits, access, ..self })
    }
}
