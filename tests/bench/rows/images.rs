//! Pulling and building images.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use cordon_tests::registry::Registry;
use cordon_tests::{BASE, images_dir, scratch_dir};

use super::Row;
use crate::Bench;
use crate::race::{Measure, Race, time};
use crate::runtime::{Cli, output};

pub const ROWS: &[Row] = &[
    Row { name: "pull", is_quick: false, rounds: 3, run: pull },
    Row { name: "rebuild", is_quick: false, rounds: 10, run: rebuild },
];

/// A Debian root, and nine more layers of real files from it that bring the total to 1 GiB.
const MAKE_LAYOUT: &str = r#"
    mkdir root && tar -xf "$0" -C root --exclude ./dev
    umoci init --layout layout && umoci new --image layout:big
    add() { tar -cf layer.tar -C root "$@" && umoci raw add-layer --image layout:big layer.tar; }
    add .
    share=$((((1 << 30) - $(stat -c %s layer.tar)) / 9))
    find root -type f -printf '%s %P\n' |
        awk -v share=$share '(sum += $1 + 768) < share { sub(/^[0-9]+ /, ""); print }' >files
    for layer in 1 2 3 4 5 6 7 8 9; do add --transform "s,^,$layer/," -T "$PWD/files"; done
    rm -r root layer.tar
"#;

fn pull(bench: &Bench, rounds: usize) -> Result<()> {
    let (scratch, registry) = (scratch_dir(), Registry::start());
    let mut make = Command::new("bash");
    output(
        make.args(["-ec", MAKE_LAYOUT]).arg(images_dir().join("base.tar")).current_dir(&scratch),
    )?;
    let image = registry.push(&format!("oci:{}/layout:big", scratch.path().display()), "big", &[]);
    let sample = |program: &dyn Fn() -> Command, pull: &[&str], run: &[&str]| {
        rustix::fs::sync();
        let millis = time(|| {
            output(program().args(pull).arg(&image))?;
            output(program().args(run))
        })?;
        output(program().args(["image", "rm", &image]))?;
        Ok([millis])
    };
    Race::new([Measure("Pull 1 GiB in 10 layers, and run `true` in it", "ms")])
        .add("cordon", || sample(&Cli::command, &["image", "pull"], &["run", &image, "--", "true"]))
        .add("podman", || {
            let run = ["run", "--rm", "--network=none", &image, "true"];
            sample(&|| bench.podman.command(), &["pull", "--quiet", "--tls-verify=false"], &run)
        })
        .run(rounds)
}

/// The race's warm-up fills the caches.
fn rebuild(bench: &Bench, rounds: usize) -> Result<()> {
    let context = scratch_dir();
    let steps = (0..5)
        .map(|n| format!("ENV N={n}\nCOPY source /{n}\nWORKDIR /{n}\nRUN cat * >../joined-$N\n"));
    fs::write(
        context.path().join("Dockerfile"),
        format!("FROM {BASE}\n{}", String::from_iter(steps)),
    )?;
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("bench/rows");
    output(Command::new("cp").arg("-r").arg(source).arg(context.path().join("source")))?;
    let build = |mut program: Command, options: &[&str]| {
        program
            .args(["image", "build", "--quiet", "--tag", "rebuilt"])
            .args(options)
            .arg(context.path());
        Ok([time(|| output(&mut program))?])
    };
    Race::new([Measure("Build 20 steps that are all cached", "ms")])
        .add("cordon", || build(Cli::command(), &[]))
        .add("podman", || build(bench.podman.command(), &["--network=none", "--pull-never"]))
        .run(rounds)
}
