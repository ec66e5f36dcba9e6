//! Repositories, models and datasets on denylisted hosts, and the URLs that belong to each.

mod layout;
mod mentions;
#[cfg(test)]
mod tests;

use std::fmt;

use hyper::Uri;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Repository {
    /// The site's main host, also if the repository was named by its raw or API host.
    host: String,
    /// As in `owner/name` or `datasets/owner/name`. In lower case if the site ignores case.
    path: String,
}

impl Repository {
    /// The repositories that `text` names, sorted and without duplicates. `text` may be prose, a
    /// script or a URL.
    pub fn find_all(text: &str) -> Vec<Self> {
        mentions::find_repositories(text).into_iter().collect()
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// Empty for a repository that has none, such as the model `gpt2`.
    pub fn owner(&self) -> &str {
        let mut parents = self.path.rsplit('/').skip(1);
        parents.next().filter(|parent| !layout::HUB_KINDS.contains(parent)).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The domains whose hosts serve the repository.
    pub(super) fn list_domains(&self) -> impl Iterator<Item = &str> {
        layout::get_extra_domains(&self.host).iter().copied().chain([self.host()])
    }

    /// The repository that a request for `url` reads. `None` also if servers could differ on that.
    pub(super) fn locate_url(url: &Uri) -> Option<Self> {
        let segments = Vec::from_iter(url.path().strip_prefix('/')?.trim_suffix('/').split('/'));
        if url.port().is_some() || !segments.iter().all(|segment| is_unambiguous(segment)) {
            return None;
        }
        layout::locate_repository(url.host()?, &segments)
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.path)
    }
}

/// Whether every server takes `segment` for one path segment below the preceding one, however
/// often it decodes it, and whether or not it strips `;` parameters and whitespace.
fn is_unambiguous(segment: &str) -> bool {
    let Ok(decoded) = percent_decode_str(segment).decode_utf8() else { return false };
    !decoded.chars().all(|character| character == '.' || character.is_whitespace())
        && !decoded.contains(['/', '\\', '%', ';', '?', '#'])
        && !decoded.contains(char::is_control)
}
