//! A fixed run of memory that clones share until one of them writes.
//!
//! Unlike an `Arc`, a block that was never cloned has no count, so a write to it touches no extra cache line.

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use shardis_heap::{Defragment, Heap, HeapBox, block_bytes};

/// The size of a full arena page or index segment.
pub(crate) const PAGE_BYTES: usize = 16 << 10;

/// # Safety
/// Every bit pattern is a value, and the type has neither padding nor zero size.
pub(crate) unsafe trait Plain: Copy + Send + Sync {}

// SAFETY: `u8` is one byte, and every bit pattern is valid.
unsafe impl Plain for u8 {}

/// Invariant: `start` points at `len` initialised items, unless `len` is zero. `owners` is null, or
/// points at a boxed count of the blocks that have this `start`.
pub(crate) struct Block<T: Plain> {
    start: NonNull<T>,
    len: usize,
    owners: AtomicPtr<AtomicUsize>,
}

// SAFETY: as for `Arc<[T]>`: shared items are only read, and the count is atomic.
unsafe impl<T: Plain> Send for Block<T> {}
// SAFETY: as above.
unsafe impl<T: Plain> Sync for Block<T> {}

impl<T: Plain> Block<T> {
    /// A block with arbitrary contents.
    pub fn new(len: usize) -> Self {
        let start = Heap::allocate_or_abort(Self::layout(len)).cast();
        Self { start, len, owners: AtomicPtr::default() }
    }

    fn layout(len: usize) -> Layout {
        Layout::array::<T>(len).expect("records are at most 2 GiB")
    }

    pub fn bytes(&self) -> usize {
        block_bytes(self.len * size_of::<T>())
    }

    /// A pointer to the first item. It may be written through only after [`Self::unshare`], and
    /// only until the next clone.
    #[inline]
    pub fn start(&self) -> NonNull<T> {
        self.start
    }

    #[inline]
    pub fn as_slice(&self) -> &[T] {
        // SAFETY: `start` points at `len` initialised items, and no other owner writes to them
        // while this one exists.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        self.unshare();
        // SAFETY: `start` points at `len` initialised items, and this is now their only owner.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// Whether a clone may still exist.
    #[inline]
    pub fn is_shared(&mut self) -> bool {
        !self.owners.get_mut().is_null()
    }

    /// Becomes the only owner of its items, by copying them if need be.
    #[inline]
    pub fn unshare(&mut self) {
        if self.is_shared() {
            self.leave_owners();
        }
    }

    #[cold]
    fn leave_owners(&mut self) {
        let owners = *self.owners.get_mut();
        // SAFETY: the count includes this block, so it is alive. If it is one, no other block can
        // reach it.
        unsafe {
            if (*owners).load(Ordering::Acquire) == 1 {
                drop(HeapBox::from_raw(NonNull::new_unchecked(owners)));
                *self.owners.get_mut() = ptr::null_mut();
                return;
            }
        }
        let mut copy = Self::new(self.len);
        copy.as_mut_slice().copy_from_slice(self.as_slice());
        *self = copy;
    }
}

impl<T: Plain> Clone for Block<T> {
    fn clone(&self) -> Self {
        let mut owners = self.owners.load(Ordering::Acquire);
        if owners.is_null() {
            let first = HeapBox::from(AtomicUsize::new(1)).into_raw();
            owners = match self.owners.compare_exchange(
                owners,
                first.as_ptr(),
                Ordering::AcqRel,
                Ordering::Acquire,
            ) {
                Ok(_) => first.as_ptr(),
                Err(theirs) => {
                    // SAFETY: another thread cloned first, so this box was never published.
                    drop(unsafe { HeapBox::from_raw(first) });
                    theirs
                }
            };
        }
        // SAFETY: the count includes `self`, so it is alive.
        unsafe { &*owners }.fetch_add(1, Ordering::Relaxed);
        Self { start: self.start, len: self.len, owners: AtomicPtr::new(owners) }
    }
}

impl<T: Plain> Drop for Block<T> {
    fn drop(&mut self) {
        let owners = *self.owners.get_mut();
        let layout = Self::layout(self.len);
        // SAFETY: the count is alive until its last owner frees it, and only that owner frees the items.
        unsafe {
            if !owners.is_null() {
                if (*owners).fetch_sub(1, Ordering::AcqRel) > 1 {
                    return;
                }
                drop(HeapBox::from_raw(NonNull::new_unchecked(owners)));
            }
            Heap::free(self.start.cast(), layout);
        }
    }
}

impl<T: Plain> Defragment for Block<T> {
    fn defragment(&mut self) -> bool {
        // SAFETY: `new` allocated the items with this layout, and no clone shares them. The block's
        // owner refreshes its copies of `start` after a move.
        !self.is_shared()
            && unsafe { shardis_heap::relocate(&mut self.start, Self::layout(self.len)) }
    }
}
