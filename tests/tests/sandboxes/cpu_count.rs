//! A sandbox shows as many CPUs as its limit, rounded up. These tests need a host with two or more.

use cordon_api::{ForkOptions, Sandbox, SandboxOptions};
use cordon_tests::sh;

use crate::{attempt, python, sandbox_with, start_python};

/// Each prints the number of CPUs, from another source.
const COUNT_COMMANDS: [&str; 7] = [
    "nproc",
    "python3 -c 'import os; print(os.cpu_count())'",
    "grep -c ^processor /proc/cpuinfo",
    "grep -c '^cpu[0-9]' /proc/stat",
    "sort -u /sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list | wc -l",
    "lscpu --parse=core | grep -c '^[0-9]'",
    "getconf _NPROCESSORS_ONLN",
];

fn limit_cpus(cpus: f64) -> SandboxOptions {
    SandboxOptions { cpus: Some(cpus), ..SandboxOptions::default() }
}

async fn fork_with_cpus(parent: &Sandbox, cpus: f64) -> Sandbox {
    let options = ForkOptions { files_only: false, sandbox: limit_cpus(cpus) };
    parent.fork_one(&options).await.expect("fork")
}

async fn assert_cpu_count(sandbox: &Sandbox, expected: usize) {
    for command in COUNT_COMMANDS {
        assert_eq!(sh(sandbox, command).await, expected.to_string(), "{command}");
    }
}

#[tokio::test]
async fn cpu_count_is_the_limit_rounded_up_and_at_most_the_host_count() {
    let host_cpu_count = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    for (cpus, expected) in [(0.5, 1), (1.0, 1), (1.1, 2), (4096.0, host_cpu_count)] {
        assert_cpu_count(&sandbox_with(limit_cpus(cpus)).await, expected).await;
    }
}

#[tokio::test]
async fn idle_fork_resumed_parent_and_private_jobs_show_their_own_cpu_count() {
    let parent = sandbox_with(limit_cpus(1.0)).await;
    sh(&parent, "touch /changed").await;
    assert_cpu_count(&fork_with_cpus(&parent, 2.0).await, 2).await;
    assert_cpu_count(&parent, 1).await;
    parent.make_directories_private(&["/tests"]).await.unwrap();
    assert_cpu_count(&parent, 1).await;
}

#[tokio::test]
async fn running_process_sees_the_cpu_count_of_its_live_fork() {
    let open_files = "import os
files = [open(path) for path in ['/proc/stat', '/proc/cpuinfo', '/sys/devices/system/cpu/online']]";
    let count_cpus = "files[0].seek(0)
print(len(os.sched_getaffinity(0)), os.cpu_count(), files[0].read().count('cpu') - 1)";
    let parent = sandbox_with(limit_cpus(2.0)).await;
    start_python(&parent).await;
    python(&parent, open_files).await;
    let child = fork_with_cpus(&parent, 1.0).await;
    let grandchild = fork_with_cpus(&child, 2.0).await;
    for (sandbox, expected) in [(&parent, 2), (&child, 1), (&grandchild, 2)] {
        assert_eq!(python(sandbox, count_cpus).await, format!("{expected} {expected} {expected}"));
        assert_cpu_count(sandbox, expected).await;
    }
}

#[tokio::test]
async fn proc_stat_advances_and_is_read_only() {
    let sandbox = sandbox_with(limit_cpus(1.0)).await;
    let wait_for_change = r#"initial=$(grep ^cpu0 /proc/stat)
        timeout 30 sh -c "while grep -qx '$initial' /proc/stat; do sleep 0.05; done""#;
    sh(&sandbox, wait_for_change).await;
    let host_stat = std::fs::read_to_string("/proc/stat").unwrap();
    assert!(host_stat.contains(&sh(&sandbox, "grep btime /proc/stat").await));
    sh(&sandbox, "top -bn1 && vmstat && ps aux").await;
    for path in ["/proc/stat", "/proc/cpuinfo", "/sys/devices/system/cpu/online"] {
        assert!(!attempt(&sandbox, &format!("echo >>{path}")).await.outcome.is_success(), "{path}");
    }
}
