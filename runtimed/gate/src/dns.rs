//! The sandbox's resolver. It answers from the policy alone and forwards nothing.

use std::io;
use std::time::Duration;

use cordon_api::EgressKind::Lookup;
use cordon_api::policy::{Destination, Host, Name};
use hickory_proto::op::{Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::{Guest, PAUSE_AFTER_ERROR, lock, pump, route};

/// Room for a header and the longest question. What follows the question is never read.
const MAX_DATAGRAM_BYTES: usize = 512;
const TTL_SECS: u32 = 60;
const TCP_EXCHANGE_DEADLINE: Duration = Duration::from_secs(10);

pub async fn serve_udp(guest: &Guest, socket: UdpSocket) {
    let mut request = [0; MAX_DATAGRAM_BYTES];
    loop {
        let Ok((length, peer)) = socket.recv_from(&mut request).await else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        if let Some(reply) = reply_to(guest, &request[..length]) {
            // A client asks again for a reply that was lost.
            socket.send_to(&reply, peer).await.ok();
        }
        // A flood must wait its turn behind other sandboxes.
        yield_now().await;
    }
}

pub async fn serve_tcp(guest: &Guest, mut client: TcpStream) {
    while let Ok(Ok(())) = timeout(TCP_EXCHANGE_DEADLINE, exchange(guest, &mut client)).await {
        yield_now().await;
    }
    pump::close_gently(&client);
}

async fn exchange(guest: &Guest, client: &mut TcpStream) -> io::Result<()> {
    let mut request = vec![0; client.read_u16().await?.into()];
    client.read_exact(&mut request).await?;
    let reply = reply_to(guest, &request).ok_or(io::ErrorKind::InvalidData)?;
    let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
    client.write_all(&[&length.to_be_bytes(), &*reply].concat()).await
}

/// `None` if the bytes are no request at all.
fn reply_to(guest: &Guest, request: &[u8]) -> Option<Vec<u8>> {
    let mut decoder = BinDecoder::new(request);
    let Header { metadata, counts } = Header::read(&mut decoder).ok()?;
    if metadata.message_type != MessageType::Query {
        return None;
    }
    let mut reply = Message::response(metadata.id, metadata.op_code);
    reply.metadata = Metadata::response_from_request(&metadata);
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = match Query::read(&mut decoder) {
        _ if metadata.op_code != OpCode::Query => ResponseCode::NotImp,
        Ok(query) if counts.queries == 1 => {
            let code = answer(guest, &query, &mut reply.answers);
            reply.queries.push(query);
            code
        }
        _ => ResponseCode::FormErr,
    };
    reply.to_vec().ok()
}

/// A refusal is NXDOMAIN, because resolvers retry every other error, some for seconds.
fn answer(guest: &Guest, query: &Query, answers: &mut Vec<Record>) -> ResponseCode {
    let Ok(name) = query.name.to_ascii().parse::<Name>() else { return ResponseCode::NXDomain };
    let destination = Destination { host: Host::Name(name.clone()), port: None };
    let policy = guest.policy();
    match route::permit(&policy, &destination) {
        Ok(()) => guest.log.allowed(Lookup, &destination),
        Err(_) if policy.intercepts(&destination) => {
            guest.log.record_interception(Lookup, &destination);
        }
        Err(refusal) => {
            guest.log.refused(Lookup, &destination, &refusal);
            return ResponseCode::NXDomain;
        }
    }
    if (query.query_class, query.query_type) == (DNSClass::IN, RecordType::A) {
        let address = lock(&guest.heritage).names.address_of(&name);
        answers.push(Record::from_rdata(query.name.clone(), TTL_SECS, RData::A(address.into())));
    }
    ResponseCode::NoError
}

#[cfg(test)]
mod tests {
    use cordon_api::SandboxId;
    use cordon_api::policy::{Policy, PolicyChoice};

    use super::*;
    use crate::{Config, Gate};

    fn guest() -> std::sync::Arc<Guest> {
        let policy = Policy::resolve(&PolicyChoice::Named("denylist".into())).unwrap();
        Gate::new(Config::default()).unwrap().admit(SandboxId([0; 6]), policy, Default::default())
    }

    fn request(name: &str, kind: RecordType) -> Vec<u8> {
        let name = hickory_proto::rr::Name::from_ascii(name).unwrap();
        Message::query().add_query(Query::query(name, kind)).to_vec().unwrap()
    }

    #[test]
    fn only_an_allowed_name_gets_an_address() {
        let guest = guest();
        for (name, kind, code, answers) in [
            ("eXample.com.", RecordType::A, ResponseCode::NoError, 1),
            ("example.com.", RecordType::AAAA, ResponseCode::NoError, 0),
            ("example.com.", RecordType::TXT, ResponseCode::NoError, 0),
            ("api.GitHub.com.", RecordType::A, ResponseCode::NXDomain, 0),
            ("11.0.0.2.", RecordType::A, ResponseCode::NXDomain, 0),
            ("github\\.com.", RecordType::A, ResponseCode::NXDomain, 0),
        ] {
            let reply =
                Message::from_vec(&reply_to(&guest, &request(name, kind)).unwrap()).unwrap();
            assert_eq!(
                (reply.metadata.response_code, reply.answers.len()),
                (code, answers),
                "{name}"
            );
            assert_eq!(reply.queries[0].name.to_ascii(), name);
        }
    }

    #[test]
    fn a_damaged_request_gets_a_well_formed_reply_or_none() {
        let (guest, mut random) = (guest(), fastrand::Rng::with_seed(1));
        let sound = request("www.example.com.", RecordType::A);
        for _ in 0..crate::fuzz_rounds() {
            let mut request = sound.clone();
            for _ in 0..random.usize(1..4) {
                request[random.usize(..sound.len())] = random.u8(..);
            }
            request.truncate(random.usize(..2 * sound.len()));
            if let Some(reply) = reply_to(&guest, &request) {
                assert_eq!(reply[..2], request[..2]);
                assert!(reply.len() <= MAX_DATAGRAM_BYTES);
                Message::from_vec(&reply).unwrap();
            }
        }
    }
}
