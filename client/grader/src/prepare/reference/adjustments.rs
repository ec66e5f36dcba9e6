//! The changes to a run's default conditions that one task needs.

use std::collections::{BTreeMap, BTreeSet};

use cordon_gateway::downloads::{
    DownloadOutcome, DownloadRequest, Recording, Repository, is_denylisted,
};
use cordon_gateway::packages::Release;
use cordon_report::{Adjustment, AdjustmentKind, TrialPhase};
use cordon_task::{Task, regex};
use serde::{Deserialize, Serialize};

use super::repositories::find_fetchable_repositories;
use super::run::ReferenceRun;
use crate::conditions::Conditions;
use crate::network::NetworkActivity;
use crate::prepare::PreparedTask;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Adjustments {
    /// The hosts to which the tests may connect directly.
    pub allowed_hosts: BTreeSet<String>,
    /// The responses that the download proxy replays to the tests.
    pub recordings: BTreeSet<Recording>,
    /// The repositories on denylisted hosts that the agent and the tests may fetch.
    pub repositories: BTreeSet<Repository>,
    /// The releases past the cutoff that the package gate serves to the agent and the tests.
    pub agent_releases: BTreeSet<Release>,
    /// Those that it serves only to the tests.
    pub test_releases: BTreeSet<Release>,
    /// The raised memory limit of all sandboxes.
    pub memory_bytes: Option<u64>,
    /// Whether a verifier that would see only files runs beside the agent's processes.
    pub keeps_processes: bool,
    /// Whether the agent gets the history that HEAD reaches.
    pub keeps_history: bool,
}

impl Adjustments {
    /// Allows the repositories that the task's instruction names.
    pub fn from_instruction(prepared: &PreparedTask) -> Self {
        let repositories = find_fetchable_repositories(prepared, &prepared.task.brief.instruction);
        Self { repositories: repositories.into_iter().collect(), ..Self::default() }
    }

    /// Returns the adjustments of `conditions`, extended by what `run` fetched in recording mode.
    pub(super) fn from_recording(conditions: Conditions<'_>, run: &ReferenceRun) -> Self {
        let mut adjustments = conditions.adjustments.clone();
        let task = conditions.task();
        let downloads = run.grade.network.downloads.iter();
        adjustments.allow_test_downloads(
            downloads.filter(|request| !is_in_upstream_repository(task, request)),
        );
        let solution_urls =
            run.solution.network.downloads.iter().filter_map(|request| request.url.as_deref());
        let solution_urls = Vec::from_iter(solution_urls).join("\n");
        adjustments
            .repositories
            .extend(find_fetchable_repositories(conditions.prepared, &solution_urls));
        adjustments.agent_releases.extend(list_late_releases(
            conditions,
            TrialPhase::Agent,
            &run.solution.network,
        ));
        adjustments.test_releases.extend(list_late_releases(
            conditions,
            TrialPhase::Tests,
            &run.grade.network,
        ));
        adjustments
    }

    /// A code host or a package registry may hold the answer, so only its recorded responses are
    /// allowed, as are those of a host that redirects to a code host's signed URLs. Any other host
    /// is allowed by name, with the hosts that it redirects to.
    fn allow_test_downloads<'a>(&mut self, requests: impl Iterator<Item = &'a DownloadRequest>) {
        let mut requests_by_host = BTreeMap::<&str, Vec<&DownloadRequest>>::new();
        for request in requests {
            requests_by_host.entry(&request.host).or_default().push(request);
        }
        for (host, requests) in requests_by_host {
            let recordings =
                Vec::from_iter(requests.iter().filter_map(|request| request.recording.clone()));
            let is_replayed_already =
                self.recordings.iter().any(|recording| recording.host() == host);
            let redirect_hosts = recordings.iter().filter_map(Recording::redirect_host);
            let redirect_hosts = Vec::from_iter(redirect_hosts.map(str::to_owned));
            if is_denylisted(host)
                || is_named_like_registry(host)
                || redirect_hosts.iter().any(|redirect_host| is_denylisted(redirect_host))
                || is_replayed_already
                || recordings.iter().any(Recording::is_package_file)
            {
                self.recordings.extend(recordings);
            } else if host.contains('.') && requests.iter().any(|request| may_have_server(request))
            {
                self.allowed_hosts.insert(host.to_owned());
                self.allowed_hosts.extend(redirect_hosts);
            }
        }
    }

    /// Returns the adjustments in the form that a trial records.
    pub fn describe(&self) -> Vec<Adjustment> {
        let replayed_hosts = BTreeSet::from_iter(self.recordings.iter().map(Recording::host));
        let mut described = Vec::new();
        let mut add = |kind, detail: String| described.push(Adjustment { kind, detail });
        for host in &self.allowed_hosts {
            add(AdjustmentKind::HostAllowed, host.clone());
        }
        for host in replayed_hosts {
            add(AdjustmentKind::DownloadsReplayed, host.to_owned());
        }
        for repository in &self.repositories {
            add(AdjustmentKind::RepositoryAllowed, repository.to_string());
        }
        for release in self.agent_releases.union(&self.test_releases) {
            add(AdjustmentKind::ReleaseAllowed, release.to_string());
        }
        if let Some(memory_bytes) = self.memory_bytes {
            add(AdjustmentKind::MemoryRaised, format!("{} MiB", memory_bytes >> 20));
        }
        if self.keeps_processes {
            add(AdjustmentKind::ProcessesKept, "the verifier runs in a live fork".to_owned());
        }
        if self.keeps_history {
            add(AdjustmentKind::HistoryKept, "the commits that HEAD reaches".to_owned());
        }
        described
    }
}

/// The code under test could read the fix from a recording of the task's own repository.
fn is_in_upstream_repository(task: &Task, request: &DownloadRequest) -> bool {
    let Some(upstream) = task.upstream_repository() else { return false };
    let mut repositories = request.url.iter().flat_map(|url| Repository::find_all(url));
    repositories.any(|repository| {
        format!("{}/{}", repository.owner(), repository.name()).eq_ignore_ascii_case(upstream)
    })
}

/// Recognizes a registry whose client made no request that shows it to be one.
fn is_named_like_registry(host: &str) -> bool {
    let words = regex!(
        r"(?x) (^|[.-]) ( pypi | npm\w* | yarn\w* | maven\w* | gradle | crates | \w*gems | packagist | nuget | \w*conda
                        | (go)?proxy | registry | repo(sitory|\d*) | packages | mirrors? | artifactory | nexus ) [.-]"
    );
    words.is_match(host)
}

/// A client that rejects the proxy's certificate, or does not speak HTTP, sends no URL. Its host may
/// still be what the tests need.
fn may_have_server(request: &DownloadRequest) -> bool {
    request.url.is_none() || request.outcome != DownloadOutcome::Failed
}

/// Returns the releases in `network` that the gate would withhold from `phase` under `conditions`.
fn list_late_releases(
    conditions: Conditions<'_>,
    phase: TrialPhase,
    network: &NetworkActivity,
) -> Vec<Release> {
    let Some(project) = conditions.get_project(phase) else { return Vec::new() };
    let late_requests = network.packages.iter().filter(|request| !project.allows(request));
    late_requests.filter_map(|request| request.release.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_that_rejected_the_certificate_is_allowed_unless_it_may_hold_the_answer() {
        let hosts =
            ["api.example", "reports.example", "repo1.example", "cdn.npm.example", "github.com"];
        let requests = hosts.map(|host| DownloadRequest {
            host: host.to_owned(),
            url: None,
            outcome: DownloadOutcome::Failed,
            reason: None,
            recording: None,
        });
        let mut adjustments = Adjustments::default();
        adjustments.allow_test_downloads(requests.iter());
        assert_eq!(Vec::from_iter(adjustments.allowed_hosts), ["api.example", "reports.example"]);
    }
}
