//! What a sandbox may get from the proxy.

use std::collections::BTreeSet;

use cordon_api::Result;
use cordon_api::policy::PolicyChoice;

use super::{Recording, Repository};

#[derive(Clone, Debug)]
pub enum Access {
    /// Any public URL. Only for trusted code.
    Record,
    Restricted {
        /// Replayed from the store.
        recordings: Vec<Recording>,
        /// Read-only requests within these are forwarded.
        repositories: Vec<Repository>,
    },
}

impl Access {
    /// Returns `policy` with the hosts that this access concerns intercepted. Names that `policy`
    /// allows are not affected.
    pub fn extend_policy(&self, policy: PolicyChoice) -> Result<PolicyChoice> {
        let rules = match self {
            Self::Record => BTreeSet::from(["*"]),
            Self::Restricted { recordings, repositories } => {
                let repository_hosts = repositories.iter().flat_map(Repository::list_domains);
                recordings.iter().map(Recording::host).chain(repository_hosts).collect()
            }
        };
        policy.with_intercept_rules(&Vec::from_iter(rules.into_iter().map(str::to_owned)))
    }
}
