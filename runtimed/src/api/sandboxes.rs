use axum::Json;
use axum::extract::State;
use cordon_api::{
    CreateRequest, ForkRequest, PrivateDirectoriesRequest, SandboxId, SandboxInfo, SandboxOptions,
    Stats,
};
use utoipa_axum::routes;

use super::{Daemon, Own, Reply, Router};
use crate::error::Result;
use crate::files::private::PrivatePaths;
use crate::lease::{Caller, Lease};
use crate::sandbox::Sandbox;
use crate::sandboxes::Sandboxes;
use crate::seed::{Purpose, Seed, Settings};
use crate::threads::lock;

pub fn routes() -> Router {
    Router::new()
        .routes(routes!(create_sandbox, list_sandboxes))
        .routes(routes!(get_sandbox, remove_sandbox))
        .routes(routes!(get_stats))
        .routes(routes!(fork_sandbox))
        .routes(routes!(make_directories_private))
}

/// Start a sandbox from an image.
#[utoipa::path(post, path = "/sandboxes", request_body = CreateRequest, responses((status = OK, body = SandboxInfo)))]
async fn create_sandbox(
    State(daemon): Daemon,
    caller: Caller,
    Json(request): Json<CreateRequest>,
) -> Reply<SandboxInfo> {
    let image = daemon.images.get(caller.user, &request.image)?;
    let access = lock(&daemon.default_access).clone();
    let settings = Settings::new(image.name.clone(), image.config.clone(), access);
    let seed = Seed::new(settings, daemon.images.files(Some(&image)));
    Ok(Json(start(daemon, caller, seed, 1, &request.options).await?.swap_remove(0)))
}

/// List the caller's sandboxes, oldest first.
#[utoipa::path(get, path = "/sandboxes", responses((status = OK, body = Vec<SandboxInfo>)))]
async fn list_sandboxes(State(daemon): Daemon, caller: Caller) -> Json<Vec<SandboxInfo>> {
    let all = daemon.sandboxes.all().into_iter().map(|sandbox| sandbox.info());
    let mut own: Vec<_> = all.filter(|info| caller.may_use(info.owner)).collect();
    own.sort_by_key(|info| (info.created_at, info.id));
    Json(own)
}

/// Count what a sandbox uses.
#[utoipa::path(get, path = "/sandboxes/{id}/stats", params(("id" = SandboxId, Path)), responses((status = OK, body = Stats)))]
async fn get_stats(Own(sandbox): Own<Sandbox>) -> Reply<Stats> {
    Ok(Json(sandbox.stats().await?))
}

/// Describe a sandbox.
#[utoipa::path(get, path = "/sandboxes/{id}", params(("id" = SandboxId, Path)), responses((status = OK, body = SandboxInfo)))]
async fn get_sandbox(Own(sandbox): Own<Sandbox>) -> Reply<SandboxInfo> {
    Ok(Json(sandbox.info()))
}

/// Kill a sandbox's processes, and discard its files.
#[utoipa::path(delete, path = "/sandboxes/{id}", params(("id" = SandboxId, Path)), responses((status = OK)))]
async fn remove_sandbox(State(daemon): Daemon, Own(sandbox): Own<Sandbox>) -> Reply<()> {
    Ok(Json(daemon.sandboxes.remove(sandbox.id).await?))
}

/// Start exact copies of a sandbox: all that were asked for, or none.
#[utoipa::path(post, path = "/sandboxes/{id}/fork", params(("id" = SandboxId, Path)),
    request_body = ForkRequest, responses((status = OK, body = Vec<SandboxInfo>)))]
async fn fork_sandbox(
    State(daemon): Daemon,
    caller: Caller,
    Own(sandbox): Own<Sandbox>,
    Json(ForkRequest { count, options }): Json<ForkRequest>,
) -> Reply<Vec<SandboxInfo>> {
    Sandboxes::check_count(count)?;
    let purpose = match (options.files_only, count) {
        (true, _) => Purpose::FilesOnly,
        (false, 1) => Purpose::OneFork,
        (false, _) => Purpose::Forks,
    };
    let seed = sandbox.save(purpose).await?;
    Ok(Json(start(daemon, caller, seed, count, &options.sandbox).await?))
}

/// Give all later commands and file transfers directories that earlier processes cannot reach.
///
/// This works once for a sandbox, which can then not be snapshotted or forked, and does not outlive
/// the daemon.
#[utoipa::path(post, path = "/sandboxes/{id}/private-directories", params(("id" = SandboxId, Path)),
    request_body = PrivateDirectoriesRequest, responses((status = OK)))]
async fn make_directories_private(
    Own(sandbox): Own<Sandbox>,
    Json(request): Json<PrivateDirectoriesRequest>,
) -> Reply<()> {
    let paths = PrivatePaths::parse(&request.directories)?;
    Ok(Json(sandbox.make_directories_private(paths).await?))
}

pub async fn start(
    daemon: &'static crate::daemon::Daemon,
    caller: Caller,
    seed: Seed,
    count: usize,
    options: &SandboxOptions,
) -> Result<Vec<SandboxInfo>> {
    let lease = Lease::new(caller, options.detached, options.ttl_secs)?;
    let seed = Seed { settings: seed.settings.with(caller.user, options)?, ..seed };
    daemon.sandboxes.start(&daemon.host, seed, count, lease).await
}
