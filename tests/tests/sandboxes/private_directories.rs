//! Private directories. `python` runs code in a root process that predates them.

use std::time::Duration;

use cordon_api::{Command, ErrorKind, ForkOptions, Outcome, Sandbox, SandboxOptions};
use cordon_tests::{sandbox, scratch_dir, sh};

use crate::{attempt, fork, python, sandbox_with, start_python};

const DIRECTORIES: [&str; 2] = ["/tests", "/logs/verifier"];

/// Returns a sandbox and its live fork, each with an earlier process and private directories.
async fn create_live_sandboxes() -> [Sandbox; 2] {
    let parent = sandbox().await;
    sh(&parent, "mkdir /tests; echo old >/tests/old; useradd -m dev").await;
    sh(&parent, "echo 'dev ALL=NOPASSWD: ALL' >/etc/sudoers.d/dev").await;
    start_python(&parent).await;
    let sandboxes = [fork(&parent).await, parent];
    for sandbox in &sandboxes {
        sandbox.make_directories_private(&DIRECTORIES).await.expect("make directories private");
    }
    sandboxes
}

/// Runs `script` in a child of the earlier process, and returns its output and errors.
async fn run_as_earlier_process(sandbox: &Sandbox, script: &str) -> String {
    let script = serde_json::json!(script);
    python(sandbox, &format!("import subprocess; print(subprocess.getoutput({script}))")).await
}

async fn run_as_user(sandbox: &Sandbox, user: &str, script: &str) -> String {
    let output = sandbox.exec(&Command::shell(script).user(user)).await.expect(script);
    assert!(output.outcome.is_success(), "{script}: {}", output.stderr_text());
    output.stdout_text().trim().to_owned()
}

#[tokio::test]
async fn later_jobs_share_directories_that_earlier_processes_cannot_see() {
    for sandbox in create_live_sandboxes().await {
        let listing = sh(&sandbox, "find /tests /logs/verifier -printf '%p %m %u:%g\n'").await;
        assert_eq!(listing, "/tests 755 root:root\n/logs/verifier 755 root:root");
        sandbox.write_file("/tests/run", "#!/bin/sh\necho 0 >/logs/verifier/reward").await.unwrap();
        sh(&sandbox, "chmod +x /tests/run; /tests/run; echo later >/logs/shared").await;

        let script = "ls /tests; echo 1 >/logs/verifier/reward; cat /logs/shared; echo earlier >/a";
        assert_eq!(run_as_earlier_process(&sandbox, script).await, "old\nlater");
        assert_eq!(sandbox.read_file("/logs/verifier/reward").await.unwrap(), b"0\n");
        assert_eq!(sandbox.read_file("/a").await.unwrap(), b"earlier\n");

        let host_directory = scratch_dir();
        let copy = host_directory.path().join("copy");
        sandbox.copy_out("/logs/verifier", &copy).await.unwrap();
        sandbox.copy_in(&copy, "/tests/copy").await.unwrap();
        assert_eq!(sh(&sandbox, "cat /tests/copy/reward").await, "0");
        assert_eq!(run_as_earlier_process(&sandbox, "ls /tests").await, "old");
    }
}

#[tokio::test]
async fn earlier_processes_cannot_trace_later_jobs_of_any_user() {
    let probe = include_str!("probe_process.py");
    for sandbox in create_live_sandboxes().await {
        sandbox.write_file("/probe.py", probe).await.unwrap();
        for user in ["root", "dev"] {
            let start = "sleep 900 </dev/null >/dev/null 2>&1 & echo $!";
            let later_pid = run_as_user(&sandbox, user, start).await;
            let start_as_user = format!("su {user} -c '{start}'");
            let earlier_pid = run_as_earlier_process(&sandbox, &start_as_user).await;
            let run_probe = async |pid| {
                run_as_earlier_process(&sandbox, &format!("python3 /probe.py {pid} {user}")).await
            };
            assert_eq!(run_probe(earlier_pid).await, "root cwd fd mem process_vm_readv ptrace");
            assert_eq!(run_probe(later_pid).await, "", "{user}");
        }
        let supervisor_pid = sh(&sandbox, "pgrep -of '^/dev/cordon-init --private'").await;
        let probe_supervisor = format!("python3 /probe.py {supervisor_pid} root");
        assert_eq!(run_as_earlier_process(&sandbox, &probe_supervisor).await, "");
        assert_eq!(sh(&sandbox, probe_supervisor).await, "");
        assert_eq!(sh(&sandbox, "python3 /probe.py 1 root").await, "");
    }
}

#[tokio::test]
async fn earlier_processes_cannot_rename_or_remove_a_mount_point_or_its_ancestor() {
    for sandbox in create_live_sandboxes().await {
        sh(&sandbox, "echo 0 >/logs/verifier/reward; touch /tests/new").await;
        for script in [
            "mv /logs /logs2",
            "mv /logs/verifier /logs/verifier2",
            "rmdir /logs/verifier",
            "rm -r /tests",
            "mkdir /other; mv -T /other /tests",
        ] {
            let output = run_as_earlier_process(&sandbox, script).await;
            assert!(output.contains("Device or resource busy"), "{script}: {output}");
        }
        let control = "mkdir /logs/a && mv /logs/a /logs/b && rmdir /logs/b && mv /other /other2";
        assert_eq!(run_as_earlier_process(&sandbox, control).await, "");
        assert_eq!(sh(&sandbox, "cat /logs/verifier/reward; ls /tests").await, "0\nnew");
    }
}

#[tokio::test]
async fn later_jobs_share_namespaces_limits_and_restrictions_with_earlier_processes() {
    let describe = "cd /proc/self; readlink ns/user ns/pid ns/net ns/ipc ns/uts ns/cgroup
        cat cgroup limits oom_score_adj; grep -E '^(Seccomp|NoNewPrivs|Umask|Cpus)' status";
    for sandbox in create_live_sandboxes().await {
        assert_eq!(sh(&sandbox, describe).await, run_as_earlier_process(&sandbox, describe).await);
        assert_eq!(sh(&sandbox, "ls /proc/self/fd").await, "0\n1\n2\n3");
        assert_eq!(
            sh(&sandbox, "grep CapBnd /proc/self/status").await,
            "CapBnd:\t00000008a00425fb"
        );
        let status = run_as_user(&sandbox, "dev", "grep CapPrm /proc/self/status").await;
        assert_eq!(status, "CapPrm:\t0000000800000000");
        assert_eq!(sh(&sandbox, "findmnt -no FSROOT /tests; su dev -c 'id -un'").await, "/0\ndev");
        run_as_user(&sandbox, "dev", "! touch /tests/a && sudo touch /tests/a").await;

        let timeout = Duration::from_millis(200);
        let command = Command::shell("setsid sleep 901 & sleep 901").timeout(timeout);
        assert_eq!(sandbox.exec(&command).await.unwrap().outcome, Outcome::TimedOut);
        assert_eq!(attempt(&sandbox, "pgrep -x sleep").await.outcome, Outcome::Exited { code: 1 });
        sh(&sandbox, "kill $(pgrep -x python3)").await;
    }
}

#[tokio::test]
async fn killing_or_stopping_the_supervisor_fails_jobs_with_sandbox_gone() {
    for (sandbox, signal) in create_live_sandboxes().await.iter().zip(["KILL", "STOP"]) {
        let supervisor_pid = sh(sandbox, "pgrep -of '^/dev/cordon-init --private'").await;
        let script = format!(
            "(until [ -e /started ]; do sleep 0.01; done; kill -{signal} {supervisor_pid}) \
             >/dev/null 2>&1 &"
        );
        run_as_earlier_process(sandbox, &script).await;
        let command = Command::shell("touch /started; sleep 900");
        let result = tokio::time::timeout(Duration::from_secs(30), sandbox.exec(&command)).await;
        let error = result.expect("the job ends promptly").unwrap_err();
        assert_eq!(error.kind, ErrorKind::SandboxGone, "{signal}: {error}");
        assert!(error.message.contains("supervisor"), "{error}");
        assert_eq!(sandbox.read_file("/started").await.unwrap_err().kind, ErrorKind::SandboxGone);
    }
}

#[tokio::test]
async fn invalid_paths_are_refused_and_the_call_can_be_repeated() {
    let sandbox = sandbox().await;
    sh(&sandbox, "ln -s /tmp /link; ln -s /missing /dangling; touch /file; mkfifo /fifo").await;
    for (directories, expected) in [
        (&["/link"][..], "symbolic link"),
        (&["/link/a"], "symbolic link"),
        (&["/dangling/a"], "symbolic link"),
        (&["/tests", "/file/a"], "not a directory"),
        (&["/fifo"], "not a directory"),
        (&["/dev/shm/a"], "mount point"),
        (&["/"], "absolute path"),
        (&["tests"], "absolute path"),
        (&["/a/../b"], "absolute path"),
        (&["/a", "/a/b"], "overlap"),
        (&[], "from 1 to 16"),
    ] {
        let error = sandbox.make_directories_private(directories).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::BadRequest, "{error}");
        assert!(error.message.contains(expected), "{directories:?}: {error}");
    }
    sh(&sandbox, "test ! -e /tmp/a && test ! -e /missing").await;
    sandbox.make_directories_private(&DIRECTORIES).await.unwrap();
    let error = sandbox.make_directories_private(&["/other"]).await.unwrap_err();
    assert!(error.kind == ErrorKind::BadRequest && error.message.contains("already"), "{error}");
}

#[tokio::test]
async fn racing_renames_cause_an_error_or_leave_the_directory_private() {
    let racer = "import os
while True:
    for source, target in [('/logs', '/real'), ('/link', '/logs'), ('/logs', '/link'), ('/real', '/logs')]:
        try: os.rename(source, target)
        except OSError: pass";
    let options = SandboxOptions { cpus: Some(0.5), ..SandboxOptions::default() };
    for _ in 0..5 {
        let sandbox = sandbox_with(options.clone()).await;
        sandbox.write_file("/racer.py", racer).await.unwrap();
        sh(&sandbox, "mkdir -p /logs/verifier /decoy/verifier; ln -s /decoy /link").await;
        sh(&sandbox, "timeout 60 python3 /racer.py & until [ -e /real ]; do :; done").await;
        while let Err(error) = sandbox.make_directories_private(&["/logs/verifier"]).await {
            assert!(error.message.contains("symbolic link"), "{error}");
        }
        let script = "sleep 0.05; test ! -L /logs && findmnt -no FSROOT /logs/verifier";
        assert_eq!(sh(&sandbox, script).await, "/0");
        sandbox.remove().await.unwrap();
    }
}

#[tokio::test]
async fn parked_sandbox_gets_private_directories_and_then_refuses_forks() {
    let sandbox = sandbox().await;
    sh(&sandbox, "mkdir /tests; touch /tests/old /kept").await;
    fork(&sandbox).await;
    sandbox.make_directories_private(&DIRECTORIES).await.unwrap();
    assert_eq!(sh(&sandbox, "ls /kept; ls /tests").await, "/kept");
    for files_only in [false, true] {
        let options = ForkOptions { files_only, ..ForkOptions::default() };
        assert_eq!(sandbox.fork_one(&options).await.err().unwrap().kind, ErrorKind::Unforkable);
    }
    assert_eq!(sandbox.snapshot().await.err().unwrap().kind, ErrorKind::Unforkable);
}

#[tokio::test]
async fn private_files_count_against_the_disk_limit() {
    let options = SandboxOptions { disk_bytes: Some(32 << 20), ..SandboxOptions::default() };
    let sandbox = sandbox_with(options).await;
    sandbox.make_directories_private(&DIRECTORIES).await.unwrap();
    sh(&sandbox, "head -c 8M /dev/zero >/tests/small").await;
    assert!(sandbox.stats().await.unwrap().disk_bytes >= 8 << 20);
    let script = "for i in $(seq 100); do head -c 4M /dev/zero >>/tests/large; sleep 0.1; done";
    assert_eq!(attempt(&sandbox, script).await.outcome, Outcome::OutOfDisk);
    assert_eq!(sh(&sandbox, "rm /tests/large; ls /tests").await, "small");
}

#[tokio::test]
async fn sandbox_at_its_pid_limit_fails_closed() {
    let sandbox = sandbox_with(SandboxOptions { pids: Some(8), ..SandboxOptions::default() }).await;
    let fill = "import os, threading, time
if os.fork() == 0:
    while True:
        try: threading.Thread(target=time.sleep, args=[900]).start()
        except RuntimeError: time.sleep(0.01)";
    sandbox.exec(&Command::new(["python3", "-c", fill])).await.unwrap();
    crate::eventually("the sandbox has 8 tasks", async || sandbox.stats().await.unwrap().pids == 8)
        .await;
    let error = sandbox.make_directories_private(&DIRECTORIES).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Exhausted, "{error}");
    let error = sandbox.exec(&Command::new(["true"])).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::SandboxGone, "{error}");
}
