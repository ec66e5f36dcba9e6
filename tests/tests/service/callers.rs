//! Users of one daemon are kept apart.

use std::os::unix::process::CommandExt;
use std::process::Command;

use cordon_tests::{built, scratch_dir, stdout_of};

use crate::daemon_with;

#[test]
fn one_user_can_neither_see_nor_touch_what_is_anothers() {
    let (daemon, home) = (daemon_with("socket_group = 'root'"), scratch_dir());
    // The checkout may be closed to other users.
    for program in ["cordon", "cordon-full"] {
        std::fs::copy(built(program), home.path().join(program)).unwrap();
    }
    let by = |user: u32, words: &str| {
        let mut command = Command::new(home.path().join("cordon"));
        command.uid(user).gid(0).current_dir("/").env_clear().env("CORDON_SOCKET", daemon.socket());
        command.args(words.split(' '));
        command
    };
    let (ann, bob) = (61_001, 61_002);
    let sandbox = stdout_of(&mut by(ann, "create base"));
    stdout_of(&mut by(ann, &format!("exec {sandbox} -- touch /anns")));
    let snapshot = stdout_of(&mut by(ann, &format!("snapshot {sandbox}")));
    assert_eq!(
        ["ls -q", "snapshot ls -q", "stats -q"].map(|list| stdout_of(&mut by(bob, list))),
        [""; 3]
    );
    assert_eq!([ann, 0].map(|user| stdout_of(&mut by(user, "ls -q"))), [sandbox.as_str(); 2]);

    let commit = format!("image commit {snapshot} base");
    let of_sandbox = [
        "inspect @",
        "exec @ -- true",
        "cp /etc/passwd @:/tmp",
        "egress @",
        "policy set @ open",
        "snapshot @",
        "fork @",
        "rm @",
    ];
    let of_snapshot = [format!("fork {snapshot}"), commit, format!("rm {snapshot}")];
    for words in of_sandbox.map(|words| words.replace('@', &sandbox)).into_iter().chain(of_snapshot)
    {
        let refusal = String::from_utf8(by(bob, &words).output().unwrap().stderr).unwrap();
        assert!(
            refusal.contains("no sandbox") || refusal.contains("no snapshot"),
            "{words}: {refusal}"
        );
        stdout_of(&mut by(ann, &words));
    }

    let has_anns = |user| by(user, "run base -- ls /anns").output().unwrap().status.success();
    assert_eq!([ann, bob, 0].map(has_anns), [true, false, false]);
    assert!(
        String::from_utf8(by(bob, "image rm base").output().unwrap().stderr)
            .unwrap()
            .contains("root's")
    );
    for child in stdout_of(&mut by(ann, "ls -q"))
        .lines()
        .chain(stdout_of(&mut by(ann, "snapshot ls -q")).lines())
    {
        stdout_of(&mut by(ann, &format!("rm {child}")));
    }
    stdout_of(&mut by(bob, "image prune --budget 1"));
    assert!(has_anns(ann));
    stdout_of(&mut by(ann, "image rm base"));
    stdout_of(&mut by(ann, "run base -- test ! -e /anns"));
}
