//! The services that a sandbox's client provides (the package gate and the download proxy), and the
//! record of what the sandbox requested.

use std::collections::BTreeMap;

use cordon_api::{EgressEntry, EgressLog, EgressOutcome, ErrorKind, Sandbox};
use cordon_gateway::Gateway;
use cordon_gateway::downloads::{DownloadOutcome, DownloadRequest};
use cordon_gateway::packages::{Outcome, Request};
use cordon_report::{Flag, FlagKind, Refusal, TrialPhase};

use crate::Error;

const MAX_FLAGS: usize = 8;
const MAX_REFUSALS: usize = 32;

/// The services of one sandbox. Dropping the value stops them.
#[derive(Default)]
pub struct NetworkServices {
    pub gate: Option<Gateway<Request>>,
    pub proxy: Option<Gateway<DownloadRequest>>,
    /// The variables that point the sandbox's commands at the services.
    pub environment: BTreeMap<String, String>,
}

/// What a sandbox requested from the network.
#[derive(Default)]
pub struct NetworkActivity {
    /// `None` if the sandbox no longer exists.
    pub egress: Option<EgressLog>,
    pub packages: Vec<Request>,
    pub downloads: Vec<DownloadRequest>,
}

/// Requests for one target that got no content.
struct UnservedRequest<'a> {
    target: &'a str,
    reason: Option<&'a str>,
    /// Whether Cordon refused them. Otherwise the upstream failed.
    is_refused: bool,
    count: u64,
}

impl NetworkServices {
    /// Returns the egress log of `sandbox`, and the services' requests since the last call.
    pub async fn take_activity(&self, sandbox: &Sandbox) -> Result<NetworkActivity, Error> {
        let egress = match sandbox.egress().await {
            Ok(log) => Some(log),
            Err(error) if error.kind == ErrorKind::SandboxGone => None,
            Err(error) => return Err(error.into()),
        };
        Ok(NetworkActivity {
            egress,
            packages: self.gate.iter().flat_map(Gateway::take).collect(),
            downloads: self.proxy.iter().flat_map(Gateway::take).collect(),
        })
    }
}

impl NetworkActivity {
    /// Returns the refused targets, in the order of their first request.
    pub fn list_refusals(&self, phase: TrialPhase) -> Vec<Refusal> {
        let mut refusals = Vec::<Refusal>::new();
        for request in self.list_unserved_requests().filter(|request| request.is_refused) {
            if let Some(known) = refusals.iter_mut().find(|known| known.target == request.target) {
                known.request_count += request.count;
            } else if refusals.len() < MAX_REFUSALS {
                let target = request.target.to_owned();
                refusals.push(Refusal { phase, target, request_count: request.count });
            }
        }
        refusals
    }

    /// Removes the egress events that `earlier`, a record of the same sandbox, already has.
    pub(crate) fn subtract_egress(&mut self, earlier: &Self) {
        let (Some(log), Some(earlier_log)) = (&mut self.egress, &earlier.egress) else { return };
        // Entries are in the order of their first occurrence, so the earlier log is a prefix.
        for (entry, earlier_entry) in log.entries.iter_mut().zip(&earlier_log.entries) {
            entry.count = entry.count.saturating_sub(earlier_entry.count);
        }
        log.entries.retain(|entry| entry.count > 0);
    }

    /// Returns a `tests_cut_off` flag for each reason why a request was refused or failed.
    pub(crate) fn build_failure_flags(&self) -> Vec<Flag> {
        let mut flags = Vec::new();
        for reason in self.list_unserved_requests().filter_map(|request| request.reason) {
            let flag = Flag::new(FlagKind::TestsCutOff, reason);
            if flags.len() < MAX_FLAGS && !flags.contains(&flag) {
                flags.push(flag);
            }
        }
        flags
    }

    /// Whether the sandbox made any request.
    pub(crate) fn has_requests(&self) -> bool {
        self.list_egress_entries().next().is_some()
    }

    /// Whether the policy or the download proxy refused a host or a URL.
    pub(crate) fn has_refused_host(&self) -> bool {
        self.list_egress_entries().any(|entry| entry.outcome == EgressOutcome::Refused)
            || self.downloads.iter().any(|request| request.outcome == DownloadOutcome::Refused)
    }

    /// Whether the package gate refused a release, or omitted one from a listing.
    pub(crate) fn has_withheld_release(&self) -> bool {
        self.packages.iter().any(|request| {
            request.reason.is_some()
                && matches!(request.outcome, Outcome::Refused | Outcome::Listed)
        })
    }

    /// Whether a request was permitted, and its upstream failed.
    pub(crate) fn has_upstream_failure(&self) -> bool {
        self.list_unserved_requests().any(|request| !request.is_refused)
    }

    /// A resolver also looks up the sandbox's own name, which has no dot.
    fn list_egress_entries(&self) -> impl Iterator<Item = &EgressEntry> {
        self.egress.iter().flat_map(|log| &log.entries).filter(|entry| entry.host.contains('.'))
    }

    fn list_unserved_requests(&self) -> impl Iterator<Item = UnservedRequest<'_>> {
        let packages = self
            .packages
            .iter()
            .filter(|request| matches!(request.outcome, Outcome::Refused | Outcome::Failed));
        let packages = packages.map(|request| UnservedRequest {
            target: request.package.as_deref().unwrap_or(&request.path),
            reason: request.reason.as_deref(),
            is_refused: request.outcome == Outcome::Refused,
            count: 1,
        });
        let downloads = self.downloads.iter().filter(|request| {
            matches!(request.outcome, DownloadOutcome::Refused | DownloadOutcome::Failed)
        });
        let downloads = downloads.map(|request| UnservedRequest {
            target: request.url.as_deref().unwrap_or(&request.host),
            reason: request.reason.as_deref(),
            is_refused: request.outcome == DownloadOutcome::Refused,
            count: 1,
        });
        let connections =
            self.list_egress_entries().filter(|entry| entry.outcome != EgressOutcome::Allowed);
        let connections = connections.map(|entry| UnservedRequest {
            target: &entry.host,
            reason: entry.reason.as_deref(),
            is_refused: entry.outcome == EgressOutcome::Refused,
            count: entry.count,
        });
        packages.chain(downloads).chain(connections)
    }
}
