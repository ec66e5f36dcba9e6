//! A sandbox's look-ups and connections. Repeats are counted, so that real work never fills it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use cordon_api::policy::Destination;
use cordon_api::{EgressEntry, EgressKind, EgressOutcome};

use crate::lock;
use crate::refusal::Refusal;

/// For each outcome, so that no amount of allowed traffic can crowd out a refusal.
const MAX_ENTRIES: usize = 2048;

#[derive(Default)]
pub struct Log(Mutex<Book>);

#[derive(Default)]
struct Book {
    events: HashMap<Event, Tally>,
    entries_by_outcome: [usize; 3],
    omitted: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Event {
    kind: EgressKind,
    destination: Destination,
    outcome: EgressOutcome,
    reason: Option<String>,
}

struct Tally {
    position: usize,
    count: u64,
    first_at: u64,
    last_at: u64,
}

impl Log {
    pub fn allowed(&self, kind: EgressKind, destination: &Destination) {
        let (destination, outcome) = (destination.clone(), EgressOutcome::Allowed);
        self.add(Event { kind, destination, outcome, reason: None });
    }

    pub fn record_interception(&self, kind: EgressKind, destination: &Destination) {
        self.add(Event {
            kind,
            destination: destination.clone(),
            outcome: EgressOutcome::Allowed,
            reason: Some("intercepted by the client".to_owned()),
        });
    }

    pub fn refused(&self, kind: EgressKind, destination: &Destination, refusal: &Refusal) {
        let outcome = match refusal {
            Refusal::Unreachable(_) => EgressOutcome::Failed,
            _ => EgressOutcome::Refused,
        };
        let reason = Some(refusal.to_string());
        self.add(Event { kind, destination: destination.clone(), outcome, reason });
    }

    fn add(&self, event: Event) {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let Book { events, entries_by_outcome, omitted } = &mut *lock(&self.0);
        let entries = &mut entries_by_outcome[event.outcome as usize];
        if let Some(tally) = events.get_mut(&event) {
            (tally.count, tally.last_at) = (tally.count + 1, now);
        } else if *entries < MAX_ENTRIES {
            *entries += 1;
            events.insert(
                event,
                Tally { position: events.len(), count: 1, first_at: now, last_at: now },
            );
        } else {
            *omitted += 1;
        }
    }

    /// The entries, and how many events found no room.
    pub fn read(&self) -> (Vec<EgressEntry>, u64) {
        let book = lock(&self.0);
        let mut events: Vec<_> = book.events.iter().collect();
        events.sort_by_key(|(_, tally)| tally.position);
        let entries = events.into_iter().map(|(event, tally)| EgressEntry {
            kind: event.kind,
            host: event.destination.host.to_string(),
            port: event.destination.port,
            outcome: event.outcome,
            reason: event.reason.clone(),
            count: tally.count,
            first_at: tally.first_at,
            last_at: tally.last_at,
        });
        (entries.collect(), book.omitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_accounts_for_every_event_and_still_takes_refusals() {
        let (log, mut random) = (Log::default(), fastrand::Rng::with_seed(1));
        for _ in 0..10_000 {
            let name = format!("n{}.example", random.usize(..2 * MAX_ENTRIES));
            log.allowed(EgressKind::Lookup, &name.parse().unwrap());
        }
        log.refused(EgressKind::Udp, &"last.example:53".parse().unwrap(), &Refusal::NotTcp);
        let (entries, omitted) = log.read();
        assert_eq!(entries.len(), MAX_ENTRIES + 1);
        assert_eq!(entries[MAX_ENTRIES].host, "last.example");
        assert_eq!(entries.iter().map(|entry| entry.count).sum::<u64>() + omitted, 10_001);
    }
}
