//! The gate as cargo's HTTP proxy, which lets the image's registry keep its name and its caches.
//! A `CONNECT` leads nowhere: the gate terminates TLS, and serves the same requests as without it.

use std::io;
use std::time::Duration;

use cordon_api::policy::{Destination, SERVICE_DOMAIN};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::server::{Connection, Stream};
use crate::tls::CertificateAuthority;

const MAX_HEAD_BYTES: u64 = 8192;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether the sandbox connected to the gate's name for cargo, whichever host it then asks for.
pub fn is_cargo_proxy(connection: &Connection) -> bool {
    let host = connection.destination.as_ref().map(|destination| destination.host.to_string());
    host.is_some_and(|host| host.strip_suffix(SERVICE_DOMAIN) == Some("cargo.packages."))
}

/// If `stream` starts with a `CONNECT` request, consumes it and returns its host.
pub async fn read_connect_request(
    stream: &mut BufReader<impl Stream>,
) -> io::Result<Option<String>> {
    let read_host = async {
        if !stream.fill_buf().await?.starts_with(b"CONNECT ") {
            return Ok(None);
        }
        let mut lines = stream.take(MAX_HEAD_BYTES).lines();
        let request_line = lines.next_line().await?.unwrap_or_default();
        while !lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?.is_empty() {}
        let authority = request_line.split(' ').nth(1).unwrap_or_default();
        let destination: Destination = authority.parse().map_err(io::Error::other)?;
        Ok(Some(destination.host.to_string()))
    };
    timeout(HEAD_TIMEOUT, read_host).await?
}

pub async fn accept_tunnel<S: Stream>(
    host: &str,
    mut stream: S,
) -> io::Result<impl Stream + use<S>> {
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let authority = CertificateAuthority::get_instance().map_err(io::Error::other)?;
    authority.accept_tls(host, stream).await
}
