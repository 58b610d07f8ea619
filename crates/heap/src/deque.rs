//! A double-ended queue whose items are always one slice.
//!
//! ```text
//! | room | items | room |
//! ```
//! When either end runs out of room, the items move to the middle of a new buffer of about 1.5
//! times their length. So pushes and pops take amortised constant time.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut, Range};

use crate::{Defragment, HeapVec};

/// A double-ended queue in the heap. It derefs to a slice.
pub struct Deque<T> {
    slots: HeapVec<MaybeUninit<T>>,
    /// Invariant: exactly these slots are initialised.
    items: Range<usize>,
}

impl<T> Deque<T> {
    /// The heap memory that the buffer takes.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.slots.heap_bytes()
    }

    /// Adds an item before the first.
    pub fn push_front(&mut self, item: T) {
        if self.items.start == 0 {
            self.recentre();
        }
        self.items.start -= 1;
        self.slots[self.items.start].write(item);
    }

    /// Adds an item after the last.
    pub fn push_back(&mut self, item: T) {
        if self.items.end == self.slots.len() {
            self.recentre();
        }
        self.slots[self.items.end].write(item);
        self.items.end += 1;
    }

    /// Inserts an item at `index`.
    pub fn insert(&mut self, index: usize, item: T) {
        self.push_back(item);
        self[index..].rotate_right(1);
    }

    /// Removes the first item.
    pub fn pop_front(&mut self) -> Option<T> {
        let slot = self.items.next()?;
        // SAFETY: the slot has just left `items`.
        Some(unsafe { self.take(slot) })
    }

    /// Removes the last item.
    pub fn pop_back(&mut self) -> Option<T> {
        let slot = self.items.next_back()?;
        // SAFETY: the slot has just left `items`.
        Some(unsafe { self.take(slot) })
    }

    /// # Safety
    /// The slot is initialised, and not among `items`.
    unsafe fn take(&mut self, slot: usize) -> T {
        // SAFETY: the caller guarantees that the slot is initialised. It is outside `items`, so it
        // is not read or dropped again.
        let item = unsafe { self.slots[slot].assume_init_read() };
        if self.slots.len() > (self.items.len() + 2) * 4 {
            self.recentre();
        }
        item
    }

    #[cold]
    fn recentre(&mut self) {
        let len = self.items.len();
        let room = len / 4 + 1;
        let mut slots: HeapVec<_> = (0..len + 2 * room).map(|_| MaybeUninit::uninit()).collect();
        slots[room..room + len].swap_with_slice(&mut self.slots[self.items.clone()]);
        self.slots = slots;
        self.items = room..room + len;
    }
}

impl<T> Default for Deque<T> {
    fn default() -> Self {
        Self { slots: HeapVec::new(), items: 0..0 }
    }
}

impl<T: Clone> Clone for Deque<T> {
    fn clone(&self) -> Self {
        Self { slots: self.iter().cloned().map(MaybeUninit::new).collect(), items: 0..self.len() }
    }
}

impl<T> Deref for Deque<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `items` is the range of initialised slots.
        unsafe { self.slots.get_unchecked(self.items.clone()).assume_init_ref() }
    }
}

impl<T> DerefMut for Deque<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: `items` is the range of initialised slots.
        unsafe { self.slots.get_unchecked_mut(self.items.clone()).assume_init_mut() }
    }
}

impl<T> Drop for Deque<T> {
    fn drop(&mut self) {
        // SAFETY: the items are initialised, and the slots do not drop them again.
        unsafe { std::ptr::drop_in_place::<[T]>(&mut **self) }
    }
}

impl<T: Defragment> Defragment for Deque<T> {
    fn defragment(&mut self) -> bool {
        self.slots.defragment() | self[..].defragment()
    }
}
