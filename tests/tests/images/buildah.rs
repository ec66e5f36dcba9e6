//! A Dockerfile gives the same files and configuration as it does with buildah.

use std::fs;
use std::path::Path;
use std::process::Command;

use cordon_api::ImageConfig;
use cordon_tests::{cordon, stdout_of};
use serde_json::{Value, json};

use crate::support::*;

const CONTEXT: &str = r#"
    mkdir -p root/{bin,etc,tmp} tree/{sub/deep,empty,skipped} packed/inner && chmod 1777 root/tmp
    cp /bin/busybox root/bin && for name in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox root/bin/$name; done
    printf 'root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n' >root/etc/passwd
    printf 'root:x:0:\napp:x:1001:\nstaff:x:50:app\n' >root/etc/group
    for name in a.txt b.txt notes.md README.md 'with space' tree/{top,x.log,sub/one,sub/deep/y.log,skipped/{not,kept}} packed/inner/file; do
        echo "$name" >"$name"
    done
    chmod 750 tree/sub && chmod 711 tree/top && chown 77:88 a.txt tree/sub/one packed/inner/file
    ln -s sub/one tree/link && ln -s a.txt link.txt
    tar -czf packed.tar.gz packed && tar -cJf packed.txz -C packed inner && gzip -nk b.txt
    printf '# comment\n*.md\n!README.md\n**/*.log\ntree/skipped/*\n!tree/skipped/kept\n' >.dockerignore
"#;
const START: &str = "FROM scratch AS start\nCOPY root /\n";
/// Each runtime brings its own of these.
const OF_THE_RUNTIME: [&str; 8] =
    ["dev", "proc", "sys", "run", "etc/hosts", "etc/hostname", "etc/resolv.conf", "etc/mtab"];

fn describe(root: &Path) -> String {
    bash(root, &format!("rm -rf {}", OF_THE_RUNTIME.join(" ")));
    stdout_of(Command::new("python3").args(["-c", DESCRIBE]).arg(root))
}

fn with_buildah(scratch: &Path, options: &str) -> (String, ImageConfig) {
    let script = format!(
        r#"export TMPDIR=$PWD && mount -t tmpfs run /run && mount --mkdir -t tmpfs cache /var/lib/containers
        buildah() {{ command buildah --root "$PWD/storage" --runroot /run/storage --storage-driver vfs "$@"; }}
        running=(--isolation chroot --ulimit nofile=1024 --ulimit nproc=4096 --pull-never)
        buildah build "${{running[@]}}" --format docker -t built -f theirs {options} context >&2
        buildah mount "$(buildah from "${{running[@]}}" built | tail -n 1)"
        buildah inspect --type image built"#
    );
    let mut unshare = Command::new("unshare");
    let output =
        stdout_of(unshare.args(["--mount", "--net", "bash", "-ec", &script]).current_dir(scratch));
    let (root, image) = output.split_once('\n').expect(&output);
    let config = &serde_json::from_str::<Value>(image).expect(image)["Docker"]["config"];
    let keys = |name: &str| {
        json!(Vec::from_iter(config[name].as_object().into_iter().flat_map(|map| map.keys())))
    };
    let mut fields = json!({
        "env": config["Env"], "working_dir": config["WorkingDir"], "user": config["User"],
        "entrypoint": config["Entrypoint"], "cmd": config["Cmd"], "shell": config["Shell"],
        "labels": config["Labels"], "exposed_ports": keys("ExposedPorts"), "volumes": keys("Volumes"),
        "stop_signal": config["StopSignal"], "healthcheck": config["Healthcheck"]["Test"], "on_build": config["OnBuild"],
    });
    fields.as_object_mut().expect("an object").retain(|_, value| !value.is_null() && *value != "");
    let mut config: ImageConfig = serde_json::from_value(fields).expect(image);
    config.labels.remove("io.buildah.version");
    (describe(root.as_ref()), config)
}

fn with_cordon(scratch: &Path, options: &str) -> (String, ImageConfig) {
    let name = format!("like-buildah:{}", noise(8));
    let mut build = cordon();
    build
        .current_dir(scratch)
        .args(["image", "build", "--json", "-t", &name, "-f", "ours", "context"]);
    let built: Value =
        serde_json::from_str(&stdout_of(build.args(options.split_whitespace()))).expect("JSON");
    let archive = fs::File::create(scratch.join("export.tar")).expect("make a file");
    stdout_of(cordon().args(["image", "export", &name]).stdout(archive));
    bash(scratch, "mkdir export && tar -xf export.tar --xattrs --numeric-owner -C export");
    (
        describe(&scratch.join("export")),
        serde_json::from_value(built[0]["config"].clone()).expect("a configuration"),
    )
}

/// Returns the description of the files.
fn compare(ours: &str, theirs: &str, options: &str) -> String {
    let scratch = folder_of(&[("ours", ours), ("theirs", theirs), ("context/.dockerignore", "")]);
    bash(scratch.path().join("context"), CONTEXT);
    let [mut ours, mut theirs] =
        [with_cordon, with_buildah].map(|build| build(scratch.path(), options));
    assert_same_lines(&ours.0, &theirs.0);
    for (_, config) in [&mut ours, &mut theirs] {
        config.env.sort();
        // Later releases of buildah write the default down.
        config.working_dir.get_or_insert_with(|| "/".to_owned());
    }
    assert_eq!(ours.1, theirs.1);
    ours.0
}

fn assert_agree(dockerfile: &str, options: &str, some_file: &str) {
    assert_contains(&compare(dockerfile, dockerfile, options), some_file);
}

#[test]
fn copy_and_add() {
    let body = r#"
        COPY a.txt renamed
        COPY a.txt b.txt ./several/
        COPY *.md /wild/
        COPY ["with space", "/json form/"]
        COPY tree /tree
        COPY tree/sub/ /tree/
        COPY link.txt /followed
        COPY a.txt /tmp
        COPY --chown=app:staff tree /owned/deep/
        COPY --chown=12 --chmod=600 b.txt /numbers/
        WORKDIR /work
        WORKDIR below
        COPY b.txt ../up.txt
        ADD packed.tar.gz /added
        ADD packed.txz b.txt.gz a.txt /mixed/
        COPY packed.tar.gz .
    "#;
    assert_agree(&format!("{START}{body}"), "", "./added/packed/inner/file");
}

#[test]
fn run_in_each_form_with_users_shells_and_variables() {
    let body = r#"
        ARG GIVEN=default PLAIN=plain
        ARG UNSET
        ENV A=1 QUOTED="two words" ESCAPED=a\ b
        ENV A=2 B=$A C=${UNSET:-fallback} D=${PLAIN:+set}
        ENV OLD the old form
        RUN echo "$GIVEN $PLAIN ${UNSET-none} $A $B $C $D $QUOTED $ESCAPED $OLD $PATH $HOME" >/variables
        run mkdir -p /d/gone /d/moved/in /home/app && echo x >/d/one && ln /d/one /d/two \
            # a comment in the middle
            && chown app /home/app && mkfifo /d/fifo && umask >/d/umask
        RUN rm -r /d/gone /bin/vi && mv /d/moved /d/arrived && echo y >>/d/two && chmod 4755 /d/one
        RUN rm -r /d/arrived/in && mkdir /d/arrived/in && touch /d/arrived/in/new
        RUN ["touch", "/exec $A"]
        SHELL ["/bin/env", "THROUGH=shell", "sh", "-c"]
        USER app
        WORKDIR /home/app
        RUN echo "$THROUGH $(id -u) $(id -g) $HOME $PWD" >who
        USER 5:6
        RUN id -u >/tmp/numeric
    "#;
    assert_agree(&format!("{START}{body}"), "--build-arg GIVEN=given", "./home/app/who");
}

#[test]
fn stages_mounts_and_metadata() {
    let dockerfile = format!(
        r#"ARG BASE=start VERSION=1.2
        {START}
        FROM $BASE AS maker
        RUN mkdir -p /out/sub && echo made >/out/sub/file && chown -R app /out/sub && ln -s sub/file /out/link
        ENV INHERITED=yes
        CMD ["dropped"]
        FROM maker AS wanted
        ARG VERSION
        COPY --from=maker /out /by-name
        COPY --from=1 --chown=3:4 /out/sub/f* /by-number/
        RUN --mount=type=cache,target=/tmp/cache echo kept >/tmp/cache/file
        RUN --mount=type=cache,target=/tmp/cache cp /tmp/cache/file /from-cache
        RUN --mount=type=bind,source=tree,target=/out cat /out/top >/from-context
        RUN --mount=type=tmpfs,target=/out touch /out/lost
        LABEL version=$VERSION "with space"="a b"
        EXPOSE 80 53/udp
        STOPSIGNAL SIGINT
        HEALTHCHECK --interval=5s CMD true || exit 1
        ENTRYPOINT ["/bin/echo", "$VERSION"]
        CMD in a shell
        VOLUME ["/tmp"]
        ONBUILD RUN true
        FROM start
        RUN false"#
    );
    // Debian 12's buildah skips a stage that is named only through a variable, and loses the files
    // that a mount has covered.
    let theirs = dockerfile
        .replace("FROM $BASE", "FROM start")
        .replace("=/out cat /out", "=/gone cat /gone")
        .replace("=/out touch /out", "=/gone touch /gone");
    assert_contains(&compare(&dockerfile, &theirs, "--target wanted"), "./from-cache");
}

/// Debian 12's buildah knows no here-document, so it is given the same in other words.
#[test]
fn here_documents() {
    let ours = "ARG WORD=word
RUN <<EOF\necho one >/script\n# no comment of the Dockerfile's\necho $WORD >>/script\nEOF
RUN cat <<-'A' >/first && cat <<B >/second\n\t$WORD\n\tA\n$WORD\nB
RUN <<EOF\n#!/bin/awk -f\nBEGIN { print 6 * 7 >\"/by-awk\" }\nEOF
COPY --chmod=755 <<EOF /copied\n\"$WORD\" \\$WORD\nEOF
COPY <<'one' <<two /both/\n$WORD\none\n2\ntwo";
    let theirs = r#"ARG WORD=word
        RUN printf 'one\nword\n' >/script && echo '$WORD' >/first && echo word >/second && echo 42 >/by-awk
        RUN echo '"word" $WORD' >/copied && chmod 755 /copied
        RUN mkdir /both && echo '$WORD' >/both/one && echo 2 >/both/two"#;
    assert_contains(
        &compare(&format!("{START}{ours}"), &format!("{START}{theirs}"), ""),
        "./both/two",
    );
}
