use std::time::Duration;

use cordon_api::{Command, ErrorKind, Frame, Outcome};
use cordon_tests::{sandbox, sh};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;

use crate::{attempt, eventually};

#[tokio::test]
async fn a_command_gets_its_arguments_environment_directory_and_user() {
    let script =
        r#"printf '%s|' "$1" "$GREETING" "$PWD" "$(id -un)" "$HOME"; echo problem >/dev/stderr"#;
    let command =
        Command::shell(script).arg("sh").arg("a $b\n'c'").env("GREETING", "é=1").cwd("/tmp");
    let output = sandbox().await.exec(&command.user("nobody")).await.unwrap();
    assert_eq!(output.stdout_text(), "a $b\n'c'|é=1|/tmp|nobody|/nonexistent|");
    assert_eq!(output.stderr_text(), "problem\n");
}

#[tokio::test]
async fn one_pipe_keeps_the_order_of_both_streams() {
    let command =
        Command::shell("for n in 1 2 3; do echo out$n; echo err$n >&2; done").merge_stderr();
    let output = sandbox().await.exec(&command).await.unwrap();
    assert_eq!(output.stdout_text(), "out1\nerr1\nout2\nerr2\nout3\nerr3\n");
    assert!(output.stderr.is_empty());
}

#[tokio::test]
async fn input_and_output_stream_while_the_command_runs() {
    let sandbox = sandbox().await;
    let (mut input, piped) = tokio::io::duplex(64);
    let mut cat = sandbox.spawn_with_input(&Command::new(["cat"]), piped).await.unwrap();
    for word in ["first", "second"] {
        input.write_all(word.as_bytes()).await.unwrap();
        assert!(matches!(cat.next_frame().await, Frame::Stdout(echo) if echo == word));
    }
    drop(input);
    assert!(cat.output().await.unwrap().outcome.is_success());
}

#[tokio::test]
async fn large_input_passes_whole_or_may_be_left_unread() {
    let sandbox = sandbox().await;
    let mut input = vec![0; 20 << 20];
    fastrand::Rng::with_seed(1).fill(&mut input);
    assert!(sandbox.exec_with_input(&Command::new(["cat"]), &input).await.unwrap().stdout == input);
    let output = sandbox.exec_with_input(&Command::new(["head", "-c3"]), &input).await.unwrap();
    assert_eq!(output.stdout, input[..3]);
}

#[tokio::test]
async fn capped_output_keeps_both_ends_around_a_mark() {
    let command = Command::new(["seq", "1000000"]).max_output_bytes(16);
    let output = sandbox().await.exec(&command).await.unwrap();
    assert_eq!(output.stdout_text(), "1\n2\n3\n4\n\n[... 6888880 bytes omitted ...]\n1000000\n");
    assert_eq!((output.omitted_bytes, output.outcome.is_success()), (6_888_880, true));
}

#[tokio::test]
async fn a_status_is_not_mistaken_for_a_signal_or_a_timeout() {
    let sandbox = sandbox().await;
    for (script, outcome) in [
        ("exit 124", Outcome::Exited { code: 124 }),
        ("exit 137", Outcome::Exited { code: 137 }),
        ("kill -KILL $$", Outcome::Signaled { signal: 9 }),
        ("kill -40 $$", Outcome::Signaled { signal: 40 }),
    ] {
        assert_eq!(attempt(&sandbox, script).await.outcome, outcome, "{script}");
    }
}

#[tokio::test]
async fn a_timeout_kills_the_whole_tree_and_nothing_else() {
    let sandbox = sandbox().await;
    sh(&sandbox, "sleep 900 &").await;
    let script =
        "trap '' TERM; setsid sleep 901 & (setsid sh -c 'sleep 902 &' &); echo started; sleep 903";
    let output =
        sandbox.exec(&Command::shell(script).timeout(Duration::from_secs(2))).await.unwrap();
    assert_eq!((output.outcome, &*output.stdout_text()), (Outcome::TimedOut, "started\n"));
    assert_eq!(sh(&sandbox, "ps -C sleep -o args=").await, "sleep 900");
}

#[tokio::test]
async fn a_background_server_lives_on_and_may_keep_printing() {
    let sandbox = sandbox().await;
    sh(&sandbox, "(sleep 0.2; head -c 10000000 /dev/zero && touch /done; sleep 900) &").await;
    let is_done = async || attempt(&sandbox, "test -e /done").await.outcome.is_success();
    eventually("the server printed it all", is_done).await;
}

#[tokio::test]
async fn a_caller_that_leaves_takes_its_command_along() {
    let sandbox = sandbox().await;
    let is_running = async || attempt(&sandbox, "pgrep -x sleep").await.outcome.is_success();
    let execution = sandbox.spawn(&Command::shell("setsid sleep 900 & wait")).await.unwrap();
    eventually("it started", is_running).await;
    drop(execution);
    eventually("it was killed", async || !is_running().await).await;
}

#[tokio::test]
async fn killing_every_process_does_not_end_the_sandbox() {
    let sandbox = sandbox().await;
    attempt(&sandbox, "kill -KILL 1; kill -STOP 1; kill -KILL -1").await;
    assert_eq!(sh(&sandbox, "echo alive").await, "alive");
}

#[tokio::test]
async fn many_commands_at_once_each_get_their_own_output() {
    let sandbox = sandbox().await;
    let commands = (0..200).map(|n| sh(&sandbox, format!("echo {n}")));
    let expected: Vec<_> = (0..200).map(|n| n.to_string()).collect();
    assert_eq!(futures::future::join_all(commands).await, expected);
}

#[tokio::test]
async fn a_command_that_cannot_start_says_why() {
    let sandbox = sandbox().await;
    let valid = || Command::new(["true"]);
    for (command, kind, named) in [
        (Command::new(["no-such"]), ErrorKind::CommandNotFound, "no-such"),
        (Command::new(["/etc/passwd"]), ErrorKind::NotExecutable, "/etc/passwd"),
        (valid().cwd("/nowhere"), ErrorKind::FileNotFound, "/nowhere"),
        (valid().user("ghost"), ErrorKind::UnknownUser, "ghost"),
        (valid().arg("a\0b"), ErrorKind::BadRequest, "nul"),
        (valid().env("A=B", ""), ErrorKind::BadRequest, "A=B"),
        (Command::default(), ErrorKind::BadRequest, "empty"),
    ] {
        let error = sandbox.exec(&command).await.unwrap_err();
        assert!(error.kind == kind && error.message.contains(named), "{command:?}: {error:?}");
    }
    assert!(sandbox.exec(&valid()).await.unwrap().outcome.is_success());
}

#[tokio::test]
async fn a_spare_worker_is_unseen_harmless_when_killed_and_soon_gone() {
    let sandbox = sandbox().await;
    let processes = async || sandbox.stats().await.unwrap().processes;
    let is_alone = async || processes().await.len() == 1;
    let count = async || assert_eq!(sh(&sandbox, "set /proc/[0-9]*; echo $#").await, "3");
    eventually("the first spare left", is_alone).await;
    let init = processes().await[0].pid;
    for victim in [None, Some(0), Some(1)] {
        eventually("a spare was forked", async || {
            count().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            let mut spares = processes().await;
            spares.retain(|process| process.pid != init);
            if let Some(spare) = victim.and_then(|index: usize| spares.get(index)) {
                kill_process(Pid::from_raw(spare.pid).unwrap(), Signal::KILL).ok();
                eventually("its partner left", is_alone).await;
            }
            spares.len() == 2
        })
        .await;
        count().await;
    }
    // Beside another process there is none.
    sh(&sandbox, "sleep 600 &").await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(processes().await.len(), 2);
}
