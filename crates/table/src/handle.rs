//! The four bytes that name a record.
//!
//! ```text
//! | page: 22 bits | slot: 10 bits |
//! ```

use crate::size_class::SLOT_BITS;

/// Names a record until it is removed, resized or moved by compaction. Its bits are never all ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Handle(u32);

impl Handle {
    /// How many handles each [page](Self::page) has. They are consecutive as numbers.
    pub const PER_PAGE: usize = 1 << SLOT_BITS;

    /// The handle as a number.
    #[inline]
    pub const fn to_bits(self) -> u32 {
        self.0
    }

    /// The reverse of [`Self::to_bits`]. A table panics on a handle that names no record.
    #[inline]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The number of the record's page. Page numbers are dense, so they can index a side table.
    #[inline(always)]
    pub fn page(self) -> usize {
        (self.0 >> SLOT_BITS) as usize
    }

    #[inline(always)]
    pub(crate) fn slot(self) -> usize {
        self.0 as usize & ((1 << SLOT_BITS) - 1)
    }

    #[inline]
    pub(crate) fn new(page: usize, slot: usize) -> Self {
        Self((page << SLOT_BITS | slot) as u32)
    }
}
