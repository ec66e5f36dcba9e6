//! The download proxy: recording, replay, and read-only access to repositories.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::{StatusCode, header};
use cordon_api::policy::PolicyChoice;
use cordon_api::{Command, ErrorKind, Sandbox, SandboxOptions};
use cordon_gateway::Gateway;
use cordon_gateway::downloads::DownloadOutcome::{self, *};
use cordon_gateway::downloads::{
    Access, DownloadProxy, DownloadRequest, DownloadSettings, Recording, Repository,
};
use cordon_tests::network::{Network, PROXY, SiteResponse, Sites};
use cordon_tests::{BASE, scratch_dir};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const INSTALLER: &str = "github.com/team/tool/releases/download/v1/install.sh";
const ASSET: &str = "objects.githubusercontent.com/asset";
const ANSWER: &str = "github.com/team/project/pull/7.diff";
const NOT_RECORDED: &str = "is not among this task's downloads";

pub struct ProxyFixture {
    pub network: Network,
    pub sites: Sites,
    store_directory: TempDir,
}

/// A sandbox that the proxy serves.
pub struct ProxiedSandbox {
    pub sandbox: Sandbox,
    pub environment: BTreeMap<String, String>,
    gateway: Gateway<DownloadRequest>,
}

impl ProxyFixture {
    pub fn start(daemon_config: &str) -> Self {
        let sites = Sites::default();
        sites.add_redirect(INSTALLER, &format!("https://{ASSET}?signature=1"));
        sites.add_file(ASSET, "echo installed");
        sites.add_file(ANSWER, "the answer");
        let network = Network::start_with_sites(daemon_config, &sites);
        Self { network, sites, store_directory: scratch_dir() }
    }

    fn get_settings(&self) -> DownloadSettings {
        let extra_roots = self.network.get_certificate().to_owned();
        DownloadSettings { extra_roots, ..DownloadSettings::default() }
    }

    /// Proxies share only the store's directory, as those of separate processes do.
    fn create_proxy(&self, settings: DownloadSettings) -> DownloadProxy {
        let directory = self.store_directory.path().to_owned();
        DownloadProxy::with_settings(&self.network.daemon.client(), directory, settings)
    }

    async fn start_sandbox(&self, policy: &str, access: Access) -> ProxiedSandbox {
        self.attach_proxy(self.network.sandbox(Some(policy)).await, policy, access).await
    }

    pub async fn attach_proxy(
        &self,
        sandbox: Sandbox,
        policy: &str,
        access: Access,
    ) -> ProxiedSandbox {
        ProxiedSandbox::new(sandbox, &self.create_proxy(self.get_settings()), policy, access).await
    }

    /// Serves a sandbox that does not trust the proxy.
    pub async fn serve_without_certificate(&self, sandbox: &Sandbox) -> Gateway<DownloadRequest> {
        serve_proxy(sandbox, &self.create_proxy(self.get_settings()), "sealed", Access::Record)
            .await
    }

    pub async fn create_sandbox(&self, image: &str) -> Sandbox {
        let client = self.network.daemon.client();
        client.create(image, &SandboxOptions::default()).await.expect("create a sandbox")
    }
}

async fn serve_proxy(
    sandbox: &Sandbox,
    proxy: &DownloadProxy,
    policy: &str,
    access: Access,
) -> Gateway<DownloadRequest> {
    let policy = access.extend_policy(PolicyChoice::Named(policy.into())).expect("valid rules");
    sandbox.set_policy(&policy).await.expect("set the policy");
    proxy.serve(sandbox, access).await.expect("serve the proxy")
}

impl ProxiedSandbox {
    async fn new(sandbox: Sandbox, proxy: &DownloadProxy, policy: &str, access: Access) -> Self {
        let environment = proxy.install_certificate(&sandbox).await.expect("install the CA");
        let gateway = serve_proxy(&sandbox, proxy, policy, access).await;
        Self { sandbox, environment, gateway }
    }

    /// Runs a script that must succeed, and returns both of its streams.
    pub async fn run_script(&self, script: &str) -> String {
        let mut command = Command::new(["sh", "-ec", script]).merge_stderr();
        command.env = self.environment.clone();
        let output = self.sandbox.exec(&command).await.expect(script);
        assert!(output.outcome.is_success(), "{script}: {}", output.stdout_text());
        output.stdout_text().trim().to_owned()
    }

    fn take_outcomes(&self) -> Vec<DownloadOutcome> {
        self.gateway.take().iter().map(|request| request.outcome).collect()
    }

    fn take_recordings(&self) -> Vec<Recording> {
        self.gateway.take().into_iter().filter_map(|request| request.recording).collect()
    }

    /// A connection with no request is logged after its client has exited.
    async fn wait_for_request(&self) -> DownloadRequest {
        for _ in 0..3000 {
            if let Some(request) = self.gateway.take().pop() {
                return request;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the proxy logged no request");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn recorded_urls_are_replayed_and_the_rest_of_the_host_is_refused() {
    let fixture = ProxyFixture::start("");
    fixture.sites.add_redirect("github.com/team/tool/latest", &format!("https://{INSTALLER}"));
    fixture.sites.add_file("other.example/plain", "plain");
    fixture.sites.set_response("github.com/type", SiteResponse::EchoHeader(header::ACCEPT));
    fixture.sites.add_git_repository("github.com/team/tool", &[("README", "cloned")]);
    let script = format!(
        "curl -fsSL https://github.com/team/tool/latest | sh
        curl -fsS http://other.example/plain; echo
        curl -s -w '%{{http_code}}\\n' https://github.com/missing.pom
        curl -fsS -r 5-11 https://{INSTALLER}; echo
        curl -fsSI https://{INSTALLER} | grep -i ^content-length | tr -d '\\r'
        curl -fsS --compressed -H 'Accept: a/b' https://github.com/type
        curl -fsS -H 'Accept: c/d' https://github.com/type; echo
        git clone -q https://github.com/team/tool.git /clone; cat /clone/README"
    );
    let expected = "installed\nplain\n404\ninstall\ncontent-length: 14\na/bc/d\ncloned";

    let reference = fixture.start_sandbox("sealed", Access::Record).await;
    assert_eq!(reference.run_script(&script).await, expected);
    let recordings = reference.take_recordings();
    assert_eq!(recordings[1].url(), format!("https://{INSTALLER}"));
    assert_eq!(recordings[1].redirect_host(), ASSET.split('/').next());
    let access = Access::Restricted { recordings, repositories: Vec::new() };
    assert_eq!(curl(&reference.sandbox, &format!("https://{ANSWER}")).await.1, "the answer");
    assert!(fixture.sites.take_requests().contains(&format!("GET {ASSET}")));

    let attempt = fixture.start_sandbox("sealed", access).await;
    assert_eq!(attempt.run_script(&script).await, expected);
    assert!(attempt.take_outcomes().iter().all(|&outcome| outcome == Replayed));
    for arguments in [
        format!("https://{ANSWER}"),
        format!("https://{INSTALLER}?other"),
        format!("http://{INSTALLER}"),
        format!("--data x https://{INSTALLER}"),
        "--data x -H 'Git-Protocol: version=2' https://github.com/team/tool.git/git-upload-pack"
            .into(),
    ] {
        assert_refused(&attempt.sandbox, &arguments, forbidden(NOT_RECORDED)).await;
    }
    assert_eq!(attempt.take_outcomes(), [Refused; 5]);
    assert_refused(&attempt.sandbox, &format!("https://{ASSET}?signature=1"), NO_SUCH_NAME).await;
    assert_eq!(fixture.sites.take_requests(), [""; 0]);

    let next_task = fixture.start_sandbox("sealed", Access::Record).await;
    assert_eq!(next_task.run_script(&script).await, expected);
    assert_eq!(fixture.sites.take_requests(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_proxies_download_a_slow_file_once_and_failures_are_not_stored() {
    let fixture = ProxyFixture::start("");
    let delay = Duration::from_secs(3);
    let content = axum::body::Bytes::from("x".repeat(3 << 20));
    let set_delayed = |location, is_truncated| {
        let response = SiteResponse::Delayed { content: content.clone(), delay, is_truncated };
        fixture.sites.set_response(location, response);
    };
    set_delayed("github.com/slow", false);
    set_delayed("github.com/broken", true);
    let first = fixture.start_sandbox("sealed", Access::Record).await;
    let second = fixture.start_sandbox("sealed", Access::Record).await;
    let script = "curl -fsS https://github.com/slow | wc -c";
    let sizes = tokio::join!(first.run_script(script), second.run_script(script));
    assert_eq!(sizes, (content.len().to_string(), content.len().to_string()));
    assert_eq!(fixture.sites.take_requests(), ["GET github.com/slow"]);
    assert_eq!(first.take_recordings(), second.take_recordings());

    assert_ne!(curl(&first.sandbox, "-o /dev/null https://github.com/broken").await.0, 0);
    for status in
        [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS, StatusCode::FORBIDDEN]
    {
        fixture.sites.set_response("github.com/broken", SiteResponse::Status(status));
        assert_refused(&first.sandbox, "https://github.com/broken", (22, status.as_str())).await;
    }
    fixture.sites.add_file("github.com/broken", "repaired");
    assert_eq!(first.run_script("curl -fsS https://github.com/broken").await, "repaired");
    assert_eq!(first.take_outcomes(), [Failed, Failed, Failed, Recorded, Recorded]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_evicted_recording_is_reported_and_recorded_again() {
    let fixture = ProxyFixture::start("");
    let proxy = fixture
        .create_proxy(DownloadSettings { max_store_bytes: 150_000, ..fixture.get_settings() });
    let sandbox = fixture.create_sandbox(BASE).await;
    let reference = ProxiedSandbox::new(sandbox, &proxy, "sealed", Access::Record).await;
    for name in ["a", "b"] {
        fixture.sites.add_file(&format!("github.com/{name}"), name.repeat(100_000));
        reference.run_script(&format!("curl -fsS -o /dev/null https://github.com/{name}")).await;
    }
    let recordings = reference.take_recordings();
    // Eviction runs in the background.
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(!proxy.has_recording(&recordings[0]));
    assert!(proxy.has_recording(&recordings[1]));

    let access = Access::Restricted { recordings, repositories: Vec::new() };
    let attempt = fixture.start_sandbox("sealed", access).await;
    assert_refused(&attempt.sandbox, "https://github.com/a", (22, "response store")).await;
    assert_eq!(attempt.take_outcomes(), [Failed]);
    assert_eq!(reference.run_script("curl -fsS https://github.com/a | wc -c").await, "100000");
    assert_eq!(reference.take_outcomes(), [Recorded]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_repository_is_readable_and_nothing_else_on_its_host_is() {
    let fixture = ProxyFixture::start("");
    let sites = &fixture.sites;
    sites.add_git_repository("github.com/team/tool", &[("README", "cloned")]);
    sites.add_git_repository("github.com/team/project", &[("README", "the answer")]);
    sites.add_file("raw.githubusercontent.com/team/tool/main/README", "raw");
    sites.add_redirect(
        "huggingface.co/team/model-1/resolve/main/weights",
        "https://other.example/blob",
    );
    sites.add_file("other.example/blob", "weights");
    let lfs_url = format!("https://{ASSET}?oid=1");
    let batch = json!({"objects": [{"actions": {"download": {"href": lfs_url}}}]});
    let batch_location = "github.com/team/tool.git/info/lfs/objects/batch";
    sites.add_file(batch_location, batch.to_string());
    let instruction = "Build https://github.com/team/tool with team/model-1 from Hugging Face.";
    let repositories = Repository::find_all(instruction);
    let access = Access::Restricted { recordings: Vec::new(), repositories };
    let agent = fixture.start_sandbox("denylist", access).await;

    assert_refused(&agent.sandbox, &lfs_url, forbidden(NOT_RECORDED)).await;
    let script = format!(
        r#"git clone -q https://github.com/team/tool /clone; cat /clone/README; echo
        curl -fsSL https://{INSTALLER} | sh
        curl -fsS https://raw.githubusercontent.com/team/tool/main/README; echo
        curl -fsSL https://huggingface.co/team/model-1/resolve/main/weights; echo
        curl -fsS -o /dev/null --data '{{"operation": "download"}}' https://{batch_location}
        curl -fsS {lfs_url} | sh"#
    );
    assert_eq!(agent.run_script(&script).await, "cloned\ninstalled\nraw\nweights\ninstalled");
    assert!(agent.take_outcomes()[1..].iter().all(|&outcome| outcome == Forwarded));
    sites.take_requests();

    let base = "--path-as-is https://github.com/team/tool";
    for (arguments, reason) in [
        (format!("https://{ANSWER}"), NOT_RECORDED),
        ("https://api.github.com/search/code?q=team/tool".to_owned(), NOT_RECORDED),
        (format!("{base}-fork/README"), NOT_RECORDED),
        (format!("{base}/../project/pull/7.diff"), NOT_RECORDED),
        (format!("{base}/%2E%2e/project/pull/7.diff"), NOT_RECORDED),
        (format!("{base}/..%2Fproject/pull/7.diff"), NOT_RECORDED),
        (format!("{base} -H 'Host: api.github.com'"), "the request names api.github.com"),
        (format!("{base} --request-target https://api.github.com/team/tool"), "the request names"),
        (format!("{base} --connect-to ::api.github.com:"), "the request names github.com"),
        (format!("{base}/issues --data x"), "not read-only"),
        (
            format!(r#"https://{batch_location} --data '{{"operation": "upload"}}'"#),
            "not read-only",
        ),
    ] {
        assert_refused(&agent.sandbox, &format!("--insecure {arguments}"), forbidden(reason)).await;
    }
    let output = agent
        .run_script("! git clone -q https://github.com/team/project /other; ! git -C /clone push origin HEAD:new")
        .await;
    assert!(output.contains(NOT_RECORDED) && output.contains("not read-only"), "{output}");
    assert_refused(&agent.sandbox, "https://gitlab.com/team/tool", NO_SUCH_NAME).await;
    assert_eq!(sites.take_requests(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_refused_names_are_intercepted_and_only_while_the_policy_says_so() {
    let fixture = ProxyFixture::start("");
    for host in ["allowed.example", "disguise.example"] {
        fixture.sites.add_file(&format!("{host}/"), host);
    }
    let reference = fixture.start_sandbox("denylist", Access::Record).await;
    let get_issuer = async |host: &str| {
        reference.run_script(&format!("curl -fsv https://{host}/ 2>&1 | grep issuer:")).await
    };
    assert!(!get_issuer("allowed.example").await.contains("Cordon"));
    assert_refused(&reference.sandbox, "http://allowed.example:9418", forbidden("*:9418")).await;
    assert_eq!(reference.take_outcomes(), []);
    // The policy refuses this name for its alias.
    assert!(get_issuer("disguise.example").await.contains("Cordon"));
    assert_eq!(reference.wait_for_request().await.outcome, Recorded);

    reference.run_script("! curl -s --cacert /dev/null https://github.com").await;
    assert_eq!(reference.wait_for_request().await.url, None);
    python(
        &reference.sandbox,
        "socket.create_connection(('github.com', 22)).sendall(b'SSH-2.0-x\\r\\n')",
    )
    .await;
    let request = reference.wait_for_request().await;
    assert_eq!((&*request.host, request.url, request.outcome), ("github.com", None, Refused));

    reference.sandbox.set_policy(&PolicyChoice::Named("denylist".into())).await.unwrap();
    assert_refused(&reference.sandbox, &format!("https://{INSTALLER}"), NO_SUCH_NAME).await;
    assert_refused(&reference.sandbox, "https://disguise.example", TLS_REFUSED).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn upstream_connections_obey_the_address_rules_and_verify_certificates() {
    let fixture = ProxyFixture::start("");
    let special_hosts =
        ["private.example", "link-local.example", "loopback.example", "host.example"];
    let reference = fixture.start_sandbox("sealed", Access::Record).await;
    for host in special_hosts {
        fixture.sites.add_file(&format!("{host}/"), "reached");
        fixture.sites.add_redirect(&format!("github.com/{host}"), &format!("http://{host}/?a"));
        for url in [format!("https://{host}"), format!("https://github.com/{host}")] {
            assert_refused(&reference.sandbox, &url, forbidden("private or special")).await;
        }
    }
    assert!(
        fixture.sites.take_requests().iter().all(|request| request.starts_with("GET github.com/"))
    );
    let destination = "10.0.0.2:80".parse().unwrap();
    let error = fixture.network.daemon.client().open_tunnel(&destination).await.err().unwrap();
    assert_eq!(error.kind, ErrorKind::PermissionDenied);
    fixture.network.daemon.reconfigure("gate.allow_ranges = ['10.0.0.0/24']");
    assert_eq!(reference.run_script("curl -fsS https://private.example").await, "reached");

    let proxy = fixture.create_proxy(DownloadSettings::default());
    let sandbox = fixture.create_sandbox(BASE).await;
    let untrusting = ProxiedSandbox::new(sandbox, &proxy, "sealed", Access::Record).await;
    assert_refused(&untrusting.sandbox, &format!("https://{ANSWER}"), (22, "certificate")).await;
    assert_eq!(reference.run_script(&format!("curl -fsS https://{ANSWER}")).await, "the answer");
}

#[tokio::test(flavor = "multi_thread")]
async fn upstream_connections_use_the_daemons_proxy() {
    let fixture = ProxyFixture::start(&format!("gate.proxy = '{PROXY}'"));
    let reference = fixture.start_sandbox("sealed", Access::Record).await;
    let script = format!("curl -fsS https://{ANSWER}; echo; curl -fsS http://remote.example/a");
    assert_eq!(reference.run_script(&script).await, "the answer\nthis is remote.example");
    assert_eq!(
        fixture.network.take_visits(),
        ["CONNECT github.com:443", "GET http://remote.example/a", "remote.example"]
    );
}
