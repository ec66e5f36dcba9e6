//! The room that all checkpoints share.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::server::Shared;
use crate::error::{Error, ErrorKind, Result};
use crate::threads::lock;

/// A checkpoint's template, which can be made again if it has to give way.
pub type Template = Mutex<Option<(Shared, Charge)>>;

pub struct Budget {
    in_memory: Arc<Account>,
    on_disk: Arc<Account>,
    /// Oldest first.
    templates: Mutex<VecDeque<Weak<Template>>>,
}

struct Account {
    limit_bytes: u64,
    used_bytes: AtomicU64,
}

/// Part of an account, until it is dropped.
pub struct Charge(Arc<Account>, u64);

impl Budget {
    pub fn new(in_memory_bytes: u64, on_disk_bytes: u64) -> Self {
        let account =
            |limit_bytes| Arc::new(Account { limit_bytes, used_bytes: AtomicU64::new(0) });
        Self {
            in_memory: account(in_memory_bytes),
            on_disk: account(on_disk_bytes),
            templates: Mutex::default(),
        }
    }

    /// Drops templates to make room, if that can be enough.
    pub(super) fn in_memory(&self, bytes: u64) -> Option<Charge> {
        if bytes > self.in_memory.limit_bytes {
            return None;
        }
        loop {
            if let Some(charge) = self.in_memory.charge(bytes) {
                return Some(charge);
            }
            let oldest = lock(&self.templates).pop_front()?.upgrade();
            drop(oldest.and_then(|template| lock(&template).take()));
        }
    }

    pub(super) fn on_disk(&self, bytes: u64) -> Result<Charge> {
        self.on_disk.charge(bytes).ok_or_else(|| {
            let message = format!(
                "cannot save {} MiB of memory: snapshots would pass their {} MiB on disk; remove some, \
                 or raise `snapshots.max_disk_bytes`",
                bytes >> 20,
                self.on_disk.limit_bytes >> 20
            );
            Error::new(ErrorKind::Exhausted, message)
        })
    }

    /// Counts what is already on disk, even past the limit.
    pub(super) fn found_on_disk(&self, bytes: u64) -> Charge {
        self.on_disk.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        Charge(self.on_disk.clone(), bytes)
    }

    pub(super) fn remember(&self, template: &Arc<Template>) {
        let mut templates = lock(&self.templates);
        templates
            .retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(template));
        templates.push_back(Arc::downgrade(template));
    }
}

impl Account {
    fn charge(self: &Arc<Self>, bytes: u64) -> Option<Charge> {
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= self.limit_bytes);
        self.used_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Charge(self.clone(), bytes))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.used_bytes.fetch_sub(self.1, Ordering::Relaxed);
    }
}
