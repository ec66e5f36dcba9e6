use std::fs;

use super::*;

fn shipped(name: &str) -> Arc<Policy> {
    Policy::resolve(&PolicyChoice::Named(name.to_owned())).unwrap()
}

fn allows(policy: &Policy, name: &str) -> bool {
    policy.decide(&name.parse().unwrap()).is_allowed()
}

/// Writes the files, and sends the first as a client would. Errors lose the directory's path.
fn load(files: &[(&str, &str)]) -> Result<Arc<Policy>, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let prefix = format!("{}/", directory.path().display());
    let choice = PolicyChoice::from_argument(&format!("{prefix}{}", files[0].0))
        .map_err(|error| error.message.replace(&prefix, ""))?;
    Ok(Policy::resolve(&serde_json::from_value(serde_json::json!(choice)).unwrap()).unwrap())
}

#[test]
fn the_denylist_refuses_every_kind_of_place_that_holds_answers() {
    let from_the_paper = "github.com www.github.com raw.githubusercontent.com codeload.github.com \
        api.github.com objects.githubusercontent.com gitlab.com www.gitlab.com \
        gitlab.alpinelinux.org gitee.com www.gitee.com raw.gitee.com bitbucket.org \
        www.bitbucket.org api.bitbucket.org codeberg.org www.codeberg.org gitcode.com \
        www.gitcode.com raw.gitcode.com coding.net e.coding.net huggingface.co www.huggingface.co \
        hf.co www.hf.co hf-mirror.com www.hf-mirror.com";
    let kin = "ghcr.io a.github.io cdn.jsdelivr.net gh-proxy.com sourcegraph.com web.archive.org \
        r.jina.ai dns.google 11-0-0-2.sslip.io 11.0.0.2 example.com:22 example.com:9418";
    let names = format!("{from_the_paper} {kin}");
    for name in names.split_whitespace() {
        assert!(!allows(&shipped("denylist"), name), "{name}");
        assert!(allows(&shipped("open"), name), "{name}");
    }
    for name in ["example.com", "notgithub.com", "github.com.example.org", "docs.python.org"] {
        assert!(allows(&shipped("denylist"), name), "{name}");
        assert!(!allows(&shipped("offline"), name), "{name}");
        assert!(!allows(&shipped("sealed"), name), "{name}");
    }
}

#[test]
fn a_file_adds_its_rules_to_those_that_it_extends_and_includes() {
    let policy = load(&[
        ("mine.toml", "extends = 'team/base.toml'\nallow = ['github.com']\ndeny = ['A.example.']"),
        ("team/base.toml", "extends = 'DenyList'\ndeny_lists = ['list.txt']"),
        ("team/list.txt", "\u{feff}b.example\r\n\r\n# note\r\n https://c.example/x # why\r\n"),
    ])
    .unwrap();
    for name in ["github.com", "a.example", "deep.b.example", "c.example"] {
        assert!(!allows(&policy, name), "{name}");
    }
    assert!(allows(&policy, "d.example"));
}

#[test]
fn a_mistake_is_one_line_that_gives_its_file_and_line() {
    for (policy, expected) in [
        ("allow = [\n'a.example',\n'b c',\n]", "p.toml:3: \"b c\" is not a host name"),
        ("allow = ['a.example:https']", "p.toml:1: \"a.example:https\" has no valid port"),
        ("allow = ['a.example:9-1']", "p.toml:1: \"a.example:9-1\" has no valid port"),
        ("allow = ['2a00::/16']", "p.toml:1: \"2a00::/16\" cannot be allowed"),
        ("\nalow = []", "p.toml:2: unknown field `alow`"),
        ("\n\nallow = [", "p.toml:3: "),
        ("\nallow_lists = ['list.txt']", "list.txt:3: \"10.0.0.1/33\" is not a CIDR range"),
        ("\nallow_lists = ['gone.txt']", "p.toml:2: cannot read gone.txt"),
        ("allow_lists = ['/dev/zero']", "p.toml:1: cannot read /dev/zero: it is larger than"),
        ("allow_lists = ['/dev/null']", "p.toml:1: cannot read /dev/null: it is empty"),
        ("extends = 'deny'", "p.toml:1: there is no policy \"deny\"; give denylist, offline"),
        ("\nextends = 'p.toml'", "p.toml:2: `extends` goes over 16 files deep"),
        ("deny = ['a.example']", "p.toml:1: the policy denies names but allows none"),
    ] {
        let error =
            load(&[("p.toml", policy), ("list.txt", "a.example\n\n10.0.0.1/33")]).unwrap_err();
        assert!(error.starts_with(expected) && !error.contains('\n'), "{error}");
    }
}

#[test]
fn an_unknown_policy_is_answered_with_the_known_ones() {
    let from_client = PolicyChoice::from_argument("ofline").unwrap_err();
    let from_daemon = Policy::resolve(&PolicyChoice::Named("ofline".into())).unwrap_err();
    for error in [from_client, from_daemon] {
        assert!(error.message.contains("denylist, offline, open"), "{error}");
    }
}

fn inline(allow: &str, deny: &str) -> Arc<Policy> {
    let [allow, deny] =
        [allow, deny].map(|rules| rules.split_whitespace().map(From::from).collect());
    Policy::resolve(&PolicyChoice::Inline(InlinePolicy { allow, deny, ..InlinePolicy::default() }))
        .unwrap()
}

#[test]
fn every_spelling_of_a_rule_is_the_same_rule() {
    for (spelling, rule) in [
        ("Bücher.Example.", "xn--bcher-kva.example"),
        ("bu\u{308}cher。example", "xn--bcher-kva.example"),
        ("https://reader:secret@BÜCHER.example:8443/a?b#c", "xn--bcher-kva.example"),
        ("git+ssh://git@bücher.example/a.git", "xn--bcher-kva.example"),
        ("git@a.example:team/a.git", "a.example"),
        ("  a.example:8080/shelf ", "a.example"),
        (".a.example", "a.example"),
        ("*.A.example.:443", "*.a.example:443"),
        ("https://*.a.example/*", "*.a.example"),
        ("*:8000-9000", "*:8000-9000"),
        ("http://10.1.2.3:81/8", "10.1.2.3"),
        ("10.1.2.3/8:22", "10.0.0.0/8:22"),
        ("::ffff:10.1.2.3", "10.1.2.3"),
        ("2A00:0::1", "2a00::1"),
        ("[2a00::1]:443", "[2a00::1]:443"),
        ("[2a00::/16]:443", "[2a00::/16]:443"),
    ] {
        for text in [spelling, rule] {
            assert_eq!(Rule::parse(text, Side::Deny).unwrap().to_string(), rule, "{text}");
        }
    }
}

#[test]
fn a_rule_that_parses_is_written_as_one_that_parses_to_itself() {
    let pieces = ["a", "1", "10.0.0.1", "::", ":", ".", "*", "*.", "/", "[", "]", "-", "@", "x://"];
    let (mut random, mut parsed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(1..7)).filter_map(|_| random.choice(pieces)).collect();
        if let Ok(rule) = Rule::parse(&text, Side::Deny) {
            assert_eq!(Rule::parse(&rule.to_string(), Side::Deny).ok(), Some(rule), "{text}");
            parsed += 1;
        }
    }
    assert!(parsed > 1000, "{parsed}");
}

#[test]
fn a_hosts_file_is_a_list_of_its_names() {
    let hosts = "127.0.0.1 localhost localhost.localdomain\nfe80::1%lo0 localhost\n\
        0.0.0.0 0.0.0.0\n0.0.0.0\ta.example  b.example # two\n::1 c.example\nd.example";
    let files = [("p.toml", "extends = 'open'\ndeny_lists = ['hosts']"), ("hosts", hosts)];
    let expected = inline("*", "a.example b.example c.example d.example");
    assert_eq!(load(&files).unwrap().digest(), expected.digest());
}

#[test]
fn a_digest_changes_with_the_rules_and_with_nothing_else() {
    let digest = inline("a.example b.example", "c.example").digest();
    assert_eq!(inline("B.example. a.example a.example", "c.example").digest(), digest);
    assert_ne!(inline("a.example b.example:80", "c.example").digest(), digest);
    assert_ne!(inline("a.example", "b.example c.example").digest(), digest);
}

#[test]
fn a_bare_address_needs_its_own_rule_wherever_a_name_is_denied() {
    for (allow, deny, is_allowed) in [
        ("*", "", true),
        ("*", "*:22 12.0.0.0/8", true),
        ("*", "a.example", false),
        ("* 11.0.0.0/24:443", "a.example", true),
        ("example", "", false),
    ] {
        let policy = inline(allow, deny);
        assert_eq!(allows(&policy, "11.0.0.2:443"), is_allowed, "{allow} less {deny}");
        assert_eq!(policy.allows_addresses(), is_allowed, "{allow} less {deny}");
    }
    assert!(!allows(&inline("11.0.0.0/8", "11.0.0.2/31"), "11.0.0.3"));
}

#[test]
fn a_task_adds_its_own_hosts_to_sealed() {
    let choice = PolicyChoice::Named("sealed".into()).allowing(&["a.example".into()]).unwrap();
    let policy = Policy::resolve(&choice).unwrap();
    for name in ["a.example", "model.cordon.internal", "npm.packages.cordon.internal"] {
        assert!(allows(&policy, name), "{name}");
    }
    assert!(!allows(&policy, "b.example"));
}

#[test]
fn decisions_match_a_scan_of_every_rule() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut some = |count, prefixes: &[&'static str], ports: &[&'static str]| -> Vec<_> {
        let one = |_| {
            let labels = (0..random.usize(1..5)).filter_map(|_| random.choice(["a", "b", "ab"]));
            let name = labels.collect::<Vec<_>>().join(".");
            (*random.choice(prefixes).unwrap(), name, *random.choice(ports).unwrap())
        };
        (0..count).map(one).collect()
    };
    let text = |(prefix, name, port): &(&str, String, &str)| format!("{prefix}{name}{port} ");
    for _ in 0..200 {
        let [allow, deny] = [6, 3].map(|count| some(count, &["", "*."], &["", ":1", ":2"]));
        let [allowing, denying] =
            [&allow, &deny].map(|rules| String::from_iter(rules.iter().map(text)));
        let policy = inline(&allowing, &denying);
        for (_, name, port) in some(30, &[""], &[":1", ":2"]) {
            let covers = |(prefix, domain, ports): &(&str, String, &str)| {
                (prefix.is_empty() && name == *domain || name.ends_with(&format!(".{domain}")))
                    && ["", port].contains(ports)
            };
            let expected = allow.iter().any(covers) && !deny.iter().any(covers);
            let asked = format!("{name}{port}");
            assert_eq!(allows(&policy, &asked), expected, "{asked}: {allowing}less {denying}");
        }
    }
}

#[test]
fn intercept_rules_cover_only_refused_names_and_change_no_decision() {
    let denylist = PolicyChoice::Named("denylist".to_owned());
    let policy =
        Policy::resolve(&denylist.with_intercept_rules(&["*".to_owned()]).unwrap()).unwrap();
    for (destination, is_intercepted) in [
        ("github.com", true),
        ("api.github.com:443", true),
        ("example.com:443", false),
        ("example.com:22", false),
        ("11.0.0.2:443", false),
    ] {
        assert_eq!(
            policy.intercepts(&destination.parse().unwrap()),
            is_intercepted,
            "{destination}"
        );
        assert_eq!(allows(&policy, destination), allows(&shipped("denylist"), destination));
    }
    assert_ne!(policy.digest(), shipped("denylist").digest());

    let offline = PolicyChoice::Named("offline".to_owned());
    let policy =
        Policy::resolve(&offline.with_intercept_rules(&["*".to_owned()]).unwrap()).unwrap();
    for name in ["sandbox-hostname", "model.cordon.internal"] {
        assert!(!policy.intercepts(&name.parse().unwrap()), "{name}");
    }
}

#[test]
fn a_policy_without_intercept_rules_is_serialized_without_the_key() {
    let choice =
        PolicyChoice::Named("sealed".to_owned()).allowing(&["example.com".to_owned()]).unwrap();
    let expected = serde_json::json!({"name": "sealed", "extends": "sealed", "allow": ["example.com"], "deny": []});
    assert_eq!(serde_json::json!(choice), expected);
}
