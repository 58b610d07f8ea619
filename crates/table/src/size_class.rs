//! Slot sizes, and the size of the next page for each.
//!
//! There is a size class for each size up to 32 bytes, and above that 16 classes for each doubling.
//! A record over 2 KiB has a page to itself. A small table with many record sizes uses only some of
//! the classes, since each class in use costs more memory than coarser rounding does.

use crate::block::PAGE_BYTES;
use crate::record::MARK_BYTES;

const MAX_SLOT_BYTES: usize = 2048;
pub(crate) const SLOT_BITS: u32 = 10;
const MIN_PAGE_BYTES: usize = 256;
/// Up to this size, a new page doubles its class's memory, so that a small table makes few
/// allocations.
const DOUBLING_PAGE_BYTES: usize = 1024;
/// Past that size, a new page holds at most its class's bytes divided by this. That bounds the
/// share of memory left unused, however many classes there are.
const GROWTH_DIVISOR: usize = 16;

const FEW_CLASSES: usize = 6;
/// Stands for the class of a record that has a page to itself.
pub(crate) const NO_CLASS: u8 = u8::MAX;

/// Size classes, indexed first by coarseness (0 is the finest) and then by a record's length minus
/// one.
static CLASSES: [[u8; MAX_SLOT_BYTES]; 3] = {
    let mut classes = [[0; MAX_SLOT_BYTES]; 3];
    let mut at = 0;
    while at < 3 * MAX_SLOT_BYTES {
        let (coarser, last) = (at % 3, at / 3);
        let bits = (last | 16).ilog2() as usize - 4;
        let step_bits = match (last < 64, coarser) {
            (true, 2) => 2,
            (true, _) => bits,
            (false, _) => bits + coarser,
        };
        let rounded = last | ((1 << step_bits) - 1);
        classes[coarser][last] = (bits * 16 + (rounded >> bits)) as u8;
        at += 1;
    }
    classes
};

const _: () = assert!((CLASSES[0][MAX_SLOT_BYTES - 1] as u32) < u128::BITS);

/// The class for a record of `len`, in a table whose records take `table_bytes` in all.
#[inline(always)]
pub(crate) fn class_of(len: usize, table_bytes: usize, classes_in_use: usize) -> u8 {
    let coarser = usize::from(table_bytes < 128 << 10) + usize::from(table_bytes < 16 << 20);
    let coarser = if classes_in_use > FEW_CLASSES { coarser } else { 0 };
    CLASSES[coarser].get(len - 1).copied().unwrap_or(NO_CLASS)
}

/// The slot size for a record of `len` bytes in `class`.
pub(crate) fn slot_bytes(class: u8, len: usize) -> usize {
    match usize::from(class) {
        _ if class == NO_CLASS => len,
        class @ ..32 => class + 1,
        class => (class % 16 + 17) << (class / 16 - 1),
    }
}

/// The slot count and byte size of the next page, for a class that has `live` records.
#[inline]
pub(crate) fn next_page(
    slot_bytes: usize,
    live: usize,
    table_bytes: usize,
    classes_in_use: usize,
) -> (usize, usize) {
    let class_bytes = live * slot_bytes;
    // Larger pages mean fewer allocations, so a table takes full-size pages once it is big enough
    // to afford their unused slots.
    let is_affordable = table_bytes >= (classes_in_use * 16 * PAGE_BYTES).max(1 << 20)
        && class_bytes >= PAGE_BYTES / 2;
    let least = if is_affordable {
        PAGE_BYTES
    } else {
        class_bytes.clamp(MIN_PAGE_BYTES, DOUBLING_PAGE_BYTES)
    };
    let wanted = (class_bytes / GROWTH_DIVISOR).clamp(least, PAGE_BYTES);
    let slots_in = |bytes: usize| (bytes - MARK_BYTES) / slot_bytes;
    let slots = slots_in(wanted).clamp(1, 1 << SLOT_BITS);
    let is_full_size = slots == slots_in(PAGE_BYTES);
    let bytes = if is_full_size { PAGE_BYTES } else { slots * slot_bytes + MARK_BYTES };
    (slots, bytes)
}
