//! Serves HTTP to a sandbox and its forks, and keeps a record of each request.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use cordon_api::policy::Destination;
use cordon_api::{Caller, Result, Sandbox, SandboxId, Service};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

/// How long a caller may take to hang up after its last reply.
const LINGER: Duration = Duration::from_mins(5);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// What is known of a connection before its first request.
pub struct Connection {
    pub sandbox: SandboxId,
    /// What the sandbox connected to. `None` if the daemon is too old to report it.
    pub destination: Option<Destination>,
    /// Whether the handler terminated TLS.
    pub is_tls: bool,
    /// The SNI of the TLS handshake.
    pub server_name: Option<String>,
}

pub trait Handler: Sized + Send + Sync + 'static {
    type Record: Send + 'static;
    /// The label before `.cordon.internal`.
    const SERVICE: &str;
    /// Further connections wait their turn.
    const MAX_CONNECTIONS: usize;
    /// With this much recorded and not taken, nothing more is served.
    const MAX_RECORDED_BYTES: usize;

    fn handle(
        &self,
        connection: &Connection,
        request: Request<Incoming>,
        records: &Records<Self::Record>,
    ) -> impl Future<Output = Response> + Send;

    /// Serves one connection to its end. The default serves plain HTTP.
    fn serve_connection(
        &self,
        connection: Connection,
        stream: impl Stream,
        records: &Records<Self::Record>,
    ) -> impl Future<Output = ()> + Send {
        async move { serve_http(self, &connection, stream, records, || {}).await }
    }
}

/// Those not yet taken, and about how many bytes they hold.
pub struct Records<R>(Arc<Mutex<(Vec<R>, usize)>>);

impl<R> Records<R> {
    pub fn push(&self, record: R, heap_bytes: usize) {
        let (records, bytes) = &mut *self.lock();
        records.push(record);
        *bytes += size_of::<R>() + heap_bytes;
    }

    pub fn get_size_bytes(&self) -> usize {
        self.lock().1
    }

    fn lock(&self) -> MutexGuard<'_, (Vec<R>, usize)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R> Clone for Records<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A running gateway, with what it has recorded. Dropping it stops it.
pub struct Gateway<R> {
    records: Records<R>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl<R: Send + 'static> Gateway<R> {
    pub(crate) async fn open<H: Handler<Record = R>>(
        sandbox: &Sandbox,
        handler: H,
    ) -> Result<Self> {
        let service = sandbox.offer(H::SERVICE).await?;
        let (records, (stop, stopped)) = (Records(Arc::default()), oneshot::channel());
        let serving = (Arc::new(handler), records.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            tokio::select! {
                _ = stopped => {}
                () = accept(service, &mut connections, serving) => {}
            }
            connections.shutdown().await;
        });
        Ok(Self { records, stop, task })
    }

    /// The requests that have ended since the last call.
    pub fn take(&self) -> Vec<R> {
        std::mem::take(&mut *self.records.lock()).0
    }

    /// Whether the daemon has gone, or every sandbox and snapshot that could use the gateway.
    pub fn is_abandoned(&self) -> bool {
        self.task.is_finished()
    }

    /// Cuts what is in flight, and gives all the records not yet taken.
    pub async fn close(self) -> Vec<R> {
        let Self { records, stop, task } = self;
        drop(stop);
        task.await.ok();
        std::mem::take(&mut *records.lock()).0
    }
}

type Serving<H> = (Arc<H>, Records<<H as Handler>::Record>);

async fn accept<H: Handler>(
    mut service: Service,
    connections: &mut JoinSet<()>,
    serving: Serving<H>,
) {
    while let Ok(Some(caller)) = service.next_caller().await {
        while connections.try_join_next().is_some() {}
        if connections.len() >= H::MAX_CONNECTIONS {
            connections.join_next().await;
        }
        connections.spawn(converse(caller, serving.clone()));
    }
}

async fn converse<H: Handler>(caller: Caller, (handler, records): Serving<H>) {
    let connection = Connection {
        sandbox: caller.sandbox(),
        destination: caller.get_destination().ok(),
        is_tls: false,
        server_name: None,
    };
    if let Ok(stream) = caller.answer().await {
        handler.serve_connection(connection, stream, &records).await;
    }
}

/// Passes each HTTP request on `stream` to `handler`, and then closes the stream. Calls
/// `on_no_request` before that if the peer sent no valid request.
pub async fn serve_http<H: Handler>(
    handler: &H,
    connection: &Connection,
    mut stream: impl Stream,
    records: &Records<H::Record>,
    on_no_request: impl FnOnce(),
) {
    let has_request = &AtomicBool::new(false);
    let respond = move |request| async move {
        has_request.store(true, Ordering::Relaxed);
        let is_full = records.get_size_bytes() >= H::MAX_RECORDED_BYTES;
        Ok::<_, Infallible>(if is_full {
            let message = "Cordon's record of this sandbox's requests is full.\n";
            (StatusCode::FORBIDDEN, message).into_response()
        } else {
            handler.handle(connection, request, records).await
        })
    };
    // With a timer, hyper closes a connection that is idle for 30 seconds.
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new());
    let ending = server.serve_connection(TokioIo::new(&mut stream), service_fn(respond)).await;
    if !has_request.load(Ordering::Relaxed) {
        on_no_request();
    }
    if !ending.is_err_and(|error| error.is_timeout()) {
        close_gracefully(stream).await;
    }
}

/// Waits for the peer to close first. Otherwise it would lose unread data, or be reset while it
/// still sends.
async fn close_gracefully(mut stream: impl Stream) {
    stream.shutdown().await.ok();
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
}
