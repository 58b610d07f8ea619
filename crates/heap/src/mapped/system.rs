//! The system calls. The result of `madvise` is ignored, since a refusal costs only memory or
//! speed.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Available from Linux 6.1. The `libc` crate lacks this constant for some C libraries.
const MADV_COLLAPSE: c_int = 25;

#[inline]
pub(super) fn page_bytes() -> usize {
    static BYTES: AtomicUsize = AtomicUsize::new(0);
    if BYTES.load(Relaxed) == 0 {
        // SAFETY: `sysconf` only reads a setting.
        BYTES.store(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize, Relaxed);
    }
    BYTES.load(Relaxed)
}

#[inline(always)]
pub(super) fn pointer<T>(address: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(address)
}

fn address_of(mapping: *mut libc::c_void) -> Option<usize> {
    (mapping != libc::MAP_FAILED).then(|| mapping.expose_provenance())
}

/// Maps zeros, which take no memory until they are written.
pub(super) fn map(bytes: usize) -> Option<usize> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel picks a new range.
    address_of(unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0) })
}

/// As [`map`], but aligned to `bytes`, which must be a power of two.
pub(super) fn map_aligned(bytes: usize) -> Option<usize> {
    let mapping = map(2 * bytes)?;
    let start = (mapping + bytes) & !(bytes - 1);
    for unused in [mapping..start, start + bytes..mapping + 2 * bytes] {
        if !unused.is_empty() {
            // SAFETY: the range is part of the new mapping, and nothing refers to it.
            unsafe { unmap(unused.start, unused.len()) };
        }
    }
    Some(start)
}

/// # Safety
/// The range came from this module, and is not used again.
pub(super) unsafe fn unmap(start: usize, bytes: usize) {
    // SAFETY: the caller guarantees that this module mapped the range, and that it is not used
    // again.
    unsafe { libc::munmap(pointer(start), bytes) };
}

/// # Safety
/// As for [`unmap`], if it succeeds.
pub(super) unsafe fn remap(start: usize, old_bytes: usize, bytes: usize) -> Option<usize> {
    // SAFETY: the caller guarantees that this module mapped the range, and uses only the returned
    // address after a success.
    address_of(unsafe { libc::mremap(pointer(start), old_bytes, bytes, libc::MREMAP_MAYMOVE) })
}

/// Gives pages back to the system. They read as zeros afterwards.
///
/// # Safety
/// The pages came from this module, and nothing needs their contents.
pub(super) unsafe fn release(pages: Range<usize>) {
    // SAFETY: the caller guarantees that this module mapped the pages, and that nothing needs their
    // contents.
    unsafe { libc::madvise(pointer(pages.start), pages.len(), libc::MADV_DONTNEED) };
}

/// Calls `madvise`. The advice must never change memory contents, because the range may have been
/// unmapped or reused by the time of the call.
fn advise(pages: Range<usize>, advice: c_int) {
    // SAFETY: every caller passes advice that leaves memory contents unchanged.
    unsafe { libc::madvise(pointer(pages.start), pages.len(), advice) };
}

pub(super) fn allow_huge_pages(pages: Range<usize>, is_allowed: bool) {
    advise(pages, if is_allowed { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE });
}

pub(super) fn populate(pages: Range<usize>) {
    advise(pages, libc::MADV_POPULATE_WRITE);
}

/// Asks the kernel, in the background, to copy a fully resident range into a huge page.
pub(super) fn collapse_soon(pages: Range<usize>) {
    advise_soon(pages, MADV_COLLAPSE);
}

/// Asks the kernel, in the background, to make the huge page at `start` resident.
pub(super) fn populate_soon(start: usize) {
    advise_soon(start..start + page_bytes(), libc::MADV_POPULATE_WRITE);
}

/// Gives the advice on a new thread. Failing to start one is harmless: the kernel does the same
/// work at the first touch, or later by itself.
fn advise_soon(pages: Range<usize>, advice: c_int) {
    let thread = std::thread::Builder::new().name("shardis-pages".into());
    let _ = thread.spawn(move || advise(pages, advice));
}
