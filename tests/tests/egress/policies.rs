//! What each policy reaches, and how that is changed and shown.

use cordon_api::policy::{Policy, PolicyChoice};
use cordon_api::{EgressKind, EgressLog, EgressOutcome, ForkOptions, SandboxOptions};
use cordon_tests::network::{ECHO_PORT, Network, PROXY, PUBLIC_ADDRESS, SILENT_NAME, SLOW_NAME};
use cordon_tests::{sh, stdout_of};

use crate::support::*;

#[tokio::test]
async fn each_policy_reaches_the_names_that_it_allows_and_no_others() {
    let network = Network::start("");
    let by_default = network.sandbox(None).await;
    for url in ["http://github.com", "https://github.com", "https://API.GitHub.com."] {
        assert_refused(&by_default, url, NO_SUCH_NAME).await;
    }
    let (offline, sealed) =
        (network.sandbox(Some("offline")).await, network.sandbox(Some("sealed")).await);
    for closed in [&offline, &sealed] {
        assert_refused(closed, "https://allowed.example", NO_SUCH_NAME).await;
    }
    assert_refused(&offline, "http://model.cordon.internal", NO_SUCH_NAME).await;
    assert_refused(&sealed, "http://model.cordon.internal", forbidden("no client serves")).await;
    assert_eq!(network.take_visits(), [""; 0]);

    assert_reaches(&by_default, "allowed.example").await;
    assert_reaches(&network.sandbox(Some("open")).await, "github.com").await;

    let mine = network
        .sandbox_under("allow = ['example', '*.github.com']\ndeny = ['other.example']")
        .await;
    assert_reaches(&mine, "allowed.example").await;
    assert_reaches(&mine, "api.github.com").await;
    assert_refused(&mine, "https://github.com", NO_SUCH_NAME).await;
    assert_refused(&mine, "https://other.example", NO_SUCH_NAME).await;
}

#[tokio::test]
async fn ranges_and_ports_are_allowed_and_denied() {
    let network = Network::start("");
    let policy =
        "allow = ['allowed.example:443', '11.0.0.0/24:80', '10.0.0.0/8']\ndeny = ['github.com']";
    let sandbox = network.sandbox_under(policy).await;
    assert_eq!(curl(&sandbox, "https://allowed.example").await.0, 0);
    assert_eq!(curl(&sandbox, &format!("http://{PUBLIC_ADDRESS}")).await.0, 0);
    for (arguments, refusal) in [
        ("http://allowed.example".into(), forbidden("allowed.example:80 is not allowed")),
        (format!("https://{PUBLIC_ADDRESS}"), TLS_REFUSED),
        (format!("http://{PUBLIC_ADDRESS} -H 'Host: github.com'"), forbidden("rule github.com")),
        ("http://10.0.0.2".into(), forbidden("allow_ranges")),
        ("http://11.0.0.1".into(), forbidden("allow_ranges")),
    ] {
        assert_refused(&sandbox, &arguments, refusal).await;
    }
    for (range, denied, other) in
        [("11.0.0.0/8", "allowed", "six"), ("2a00::/16", "six", "allowed")]
    {
        let sandbox = network.sandbox_under(&format!("extends = 'open'\ndeny = ['{range}']")).await;
        assert_refused(&sandbox, &format!("http://{denied}.example"), forbidden(range)).await;
        assert_reaches(&sandbox, &format!("{other}.example")).await;
    }
}

#[tokio::test]
async fn a_switch_of_policy_cuts_the_connections_that_it_denies_and_keeps_the_rest() {
    let network = Network::start("");
    let sandbox = network.sandbox(Some("open")).await;
    let hold = format!(
        "
os.mkfifo('/go'), os.mkfifo('/result')
hosts = ['allowed.example', 'github.com', 'disguise.example', '{PUBLIC_ADDRESS}']
streams = [socket.create_connection((host, {ECHO_PORT})) for host in hosts]
assert all(stream.recv(6) for stream in streams)
def echo(stream):
    try:
        stream.send(b'kept')
        stream.shutdown(socket.SHUT_WR)
        return stream.recv(4).decode()
    except OSError:
        return 'cut'
if os.fork() == 0:
    open('/go').read()
    open('/result', 'w').write(' '.join(map(echo, streams)))"
    );
    python(&sandbox, &hold).await;
    // They are the parent's connections, whatever the policy.
    let copy = sandbox.fork_one(&ForkOptions::default()).await.unwrap();
    assert_eq!(sh(&copy, "echo >/go; cat /result").await, "cut cut cut cut");
    let id = sandbox.id().to_string();
    stdout_of(network.daemon.cordon().args(["policy", "set", &id, "denylist"]));
    assert_eq!(sh(&sandbox, "echo >/go; cat /result").await, "kept cut cut cut");
    assert_refused(&sandbox, &format!("http://{PUBLIC_ADDRESS}"), NO_CONNECTION).await;

    let child = sandbox.fork_one(&ForkOptions::default()).await.unwrap();
    for sandbox in [&sandbox, &child] {
        assert_eq!(sandbox.info().await.unwrap().policy, "denylist");
        assert_refused(sandbox, "https://github.com", NO_SUCH_NAME).await;
        sandbox.set_policy(&PolicyChoice::Named("open".into())).await.unwrap();
        assert_reaches(sandbox, "github.com").await;
        assert_reaches(sandbox, PUBLIC_ADDRESS).await;
    }
}

#[tokio::test]
async fn the_log_shows_all_that_was_asked_and_outlives_a_snapshot() {
    let network = Network::start("");
    let sandbox = network.sandbox(None).await;
    for url in
        ["allowed.example", "allowed.example", "github.com", PUBLIC_ADDRESS, "allowed.example:81"]
    {
        curl(&sandbox, url).await;
    }
    assert_logged(&sandbox, EgressKind::Tcp, "11.0.0.2:80", "not allowed by any rule").await;
    let _snapshot = sandbox.snapshot().await.unwrap();
    curl(&sandbox, "allowed.example").await;

    let id = sandbox.id().to_string();
    let json = stdout_of(network.daemon.cordon().args(["egress", &id, "--json"]));
    let log: EgressLog = serde_json::from_str(&json).unwrap();
    assert_eq!(log.digest, Policy::resolve(&PolicyChoice::Named(log.policy)).unwrap().digest());
    let connections = log.entries.iter().filter(|entry| entry.kind == EgressKind::Tcp);
    let mut connections: Vec<_> = connections
        .map(|entry| (&*entry.host, entry.port.unwrap(), entry.outcome, entry.count))
        .collect();
    connections.sort_by_key(|&(host, port, ..)| (host, port));
    let expected = [
        (PUBLIC_ADDRESS, 80, EgressOutcome::Refused, 1),
        ("allowed.example", 80, EgressOutcome::Allowed, 3),
        ("allowed.example", 81, EgressOutcome::Failed, 1),
    ];
    assert_eq!(connections, expected);

    let table = stdout_of(network.daemon.cordon().args(["egress", &id, "--refused"]));
    assert!(table.contains("github.com is denied by the rule github.com"), "{table}");
    assert!(!table.contains("allowed.example"), "{table}");
}

#[tokio::test]
async fn the_gate_goes_through_the_hosts_proxy() {
    let network =
        Network::start(&format!("[gate]\nproxy = '{PROXY}'\nno_proxy = ['other.example']"));
    let sandbox = network.sandbox(None).await;
    // Only the proxy knows this name.
    assert_reaches(&sandbox, "remote.example").await;
    let orders = ["GET http://remote.example/", "CONNECT remote.example:443"];
    assert_eq!(network.take_visits(), orders.map(|order| [order, "remote.example"]).concat());
    assert_reaches(&sandbox, "other.example").await;
    assert_eq!(network.take_visits(), ["other.example"; 2]);

    for (arguments, reason) in [
        ("http://github.com --proxy allowed.example:80", "asks for github.com"),
        ("http://disguise.example", "pages.github.com"),
        ("http://private.example", "allow_ranges"),
    ] {
        assert_refused(&sandbox, arguments, forbidden(reason)).await;
    }
    assert_eq!(network.take_visits(), [""; 0]);

    // Look-ups that get no answer take every turn. The one that waits behind them is still judged.
    let crowd = format!(
        r"
from http.client import HTTPConnection
sites = [HTTPConnection(name) for name in ['{SILENT_NAME}'] * 16 + ['{SLOW_NAME}']]
for site in sites:
    site.request('GET', '/')
print(*(site.getresponse().status for site in sites))"
    );
    assert_eq!(python(&sandbox, &crowd).await, "200 ".repeat(16) + "403");
    assert_logged(&sandbox, EgressKind::Tcp, &format!("{SLOW_NAME}:80"), "pages.github.com").await;
    assert!(network.take_visits().iter().all(|visit| visit.contains(SILENT_NAME)));
}

#[tokio::test]
async fn other_protocols_pass_whole_with_the_server_first_and_half_closed() {
    let network = Network::start("");
    let sandbox = network.sandbox(None).await;
    let echo = format!(
        r"
for sent in [b'', b'ping', b'\0' + os.urandom(8 << 20)]:
    stream = socket.create_connection(('allowed.example', {ECHO_PORT}))
    replies = stream.makefile('rb')
    assert replies.readline() == b'ready\n'
    stream.sendall(sent)
    stream.shutdown(socket.SHUT_WR)
    print(replies.read() == sent)"
    );
    assert_eq!(python(&sandbox, &echo).await, "True\nTrue\nTrue");

    let over_tcp = "RES_OPTIONS=use-vc getent hosts other.example | cut -d' ' -f1";
    assert_eq!(sh(&sandbox, over_tcp).await, address_of(&sandbox, "other.example").await);

    // A server that is down is a reset, which curl may meet as it connects, sends or receives.
    let (status, text) = curl(&sandbox, "http://allowed.example:81").await;
    assert!([7, 55, 56].contains(&status), "{status}: {text}");
}

#[tokio::test]
async fn a_fork_keeps_its_addresses_and_answers_to_its_own_policy() {
    let network = Network::start("");
    let parent = network.sandbox(Some("open")).await;
    let github = address_of(&parent, "github.com").await;
    let remembered = format!("http://github.com --resolve github.com:80:{github}");
    for background in ["true", "sleep 600 &"] {
        sh(&parent, background).await;
        let child = parent.fork_one(&ForkOptions::default()).await.unwrap();
        assert_reaches(&child, "allowed.example").await;
        assert_eq!(curl(&child, &remembered).await, (0, "this is github.com".into()));
        assert_eq!(address_of(&child, "github.com").await, github);

        let policy = Some(PolicyChoice::Named("denylist".into()));
        let sandbox = SandboxOptions { policy, ..SandboxOptions::default() };
        let stricter = parent.fork_one(&ForkOptions { sandbox, files_only: false }).await.unwrap();
        assert_refused(&stricter, &remembered, forbidden("denied by the rule github.com")).await;
        assert_reaches(&stricter, "allowed.example").await;
    }
}
