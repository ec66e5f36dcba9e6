//! What every sandbox is made with.

use std::sync::Arc;

use cordon_gate::Gate;

use crate::cgroup::Hierarchy;
use crate::cpus::CpuAllocator;
use crate::criu::Budget;
use crate::launcher::Launcher;
use crate::pressure::Pressure;
use crate::sandbox::Pool;
use crate::store::Records;

pub struct Host {
    pub cgroups: &'static Hierarchy,
    pub cpus: CpuAllocator,
    pub launcher: Launcher,
    pub gate: Arc<Gate>,
    pub pool: Pool,
    pub memory_images: Budget,
    pub pressure: Pressure,
    /// One for each sandbox, by which the next daemon adopts it.
    pub records: Arc<Records>,
}
