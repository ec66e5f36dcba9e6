//! Egress policies: which names, addresses and ports a sandbox may reach.

mod destination;
mod file;
mod name;
mod rule;
mod rules;
mod shipped;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use utoipa::ToSchema;

pub use self::destination::{Destination, Host};
pub use self::name::{Name, SERVICE_DOMAIN};
pub use self::rule::Rule;
use self::rule::Side;
use self::rules::Rules;
use crate::{Digest, ErrorKind, Result};

/// The policy of a sandbox whose creator chose none.
pub const DEFAULT: &str = "denylist";
/// The service that receives the connections that a policy intercepts.
pub const INTERCEPT_SERVICE: &str = "intercept";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a policy's name, or an object with name, extends, allow and deny")]
pub enum PolicyChoice {
    /// A shipped policy.
    Named(String),
    Inline(InlinePolicy),
}

/// A caller's own policy, complete in itself, because the daemon opens no file that a caller names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InlinePolicy {
    /// What listings and logs call it.
    pub name: String,
    /// A shipped policy whose rules also apply.
    pub extends: Option<String>,
    /// Each is `*`, a name, `*.suffix`, an address or a CIDR range, perhaps with `:port`.
    #[serde(default)]
    pub allow: Vec<String>,
    /// As `allow`, over which it wins.
    #[serde(default)]
    pub deny: Vec<String>,
    /// Name rules. A name that they cover and that would be refused resolves instead, and its
    /// connections are passed to the client that offers the service `intercept`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intercept: Vec<String>,
}

impl PolicyChoice {
    /// Takes the name of a shipped policy, the path of a policy file, or else the name of one in
    /// `/etc/cordon/policies`.
    pub fn from_argument(argument: &str) -> Result<Self> {
        if let Some(name) = shipped::name_in(argument) {
            return Ok(Self::Named(name));
        }
        let of_host = Path::new("/etc/cordon/policies").join(format!("{argument}.toml"));
        let path = [Path::new(argument), &of_host].into_iter().find(|path| path.is_file());
        match file::load(path.unwrap_or(Path::new(argument)), file::read_from_disk) {
            Err(error) if error.kind == ErrorKind::FileNotFound => Err(shipped::unknown(argument)),
            loaded => loaded.map(Self::Inline),
        }
    }

    /// The same policy, with more rules that allow. What it denies stays denied.
    pub fn allowing(self, rules: &[String]) -> Result<Self> {
        self.add_rules(rules, |inline| &mut inline.allow)
    }

    /// The same policy, with more rules in [`InlinePolicy::intercept`].
    pub fn with_intercept_rules(self, rules: &[String]) -> Result<Self> {
        self.add_rules(rules, |inline| &mut inline.intercept)
    }

    fn add_rules(
        self,
        rules: &[String],
        select_list: fn(&mut InlinePolicy) -> &mut Vec<String>,
    ) -> Result<Self> {
        let mut inline = match self {
            choice if rules.is_empty() => return Ok(choice),
            Self::Named(name) => {
                InlinePolicy { extends: Some(name.clone()), name, ..InlinePolicy::default() }
            }
            Self::Inline(inline) => inline,
        };
        for rule in rules {
            select_list(&mut inline).push(Rule::parse(rule, Side::Allow)?.to_string());
        }
        Ok(Self::Inline(inline))
    }
}

/// A policy that is ready to decide.
#[derive(Debug)]
pub struct Policy {
    choice: PolicyChoice,
    name: String,
    parent: Option<Arc<Policy>>,
    allow: Rules,
    deny: Rules,
    intercept: Rules,
    digest: OnceLock<Digest>,
}

impl Policy {
    pub fn resolve(choice: &PolicyChoice) -> Result<Arc<Self>> {
        match choice {
            PolicyChoice::Named(name) => shipped::policy(name),
            PolicyChoice::Inline(inline) => Self::compile(inline, choice.clone()),
        }
    }

    fn compile(inline: &InlinePolicy, choice: PolicyChoice) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            choice,
            // The name is shown in terminals and logs.
            name: inline.name.chars().take(256).map(printable).collect(),
            parent: inline.extends.as_deref().map(shipped::policy).transpose()?,
            allow: Rules::parse(&inline.allow, Side::Allow)?,
            deny: Rules::parse(&inline.deny, Side::Deny)?,
            intercept: Rules::parse(&inline.intercept, Side::Allow)?,
            digest: OnceLock::new(),
        }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it was resolved from.
    pub fn choice(&self) -> &PolicyChoice {
        &self.choice
    }

    /// Covers the rules alone: not their order, spelling or files, nor the policy's name.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let mut lines = BTreeSet::new();
            for policy in self.lineage() {
                lines.extend(policy.allow.iter().map(|rule| format!("allow {rule}\n")));
                lines.extend(policy.deny.iter().map(|rule| format!("deny {rule}\n")));
                lines.extend(policy.intercept.iter().map(|rule| format!("intercept {rule}\n")));
            }
            Digest(Sha256::digest(String::from_iter(lines)).into())
        })
    }

    /// A destination is allowed if some rule allows it and none denies it, here or in an extended
    /// policy. With no port, the question is whether any port may be open.
    pub fn decide(&self, destination: &Destination) -> Decision<'_> {
        if let Some(rule) = self.denial(destination) {
            return Decision::Denied { rule };
        }
        let Destination { host, port } = destination;
        let mut rules = self.lineage().flat_map(|policy| policy.allow.covering(host));
        let allowing = rules.find(|rule| {
            port.is_none_or(|port| rule.ports.contains(&port))
                && match host {
                    Host::Name(_) => true,
                    Host::Address(address) => {
                        address.is_ipv4() && !(rule.is_wildcard() && self.denies_names())
                    }
                }
        });
        allowing.map_or(Decision::Unlisted, |rule| Decision::Allowed { rule })
    }

    /// The narrowest rule that denies `destination`. An allowed name's aliases and addresses need
    /// no rule of their own, but must not meet one of these.
    pub fn denial(&self, Destination { host, port }: &Destination) -> Option<&Rule> {
        let mut rules = self.lineage().flat_map(|policy| policy.deny.covering(host));
        rules.find(|rule| port.map_or(rule.has_every_port(), |port| rule.ports.contains(&port)))
    }

    /// Whether an `intercept` rule covers `destination`, which matters only if that is refused.
    /// Addresses, services and single-label names, such as a sandbox's own, are never covered.
    pub fn has_intercept_rule(&self, Destination { host, port }: &Destination) -> bool {
        let Host::Name(name) = host else { return false };
        let mut rules = self.lineage().flat_map(|policy| policy.intercept.covering(host));
        name.service().is_none()
            && name.as_str().contains('.')
            && rules.any(|rule| port.is_none_or(|port| rule.ports.contains(&port)))
    }

    /// Whether `destination` is intercepted because its name is refused on every port.
    pub fn intercepts(&self, destination: &Destination) -> bool {
        self.has_intercept_rule(destination)
            && !self
                .decide(&Destination { host: destination.host.clone(), port: None })
                .is_allowed()
    }

    /// Whether there may be an address that a sandbox can dial without looking up a name.
    pub fn allows_addresses(&self) -> bool {
        self.lineage().any(|Self { allow, .. }| {
            allow.has_ranges() || allow.has_wildcard() && !self.denies_names()
        })
    }

    /// If so, `*` allows no bare address, since one would lead round the denial.
    fn denies_names(&self) -> bool {
        self.lineage().any(|policy| policy.deny.has_names())
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |policy| policy.parent.as_deref())
    }
}

fn printable(character: char) -> char {
    if character.is_control() { char::REPLACEMENT_CHARACTER } else { character }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision<'a> {
    Allowed {
        rule: &'a Rule,
    },
    Denied {
        rule: &'a Rule,
    },
    /// No rule covers the destination, so it is refused.
    Unlisted,
}

impl Decision<'_> {
    pub fn is_allowed(self) -> bool {
        matches!(self, Self::Allowed { .. })
    }
}

/// Completes "the destination is ...".
impl fmt::Display for Decision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allowed { rule } => write!(f, "allowed by the rule {rule}"),
            Self::Denied { rule } => write!(f, "denied by the rule {rule}"),
            Self::Unlisted => f.write_str("not allowed by any rule"),
        }
    }
}
