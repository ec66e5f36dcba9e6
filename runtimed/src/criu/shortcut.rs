//! A fork's large mappings need not pass through CRIU's images. While CRIU holds the processes still
//! and dumps the rest, a template copies those mappings straight out of them.
//!
//! They are chosen before CRIU starts, and [`super::regions`] checks each against what CRIU found.
//! If anything is amiss, the dump is made again without the shortcut.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_nursery::criu::{Region, Source};
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, VmFlags};
use procfs_core::{FromRead, KernelVersion};

use super::census::{Census, Member};
use super::regions::{self, page_bytes, size};
use super::server::{Server, Shared};
use crate::error::{Context, Result};
use crate::files::Dir;
use crate::host::Host;

/// CRIU asks about smaller mappings several at a time, and the plugin could not pick one out.
const MIN_BYTES: u64 = 4 << 20;
/// Their addresses must fit in one message.
const MAX_MAPPINGS: usize = 128;
/// Finding the pages takes time for each address, used or not.
const MAX_SPARSENESS: u64 = 32;

/// Bits of an entry in `/proc/PID/pagemap`.
const PRESENT_OR_SWAPPED: u64 = 3 << 62;
const GUARD: u64 = 1 << 58;

#[derive(Default)]
pub struct Shortcut(Vec<Mapping>);

#[derive(Default)]
pub struct Preloaded {
    /// Each with its address.
    pub regions: Vec<(u64, Region)>,
    /// Holds their pages.
    pub server: Option<Shared>,
}

struct Mapping {
    pid: i32,
    addresses: Range<u64>,
    flags: u32,
    used_bytes: u64,
}

impl Shortcut {
    pub fn find(census: &Census) -> Self {
        let maps = |member: &Member| {
            let file = if member.memory_bytes() < MIN_BYTES { "maps" } else { "smaps" };
            let maps = MemoryMaps::from_file(member.path().join(file)).ok()?;
            Some(maps.into_iter().map(|map| (member.status.pid, map)).collect::<Vec<_>>())
        };
        let is_worthwhile = census.memory_bytes() >= MIN_BYTES && can_hide_pages();
        let all = is_worthwhile.then(|| census.members.iter().map(maps).collect::<Option<_>>());
        let all: Vec<Vec<_>> = all.flatten().unwrap_or_default();

        // A mapping is known by its bounds alone, so no other process's may have either of them.
        let bounds = |map: &MemoryMap| [(map.address.0, "start"), (map.address.1, "end")];
        let mut owners = HashMap::new();
        for bound in all.iter().flatten().flat_map(|(_, map)| bounds(map)) {
            *owners.entry(bound).or_insert(0) += 1;
        }
        let own = all.iter().flatten().filter(|(_, map)| bounds(map).map(|b| owners[&b]) == [1, 1]);
        let mut chosen: Vec<_> = own.filter_map(|(pid, map)| Mapping::of(*pid, map)).collect();
        chosen.sort_by_key(|mapping| Reverse(mapping.used_bytes));
        chosen.truncate(MAX_MAPPINGS);
        Self(chosen)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn addresses(&self) -> Vec<Range<u64>> {
        self.0.iter().map(|mapping| mapping.addresses.clone()).collect()
    }

    /// CRIU must have stopped the processes: a system call that is only frozen may yet write to them.
    pub fn take(&self, host: &Host, checkpoint: &Dir) -> Result<Preloaded> {
        if self.is_empty() {
            return Ok(Preloaded::default());
        }
        let regions = self.0.iter().map(Mapping::region).collect::<io::Result<Vec<_>>>();
        let regions = regions.context("find the pages to copy")?;
        regions::list(checkpoint, &regions).context("list the pages to copy")?;
        let server = Some(Server::plain(host)?.template(host, checkpoint)?);
        let starts = self.0.iter().map(|mapping| mapping.addresses.start);
        Ok(Preloaded { regions: starts.zip(regions).collect(), server })
    }
}

/// The plugin answers for `PAGEMAP_SCAN`, which an older kernel lacks.
fn can_hide_pages() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().parse();
    release.is_ok_and(|release: KernelVersion| release >= KernelVersion::new(6, 7, 0))
}

impl Mapping {
    fn of(pid: i32, map: &MemoryMap) -> Option<Self> {
        let bytes = |fields: [&str; 2]| -> u64 {
            fields.into_iter().filter_map(|field| map.extension.map.get(field)).sum()
        };
        let (addresses, flags) = (map.address.0..map.address.1, map.extension.vm_flags);
        let used_bytes = bytes(["Anonymous", "Swap"]);
        // CRIU briefly writes its own code into an executable mapping.
        let is_plain = matches!(map.pathname, MMapPath::Anonymous | MMapPath::Heap)
            && map.perms == MMPermissions::READ | MMPermissions::WRITE | MMPermissions::PRIVATE
            && !flags.intersects(VmFlags::GD | VmFlags::LO | VmFlags::HT);
        let is_full =
            used_bytes >= MIN_BYTES.max((addresses.end - addresses.start) / MAX_SPARSENESS);
        // Reading a page that is shared with a sibling would give the process a copy of its own.
        let is_unshared = bytes(["Shared_Clean", "Shared_Dirty"]) == 0;
        let reserve = if flags.contains(VmFlags::NR) { libc::MAP_NORESERVE } else { 0 };
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | reserve).cast_unsigned();
        (is_plain && is_full && is_unshared).then_some(Self { pid, addresses, flags, used_bytes })
    }

    fn region(&self) -> io::Result<Region> {
        let Range { start, end } = self.addresses;
        let mut entries = vec![[0; 8]; size((end - start) / page_bytes())];
        File::open(format!("/proc/{}/pagemap", self.pid))?
            .read_exact_at(entries.as_flattened_mut(), start / page_bytes() * 8)?;
        let entries = entries.into_iter().map(u64::from_ne_bytes);
        let mut pages = Vec::new();
        for (address, entry) in (start..end).step_by(size(page_bytes())).zip(entries) {
            if entry & GUARD != 0 {
                return Err(io::Error::other("a mapping has guard pages"));
            } else if entry & PRESENT_OR_SWAPPED != 0 {
                pages.push((address..address + page_bytes(), address));
            }
        }
        // A page that was only ever read is present too, but takes no memory until it is copied.
        if pages.len() as u64 * page_bytes() > self.used_bytes + self.used_bytes / 64 {
            return Err(io::Error::other("a mapping has many pages of zeros"));
        }
        let runs = regions::runs(start, &pages);
        let source = Source::Process(self.pid);
        Ok(Region { length: size(end - start), flags: self.flags, source, runs })
    }
}
