//! A model whose answers are scripted, behind a real endpoint on loopback.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::IntoResponse;
use axum::routing::post;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

/// The status and the body of one response.
#[derive(Clone)]
pub struct Answer(pub u16, pub Value);

impl Answer {
    /// Each completion reports these counts.
    pub const INPUT_TOKENS: u64 = 100;
    pub const OUTPUT_TOKENS: u64 = 7;
    /// Keeps the client waiting for as long as it will.
    pub const NEVER: Self = Self(0, Value::Null);

    pub fn message(message: Value, finish_reason: &str) -> Self {
        let usage =
            json!({"prompt_tokens": Self::INPUT_TOKENS, "completion_tokens": Self::OUTPUT_TOKENS});
        let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason});
        Self(200, json!({"id": "reply", "model": "scripted", "choices": [choice], "usage": usage}))
    }

    pub fn text(text: &str) -> Self {
        Self::message(json!({"role": "assistant", "content": text}), "stop")
    }

    /// Calls each named tool with its arguments, which need not be valid JSON.
    pub fn calls(calls: &[(&str, &str)]) -> Self {
        let calls = calls.iter().map(|(name, arguments)| {
            let function = json!({"name": name, "arguments": arguments});
            json!({"id": format!("call-{}", fastrand::u64(..)), "type": "function", "function": function})
        });
        let calls: Value = calls.collect();
        Self::message(
            json!({"role": "assistant", "content": null, "tool_calls": calls}),
            "tool_calls",
        )
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::calls(&[(tool, &arguments.to_string())])
    }

    pub fn bash(command: &str) -> Self {
        Self::call("bash", json!({"command": command}))
    }

    /// A stream of exactly these events.
    pub fn events(events: &[Value]) -> Self {
        Self(
            200,
            events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>().into(),
        )
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self(status, json!({"error": {"message": message}}))
    }

    /// Any other error says to retry at once.
    pub fn throttled(seconds: u64) -> Self {
        Self(429, json!({"error": {"message": "Slow down."}, "retry_after": seconds}))
    }
}

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The content of each message from a tool.
    pub fn observations(&self) -> Vec<&str> {
        self.messages("tool").filter_map(|message| message["content"].as_str()).collect()
    }

    /// How many replies the conversation has had.
    pub fn turn(&self) -> usize {
        self.messages("assistant").count()
    }

    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    /// The first that it offers. For any role but the agent's, that is the one to answer with.
    pub fn tool(&self) -> &str {
        self.body["tools"][0]["function"]["name"].as_str().unwrap_or_default()
    }

    /// The content of each message from the user.
    pub fn prompts(&self) -> Vec<&str> {
        self.messages("user").filter_map(|message| message["content"].as_str()).collect()
    }

    pub fn last_message(&self) -> &Value {
        self.body["messages"].as_array().and_then(|all| all.last()).unwrap_or(&Value::Null)
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
    }

    fn messages(&self, role: &str) -> impl Iterator<Item = &Value> {
        let messages = self.body["messages"].as_array().into_iter().flatten();
        messages.filter(move |message| message["role"] == role)
    }
}

/// Serves until it is dropped.
pub struct ScriptedModel {
    base_url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _server: Runtime,
}

impl ScriptedModel {
    /// Gives the answers in order, and then repeats the last.
    pub fn start(answers: impl Into<Vec<Answer>>) -> Self {
        let answers = answers.into();
        Self::answering(move |count, _| answers[count.min(answers.len() - 1)].clone())
    }

    /// Gives the answers in order in each conversation.
    pub fn for_each_trial(answers: impl Into<Vec<Answer>>) -> Self {
        let answers = answers.into();
        Self::answering(move |_, request| answers[request.turn().min(answers.len() - 1)].clone())
    }

    /// `script` is given each request, after the number of those before it.
    pub fn answering(script: impl Fn(usize, &Request) -> Answer + Send + Sync + 'static) -> Self {
        let (script, requests) = (Arc::new(script), Arc::new(Mutex::new(Vec::new())));
        let log = Arc::clone(&requests);
        let respond = async move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| {
            let is_streamed = body["stream"] == true;
            let request =
                Request { path: uri.path().to_owned(), headers, body, at: Instant::now() };
            let Answer(status, answer) = {
                let mut log = log.lock().expect("lock the requests");
                let answer = script(log.len(), &request);
                log.push(request);
                answer
            };
            let Ok(status) = StatusCode::from_u16(status) else {
                return std::future::pending().await;
            };
            if let Value::String(events) = answer {
                return (status, events).into_response();
            }
            if is_streamed && answer["choices"].is_array() {
                let events = crate::streams::stream(uri.path(), &answer);
                return ([(header::CONTENT_TYPE, "text/event-stream")], events).into_response();
            }
            let wait = answer["retry_after"].as_u64().unwrap_or(0).to_string();
            (status, [(header::RETRY_AFTER, wait)], Json(answer)).into_response()
        };
        let app = axum::Router::new().route("/v1/{*route}", post(respond));

        let server = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let server = server.expect("start a runtime");
        let listener = server.block_on(TcpListener::bind("127.0.0.1:0")).expect("listen");
        let base_url = format!("http://{}/v1", listener.local_addr().expect("find the port"));
        server.spawn(axum::serve(listener, app).into_future());
        Self { base_url, requests, _server: server }
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().expect("lock the requests").clone()
    }

    /// Those that `keep` accepts.
    pub fn requests_where(&self, keep: impl FnMut(&Request) -> bool) -> Vec<Request> {
        self.requests().into_iter().filter(keep).collect()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        wait_until(|| self.requests.lock().expect("lock the requests").len() >= count);
    }
}

/// Fails the test if `condition` does not come true within two minutes.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}
