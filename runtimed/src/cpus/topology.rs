//! Describes a machine with one socket of `cpu_count` single-threaded cores, numbered from 0.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::Path;

pub const SYSFS_CPU_DIRECTORY: &str = "/sys/devices/system/cpu";

const CACHE_ATTRIBUTES: [&str; 6] =
    ["level", "type", "size", "coherency_line_size", "ways_of_associativity", "number_of_sets"];

/// Keeps the first `cpu_count` entries of the host's `/proc/cpuinfo`, and renumbers them.
pub fn render_cpuinfo(host_cpuinfo: &str, cpu_count: usize) -> String {
    let entries = host_cpuinfo.split("\n\n").filter(|entry| entry.starts_with("processor"));
    let mut text = String::new();
    for (id, entry) in entries.take(cpu_count).enumerate() {
        for line in entry.lines() {
            let key = line.split(':').next().unwrap_or_default();
            text += &match key.trim_end() {
                "processor" | "core id" => format!("{key}: {id}\n"),
                "siblings" | "cpu cores" => format!("{key}: {cpu_count}\n"),
                "physical id" => format!("{key}: 0\n"),
                _ => format!("{line}\n"),
            };
        }
        text.push('\n');
    }
    text
}

/// Writes a replacement for [`SYSFS_CPU_DIRECTORY`], in which the host's other CPUs are offline.
/// They stay possible, because programs size the arrays that `sched_getcpu` indexes by that number.
pub fn write_sysfs_directory(target: &Path, cpu_count: usize) -> io::Result<()> {
    let host = Path::new(SYSFS_CPU_DIRECTORY);
    copy_attributes(host, target, &["possible", "present", "kernel_max"])?;
    let host_cpu_count = list_numbered_entries(host, "cpu").max().map_or(0, |id| id + 1);
    write_attribute(target, "online", format_list(0..cpu_count))?;
    write_attribute(target, "offline", format_list(cpu_count..host_cpu_count))?;
    for id in 0..host_cpu_count.max(cpu_count) {
        write_attribute(&target.join(format!("cpu{id}")), "online", u8::from(id < cpu_count))?;
    }
    for id in 0..cpu_count {
        let topology = target.join(format!("cpu{id}/topology"));
        write_attribute(&topology, "core_id", id)?;
        write_attribute(&topology, "physical_package_id", 0)?;
        write_attribute(&topology, "thread_siblings", format_mask(id..id + 1))?;
        write_attribute(&topology, "thread_siblings_list", id)?;
        write_attribute(&topology, "core_siblings", format_mask(0..cpu_count))?;
        write_attribute(&topology, "core_siblings_list", format_list(0..cpu_count))?;
        if id > 0 {
            std::os::unix::fs::symlink("../cpu0/cache", target.join(format!("cpu{id}/cache")))?;
        }
    }
    fs::create_dir(target.join("cpu0/cache"))?;
    for index in list_numbered_entries(&host.join("cpu0/cache"), "index") {
        let name = format!("cpu0/cache/index{index}");
        let cache = target.join(&name);
        copy_attributes(&host.join(&name), &cache, &CACHE_ATTRIBUTES)?;
        write_attribute(&cache, "shared_cpu_map", format_mask(0..cpu_count))?;
        write_attribute(&cache, "shared_cpu_list", format_list(0..cpu_count))?;
    }
    Ok(())
}

fn list_numbered_entries(directory: &Path, prefix: &str) -> impl Iterator<Item = usize> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(move |entry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok())
}

/// Skips the attributes that the host lacks.
fn copy_attributes(source: &Path, target: &Path, names: &[&str]) -> io::Result<()> {
    for name in names {
        if let Ok(value) = fs::read_to_string(source.join(name)) {
            write_attribute(target, name, value.trim_end())?;
        }
    }
    Ok(())
}

fn write_attribute(directory: &Path, name: &str, value: impl std::fmt::Display) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    fs::write(directory.join(name), format!("{value}\n"))
}

fn format_list(ids: Range<usize>) -> String {
    match ids.len() {
        0 => String::new(),
        1 => ids.start.to_string(),
        _ => format!("{}-{}", ids.start, ids.end - 1),
    }
}

/// Formats a bitmap as the kernel does: 32-bit words in hexadecimal, the most significant first.
fn format_mask(ids: Range<usize>) -> String {
    let mut words = vec![0_u32; ids.end.div_ceil(32)];
    for id in ids {
        words[id / 32] |= 1 << (id % 32);
    }
    words.iter().rev().map(|word| format!("{word:08x}")).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpuinfo_is_truncated_and_renumbered_as_one_socket() {
        let format_entry = |id, socket, core_count| {
            format!(
                "processor\t: {id}\nmodel name\t: X\nphysical id\t: {socket}\ncpu cores\t: {core_count}\n\n"
            )
        };
        let host = [format_entry(0, 0, 8), format_entry(2, 1, 8), format_entry(3, 1, 8)].concat();
        assert_eq!(render_cpuinfo(&host, 2), format_entry(0, 0, 2) + &format_entry(1, 0, 2));
    }

    #[test]
    fn masks_and_lists_have_the_kernel_format() {
        assert_eq!(format_mask(0..34), "00000003,ffffffff");
        assert_eq!(format_mask(32..33), "00000001,00000000");
        assert_eq!([2..2, 3..4, 0..34].map(format_list), ["", "3", "0-33"]);
    }
}
