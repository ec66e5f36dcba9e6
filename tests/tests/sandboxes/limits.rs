use cordon_api::{ErrorKind, ForkOptions, Outcome, SandboxOptions};
use cordon_tests::{BASE, client, sh};

use crate::{attempt, fork, python, sandbox_with, start_python};

fn memory(mib: u64) -> SandboxOptions {
    SandboxOptions { memory_bytes: Some(mib << 20), ..SandboxOptions::default() }
}

fn allocate(mib: u32) -> String {
    format!("python3 -c 'b\"x\" * ({mib} << 20)'")
}

#[tokio::test]
async fn running_out_of_memory_is_an_outcome_of_its_own() {
    let sandbox = sandbox_with(memory(100)).await;
    assert_eq!(attempt(&sandbox, &allocate(150)).await.outcome, Outcome::OutOfMemory);
    assert_eq!(attempt(&sandbox, "kill -9 $$").await.outcome, Outcome::Signaled { signal: 9 });
    sh(&sandbox, allocate(50)).await;
}

#[tokio::test]
async fn every_out_of_memory_kill_is_counted_whatever_the_exit_status() {
    let sandbox = sandbox_with(memory(64)).await;
    let output = attempt(&sandbox, &format!("{0}; {0}; touch /changed", allocate(100))).await;
    assert_eq!(output.outcome, Outcome::Exited { code: 0 });
    assert_eq!(output.memory_kill_count, 2);
    assert_eq!(attempt(&sandbox, &allocate(10)).await.memory_kill_count, 0);

    // An idle fork parks the parent, whose next job gets a new cgroup.
    assert_eq!(fork(&sandbox).await.stats().await.unwrap().memory_kills, 0);
    assert_eq!(sandbox.stats().await.unwrap().memory_kills, 2);
    assert_eq!(attempt(&sandbox, &format!("{}; exit 1", allocate(100))).await.memory_kill_count, 1);
    assert_eq!(sandbox.stats().await.unwrap().memory_kills, 3);
}

#[tokio::test]
async fn a_live_fork_has_its_own_limit_which_counts_what_it_inherited() {
    let parent = sandbox_with(memory(200)).await;
    start_python(&parent).await;
    python(&parent, "heap = b'x' * (80 << 20)").await;
    let with_memory =
        async |mib| parent.fork_one(&ForkOptions { files_only: false, sandbox: memory(mib) }).await;

    sh(&with_memory(400).await.unwrap(), allocate(160)).await;
    assert_eq!(attempt(&fork(&parent).await, &allocate(160)).await.outcome, Outcome::OutOfMemory);
    let error = with_memory(50).await.err().unwrap();
    assert!(error.kind == ErrorKind::Exhausted && error.message.contains("50 MiB"), "{error:?}");
}

#[tokio::test]
async fn processes_stop_at_the_pid_limit() {
    let count_threads = "python3 -c 'import threading, time
try:
    while threading.active_count() < 100: threading.Thread(target=time.sleep, args=[900], daemon=True).start()
except RuntimeError: pass
print(threading.active_count())'";
    let parent = sandbox_with(SandboxOptions { pids: Some(20), ..SandboxOptions::default() }).await;
    sh(&parent, "sleep 900 &").await;
    for sandbox in [&fork(&parent).await, &parent] {
        let count: u32 = sh(sandbox, count_threads).await.parse().unwrap();
        assert!((10..20).contains(&count), "{count}");
    }
    assert_eq!(sh(&cordon_tests::sandbox().await, count_threads).await, "100");
}

#[tokio::test]
async fn a_busy_process_is_throttled_at_the_cpu_limit() {
    let spin = "timeout 0.5 sh -c 'while :; do :; done'; cd /sys/fs/cgroup
        cat cpu/cpu.stat cpu.stat 2>/dev/null | sed -n 's/^nr_throttled //p'";
    for (cpus, is_throttled) in [(0.05, true), (4.0, false)] {
        let sandbox =
            sandbox_with(SandboxOptions { cpus: Some(cpus), ..SandboxOptions::default() }).await;
        assert_eq!(sh(&sandbox, spin).await.parse::<u32>().unwrap() > 0, is_throttled, "{cpus}");
    }
}

#[tokio::test]
async fn a_limit_that_makes_no_sense_is_refused() {
    let default = SandboxOptions::default;
    for (options, named) in [
        (memory(1), "memory"),
        (SandboxOptions { cpus: Some(-1.0), ..default() }, "cpus"),
        (SandboxOptions { pids: Some(0), ..default() }, "pids"),
        (SandboxOptions { ttl_secs: Some(-1.0), ..default() }, "time to live"),
    ] {
        let error = client().create(BASE, &options).await.err().unwrap();
        assert!(error.kind == ErrorKind::BadRequest && error.message.contains(named), "{error:?}");
    }
}
