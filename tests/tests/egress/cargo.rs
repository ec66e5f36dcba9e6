//! The package gate with the real cargo, and the registry that the host uses.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use cordon_api::Sandbox;
use cordon_gateway::packages::{Outcome, Registry, Settings};
use cordon_tests::{scratch_dir, sh, stdout_of};

use crate::packages::{Mirror, assert_fails, open_gate, refused, with_repository};

const MANIFEST: &str = "[package]\nname = 'ryu'\nedition = '2021'\n[dependencies]\nitoa = '1'\n";
/// The last release of `itoa` before the task's date.
const ITOA_AT_TASK_DATE: &str = "itoa-1.0.6.crate";

fn query_rustc(property: &str) -> PathBuf {
    stdout_of(process::Command::new("rustc").args(["--print", property])).into()
}

/// The distribution's cargo may be too old for a sparse index, so the sandbox gets the host's.
async fn create_rust_sandbox() -> Sandbox {
    let files =
        [("Cargo.toml", MANIFEST), ("src/lib.rs", ""), (".gitignore", "target\nCargo.lock\n")];
    let sandbox = with_repository(&files).await;
    let sysroot = query_rustc("sysroot");
    let libraries = sysroot.join("lib").read_dir().expect("list the toolchain").flatten();
    for library in libraries.map(|entry| entry.path()).filter(|path| path.is_file()) {
        sandbox.copy_in(&library, "/usr/local/lib").await.expect("copy a library");
    }
    for program in ["bin/cargo", "bin/rustc"] {
        sandbox.copy_in(&sysroot.join(program), "/usr/local/bin").await.expect(program);
    }
    sandbox
}

async fn copy_standard_library(sandbox: &Sandbox) {
    let source = query_rustc("target-libdir");
    let relative_path = source.strip_prefix(query_rustc("sysroot")).expect("a path in the sysroot");
    let parent = Path::new("/usr/local").join(relative_path).with_file_name("");
    sh(sandbox, format!("mkdir -p {}", parent.display())).await;
    sandbox.copy_in(&source, &parent.to_string_lossy()).await.expect("copy the standard library");
}

/// Copies what the host's cargo has cached of `itoa`, on which this workspace depends, and returns
/// the version.
async fn copy_cached_itoa(sandbox: &Sandbox) -> String {
    let lock =
        fs::read_to_string(cordon_tests::repository().join("Cargo.lock")).expect("read the lock");
    let version =
        lock.split("name = \"itoa\"\nversion = \"").nth(1).and_then(|rest| rest.split('"').next());
    let version = version.expect("the workspace depends on itoa");
    let default_home = || env::home_dir().expect("a home directory").join(".cargo");
    let registry =
        env::var_os("CARGO_HOME").map_or_else(default_home, PathBuf::from).join("registry");
    let patterns =
        format!("index/*/config.json index/*/.cache/it/oa/itoa cache/*/itoa-{version}.crate");
    let mut list = process::Command::new("sh");
    for path in
        stdout_of(list.args(["-c", &format!("ls {patterns}")]).current_dir(&registry)).lines()
    {
        let content = fs::read(registry.join(path)).expect(path);
        sandbox.write_file(&format!("/root/.cargo/registry/{path}"), content).await.expect(path);
    }
    // The public registry sends an ETag with each listing, but the host's mirror may not.
    sh(sandbox, r#"sed -i '1s/Unknown/etag: "1"/' ~/.cargo/registry/index/*/.cache/it/oa/itoa"#)
        .await;
    version.to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn cargo_fetches_what_there_was_at_the_tasks_date() {
    let cache = scratch_dir();
    let sandbox = create_rust_sandbox().await;
    let settings = Settings { cache: Some(cache.path().into()), ..Settings::default() };
    let gate = open_gate(&sandbox, settings).await;
    let script = "cd /work; cargo fetch -q; ls ~/.cargo/registry/cache/*";
    assert_eq!(sh(&sandbox, script).await, ITOA_AT_TASK_DATE);
    let script =
        "cd /work; echo 'r = { package = \"ryu\", version = \"1\" }' >>Cargo.toml; cargo fetch";
    assert_fails(&sandbox, script, "own project").await;
    assert_eq!(refused(&gate), [(Registry::Cargo, "ryu".into())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_image_built_after_its_task_keeps_its_crates_and_their_builds() {
    let sandbox = create_rust_sandbox().await;
    copy_standard_library(&sandbox).await;
    let version = copy_cached_itoa(&sandbox).await;
    assert_ne!(format!("itoa-{version}.crate"), ITOA_AT_TASK_DATE);
    sh(&sandbox, "cd /work; cargo build --offline").await;
    let assert_itoa_is_fresh = async |script: &str| {
        let output = sh(&sandbox, format!("cd /work; {script} --verbose 2>&1")).await;
        assert!(output.contains(&format!("Fresh itoa v{version}")), "{script}: {output}");
        assert!(!output.contains("Downloaded itoa"), "{script}: {output}");
    };

    let broken_mirror = Mirror::start().await;
    broken_mirror.put("/cargo/config.json", "{}");
    let gate = open_gate(&sandbox, broken_mirror.settings()).await;
    assert_itoa_is_fresh("cargo build --offline").await;
    assert_itoa_is_fresh("cargo build").await;
    assert_eq!(gate.take().len(), 0);
    assert_itoa_is_fresh("rm Cargo.lock; cargo build").await;
    assert_eq!(sh(&sandbox, "cd /work; git status --porcelain").await, "");

    let cache = scratch_dir();
    let settings = Settings { cache: Some(cache.path().into()), ..Settings::default() };
    let gate = open_gate(&sandbox, settings).await;
    assert_itoa_is_fresh("echo \"either = '1'\" >>Cargo.toml; cargo build").await;
    let script =
        "cd /work; rm -r ~/.cargo/registry/cache/*/*; cargo fetch -q; ls ~/.cargo/registry/cache/*";
    assert_eq!(sh(&sandbox, script).await, format!("either-1.8.1.crate\nitoa-{version}.crate"));
    assert!(gate.take().iter().all(|request| request.outcome != Outcome::Refused));

    assert_fails(&sandbox, "cd /work; cargo update itoa --precise 1.0.7", "no matching package")
        .await;
    sh(&sandbox, "cd /work; cargo update itoa --precise 1.0.6").await;
    let script =
        "cd /work; echo 'r = { package = \"ryu\", version = \"1\" }' >>Cargo.toml; cargo fetch";
    assert_fails(&sandbox, script, "own project").await;
}
