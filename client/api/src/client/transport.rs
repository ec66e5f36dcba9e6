//! HTTP over the daemon's Unix socket, on pooled connections.

use std::error::Error as _;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Method, Request, header};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use super::socket::Connector;
use crate::{Error, ErrorKind, Result, SOCKET_VARIABLE};

/// A request's body and its media type.
pub struct Body(UnsyncBoxBody<Bytes, io::Error>, &'static str);

impl Body {
    const RAW: &str = "application/octet-stream";

    pub fn empty() -> Self {
        Self::bytes(Bytes::new())
    }

    pub fn bytes(bytes: Bytes) -> Self {
        Self(Full::new(bytes).map_err(io::Error::other).boxed_unsync(), Self::RAW)
    }

    pub fn json(value: &impl Serialize) -> Self {
        Self(Self::bytes(serde_json::json!(value).to_string().into()).0, "application/json")
    }

    pub fn stream(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Self {
        Self(StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync(), Self::RAW)
    }
}

pub fn reader(reply: Incoming) -> impl AsyncRead + Send + Unpin {
    StreamReader::new(reply.into_data_stream().map_err(io::Error::other))
}

pub fn with_query(path: &str, query: &impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).expect("a query is a flat struct of strings");
    format!("{path}?{query}")
}

#[derive(Clone)]
pub struct Transport {
    socket: Arc<Path>,
    http: legacy::Client<Connector, UnsyncBoxBody<Bytes, io::Error>>,
}

impl Transport {
    pub fn new(socket: &Path) -> Self {
        let socket = Arc::<Path>::from(socket);
        let http = legacy::Client::builder(TokioExecutor::new()).build(Connector(socket.clone()));
        Self { socket, http }
    }

    /// Makes a request whose reply is JSON.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<T> {
        let reply = self.open(method, path, body).await?;
        self.parse(reply).await
    }

    /// Makes a request, and returns the reply's body as it arrives.
    pub async fn open(&self, method: Method, path: &str, body: Body) -> Result<Incoming> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://runtimed/v1{path}"))
            .header(header::CONTENT_TYPE, body.1)
            .body(body.0)
            .map_err(|error| Error::new(ErrorKind::BadRequest, error.to_string()))?;
        let reply = self.http.request(request).await.map_err(|error| self.explain(&error))?;
        if reply.status().is_success() {
            return Ok(reply.into_body());
        }
        Err(self.parse(reply.into_body()).await?)
    }

    pub async fn collect(&self, reply: Incoming) -> Result<Bytes> {
        Ok(reply.collect().await.map_err(|error| self.lost(error))?.to_bytes())
    }

    async fn parse<T: DeserializeOwned>(&self, reply: Incoming) -> Result<T> {
        serde_json::from_slice(&self.collect(reply).await?).map_err(|error| {
            let message = format!("cannot read the daemon's reply ({error}); is it this version?");
            Error::new(ErrorKind::Runtime, message)
        })
    }

    pub fn lost(&self, cause: impl std::fmt::Display) -> Error {
        let socket = self.socket.display();
        let message = format!("lost the daemon at {socket}: {cause}; see runtimed's log");
        Error::new(ErrorKind::Unreachable, message)
    }

    fn explain(&self, error: &legacy::Error) -> Error {
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let cause = cause.unwrap_or(error);
        if !error.is_connect() {
            // A request's own body can fail too, as when the file that it streams is unreadable.
            let hyper = error.source().and_then(|source| source.downcast_ref::<hyper::Error>());
            return match hyper {
                Some(hyper) if hyper.is_user() => {
                    Error::new(ErrorKind::BadRequest, format!("cannot read the input: {cause}"))
                }
                _ => self.lost(cause),
            };
        }
        let remedy = match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => "join the `cordon` group".to_owned(),
            _ => format!("start `runtimed` as root, or set {SOCKET_VARIABLE} to its socket"),
        };
        let socket = self.socket.display();
        let message = format!("cannot reach the daemon at {socket}: {cause}; {remedy}");
        Error::new(ErrorKind::Unreachable, message)
    }
}
