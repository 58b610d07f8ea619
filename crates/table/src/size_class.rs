//! Slot sizes, and the size of the next page for each.
//!
//! Slots are 4 bytes apart up to 128, and from there 16 to a doubling. A larger record has a page to itself.
//! A small table uses only some of the classes, since each class in use costs it more than the rounding does.

use crate::block::PAGE_BYTES;

pub(crate) const MAX_SLOT_BYTES: usize = 2048;
pub(crate) const SLOT_BITS: u32 = 10;
const MIN_PAGE_BYTES: usize = 256;
/// Up to this size a class doubles, so that a small table makes few allocations.
const DOUBLING_PAGE_BYTES: usize = 1024;
/// Beyond that a page adds at most this fraction to its class, so many classes waste no more than that.
pub(crate) const GROWTH_DIVISOR: usize = 8;

const _: () = assert!(class_of(MAX_SLOT_BYTES) < u128::BITS as usize);

#[inline(always)]
const fn step_bits(len: usize) -> u32 {
    ((len - 1) | 64).ilog2() - 4
}

/// The class of a record of at most `MAX_SLOT_BYTES`.
#[inline(always)]
pub(crate) const fn class_of(len: usize) -> usize {
    let bits = step_bits(len);
    (bits as usize - 2) * 16 + ((len - 1) >> bits)
}

/// The slot for a record of `len`, in a table whose records take `table_bytes`.
#[inline(always)]
pub(crate) fn slot_bytes(len: usize, table_bytes: usize) -> usize {
    if len > MAX_SLOT_BYTES {
        return len;
    }
    let coarser = u32::from(table_bytes < 64 << 10) + u32::from(table_bytes < 512 << 10);
    let bits = step_bits(len) + if len > 64 { coarser } else { 0 };
    ((len - 1) | ((1 << bits) - 1)) + 1
}

/// The slots and bytes of the next page, for a class that has `live` records.
#[inline]
pub(crate) fn next_page(slot_bytes: usize, live: usize) -> (usize, usize) {
    let class_bytes = live * slot_bytes;
    let least = class_bytes.clamp(MIN_PAGE_BYTES, DOUBLING_PAGE_BYTES);
    let wanted = (class_bytes / GROWTH_DIVISOR).clamp(least, PAGE_BYTES);
    let slots = (wanted / slot_bytes).clamp(1, 1 << SLOT_BITS);
    (slots, if slots == PAGE_BYTES / slot_bytes { PAGE_BYTES } else { slots * slot_bytes })
}
