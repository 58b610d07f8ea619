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
    /// What the system provides, with free blocks that have not gone back to it.
    pub resident_bytes: usize,
    /// What was asked for and has not been freed.
    pub used_bytes: usize,
}

/// Measures the heap.
pub fn usage() -> Usage {
    let (resident_bytes, used_bytes) = source::usage();
    Usage { resident_bytes, used_bytes }
}

/// What an allocation of `bytes` takes.
#[inline(always)]
pub const fn block_bytes(bytes: usize) -> usize {
    bytes.next_multiple_of(32)
}

impl Heap {
    /// Allocates bytes that are initialised, but to nothing in particular.
    #[inline]
    pub fn allocate_or_abort(layout: Layout) -> NonNull<u8> {
        Self.allocate(layout).unwrap_or_else(|_| handle_alloc_error(layout)).cast()
    }

    /// # Safety
    /// `start` came from this heap with this layout, and is not used again.
    #[inline]
    pub unsafe fn free(start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { Self.deallocate(start, layout) }
    }

    /// # Safety
    /// As for [`Allocator::grow`], but either size may be the larger.
    unsafe fn resize(
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise, and neither size is zero where `source` is asked.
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

// SAFETY: `source` lends each block to one owner until it is freed, and all `Heap`s are one.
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
            // SAFETY: the caller's promise.
            unsafe { source::free(start, layout) }
        }
    }

    unsafe fn grow(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe { Self::resize(start, old, new) }
    }

    unsafe fn shrink(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe { Self::resize(start, old, new) }
    }
}

/// An allocation whose owner reaches it through raw pointers. It is aligned to 8 bytes.
pub struct RawBytes {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it gives out only a raw pointer, whose users answer for what they do with it.
unsafe impl Send for RawBytes {}
// SAFETY: as above.
unsafe impl Sync for RawBytes {}

impl RawBytes {
    /// `len` bytes that are initialised, but to nothing in particular.
    pub fn new(len: usize) -> Self {
        Self { start: Heap::allocate_or_abort(Self::layout(len)), len }
    }

    fn layout(len: usize) -> Layout {
        Layout::from_size_align(len, 8).expect("capacity overflow")
    }

    /// The first byte, which stays where it is until the drop or [`Defragment::defragment`].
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
        // SAFETY: `new` allocated it with this layout, and its owner takes its start anew.
        unsafe { relocate(&mut self.start, Self::layout(self.len)) }
    }
}
