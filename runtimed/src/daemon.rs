//! The daemon's parts, and the order in which they start and stop.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Mutex;

use cordon_gate::Gate;
use nix::unistd::Group;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

use crate::cgroup::Hierarchy;
use crate::config::Config;
use crate::cpus::CpuAllocator;
use crate::criu::Budget;
use crate::error::{Context, Result, bad_request};
use crate::host::Host;
use crate::images::Images;
use crate::launcher::Launcher;
use crate::metrics::Metrics;
use crate::network::Access;
use crate::pressure::Pressure;
use crate::sandbox::Pool;
use crate::sandboxes::Sandboxes;
use crate::snapshots::Snapshots;
use crate::store::{self, Records};
use crate::threads::lock;
use crate::{Args, api, criu, pressure, threads};

/// It is never dropped, so what its records name stays on disk.
pub struct Daemon {
    pub host: Host,
    pub images: Images,
    pub sandboxes: Sandboxes,
    pub snapshots: Snapshots,
    pub metrics: Metrics,
    pub default_access: Mutex<Access>,
}

/// Serves until SIGTERM or SIGINT.
pub async fn run(
    args: &Args,
    config: Config,
    cgroups: &'static Hierarchy,
    launcher: Launcher,
) -> Result<()> {
    let watch = |kind| signal(kind).context("handle signals");
    let (mut terminate, mut interrupt, mut hang_up) = (
        watch(SignalKind::terminate())?,
        watch(SignalKind::interrupt())?,
        watch(SignalKind::hangup())?,
    );
    let _lease_broken = watch(SignalKind::io())?;

    let listener = listen(&args.socket, config.socket_group.as_deref())?;
    let scraped = config.metrics_address.map(|address| {
        std::net::TcpListener::bind(address).context(format_args!("listen at {address}"))
    });
    let (scraped, daemon) = (scraped.transpose()?, Daemon::start(config, cgroups, launcher).await?);
    scraped.into_iter().try_for_each(|listener| api::serve_metrics(daemon, listener))?;
    tracing::info!("listening at {}", args.socket.display());
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    threads::clean_up(|| criu::warm_up(&daemon.host));
    let pool = tokio::spawn(daemon.host.pool.keep_full(&daemon.host));
    let reload = async {
        while hang_up.recv().await.is_some() {
            match Config::load(args.config.as_deref()).and_then(|config| daemon.reload(config)) {
                Ok(()) => tracing::info!("reloaded the settings"),
                Err(error) => tracing::error!("keeping the old settings: {error}"),
            }
        }
    };
    tokio::select! {
        // As a task, it wakes no second thread for each connection.
        _ = AbortOnDropHandle::new(tokio::spawn(api::serve(daemon, listener))) => {}
        () = pressure::watch(daemon) => {}
        () = reload => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    let _ = fs::remove_file(&args.socket);
    daemon.host.pool.close();
    daemon.sandboxes.close(args.keep_sandboxes).await;
    daemon.snapshots.close();
    let _ = pool.await;
    threads::finish_cleaning_up().await;
    daemon.host.launcher.stop();
    daemon.images.sync().and(daemon.snapshots.sync())
}

impl Daemon {
    /// Adopts the sandboxes that the last daemon left whole, and sweeps up the rest.
    async fn start(
        config: Config,
        cgroups: &'static Hierarchy,
        launcher: Launcher,
    ) -> Result<&'static Self> {
        let (default_access, leftovers) = (config.default_access()?, store::Leftovers::list()?);
        let (images, snapshots) = (Records::open("images")?, Records::open("snapshots")?);
        let (records, sandboxes) = Records::for_this_boot("sandboxes")?;
        let host = Host {
            cgroups,
            cpus: CpuAllocator::new(launcher.pid())?,
            launcher,
            gate: Gate::new(config.gate)?,
            pool: Pool::default(),
            memory_images: Budget::new(
                config.snapshots.max_memory_bytes,
                config.snapshots.max_disk_bytes,
            ),
            pressure: Pressure::new(config.reserve),
            records,
        };
        let daemon: &'static Self = Box::leak(Box::new(Self {
            images: Images::new(images, config.images)?,
            sandboxes: Sandboxes::default(),
            snapshots: Snapshots::new(snapshots, &host.memory_images),
            metrics: Metrics::default(),
            default_access: default_access.into(),
            host,
        }));
        daemon.host.cpus.start_monitor()?;
        daemon.sandboxes.adopt(&daemon.host, sandboxes).await?;
        criu::migrate_checkpoints(&daemon.snapshots, &daemon.sandboxes).await;
        leftovers.sweep();
        Ok(daemon)
    }

    /// Changes nothing if it fails.
    fn reload(&self, config: Config) -> Result<()> {
        let default_access = config.default_access()?;
        self.host.gate.configure(config.gate)?;
        *lock(&self.default_access) = default_access;
        *lock(&self.images.config) = config.images;
        self.host.pressure.set_reserve(config.reserve);
        Ok(())
    }
}

/// The socket appears only once it has its permissions.
fn listen(socket: &Path, group: Option<&str>) -> Result<UnixListener> {
    let failed = format!("listen at {}", socket.display());
    let refuse =
        |why| Err(bad_request(format!("cannot {failed}: {why}; choose another with --socket")));
    if socket.symlink_metadata().is_ok_and(|found| !found.file_type().is_socket()) {
        return refuse("a file is there");
    }
    if std::os::unix::net::UnixStream::connect(socket).is_ok() {
        return refuse("another daemon is there");
    }
    let gid = Group::from_name(group.unwrap_or("cordon"))
        .context("look up a group")?
        .map(|group| group.gid);
    if let (Some(name), None) = (group, gid) {
        return Err(bad_request(format!(
            "there is no group {name:?}; add it, or change socket_group"
        )));
    }
    let partial = socket.with_added_extension("new");
    let _ = fs::remove_file(&partial);
    (|| {
        socket.parent().map_or(Ok(()), fs::create_dir_all)?;
        let listener = UnixListener::bind(&partial)?;
        std::os::unix::fs::chown(&partial, None, gid.map(Into::into))?;
        fs::set_permissions(&partial, Permissions::from_mode(0o660))?;
        fs::rename(&partial, socket).map(|()| listener)
    })()
    .context(&failed)
}
