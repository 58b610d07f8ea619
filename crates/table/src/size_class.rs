//! Slot sizes, and the size of the next page for each.
//!
//! Slots are 4 bytes apart up to 128, and from there 16 to a doubling. A larger record has a page to itself.

use crate::block::PAGE_BYTES;

pub(crate) const MAX_SLOT_BYTES: usize = 2048;
pub(crate) const SLOT_BITS: u32 = 10;
const MIN_PAGE_BYTES: usize = 256;
/// A page adds at most this fraction to its class, so a table with many classes wastes no more than that.
pub(crate) const GROWTH_DIVISOR: usize = 8;

const _: () = assert!(class_of(MAX_SLOT_BYTES) < u128::BITS as usize);

#[inline]
const fn step_bits(len: usize) -> u32 {
    ((len - 1) | 64).ilog2() - 4
}

/// The class of a record of at most `MAX_SLOT_BYTES`.
#[inline]
pub(crate) const fn class_of(len: usize) -> usize {
    let bits = step_bits(len);
    (bits as usize - 2) * 16 + ((len - 1) >> bits)
}

#[inline]
pub(crate) fn slot_bytes(len: usize) -> usize {
    if len > MAX_SLOT_BYTES { len } else { ((len - 1) | ((1 << step_bits(len)) - 1)) + 1 }
}

/// The slots and bytes of the next page, for a class that has `live` records.
#[inline]
pub(crate) fn next_page(slot_bytes: usize, live: usize) -> (usize, usize) {
    let wanted = (live * slot_bytes / GROWTH_DIVISOR).clamp(MIN_PAGE_BYTES, PAGE_BYTES);
    let slots = (wanted / slot_bytes).clamp(1, 1 << SLOT_BITS);
    (slots, if slots == PAGE_BYTES / slot_bytes { PAGE_BYTES } else { slots * slot_bytes })
}
