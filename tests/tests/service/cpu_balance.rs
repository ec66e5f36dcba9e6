//! Busy sandboxes do not stay on one CPU while the daemon has another.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use cordon_api::{Sandbox, SandboxOptions};
use cordon_tests::{Daemon, sh};

use crate::create;

/// Lists the distinct affinity masks of the sandbox's processes.
async fn read_affinity(sandbox: &Sandbox) -> String {
    sh(sandbox, "grep -hs Cpus_allowed_list /proc/[0-9]*/status | cut -f2 | sort -u").await
}

#[tokio::test]
async fn busy_sandboxes_that_share_a_cpu_are_moved_apart() {
    let daemon = Daemon::builder().wrapper(["taskset", "--cpu-list", "0,1"]).start();
    daemon.import_base();
    let options = SandboxOptions { cpus: Some(1.0), ..SandboxOptions::default() };
    let mut sandboxes_by_cpu: BTreeMap<String, Vec<Sandbox>> = BTreeMap::new();
    for _ in 0..9 {
        let sandbox = create(&daemon.client(), &options).await;
        sandboxes_by_cpu.entry(read_affinity(&sandbox).await).or_default().push(sandbox);
    }
    let colliding = sandboxes_by_cpu.values().max_by_key(|sandboxes| sandboxes.len()).unwrap();
    for sandbox in colliding {
        sh(sandbox, "timeout 30 sh -c 'while :; do :; done' &").await;
    }

    let start = Instant::now();
    loop {
        let masks = futures::future::join_all(colliding.iter().map(read_affinity)).await;
        if BTreeSet::from_iter(masks.iter().map(String::as_str)) == BTreeSet::from(["0", "1"]) {
            println!("after {:?}, the affinities are {masks:?}", start.elapsed());
            break;
        }
        assert!(start.elapsed() < Duration::from_secs(25), "{masks:?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
