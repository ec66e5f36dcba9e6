//! The model gateway: how an agent inside a sandbox reaches one model, and nothing else.

mod dialect;
mod exchange;
mod json;
mod reply;
mod request;
mod stream;

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use cordon_api::policy::{Policy, PolicyChoice, SERVICE_DOMAIN};
use cordon_api::{Result, Sandbox};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Method, Request, StatusCode};
use reqwest::{Url, redirect};
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};

pub use self::dialect::Dialect;
pub use self::exchange::Exchange;
use self::exchange::Recording;
pub use self::stream::{assemble, error_in, usage_in};
use crate::server::{Connection, Handler, Records};
use crate::{Gateway, bad_input, http};

const MAX_REQUEST_MEBIBYTES: usize = 32;
/// A reasoning model may think for this long before its first byte.
const PATIENCE: Duration = Duration::from_secs(1200);
const PASSED_HEADERS: [&str; 5] =
    ["accept", "anthropic-beta", "anthropic-version", "openai-beta", "user-agent"];

/// A request that waits to be sent. Dropping this refuses it.
pub struct Consent(oneshot::Sender<()>);

impl Consent {
    pub fn give(self) {
        self.0.send(()).ok();
    }
}

/// A model at an endpoint. It has no `Debug`, as it holds the key.
#[derive(Clone)]
pub struct Provider {
    model: String,
    base_url: Url,
    key: Option<String>,
    http: reqwest::Client,
    parameters: Map<String, Value>,
    consents: Option<mpsc::Sender<Consent>>,
}

impl Provider {
    /// `base_url` is what comes before `/chat/completions`, `/responses` or `/messages`.
    pub fn new(model: &str, base_url: &str, key: Option<&str>) -> Result<Self> {
        let url = Url::parse(base_url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut base_url = url.ok_or_else(|| {
            bad_input("the model's base URL is not an HTTP URL, such as http://localhost:8000/v1")
        })?;
        let path = base_url.path().trim_end_matches('/').to_owned();
        let route = Dialect::ALL.iter().find_map(|dialect| path.strip_suffix(dialect.route()));
        base_url.set_path(route.unwrap_or(&path));

        let key = key.map(str::trim).filter(|key| !key.is_empty()).map(str::to_owned);
        if key.as_deref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(bad_input("the model's key has a control character; copy it again"));
        }
        // A redirect could lead the key elsewhere.
        let http = http::client(PATIENCE, redirect::Policy::none())?;
        let model = model.split(':').filter(|&variant| variant != "online").collect::<Vec<_>>();
        let (model, parameters) = (model.join(":"), Map::new());
        Ok(Self { model, base_url, key, http, parameters, consents: None })
    }

    /// With fields to set in each request, such as `temperature`. A null removes the agent's own.
    pub fn with_parameters(self, parameters: Map<String, Value>) -> Self {
        Self { parameters, ..self }
    }

    async fn consent(&self) -> Option<()> {
        let Some(consents) = &self.consents else { return Some(()) };
        let (consent, given) = oneshot::channel();
        consents.send(Consent(consent)).await.ok()?;
        given.await.ok()
    }

    /// What points the usual SDKs at the gateway. The keys are placeholders, which they insist on.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let origin = format!("http://{}.{SERVICE_DOMAIN}", Self::SERVICE);
        vec![
            ("OPENAI_BASE_URL", format!("{origin}/v1")),
            ("OPENAI_API_KEY", "cordon".to_owned()),
            ("ANTHROPIC_BASE_URL", origin),
            ("ANTHROPIC_API_KEY", "cordon".to_owned()),
        ]
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        exchange: &mut Exchange,
    ) -> Result<(reqwest::Response, bool), Failure> {
        let (head, body) = request.into_parts();
        let route = head.uri.path().trim_prefix("/v1");
        let dialect = Dialect::ALL.into_iter().find(|dialect| dialect.route() == route);
        let dialect = dialect.filter(|_| head.method == Method::POST).ok_or_else(|| {
            let routes = "/v1/chat/completions, /v1/responses and /v1/messages";
            (StatusCode::NOT_FOUND, format!("it forwards only POST to {routes}"))
        })?;
        exchange.dialect = Some(dialect);

        let body =
            Limited::new(body, MAX_REQUEST_MEBIBYTES << 20).collect().await.map_err(|_| {
                let reason =
                    format!("the request is cut short, or over {MAX_REQUEST_MEBIBYTES} MiB");
                (StatusCode::PAYLOAD_TOO_LARGE, reason)
            })?;
        let cleaned = request::clean(dialect, &body.to_bytes(), &self.model, &self.parameters)
            .map_err(|reason| (StatusCode::BAD_REQUEST, reason))?;

        let mut url = self.base_url.clone();
        url.set_path(&dialect.path_below(self.base_url.path()));
        let mut headers = dialect.headers(self.key.as_deref());
        headers.extend(select_headers(&head.headers, &PASSED_HEADERS));
        let sending = self.http.post(url).headers(headers).body(cleaned.body.get().to_owned());
        (exchange.request, exchange.removed) = (Some(cleaned.body), cleaned.removed);
        let refused = || (StatusCode::FORBIDDEN, "the agent may make no more requests".to_owned());
        self.consent().await.ok_or_else(refused)?;
        let response = sending.send().await.map_err(|error| {
            (
                StatusCode::BAD_GATEWAY,
                format!("the provider did not answer: {}", http::cause_of(error)),
            )
        })?;
        Ok((response, cleaned.added_usage))
    }
}

/// The same policy, with a rule for the gateway if it needs one.
pub fn allowed_in(choice: PolicyChoice) -> Result<PolicyChoice> {
    let gateway = format!("{}.{SERVICE_DOMAIN}:80", Provider::SERVICE);
    let is_allowed = Policy::resolve(&choice)?.decide(&gateway.parse()?).is_allowed();
    if is_allowed { Ok(choice) } else { choice.allowing(&[gateway]) }
}

/// Serves `model.cordon.internal` to the sandbox and to the forks that are made of it from now on.
pub async fn serve(sandbox: &Sandbox, provider: &Provider) -> Result<Gateway<Exchange>> {
    Gateway::open(sandbox, provider.clone()).await
}

/// As [`serve`], but each request waits for the caller's consent, so that a budget can be kept.
pub async fn serve_with_consent(
    sandbox: &Sandbox,
    provider: &Provider,
) -> Result<(Gateway<Exchange>, mpsc::Receiver<Consent>)> {
    let (consents, requests) = mpsc::channel(1);
    let provider = Provider { consents: Some(consents), ..provider.clone() };
    Ok((Gateway::open(sandbox, provider).await?, requests))
}

type Failure = (StatusCode, String);

impl Handler for Provider {
    type Record = Exchange;
    const SERVICE: &str = "model";
    const MAX_CONNECTIONS: usize = 64;
    const MAX_RECORDED_BYTES: usize = 1 << 30;

    async fn handle(
        &self,
        connection: &Connection,
        request: Request<Incoming>,
        records: &Records<Exchange>,
    ) -> Response {
        let route = format!("{} {:.256}", request.method(), request.uri().path());
        let mut recording = Recording::new(connection.sandbox, route, records);
        match self.forward(request, &mut recording.exchange).await {
            Ok((response, added_usage)) => {
                reply::relay(response, self.key.clone(), added_usage, recording).await
            }
            Err((status, reason)) => {
                let message = format!("Cordon's model gateway: {reason}");
                let exchange = &mut recording.exchange;
                (exchange.status, exchange.error) = (Some(status.as_u16()), Some(reason));
                // Clients of all three dialects can read this shape.
                let error = json!({"type": "invalid_request_error", "message": message});
                (status, Json(json!({"type": "error", "error": error}))).into_response()
            }
        }
    }
}

fn select_headers(headers: &HeaderMap, names: &[&str]) -> HeaderMap {
    let selected = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    selected.map(|(name, value)| (name.clone(), value.clone())).collect()
}
