//! The heap as an allocator, and a plain run of bytes from it.

use std::alloc::{AllocError, Allocator, Layout, handle_alloc_error};
use std::ptr::NonNull;

use crate::{Defragment, relocate, source};

/// The allocator behind this crate's containers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heap;

/// The memory that this process holds outside the global allocator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The bytes that are resident, including free blocks that have not gone back to the system.
    pub resident_bytes: usize,
    /// The bytes that have been allocated and not yet freed, before rounding.
    pub used_bytes: usize,
}

/// Measures the heap.
pub fn usage() -> Usage {
    let (resident_bytes, used_bytes) = source::usage();
    Usage { resident_bytes, used_bytes }
}

/// The memory that an allocation of `bytes` takes, after rounding.
#[inline(always)]
pub const fn block_bytes(bytes: usize) -> usize {
    bytes.next_multiple_of(32)
}

impl Heap {
    /// Allocates a block whose bytes are initialised but arbitrary.
    #[inline]
    pub fn allocate_or_abort(layout: Layout) -> NonNull<u8> {
        Self.allocate(layout).unwrap_or_else(|_| handle_alloc_error(layout)).cast()
    }

    /// # Safety
    /// `start` came from this heap with this layout, and is not used again.
    #[inline]
    pub unsafe fn free(start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller guarantees that `start` is a live block of this heap with this layout.
        unsafe { Self.deallocate(start, layout) }
    }

    /// # Safety
    /// As for [`Allocator::grow`], but either size may be the larger.
    unsafe fn resize(
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller guarantees that `start` is a live block with layout `old`.
        // `source::resize` is called only when neither size is zero.
        unsafe {
            if old.size().min(new.size()) > 0
                && old.align() == new.align()
                && let Some(resized) = source::resize(start, old, new.size())
            {
                return Ok(NonNull::slice_from_raw_parts(resized, new.size()));
            }
            let moved = Self.allocate(new)?;
            start.copy_to_nonoverlapping(moved.cast(), old.size().min(new.size()));
            Self.deallocate(start, old);
            Ok(moved)
        }
    }
}

// SAFETY: `source` lends each block to one owner until it is freed, and every `Heap` value refers
// to the same heap.
unsafe impl Allocator for Heap {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = match layout.size() {
            0 => layout.dangling_ptr(),
            // SAFETY: the size is not zero.
            _ => unsafe { source::allocate(layout) }.ok_or(AllocError)?,
        };
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    #[inline]
    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: the caller guarantees that `start` is a live block of this heap with this
            // layout. Its size is not zero, so it came from `source`.
            unsafe { source::free(start, layout) }
        }
    }

    unsafe fn grow(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller meets the contract of `grow`, which implies that of `resize`.
        unsafe { Self::resize(start, old, new) }
    }

    unsafe fn shrink(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller meets the contract of `shrink`, which implies that of `resize`.
        unsafe { Self::resize(start, old, new) }
    }
}

/// An allocation whose owner reaches it through raw pointers. It is aligned to 8 bytes.
pub struct RawBytes {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: `RawBytes` gives out only a raw pointer, so code that dereferences the pointer is
// responsible for synchronisation.
unsafe impl Send for RawBytes {}
// SAFETY: as above.
unsafe impl Sync for RawBytes {}

impl RawBytes {
    /// Allocates `len` bytes that are initialised but arbitrary.
    pub fn new(len: usize) -> Self {
        Self { start: Heap::allocate_or_abort(Self::layout(len)), len }
    }

    fn layout(len: usize) -> Layout {
        Layout::from_size_align(len, 8).expect("capacity overflow")
    }

    /// A pointer to the first byte. It is valid until the drop or [`Defragment::defragment`].
    #[inline(always)]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// How many bytes there are.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Drop for RawBytes {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { Heap.deallocate(self.start, Self::layout(self.len)) }
    }
}

impl Defragment for RawBytes {
    fn defragment(&mut self) -> bool {
        // SAFETY: `new` allocated the block with this layout, and the owner calls `start` again
        // rather than reusing an old pointer.
        unsafe { relocate(&mut self.start, Self::layout(self.len)) }
    }
}
