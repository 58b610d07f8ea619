//! Where a record of a [`FifoTable`](super::FifoTable) starts.
//!
//! ```text
//! | page: 20 bits | offset in fours: 12 bits |
//! ```

use std::ptr::NonNull;

use shardis_heap::HeapVec;

use crate::Handle;
use crate::block::PAGE_BYTES;

/// Records start at multiples of this.
pub(super) const ALIGN: usize = 4;
/// No two records start closer than this, which halves the bitmap of a snapshot.
const MIN_RECORD_BYTES: usize = 8;
const OFFSET_BITS: u32 = (PAGE_BYTES / ALIGN).ilog2();
/// One less than the bits allow, since no handle is all ones.
pub(super) const MAX_PAGES: usize = (1 << (u32::BITS - OFFSET_BITS)) - 1;

/// The room that a record of `len` bytes takes.
#[inline(always)]
pub(super) fn stride(len: usize) -> usize {
    len.next_multiple_of(ALIGN).max(MIN_RECORD_BYTES)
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

    /// Whether it is at the very start of its page. A record comes to be there only in a new page.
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

/// Each page's first byte, by its number. It is all that a lookup reads of a page, so it lies apart.
#[derive(Default)]
pub(super) struct Starts(pub HeapVec<NonNull<u8>>);

// SAFETY: they are only copies of what the pages of the same table own.
unsafe impl Send for Starts {}
// SAFETY: as above.
unsafe impl Sync for Starts {}

impl Starts {
    /// # Safety
    /// The location is within a page.
    #[inline(always)]
    pub unsafe fn address(&self, at: Location) -> NonNull<u8> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get_unchecked(at.page()).add(at.offset()) }
    }
}
