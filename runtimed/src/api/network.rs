//! A sandbox's policy, its egress log, and the services that a client offers it.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use cordon_api::policy::{Name, Policy, PolicyChoice, SERVICE_DOMAIN};
use cordon_api::{EgressLog, SandboxId};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use utoipa_axum::routes;

use super::{Daemon, Own, Refusal, Reply, Router, reader};
use crate::error::bad_request;
use crate::sandbox::Sandbox;

const CHUNK_BYTES: usize = 64 << 10;

pub fn routes() -> Router {
    Router::new()
        .routes(routes!(set_policy))
        .routes(routes!(get_egress))
        .routes(routes!(offer_service))
        .routes(routes!(answer_call))
        .routes(routes!(open_tunnel))
}

/// Put a sandbox under another policy, and cut the connections that this one denies.
#[utoipa::path(put, path = "/sandboxes/{id}/policy", params(("id" = SandboxId, Path)),
    request_body = PolicyChoice, responses((status = OK)))]
async fn set_policy(Own(sandbox): Own<Sandbox>, Json(choice): Json<PolicyChoice>) -> Reply<()> {
    Ok(Json(sandbox.set_policy(Policy::resolve(&choice)?).await?))
}

/// List the look-ups and connections that a sandbox was allowed and refused.
#[utoipa::path(get, path = "/sandboxes/{id}/egress", params(("id" = SandboxId, Path)), responses((status = OK, body = EgressLog)))]
async fn get_egress(Own(sandbox): Own<Sandbox>) -> Reply<EgressLog> {
    Ok(Json(sandbox.guest.egress()))
}

/// Serve `NAME.cordon.internal` to a sandbox and its later forks, while the reply stays open.
///
/// The reply is a line of JSON, a `Call`, for each connection that they make. It ends when none of
/// them, nor a snapshot of one, is left.
#[utoipa::path(post, path = "/sandboxes/{id}/services/{name}",
    params(("id" = SandboxId, Path), ("name" = String, Path)), responses((status = OK, body = cordon_api::Call)))]
async fn offer_service(
    Own(sandbox): Own<Sandbox>,
    Path((_, name)): Path<(SandboxId, String)>,
) -> Result<Body, Refusal> {
    let name: Name = format!("{name}.{SERVICE_DOMAIN}").parse()?;
    let mut calls = sandbox.guest.offer(name.service().unwrap_or_default());
    Ok(Body::from_stream(futures::stream::poll_fn(move |context| {
        let line = |call| Ok::<_, Infallible>(format!("{}\n", serde_json::json!(call)));
        calls.poll_recv(context).map(|call| call.map(line))
    })))
}

/// Take a call. The reply is what the sandbox sends, and the body is what it receives.
#[utoipa::path(post, path = "/calls/{ticket}", params(("ticket" = u64, Path)),
    request_body(content_type = "application/octet-stream"), responses((status = OK)))]
async fn answer_call(
    State(daemon): Daemon,
    Path(ticket): Path<u64>,
    body: Body,
) -> Result<Body, Refusal> {
    let stream = daemon.host.gate.answer(ticket);
    let stream = stream.ok_or_else(|| bad_request(format!("the call {ticket} no longer waits")))?;
    let (from_sandbox, mut to_sandbox) = tokio::io::split(stream);
    tokio::spawn(async move {
        tokio::io::copy_buf(&mut reader(body), &mut to_sandbox).await.ok();
        to_sandbox.shutdown().await
    });
    Ok(Body::from_stream(ReaderStream::with_capacity(from_sandbox, CHUNK_BYTES)))
}

/// Open a TCP connection to `host:port`, exactly as for a sandbox under the policy `open`.
///
/// The body is sent to the server, and the reply is what the server sends.
#[utoipa::path(post, path = "/tunnels/{destination}", params(("destination" = String, Path)),
    request_body(content_type = "application/octet-stream"), responses((status = OK)))]
async fn open_tunnel(
    State(daemon): Daemon,
    Path(destination): Path<String>,
    body: Body,
) -> Result<Body, Refusal> {
    let from_server = daemon.host.gate.open_tunnel(destination.parse()?, reader(body)).await?;
    Ok(Body::from_stream(ReaderStream::with_capacity(from_server, CHUNK_BYTES)))
}
