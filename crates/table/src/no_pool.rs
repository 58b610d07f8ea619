//! Stands in for the page pool where the global allocator supplies every page.

use std::alloc::Layout;
use std::ptr::NonNull;

pub(crate) fn allocate(layout: Layout) -> NonNull<u8> {
    crate::block::allocate_from_heap(layout)
}

/// # Safety
/// `start` came from [`allocate`] with this layout, and is not used again.
pub(crate) unsafe fn release(start: NonNull<u8>, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe { std::alloc::dealloc(start.as_ptr(), layout) }
}

/// Resident bytes that this process's tables hold outside the global allocator: none, on this target.
pub fn mapped_bytes() -> usize {
    0
}
