//! Tries what the daemon needs from the host, for `cordon doctor`.

use std::sync::Arc;

use cordon_api::{Check, FileQuery, HostReport, ImageConfig};
use cordon_init::Action;
use tokio::io::AsyncWriteExt;

use crate::daemon::Daemon;
use crate::error::{Context, Result, fault};
use crate::lease::{Caller, Lease, ROOT, Terms};
use crate::sandbox::{Job, Order, Sandbox};
use crate::seed::{Purpose, Seed, Settings};
use crate::threads::lock;

/// The first CRIU with no published security fault.
const MENDED_CRIU: [u32; 3] = [4, 3, 1];

pub async fn host(daemon: &'static Daemon) -> HostReport {
    let check = |name: &str, result: Result<String>| {
        let passed = result.is_ok();
        Check {
            name: name.to_owned(),
            passed,
            detail: result.unwrap_or_else(|error| error.message),
        }
    };
    let kernel = format!("Linux {}", rustix::system::uname().release().to_string_lossy());
    let sandbox = start(daemon).await;
    let made = "namespaces, limits, seccomp, nftables and an idmapped overlay work";
    let mut checks = vec![
        check("kernel", Ok(kernel)),
        check("cgroups", Ok(daemon.host.cgroups.version().to_owned())),
        check(
            "resources",
            daemon.host.pressure.admit().map(|()| "the reserves are free".to_owned()),
        ),
        check("criu", criu(daemon).await),
        check("sandbox", sandbox.as_ref().map(|_| made.to_owned()).map_err(Clone::clone)),
    ];
    if let Ok(sandbox) = sandbox {
        let forked = fork_live(daemon, sandbox).await;
        checks.push(check(
            "live fork",
            forked.map(|()| "CRIU dumped and restored a process".to_owned()),
        ));
    }
    HostReport { version: env!("CARGO_PKG_VERSION").to_owned(), checks }
}

async fn criu(daemon: &Daemon) -> Result<String> {
    let program = &daemon.host.launcher.criu;
    let mut command = tokio::process::Command::new(program);
    command.args(["--no-default-config", "--version"]).env_remove("CRIU_CONFIG_FILE");
    let output = command.output().await;
    let action =
        format!("run {} (`make deps` builds one, and the package has one)", program.display());
    let said = String::from_utf8_lossy_owned(output.context(action)?.stdout);
    let version = said.split_whitespace().nth(1).unwrap_or_default();
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    if numbers[..] >= MENDED_CRIU[..] {
        return Ok(version.to_owned());
    }
    Ok(format!(
        "{version}, which has known security faults (see docs/security.md); build {} or later with CRIU_TARBALL",
        MENDED_CRIU.map(|number| number.to_string()).join(".")
    ))
}

/// No later daemon is to adopt a check's sandbox.
fn only_while_we_run() -> Result<Terms> {
    let us = Caller { pid: rustix::process::getpid().as_raw_pid(), user: ROOT };
    Ok(Lease::new(us, false, None)?.terms)
}

/// With no image, a sandbox can still run init's own jobs.
async fn start(daemon: &'static Daemon) -> Result<Arc<Sandbox>> {
    let settings =
        Settings::new(String::new(), ImageConfig::default(), lock(&daemon.default_access).clone());
    let seed = Seed::new(settings, daemon.images.files(None));
    Sandbox::start(&daemon.host, seed, only_while_we_run()?).await.map(Arc::new)
}

/// Forks while a job is halfway through writing a file.
async fn fork_live(daemon: &'static Daemon, parent: Arc<Sandbox>) -> Result<()> {
    const TEXT: &[u8] = b"forked";
    let mut writer = job(&parent, |path| Action::WriteFile { path }).await?;
    let mut input = writer.stdin.take().ok_or_else(|| fault("the job takes no input"))?;
    input.write_all(TEXT).await.context("feed a job")?;
    let child =
        Sandbox::start(&daemon.host, parent.save(Purpose::Temporary).await?, only_while_we_run()?)
            .await?;
    for _ in 0..500 {
        let read = job(&child, |path| Action::ReadFile { path }).await?.output().await;
        if read.is_ok_and(|text| text == TEXT) {
            return Ok(());
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    Err(fault("a restored process did not go on; `make deps` builds a CRIU that works here"))
}

async fn job(sandbox: &Sandbox, action: fn(String) -> Action) -> Result<Job> {
    let query = FileQuery { path: "/probe".to_owned(), ..FileQuery::default() };
    sandbox.start_job(Order::file(query, &ImageConfig::default(), action)).await
}
