//! A layer's files come out as umoci has them, any libc works, and a layer has limits.

use std::fs;
use std::process;

use cordon_api::{Command, ErrorKind, SandboxOptions};
use cordon_image::Images;
use cordon_tests::{Daemon, client, scratch_dir, sh, stdout_of};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::formats::*;
use crate::support::*;

/// Has GNU tar write three layers. The last has no entries for its directories.
const LAYERS: &str = r#"
    mkdir -p 1/t/{gone/deep,opaque/old,sticky,read-only/inner,becomes-file/x,setgid} && cd 1/t
    long=$(printf 'long%.0s' {1..60}) && mkdir -p "$long/$long"
    echo a | tee {gone/deep,opaque/old,read-only/inner,"$long/$long"}/file removed replaced \
        becomes-directory setuid capable linked large-id $'not-utf8-\xff\xfe' $'two\nlines' 한글 >/dev/null
    ln linked "$long/second" && ln -s "$long/$long/file" long-link && ln -s /nowhere dangling
    mkfifo fifo && truncate -s 30M sparse && echo end >>sparse
    echo middle | dd of=sparse bs=1M seek=7 conv=notrunc status=none
    chown 1234:5678 setuid read-only sticky && chown -h 7:8 dangling && chown 3000000:4000000 large-id
    chmod 6755 setuid && chmod 1777 sticky && chmod 2775 setgid && chmod 555 read-only{,/inner}
    python3 -c 'import os, struct
os.setxattr("capable", "security.capability", struct.pack("<5I", 0x2000001, 0x200A, 0, 0, 0))
os.setxattr("linked", "user.note", b"a\nb")'
    cd ../.. && tar -cf 1.tar --format=posix --sparse --xattrs --xattrs-include='*' -C 1 t

    mkdir -p 2/t/{opaque/new,becomes-directory,read-only,"$long"} && cd 2/t
    touch .wh.gone .wh.removed .wh.never-there opaque/.wh..wh..opq "$long/.wh.$long"
    echo b | tee replaced becomes-file becomes-directory/file read-only/added $'latin-\xe9' >/dev/null
    ln replaced "$long/third" && chown 2097153 becomes-file && chmod 500 read-only
    cd ../.. && tar -cf 2.tar --format=gnu -C 2 t

    mkdir -p 3/t/{sticky,read-only/inner} && echo c | tee 3/t/{sticky,read-only/inner}/late >/dev/null
    tar -cf 3.tar --format=ustar -C 3 t/{sticky,read-only/inner}/late
"#;

#[tokio::test]
async fn the_tree_is_the_one_that_umoci_unpacks() {
    let (scratch, layout) = (scratch_dir(), Layout::new());
    bash(&scratch, LAYERS);
    let mut layers = vec![base_layer().await];
    layers.extend([1, 2, 3].map(|number| {
        let tar = fs::read(scratch.path().join(format!("{number}.tar"))).unwrap();
        (digest_of(&tar), tar)
    }));
    for count in 1..=3 {
        let (name, bundle) =
            (format!("faithful:{count}"), scratch.path().join(format!("umoci-{count}")));
        imported(layout.list(&[(&name, &layout.image(&layers[..=count], json!({})))]), None).await;
        let source = layout.list(&[("own", &layout.image(&layers[1..=count], json!({})))]);
        bash(
            &scratch,
            &format!("umoci unpack --image {}:own {}", source.display(), bundle.display()),
        );

        let describe = ["-c", DESCRIBE, "t", "--times"];
        let theirs = stdout_of(
            process::Command::new("python3").args(describe).current_dir(bundle.join("rootfs")),
        );
        let sandbox = start(&name).await;
        let ours =
            sandbox.exec(&Command::new([&["python3"], &describe[..]].concat())).await.unwrap();
        assert_contains(&theirs, "security.capability");
        assert_same_lines(ours.stdout_text().trim(), &theirs);
        assert!(sh(&sandbox, "stat -c %b /t/sparse").await.parse::<u64>().unwrap() < 1000);
    }
}

#[tokio::test]
async fn setuid_programs_and_file_capabilities_take_effect() {
    let root = scratch_dir();
    // The host's own `id` may need a newer C library than the image has.
    let id = cordon_tests::sandbox().await.read_file("/usr/bin/id").await.unwrap();
    std::fs::write(root.path().join("id"), id).unwrap();
    bash(
        &root,
        r#"mkdir t && cp /bin/busybox t/plain && cp t/plain t/capable && mv id t && chmod 4755 t/id
        python3 -c 'import os, struct; os.setxattr("t/capable", "security.capability", struct.pack("<5I", 0x2000001, 1, 0, 0, 0))'"#,
    );
    let (own, layout) =
        (imported(root.path(), Some("privileges")).await[0].layers[0], Layout::new());
    let image = layout.image(&[base_layer().await, (own, Vec::new())], json!({"User": "nobody"}));
    imported(layout.list(&[("privileges", &image)]), None).await;
    let script = "/t/id -u; for p in plain capable; do bash -c \"exec -a grep /t/$p CapEff /proc/self/status\"; done";
    assert_eq!(
        sh(&start("privileges").await, script).await,
        "0\nCapEff:\t0000000000000000\nCapEff:\t0000000000000001"
    );
}

#[tokio::test]
async fn an_image_on_musl_with_no_shell_runs_copies_and_forks() {
    let program = r#"#include <pwd.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(void) { printf("%s %s %s", getpwuid(getuid())->pw_name, getcwd(0, 0), getenv("WORD")); }"#;
    let scratch = folder_of(&[("who.c", program), ("root/etc/passwd", "app:x:70:70::/:/none\n")]);
    bash(
        &scratch,
        "mkdir root/{lib,bin} root/tmp && chmod 1777 root/tmp && musl-gcc -o root/bin/who who.c && cp -L /lib/ld-musl-* root/lib",
    );
    let (own, layout) =
        (imported(&scratch.path().join("root"), Some("musl")).await[0].layers[0], Layout::new());
    let defaults = json!({"User": "app", "WorkingDir": "/not/there", "Env": ["WORD=hello"]});
    imported(layout.list(&[("musl", &layout.image(&[(own, Vec::new())], defaults))]), None).await;

    let sandbox = start("musl").await;
    sandbox.copy_in(&scratch.path().join("who.c"), "/tmp").await.unwrap();
    let fork = sandbox.snapshot().await.unwrap().fork(1).await.unwrap().remove(0);
    assert_eq!(
        fork.exec(&Command::new(["who"])).await.unwrap().stdout_text(),
        "app /not/there hello"
    );
    assert_eq!(fork.read_file("/tmp/who.c").await.unwrap(), program.as_bytes());
    assert_eq!(
        fork.exec(&Command::shell("true")).await.unwrap_err().kind,
        ErrorKind::CommandNotFound
    );
}

#[tokio::test]
async fn a_layer_past_a_limit_is_refused_before_its_data_is_read() {
    let daemon = Daemon::builder()
        .config("[images]\nmax_layer_bytes = 1000000\nmax_layer_entries = 50")
        .start();
    let (client, scratch) = (daemon.client(), scratch_dir());
    let mut header = tar::Header::new_gnu();
    header.set_path("huge").unwrap();
    header.set_size(1 << 40);
    header.set_cksum();
    // The stream stays open, and no data ever comes.
    let (_open, silence) = tokio::io::duplex(1);
    let error = client
        .add_layer(std::io::Cursor::new(*header.as_bytes()).chain(silence))
        .await
        .unwrap_err();
    assert_contains(
        &error.message,
        "huge: the layer has more than the daemon's limit of 1000000 bytes",
    );

    let (images, path) = (Images::new(&client).unwrap(), scratch.path().join("many.tar"));
    let write = |count| {
        let names: Vec<_> = (0..count).map(|number| format!("{number}=")).collect();
        fs::write(&path, gzip(&tar_of(&Vec::from_iter(names.iter().map(String::as_str))))).unwrap();
    };
    write(20_000);
    assert_contains(&images.import(&path, None).await.unwrap_err().message, "limit of 50 entries");
    assert!(client.images().await.unwrap().is_empty());
    write(50);
    images.import(&path, None).await.unwrap();
    client
        .create("many", &SandboxOptions::default())
        .await
        .unwrap()
        .read_file("/49")
        .await
        .unwrap();
}

#[tokio::test]
async fn a_layer_cannot_give_overlayfs_orders() {
    let mut archive = tar::Builder::new(Vec::new());
    let keys = ["trusted.overlay.opaque", "user.overlay.opaque", "user.kept"]
        .map(|key| format!("SCHILY.xattr.{key}"));
    archive.append_pax_extensions(keys.iter().map(|key| (key.as_str(), &b"y"[..]))).unwrap();
    let tar = [archive.get_ref().as_slice(), &tar_of(&["etc/", "etc/apt/"])[512..]].concat();
    let layout = Layout::new();
    let image = layout.image(&[base_layer().await, (digest_of(&tar), tar)], json!({}));
    imported(layout.list(&[("orders", &image)]), None).await;
    let script =
        "ls /etc/apt/sources.list; python3 -c 'import os; print(*os.listxattr(\"/etc/apt\"))'";
    assert_eq!(sh(&start("orders").await, script).await, "/etc/apt/sources.list\nuser.kept");
    assert!(client().image("orders").await.unwrap().own_bytes < 100_000);
}
