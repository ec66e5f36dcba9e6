//! Podman at its quickest: as root, on the kernel's overlay, with no network, log or event journal.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cordon_tests::BASE;

use super::{
    Guest, Runtime, get_under_runc, in_parallel, mend_under_runc, output, tar_of, unique_name,
};

pub struct Podman {
    storage: PathBuf,
    /// For its locks and state, on a tmpfs.
    run: String,
    runtime: &'static str,
}

impl Podman {
    pub fn new(runtime: &'static str, scratch: &Path) -> Result<Self> {
        let (storage, run) =
            (scratch.join(format!("podman-{runtime}")), format!("/run/podman-{runtime}"));
        fs::create_dir(&run)?;
        // Podman's own list of places to look would miss the newer runtimes that come first on PATH.
        let program = output(Command::new("sh").args(["-c", r#"command -v "$0""#, runtime]))?;
        let config = format!(
            "[containers]
             default_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']
             log_driver = 'none'
             [network]
             network_config_dir = '{run}/networks'
             [engine]
             cgroup_manager = 'cgroupfs'
             events_logger = 'none'
             tmp_dir = '{run}/tmp'
             runtime = '{runtime}'
             runtimes = {{ {runtime} = [{program:?}] }}"
        );
        fs::write(format!("{run}/containers.conf"), config)?;
        Ok(Self { storage, run, runtime })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new("podman");
        command.env("CONTAINERS_CONF", format!("{}/containers.conf", self.run));
        command.arg("--root").arg(&self.storage).arg(format!("--runroot={}/storage", self.run));
        command.arg("--storage-driver=overlay");
        command
    }

    fn podman(&self, args: &[&str]) -> Result<String> {
        output(self.command().args(args))
    }

    fn run(&self, mode: &str, image: &str, argv: &[&str]) -> Result<String> {
        self.podman(&[&["run", mode, "--network=none", "--pull=never", image], argv].concat())
    }

    /// Gives Podman the files of one of Cordon's images, under the same name.
    pub fn copy_from_cordon(&self, image: &str) -> Result<()> {
        let mut export = super::Cli::command()
            .args(["image", "export", image])
            .stdout(Stdio::piped())
            .spawn()?;
        let tar = export.stdout.take().context("no pipe")?;
        let imported =
            self.command().args(["import", "--quiet", "-", image]).stdin(tar).output()?;
        ensure!(
            export.wait()?.success() && imported.status.success(),
            "cannot copy {image}: {imported:?}"
        );
        Ok(())
    }

    /// The nearest that Podman has to an idle fork.
    pub fn run_in_commit(&self, parent: &Guest, argv: &[&str]) -> Result<String> {
        self.run("--rm", &self.podman(&["commit", "--quiet", &parent.id])?, argv)
    }
}

impl Runtime for Podman {
    fn name(&self) -> &'static str {
        if self.runtime == "runc" { "podman on runc" } else { "podman" }
    }

    fn import(&self, image: &str) -> Result<()> {
        self.podman(&["import", "--quiet", &tar_of(image).to_string_lossy(), image]).map(drop)
    }

    fn run_true(&self) -> Result<()> {
        self.run("--rm", BASE, &["true"]).map(drop)
    }

    fn create(&self, image: &str, service: Option<&[&str]>) -> Result<String> {
        self.run("--detach", image, service.unwrap_or(&["sleep", "infinity"]))
    }

    fn exec(&self, id: &str, argv: &[&str]) -> Result<String> {
        self.podman(&[&["exec", id], argv].concat())
    }

    fn get(&self, id: &str) -> Result<String> {
        get_under_runc(id)
    }

    /// Only an exported checkpoint holds the changed files, and can start a second container.
    fn snapshot(&self, id: &str) -> Result<String> {
        let archive = format!("/run/{}.tar", unique_name());
        let export = format!("--export={archive}");
        self.podman(&[
            "container",
            "checkpoint",
            "--leave-running",
            "--compress=none",
            &export,
            id,
        ])?;
        Ok(archive)
    }

    fn restore(&self, archive: &str, count: usize) -> Result<Vec<String>> {
        in_parallel(0..count, |_| {
            let restore = ["container", "restore", "--import", archive, "--name", &unique_name()];
            mend_under_runc(self.podman(&restore)?)
        })
    }

    fn remove(&self, id: &str) -> Result<()> {
        self.podman(&["rm", "--force", "--time=0", id]).map(drop)
    }

    fn remove_snapshot(&self, archive: &str) -> Result<()> {
        Ok(fs::remove_file(archive)?)
    }
}
