//! The bytes of init's messages and of its helper commands. A sandbox's init outlives an upgrade
//! of the daemon and of the client, so Rust names may change here, and expected bytes may not.

use std::time::Duration;

use cordon_init::{Action, Failure, Job, Pipes, Reply, Request, Step};
use cordon_tree::errand::Errand;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Asserts that `message` encodes to `expected_hex`, and that those bytes decode to it.
#[track_caller]
fn assert_postcard<T: Serialize + DeserializeOwned>(message: T, expected_hex: &str) {
    let encode = |message: &T| hex::encode(postcard::to_stdvec(message).expect("encode"));
    let expected_hex = expected_hex.replace(' ', "");
    assert_eq!(encode(&message), expected_hex);
    let bytes = hex::decode(&expected_hex).expect("the expected bytes are hexadecimal");
    assert_eq!(encode(&postcard::from_bytes(&bytes).expect("decode")), expected_hex);
}

#[track_caller]
fn assert_json(command: Errand, expected: &str) {
    let encode = |command: &Errand| serde_json::to_string(command).expect("encode");
    assert_eq!(encode(&command), expected);
    assert_eq!(encode(&serde_json::from_str(expected).expect("decode")), expected);
}

#[test]
fn requests_to_init_have_the_released_bytes() {
    let pipes = Pipes { has_stderr: true, has_stdin: false };
    let timeout = Some(Duration::new(5, 7));
    assert_postcard(Request::Start { ticket: 300, timeout, pipes }, "00 ac02 010507 0100");
    assert_postcard(Request::Start { ticket: 2, timeout: None, pipes }, "00 02 00 0100");
    assert_postcard(Request::Release { ticket: 9 }, "01 09");
    assert_postcard(Request::Disown, "02");
    assert_postcard(Request::Survey { ticket: 9 }, "03 09");
    assert_postcard(Request::Prepare, "04");
}

#[test]
fn replies_from_init_have_the_released_bytes() {
    assert_postcard(Reply::Exited(200), "00 c8");
    assert_postcard(Reply::Signaled(9), "01 09");
    assert_postcard(Reply::TimedOut, "02");
    let steps = [Step::Fork, Step::FindUser, Step::EnterDirectory, Step::Act];
    for (index, step) in steps.into_iter().enumerate() {
        let failure = Failure { step, errno: Some(2), detail: "d".into() };
        assert_postcard(Reply::Failed(failure), &format!("03 {index:02x} 0104 0164"));
    }
    assert_postcard(Reply::Surveyed { idle: true }, "04 01");
}

#[test]
fn jobs_for_init_have_the_released_bytes() {
    let argv = vec!["a".into()];
    let env = vec![("k".into(), "v".into())];
    for (action, action_hex) in [
        (Action::Exec { argv, env }, "00 010161 01016b0176"),
        (Action::ReadFile { path: "p".into() }, "01 0170"),
        (Action::WriteFile { path: "p".into() }, "02 0170"),
        (Action::Pack { path: "p".into() }, "03 0170"),
        (Action::Unpack { path: "p".into(), name: Some("n".into()) }, "04 0170 01016e"),
    ] {
        let job = Job { action, user: "u".into(), cwd: "/".into() };
        assert_postcard(job, &format!("{action_hex} 0175 012f"));
    }
}

#[test]
fn helper_commands_have_the_released_json() {
    assert_eq!(cordon_tree::errand::PROGRAM, "/dev/cordon-init");
    assert_json(
        Errand::Send { pattern: "/p".into(), exclude: vec!["e".into()] },
        r#"{"Send":{"pattern":"/p","exclude":["e"]}}"#,
    );
    assert_json(Errand::SendRoot, r#""SendRoot""#);
    let owner = Some("u".into());
    assert_json(
        Errand::Receive { destination: "/d".into(), may_rename: true, owner, mode: Some(8) },
        r#"{"Receive":{"destination":"/d","may_rename":true,"owner":"u","mode":8}}"#,
    );
    assert_json(
        Errand::MakeDirectory { path: "/p".into(), owner: "u".into(), mode: None },
        r#"{"MakeDirectory":{"path":"/p","owner":"u","mode":null}}"#,
    );
    assert_json(Errand::Cover { path: "/p".into() }, r#"{"Cover":{"path":"/p"}}"#);
    assert_json(Errand::Uncover, r#""Uncover""#);
    assert_json(
        Errand::Connect { host: "h".into(), port: 80 },
        r#"{"Connect":{"host":"h","port":80}}"#,
    );
}
