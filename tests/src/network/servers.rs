//! HTTP, HTTPS, DNS, an HTTP proxy, echoes over TCP and UDP, and an endless download.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::{ALIASES, HOSTS, PUBLIC_ADDRESS, SILENT_NAME, SLOW_NAME, Sites, within};

/// Says `ready`, reads to the end of its input, and then sends it all back. So do 22 and 9418.
pub const ECHO_PORT: u16 = 2525;
/// Sends up to 16 GiB.
pub const BULK_PORT: u16 = 2526;
const PROXY_PORT: u16 = 3128;
/// It plays every site itself, whatever its name.
pub const PROXY: &str = "http://user:secret@10.0.0.2:3128";
const PROXY_CREDENTIALS: &str = "Proxy-Authorization: Basic dXNlcjpzZWNyZXQ=";
const SLOW_ANSWER: Duration = Duration::from_millis(200);

pub struct Servers {
    pub certificate: String,
    shared: Arc<Shared>,
    tasks: JoinSet<io::Result<()>>,
}

struct Shared {
    tls: TlsAcceptor,
    visits: Mutex<Vec<String>>,
    sites: Option<Sites>,
}

impl Servers {
    pub fn new(sites: Option<Sites>) -> Self {
        let names = HOSTS.lines().flat_map(|line| line.split(' ').skip(1));
        let names = names.chain(ALIASES.concat()).chain(["remote.example", PUBLIC_ADDRESS]);
        let signed = rcgen::generate_simple_self_signed(Vec::from_iter(names.map(str::to_owned)));
        let signed = signed.expect("sign a certificate");
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
        let config = ServerConfig::builder_with_provider(crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the provider has them")
            .with_no_client_auth()
            .with_single_cert(vec![signed.cert.der().clone()], signed.signing_key.into())
            .expect("the key fits");
        let shared =
            Arc::new(Shared { tls: Arc::new(config).into(), visits: Mutex::default(), sites });
        Self { certificate: signed.cert.pem(), shared, tasks: JoinSet::new() }
    }

    pub fn listen_in(&mut self, namespace: &File) {
        let runtime = tokio::runtime::Handle::current();
        let listen = || {
            let _runtime = runtime.enter();
            for port in [22, 80, 443, 9418, ECHO_PORT, BULK_PORT, PROXY_PORT] {
                let listener = std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))?;
                listener.set_nonblocking(true)?;
                self.tasks.spawn(accept(TcpListener::from_std(listener)?, self.shared.clone()));
            }
            // Only "the internet" has this address.
            for socket in [53, 443]
                .into_iter()
                .flat_map(|port| std::net::UdpSocket::bind((PUBLIC_ADDRESS, port)))
            {
                socket.set_nonblocking(true)?;
                self.tasks.spawn(answer(UdpSocket::from_std(socket)?, self.shared.clone()));
            }
            Ok(())
        };
        within(namespace, listen).expect("listen in the namespace");
    }

    pub fn take_visits(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.visits.lock().expect("no server panics"))
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) -> io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let ((stream, _), shared) = (listener.accept().await?, shared.clone());
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            match stream.local_addr()?.port() {
                80 => shared.web(stream).await,
                443 => shared.web(shared.tls.accept(stream).await?).await,
                PROXY_PORT => shared.proxy(stream).await,
                BULK_PORT => bulk(stream).await,
                _ => echo(stream).await,
            }
        });
    }
}

impl Shared {
    fn note(&self, visit: &str) {
        self.visits.lock().expect("no server panics").push(visit.to_owned());
    }

    async fn web(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        if let Some(sites) = &self.sites {
            return sites.serve_connection(stream).await;
        }
        let mut stream = BufReader::new(stream);
        loop {
            let head = read_head(&mut stream).await?;
            self.reply(&head, &mut stream).await?;
        }
    }

    /// Answers with the name of the site that was asked for.
    async fn reply(
        &self,
        head: &[String],
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let site = head
            .iter()
            .filter_map(|line| line.split_once(": "))
            .find_map(|(name, value)| name.eq_ignore_ascii_case("host").then_some(value))
            .ok_or(io::ErrorKind::InvalidData)?;
        self.note(site);
        let body = format!("this is {site}");
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(reply.as_bytes()).await?;
        stream.flush().await
    }

    async fn proxy(&self, stream: TcpStream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let head = read_head(&mut stream).await?;
            if !head.iter().any(|line| line == PROXY_CREDENTIALS) {
                return stream.write_all(b"HTTP/1.1 407 Who?\r\n\r\n").await;
            }
            self.note(head[0].trim_end_matches(" HTTP/1.1"));
            if head[0].starts_with("CONNECT") {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                return self.web(self.tls.accept(stream).await?).await;
            }
            self.reply(&head, &mut stream).await?;
        }
    }
}

async fn read_head(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Vec<String>> {
    let (mut lines, mut head) = (stream.lines(), Vec::new());
    loop {
        match lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)? {
            line if line.is_empty() => return Ok(head),
            line => head.push(line),
        }
    }
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    stream.write_all(b"ready\n").await?;
    let mut received = Vec::new();
    stream.read_to_end(&mut received).await?;
    stream.write_all(&received).await
}

async fn bulk(mut stream: TcpStream) -> io::Result<()> {
    let mebibyte = vec![7; 1 << 20];
    for _ in 0..16 << 10 {
        stream.write_all(&mebibyte).await?;
    }
    Ok(())
}

async fn answer(socket: UdpSocket, shared: Arc<Shared>) -> io::Result<()> {
    let mut buffer = [0; 1500];
    loop {
        let (length, peer) = socket.recv_from(&mut buffer).await?;
        let reply = match socket.local_addr()?.port() {
            53 => look_up(&buffer[..length]).await,
            _ => {
                shared.note("udp");
                Some(buffer[..length].to_vec())
            }
        };
        if let Some(reply) = reply {
            socket.send_to(&reply, peer).await?;
        }
    }
}

async fn look_up(request: &[u8]) -> Option<Vec<u8>> {
    let request = Message::from_vec(request).ok()?;
    let query = request.queries.first()?;
    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.add_query(query.clone());
    let full = |name: &&str| Name::from_ascii(format!("{name}.")).expect("a name");
    if query.name == full(&SILENT_NAME) {
        return None;
    }
    if query.name == full(&SLOW_NAME) {
        tokio::time::sleep(SLOW_ANSWER).await;
    }
    let mut chains = ALIASES.iter().map(|chain| Vec::from_iter(chain.iter().map(full)));
    match chains.find(|chain| chain[0] == query.name) {
        Some(chain) if query.query_type == RecordType::A => {
            let address = RData::A(PUBLIC_ADDRESS.parse::<Ipv4Addr>().ok()?.into());
            let targets = chain[1..].iter().map(|name| RData::CNAME(CNAME(name.clone())));
            let records = chain.iter().zip(targets.chain([address]));
            reply.add_answers(
                records.map(|(name, data)| Record::from_rdata(name.clone(), 60, data)),
            );
        }
        Some(_) => {}
        None => reply.metadata.response_code = ResponseCode::NXDomain,
    }
    reply.to_vec().ok()
}
