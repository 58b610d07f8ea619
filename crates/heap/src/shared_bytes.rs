//! Reference-counted bytes in the heap, copied on write.
//!
//! ```text
//! | owners | capacity | bytes .. | room |
//! ```
//! The length is beside the pointer, so reading it costs no cache miss.

use std::alloc::{Allocator, Layout, handle_alloc_error};
use std::ops::Deref;
use std::ptr::NonNull;
use std::{fmt, slice};

use crate::shared::Owners;
use crate::{Defragment, Heap, relocate};

struct Header {
    owners: Owners,
    capacity: usize,
}

/// As an `Arc<[u8]>` in the heap, but its only owner may change its length.
pub struct SharedBytes {
    /// Invariant: the header's count includes this owner, and `len` initialised bytes follow the
    /// header.
    header: NonNull<Header>,
    len: usize,
}

// SAFETY: as for `Arc<[u8]>`.
unsafe impl Send for SharedBytes {}
// SAFETY: as for `Arc<[u8]>`.
unsafe impl Sync for SharedBytes {}

fn layout(capacity: usize) -> Layout {
    Layout::from_size_align(size_of::<Header>().saturating_add(capacity), align_of::<Header>())
        .expect("capacity overflow")
}

impl SharedBytes {
    /// The heap memory that a `SharedBytes` with this capacity takes.
    #[inline]
    pub const fn heap_bytes_for(capacity: usize) -> usize {
        crate::block_bytes(size_of::<Header>() + capacity)
    }

    fn with_capacity(capacity: usize) -> Self {
        let header = Heap::allocate_or_abort(layout(capacity)).cast();
        // SAFETY: the allocation starts with room for a header.
        unsafe { header.write(Header { owners: Owners::one(), capacity }) };
        Self { header, len: 0 }
    }

    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        let mut zeros = Self::with_capacity(len);
        zeros.extend_with_zeros(len, len);
        zeros
    }

    /// `parts`, one after another.
    pub fn concat(parts: &[&[u8]]) -> Self {
        Self::concat_with_capacity(parts, parts.iter().map(|part| part.len()).sum())
    }

    fn concat_with_capacity(parts: &[&[u8]], capacity: usize) -> Self {
        let mut all = Self::with_capacity(capacity);
        for part in parts {
            assert!(part.len() <= capacity - all.len);
            // SAFETY: the part fits, and nobody else has the allocation.
            unsafe { all.start().add(all.len).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            all.len += part.len();
        }
        all
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the count includes this owner, so the header is alive.
        unsafe { self.header.as_ref() }
    }

    #[inline(always)]
    fn start(&self) -> *mut u8 {
        self.header.as_ptr().wrapping_add(1).cast()
    }

    /// How long it can become without allocating.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.header().capacity
    }

    /// The heap memory that the header and the buffer take.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        Self::heap_bytes_for(self.capacity())
    }

    /// Whether it has no other owner.
    #[inline(always)]
    pub fn is_unique(&self) -> bool {
        self.header().owners.is_one()
    }

    /// The bytes, after copying them if they have another owner. The capacity does not change.
    #[inline(always)]
    pub fn make_mut(&mut self) -> &mut [u8] {
        if !self.is_unique() {
            self.unshare(self.capacity());
        }
        // SAFETY: `len` initialised bytes follow the header, and `self` is their only owner and is
        // borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }

    #[cold]
    fn unshare(&mut self, capacity: usize) {
        *self = Self::concat_with_capacity(&[self], capacity);
    }

    /// Adds zeros until it has `len` bytes, with a capacity of at least `capacity`. Other owners
    /// keep what they had.
    pub fn extend_with_zeros(&mut self, len: usize, capacity: usize) {
        let old = self.capacity();
        let capacity = capacity.max(len).max(old);
        if !self.is_unique() {
            self.unshare(capacity);
        } else if capacity > old {
            // SAFETY: the block was allocated with `layout(old)`, and no other owner points at it.
            unsafe {
                let grown = Heap.grow(self.header.cast(), layout(old), layout(capacity));
                self.header = grown.unwrap_or_else(|_| handle_alloc_error(layout(capacity))).cast();
                self.header.as_mut().capacity = capacity;
            }
        }
        if let Some(added) = len.checked_sub(self.len) {
            // SAFETY: `len` is within the capacity, and this is the only owner.
            unsafe { self.start().add(self.len).write_bytes(0, added) };
            self.len = len;
        }
    }

    /// Turns this owner into raw parts. It stays in the reference count, and [`Self::from_raw`]
    /// turns it back.
    #[inline]
    pub fn into_raw(self) -> (NonNull<u8>, usize) {
        let this = std::mem::ManuallyDrop::new(self);
        (this.header.cast(), this.len)
    }

    /// # Safety
    /// The parts came from [`Self::into_raw`]. They may be turned into several values, but only one
    /// of those may be dropped or changed, and after that the others must not be used.
    #[inline(always)]
    pub unsafe fn from_raw((header, len): (NonNull<u8>, usize)) -> Self {
        Self { header: header.cast(), len }
    }
}

impl From<&[u8]> for SharedBytes {
    fn from(bytes: &[u8]) -> Self {
        Self::concat(&[bytes])
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: `len` initialised bytes follow the header. Only a sole owner writes to them, and
        // only through `&mut self`.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl Clone for SharedBytes {
    #[inline]
    fn clone(&self) -> Self {
        self.header().owners.add();
        Self { ..*self }
    }
}

impl PartialEq for SharedBytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Drop for SharedBytes {
    #[inline]
    fn drop(&mut self) {
        if self.header().owners.remove() {
            // SAFETY: the block was allocated with this layout, and this was its last owner.
            unsafe { Heap.deallocate(self.header.cast(), layout(self.capacity())) }
        }
    }
}

impl Defragment for SharedBytes {
    fn defragment(&mut self) -> bool {
        let layout = layout(self.capacity());
        // SAFETY: it was allocated with this layout, and has no other owner.
        self.is_unique() && unsafe { relocate(&mut self.header, layout) }
    }
}
