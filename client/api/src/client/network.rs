//! A sandbox's policy, its egress log, and the services that a client offers it.

use futures::StreamExt;
use futures::stream::BoxStream;
use hyper::Method;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::ReaderStream;

use super::transport::{Body, Transport, reader};
use super::{CHUNK_BYTES, Client, Sandbox};
use crate::policy::{Destination, Name, PolicyChoice, SERVICE_DOMAIN};
use crate::{Call, EgressLog, Result, SandboxId};

impl Client {
    /// Has the daemon open a TCP connection, exactly as it would for a sandbox under `open`.
    pub async fn open_tunnel(
        &self,
        destination: &Destination,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        open_stream(&self.transport, &format!("/tunnels/{destination}")).await
    }
}

impl Sandbox {
    /// Puts the sandbox under another policy, and cuts the connections that this one denies.
    pub async fn set_policy(&self, policy: &PolicyChoice) -> Result<()> {
        let path = format!("{}/policy", self.handle.path);
        self.handle.transport.call(Method::PUT, &path, Body::json(policy)).await
    }

    pub async fn egress(&self) -> Result<EgressLog> {
        let path = format!("{}/egress", self.handle.path);
        self.handle.transport.call(Method::GET, &path, Body::empty()).await
    }

    /// Takes the connections that the sandbox and its later forks make to `NAME.cordon.internal`
    /// and the names below it, where their policy allows that. It replaces an earlier offer.
    pub async fn offer(&self, name: &str) -> Result<Service> {
        let name: Name = format!("{name}.{SERVICE_DOMAIN}").parse()?;
        let path = format!("{}/services/{}", self.handle.path, name.service().unwrap_or_default());
        let transport = self.handle.transport.clone();
        let reply = transport.open(Method::POST, &path, Body::empty()).await?;
        Ok(Service { transport, calls: FramedRead::new(reader(reply), LinesCodec::new()).boxed() })
    }
}

/// Dropping it withdraws the offer.
pub struct Service {
    transport: Transport,
    calls: BoxStream<'static, Result<String, LinesCodecError>>,
}

impl Service {
    /// The next connection. `None` once no sandbox or snapshot is left that could make one.
    pub async fn next_caller(&mut self) -> Result<Option<Caller>> {
        let Some(line) = self.calls.next().await else { return Ok(None) };
        let line = line.map_err(|error| self.transport.lost(error))?;
        let call = serde_json::from_str(&line).map_err(|error| self.transport.lost(error))?;
        Ok(Some(Caller { transport: self.transport.clone(), call }))
    }
}

/// A connection that waits to be answered.
pub struct Caller {
    transport: Transport,
    call: Call,
}

impl Caller {
    pub fn sandbox(&self) -> SandboxId {
        self.call.sandbox
    }

    /// The name and port that the sandbox connected to.
    pub fn get_destination(&self) -> Result<Destination> {
        self.call.destination.parse()
    }

    /// Dropping the stream cuts what is on its way. To lose none of it, shut the stream down and
    /// read to its end.
    pub async fn answer(self) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        open_stream(&self.transport, &format!("/calls/{}", self.call.ticket)).await
    }
}

/// Posts to `path`. Writes to the stream are the request's body, and reads are the response's.
async fn open_stream(
    transport: &Transport,
    path: &str,
) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
    let (writer, written) = tokio::io::duplex(CHUNK_BYTES);
    let body = Body::stream(ReaderStream::with_capacity(written, CHUNK_BYTES));
    let reply = transport.open(Method::POST, path, body).await?;
    Ok(tokio::io::join(reader(reply), writer))
}
