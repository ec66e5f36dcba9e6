//! The one model client. It runs on the host, so its key never enters a sandbox.

mod api;
mod chat;
mod lend;
mod messages;
mod miss;
mod responses;
mod tool;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cordon_gateway::http;
use cordon_gateway::model::{assemble, usage_in};
use cordon_report::{ModelInfo, Reply, Trajectory, Usage};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{StatusCode, Url, redirect};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use self::api::Said;
pub(crate) use self::api::text_of;
pub use self::api::{Api, ModelChoice};
pub(crate) use self::miss::{Kind, Miss};
pub use self::tool::Tool;
use crate::{Error, Fault, Halt, Meter};

/// How long a server may stay silent, and how long a reply may take in all.
const PATIENCE: Duration = Duration::from_mins(20);
const REPLY_TIMEOUT: Duration = Duration::from_hours(1);
const MAX_REPLY_MEBIBYTES: usize = 64;
/// A shorter key is a placeholder for a local server, and may well be a word in the model's code.
const MIN_SECRET_BYTES: usize = 16;
/// What makes a request this conversation's, and what would have the provider search the web.
const RESERVED_PARAMETERS: [&str; 11] = [
    "enable_search",
    "input",
    "mcp_servers",
    "messages",
    "model",
    "plugins",
    "prompt",
    "search_parameters",
    "stream",
    "tools",
    "web_search_options",
];

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub trajectory: &'a Trajectory,
    pub tools: &'a [Tool],
    /// In place of the model's usual one, unless it has no other.
    pub temperature: Option<f64>,
}

/// What a server sent back, without the key.
struct Answer<'a> {
    api: Api,
    status: StatusCode,
    headers: &'a HeaderMap,
    body: &'a str,
    seconds: f64,
}

/// A model behind an endpoint. It has no `Debug`, as it holds the key.
pub struct Model {
    info: ModelInfo,
    api: Api,
    url: Url,
    key: Option<String>,
    http: reqwest::Client,
    has_answered: AtomicBool,
}

impl Model {
    /// Takes the key, and any endpoint that `choice` leaves out, from the environment.
    pub fn from_env(choice: &ModelChoice) -> Result<Self, Error> {
        Self::new(choice, |name| std::env::var(name).ok())
    }

    /// The same, but `CORDON_ROLE_API_KEY` comes before the usual variables.
    pub fn for_role(role: &str, choice: &ModelChoice) -> Result<Self, Error> {
        let own = std::env::var(format!("CORDON_{}_API_KEY", role.to_uppercase())).ok();
        Self::new(choice, |name| {
            own.clone().filter(|_| name.ends_with("_API_KEY")).or(std::env::var(name).ok())
        })
    }

    pub fn new(
        choice: &ModelChoice,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let variable = |name: &str| {
            variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
        };
        let (api, url, name) = choice.locate(&variable)?;
        let ModelChoice { parameters, price, .. } = choice.clone();
        if let Some(name) = RESERVED_PARAMETERS.iter().find(|name| parameters.contains_key(**name))
        {
            return Err(Error::input(format!("--param cannot set {name}; leave it out")));
        }
        if name.split(':').skip(1).any(|variant| variant == "online") {
            return Err(Error::input(format!("{name} can search the web; leave out :online")));
        }
        let key_name = api.dialect().maker.key_variable;
        let key = variable(key_name);
        if key.as_deref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            let message = format!("{key_name} has a control character; copy the key again");
            return Err(Error::input(message));
        }
        // A redirect would take the key to a host that the user did not name.
        let http = http::client(PATIENCE, redirect::Policy::none())?;
        let mut endpoint = url.clone();
        endpoint.set_query(None);
        let info =
            ModelInfo { name: name.to_owned(), endpoint: endpoint.into(), parameters, price };
        Ok(Self { info, api, url, key, http, has_answered: AtomicBool::new(false) })
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// Fails if the endpoint is known to need a key, and there is none.
    pub fn check_key(&self) -> Result<(), Error> {
        let maker = self.api.dialect().maker;
        if self.key.is_none() && self.url.as_str().starts_with(maker.base_url) {
            let remedy = "set it, or name another endpoint with --base-url";
            return Err(Error::input(format!("{} is not set; {remedy}", maker.key_variable)));
        }
        Ok(())
    }

    /// The model's next step, or `None` if the trajectory has outgrown its context.
    pub async fn complete(
        &self,
        mut request: Request<'_>,
        meter: &Meter,
    ) -> Result<Option<Reply>, Fault> {
        let mut tries = 0;
        let miss = loop {
            meter.admit()?;
            tries += 1;
            match self.try_once(&request, meter).await {
                Ok(reply) => return Ok(Some(reply)),
                // Such a model samples anyway, so its replies still differ.
                Err(miss) if request.temperature.is_some() && miss.is_of_fixed_temperature() => {
                    request.temperature = None;
                }
                Err(miss) => match miss.pause(tries) {
                    Some(pause) => tokio::time::sleep(pause).await,
                    None => break miss,
                },
            }
        };
        self.give_up(&miss, tries, meter).map_or(Ok(None), Err)
    }

    /// Halts the run if no trial could do better. `None` for a full context, which is no fault.
    pub(crate) fn give_up(&self, miss: &Miss, tries: u32, meter: &Meter) -> Option<Fault> {
        let tried = if tries > 1 { format!(" (tried {tries} times)") } else { String::new() };
        let message = format!("{} {}{tried}", self.info.endpoint, miss.cause);
        match miss.kind {
            Kind::ContextFull => return None,
            Kind::Setup | Kind::Unanswered if self.has_answered.load(Ordering::Relaxed) => {}
            Kind::Setup | Kind::Unanswered | Kind::Account => {
                meter.halt(Halt::Broken(message.clone()));
            }
            Kind::Refused | Kind::Throttled | Kind::Transient => {}
        }
        Some(Fault::provider(message))
    }

    fn body(&self, request: &Request) -> String {
        let mut body = Map::new();
        if let Value::Object(fields) = (self.api.dialect().request)(&self.info.name, request) {
            body = fields;
        }
        body.extend(self.info.parameters.clone());
        body.extend(request.temperature.map(|heat| ("temperature".to_owned(), heat.into())));
        body.retain(|_, value| !value.is_null() && *value != json!([]));
        Value::from(body).to_string()
    }

    async fn try_once(&self, request: &Request<'_>, meter: &Meter) -> Result<Reply, Miss> {
        let (api, started) = (self.api, Instant::now());
        let headers = api.dialect().wire.headers(self.key.as_deref());
        let sending = self.http.post(self.url.clone()).headers(headers).timeout(REPLY_TIMEOUT);
        let sending = sending.body(self.body(request)).send();
        let mut response = sending.await.map_err(Miss::unanswered)?;
        let body = &self.without_key(&read_body(&mut response).await?, MIN_SECRET_BYTES);
        let (status, headers) = (response.status(), response.headers());
        let seconds = started.elapsed().as_secs_f64();
        let answer = Answer { api, status, headers, body, seconds };
        self.hear(&answer, request.trajectory.steps.len(), meter)
    }

    /// Reads an answer, and meters it.
    fn hear(&self, answer: &Answer, step: usize, meter: &Meter) -> Result<Reply, Miss> {
        let &Answer { api, status, headers, body, .. } = answer;
        if status.is_success()
            && let Some(reply) = self.reply(answer, step)
        {
            self.has_answered.store(true, Ordering::Relaxed);
            meter.record(reply.usage);
            return Ok(reply);
        }
        // A reply that broke off has been paid for.
        let usage = usage_in(body);
        if usage.tokens() > 0 {
            // A provider states the cost at the end, and one unknown cost would hide all others.
            let usage = self.priced(Usage { replies: 0, ..usage });
            meter.record(Usage { dollars: usage.dollars.or(Some(0.0)), ..usage });
        }
        let miss = Miss::answered(status, headers, body, api.dialect().maker.key_variable);
        // A short key could be any part of a phrase that tells what went wrong.
        Err(Miss { cause: self.without_key(&miss.cause, 4), ..miss })
    }

    fn reply(&self, &Answer { api, body, seconds, .. }: &Answer, step: usize) -> Option<Reply> {
        let whole = RawValue::from_string(body.to_owned()).ok();
        let raw = whole.or_else(|| to_raw_value(&assemble(api.dialect().wire, body)?).ok())?;
        let response = serde_json::from_str(raw.get()).ok()?;
        let Said { text, reasoning, calls, is_cut_off, message } =
            (api.dialect().read)(&response, step)?;
        let usage = self.priced(Usage::from_response(&response));
        Some(Reply {
            text,
            reasoning,
            calls,
            is_cut_off,
            message,
            raw,
            removed: Vec::new(),
            usage,
            seconds,
        })
    }

    fn priced(&self, usage: Usage) -> Usage {
        Usage { dollars: self.info.price.map_or(usage.dollars, |price| price.of(usage)), ..usage }
    }

    /// Some servers repeat the key that they were sent, and what they say goes into the run folder.
    fn without_key(&self, text: &str, min_key_bytes: usize) -> String {
        match &self.key {
            Some(key) if key.len() >= min_key_bytes => text.replace(key, "[key]"),
            _ => text.to_owned(),
        }
    }
}

async fn read_body(response: &mut reqwest::Response) -> Result<String, Miss> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Miss::unanswered)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_MEBIBYTES << 20 {
            let cause = format!("sent more than {MAX_REPLY_MEBIBYTES} MiB");
            return Err(Miss::new(Kind::Refused, cause));
        }
    }
    Ok(String::from_utf8_lossy_owned(body))
}
