//! A reference-counted value in the heap, copied on write.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::{Defragment, HeapBox, relocate};

/// A reference count. There is no weak count, so checking for a sole owner is a single load.
pub(crate) struct Owners(AtomicUsize);

impl Owners {
    pub fn one() -> Self {
        Self(1.into())
    }

    #[inline(always)]
    pub fn is_one(&self) -> bool {
        self.0.load(Acquire) == 1
    }

    /// Adds an owner. Overflow is not checked, since reaching it with 64 bits would take centuries.
    #[inline]
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Removes an owner, and returns whether it was the last.
    #[inline]
    pub fn remove(&self) -> bool {
        self.0.fetch_sub(1, AcqRel) == 1
    }
}

#[repr(C)]
struct Counted<T> {
    owners: Owners,
    value: T,
}

/// As an `Arc`, in the heap.
pub struct Shared<T> {
    /// Invariant: points at a boxed value whose reference count includes this owner.
    counted: NonNull<Counted<T>>,
    owns: PhantomData<T>,
}

// SAFETY: as for `Arc`.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as for `Arc`.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// The heap memory that the value and its reference count take.
    pub const HEAP_BYTES: usize = crate::block_bytes(size_of::<Counted<T>>());

    /// Moves `value` to the heap.
    pub fn new(value: T) -> Self {
        let counted = HeapBox::from(Counted { owners: Owners::one(), value }).into_raw();
        Self { counted, owns: PhantomData }
    }

    #[inline(always)]
    fn counted(&self) -> &Counted<T> {
        // SAFETY: the count includes this owner, so the box is alive.
        unsafe { self.counted.as_ref() }
    }
}

impl<T: Clone> Shared<T> {
    /// The value, unless it has another owner.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.counted().owners.is_one().then(|| self.make_mut())
    }

    /// The value, after copying it if it has another owner.
    #[inline(always)]
    pub fn make_mut(&mut self) -> &mut T {
        if !self.counted().owners.is_one() {
            self.unshare();
        }
        // SAFETY: the box is alive, and `self` is its only owner and is borrowed mutably.
        unsafe { &mut self.counted.as_mut().value }
    }

    /// Out of line, to keep the copy's large stack frame out of the caller.
    #[cold]
    #[inline(never)]
    fn unshare(&mut self) {
        *self = Self::new(T::clone(self));
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.counted().owners.add();
        Self { ..*self }
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.counted().owners.remove() {
            // SAFETY: the pointer came from a `HeapBox`, and this was its last owner.
            drop(unsafe { HeapBox::from_raw(self.counted) });
        }
    }
}

/// Moves only its own block, and nothing that its value points at.
impl<T> Defragment for Shared<T> {
    fn defragment(&mut self) -> bool {
        // SAFETY: it was boxed with this layout, and has no other owner.
        self.counted().owners.is_one()
            && unsafe { relocate(&mut self.counted, Layout::new::<Counted<T>>()) }
    }
}
