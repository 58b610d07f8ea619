//! `Vec` and `Box` in the heap, with the usual constructors, which the standard types offer only
//! for the global allocator.

use std::alloc::Layout;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::{Defragment, Heap, relocate};

/// A `Vec` in the heap.
#[derive(Debug)]
pub struct HeapVec<T>(Vec<T, Heap>);

impl<T> HeapVec<T> {
    /// An empty vector, which allocates nothing.
    #[inline]
    pub fn new() -> Self {
        Self(Vec::new_in(Heap))
    }

    /// An empty vector with room for exactly `capacity` items.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity_in(capacity, Heap))
    }

    /// `len` copies of `item`.
    pub fn filled(item: T, len: usize) -> Self
    where
        T: Clone,
    {
        std::iter::repeat_n(item, len).collect()
    }

    /// Appends `item`, growing by a quarter rather than doubling. It is for vectors whose capacity
    /// counts toward reported memory use.
    #[inline]
    pub fn push_frugally(&mut self, item: T) {
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(self.0.len() / 4 + 1);
        }
        self.0.push(item);
    }

    /// Shrinks the capacity to twice the length once at most a quarter of it is in use.
    #[inline]
    pub fn shrink_if_sparse(&mut self) {
        if self.0.len() * 4 <= self.0.capacity() {
            self.0.shrink_to(self.0.len() * 2);
        }
    }

    /// The heap memory that the buffer takes.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        crate::block_bytes(self.0.capacity() * size_of::<T>())
    }
}

impl<T> Default for HeapVec<T> {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Clone> Clone for HeapVec<T> {
    fn clone(&self) -> Self {
        self.iter().cloned().collect()
    }
}

impl<T: Copy> From<&[T]> for HeapVec<T> {
    #[inline]
    fn from(items: &[T]) -> Self {
        let mut copy = Self::with_capacity(items.len());
        copy.extend_from_slice(items);
        copy
    }
}

impl<T> FromIterator<T> for HeapVec<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = items.into_iter();
        let mut all = Self::with_capacity(items.size_hint().0);
        all.0.extend(items);
        all
    }
}

impl<T> Deref for HeapVec<T> {
    type Target = Vec<T, Heap>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for HeapVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// A `Box` in the heap.
#[derive(Clone, Debug)]
pub struct HeapBox<T>(Box<T, Heap>);

impl<T> HeapBox<T> {
    /// Moves the value out.
    pub fn into_inner(self) -> T {
        *self.0
    }

    /// As [`Defragment`], but moves only the box's own block, and nothing that its value points at.
    /// Returns whether the block moved.
    pub fn relocate(&mut self) -> bool {
        // SAFETY: the box is the only owner of its block, and is put back before anything can panic.
        unsafe {
            let mut start = Self(std::ptr::read(&self.0)).into_raw();
            let has_moved = relocate(&mut start, Layout::new::<T>());
            std::ptr::write(self, Self::from_raw(start));
            has_moved
        }
    }

    /// Gives up ownership, until [`Self::from_raw`].
    pub fn into_raw(self) -> NonNull<T> {
        Box::leak(self.0).into()
    }

    /// # Safety
    /// `value` came from [`Self::into_raw`], and has no other owner.
    pub unsafe fn from_raw(value: NonNull<T>) -> Self {
        // SAFETY: the caller guarantees that `value` is a leaked box of this heap with no other
        // owner.
        Self(unsafe { Box::from_raw_in(value.as_ptr(), Heap) })
    }
}

impl<T> From<T> for HeapBox<T> {
    #[inline]
    fn from(value: T) -> Self {
        Self(Box::new_in(value, Heap))
    }
}

impl<T: Default> Default for HeapBox<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T> Deref for HeapBox<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for HeapBox<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// Moves only the vector's buffer, and no block that an item owns.
impl<T> Defragment for HeapVec<T> {
    fn defragment(&mut self) -> bool {
        let (start, len, capacity, Heap) = std::mem::take(self).0.into_raw_parts_with_allocator();
        // SAFETY: these are the parts of a vector of this heap, which owns its block alone.
        unsafe {
            let mut start = NonNull::new_unchecked(start);
            let has_moved = relocate(&mut start, Layout::array::<T>(capacity).unwrap_unchecked());
            self.0 = Vec::from_raw_parts_in(start.as_ptr(), len, capacity, Heap);
            has_moved
        }
    }
}

impl<T: Defragment> Defragment for HeapBox<T> {
    fn defragment(&mut self) -> bool {
        self.relocate() | T::defragment(self)
    }
}
