//! Serves the page on loopback. Other users of the host can connect there too, and so can any site that
//! the browser opens, so every path starts with a secret.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use cordon_report::{FolderError, Leaderboard, Watch};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::{data, page};

type Shared = State<Arc<Mutex<Runs>>>;

struct Runs {
    watches: Vec<Watch>,
    /// As it was last sent, unless a run has changed since or could not be read.
    overview: Option<Bytes>,
}

impl Runs {
    fn overview(&mut self) -> Result<Bytes, FolderError> {
        let mut last = self.overview.take();
        for watch in &mut self.watches {
            if watch.refresh()? {
                last = None;
            }
        }
        let overview = match last {
            Some(overview) => overview,
            None => {
                let reports = self.watches.iter().map(Watch::report).collect::<Result<_, _>>()?;
                data::overview(&Leaderboard::new(reports)).into()
            }
        };
        Ok(self.overview.insert(overview).clone())
    }
}

#[derive(serde::Deserialize)]
struct Wanted {
    run: usize,
    task: String,
    attempt: u32,
}

pub struct Server {
    listener: TcpListener,
    secret: String,
}

impl Server {
    /// Port 0 is any that is free.
    pub async fn bind(port: u16) -> io::Result<Self> {
        let secret = [(); 2].map(|()| format!("{:016x}", RandomState::new().hash_one(()))).concat();
        Ok(Self { listener: TcpListener::bind(("127.0.0.1", port)).await?, secret })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("http://{}/{}/", self.listener.local_addr()?, self.secret))
    }

    /// Each request sees the folders as they then are, so a run may still be going.
    pub async fn serve(self, watches: Vec<Watch>) -> io::Result<()> {
        let route = |name: &str| format!("/{}/{name}", self.secret);
        let router = Router::new()
            .route(&route(""), get(Html(page::frame().concat())))
            .route(&route("overview"), get(overview))
            .route(&route("trial"), get(trial));
        let runs = Arc::new(Mutex::new(Runs { watches, overview: None }));
        axum::serve(self.listener, router.with_state(runs)).await
    }
}

async fn overview(State(runs): Shared) -> Response {
    let mut runs = runs.lock_owned().await;
    reply(move || runs.overview().map(Some)).await
}

async fn trial(
    State(runs): Shared,
    Query(Wanted { run, task, attempt }): Query<Wanted>,
) -> Response {
    let run = runs.lock().await.watches.get(run).map(Watch::folder);
    reply(move || {
        let Some(run) = run else { return Ok(None) };
        let result = run.trial(&task, attempt).result()?;
        result.map(|result| data::trial(&run, &result).map(Bytes::from)).transpose()
    })
    .await
}

async fn reply(
    read: impl FnOnce() -> Result<Option<Bytes>, FolderError> + Send + 'static,
) -> Response {
    let failed = |error: String| (StatusCode::INTERNAL_SERVER_ERROR, error).into_response();
    match tokio::task::spawn_blocking(read).await {
        Ok(Ok(Some(json))) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Ok(Ok(None)) => (StatusCode::NOT_FOUND, "That trial has not ended.").into_response(),
        Ok(Err(error)) => failed(error.to_string()),
        Err(error) => failed(error.to_string()),
    }
}
