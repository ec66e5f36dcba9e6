//! Registries that want a password or a token, and one with a private CA.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use cordon_tests::registry::Registry;
use cordon_tests::{cordon, stdout_of};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::formats::with;
use crate::front::{Front, Treatment};
use crate::pull::{fresh_layer, push};
use crate::support::*;

type Signed = rcgen::CertifiedKey<rcgen::KeyPair>;

const LOGIN: &str = "ada:open sesame";
/// The same, hashed with bcrypt.
const HTPASSWD: &str = "ada:$2b$04$OahvwVGUPr6JgZucZbKk0.pvYZVu6mq3js/KTcx5i30JEZZIadz3q\n";
const HELPER: &str = r#"#!/bin/sh
[ "$1 $(cat)" = "get $EXPECTED" ] && echo '{"Username": "ada", "Secret": "open sesame"}'
"#;

/// A user's home, with a credential helper called `test`.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = folder_of(&[("docker-credential-test", HELPER), (".docker/config.json", "{}")]);
        let helper = home.path().join("docker-credential-test");
        fs::set_permissions(helper, fs::Permissions::from_mode(0o755)).expect("allow the helper");
        Self(home)
    }

    fn write(&self, name: &str, content: impl ToString) -> String {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().expect(name)).expect(name);
        fs::write(&path, content.to_string()).expect(name);
        path.display().to_string()
    }

    fn pull(&self, docker_config: Value, host: &str, repository: &str) -> Command {
        self.write(".docker/config.json", docker_config);
        let mut command = cordon();
        for variable in
            ["DOCKER_AUTH_CONFIG", "DOCKER_CONFIG", "XDG_CONFIG_HOME", "CORDON_IMAGE_SETTINGS"]
        {
            command.env_remove(variable);
        }
        command.env("HOME", self.0.path()).env("EXPECTED", host);
        command.env("PATH", format!("{}:/usr/bin:/bin", self.0.path().display()));
        command.args(["image", "pull", &format!("{host}/{repository}")]);
        command
    }
}

fn logged_in(host: &str, login: &str) -> Value {
    json!({"auths": {host: {"auth": BASE64_STANDARD.encode(login)}}})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_registry_takes_its_ca_and_dockers_credentials() {
    let (open, home) = (Registry::start(), Home::new());
    let (layer, content, _) = fresh_layer(100);
    push(&open, "private", &[layer], &[]);
    let signed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let tls = json!({
        "certificate": home.write(".config/cordon/ca.pem", signed.cert.pem()),
        "key": home.write("key.pem", signed.signing_key.serialize_pem()),
    });
    let auth = json!({"htpasswd": {"realm": "test", "path": home.write("htpasswd", HTPASSWD)}});
    let registry = open.twin(json!({"http": {"tls": tls}, "auth": auth}));
    let host = registry.address.as_str();
    let pull = |config| home.pull(config, host, "private");

    assert_contains(
        &complaint_of(&mut pull(logged_in(host, LOGIN))),
        "name its `ca` in images.toml",
    );
    // As an editor on Windows saves it.
    home.write(
        ".config/cordon/images.toml",
        format!("\u{feff}[registries.\"{host}\"]\r\nca = 'ca.pem'\r\n"),
    );
    assert_contains(
        &complaint_of(&mut pull(logged_in("other.example", LOGIN))),
        &format!("log in to {host}"),
    );
    let said = complaint_of(&mut pull(logged_in(host, "ada:wrong-password")));
    assert!(said.contains("your credentials") && !said.contains("wrong-password"), "{said}");
    for config in [
        logged_in(host, LOGIN),
        json!({"credHelpers": {host: "test"}}),
        json!({"auths": {host: {}}, "credsStore": "test"}),
        with(&logged_in(host, "ada:stale"), "credsStore", json!("test")),
    ] {
        stdout_of(&mut pull(config));
    }
    let given = logged_in(host, LOGIN).to_string();
    stdout_of(pull(logged_in(host, "ada:stale")).env("DOCKER_AUTH_CONFIG", given));
    assert_contains(&complaint_of(&mut pull(logged_in(host, ":"))), "log in to");
    assert_eq!(read(&format!("{host}/private"), "/file").await, content);
}

/// A token that lets its bearer pull `repository`.
fn token(signed: &Signed, repository: &str) -> Json<Value> {
    let header =
        json!({"typ": "JWT", "alg": "ES384", "x5c": [BASE64_STANDARD.encode(signed.cert.der())]});
    let access = json!([{"type": "repository", "name": repository, "actions": ["pull"]}]);
    let claims = json!({"iss": "test", "aud": "registry", "exp": u32::MAX, "jti": noise(8), "access": access});
    let text =
        [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(
        &ECDSA_P384_SHA384_FIXED_SIGNING,
        &signed.signing_key.serialize_der(),
        &random,
    );
    let signature = key.expect("a P-384 key").sign(&random, text.as_bytes()).expect("sign");
    Json(json!({"token": format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))}))
}

/// Anyone may pull `public`. The rest takes the password, or the identity token.
async fn serve_tokens(signed: Signed) -> String {
    type Fields = Query<HashMap<String, String>>;
    let get = async |State(signed): State<Arc<Signed>>,
                     Query(fields): Fields,
                     headers: HeaderMap| {
        // Of several scopes, this is the last.
        let wanted = fields["scope"].split(':').nth(1).unwrap_or_default();
        let login = format!("Basic {}", BASE64_STANDARD.encode(LOGIN));
        let is_known = headers.get("authorization").is_some_and(|given| *given == login);
        token(&signed, if is_known && fields["service"] == "registry" { wanted } else { "public" })
    };
    let post = async |State(signed): State<Arc<Signed>>, form: String| {
        let is_known = form.contains("grant_type=refresh_token&refresh_token=identity");
        is_known.then(|| token(&signed, "private")).ok_or(StatusCode::UNAUTHORIZED)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("listen");
    let realm = format!("http://{}/token", listener.local_addr().expect("a bound socket"));
    let router =
        Router::new().route("/token", routing::get(get).post(post)).with_state(Arc::new(signed));
    tokio::spawn(async { axum::serve(listener, router).await });
    realm
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn tokens_are_fetched_renewed_and_shown_only_to_the_registry() {
    let (open, home) = (Registry::start(), Home::new());
    let (layer, content, blob) = fresh_layer(100);
    push(&open, "private", &[layer], &[]);
    push(&open, "public", &[fresh_layer(100).0], &[]);
    let signed = rcgen::generate_simple_self_signed(["tokens.example".to_owned()]).unwrap();
    let bundle = home.write("tokens.pem", signed.cert.pem());
    let realm = serve_tokens(signed).await;
    let auth = json!({"token": {"realm": realm, "service": "registry", "issuer": "test", "rootcertbundle": bundle}});
    let (registry, storage) = (open.twin(json!({"http": {}, "auth": auth})), Front::passing(&open));
    let elsewhere = format!(
        "307 Temporary Redirect\r\nlocation: http://{}/v2/private/blobs/{blob}",
        storage.address
    );
    let expired = format!(
        "401 Unauthorized\r\nwww-authenticate: Bearer realm=\"{realm}\",service=\"registry\",\
        scope=\"repository:other:pull repository:private:pull\""
    );
    let front =
        Front::start(&registry, move |head, earlier| match head.contains(&blob.to_string()) {
            true => {
                Treatment::Answer(if earlier == 0 { expired.clone() } else { elsewhere.clone() })
            }
            false => Treatment::Pass,
        });
    let host = front.address.as_str();

    stdout_of(&mut home.pull(json!({}), host, "public"));
    assert_contains(&complaint_of(&mut home.pull(json!({}), host, "private")), "log in to");
    for config in [logged_in(host, LOGIN), json!({"auths": {host: {"identitytoken": "identity"}}})]
    {
        stdout_of(&mut home.pull(config, host, "private"));
    }
    assert_eq!(read(&format!("{host}/private"), "/file").await, content);
    let [refused, renewed] = &front.requests(blob)[..] else { panic!("not two requests") };
    assert!(refused != renewed && renewed.contains("authorization: Bearer "));
    assert_eq!((storage.requests(blob).len(), storage.requests("authorization").len()), (1, 0));
}
