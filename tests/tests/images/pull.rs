//! Pulls from a real registry, over good connections and bad.

use std::assert_matches;
use std::fs;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cordon_api::{Digest, ErrorKind};
use cordon_image::{Event, Images, RegistrySettings, Settings};
use cordon_tests::registry::Registry;
use cordon_tests::{Daemon, client, cordon, stdout_of};
use futures::future::try_join_all;
use serde_json::json;

use crate::formats::*;
use crate::front::{Front, Treatment};
use crate::support::*;

/// Pushes an image of `layers`, and returns its name.
pub fn push(registry: &Registry, name: &str, layers: &[Layer], options: &[&str]) -> String {
    let layout = Layout::new();
    let source =
        layout.list(&[("pushed", &layout.image(layers, json!({"Env": ["FROM=registry"]})))]);
    registry.push(&format!("oci:{}:pushed", source.display()), name, options)
}

/// A layer that no other test has, with the content of its `/file` and its blob's digest.
pub fn fresh_layer(length: usize) -> (Layer, String, Digest) {
    let content = noise(length);
    let layer = layer(&[&format!("file={content}")], gzip);
    let blob = digest_of(&layer.1);
    (layer, content, blob)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_format_of_manifest_and_compression_arrives() {
    let registry = Registry::start();
    for (tag, options) in [
        ("oci", &[][..]),
        ("docker", &["--format=v2s2"]),
        ("zstd", &["--dest-compress-format=zstd"]),
        ("chunked", &["--dest-compress-format=zstd:chunked"]),
    ] {
        let content = noise(1000);
        let layers = [
            layer(&[&format!("lower={content}"), "gone="], plain),
            layer(&[".wh.gone=", &format!("upper={content}")], plain),
        ];
        let name = push(&registry, &format!("team/app:{tag}"), &layers, options);
        assert_eq!(stdout_of(cordon().args(["image", "pull", &name])), name);
        assert_eq!(
            [read(&name, "/lower").await, read(&name, "/upper").await],
            [&*content; 2],
            "{tag}"
        );
        assert!(start(&name).await.read_file("/gone").await.is_err());
        assert_eq!(client().image(&name).await.unwrap().config.env, ["FROM=registry"]);
    }
    let said = complaint_of(cordon().args([
        "image",
        "pull",
        &format!("{}/team/app:typo", registry.address),
    ]));
    assert_contains(&said, "404 Not Found (manifest unknown); check the name");
    assert_contains(&complaint_of(cordon().args(["image", "pull", "Upper/Case"])), "in lower case");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_gives_this_hosts_image_and_a_digest_outlasts_its_tag() {
    let (registry, layout) = (Registry::start(), Layout::new());
    let variants = ["s390x", ARCHITECTURE].map(|architecture| {
        let image = layout.image(&[layer(&[&format!("for={architecture}")], gzip)], json!({}));
        with(&image, "platform", json!({"os": "linux", "architecture": architecture}))
    });
    let source = layout.list(&[("both", &layout.blob("index.v1+json", &index(variants.into())))]);
    let options = ["--all", "--digestfile", &format!("{}/digest", source.display())];
    let name = registry.push(&format!("oci:{}:both", source.display()), "moving", &options);
    let pinned = format!("{name}:latest@{}", fs::read_to_string(source.join("digest")).unwrap());
    images().pull(&name).await.unwrap();
    assert_eq!(read(&name, "/for").await, ARCHITECTURE);

    push(&registry, "moving", &[layer(&["for=later"], gzip)], &[]);
    images().ensure(&name).await.unwrap();
    assert_eq!(read(&name, "/for").await, ARCHITECTURE);
    for (name, expected) in [(&name, "later"), (&pinned, ARCHITECTURE)] {
        images().pull(name).await.unwrap();
        assert_eq!(read(name, "/for").await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_registry_has_spoiled_makes_no_image() {
    let registry = Registry::start();
    let ((layer, content, blob), digest_file) = (fresh_layer(1000), folder_of(&[]));
    let digest_file = digest_file.path().join("digest");
    let name =
        push(&registry, "spoiled", &[layer], &["--digestfile", digest_file.to_str().unwrap()]);
    let manifest = fs::read_to_string(digest_file).unwrap();
    let name = format!("{name}@{manifest}");
    // The gzip header's time and a space after the JSON change nothing but the digests.
    type Spoil = fn(&mut Vec<u8>);
    let spoilers: [(_, Spoil); _] =
        [(blob.to_string(), |bytes| bytes[4] ^= 1), (manifest, |bytes| bytes.push(b' '))];
    for (digest, spoil) in spoilers {
        let path = registry.storage().join(format!(
            "blobs/sha256/{}/{}/data",
            &digest[7..9],
            &digest[7..]
        ));
        let sound = fs::read(&path).unwrap();
        let mut spoiled = sound.clone();
        spoil(&mut spoiled);
        fs::write(&path, spoiled).unwrap();
        assert_contains(
            &images().pull(&name).await.unwrap_err().message,
            "does not match its digest",
        );
        assert!(client().find_image(&name).await.unwrap().is_none());
        fs::write(&path, sound).unwrap();
    }
    images().pull(&name).await.unwrap();
    assert_eq!(read(&name, "/file").await, content);
}

#[tokio::test(flavor = "multi_thread")]
async fn mirrors_come_first_and_follow_dockers_names() {
    let (mirror, empty) = (Registry::start(), Registry::start());
    let ((layer, content, _), layer_of_other) = (fresh_layer(100), layer(&["file=other"], gzip));
    push(&mirror, "cache/library/mirrored:latest", &[layer], &[]);
    push(&mirror, "team/app:1", &[layer_of_other], &[]);
    let front = Front::passing(&mirror);
    let own = RegistrySettings { mirrors: vec![front.address.clone()], ..Default::default() };
    let settings = Settings {
        offline: true,
        mirrors: vec![empty.address.clone(), format!("http://{}/cache", mirror.address)],
        registries: [("registry.example".to_owned(), own)].into(),
        ..Settings::default()
    };
    for (name, other_spelling, expected) in [
        ("mirrored", "library/mirrored:latest", &*content),
        ("registry.example/team/app:1", "registry.example/team/app:1", "other"),
    ] {
        assert_contains(&images().pull(name).await.unwrap_err().message, "CORDON_OFFLINE");
        Images::with_settings(&client(), settings.clone()).pull(name).await.unwrap();
        assert_eq!(read(other_spelling, "/file").await, expected);
    }
    assert_eq!(front.requests("/manifests/1?ns=registry.example ").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pull_waits_out_a_busy_registry_and_resumes_a_broken_download() {
    let registry = Registry::start();
    let (layer, content, blob) = fresh_layer(1_000_000);
    push(&registry, "flaky", &[layer], &[]);
    let front = Front::start(&registry, move |head, earlier| {
        match (head.contains(&blob.to_string()), earlier) {
            (false, 0) if head.contains("/manifests/") => {
                Treatment::Answer("429 Too Many Requests\r\nretry-after: 2".into())
            }
            (true, 0) => Treatment::Answer("503 Service Unavailable".into()),
            (true, 1 | 2) => Treatment::Cut(200_000),
            (true, 3) => Treatment::IgnoreRange,
            _ => Treatment::Pass,
        }
    });
    let (name, progress, began) =
        (format!("{}/flaky", front.address), Arc::new(Mutex::new(Vec::new())), Instant::now());
    let noted = progress.clone();
    let images = images().watched(move |event| match event {
        Event::Received { blob: of, bytes, total_bytes } if of == blob => {
            noted.lock().unwrap().push((bytes, total_bytes))
        }
        _ => {}
    });
    images.pull(&name).await.unwrap();
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert!(read(&name, "/file").await == content);
    let offset_of = |head: &String| {
        head.split("range: bytes=")
            .nth(1)
            .map_or(0, |rest| rest.split('-').next().unwrap().parse().unwrap())
    };
    let offsets: Vec<u32> = front.requests(blob).iter().map(offset_of).collect();
    assert_matches!(offsets[..], [0, 0, 190_000..200_000, 390_000..400_000]);
    let progress = progress.lock().unwrap();
    assert!(progress.is_sorted() && progress.last().is_some_and(|(bytes, total)| bytes == total));
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_who_want_one_layer_fetch_it_once() {
    let registry = Registry::start();
    let (shared, content, blob) = fresh_layer(2_000_000);
    for tag in 0..5 {
        push(
            &registry,
            &format!("wanted:{tag}"),
            &[shared.clone(), layer(&[&format!("own={tag}")], gzip)],
            &[],
        );
    }
    let front = Front::passing(&registry);
    let name = |number: u32| format!("{}/wanted:{}", front.address, number % 5);
    let pull = |number| {
        cordon()
            .args(["image", "pull", "-q", "--missing", &name(number)])
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    let processes: Vec<_> = (0..10).map(pull).collect();
    try_join_all((0..40).map(async |number| images().ensure(&name(number)).await)).await.unwrap();
    assert!(processes.into_iter().all(|mut process| process.wait().unwrap().success()));
    assert_eq!((front.requests(blob).len(), front.requests("/manifests/").len()), (1, 5));
    assert!(read(&name(4), "/file").await == content);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_in_mid_pull_leaves_no_half_image() {
    let (registry, mut daemon) = (Registry::start(), Daemon::start());
    let ((small, _, small_blob), (large, content, blob)) =
        (fresh_layer(100), fresh_layer(4_000_000));
    let diff_ids = [small.0, large.0];
    push(&registry, "killed", &[small, large], &[]);
    let front = Front::start(&registry, move |head, earlier| {
        if head.contains(&blob.to_string()) && earlier < 2 {
            Treatment::Stall(2_000_000)
        } else {
            Treatment::Pass
        }
    });
    let (name, state) = (format!("{}/killed", front.address), daemon.state_dir());
    let has_part = || {
        !bash(&state, "find trees -maxdepth 2 -name file -size +500k 2>/dev/null || true")
            .is_empty()
    };

    for kills_daemon in [true, false] {
        let mut puller = daemon
            .cordon()
            .args(["image", "pull", "-q", &name])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_for("a part of the layer", has_part);
        while daemon.client().layer(diff_ids[0]).await.unwrap().is_none() {}
        if kills_daemon {
            daemon.kill();
            daemon.restart();
        } else {
            puller.kill().unwrap();
        }
        wait_for("the client's end", || {
            puller.try_wait().unwrap().is_some_and(|status| !status.success())
        });
        wait_for("the part's removal", || !has_part());
        assert_eq!(daemon.client().image(&name).await.unwrap_err().kind, ErrorKind::ImageNotFound);
        assert!(daemon.client().layer(diff_ids[1]).await.unwrap().is_none());
    }
    let before = front.requests(small_blob).len();
    stdout_of(daemon.cordon().args(["image", "pull", &name]));
    assert_eq!(front.requests(small_blob).len(), before, "a whole layer outlasts its client");
    let sandbox = daemon.client().create(&name, &Default::default()).await.unwrap();
    assert!(sandbox.read_file("/file").await.unwrap() == content.as_bytes());
}
