//! Programs in a sandbox trust the download proxy's CA, and keep the image's own roots.

use cordon_gateway::downloads::Access;
use cordon_gateway::packages::{self, Project, Registries, Settings};
use cordon_tests::network::ZOO;
use cordon_tests::{BASE, scratch_dir, sh};

use crate::downloads::ProxyFixture;

const URL: &str = "https://github.com/file";
const GO_CLIENT: &str = r#"package main
import ("io"; "net/http"; "os")
func main() {
    response, err := http.Get(os.Args[1])
    if err != nil { panic(err) }
    io.Copy(os.Stdout, response.Body)
}"#;
const JAVA_CLIENT: &str =
    "class Get { public static void main(String[] arguments) throws Exception {
    new java.net.URL(arguments[0]).openStream().transferTo(System.out);
} }";
const PYTHON_CLIENT: &str = "import ssl, sys, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen(sys.argv[1], context=context).read().decode())";
const MAKE_WHEEL: &str = r#"mkdir -p /wheel/a-1.dist-info; cd /wheel; touch a-1.dist-info/RECORD
    printf 'Metadata-Version: 2.1\nName: a\nVersion: 1\n' >a-1.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >a-1.dist-info/WHEEL
    python3 -m zipfile -c /a.whl a-1.dist-info"#;

#[tokio::test(flavor = "multi_thread")]
async fn common_clients_trust_the_proxy_and_print_nothing_about_it() {
    let fixture = ProxyFixture::start("");
    fixture.network.import_zoo();
    let sandbox = fixture.create_sandbox(ZOO).await;
    let cache = scratch_dir();
    let registries =
        Registries::new(Settings { cache: Some(cache.path().into()), ..Settings::default() });
    let gate = packages::serve(&sandbox, &registries.unwrap(), &Project::default()).await.unwrap();
    let mut install =
        cordon_api::Command::shell("pip install -q --break-system-packages requests uv");
    install
        .env
        .extend(packages::ENVIRONMENT.iter().map(|&(name, value)| (name.into(), value.into())));
    assert!(sandbox.exec(&install).await.unwrap().outcome.is_success());
    drop(gate);
    for (path, text) in
        [("/get.go", GO_CLIENT), ("/Get.java", JAVA_CLIENT), ("/get.py", PYTHON_CLIENT)]
    {
        sandbox.write_file(path, text).await.unwrap();
    }
    sh(&sandbox, MAKE_WHEEL).await;
    let wheel_url = "https://github.com/a-1-py3-none-any.whl";
    fixture
        .sites
        .add_file(&wheel_url["https://".len()..], sandbox.read_file("/a.whl").await.unwrap());
    fixture.sites.add_file("github.com/file", "content");
    let manifest = "[package]\nname = 'dep'\nversion = '1.0.0'\n[lib]\npath = 'lib.rs'\n";
    fixture
        .sites
        .add_git_repository("github.com/team/dep", &[("Cargo.toml", manifest), ("lib.rs", "")]);
    let untrusting = sandbox.fork(1).await.unwrap().remove(0);

    let proxied = fixture.attach_proxy(sandbox, "sealed", Access::Record).await;
    for client in [
        "curl -fsS",
        "wget -qO-",
        "python3 /get.py",
        "python3 -c 'import requests, sys; print(requests.get(sys.argv[1]).text)'",
        "node -e 'require(\"https\").get(process.argv[1], response => response.pipe(process.stdout))'",
        "CGO_ENABLED=0 go run /get.go",
        "java /Get.java",
    ] {
        assert_eq!(proxied.run_script(&format!("{client} {URL}")).await, "content", "{client}");
    }
    for script in [
        format!("pip download -q --disable-pip-version-check --no-index -d /tmp {wheel_url}"),
        format!("uv pip install -q --no-index --target /tmp/uv {wheel_url}"),
        "git clone -q https://github.com/team/dep /dep".to_owned(),
        "cargo new -q --vcs none /app; cd /app
        echo 'dep.git = \"https://github.com/team/dep\"' >>Cargo.toml; cargo fetch -q"
            .to_owned(),
    ] {
        assert_eq!(proxied.run_script(&script).await, "", "{script}");
    }

    let _gateway = fixture.serve_without_certificate(&untrusting).await;
    let output =
        sh(&untrusting, format!("! curl -fsS {URL} 2>&1 && ! java /Get.java {URL} 2>&1")).await;
    assert!(output.contains("certificate problem") && output.contains("PKIX"), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_layout_keeps_its_roots_and_gets_the_certificate_once() {
    let fixture = ProxyFixture::start("");
    fixture.sites.add_file("github.com/file", "content");
    fixture.sites.add_file("allowed.example/file", "direct");
    let debian_bundle = "/etc/ssl/certs/ca-certificates.crt";
    let rpm_bundle = "/etc/pki/tls/certs/ca-bundle.crt";
    let alpine_layout = format!("ln -s {debian_bundle} /etc/ssl/cert.pem");
    let rpm_layout = format!(
        "extracted=/etc/pki/ca-trust/extracted/pem; mkdir -p $extracted /etc/pki/tls/certs
        mv {debian_bundle} $extracted/tls-ca-bundle.pem; ln -s $extracted/tls-ca-bundle.pem {rpm_bundle}"
    );
    for (layout, bundle) in
        [("", debian_bundle), (&alpine_layout, debian_bundle), (&rpm_layout, rpm_bundle)]
    {
        // The only root of this sandbox is the servers' certificate.
        let sandbox = fixture.network.sandbox(None).await;
        sh(&sandbox, layout).await;
        let sandbox = fixture.attach_proxy(sandbox, "denylist", Access::Record).await.sandbox;
        let proxied = fixture.attach_proxy(sandbox, "denylist", Access::Record).await;
        assert_eq!(proxied.environment["SSL_CERT_FILE"], bundle);
        let script =
            format!("curl -fsS {URL} https://allowed.example/file; grep -c BEGIN {bundle}");
        assert_eq!(proxied.run_script(&script).await, "contentdirect2", "{layout}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_certificate_survives_a_later_installation_of_ca_certificates() {
    let fixture = ProxyFixture::start("");
    fixture.sites.add_file("github.com/file", "content");
    let sandbox = fixture.create_sandbox(BASE).await;
    sh(&sandbox, "dpkg --purge --force-depends ca-certificates; rm -rf /etc/ssl/certs").await;
    let proxied = fixture.attach_proxy(sandbox, "sealed", Access::Record).await;
    let script = format!("curl -fsS {URL}; test $(grep -c BEGIN $SSL_CERT_FILE) -gt 1");
    assert_eq!(proxied.run_script(&script).await, "content");

    let cache = scratch_dir();
    let registries =
        Registries::new(Settings { cache: Some(cache.path().into()), ..Settings::default() });
    packages::configure(&proxied.sandbox).await.unwrap();
    let _gate =
        packages::serve(&proxied.sandbox, &registries.unwrap(), &Project::default()).await.unwrap();
    crate::packages::apt_install(&proxied.sandbox, "ca-certificates").await;
    assert_eq!(proxied.run_script(&format!("env -i {script}")).await, "content");
}
