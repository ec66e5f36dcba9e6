//! What an operator works with.

use std::process;
use std::time::Duration;

use cordon_api::{Command, ForkOptions, Frame, SandboxOptions, Terminal};
use cordon_tests::{Daemon, built, cordon, sandbox, scratch_dir, sh, stdout_of};
use serde_json::Value;

use crate::{create, daemon_with};

#[tokio::test]
async fn a_hang_up_reloads_the_settings_unless_they_are_broken() {
    let (daemon, folder) = (daemon_with(""), scratch_dir());
    let policy_of_new = async || {
        create(&daemon.client(), &SandboxOptions::default()).await.info().await.unwrap().policy
    };
    assert_eq!(policy_of_new().await, "denylist");
    let path = folder.path().join("site.toml");
    std::fs::write(&path, "extends = 'offline'").unwrap();
    daemon.reconfigure(&format!("\u{feff}default_policy = {path:?}\r\n"));
    assert!(policy_of_new().await.contains("site"));
    daemon.reconfigure("\ndefault_polcy = 'open'");
    assert!(
        policy_of_new().await.contains("site")
            && daemon.log().contains("config.toml:2: unknown field")
    );
}

#[tokio::test]
async fn logs_and_metrics_say_what_has_happened() {
    let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let with_json = ["sh", "-c", r#"exec "$@" --json-log"#, "sh"];
    let daemon =
        Daemon::builder().config(format!("metrics_address = '{free}'")).wrapper(with_json).start();
    daemon.import_base();
    let id = stdout_of(daemon.cordon().args(["create", "base"]));
    let events: Vec<Value> =
        daemon.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(events.iter().any(|event| event["sandbox"] == id && event["message"] == "started"));
    let get = |path| {
        stdout_of(process::Command::new("curl").args([
            "-s",
            "--noproxy",
            "*",
            &format!("{free}{path}"),
        ]))
    };
    for line in
        ["cordon_sandboxes 1", r#"_count{method="POST",route="/v1/sandboxes",status="200"} 1"#]
    {
        assert!(
            get("/metrics").contains(line)
                && stdout_of(daemon.cordon().args(["stats", "--metrics"])).contains(line)
        );
    }
    assert_eq!(get("/v1/sandboxes"), "");
}

#[tokio::test]
async fn stats_and_inspect_show_what_a_sandbox_uses() {
    let sandbox = sandbox().await;
    sh(&sandbox, "head -c 5M /dev/zero >/file; sleep 100 & python3 -c 'sum(range(20_000_000))'")
        .await;
    let id = sandbox.id().to_string();
    let seen: Value = serde_json::from_str(&stdout_of(cordon().args(["inspect", &id]))).unwrap();
    assert!(
        seen["stats"]["cpu_secs"].as_f64() > Some(0.05)
            && seen["stats"]["processes"].to_string().contains("sleep")
    );
    let table = stdout_of(cordon().args(["stats", &id]));
    assert!(table.contains("2 of 4096") && table.contains("5.0 MiB of 32.0 GiB"), "{table}");
}

#[tokio::test]
async fn a_terminal_is_the_commands_own_and_survives_a_fork() {
    let sandbox = sandbox().await;
    let script = "trap 'stty size; exit 3' WINCH; stty size </dev/tty >$(tty); while sleep 0.05; do touch /alive; done";
    let terminal = Terminal { id: 7, rows: 30, columns: 100 };
    let command = Command { terminal: Some(terminal), ..Command::shell(script) };
    let mut execution = sandbox.spawn(&command.timeout(Duration::from_secs(60))).await.unwrap();
    assert!(
        matches!(execution.next_frame().await, Frame::Stdout(size) if size.starts_with(b"30 100"))
    );
    let child = sandbox.fork_one(&ForkOptions::default()).await.unwrap();
    sh(&child, "rm -f /alive; timeout 30 sh -c 'until test -e /alive; do sleep 0.05; done'").await;
    sandbox.resize(Terminal { rows: 31, ..terminal }).await.unwrap();
    let output = execution.output().await.unwrap();
    assert_eq!((output.stdout_text().trim(), output.outcome.exit_code()), ("31 100", 3));
    // Init must not spin on the closed terminal.
    let before = sandbox.stats().await.unwrap().cpu_secs;
    sh(&sandbox, "sleep 1").await;
    assert!(sandbox.stats().await.unwrap().cpu_secs - before < 0.5);
}

#[tokio::test]
async fn exec_it_passes_on_keys_and_sizes_and_restores_the_terminal() {
    let sandbox = sandbox().await;
    let mut typist = process::Command::new("python3");
    typist.args(["-c", include_str!("typist.py")]).arg(built("cordon"));
    assert_eq!(
        stdout_of(typist.args(["exec", "-it", "-u", "nobody", &sandbox.id().to_string(), "bash"])),
        "5"
    );
}

#[test]
fn there_is_a_manual_page_and_a_completion_for_every_option() {
    let folder = scratch_dir();
    stdout_of(cordon().arg("manual").arg(folder.path()));
    assert!(
        std::fs::read_to_string(folder.path().join("cordon-image-build.1"))
            .unwrap()
            .contains(r"no\-cache")
    );
    assert!(stdout_of(cordon().args(["completions", "bash"])).contains("--simulate-user"));
}

#[test]
fn a_state_folder_of_a_later_format_is_refused_and_left_alone() {
    let folder = scratch_dir();
    std::fs::write(folder.path().join("format"), "99\n").unwrap();
    let mut daemon = process::Command::new(built("runtimed"));
    daemon.args(["--config", "/dev/null", "--state-dir"]).arg(folder.path());
    let output = daemon.arg("--socket").arg(folder.path().join("socket")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("it has format 99"), "{output:?}");
    assert_eq!(crate::count_entries(folder.path()), 1);
}

#[test]
fn the_doctor_names_a_criu_with_known_faults() {
    let folder = scratch_dir();
    let criu = folder.path().join("criu");
    let daemon = Daemon::builder().config(format!("criu = {criu:?}")).start();
    for (version, is_faulty) in [("4.2.1", true), ("4.10", false)] {
        let script = format!("printf '#!/bin/sh\\necho Version: {version}' >$0; chmod +x $0");
        stdout_of(process::Command::new("sh").args(["-c", &script]).arg(&criu));
        let output = daemon.cordon().arg("doctor").output().unwrap();
        let said = String::from_utf8_lossy_owned(output.stdout);
        assert!(said.contains(version), "{said}");
        assert_eq!(said.contains("known security faults"), is_faulty, "{said}");
    }
}

#[test]
fn the_hosts_criu_settings_do_not_reach_a_fork() {
    let home = scratch_dir();
    let file = home.path().join(".criu/default.conf");
    std::fs::create_dir(home.path().join(".criu")).unwrap();
    std::fs::write(&file, "no-such-setting\n").unwrap();
    let variables =
        [format!("HOME={}", home.path().display()), format!("CRIU_CONFIG_FILE={}", file.display())];
    // Either variable stops a CRIU that heeds it.
    for variable in &variables {
        let output =
            process::Command::new("env").args([variable, "criu", "--version"]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains("no-such-setting"), "{output:?}");
    }

    let daemon = Daemon::builder().wrapper(["env", &variables[0], &variables[1]]).start();
    let said =
        String::from_utf8_lossy_owned(daemon.cordon().arg("doctor").output().unwrap().stdout);
    assert!(said.contains("CRIU dumped and restored a process"), "{said}");
}

#[tokio::test]
async fn commands_heed_the_signals_that_the_daemon_was_started_to_ignore() {
    let daemon = Daemon::builder().wrapper(["env", "--ignore-signal=HUP,INT,QUIT"]).start();
    daemon.import_base();
    let sandbox = create(&daemon.client(), &SandboxOptions::default()).await;
    let script = "for signal in HUP INT QUIT; do sh -c 'kill -$0 $$' $signal; echo $?; done 2>&-";
    assert_eq!(sh(&sandbox, script).await, "129\n130\n131");
}
