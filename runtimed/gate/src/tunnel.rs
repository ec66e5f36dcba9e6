//! Connections that the daemon opens for a client, under the rules of the policy `open`. A client
//! that fetches on a sandbox's behalf so reaches no address that the sandbox could not.

use std::sync::Arc;

use cordon_api::policy::{Destination, Policy, PolicyChoice};
use cordon_api::{Error, ErrorKind, Result, SandboxId};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use crate::proxy::Proxy;
use crate::refusal::Refusal;
use crate::route::{Route, permit};
use crate::screen::Screen;
use crate::{Gate, Heritage, relay, upstream};

impl Gate {
    /// Connects to `destination`, sends it `input`, and returns what it sends back.
    ///
    /// The error's kind is `PermissionDenied` if the destination is refused.
    pub async fn open_tunnel(
        self: &Arc<Self>,
        destination: Destination,
        input: impl AsyncRead + Send + Unpin + 'static,
    ) -> Result<OwnedReadHalf> {
        let Some(port) = destination.port else {
            let message = format!("the destination {destination} has no port");
            return Err(Error::new(ErrorKind::BadRequest, message));
        };
        let policy = Policy::resolve(&PolicyChoice::Named("open".to_owned()))?;
        permit(&policy, &destination).map_err(convert_refusal)?;
        // Only services read a guest's id, and a tunnel reaches none.
        let guest = self.admit(SandboxId([0; 6]), policy, Heritage::default());
        let proxy = self.settings().proxies.to(&destination);
        let route = Route::new(&guest, destination.clone());
        let server = upstream::connect(&route, proxy.as_ref()).await.map_err(convert_refusal)?;
        relay::tune(&server).map_err(|error| convert_refusal(error.into()))?;

        let screen = Screen::new(port, proxy.as_ref().and_then(Proxy::forwarding));
        let (from_server, to_server) = server.into_split();
        tokio::spawn(async move {
            send_input(&Route::new(&guest, destination), screen, input, to_server).await
        });
        Ok(from_server)
    }
}

/// Sends what `screen` accepts of `input`. Dropping `to_server` then shuts down that direction.
async fn send_input(
    route: &Route<'_>,
    mut screen: Screen,
    mut input: impl AsyncRead + Unpin,
    mut to_server: OwnedWriteHalf,
) -> Result<(), Refusal> {
    let mut received = Vec::with_capacity(relay::BUFFER_BYTES);
    while input.read_buf(&mut received).await? > 0 {
        let mut accepted = Vec::new();
        screen.feed(&received, &mut accepted, &|host| route.ask_for(host))?;
        to_server.write_all(&accepted).await?;
        received.clear();
    }
    Ok(())
}

fn convert_refusal(refusal: Refusal) -> Error {
    let kind = match refusal {
        Refusal::Unreachable(_) => ErrorKind::BadRequest,
        _ => ErrorKind::PermissionDenied,
    };
    Error::new(kind, refusal.to_string())
}
