//! Where a record of a [`FifoTable`](super::FifoTable) starts.
//!
//! ```text
//! | page: 20 bits | offset in fours: 12 bits |
//! ```

use std::ptr::NonNull;

use shardis_heap::{Defragment, HeapVec, RawBytes};

use crate::Handle;
use crate::block::PAGE_BYTES;

/// Records start at multiples of this.
pub(super) const ALIGN: usize = 4;
/// No two records start closer than this, which halves the bitmap of a snapshot.
const MIN_RECORD_BYTES: usize = 8;
const OFFSET_BITS: u32 = (PAGE_BYTES / ALIGN).ilog2();
/// One less than the bits allow, since no handle is all ones.
pub(super) const MAX_PAGES: usize = (1 << (u32::BITS - OFFSET_BITS)) - 1;

/// The bytes that a record of `len` bytes takes in a page, with padding: its *stride*.
#[inline(always)]
pub(super) fn stride(len: usize) -> usize {
    ((len + ALIGN - 1) & !(ALIGN - 1)).max(MIN_RECORD_BYTES)
}

/// Where a record is, until it is removed, resized or moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location(pub(super) Handle);

impl Location {
    /// How many [ordinals](Self::ordinal) each page has.
    pub const ORDINALS_PER_PAGE: usize = PAGE_BYTES / MIN_RECORD_BYTES;

    #[inline(always)]
    pub(super) fn new(page: usize, offset: usize) -> Self {
        Self(Handle::from_bits(((page << OFFSET_BITS) | (offset / ALIGN)) as u32))
    }

    /// The number of its page. Page numbers are dense, so they can index a side table.
    #[inline(always)]
    pub fn page(self) -> usize {
        (self.0.to_bits() >> OFFSET_BITS) as usize
    }

    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        self.0.to_bits() as usize % (1 << OFFSET_BITS) * ALIGN
    }

    /// Whether this is the very start of a page. Only the first record written to a new page is
    /// placed there.
    #[inline(always)]
    pub fn starts_page(self) -> bool {
        self.offset() == 0
    }

    /// A number that no other record has at the same time, to index a bitmap.
    #[inline(always)]
    pub fn ordinal(self) -> usize {
        self.0.to_bits() as usize / (MIN_RECORD_BYTES / ALIGN)
    }
}

/// The start address of each page, indexed by page number. The lowest bit says whether the page is
/// recent. A lookup needs nothing else about a page, so this is kept apart from the other page
/// metadata.
#[derive(Default)]
pub(super) struct Starts(HeapVec<*mut u8>);

const RECENT: usize = 1;

// SAFETY: the pointers only point into pages that the same table owns.
unsafe impl Send for Starts {}
// SAFETY: as above.
unsafe impl Sync for Starts {}

impl Starts {
    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    /// Sets a page's start address, and marks the page as recent. `page` is an existing number or
    /// the next new one.
    pub fn set(&mut self, page: usize, memory: &RawBytes) {
        let start = memory.start().as_ptr().map_addr(|address| address | RECENT);
        match self.0.get_mut(page) {
            Some(old) => *old = start,
            None => self.0.push_frugally(start),
        }
    }

    #[inline(always)]
    pub fn is_recent(&self, page: usize) -> bool {
        self.0[page].addr() & RECENT != 0
    }

    pub fn set_recent(&mut self, page: usize, is_recent: bool) {
        self.0[page] = self.0[page].map_addr(|address| address & !RECENT | usize::from(is_recent));
    }

    /// The approximate address of `at`, for prefetching, or `None` if there is no such page.
    #[inline(always)]
    pub fn guess(&self, at: Location) -> Option<*const u8> {
        Some(self.0.get(at.page())?.wrapping_add(at.offset()))
    }

    /// # Safety
    /// The location is within a page.
    #[inline(always)]
    pub unsafe fn address(&self, at: Location) -> NonNull<u8> {
        // SAFETY: the caller guarantees that the page exists and that the offset is within it.
        unsafe {
            let start = self.0.get_unchecked(at.page()).map_addr(|address| address & !RECENT);
            NonNull::new_unchecked(start).add(at.offset())
        }
    }
}

impl Defragment for Starts {
    fn defragment(&mut self) -> bool {
        self.0.defragment()
    }
}
