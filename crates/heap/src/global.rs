//! Stands in for the mapped heap where the global allocator supplies everything.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

/// # Safety
/// The size is not zero.
pub(crate) unsafe fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    // SAFETY: the caller guarantees that the size is not zero.
    NonNull::new(unsafe { alloc::alloc_zeroed(layout) })
}

/// # Safety
/// `start` came from this module with this layout, and is not used again.
pub(crate) unsafe fn free(start: NonNull<u8>, layout: Layout) {
    // SAFETY: the caller guarantees that `start` was allocated here with this layout.
    unsafe { alloc::dealloc(start.as_ptr(), layout) }
}

/// # Safety
/// As for [`free`], if it succeeds. `size` is not zero, and makes a valid layout.
pub(crate) unsafe fn resize(start: NonNull<u8>, old: Layout, size: usize) -> Option<NonNull<u8>> {
    // SAFETY: the caller guarantees that `start` was allocated here with `old`, and that `size` is
    // valid and not zero.
    NonNull::new(unsafe { alloc::realloc(start.as_ptr(), old, size) })
}

/// The resident bytes and the bytes in use. Both are zero, since nothing is held outside the global
/// allocator.
pub(crate) fn usage() -> (usize, usize) {
    (0, 0)
}

pub(crate) fn is_fragmented() -> bool {
    false
}

/// # Safety
/// There are no requirements, since this version never moves a block.
pub(crate) unsafe fn relocate(_: NonNull<u8>, _: Layout) -> Option<NonNull<u8>> {
    None
}
