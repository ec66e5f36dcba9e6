//! What a fork carries over.

use std::time::Duration;

use cordon_api::{Command, Frame};
use cordon_tests::{sandbox, sh};

use crate::Workload;

/// Each copy counts on from where it was forked, whatever the others do.
async fn counts_on_in_every_generation(name: &'static str) {
    let parent = Workload::start(name).await;
    assert_eq!(parent.step().await, "1");
    let child = parent.fork().await;
    assert_eq!(parent.step().await, "2", "in the parent");
    assert_eq!(parent.step().await, "3", "in the parent");
    drop(parent);
    assert_eq!(child.step().await, "2", "in the child");
    let grandchild = child.fork().await;
    assert_eq!(child.step().await, "3", "in the child, once forked");
    assert_eq!(grandchild.step().await, "3", "in the grandchild");
    assert_eq!(grandchild.step().await, "4", "in the grandchild");
}

macro_rules! workloads {
    ($($name:ident)*) => {$(
        #[tokio::test]
        async fn $name() {
            counts_on_in_every_generation(stringify!($name)).await;
        }
    )*};
}

workloads! {
    bash tmux sudo python node go jvm postgresql redis sqlite_wal sqlite_journal
    file_locks deleted_files deleted_name_of_a_hard_link deleted_directory shared_memory system_v_ipc
    timers terminal controlling_terminal unix_sockets non_root_user busy_connection busy_listener
    unaccepted_connections named_semaphore inode_numbers file_watches
}

/// Hands a run down a line of forks, each of which catches it at another moment.
async fn ends_well_in_every_generation(name: &'static str, result: &str) {
    let mut line = vec![Workload::start(name).await];
    for generation in 0..3 {
        let child = line[generation].fork().await;
        line.push(child);
        sh(&line[generation + 1].sandbox, "test ! -e /work/ended").await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    for workload in line {
        assert_eq!(workload.step().await, result);
    }
}

#[tokio::test]
async fn cargo_build() {
    ends_well_in_every_generation("cargo", "36").await;
}

#[tokio::test]
async fn pytest_run() {
    ends_well_in_every_generation("pytest", "60 passed").await;
}

#[tokio::test]
async fn a_fork_catches_processes_that_are_being_spawned() {
    let parent = sandbox().await;
    let spawner = "import os\nwhile os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)[1] == 0: \
                   open('/alive', 'w')";
    sh(&parent, format!("python3 -c \"{spawner}\" &")).await;
    let is_alive = "rm -f /alive; timeout 60 sh -c 'until test -e /alive; do sleep 0.01; done'";
    for _ in 0..10 {
        sh(&parent, is_alive).await;
        sh(&parent.fork(1).await.expect("fork")[0], is_alive).await;
    }
}

#[tokio::test]
async fn an_exec_in_flight_streams_on_in_the_parent_and_runs_on_in_the_child() {
    let parent = sandbox().await;
    let script =
        "seq 500000; until test -e /go; do sleep 0.01; done; seq 500001 600000; touch /ended";
    let mut execution = parent.spawn(&Command::shell(script)).await.expect("start a command");
    let Frame::Stdout(first) = execution.next_frame().await else { panic!("no output") };
    let child = parent.fork(1).await.expect("fork").remove(0);

    sh(&parent, "touch /go").await;
    let rest = execution.output().await.expect("read the rest");
    let expected: String = (1..=600_000).map(|number| format!("{number}\n")).collect();
    assert!(rest.outcome.is_success());
    assert!([&first[..], &rest.stdout].concat() == expected.as_bytes(), "the stream differs");

    sh(&child, "test ! -e /ended && touch /go").await;
    sh(&child, "timeout 60 sh -c 'until test -e /ended; do sleep 0.01; done'").await;
}

#[tokio::test]
async fn what_cannot_be_saved_is_refused_in_the_way_that_makes_programs_fall_back() {
    let script = r#"python3 -c '
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
def show(result): print("ok" if result >= 0 else errno.errorcode[ctypes.get_errno()], end=" ")
show(libc.syscall(425, 1, ctypes.create_string_buffer(120)))  # io_uring_setup
show(libc.pkey_alloc(0, 0))
show(libc.socket(2, 1, 262))  # MPTCP
show(libc.socket(2, 1, 6))  # TCP
show(libc.unshare(0x400))  # CLONE_FILES
'
    for kind in user mount net pid ipc uts cgroup time; do unshare --$kind true 2>&- && echo $kind; done; true"#;
    assert_eq!(sh(&sandbox().await, script).await, "ENOSYS ENOSYS EPROTONOSUPPORT ok ok");
}
