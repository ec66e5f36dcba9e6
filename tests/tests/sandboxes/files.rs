use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use cordon_api::ErrorKind;
use cordon_tests::{client, sandbox, scratch_dir, sh};

#[tokio::test]
async fn a_tree_goes_in_and_comes_back_the_same() {
    let (sandbox, host) = (sandbox().await, scratch_dir());
    let at = |path| host.path().join(path);
    let mut bytes = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    fs::create_dir_all(at("tree/empty")).unwrap();
    fs::write(at("tree/a b\n"), &bytes).unwrap();
    fs::set_permissions(at("tree/a b\n"), PermissionsExt::from_mode(0o751)).unwrap();
    symlink("/etc/hostname", at("tree/link")).unwrap();

    sandbox.copy_in(&at("tree"), "/opt").await.unwrap();
    assert_eq!(sh(&sandbox, "cat /opt/tree/link; stat -c %U /opt/tree/a*").await, "sandbox\nroot");
    sandbox.copy_out("/opt/tree", &at("back")).await.unwrap();
    assert!(fs::read(at("back/a b\n")).unwrap() == bytes && at("back/empty").is_dir());
    assert_eq!(at("back/a b\n").metadata().unwrap().permissions().mode() & 0o777, 0o751);
    assert_eq!(fs::read_link(at("back/link")).unwrap().to_str(), Some("/etc/hostname"));
}

#[tokio::test]
async fn a_link_in_the_sandbox_never_leads_to_the_host() {
    let (sandbox, host) = (sandbox().await, scratch_dir());
    let canary = host.path().join("canary");
    fs::write(&canary, "host").unwrap();
    sh(&sandbox, format!("mkdir -p {0:?}; ln -s /../..{1} /link", host.path(), canary.display()))
        .await;

    assert_eq!(sandbox.read_file("/link").await.unwrap_err().kind, ErrorKind::FileNotFound);
    sandbox.write_file("/link", "sandbox").await.unwrap();
    assert_eq!(sandbox.read_file("/link").await.unwrap(), b"sandbox");
    assert_eq!(fs::read(canary).unwrap(), b"host");
}

#[tokio::test]
async fn a_file_error_has_its_kind_and_its_path() {
    let sandbox = sandbox().await;
    let error = sandbox.read_file("/etc").await.unwrap_err();
    assert!(error.kind == ErrorKind::IsADirectory && error.message.contains("/etc"), "{error:?}");
    let error = sandbox.write_file("/dev/new", vec![0; 8 << 20]).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::PermissionDenied, "{error}");
    sandbox.write_file("/new/deep/empty", "").await.unwrap();
    assert_eq!(sandbox.read_file("/new/deep/empty").await.unwrap(), b"");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_reaches_a_caller_that_is_still_sending() {
    let (client, sandbox) = (client(), sandbox().await);
    let (gone, contents) = (client.sandbox(sandbox.id()), &*vec![0_u8; 4 << 20].leak());
    gone.write_file("/file", contents).await.unwrap();
    sandbox.remove().await.unwrap();
    // Each is a race between the reply and the next write.
    for _ in 0..200 {
        let error = gone.write_file("/file", contents).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::SandboxGone, "{error}");
        // The sender ends only if the request lets go of its input.
        let ((mut writer, reader), mut junk) = (tokio::io::duplex(1 << 20), tokio::io::repeat(1));
        let (_, added) =
            tokio::join!(tokio::io::copy(&mut junk, &mut writer), client.add_layer(reader));
        assert_eq!(added.unwrap_err().kind, ErrorKind::BadRequest);
    }
}
