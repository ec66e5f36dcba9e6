//! The only way out of a sandbox: a resolver and a relay that follow a policy.
//!
//! The resolver answers an allowed name with a made-up address. The sandbox's firewall hands each
//! connection to such an address to the relay, which so learns the name, resolves it on the host,
//! and connects from there. A sandbox is told no real address and has no link to use one on.

mod dns;
mod guest;
mod log;
mod names;
mod post;
mod proxy;
mod pump;
mod ranges;
mod refusal;
mod relay;
mod resolver;
mod route;
mod screen;
mod services;
mod tunnel;
mod upstream;

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cordon_api::Result;
use cordon_api::policy::Policy;
use ipnet::IpNet;
use serde::Deserialize;

pub use crate::guest::{Guest, Heritage};
pub use crate::post::{Firewall, Listeners, Post};
use crate::proxy::Proxies;
use crate::resolver::Resolver;
use crate::services::Switchboard;

/// The gate's own address in every sandbox. Its network, which is reserved for benchmarks and never
/// routed, also holds the made-up addresses.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const PREFIX_LEN: u8 = 15;
pub const PORT: u16 = 53;

/// How long to leave a socket that failed, as when the daemon is out of descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// The `[gate]` table of the daemon's configuration.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Private, special and the host's own addresses that sandboxes may reach, policy permitting.
    pub allow_ranges: Vec<IpNet>,
    /// How many connections one sandbox may hold open.
    pub max_connections: usize,
    /// The URL of an HTTP proxy, or empty for none. The default comes from the environment.
    pub proxy: Option<String>,
    /// Names and ranges to reach without `proxy`.
    pub no_proxy: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self { allow_ranges: Vec::new(), max_connections: 512, proxy: None, no_proxy: Vec::new() }
    }
}

/// What all sandboxes share.
pub struct Gate {
    settings: Mutex<Arc<Settings>>,
    resolver: Resolver,
    switchboard: Switchboard,
}

struct Settings {
    config: Config,
    proxies: Proxies,
}

impl Settings {
    fn new(config: Config) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { proxies: Proxies::new(&config)?, config }))
    }
}

impl Gate {
    pub fn new(config: Config) -> Result<Arc<Self>> {
        let (resolver, switchboard) = Default::default();
        Ok(Arc::new(Self { settings: Settings::new(config)?.into(), resolver, switchboard }))
    }

    /// For the connections that are made from now on.
    pub fn configure(&self, config: Config) -> Result<()> {
        *lock(&self.settings) = Settings::new(config)?;
        Ok(())
    }

    fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).clone()
    }

    /// Takes on a sandbox. A new one has the default heritage, and a fork its parent's.
    pub fn admit(
        self: &Arc<Self>,
        id: cordon_api::SandboxId,
        policy: Arc<Policy>,
        heritage: Heritage,
    ) -> Arc<Guest> {
        Arc::new(Guest::new(self.clone(), id, policy, heritage))
    }

    /// The far end of a connection to a service, unless its caller has given up.
    pub fn answer(&self, ticket: u64) -> Option<tokio::io::DuplexStream> {
        self.switchboard.answer(ticket)
    }
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
fn fuzz_rounds() -> usize {
    std::env::var("CORDON_FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap())
}
