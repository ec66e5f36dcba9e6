//! The host's side of a connection.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use cordon_api::policy::Host;
use hickory_proto::rr::RecordType;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::proxy::Proxy;
use crate::ranges;
use crate::refusal::Refusal;
use crate::route::Route;

const DEADLINE: Duration = Duration::from_secs(30);
const DEADLINE_AN_ADDRESS: Duration = Duration::from_secs(10);
/// A host behind a proxy often has no resolver that answers.
const LOOK_UP_BEHIND_PROXY: Duration = Duration::from_secs(1);
/// IPv6 comes last, because many hosts have a route for it that leads nowhere.
const FAMILIES: [RecordType; 2] = [RecordType::A, RecordType::AAAA];

pub async fn connect(route: &Route<'_>, proxy: Option<&Proxy>) -> Result<TcpStream, Refusal> {
    let connecting = async {
        let Some(proxy) = proxy else { return direct(route).await };
        // The proxy finds the address. What the host can learn of the name is still judged.
        let vetted = in_turn(route, async { timeout(LOOK_UP_BEHIND_PROXY, vet(route)).await });
        match vetted.await {
            Ok(Ok(()) | Err(Refusal::Unreachable(_))) | Err(_) => Ok(proxy.connect().await?),
            Ok(Err(refusal)) => Err(refusal),
        }
    };
    timeout(DEADLINE, connecting).await.map_err(io::Error::from)?
}

/// The very addresses that were judged are dialled, so a second answer cannot differ.
async fn direct(route: &Route<'_>) -> Result<TcpStream, Refusal> {
    let mut failure = None;
    for family in FAMILIES {
        let addresses = match in_turn(route, addresses(route, family)).await {
            Ok(addresses) => addresses,
            Err(refusal) => return Err(failure.unwrap_or(refusal)),
        };
        for address in addresses {
            match dial(route, address).await {
                Ok(server) => return Ok(server),
                Err(refusal) => failure = failure.or(Some(refusal)),
            }
        }
        // Another family would only lead round the rule, to the same server.
        if matches!(failure, Some(Refusal::Policy { .. })) {
            break;
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::other("there is no such name").into()))
}

/// A look-up's clock starts with its turn, so that a sandbox cannot run it out with other look-ups.
async fn in_turn<T>(route: &Route<'_>, look_up: impl Future<Output = T>) -> T {
    let _permit = route.guest.resolutions.acquire().await;
    look_up.await
}

async fn dial(route: &Route<'_>, address: IpAddr) -> Result<TcpStream, Refusal> {
    admit(route, address)?;
    let attempt = timeout(DEADLINE_AN_ADDRESS, TcpStream::connect((address, route.port()))).await;
    Ok(attempt.map_err(io::Error::from).flatten()?)
}

async fn vet(route: &Route<'_>) -> Result<(), Refusal> {
    for family in FAMILIES {
        addresses(route, family)
            .await?
            .into_iter()
            .try_for_each(|address| admit(route, address))?;
    }
    Ok(())
}

fn admit(route: &Route, address: IpAddr) -> Result<(), Refusal> {
    let allow_ranges = &route.guest.gate.settings().config.allow_ranges;
    if !ranges::is_reachable(address, &ranges::own_addresses()?, allow_ranges) {
        return Err(Refusal::SpecialAddress(route.destination.host.clone()));
    }
    route.pass_through(Host::Address(address))
}

async fn addresses(route: &Route<'_>, family: RecordType) -> Result<Vec<IpAddr>, Refusal> {
    let name = match &route.destination.host {
        Host::Address(address) => {
            return Ok(Vec::from_iter((family == RecordType::A).then_some(*address)));
        }
        Host::Name(name) => name,
    };
    let answer = route.guest.gate.resolver.look_up(name, family).await?;
    answer.aliases.into_iter().try_for_each(|alias| route.pass_through(Host::Name(alias)))?;
    Ok(answer.addresses)
}
