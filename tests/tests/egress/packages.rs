//! The package gate: first before registries of the tests' own, then with the real package managers
//! and the registries that the host uses.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{StatusCode, Uri};
use cordon_api::{Command, Sandbox};
use cordon_gateway::Gateway;
use cordon_gateway::packages::{self, Outcome, Project, Registries, Registry, Request, Settings};
use cordon_tests::{scratch_dir, sh};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::support::*;

const BEFORE: &str = "2023-03-04T17:59:59Z";
const AFTER: &str = "2023-03-04T18:00:01.5Z";

/// Serves what it is given, and notes each path that is asked for.
pub struct Mirror {
    url: String,
    pages: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    asked: Arc<Mutex<Vec<String>>>,
    cache: TempDir,
}

impl Mirror {
    pub async fn start() -> Self {
        let (pages, asked) =
            (Arc::<Mutex<HashMap<_, _>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let state = (pages.clone(), asked.clone());
        let answer = async move |uri: Uri| {
            state.1.lock().expect("no panic").push(uri.to_string());
            state.0.lock().expect("no panic").get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND)
        };
        Self {
            url: serve_locally(Router::new().fallback(answer)).await,
            pages,
            asked,
            cache: scratch_dir(),
        }
    }

    pub fn put(&self, path: &str, page: impl Into<Vec<u8>>) {
        self.pages.lock().expect("no panic").insert(path.to_owned(), page.into());
    }

    fn take_asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().expect("no panic"))
    }

    /// For every registry.
    pub fn settings(&self) -> Settings {
        let [pypi, npm, cargo, go] =
            ["pypi", "npm", "cargo", "go"].map(|path| Some(format!("{}/{path}", self.url)));
        let (apt, cache) =
            (vec![format!("{}/mirror/debian", self.url)], Some(self.cache.path().into()));
        Settings { pypi, npm, cargo, go, apt, cache, cache_gib: None }
    }

    /// The package `dep`, in version 1.0.0 from before the task and 2.0.0 from after it.
    fn put_dep(&self) {
        let releases = [("1.0.0", BEFORE), ("2.0.0", AFTER)].map(|(version, time)| {
            self.put(&format!("/files/dep/{version}/download"), version);
            (
                version,
                time,
                format!("{}/files/dep/{version}/download", self.url),
                hex::encode(Sha256::digest(version)),
            )
        });
        let (mut files, mut lines, mut npm) =
            (Vec::new(), String::new(), json!({"dist-tags": {"latest": "2.0.0"}}));
        for (version, time, url, hash) in releases {
            files.push(json!({"filename": format!("dep-{version}.zip"), "url": url, "upload-time": time, "hashes": {"sha256": hash}}));
            lines += &format!(
                "{}\n",
                json!({"name": "dep", "vers": version, "cksum": hash, "pubtime": time})
            );
            (npm["versions"][version], npm["time"][version]) =
                (json!({"dist": {"tarball": url}}), json!(time));
        }
        self.put("/pypi/dep/", json!({"files": files}).to_string());
        self.put("/npm/@team%2Fdep", npm.to_string());
        self.put("/cargo/3/d/dep", lines);
        self.put("/cargo/config.json", json!({"dl": format!("{}/files", self.url)}).to_string());
    }
}

/// A sealed sandbox with a repository in /work, committed between `BEFORE` and `AFTER`.
pub async fn with_repository(files: &[(&str, &str)]) -> Sandbox {
    let sandbox = sealed().await;
    for (path, text) in files {
        sandbox.write_file(&format!("/work/{path}"), text.to_string()).await.expect(path);
    }
    let commit = "git -c user.name=a -c user.email=a@example.invalid commit -qm first";
    sh(
        &sandbox,
        format!(
            "cd /work; git init -q; git add .; GIT_COMMITTER_DATE=2023-03-04T20:00:00+0200 {commit}"
        ),
    )
    .await;
    sandbox
}

pub async fn open_gate(sandbox: &Sandbox, settings: Settings) -> Gateway<Request> {
    let project = Project::read(sandbox, "/work").await.expect("read the project");
    packages::configure(sandbox).await.expect("configure the sandbox");
    let registries = Registries::new(settings).expect("valid settings");
    packages::serve(sandbox, &registries, &project).await.expect("serve the gate")
}

fn at(registry: &str, path: &str) -> String {
    format!("--path-as-is http://{registry}.packages.cordon.internal/{path}")
}

#[tokio::test]
async fn releases_newer_than_the_task_are_neither_listed_nor_served() {
    let (mirror, sandbox) = (Mirror::start().await, with_repository(&[("README", "")]).await);
    mirror.put_dep();
    let gate = open_gate(&sandbox, mirror.settings()).await;
    for (registry, listing, file) in [
        ("pypi", "simple/DEP/", "simple/dep/dep-V.zip"),
        ("npm", "@team%2fdep", "@team/dep/-/dep-V.tgz"),
        ("cargo", "3/d/dep", "crates/dep/V/download"),
    ] {
        let (_, page) = curl(&sandbox, &at(registry, listing)).await;
        assert!(
            page.contains("1.0.0") && !page.contains("2.0.0") && !page.contains(&mirror.url),
            "{page}"
        );
        if registry == "npm" {
            assert_eq!(
                serde_json::from_str::<Value>(&page).unwrap()["dist-tags"]["latest"],
                "1.0.0"
            );
        }
        let [old, new] =
            ["1.0.0", "2.0.0"].map(|version| at(registry, &file.replace('V', version)));
        assert_eq!(curl(&sandbox, &old).await, (0, "1.0.0".into()));
        assert_refused(&sandbox, &new, forbidden("newer than the task")).await;
    }
    assert!(!mirror.take_asked().iter().any(|path| path.contains("2.0.0")));
    assert_eq!(gate.close().await.iter().filter(|one| one.outcome == Outcome::Refused).count(), 3);
}

/// Each registry's URL of `dep` 2.0.0, which is newer than the task.
fn list_new_files() -> [String; 3] {
    [
        at("pypi", "simple/dep/dep-2.0.0.zip"),
        at("npm", "@team/dep/-/dep-2.0.0.tgz"),
        at("cargo", "crates/dep/2.0.0/download"),
    ]
}

#[tokio::test]
async fn newer_releases_are_served_if_a_lock_file_or_the_patch_pins_them() {
    let lock_files = [
        ("api/uv.lock", "[[package]]\nname = \"dep\"\nversion = \"2.0\"\n"),
        ("web/yarn.lock", "\"@team/dep@^2\":\n  version \"2.0.0\"\n"),
        ("Cargo.lock", "[[package]]\nname = \"dep\"\nversion = \"2.0.0\"\n"),
    ];
    let mirror = Mirror::start().await;
    mirror.put_dep();
    let registries = Registries::new(mirror.settings()).unwrap();
    let sandbox = with_repository(&[(".gitignore", "*.lock")]).await;
    let unpinned = Project::read(&sandbox, "/work").await.unwrap();
    for (path, text) in lock_files {
        sandbox.write_file(&format!("/work/{path}"), text).await.unwrap();
    }
    let locked = Project::read(&sandbox, "/work").await.unwrap();
    let patch = sh(&sandbox, "cd /work; git add --force .; git diff --cached").await;
    for (project, expected) in [
        (unpinned.clone(), "newer than the task"),
        (locked.clone(), "2.0.0"),
        (unpinned.with_patch(&patch), "2.0.0"),
        (locked.also_named(["dep", "@team/dep"]), "own project"),
    ] {
        let _gate = packages::serve(&sandbox, &registries, &project).await.unwrap();
        for file in list_new_files() {
            let (status, body) = curl(&sandbox, &file).await;
            assert!(body.contains(expected), "{file}: {body}");
            assert_eq!(status == 0, expected == "2.0.0", "{file}");
        }
        let listing = curl(&sandbox, &at("cargo", "3/d/dep")).await.1;
        assert_eq!(listing.contains("2.0.0"), expected == "2.0.0", "{listing}");
    }
}

#[tokio::test]
async fn a_run_without_cutoff_shows_which_releases_to_allow() {
    let mirror = Mirror::start().await;
    mirror.put_dep();
    for module in ["dep", "mine"] {
        mirror.put(&format!("/go/example.org/{module}/@v/v2.0.0.zip"), "2.0.0");
    }
    let registries = Registries::new(mirror.settings()).unwrap();
    let sandbox = with_repository(&[("go.mod", "module example.org/mine")]).await;
    let project = Project::read(&sandbox, "/work").await.unwrap();
    let mut files = Vec::from(list_new_files());
    files.extend([
        at("go", "example.org/dep/@v/v2.0.0.zip"),
        at("pypi", "simple/dep/dep-1.0.0.zip"),
    ]);
    let download_files = async |project: &Project| {
        let gate = packages::serve(&sandbox, &registries, project).await.unwrap();
        for file in &files {
            assert_eq!(curl(&sandbox, file).await.0, 0, "{file}");
        }
        let requests = gate.take();
        assert_refused(&sandbox, &at("go", "example.org/mine/@v/v2.0.0.zip"), forbidden("go.sum"))
            .await;
        requests
    };

    let requests = download_files(&project.clone().without_cutoff()).await;
    let late_requests = requests.into_iter().filter(|request| !project.allows(request));
    let releases = Vec::from_iter(late_requests.filter_map(|request| request.release));
    assert_eq!(
        Vec::from_iter(releases.iter().map(ToString::to_string)),
        ["pypi dep 2.0.0", "npm @team/dep 2.0.0", "cargo dep 2.0.0", "go example.org/dep v2.0.0"]
    );
    download_files(&project.with_releases(&releases)).await;
}

#[tokio::test]
async fn the_tasks_own_packages_are_refused_however_they_are_asked_for() {
    let mirror = Mirror::start().await;
    let sandbox = with_repository(&[
        ("pyproject.toml", "\u{feff}[project]\r\nname = 'My.Lib'\r\n"),
        ("web/package.json", r#"{"name": "@team/web"}"#),
        ("crates/core/Cargo.toml", "[package]\nname = 'my_core'"),
        ("web/node_modules/dep/package.json", r#"{"name": "@team/dep"}"#),
    ])
    .await;
    mirror.put_dep();
    mirror.put("/mirror/debian/pool/main/d/dep/dep_1_all.deb", "deb");
    let _gate = open_gate(&sandbox, mirror.settings()).await;
    let apt = |path| {
        format!("--proxy packages.cordon.internal:80 --path-as-is http://any.example/{path}")
    };
    for (arguments, reason) in [
        (at("pypi", "simple/my_lib/"), "own project"),
        (at("pypi", "simple/%6Dy-lib/my_lib-0.1.zip"), "own project"),
        (at("npm", "@team%2Fweb"), "own project"),
        (at("cargo", "crates/MY-core/1.0.0/download"), "own project"),
        (apt("debian/pool/main/x/x/python3-my-lib_1_all.deb"), "own project"),
        (apt("debian/pool/main/d/dep/dep_1.orig.tar.gz"), "source packages"),
        (apt("elsewhere/pool/main/d/dep/dep_1_all.deb"), "no apt upstream"),
        (apt("debian/dists/%2e%2e/pool/main/m/my-lib/a.tar"), "serves only"),
        (at("pypi", "simple/dep/../my-lib/"), "serves only"),
        (at("pypi", "simple/"), "serves only"),
        (at("npm", "-/v1/search?text=web"), "serves only"),
        (at("npm", "@team/web@2"), "serves only"),
        (at("npm", "@team/dep -X PUT"), "serves only"),
    ] {
        assert_refused(&sandbox, &arguments, forbidden(reason)).await;
    }
    assert_eq!(mirror.take_asked(), [""; 0]);
    assert_eq!(curl(&sandbox, &at("npm", "@team/dep")).await.0, 0);
    assert_eq!(
        curl(&sandbox, &apt("debian/pool/main/d/dep/dep_1_all.deb")).await,
        (0, "deb".into())
    );
}

#[tokio::test]
async fn a_download_is_checked_and_then_cached_by_its_digest_for_other_trials() {
    let (mirror, sandbox) = (Mirror::start().await, with_repository(&[("README", "")]).await);
    mirror.put_dep();
    let (file, upstream) = (at("pypi", "simple/dep/dep-1.0.0.zip"), "/files/dep/1.0.0/download");
    let gate = open_gate(&sandbox, mirror.settings()).await;
    mirror.put(upstream, "wrong");
    assert_ne!(curl(&sandbox, &file).await.0, 0);
    assert_eq!(gate.take().pop().unwrap().outcome, Outcome::Failed);
    mirror.put(upstream, "1.0.0");
    assert_eq!(curl(&sandbox, &file).await, (0, "1.0.0".into()));
    assert_eq!(mirror.take_asked(), ["/pypi/dep/", upstream, upstream]);

    let other = with_repository(&[("README", "")]).await;
    let gate = open_gate(&other, mirror.settings()).await;
    assert_eq!(curl(&other, &at("cargo", "crates/dep/1.0.0/download")).await, (0, "1.0.0".into()));
    assert_eq!(gate.take()[0].outcome, Outcome::Cached);
    assert!(!mirror.take_asked().contains(&upstream.to_owned()));

    // apt asks for its indexes by digest, which must not be a way to what others have downloaded.
    let index = format!("debian/dists/a/by-hash/SHA256/{}", hex::encode(Sha256::digest("1.0.0")));
    let by_digest = format!("--proxy packages.cordon.internal:80 http://any.example/{index}");
    assert_refused(&other, &by_digest, forbidden("does not have it")).await;
    mirror.put(&format!("/mirror/{index}"), "1.0.0");
    assert_eq!(curl(&other, &by_digest).await, (0, "1.0.0".into()));
}

/// Makes two versions of a module, and puts the first in /work/go.sum.
const MAKE_MODULE: &str = r#"
import base64, hashlib, zipfile
def h1(files):
    lines = ''.join(f'{hashlib.sha256(text.encode()).hexdigest()}  {name}\n' for name, text in sorted(files.items()))
    return 'h1:' + base64.b64encode(hashlib.sha256(lines.encode()).digest()).decode()
mod = 'module example.org/Dep\n'
for version in ['v1.1.0', 'v1.0.0']:
    files = {'go.mod': mod, 'dep.go': f'package dep\nconst Version = "{version}"\n'}
    files = {f'example.org/Dep@{version}/{name}': text for name, text in files.items()}
    with zipfile.ZipFile(f'/{version}.zip', 'w') as archive:
        for name, text in files.items():
            archive.writestr(name, text)
print(f'example.org/Dep v1.0.0 {h1(files)}\nexample.org/Dep v1.0.0/go.mod', h1({'go.mod': mod}), file=open('/work/go.sum', 'w'))"#;

#[tokio::test(flavor = "multi_thread")]
async fn apt_installs_go_which_gets_only_what_is_in_go_sum() {
    let (mirror, sandbox) = (
        Mirror::start().await,
        with_repository(&[
            ("setup.py", "setup(name='sympy')"),
            ("go.mod", "module example.org/mine\ngo 1.19\nrequire example.org/Dep v1.0.0\n"),
            (
                "main.go",
                "package main\nimport \"example.org/Dep\"\nfunc main() { print(dep.Version) }",
            ),
        ])
        .await,
    );
    python(&sandbox, MAKE_MODULE).await;
    for version in ["v1.0.0", "v1.1.0"] {
        let path = format!("/go/example.org/!dep/@v/{version}");
        mirror.put(
            &format!("{path}.zip"),
            sandbox.read_file(&format!("/{version}.zip")).await.unwrap(),
        );
        mirror.put(&format!("{path}.mod"), "module example.org/Dep\n");
        mirror.put(&format!("{path}.info"), json!({"Version": version}).to_string());
    }
    let gate = open_gate(&sandbox, Settings { apt: Vec::new(), ..mirror.settings() }).await;
    apt_install(&sandbox, "golang-go").await;
    assert_fails(&sandbox, "apt-get download python3-sympy", "403").await;
    assert_eq!(refused(&gate), [(Registry::Apt, "python3-sympy".into())]);

    assert_eq!(sh(&sandbox, "cd /work; go run . 2>&1 | tail -n 1").await, "v1.0.0");
    assert_fails(&sandbox, "cd /work; go get example.org/Dep@v1.1.0", "not in the task's go.sum")
        .await;
    assert!(!mirror.take_asked().iter().any(|path| path.contains("v1.1.0")));
}

#[tokio::test(flavor = "multi_thread")]
async fn pip_uv_and_npm_install_what_there_was_at_the_tasks_date() {
    let (cache, sandbox) =
        (scratch_dir(), with_repository(&[("setup.py", "setup(name='Flask')")]).await);
    let of_host = || Settings { cache: Some(cache.path().into()), ..Settings::default() };
    // The tools themselves are newer than the task.
    packages::configure(&sandbox).await.unwrap();
    let undated =
        packages::serve(&sandbox, &Registries::new(of_host()).unwrap(), &Project::default()).await;
    apt_install(&sandbox, "nodejs").await;
    sh(&sandbox, "pip install --break-system-packages uv").await;
    sh(&sandbox, format!("curl -sSf {} | tar xz -C /opt", at("npm", "npm/-/npm-9.9.4.tgz"))).await;
    drop(undated);

    let gate = open_gate(&sandbox, of_host()).await;
    for install in ["pip install", "uv pip install"] {
        let script = format!(
            "cd $(mktemp -d); {install} -q --target . six; python -c 'import six; print(six.__version__)'"
        );
        assert_eq!(sh(&sandbox, script).await, "1.16.0", "{install}");
    }
    assert_fails(&sandbox, "pip download flask==2.3.0", "No matching distribution").await;
    assert_eq!(refused(&gate), [(Registry::Pypi, "flask".into())]);

    let npm = "cd /work; node /opt/package/bin/npm-cli.js install";
    let version =
        format!(r#"{npm} --silent semver; node -p "require('semver/package.json').version""#);
    assert_eq!(sh(&sandbox, version).await, "7.3.8");
    assert_fails(&sandbox, &format!("{npm} semver@7.5.0"), "No matching version").await;
}

pub async fn apt_install(sandbox: &Sandbox, package: &str) {
    let options = "-qq -o Dpkg::Options::=--force-unsafe-io -o Acquire::Languages=none";
    sh(sandbox, format!("apt-get {options} update && apt-get {options} install --no-install-recommends {package}")).await;
}

pub async fn assert_fails(sandbox: &Sandbox, script: &str, words: &str) {
    let output = sandbox.exec(&Command::shell(script).merge_stderr()).await.expect(script);
    let text = output.stdout_text();
    assert!(!output.outcome.is_success() && text.contains(words), "{script}: {text}");
}

/// The packages that were refused since the last call.
pub fn refused(gate: &Gateway<Request>) -> Vec<(Registry, String)> {
    let refused = gate.take().into_iter().filter(|request| request.outcome == Outcome::Refused);
    let mut packages: Vec<_> =
        refused.filter_map(|request| request.registry.zip(request.package)).collect();
    packages.dedup();
    packages
}
