//! Names that a client of the daemon serves, so that its keys and its knowledge stay with it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::time::Duration;

use cordon_api::Call;
use cordon_api::policy::Destination;
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::refusal::Refusal;
use crate::{Guest, lock};

const MAX_UNHEARD_CALLS: usize = 1024;
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
pub const BUFFER_BYTES: usize = 64 << 10;

/// Those that are offered to one sandbox.
#[derive(Clone, Debug, Default)]
pub struct Services(HashMap<String, mpsc::Sender<Call>>);

impl Services {
    pub fn offer(&mut self, service: &str) -> mpsc::Receiver<Call> {
        let (sender, receiver) = mpsc::channel(MAX_UNHEARD_CALLS);
        self.0.retain(|_, sender| !sender.is_closed());
        self.0.insert(service.to_owned(), sender);
        receiver
    }
}

/// The calls that wait for an answer, by their tickets.
#[derive(Default)]
pub struct Switchboard(Mutex<HashMap<u64, oneshot::Sender<DuplexStream>>>);

impl Switchboard {
    pub fn answer(&self, ticket: u64) -> Option<DuplexStream> {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        lock(&self.0).remove(&ticket)?.send(near).ok().map(|()| far)
    }
}

/// Takes a call off the switchboard, however its caller stops waiting.
struct Ticket<'a>(&'a Switchboard, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}

pub async fn call(
    guest: &Guest,
    service: &str,
    destination: &Destination,
) -> Result<DuplexStream, Refusal> {
    let calls = lock(&guest.heritage).services.0.get(service).cloned().ok_or(Refusal::NoService)?;
    // 53 bits, which every JSON reader keeps exactly.
    // Whoever knows a ticket can take its call, so one must say nothing of the next.
    let ticket = Ticket(&guest.gate.switchboard, RandomState::new().hash_one(()) >> 11);
    let (sender, answer) = oneshot::channel();
    lock(&ticket.0.0).insert(ticket.1, sender);
    let answered = async {
        let destination = destination.to_string();
        calls.send(Call { sandbox: guest.id, ticket: ticket.1, destination }).await.ok()?;
        tokio::select! {
            answer = answer => answer.ok(),
            () = calls.closed() => None,
        }
    };
    timeout(ANSWER_DEADLINE, answered).await.ok().flatten().ok_or(Refusal::NoService)
}
