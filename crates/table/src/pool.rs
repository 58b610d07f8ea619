//! The process's supply of full-size pages.
//!
//! Pages are cut from 2 MiB mappings, for two reasons. Huge pages spare a random lookup its TLB misses,
//! which cost as much as its cache misses. And any freed page can go back to the system, where `malloc`
//! keeps whatever lies below a live allocation.
//!
//! The first touch of a huge page can take milliseconds, above all in a virtual machine. So while the
//! pool is growing, a short-lived thread touches the next one ahead of need.

use std::alloc::{Layout, handle_alloc_error};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::{self, NonNull};

use parking_lot::Mutex;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::block::PAGE_BYTES;

const CHUNK_BYTES: usize = 2 << 20;
const CHUNK_PAGES: usize = CHUNK_BYTES / PAGE_BYTES;
/// A huge page is resident from its first byte on, which would burden a small process.
const HUGE_FROM_PAGES: usize = 24 * CHUNK_PAGES;
/// The next huge page is prepared when this few pages are left.
const LOW_PAGES: usize = CHUNK_PAGES * 3 / 4;
/// Bounds the system calls that one release makes.
const RETURN_PAGES: usize = 32;

const _: () = assert!(CHUNK_PAGES == u128::BITS as usize);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    lent: 0,
    is_preparing: false,
    resident: Vec::new(),
    returned: BTreeMap::new(),
});

/// Invariant: each page of each mapped chunk is lent, in `resident` or in `returned`.
struct Pool {
    lent: usize,
    is_preparing: bool,
    /// Addresses of free pages that take memory.
    resident: Vec<usize>,
    /// By chunk address, a bit for each free page that takes none. No mask is zero.
    returned: BTreeMap<usize, u128>,
}

/// Lends `PAGE_BYTES` initialised bytes, aligned to their size.
pub(crate) fn allocate(layout: Layout) -> NonNull<u8> {
    let address = POOL.lock().take().unwrap_or_else(|| handle_alloc_error(layout));
    NonNull::new(pointer(address).cast()).expect("mappings do not start at zero")
}

/// # Safety
/// `start` came from [`allocate`], and is not used again.
pub(crate) unsafe fn release(start: NonNull<u8>, _: Layout) {
    let mut pool = POOL.lock();
    pool.lent -= 1;
    pool.resident.push(start.addr().get());
    pool.trim();
}

/// Resident bytes that this process's tables hold outside the global allocator, spare pages included.
pub fn mapped_bytes() -> usize {
    let pool = POOL.lock();
    (pool.lent + pool.resident.len()) * PAGE_BYTES
}

impl Pool {
    fn take(&mut self) -> Option<usize> {
        if self.resident.is_empty() && self.returned.is_empty() {
            self.add_chunk()?;
        }
        self.lent += 1;
        let is_low = self.resident.len() <= LOW_PAGES && self.returned.len() <= 1;
        if is_low && self.lent >= HUGE_FROM_PAGES && !self.is_preparing {
            // Without a thread, the caller who needs the next chunk waits for it.
            self.is_preparing = true;
            let _ = std::thread::Builder::new().name("shardis-pages".into()).spawn(prepare_chunk);
        }
        self.resident.pop().or_else(|| self.take_returned())
    }

    fn trim(&mut self) {
        let is_huge = self.lent >= HUGE_FROM_PAGES;
        let spare = if is_huge { 2 * CHUNK_PAGES + self.lent / 128 } else { 1 + self.lent / 32 };
        if self.resident.len() > spare {
            self.return_beyond(self.resident.len().saturating_sub(RETURN_PAGES).max(spare / 2));
        }
    }

    fn take_returned(&mut self) -> Option<usize> {
        let mut entry = self.returned.first_entry()?;
        let (chunk, mask) = (*entry.key(), *entry.get());
        if entry.insert(mask & (mask - 1)).is_power_of_two() {
            entry.remove();
            advise_page_size(chunk, Advice::LinuxHugepage);
        }
        Some(chunk + mask.trailing_zeros() as usize * PAGE_BYTES)
    }

    fn add_chunk(&mut self) -> Option<()> {
        let chunk = map_aligned_chunk()?;
        if self.lent > HUGE_FROM_PAGES + CHUNK_PAGES {
            advise_page_size(chunk, Advice::LinuxHugepage);
            self.resident.extend(pages_of(chunk));
        } else {
            advise_page_size(chunk, Advice::LinuxNoHugepage);
            self.returned.insert(chunk, u128::MAX);
        }
        Some(())
    }

    fn return_beyond(&mut self, keep: usize) {
        let mut pages = self.resident.split_off(keep);
        pages.sort_unstable();
        for run in
            pages.chunk_by(|page, next| page + PAGE_BYTES == *next && next % CHUNK_BYTES != 0)
        {
            let chunk = run[0] & !(CHUNK_BYTES - 1);
            let mask = self.returned.entry(chunk).or_insert_with(|| {
                // Or the kernel would fill the gaps again, to make a huge page.
                advise_page_size(chunk, Advice::LinuxNoHugepage);
                0
            });
            run.iter().for_each(|page| *mask |= 1 << ((page - chunk) / PAGE_BYTES));
            // A refusal only leaves the memory resident, or the range mapped.
            if *mask == u128::MAX {
                self.returned.remove(&chunk);
                // SAFETY: no page of the chunk is lent, and the pool has just forgotten it.
                let _ = unsafe { mm::munmap(pointer(chunk), CHUNK_BYTES) };
            } else if rustix::param::page_size() <= PAGE_BYTES {
                // SAFETY: these pages are not lent, and whole system pages, so no live byte is zeroed.
                let _ = unsafe {
                    mm::madvise(pointer(run[0]), run.len() * PAGE_BYTES, Advice::LinuxDontNeed)
                };
            }
        }
    }
}

fn pages_of(chunk: usize) -> impl Iterator<Item = usize> {
    (chunk..chunk + CHUNK_BYTES).step_by(PAGE_BYTES).rev()
}

fn prepare_chunk() {
    let chunk = map_aligned_chunk().inspect(|&chunk| {
        advise_page_size(chunk, Advice::LinuxHugepage);
        // SAFETY: the chunk is mapped, and nobody else knows of it yet.
        unsafe { pointer(chunk).cast::<u8>().write_volatile(0) };
    });
    let mut pool = POOL.lock();
    pool.is_preparing = false;
    pool.resident.splice(..0, chunk.into_iter().flat_map(pages_of));
    pool.trim();
}

/// Maps twice the size and trims it, since a huge page needs an aligned address.
fn map_aligned_chunk() -> Option<usize> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks a new range, and only its unused ends are unmapped.
    unsafe {
        let mapping =
            mm::mmap_anonymous(ptr::null_mut(), 2 * CHUNK_BYTES, access, MapFlags::PRIVATE).ok()?;
        let start = mapping.expose_provenance();
        let chunk = (start + CHUNK_BYTES) & !(CHUNK_BYTES - 1);
        for unused in [start..chunk, chunk + CHUNK_BYTES..start + 2 * CHUNK_BYTES] {
            if !unused.is_empty() {
                let _ = mm::munmap(pointer(unused.start), unused.len());
            }
        }
        Some(chunk)
    }
}

fn advise_page_size(chunk: usize, advice: Advice) {
    // SAFETY: advice on page size changes no byte. A kernel without huge pages refuses it, which is harmless.
    let _ = unsafe { mm::madvise(pointer(chunk), CHUNK_BYTES, advice) };
}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}
