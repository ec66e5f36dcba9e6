//! The builder's cache, its refusals, and what it lends to a build.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use cordon_api::ImageInfo;
use cordon_tests::network::Network;
use cordon_tests::registry::Registry;
use cordon_tests::{client, cordon, sh, stdout_of};

use crate::formats::digest_of;
use crate::pull::{fresh_layer, push};
use crate::support::*;

fn build(mut cordon: Command, name: &str, context: impl AsRef<Path>) -> Command {
    cordon.args(["image", "build", "-t", name]).arg(context.as_ref());
    cordon
}

/// Builds, and returns the lines of the steps that were not cached.
fn lines_run(command: &mut Command) -> Vec<u32> {
    let output = command.output().expect("run cordon");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    said.lines()
        .filter_map(|line| line.split_once("line ")?.1.split(':').next()?.parse().ok())
        .collect()
}

async fn image(name: &str) -> ImageInfo {
    client().image(name).await.expect(name)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_runs_again_only_if_what_it_reads_has_changed() {
    let dockerfile = format!(
        "FROM base\nRUN echo {} >/first\nCOPY src /src\nARG MODE=a\nRUN cat /src/* >/all\nLABEL last=1",
        noise(9)
    );
    let files = [
        ("Dockerfile", &*dockerfile),
        ("src/a", "a"),
        ("src/ignored", ""),
        (".dockerignore", "*/ignored"),
    ];
    let context = folder_of(&files);
    assert_eq!(lines_run(&mut build(cordon(), "cached", &context)), [2, 3, 5]);
    let first = image("cached").await.id;
    assert_eq!(
        lines_run(&mut build(cordon(), "cached-elsewhere", folder_of(&files).path())),
        [0; 0]
    );
    assert_eq!(image("cached-elsewhere").await.id, first);

    for (change, options, expected) in [
        ("touch src/a; echo x | tee src/ignored unread", "", &[][..]),
        ("sed -i s/last=1/last=2/ Dockerfile", "", &[]),
        // The size and the time stay as they were.
        ("cp -p src/a old; printf b >src/a; touch -r old src/a", "", &[3, 5]),
        ("chmod +x src/a", "", &[3, 5]),
        ("mv src/a src/b", "", &[3, 5]),
        ("true", "--build-arg=MODE=b", &[5]),
        ("true", "", &[]),
        ("true", "--no-cache", &[2, 3, 5]),
    ] {
        bash(&context, change);
        assert_eq!(
            lines_run(build(cordon(), "cached", &context).args(options.split_whitespace())),
            expected,
            "{change} {options}"
        );
    }
    assert_eq!(read("cached", "/all").await, "b");
}

#[tokio::test(flavor = "multi_thread")]
async fn builds_that_race_share_each_step() {
    let dockerfile =
        format!("FROM base\nRUN sleep 0.5; : {}; cat /proc/sys/kernel/random/uuid >/id", noise(9));
    let context = folder_of(&[("Dockerfile", &dockerfile)]);
    let names = ["race:1", "race:2", "race:3"];
    let builds = names.map(|name| {
        build(cordon(), name, &context).arg("-q").stdout(Stdio::null()).spawn().unwrap()
    });
    assert!(builds.into_iter().all(|mut build| build.wait().unwrap().success()));
    for name in names {
        assert_eq!(read(name, "/id").await, read(names[0], "/id").await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_mount_outlasts_the_build_and_stays_out_of_the_image() {
    let dockerfile = format!(
        "FROM base\nARG N\nUSER nobody\nRUN --mount=type=cache,id={},target=/var/cache/new/deep,uid=65534 \
        echo $N >>/var/cache/new/deep/seen && cp /var/cache/new/deep/seen /tmp",
        noise(9)
    );
    let context = folder_of(&[("Dockerfile", &dockerfile)]);
    for argument in ["N=1", "N=2"] {
        stdout_of(build(cordon(), "cache-mount", &context).args(["--build-arg", argument]));
    }
    assert_eq!(
        sh(
            &start("cache-mount").await,
            "cat /tmp/seen; ls -d /var/cache/new /.cordon* 2>/dev/null; true"
        )
        .await,
        "1\n2"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_treats_its_destination_as_buildkit_does() {
    let dockerfile = format!(
        "FROM --platform=linux/{} base
        RUN mkdir /t && echo old >/t/real && ln -s real /t/link
        COPY .env* /t/.env
        COPY tree/file /t/link
        COPY --chmod=640 tree /t/made
        ADD --chmod=600 tree.tar /t/added",
        std::env::consts::ARCH
    );
    let context = folder_of(&[("Dockerfile", &dockerfile), ("tree/file", "new")]);
    bash(&context, "chmod 644 tree/file; tar -cf tree.tar -C tree file");
    stdout_of(&mut build(cordon(), "destinations", &context));
    let script = "cd /t; echo $(ls -A) $(readlink link) $(cat real) $(stat -c %a made */file)";
    assert_eq!(
        sh(&start("destinations").await, script).await,
        "added link made real real new 750 644 640"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_built_is_refused_with_its_line_before_anything_runs() {
    for (last, cause) in [
        ("RUN --mount=type=secret,id=a,required true", "--mount=type=secret is not supported"),
        ("COPY missing /", "missing is not there"),
        ("COPY ignored /", "ignored is ignored"),
        ("COPY ../../../etc/passwd /", "is not there"),
        ("FETCH x", "unknown instruction"),
    ] {
        let dockerfile = format!("FROM base\nRUN echo $((6 * 7))-ran\n\n{last}");
        let context = folder_of(&[
            ("Dockerfile", &dockerfile),
            ("ignored", ""),
            (".dockerignore", "ignored"),
        ]);
        for options in [&[][..], &["--dry-run"]] {
            let said = complaint_of(build(cordon(), "refused", &context).args(options));
            assert!(
                said.contains("Dockerfile:4: ")
                    && said.contains(cause)
                    && said.lines().count() == 1,
                "{said}"
            );
        }
    }
    assert!(client().find_image("refused").await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_that_fails_says_why_and_the_earlier_ones_are_kept() {
    let first = format!("FROM base\nRUN echo {} >/first\n", noise(9));
    for (last, option, cause) in [
        (
            "RUN echo no such luck; exit 3",
            "-q",
            "Dockerfile:3: the command exited with status 3; its output ends: no such luck",
        ),
        ("COPY --chown=stranger Dockerfile /", "-q", "Dockerfile:3: stranger: not in /etc/passwd"),
        ("RUN sleep 600", "--timeout=1s", "took longer than 1s"),
    ] {
        let context = folder_of(&[("Dockerfile", &format!("{first}{last}"))]);
        assert_contains(&complaint_of(build(cordon(), "failing", &context).arg(option)), cause);
        assert!(client().find_image("failing").await.unwrap().is_none());
    }
    assert_eq!(
        lines_run(&mut build(cordon(), "failing", folder_of(&[("Dockerfile", &first)]).path())),
        [0; 0]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dockerfile_saved_with_any_line_ends_builds_the_same_image() {
    let dockerfile =
        "FROM base\nCOPY . /context/\nRUN echo a \\\n b >/one\nRUN <<EOF\necho c >/two\nEOF\n";
    let mut ids = Vec::new();
    let on_windows = |text: &str| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    for save in [str::to_owned, on_windows, |text: &str| text.replace('\n', "\r")] {
        let files = [
            ("Dockerfile", &*save(dockerfile)),
            (".dockerignore", &save("Dockerfile\n.dockerignore\n")),
            ("kept", ""),
        ];
        stdout_of(&mut build(cordon(), "saved", folder_of(&files).path()));
        ids.push(image("saved").await.id);
    }
    assert_eq!(ids, [ids[0]; 3]);
    assert_eq!(sh(&start("saved").await, "ls -A /context; cat /one /two").await, "kept\na b\nc");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_base_is_pulled_or_mapped_to_another_and_needs_no_shell() {
    let (registry, (layer, content, _)) = (Registry::start(), fresh_layer(10));
    let remote = push(&registry, "shell-less", &[layer], &[]);
    let pinned = format!("ubuntu:24.04@{}", digest_of(b"anything"));
    let dockerfile = format!(
        "FROM {remote} AS bare\nCOPY Dockerfile /d/\nFROM {pinned}\nCOPY --from=bare /file /d /got/\nWORKDIR /gone\nRUN rmdir /gone"
    );
    let context = folder_of(&[("Dockerfile", &dockerfile)]);
    assert_contains(
        &complaint_of(&mut build(cordon(), "mapped", &context)),
        "cannot pull ubuntu:24.04@",
    );
    stdout_of(build(cordon(), "mapped", &context).args(["--base", "library/ubuntu:24.04=base"]));
    assert_eq!(
        sh(&start("mapped").await, "pwd; ls /got; cat /got/file").await,
        format!("/gone\nDockerfile\nfile\n{content}")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_of_many_steps_and_a_committed_snapshot_keep_every_change() {
    let steps: String = (1..=60)
        .map(|number| {
            format!("RUN echo {number} >>/log; mv /d* /d{number}\n").replace("/d*", "/d[0-9]*")
        })
        .collect();
    let context = folder_of(&[(
        "Dockerfile",
        &format!("FROM base\nENV KEPT=yes\nRUN mkdir /d0; touch /d0/inside\n{steps}"),
    )]);
    stdout_of(&mut build(cordon(), "many-steps", &context));
    let sandbox = start("many-steps").await;
    sh(&sandbox, "echo 61 >>/log").await;
    let snapshot = sandbox.snapshot().await.unwrap();
    stdout_of(cordon().args(["image", "commit", &snapshot.id().to_string(), "committed"]));
    assert_eq!(
        sh(&start("committed").await, "echo $KEPT $(wc -l </log) /d[0-9]*/*").await,
        "yes 61 /d60/inside"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_lent_ca_bundle_serves_run_and_add_and_stays_out_of_the_image() {
    let network = Network::start("");
    let certificate =
        network.sandbox(None).await.read_file("/etc/ssl/certs/ca-certificates.crt").await.unwrap();
    let context = folder_of(&[]);
    let bundle = context.path().join("ca.pem");
    fs::write(&bundle, &certificate).unwrap();
    let attempt = |body: &str, lends: bool| {
        fs::write(context.path().join("Dockerfile"), format!("FROM base\n{body}")).unwrap();
        let mut command = build(network.daemon.cordon(), "trusting", &context);
        command.args(lends.then(|| format!("--ca-bundle={}", bundle.display())));
        command
    };
    let (run, add) =
        ("RUN curl -sS https://allowed.example >/by-run", "ADD https://other.example/by-add /");
    for step in [run, add] {
        assert_contains(&complaint_of(&mut attempt(step, false)), "certificate");
    }
    stdout_of(&mut attempt(&format!("{run}\n{add}"), true));
    let sandbox = network.daemon.client().create("trusting", &Default::default()).await.unwrap();
    assert_eq!(
        sh(&sandbox, "echo $(cat /by-run) $(cat /by-add)").await,
        "this is allowed.example this is other.example"
    );
    let line = String::from_utf8_lossy(&certificate).lines().nth(2).unwrap().to_owned();
    let search = format!(
        "grep -rlF -e '{line}' /etc /dev/shm /tmp /root /usr/local; env | grep -i cert; curl -s https://allowed.example; echo $?"
    );
    assert_eq!(sh(&sandbox, search).await, "60");

    let served = digest_of(&sandbox.read_file("/by-add").await.unwrap());
    stdout_of(&mut attempt(&format!("ADD --checksum={served} http://other.example/ /file"), false));
    let wrong = format!("ADD --checksum={served} http://allowed.example/ /file");
    assert_contains(&complaint_of(&mut attempt(&wrong, false)), "has the checksum");
    network.take_visits();
    for step in [
        "ADD http://private.example/ /file",
        "RUN curl -f http://private.example",
        "RUN --network=none curl http://allowed.example",
    ] {
        assert_contains(&complaint_of(&mut attempt(step, false)), "Dockerfile:2: ");
    }
    assert_eq!(network.take_visits(), [""; 0]);
}
