//! Carries one connection from a sandbox to what it dialled.

use std::io;
use std::net::SocketAddrV4;
use std::pin::pin;
use std::time::Duration;

use cordon_api::EgressKind::Tcp;
use cordon_api::policy::{Host, INTERCEPT_SERVICE};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{
    AsyncReadExt, AsyncWriteExt, DuplexStream, Interest, copy_bidirectional_with_sizes,
};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::proxy::Proxy;
use crate::pump::{close_gently, pump};
use crate::refusal::Refusal;
use crate::route::{Route, permit};
use crate::screen::{self, Protocol, Screen};
use crate::{Guest, services, upstream};

pub const BUFFER_BYTES: usize = 64 << 10;
/// A quiet connection is probed after this long, so that a vanished peer frees its place.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// How long a refusal waits to learn the protocol of a client that will speak first, and of one
/// that may not.
const WAIT_ON_WEB_PORTS: Duration = Duration::from_secs(2);
const BRIEF_WAIT: Duration = Duration::from_millis(100);
/// How long the refusal of a later request waits for the replies to the earlier ones.
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

/// Why a connection ended before both sides had closed it.
enum Cut {
    /// Before the client's first bytes were read.
    Unheard(Refusal),
    /// Where the client can be told why, if it speaks a known protocol.
    Refused(Refusal, Option<Protocol>),
    Broken,
}

impl From<io::Error> for Cut {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

pub async fn serve(guest: &Guest, mut client: TcpStream, dialled: SocketAddrV4) {
    let route = Route::new(guest, guest.destination(*dialled.ip(), Some(dialled.port())));
    let ending = match permit(&guest.policy(), &route.destination) {
        Err(refusal) => Err(Cut::Unheard(refusal)),
        Ok(()) => tokio::select! {
            biased;
            refusal = route.until_refused() => Err(Cut::Refused(refusal, None)),
            ending = carry(&route, &mut client) => ending,
        },
    };
    let ending = match ending {
        Err(Cut::Unheard(refusal)) if is_intercepted(&route, &refusal) => tokio::select! {
            biased;
            () = route.wait_until_not_intercepted() => Err(Cut::Refused(refusal, None)),
            ending = intercept_connection(&route, &mut client) => ending,
        },
        ending => ending,
    };
    if let Err(Cut::Unheard(refusal) | Cut::Refused(refusal, _)) = &ending {
        guest.log.refused(Tcp, &route.destination, refusal);
    }
    match ending {
        Ok(()) => close_gently(&client),
        // A server that is down must not look like one that replies.
        Err(Cut::Broken | Cut::Unheard(Refusal::Unreachable(_))) => {}
        Err(Cut::Unheard(refusal)) => {
            let protocol = overhear(&mut client, dialled.port()).await;
            refusal.tell(client, protocol).await;
        }
        Err(Cut::Refused(refusal, protocol)) => refusal.tell(client, protocol).await,
    }
}

/// Whether the policy refused the route's name, or an alias or address of that name, and has an
/// `intercept` rule for it. A refused port of an allowed name is not intercepted.
fn is_intercepted(route: &Route<'_>, refusal: &Refusal) -> bool {
    let policy = route.guest.policy();
    let is_refused_for_alias =
        matches!(refusal, Refusal::Policy { .. }) && policy.decide(&route.destination).is_allowed();
    policy.intercepts(&route.destination)
        || is_refused_for_alias && policy.has_intercept_rule(&route.destination)
}

async fn intercept_connection(route: &Route<'_>, client: &mut TcpStream) -> Result<(), Cut> {
    let Route { guest, destination, .. } = route;
    tune(client)?;
    let server = services::call(guest, INTERCEPT_SERVICE, destination).await;
    let server = server.map_err(Cut::Unheard)?;
    guest.log.record_interception(Tcp, destination);
    relay_to_service(client, server).await
}

async fn relay_to_service(client: &mut TcpStream, mut server: DuplexStream) -> Result<(), Cut> {
    let size = services::BUFFER_BYTES;
    copy_bidirectional_with_sizes(client, &mut server, size, size).await?;
    Ok(())
}

/// Reads what a refused client says first, to answer it in its own protocol.
async fn overhear(client: &mut TcpStream, port: u16) -> Option<Protocol> {
    let wait = if screen::is_web_port(port) { WAIT_ON_WEB_PORTS } else { BRIEF_WAIT };
    let mut first = Vec::with_capacity(BUFFER_BYTES);
    timeout(wait, client.read_buf(&mut first)).await.ok();
    screen::recognize(&first)
}

async fn carry(route: &Route<'_>, client: &mut TcpStream) -> Result<(), Cut> {
    let Route { guest, destination, .. } = route;
    tune(client)?;
    if let Host::Name(name) = &destination.host
        && let Some(service) = name.service()
    {
        let server = services::call(guest, service, destination).await.map_err(Cut::Unheard)?;
        guest.log.allowed(Tcp, destination);
        return relay_to_service(client, server).await;
    }
    let proxy = guest.gate.settings().proxies.to(destination);
    let mut server = upstream::connect(route, proxy.as_ref()).await.map_err(Cut::Unheard)?;
    guest.log.allowed(Tcp, destination);
    server.set_zero_linger()?;
    tune(&server)?;
    let screen = Screen::new(route.port(), proxy.as_ref().and_then(Proxy::forwarding));
    exchange(route, client, &mut server, screen).await?;
    close_gently(&server);
    Ok(())
}

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))
}

/// Runs both directions from the start, since in some protocols the server speaks first.
async fn exchange(
    route: &Route<'_>,
    client: &mut TcpStream,
    server: &mut TcpStream,
    mut screen: Screen,
) -> Result<(), Cut> {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let mut inward =
        pin!(async move { pump(&mut from_server, &mut to_client).await.map(|()| to_client) });
    let sent = {
        let mut outward = pin!(send(route, &mut from_client, &mut to_server, &mut screen));
        tokio::select! {
            ended = &mut inward => {
                ended?.shutdown().await.ok();
                return outward.await;
            }
            sent = &mut outward => sent,
        }
    };
    match sent {
        // Nothing reads from a client that has closed its half, so its death must be watched for.
        Ok(()) => tokio::select! {
            ended = inward => Ok(ended.map(drop)?),
            _ = from_client.ready(Interest::ERROR) => Err(Cut::Broken),
        },
        // The refusal must not land in the middle of a reply.
        Err(Cut::Refused(refusal, protocol)) if screen.owes_replies() => {
            to_server.shutdown().await.ok();
            let is_drained = matches!(timeout(DRAIN_DEADLINE, inward).await, Ok(Ok(_)));
            Err(Cut::Refused(refusal, protocol.filter(|_| is_drained)))
        }
        Err(cut) => Err(cut),
    }
}

/// Sends on what the screen lets by, and then the end of the stream.
async fn send(
    route: &Route<'_>,
    client: &mut ReadHalf<'_>,
    server: &mut WriteHalf<'_>,
    screen: &mut Screen,
) -> Result<(), Cut> {
    let mut is_open = true;
    while is_open && !screen.is_done() {
        // An idle connection holds no buffer.
        client.peek(&mut [0]).await?;
        let (mut input, mut output) = (Vec::with_capacity(BUFFER_BYTES), Vec::new());
        is_open = client.read_buf(&mut input).await? > 0;
        let verdict = screen.feed(&input, &mut output, &|asked| route.ask_for(asked));
        is_open &= server.write_all(&output).await.is_ok();
        verdict.map_err(|refusal| Cut::Refused(refusal, screen.protocol()))?;
        yield_now().await;
    }
    if is_open {
        pump(client, server).await?;
    }
    server.shutdown().await.ok();
    Ok(())
}
