//! Saves a sandbox's processes and files at one instant, and leaves them as they were.

use std::io;
use std::time::Duration;

use cordon_nursery::criu::Task;
use nix::sched::CloneFlags;
use rust_criu::rust_criu_protobuf::rpc::Criu_req_type;

use super::census::Census;
use super::connections::Connections;
use super::images::{DUMP, Images};
use super::open_files::OpenFiles;
use super::rpc::{Criu, Event};
use super::server::{Server, Shared};
use super::shortcut::{Preloaded, Shortcut};
use super::sockets::Sockets;
use super::stopped::Stopped;
use super::{Checkpoint, diagnosis, edit, init_executable, obstacles, options, regions, watches};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::files::{Dir, Files};
use crate::host::Host;
use crate::sandbox::Body;
use crate::seed::Purpose;
use crate::threads::beside;

/// Much that is in a dump's way passes by itself, so the sandbox runs this long between attempts.
const PAUSES_MILLIS: [u64; 7] = [1, 2, 5, 10, 30, 100, 300];

/// The calling thread must be isolated.
pub fn save(host: &Host, body: &mut Body, purpose: Purpose) -> Result<(Files, Checkpoint)> {
    body.init.enter(CloneFlags::CLONE_NEWNET)?;
    let takes_shortcut = matches!(purpose, Purpose::OneFork | Purpose::Forks);
    let mut attempt = Attempt { host, purpose, takes_shortcut, is_last: false };
    for pause in PAUSES_MILLIS.map(Duration::from_millis) {
        match attempt.save(body) {
            Err(error) if error.kind == ErrorKind::Unforkable => std::thread::sleep(pause),
            result => return result,
        }
        attempt.takes_shortcut = false;
    }
    Attempt { is_last: true, ..attempt }.save(body)
}

struct Attempt<'a> {
    host: &'a Host,
    purpose: Purpose,
    takes_shortcut: bool,
    is_last: bool,
}

impl Attempt<'_> {
    fn save(&self, body: &mut Body) -> Result<(Files, Checkpoint)> {
        let Body { init, network, rootfs, site, .. } = body;
        let _frozen = site.cgroup.freeze()?;
        let census = Census::take(init, &site.cgroup)?;
        let sockets = Sockets::of(&census);
        obstacles::check(init, &census, &sockets)?;

        let is_lasting = self.purpose == Purpose::Lasting;
        let images = Images::create(&self.host.memory_images, census.memory_bytes(), is_lasting)?;
        let top = images.open()?;
        init_executable::save(&self.host.launcher, init, &top, is_lasting)?;
        let directory = top.create_child(DUMP).context("make room for CRIU's images")?;
        watches::locate(&census, &directory).context("find the files that are watched")?;
        // What takes the shortcut is paid for by the room that it would have had in the images.
        let shortcut = match self.takes_shortcut && images.is_in_memory() {
            true => Shortcut::find(&census),
            false => Shortcut::default(),
        };
        // Inside the sandbox's network namespace, CRIU leaves that out of the dump.
        let task = Task::Dump { owner: site.ids.root(), hidden: shortcut.addresses() };
        let criu = Server::plain(self.host)?.start(task, &init.namespace("net")?, None, None)?;
        let options = options::dump(init, site, &directory, self.is_last);

        let (mut connections, mut preloaded) = (Connections::default(), Ok(Preloaded::default()));
        let saved = connections.take(&census, &sockets).and_then(|()| {
            network.hold()?;
            let dump = || {
                let started = criu.request(Criu_req_type::DUMP, options)?;
                // This is the first step at which CRIU has stopped every process.
                let stopped = criu.run_until("query-ext-files", started)?;
                let dumped;
                (preloaded, dumped) = beside(
                    || shortcut.take(self.host, &top),
                    || criu.run_until("post-dump", stopped),
                );
                dumped
            };
            let copy = || copy_during(dump, || rootfs.copy(init), &criu, &directory);
            let saved = Stopped::find(&census).let_attach_during(&site.cgroup, copy);
            network.release()?;
            saved?.ok_or_else(|| diagnosis::of_dump(&directory, &census))
        });
        connections.requeue(&census)?;
        let (mut files, open_files) = saved?;

        files.inodes = rootfs.inodes_at(init, open_files.open_for_writing().collect())?;
        edit_for_restore(&directory, open_files).context("edit CRIU's images")?;
        let (region_bytes, preloaded) = mark_regions(&top, &shortcut, preloaded)?;
        let checkpoint = Checkpoint {
            images,
            connections: connections.into(),
            region_bytes,
            is_for_one: self.purpose == Purpose::OneFork,
            preloaded,
            template: Default::default(),
            other_init: Default::default(),
            loading: Default::default(),
        };
        Ok((files, checkpoint))
    }
}

/// Copies the files while CRIU works, and sees CRIU to its end. `None` if CRIU failed.
fn copy_during(
    dump: impl FnOnce() -> Result<Event> + Send,
    mut copy: impl FnMut() -> Result<Files>,
    criu: &Criu,
    directory: &Dir,
) -> Result<Option<(Files, OpenFiles)>> {
    let (files, dumped) = beside(&mut copy, dump);
    let Event::Reached { .. } = dumped? else { return Ok(None) };
    let open_files = OpenFiles::read(&directory.path()).context("read CRIU's images");
    let saved = open_files.and_then(|open_files| {
        // A fork needs those names too, and CRIU takes them away as it ends.
        Ok((if open_files.has_borrowed_names() { copy() } else { files }?, open_files))
    });
    criu.finish()?.then_some(saved).transpose()
}

fn edit_for_restore(directory: &Dir, open_files: OpenFiles) -> io::Result<()> {
    open_files.edit_for_restore(&directory.path())?;
    edit::disown_network(&directory.path().join("inventory.img"))?;
    edit::disown_host_terminals(&directory.path().join("tty-info.img"))
}

/// Returns the regions' size, and the server that holds those that took the shortcut.
fn mark_regions(
    checkpoint: &Dir,
    shortcut: &Shortcut,
    preloaded: Result<Preloaded>,
) -> Result<(u64, Option<Shared>)> {
    let marked = preloaded.and_then(|Preloaded { regions, server }| {
        Ok((regions::mark(checkpoint, regions).context("edit CRIU's images")?, server))
    });
    marked.map_err(|error| match shortcut.is_empty() {
        true => error,
        // The next attempt does without.
        false => Error::new(ErrorKind::Unforkable, error.message),
    })
}
