//! The record of one request.

use std::mem::take;
use std::time::Instant;

use cordon_api::SandboxId;
use cordon_report::Usage;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Dialect, usage_in};
use crate::now;
use crate::server::Records;

const ABANDONED: &str = "the connection closed before the reply had ended";

/// One request and its reply. It never holds the key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub sandbox: SandboxId,
    /// Seconds since the Unix epoch.
    pub at: u64,
    pub seconds: f64,
    /// The method and the path that the agent asked for.
    pub route: String,
    /// `None` for a route that the gateway does not forward.
    pub dialect: Option<Dialect>,
    /// As the provider got it. `None` if it was refused.
    pub request: Option<Box<RawValue>>,
    /// What the gateway took out of the request, such as `tool web_search`.
    pub removed: Vec<String>,
    /// What the agent was answered. `None` if it left before that.
    pub status: Option<u16>,
    /// The provider's body: JSON, or server-sent events.
    pub reply: String,
    pub usage: Usage,
    /// Why the request was refused, or its reply is not whole.
    pub error: Option<String>,
}

impl Exchange {
    /// Whether it ended early on the agent's side, and not on the provider's.
    pub fn was_abandoned(&self) -> bool {
        self.error.as_deref() == Some(ABANDONED)
    }
}

/// Files its exchange when it is dropped, so that one which the agent walks out of is kept too.
pub struct Recording {
    pub exchange: Exchange,
    started: Instant,
    records: Records<Exchange>,
}

impl Recording {
    pub fn new(sandbox: SandboxId, route: String, records: &Records<Exchange>) -> Self {
        let exchange = Exchange {
            sandbox,
            at: now(),
            seconds: 0.0,
            route,
            dialect: None,
            request: None,
            removed: Vec::new(),
            status: None,
            reply: String::new(),
            usage: Usage::default(),
            error: Some(ABANDONED.to_owned()),
        };
        Self { exchange, started: Instant::now(), records: records.clone() }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let (request, reply) = (self.exchange.request.take(), take(&mut self.exchange.reply));
        let (seconds, usage) = (self.started.elapsed().as_secs_f64(), usage_in(&reply));
        let exchange = Exchange { request, reply, seconds, usage, ..self.exchange.clone() };
        let texts = [&exchange.reply, &exchange.route].into_iter().chain(&exchange.removed);
        let request = exchange.request.as_ref().map_or(0, |request| request.get().len());
        let bytes = request + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>();
        self.records.push(exchange, bytes);
    }
}
