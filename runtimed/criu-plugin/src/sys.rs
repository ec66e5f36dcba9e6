//! All of the plugin's unsafe code: its entry points, and the memory that it maps.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong, c_void};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use cordon_nursery::criu::{SOCKET, marked_region};
use rustix::mm::{MapFlags, ProtFlags};

use crate::{HIDDEN, memory};

const HUGE_PAGE_BYTES: usize = 2 << 20;
const MADV_COLLAPSE: c_int = 25;
const PAGEMAP_SCAN: c_ulong = 0xc060_6610;

// SAFETY: the loader calls this once, after libc is ready and before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    // SAFETY: there is one thread. The programs that CRIU runs must not be held too.
    unsafe { std::env::remove_var("LD_PRELOAD") };
    // SAFETY: the daemon opened this descriptor for us, and CRIU has not yet started.
    if crate::hold(unsafe { OwnedFd::from_raw_fd(SOCKET) }).is_err() {
        std::process::exit(1);
    }
}

/// CRIU calls this before it touches any process.
// SAFETY: CRIU looks this name up in this library alone, and calls it with this signature.
#[unsafe(no_mangle)]
extern "C" fn cr_plugin_init() -> c_int {
    extern "C" fn after_fork() {
        crate::return_to_root();
    }
    // SAFETY: CRIU has one thread, so the handler may run any code.
    unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
    crate::become_owner().map_or(-1, |()| 0)
}

/// Where CRIU maps a marked region, moves the loaded one there instead.
// SAFETY: it has libc's signature, and for any call that the kernel would accept, libc's effect.
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    address: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: u64,
) -> *mut c_void {
    let locate =
        |index: usize| memory::loaded().get(index).map(|region| (region.address, region.length));
    let Some((source, _)) = (marked_region(offset).and_then(locate))
        .filter(|region| region.1 == length && flags & libc::MAP_FIXED != 0)
    else {
        // SAFETY: the caller's own call, unchanged.
        let mapped = unsafe {
            libc::syscall(libc::SYS_mmap, address, length, protection, flags, fd, offset)
        };
        return std::ptr::with_exposed_provenance_mut(
            usize::try_from(mapped).unwrap_or(usize::MAX),
        );
    };
    let source = std::ptr::with_exposed_provenance_mut(source);
    // SAFETY: the caller asked to replace what is at `address`, and nothing reads a loaded region.
    unsafe {
        if libc::mprotect(source, length, protection) != 0 {
            return libc::MAP_FAILED;
        }
        libc::mremap(source, length, length, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, address)
    }
}

/// The first fields of the kernel's `pm_scan_arg`.
#[repr(C)]
struct PageScan {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
}

/// Where CRIU asks for the pages of a hidden mapping, says that there are none.
// SAFETY: Linux passes libc's one variadic argument as it does a named one, and for any other
// request this has libc's effect.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if request == PAGEMAP_SCAN
        // SAFETY: this request comes with a `pm_scan_arg`, which is the callee's to write to.
        && let Some(scan) = unsafe { argument.cast::<PageScan>().as_mut() }
        && HIDDEN.get().is_some_and(|hidden| hidden.contains(&(scan.start..scan.end)))
    {
        scan.walk_end = scan.end;
        return 0;
    }
    // SAFETY: the caller's own call, unchanged.
    unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) }.try_into().unwrap_or(-1)
}

/// Anonymous memory that is never unmapped.
pub struct Mapping {
    address: usize,
    length: usize,
}

impl Mapping {
    pub fn new(length: usize, flags: u32) -> io::Result<Self> {
        let flags = MapFlags::from_bits_retain(flags) & MapFlags::NORESERVE | MapFlags::PRIVATE;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an address that is not in use.
        let address =
            unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), length, protection, flags) }?;
        Ok(Self { address: address.expose_provenance(), length })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is writable and reads as zeros, and only this value knows of it.
        unsafe {
            std::slice::from_raw_parts_mut(
                std::ptr::with_exposed_provenance_mut(self.address),
                self.length,
            )
        }
    }
}

/// Backs zeroed pages with memory, in huge pages where they fit: those are several times faster to
/// fill and to fork. `MADV_HUGEPAGE` would leave a flag on the mapping that its owner never set.
pub fn populate(bytes: &mut [u8]) {
    let advise = |bytes: &mut [u8], advice| {
        // SAFETY: neither advice changes a byte. If one fails, the pages come when they are written.
        unsafe { libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), advice) };
    };
    let start = bytes.as_ptr().align_offset(HUGE_PAGE_BYTES).min(bytes.len());
    let length = (bytes.len() - start) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if length > 0 {
        let whole = &mut bytes[start..][..length];
        // Only a range that has a page can collapse.
        whole.iter_mut().step_by(HUGE_PAGE_BYTES).for_each(|byte| *byte = 0);
        advise(whole, MADV_COLLAPSE);
    }
    advise(bytes, libc::MADV_POPULATE_WRITE);
}
