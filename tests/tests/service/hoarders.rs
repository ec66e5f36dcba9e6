//! A sandbox that takes all it can hurts only itself, and is reported as what it is.

use std::time::Duration;

use cordon_api::{Command, ErrorKind, Outcome, Sandbox, SandboxOptions};
use cordon_tests::{BASE, client, sandbox, sh};

use crate::{COUNT, COUNTER, create, daemon_with};

/// Each filler would stop by itself well before it harmed the host.
const PATIENCE: Duration = Duration::from_secs(100);

async fn run(sandbox: &Sandbox, script: &str) -> Outcome {
    let command = Command::new(["bash", "-c", script]).timeout(PATIENCE).max_output_bytes(1000);
    sandbox.exec(&command).await.expect(script).outcome
}

#[tokio::test]
async fn a_filler_of_the_disk_is_stopped_and_may_clean_up() {
    let (neighbour, small) =
        (sandbox().await, SandboxOptions { disk_bytes: Some(32 << 20), ..Default::default() });
    sh(&neighbour, COUNTER).await;
    let blocks = "for _ in {1..400}; do head -c 1M /dev/zero; sleep 0.01; done";
    for filler in [
        format!("{blocks} >/full; sleep 90"),
        format!("exec >/full; rm /full; {blocks}; sleep 90"),
        "mkdir /full; touch /full/{1..20000}; sleep 90".to_owned(),
    ] {
        let hoarder = create(&client(), &small).await;
        assert!(run(&hoarder, "head -c 20M /dev/zero >/fits; sleep 0.5").await.is_success());
        assert_eq!(run(&hoarder, &filler).await, Outcome::OutOfDisk, "{filler}");
        assert!(hoarder.stats().await.unwrap().disk_kills > 0);
        assert!(run(&hoarder, "sleep 0.5; rm -rf /full").await.is_success());
        assert!((20 << 20..21 << 20).contains(&hoarder.stats().await.unwrap().disk_bytes));
    }
    assert_eq!(sh(&neighbour, COUNT).await, "1");
}

#[tokio::test]
async fn processes_output_and_descriptors_run_out_only_for_their_hoarder() {
    let options = SandboxOptions {
        pids: Some(64),
        memory_bytes: Some(64 << 20),
        cpus: Some(0.5),
        ..Default::default()
    };
    let (neighbour, hoarder) = (sandbox().await, create(&client(), &options).await);
    let brief = |script| {
        Command::new(["bash", "-c", script]).timeout(Duration::from_secs(2)).max_output_bytes(1000)
    };
    for script in ["bomb() { bomb | bomb; }; bomb", "yes"] {
        let command = brief(script);
        let (output, answer) =
            tokio::join!(hoarder.exec(&command), sh(&neighbour, "sleep 1; echo well"));
        assert!(output.unwrap().stdout.len() < 1100 && answer == "well", "{script}");
    }
    assert!(hoarder.stats().await.unwrap().pid_refusals > 0);
    let hoard = "import os, socket\nwhile True: socket.socketpair()[0].detach(); os.pipe()";
    let output =
        hoarder.exec(&Command::new(["python3", "-c", hoard]).timeout(PATIENCE)).await.unwrap();
    assert!(
        output.outcome == Outcome::OutOfMemory || output.stderr_text().contains("OSError"),
        "{output:?}"
    );
    assert_eq!(sh(&neighbour, "echo well | cat").await, "well");
}

#[tokio::test]
async fn commands_that_lock_their_pipes_do_not_hold_up_the_daemon() {
    let (daemon, cores) = (daemon_with(""), std::thread::available_parallelism().unwrap().get());
    let locker = create(&daemon.client(), &SandboxOptions::default()).await;
    let lock = "import os, socket\npair = socket.socketpair()\nos.write(1, b'x')\nos.splice(pair[0].fileno(), 1, 1)";
    let mut stuck = Vec::new();
    for _ in 0..(4 * cores).min(64) {
        stuck.push(
            locker.spawn(&Command::new(["python3", "-c", lock]).timeout(PATIENCE)).await.unwrap(),
        );
    }
    let work = async {
        sh(&locker, "sleep 2").await;
        sh(&create(&daemon.client(), &SandboxOptions::default()).await, "echo well").await
    };
    assert_eq!(tokio::time::timeout(PATIENCE / 2, work).await.unwrap(), "well");
}

#[tokio::test]
async fn a_host_that_is_short_refuses_new_sandboxes_and_stops_the_one_that_grows() {
    let daemon = daemon_with("");
    let (client, options) = (daemon.client(), SandboxOptions::default());
    let (quiet, grower) = (create(&client, &options).await, create(&client, &options).await);
    sh(&quiet, COUNTER).await;
    for (resource, words) in [("memory", "short of memory"), ("disk", "short of disk")] {
        daemon.reconfigure(&format!("[reserve]\n{resource}_bytes = {}", 1u64 << 60));
        let refusal = client.create(BASE, &options).await.err().unwrap();
        assert!(
            refusal.kind == ErrorKind::Exhausted && refusal.message.contains(words),
            "{refusal}"
        );
    }
    assert_eq!(run(&grower, "head -c 50M /dev/zero >/full; sleep 90").await, Outcome::OutOfDisk);
    daemon.reconfigure("");
    assert_eq!(sh(&quiet, COUNT).await, "1");
    create(&client, &options).await;
}
