//! Shells that were made ahead of need.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::shell::Shell;
use crate::error::Result;
use crate::host::Host;
use crate::threads::{isolated, lock};

const SIZE: usize = 8;
/// A short command ends within this time, and so does not compete with its shell's replacement.
const REFILL_DELAY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Pool {
    shells: Mutex<VecDeque<Shell>>,
    taken: Notify,
    closed: CancellationToken,
}

impl Pool {
    pub(super) async fn take(&self, host: &'static Host) -> Result<Shell> {
        self.taken.notify_one();
        let ready = lock(&self.shells).pop_front();
        match ready {
            Some(shell) => Ok(shell),
            None => isolated(|| Shell::new(host)).await,
        }
    }

    /// Runs until the pool is closed, and then empties it.
    pub async fn keep_full(&self, host: &'static Host) {
        loop {
            while lock(&self.shells).len() < SIZE && !self.closed.is_cancelled() {
                // Whoever finds the pool empty makes a shell, and gets this error.
                let Ok(shell) = isolated(|| Shell::new(host)).await else { break };
                lock(&self.shells).push_back(shell);
            }
            if self.closed.run_until_cancelled(self.taken.notified()).await.is_none() {
                return lock(&self.shells).clear();
            }
            tokio::time::sleep(REFILL_DELAY).await;
        }
    }

    pub fn close(&self) {
        self.closed.cancel();
    }
}
