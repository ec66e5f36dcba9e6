//! The model gateway, before a scripted provider.

use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri};
use cordon_api::{Command, ForkOptions, Frame, Sandbox};
use cordon_gateway::model::{self, Exchange, Provider};
use cordon_tests::{cordon, sh};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::*;

const KEY: &str = "sk-test-0123456789abcdef";
const GATEWAY: &str = "http://model.cordon.internal";

type Seen = Arc<Mutex<Vec<(String, HeaderMap, Value)>>>;

/// Replies with the request's `user` as its whole body, after putting the key in place of `KEY`.
/// A body that ends in `...` never ends, and one that begins with `!` is an error.
async fn provider() -> (String, Seen) {
    let seen = Seen::default();
    let noted = seen.clone();
    let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
        let request: Value = serde_json::from_str(&body).unwrap_or_default();
        let reply = request["user"].as_str().unwrap_or_default().replace("KEY", KEY);
        noted.lock().expect("no panic").push((uri.to_string(), headers, request));
        let status = if reply.starts_with('!') { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
        let rest = stream::pending().take(reply.ends_with("...").into());
        let pieces = Vec::from_iter(
            reply.as_bytes().chunks(5).map(|piece| Ok::<_, Infallible>(piece.to_vec())),
        );
        (status, Body::from_stream(stream::iter(pieces).chain(rest)))
    };
    (serve_locally(Router::new().fallback(answer)).await + "/api/v1", seen)
}

fn post(route: &str, request: &Value) -> Command {
    let curl =
        Command::new(["curl", "-sSN", "--max-time", "60", "-H", "Authorization: Bearer own"]);
    curl.arg("--json").arg(request.to_string()).arg(format!("{GATEWAY}{route}"))
}

async fn ask(sandbox: &Sandbox, route: &str, request: Value) -> String {
    sandbox.exec(&post(route, &request)).await.expect("run curl").stdout_text().into_owned()
}

fn events(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

#[tokio::test]
async fn each_dialect_is_forwarded_with_the_key_and_the_pinned_model_and_is_counted() {
    let ((url, seen), sandbox) = (provider().await, sealed().await);
    let provider = Provider::new("pinned:online", &url, Some(KEY)).unwrap();
    let gateway = model::serve(&sandbox, &provider).await.unwrap();
    let (chat, other) = (
        json!({"prompt_tokens": 7, "completion_tokens": 3}),
        json!({"input_tokens": 7, "output_tokens": 3}),
    );
    let start = json!({"message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 2, "output_tokens": 1}}});
    let cases = [
        ("/chat/completions", json!({"usage": chat}).to_string()),
        ("/chat/completions", events(&[json!({"choices": [{}], "usage": chat})])),
        ("/responses", json!({"usage": other}).to_string()),
        (
            "/responses",
            events(&[json!({"type": "response.completed", "response": {"usage": other}})]),
        ),
        ("/messages", json!({"usage": other}).to_string()),
        (
            "/messages",
            events(&[start, json!({"usage": {"input_tokens": null, "output_tokens": 3}})]),
        ),
    ];
    let tools = json!([{"type": "web_search"}, {"type": "custom", "name": "edit"}]);
    for (route, reply) in &cases {
        let request =
            json!({"model": "other:online", "tools": tools, "plugins": [], "user": reply});
        assert_eq!(ask(&sandbox, &format!("/v1{route}?beta=true"), request).await, *reply);
    }

    let (exchanges, seen) = (gateway.close().await, seen.lock().unwrap());
    assert_eq!((exchanges.len(), seen.len()), (cases.len(), cases.len()));
    for ((exchange, (uri, headers, request)), (route, reply)) in
        exchanges.iter().zip(&*seen).zip(&cases)
    {
        assert_eq!(*uri, format!("/api/v1{route}"));
        assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
        assert_eq!(headers.contains_key("x-api-key"), *route == "/messages");
        assert_eq!(*request, json!({"model": "pinned", "tools": [tools[1]], "user": reply}));

        assert_eq!(json!(exchange)["request"], *request);
        assert_eq!((&exchange.reply, exchange.status, &exchange.error), (reply, Some(200), &None));
        assert_eq!(exchange.removed, ["field plugins", "model other:online", "tool web_search"]);
        assert_eq!((exchange.usage.input_tokens, exchange.usage.output_tokens), (7, 3), "{reply}");
    }
}

#[tokio::test]
async fn a_stream_arrives_as_it_is_written_and_is_counted_though_the_agent_did_not_ask() {
    let ((url, seen), sandbox) = (provider().await, sealed().await);
    let gateway = model::serve(&sandbox, &Provider::new("m", &url, None).unwrap()).await.unwrap();
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}});
    let reply = events(&[usage, json!({"choices": ["last"]})]) + "...";
    let request = post("/v1/chat/completions", &json!({"stream": true, "user": reply}));
    let (mut curl, mut received) = (sandbox.spawn(&request).await.unwrap(), String::new());
    while !received.contains("last") {
        let Frame::Stdout(bytes) = curl.next_frame().await else {
            panic!("only {received:?} came")
        };
        received += str::from_utf8(&bytes).unwrap();
    }
    assert!(!received.contains("usage"), "{received}");
    assert_eq!(seen.lock().unwrap()[0].2["stream_options"], json!({"include_usage": true}));

    let [exchange] = &gateway.close().await[..] else { panic!("not one exchange") };
    assert!(exchange.error.is_some() && exchange.reply.contains("last"), "{exchange:?}");
    assert_eq!(exchange.usage.output_tokens, 3);
}

#[tokio::test]
async fn no_other_route_is_forwarded_and_the_key_never_comes_back() {
    let ((url, seen), sandbox) = (provider().await, sealed().await);
    let gateway =
        model::serve(&sandbox, &Provider::new("m", &url, Some(KEY)).unwrap()).await.unwrap();
    for arguments in [
        "/v1/models",
        "/v1/responses",
        "/v1/files -d {}",
        "/v1/responses/../files -d {} --path-as-is",
    ] {
        assert_refused(&sandbox, &format!("{GATEWAY}{arguments}"), forbidden("forwards only"))
            .await;
    }
    assert_refused(
        &sandbox,
        &format!("{GATEWAY}/v1/messages -d ["),
        forbidden("not a JSON object"),
    )
    .await;
    assert_eq!(seen.lock().unwrap().len(), 0);

    for reply in ["! wrong key: KEY", "data: your key is KEY\n\n"] {
        let answer = ask(&sandbox, "/v1/messages", json!({"user": reply})).await;
        assert_eq!(answer, reply.replace("KEY", "[key]"));
    }
    let exchanges = gateway.close().await;
    let statuses: Vec<_> = exchanges.iter().filter_map(|exchange| exchange.status).collect();
    assert_eq!(statuses, [404, 404, 404, 404, 400, 401, 200]);
    assert!(!json!(exchanges).to_string().contains(KEY));
    assert_refused(&sandbox, GATEWAY, forbidden("no client serves")).await;
}

#[tokio::test]
async fn forks_inherit_the_gateway_and_strangers_do_not() {
    let ((url, _), parent, stranger) = (provider().await, sealed().await, sealed().await);
    let provider = Provider::new("m", &url, None).unwrap();
    let first = model::serve(&parent, &provider).await.unwrap();
    let idle = parent.fork_one(&ForkOptions::default()).await.unwrap();
    sh(&parent, "sleep 600 &").await;
    let live = parent.fork_one(&ForkOptions::default()).await.unwrap();
    let apart = parent.fork_one(&ForkOptions::default()).await.unwrap();
    let second = model::serve(&apart, &provider).await.unwrap();
    parent.remove().await.unwrap();

    for fork in [&idle, &live, &apart] {
        assert_eq!(ask(fork, "/v1/responses", json!({"user": "hello"})).await, "hello");
    }
    assert_refused(&stranger, GATEWAY, forbidden("no client serves")).await;
    let callers =
        |exchanges: Vec<Exchange>| Vec::from_iter(exchanges.iter().map(|one| one.sandbox));
    assert_eq!(callers(first.close().await), [idle.id(), live.id()]);
    assert_eq!(callers(second.close().await), [apart.id()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_serves_until_its_sandbox_is_gone() {
    let ((url, seen), sandbox) = (provider().await, sealed().await);
    let mut command = cordon();
    command.args(["gateway", &sandbox.id().to_string(), "--model", "m", "--base-url", &url]);
    command.args(["--key-variable", "MY_KEY", "--packages", "--refuse", "mine"]).env("MY_KEY", KEY);
    let mut gateway = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let note = BufReader::new(gateway.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(note.contains("serving"), "{note}");

    assert_eq!(ask(&sandbox, "/v1/responses", json!({"user": "hello"})).await, "hello");
    assert_eq!(seen.lock().unwrap()[0].1["authorization"], format!("Bearer {KEY}"));
    sh(&sandbox, "! pip download mine").await;
    sandbox.remove().await.unwrap();
    let output = gateway.wait_with_output().unwrap();
    let records = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success());
    assert!(records.contains(r#""reply":"hello""#) && records.contains("own project"), "{records}");
}

#[tokio::test]
async fn closing_a_connection_loses_neither_a_large_reply_nor_an_early_one() {
    const BYTES: usize = 12 << 20;
    let url = serve_locally(Router::new().fallback(async || vec![b' '; BYTES])).await;
    let (provider, sandbox) = (Provider::new("m", &url, None).unwrap(), sealed().await);
    let _gateway = model::serve(&sandbox, &provider).await.unwrap();
    // Python's client asks for the connection to be closed, and reads once it has sent everything.
    let client = format!(
        r#"
import time, urllib.request as http
reply, length = http.urlopen("{GATEWAY}/chat/completions", b"{{}}"), 0
while piece := reply.read(1 << 16):
    length += len(piece)
    time.sleep(0.005)
print(length, end=" ", flush=True)
try:
    http.urlopen("{GATEWAY}/unknown", bytes({BYTES}))
except http.HTTPError as error:
    print(error.code)"#
    );
    let output = sandbox.exec(&Command::new(["python3", "-c", &client]).merge_stderr()).await;
    assert_eq!(output.unwrap().stdout_text().trim(), format!("{BYTES} 404"));
}
