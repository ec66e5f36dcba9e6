//! Makes the variant of a dump whose large anonymous mappings are left to Cordon's CRIU plugin.
//!
//! Each such mapping is marked, and its pages are taken out of the process's page map. The other
//! pages are then said to be in a parent dump, which is the original, so none is copied. A parent
//! also makes CRIU map everything through libc, where the plugin sees it.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use cordon_nursery::criu::{REGIONS, Region, Run, Source, marker};

use super::edit::{Image, Message};
use super::images::{DUMP, MARKED, link_images};
use crate::files::Dir;

/// Below these, a copy is as fast.
const MIN_REGION_BYTES: usize = 128 << 10;
const MIN_TOTAL_BYTES: usize = 2 << 20;

const MM_VMAS: u32 = 14;
const VMA_START: u32 = 1;
const VMA_END: u32 = 2;
const VMA_OFFSET: u32 = 3;
const VMA_FLAGS: u32 = 6;
const VMA_STATUS: u32 = 7;
/// `VMA_AREA_REGULAR | VMA_ANON_PRIVATE`
const STATUS_ANONYMOUS: u64 = 1 | 1 << 9;
const STATUS_HEAP: u64 = 1 << 5;

const HEAD_PAGES_ID: u32 = 1;
const PAGES_ADDRESS: u32 = 1;
const PAGES_OLD_COUNT: u32 = 2;
const PAGES_FLAGS: u32 = 4;
const PAGES_COUNT: u32 = 5;
const IN_PARENT: u64 = 1;
const PRESENT: u64 = 1 << 2;

/// The regions that were `loaded` by the [`super::shortcut`] come first, each with its address.
/// Returns how many bytes all regions hold. If that is none, there is no variant.
pub fn mark(checkpoint: &Dir, loaded: Vec<(u64, Region)>) -> io::Result<u64> {
    let dump = checkpoint.child(DUMP)?;
    let names = dump.entries()?.into_iter().filter_map(|entry| entry.name.into_string().ok());
    let pids = names.filter_map(|name| name.strip_circumfix("mm-", ".img")?.parse().ok());
    let mut memories =
        pids.map(|pid| Memory::read(&dump.path(), pid)).collect::<io::Result<Vec<_>>>()?;

    // CRIU restores a forked process's mapping from its parent's, and must see the pages of both.
    let mut owners = HashMap::new();
    for mapping in memories.iter().flat_map(|memory| &memory.mappings) {
        *owners.entry(mapping.number(VMA_START)).or_insert(0) += 1;
    }
    let (starts, mut regions): (Vec<_>, Vec<_>) = loaded.into_iter().unzip();
    let mut unmarked = starts.into_iter().zip(0..).collect();
    let has_loaded = !regions.is_empty();
    let is_its_own = |start| owners[&start] == 1;
    memories.retain_mut(|memory| memory.take_regions(&mut regions, &mut unmarked, is_its_own));
    if !unmarked.is_empty() {
        return Err(io::Error::other("a mapping is not as it was before the dump"));
    }
    let total_bytes: usize =
        regions.iter().flat_map(|region| &region.runs).map(|run| run.length).sum();
    if total_bytes < MIN_TOTAL_BYTES && !has_loaded {
        return Ok(0);
    }

    let marked = checkpoint.create_child(MARKED)?;
    link_images(&dump, &marked)?;
    rustix::fs::symlinkat(format!("../{}", DUMP.to_string_lossy()), &marked, "parent")?;
    memories.into_iter().try_for_each(|memory| memory.write(&marked.path()))?;
    list(checkpoint, &regions)?;
    Ok(total_bytes as u64)
}

/// Writes down what the plugin is to load.
pub fn list(checkpoint: &Dir, regions: &[Region]) -> io::Result<()> {
    let bytes = postcard::to_stdvec(regions).map_err(io::Error::other)?;
    std::fs::write(checkpoint.path().join(REGIONS), bytes)
}

/// One process's memory.
struct Memory {
    pid: u32,
    mm: Image,
    mappings: Vec<Message>,
    page_map: Image,
    /// The addresses that have pages, in order, each with its offset in the file of pages.
    pages: Vec<(Range<u64>, u64)>,
}

impl Memory {
    fn read(dump: &Path, pid: u32) -> io::Result<Self> {
        let mm = Image::read(&dump.join(format!("mm-{pid}.img")))?;
        let page_map = Image::read(&dump.join(format!("pagemap-{pid}.img")))?;
        let (mut pages, mut offset) = (Vec::new(), 0);
        for entry in page_map.entries.iter().skip(1) {
            if entry.number(PAGES_FLAGS) & PRESENT == 0 {
                return Err(io::Error::other("a page map has an entry of an unknown kind"));
            }
            let start = entry.number(PAGES_ADDRESS);
            let length =
                entry.number(PAGES_COUNT).max(entry.number(PAGES_OLD_COUNT)) * page_bytes();
            pages.push((start..start + length, offset));
            offset += length;
        }
        Ok(Self { pid, mappings: mm.first()?.messages(MM_VMAS)?, mm, page_map, pages })
    }

    /// Moves the pages of each suitable mapping into a region, unless its address is among the
    /// `unmarked` ones that have a region already. Says whether any was marked.
    fn take_regions(
        &mut self,
        regions: &mut Vec<Region>,
        unmarked: &mut HashMap<u64, usize>,
        is_its_own: impl Fn(u64) -> bool,
    ) -> bool {
        let id = self.page_map.entries.first().map_or(0, |head| head.number(HEAD_PAGES_ID));
        let (mut has_marks, mut rest) = (false, std::mem::take(&mut self.pages));
        rest.reverse();
        for mapping in &mut self.mappings {
            let (start, end) = (mapping.number(VMA_START), mapping.number(VMA_END));
            self.pages.extend(take_below(&mut rest, start));
            let pages = take_below(&mut rest, end);
            let (length, runs) = (size(end - start), runs(start, &pages));
            let is_large = runs.iter().map(|run| run.length).sum::<usize>() >= MIN_REGION_BYTES;
            let flags = plain_flags(mapping).filter(|_| is_its_own(start));
            let index = match (flags, unmarked.get(&start).map(|&index| &regions[index])) {
                (Some(flags), Some(loaded)) if (loaded.length, loaded.flags) == (length, flags) => {
                    unmarked.remove(&start)
                }
                (Some(flags), None) if is_large => {
                    let source = Source::File(format!("{}/pages-{id}.img", DUMP.to_string_lossy()));
                    regions.push(Region { length, flags, source, runs });
                    Some(regions.len() - 1)
                }
                _ => None,
            };
            match index {
                Some(index) => mapping.set_number(VMA_OFFSET, marker(index)),
                None => self.pages.extend(pages),
            }
            has_marks |= index.is_some();
        }
        self.pages.extend(take_below(&mut rest, u64::MAX));
        has_marks
    }

    fn write(mut self, marked: &Path) -> io::Result<()> {
        self.mm.entries.iter_mut().try_for_each(|mm| mm.set_messages(MM_VMAS, &self.mappings))?;
        self.mm.write(&marked.join(format!("mm-{}.img", self.pid)))?;
        self.page_map.entries.truncate(1);
        self.page_map.entries.extend(self.pages.into_iter().map(|(addresses, _)| {
            let mut entry = Message::default();
            entry.set_number(PAGES_ADDRESS, addresses.start);
            entry.set_number(PAGES_OLD_COUNT, 0);
            entry.set_number(PAGES_COUNT, (addresses.end - addresses.start) / page_bytes());
            entry.set_number(PAGES_FLAGS, IN_PARENT);
            entry
        }));
        self.page_map.write(&marked.join(format!("pagemap-{}.img", self.pid)))
    }
}

/// The flags of a private anonymous mapping that is no stack, and is not locked or special.
fn plain_flags(mapping: &Message) -> Option<u32> {
    let flags = u32::try_from(mapping.number(VMA_FLAGS)).ok()?;
    let is_plain =
        flags.cast_signed() & !libc::MAP_NORESERVE == libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    (is_plain && mapping.number(VMA_STATUS) & !STATUS_HEAP == STATUS_ANONYMOUS).then_some(flags)
}

/// Takes the pages below `limit` from a list that has the lowest last.
fn take_below(rest: &mut Vec<(Range<u64>, u64)>, limit: u64) -> Vec<(Range<u64>, u64)> {
    let mut taken = Vec::new();
    while let Some((addresses, offset)) = rest.pop_if(|(addresses, _)| addresses.start < limit) {
        if addresses.end > limit {
            rest.push((limit..addresses.end, offset + (limit - addresses.start)));
        }
        taken.push((addresses.start..addresses.end.min(limit), offset));
    }
    taken
}

pub fn runs(mapping_start: u64, pages: &[(Range<u64>, u64)]) -> Vec<Run> {
    let touching = pages.chunk_by(|(left, _), (right, _)| left.end == right.start);
    let run = |pages: &[(Range<u64>, u64)]| {
        let ((first, offset), (last, _)) = (&pages[0], &pages[pages.len() - 1]);
        Run {
            start: size(first.start - mapping_start),
            length: size(last.end - first.start),
            offset: *offset,
        }
    };
    touching.map(run).collect()
}

pub fn size(bytes: u64) -> usize {
    bytes.try_into().unwrap_or(usize::MAX)
}

pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}
