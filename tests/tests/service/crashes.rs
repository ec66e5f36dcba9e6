//! A daemon that is killed or restarted.

use std::cell::Cell;
use std::io::Cursor;
use std::time::Duration;

use cordon_api::policy::PolicyChoice;
use cordon_api::{
    Client, Command, ForkOptions, NewImage, Result, Sandbox, SandboxOptions, SnapshotOptions,
};
use cordon_tests::model::wait_until;
use cordon_tests::network::Network;
use cordon_tests::{BASE, Daemon, sh};

use crate::{COUNT, COUNTER, count_entries, create, daemon_with, detached, size_of_test};

const LASTING: SnapshotOptions = SnapshotOptions { files_only: false, detached: true };
const LAYER_FILES: usize = 200;

async fn fork_live(live: &Sandbox) -> Result<()> {
    loop {
        live.fork_with(2, &ForkOptions { files_only: false, sandbox: detached() }).await?;
        live.snapshot_with(LASTING).await?;
    }
}

/// Each write is at the top, so that each seal has many entries to move.
async fn write_and_seal(idle: &Sandbox, acknowledged: &Cell<u32>) -> Result<()> {
    loop {
        let next = acknowledged.get() + 1;
        let script =
            format!("for file in /file{{1..50}}; do echo {next} >$file; done; echo {next} >/done");
        assert!(idle.exec(&Command::new(["bash", "-c", &script])).await?.outcome.is_success());
        acknowledged.set(next);
        idle.fork(1).await?;
    }
}

async fn add_images(client: &Client, round: usize) -> Result<()> {
    let base = client.image(BASE).await?;
    for number in 0.. {
        let mut layer = tar::Builder::new(Vec::new());
        for file in 0..LAYER_FILES {
            let mut header = tar::Header::new_gnu();
            header.set_size(0);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mode(0o644);
            layer
                .append_data(&mut header, format!("added/{round}-{number}-{file}"), &[][..])
                .expect("pack");
        }
        let added = client.add_layer(Cursor::new(layer.into_inner().expect("pack"))).await?.digest;
        let layers = [&base.layers[..], &[added]].concat();
        client
            .add_image(&NewImage {
                name: format!("added:{}", number % 2),
                layers,
                config: base.config.clone(),
            })
            .await?;
    }
    Ok(())
}

/// Whatever is listed must be whole. All but the two parents is removed.
async fn check_and_clear(client: &Client, parents: [&Sandbox; 2], count: usize) {
    for info in client.sandboxes().await.expect("list the sandboxes") {
        let sandbox = client.sandbox(info.id);
        if parents.iter().all(|parent| parent.id() != info.id) {
            let answer = sh(&sandbox, format!("test -p /in || exit 0; {COUNT}")).await;
            assert!(answer.is_empty() || answer == count.to_string());
            sandbox.remove().await.expect("remove a child");
        }
    }
    for info in client.snapshots().await.expect("list the snapshots") {
        let snapshot = client.snapshot(info.id);
        let child = snapshot.fork_one(&ForkOptions::default()).await.expect("fork a snapshot");
        assert_eq!(sh(&child, COUNT).await, count.to_string());
        child.remove().await.and(snapshot.remove().await).expect("remove both");
    }
    for image in
        client.images().await.expect("list the images").iter().filter(|image| image.name != BASE)
    {
        let sandbox =
            client.create(&image.name, &SandboxOptions::default()).await.expect("use an image");
        assert_eq!(sh(&sandbox, "ls /added | wc -l").await, LAYER_FILES.to_string());
        sandbox.remove().await.and(client.remove_image(&image.name).await).expect("remove both");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_at_any_moment_loses_no_sandbox_and_leaves_nothing_half_made() {
    let (mut daemon, mut random) = (daemon_with(""), fastrand::Rng::with_seed(1));
    let ids = [
        create(&daemon.client(), &detached()).await.id(),
        create(&daemon.client(), &detached()).await.id(),
    ];
    sh(&daemon.client().sandbox(ids[0]), COUNTER).await;
    sh(&daemon.client().sandbox(ids[1]), "bash -c 'echo 0 | tee /file{1..50} /done'").await;
    let acknowledged = Cell::new(0);
    for round in 1..=size_of_test("CORDON_CRASHES", 20) {
        let client = daemon.client();
        let [live, idle] = ids.map(|id| client.sandbox(id));
        let kill = async {
            tokio::time::sleep(Duration::from_micros(random.u64(..600_000))).await;
            daemon.kill();
        };
        let (a, b, c, ()) = tokio::join!(
            fork_live(&live),
            write_and_seal(&idle, &acknowledged),
            add_images(&client, round),
            kill
        );
        assert!([a, b, c].iter().all(Result::is_err));

        daemon.restart();
        let client = daemon.client();
        let [live, idle] = ids.map(|id| client.sandbox(id));
        assert_eq!(sh(&live, COUNT).await, round.to_string());
        let oldest = sh(&idle, "while pgrep -x bash >/dev/null; do sleep 0.01; done; cat /file* /done | sort -n | head -n 1").await;
        assert!(oldest.parse::<u32>().unwrap() >= acknowledged.get(), "round {round}");
        check_and_clear(&client, [&live, &idle], round).await;
    }
    for id in ids {
        daemon.client().sandbox(id).remove().await.unwrap();
    }
    daemon.restart();
    // The image's layer, Cordon's own, and a workspace for each sandbox that is made ahead.
    wait_until(|| count_entries(daemon.state_dir().join("trees")) <= 11);
    println!("{} sandboxes were adopted", daemon.log().matches(" adopted ").count());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_adopted_sandbox_keeps_its_policy_and_its_lease() {
    let mut network = Network::start("");
    let id = create(&network.daemon.client(), &detached()).await.id();
    network
        .daemon
        .client()
        .sandbox(id)
        .set_policy(&PolicyChoice::Named("offline".into()))
        .await
        .unwrap();
    let mut holder = network.daemon.cordon().args(["run", BASE, "sleep", "100"]).spawn().unwrap();
    wait_until(|| count_entries(network.daemon.state_dir().join("sandboxes")) == 2);
    let brief = SandboxOptions { ttl_secs: Some(5.0), ..detached() };
    let expiring = create(&network.daemon.client(), &brief).await.id();
    network.daemon.kill();
    holder.wait().unwrap();
    network.daemon.restart();

    let client = network.daemon.client();
    let sandbox = client.sandbox(id);
    let reaches =
        async || sh(&sandbox, "curl -s http://allowed.example || true").await.contains("allowed");
    assert!(!reaches().await);
    sandbox.set_policy(&PolicyChoice::Named("open".into())).await.unwrap();
    assert!(reaches().await);
    wait_until(|| count_entries(network.daemon.state_dir().join("sandboxes")) == 1);
    assert!(client.sandbox(expiring).info().await.is_err());
}

#[tokio::test]
async fn a_daemon_that_keeps_its_sandboxes_finds_them_after_a_stop() {
    let folder = cordon_tests::scratch_dir();
    let only_at_first = format!(
        r#"mkdir {}/started && exec "$@" --keep-sandboxes; exec "$@""#,
        folder.path().display()
    );
    let mut daemon = Daemon::builder().wrapper(["sh", "-c", &only_at_first, "sh"]).start();
    daemon.import_base();
    let id = create(&daemon.client(), &detached()).await.id();
    sh(&daemon.client().sandbox(id), format!("{COUNTER}\n{COUNT}")).await;
    daemon.restart();
    assert_eq!(sh(&daemon.client().sandbox(id).fork(1).await.unwrap()[0], COUNT).await, "2");
    daemon.restart();
    assert!(daemon.client().sandboxes().await.unwrap().is_empty());
}

#[tokio::test]
async fn restart_removes_a_sandbox_with_private_directories_and_adopts_others() {
    let mut daemon = daemon_with("");
    let ordinary_id = create(&daemon.client(), &detached()).await.id();
    let private = create(&daemon.client(), &detached()).await;
    private.make_directories_private(&["/tests"]).await.unwrap();
    sh(&private, "touch /tests/private-file; sleep 900 &").await;
    // A policy change rewrites the record of an ordinary sandbox.
    private.set_policy(&PolicyChoice::Named("offline".into())).await.unwrap();
    let processes = private.stats().await.unwrap().processes;
    let has_private_file = |daemon: &Daemon| {
        let mut trees = std::fs::read_dir(daemon.state_dir().join("trees")).unwrap().flatten();
        trees.any(|tree| tree.path().join("upper/0/private-file").exists())
    };
    assert!(has_private_file(&daemon));

    daemon.kill();
    daemon.restart();
    let sandboxes = daemon.client().sandboxes().await.unwrap();
    assert_eq!(Vec::from_iter(sandboxes.iter().map(|info| info.id)), [ordinary_id]);
    for process in processes {
        assert!(std::fs::read_link(format!("/proc/{}/root", process.pid)).is_err());
    }
    wait_until(|| !has_private_file(&daemon));

    let adopted = daemon.client().sandbox(ordinary_id);
    adopted.make_directories_private(&["/tests"]).await.unwrap();
    sh(&adopted, "touch /tests/private-file").await;
    adopted.remove().await.unwrap();
    wait_until(|| !has_private_file(&daemon));
}

#[tokio::test]
async fn adopted_sandbox_keeps_its_cpu_count_and_a_current_proc_stat() {
    let mut daemon = daemon_with("");
    let id = create(&daemon.client(), &SandboxOptions { cpus: Some(1.0), ..detached() }).await.id();
    sh(&daemon.client().sandbox(id), COUNTER).await;
    daemon.kill();
    daemon.restart();
    let script = r#"initial=$(grep ^cpu0 /proc/stat)
        timeout 30 sh -c "while grep -qx '$initial' /proc/stat; do sleep 0.05; done" &&
        nproc && grep -c '^cpu[0-9]' /proc/stat"#;
    let adopted = daemon.client().sandbox(id);
    assert_eq!(sh(&adopted, script).await, "1\n1");
    assert_eq!(sh(&adopted.fork(1).await.unwrap()[0], script).await, "1\n1");
}

#[tokio::test]
async fn live_snapshot_is_restored_with_the_init_executable_that_it_saved() {
    let mut daemon = daemon_with("");
    let parent = create(&daemon.client(), &SandboxOptions::default()).await;
    sh(&parent, COUNTER).await;
    let snapshot_id = parent.snapshot_with(LASTING).await.unwrap().id();
    // A changed last byte, which is in the unmapped section headers, simulates another build.
    let trees = std::fs::read_dir(daemon.state_dir().join("trees")).unwrap().flatten();
    let saved_path = trees.map(|tree| tree.path().join("cordon-init")).find(|path| path.exists());
    let saved_path = saved_path.expect("the snapshot has init's executable");
    let mut executable = std::fs::read(&saved_path).unwrap();
    *executable.last_mut().unwrap() ^= 1;
    std::fs::write(saved_path, &executable).unwrap();
    daemon.restart();

    let snapshot = daemon.client().snapshot(snapshot_id);
    let child = snapshot.fork_one(&ForkOptions::default()).await.unwrap();
    let grandchild = child.fork_one(&ForkOptions::default()).await.unwrap();
    for sandbox in [&child, &grandchild] {
        assert!(sandbox.read_file("/dev/cordon-init").await.unwrap() == executable);
        assert_eq!(sh(sandbox, format!("{COUNT}; ! touch /dev/new 2>/dev/null")).await, "1");
    }
}
