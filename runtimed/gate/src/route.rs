//! All that one connection touches, kept so that a new policy can judge it again.

use std::future::pending;
use std::net::IpAddr;
use std::sync::{Mutex, OnceLock};

use cordon_api::policy::{Decision, Destination, Host, Policy};

use crate::refusal::Refusal;
use crate::{Guest, lock, names};

pub struct Route<'a> {
    pub guest: &'a Guest,
    pub destination: Destination,
    /// The aliases and the address that the destination led to. None of them may be denied.
    waypoints: Mutex<Vec<Host>>,
    /// The site that a client asked of a bare address.
    site: OnceLock<Host>,
}

impl<'a> Route<'a> {
    pub fn new(guest: &'a Guest, destination: Destination) -> Self {
        Self { guest, destination, waypoints: Mutex::default(), site: OnceLock::new() }
    }

    pub fn port(&self) -> u16 {
        self.destination.port.unwrap_or_default()
    }

    /// Returns as soon as the policy, now or later, refuses the route.
    pub async fn until_refused(&self) -> Refusal {
        let mut policies = self.guest.policy.subscribe();
        loop {
            let policy = policies.borrow_and_update().clone();
            let verdict = permit(&policy, &self.destination).and_then(|()| {
                lock(&self.waypoints).iter().try_for_each(|host| self.not_denied(&policy, host))
            });
            if let Err(refusal) = verdict {
                return refusal;
            }
            if policies.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// Returns as soon as the policy has no `intercept` rule for the destination.
    pub async fn wait_until_not_intercepted(&self) {
        let mut policies = self.guest.policy.subscribe();
        // The guest outlives the route, so the channel stays open.
        policies.wait_for(|policy| !policy.has_intercept_rule(&self.destination)).await.ok();
    }

    pub fn pass_through(&self, host: Host) -> Result<(), Refusal> {
        self.not_denied(&self.guest.policy(), &host)?;
        lock(&self.waypoints).push(host);
        Ok(())
    }

    /// Judges the name in a ClientHello or a request. One server often holds many sites and picks
    /// among them by that name, so an allowed site would otherwise lead to a denied one.
    pub fn ask_for(&self, asked: Option<Host>) -> Result<(), Refusal> {
        let dialled = &self.destination.host;
        match (dialled, asked) {
            (Host::Address(_), None) => Ok(()),
            (Host::Name(_), None) => Err(Refusal::Malformed("the ClientHello names no server")),
            (_, Some(asked)) if asked == *dialled || self.site.get() == Some(&asked) => Ok(()),
            (Host::Address(_), Some(asked)) if self.site.set(asked.clone()).is_ok() => {
                self.pass_through(asked)
            }
            (_, Some(asked)) => Err(Refusal::OtherName { dialled: dialled.clone(), asked }),
        }
    }

    fn not_denied(&self, policy: &Policy, host: &Host) -> Result<(), Refusal> {
        let waypoint = Destination { host: host.clone(), port: self.destination.port };
        let Some(rule) = policy.denial(&waypoint) else { return Ok(()) };
        let subject = match host {
            Host::Name(name) => format!("{name}, which {} leads to,", self.destination.host),
            Host::Address(_) => format!("the address of {}", self.destination.host),
        };
        Err(by_policy(policy, subject, Decision::Denied { rule }))
    }
}

pub fn permit(policy: &Policy, destination: &Destination) -> Result<(), Refusal> {
    if matches!(destination.host, Host::Address(IpAddr::V4(address)) if names::is_made_up(address))
    {
        return Err(Refusal::UnknownAddress);
    }
    match policy.decide(destination) {
        Decision::Allowed { .. } => Ok(()),
        decision => Err(by_policy(policy, destination.to_string(), decision)),
    }
}

fn by_policy(policy: &Policy, subject: String, decision: Decision) -> Refusal {
    Refusal::Policy { subject, policy: policy.name().to_owned(), decision: decision.to_string() }
}
