//! Counted values that share a few allocations. A queued command and its reply would otherwise take two
//! calls to the allocator, which cost more than most commands do.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::rc::Rc;

use bumpalo::Bump;

pub(crate) struct Arena(Rc<Bump>);

pub(crate) struct Counted<T: ?Sized> {
    owners: Cell<usize>,
    value: T,
}

/// As an `Rc`. The value goes with its last owner, and its memory with the last value of the arena.
///
/// Invariant: `counted` points at a live value in `arena`, and `owners` counts the `Shared` that do.
pub(crate) struct Shared<T: ?Sized> {
    counted: NonNull<Counted<T>>,
    arena: Rc<Bump>,
    owns: PhantomData<T>,
}

impl Arena {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Bump::with_capacity(bytes).into())
    }

    /// The value is made in place. `coerce` is `|it| it`, which can turn the value into a trait object.
    #[inline(always)]
    pub fn add<T, U: ?Sized>(
        &self,
        make: impl FnOnce() -> T,
        coerce: fn(&mut Counted<T>) -> &mut Counted<U>,
    ) -> Shared<U> {
        let counted =
            coerce(self.0.alloc_with(|| Counted { owners: 1.into(), value: make() })).into();
        Shared { counted, arena: self.0.clone(), owns: PhantomData }
    }
}

impl<T: ?Sized> Shared<T> {
    #[inline]
    fn counted(&self) -> &Counted<T> {
        // SAFETY: the invariant.
        unsafe { self.counted.as_ref() }
    }

    /// Panics if the value has another owner.
    #[inline]
    pub fn as_mut(&mut self) -> &mut T {
        assert!(self.counted().owners.get() == 1);
        // SAFETY: the invariant, and the only owner is borrowed.
        unsafe { &mut self.counted.as_mut().value }
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.counted().owners.update(|owners| owners + 1);
        Self { arena: self.arena.clone(), ..*self }
    }
}

impl<T: ?Sized> Drop for Shared<T> {
    #[inline]
    fn drop(&mut self) {
        self.counted().owners.update(|owners| owners - 1);
        if self.counted().owners.get() == 0 {
            // SAFETY: that was the last owner, and an arena never drops what it holds.
            unsafe { self.counted.drop_in_place() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_outlives_its_arena_and_goes_with_its_last_owner() {
        let (arena, witness) = (Arena::with_capacity(0), Rc::new(7));
        let first: Shared<dyn AsRef<i32>> = arena.add(|| witness.clone(), |it| it);
        let second = first.clone();
        drop((arena, first));
        assert_eq!((*(*second).as_ref(), Rc::strong_count(&witness)), (7, 2));
        drop(second);
        assert_eq!(Rc::strong_count(&witness), 1);
    }
}
