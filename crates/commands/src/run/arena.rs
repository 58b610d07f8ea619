//! Commands and their replies in a few allocations. Each would otherwise take two calls to the allocator,
//! which cost more than most commands do.
//!
//! A reply may go to another thread than its command. The two meet at the reply's slot, and whichever comes
//! second drops the value, if it has not been taken.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use bumpalo::Bump;
use shardis_keyspace::{Error, Result};

/// What the arena's own share counts for, so that it can hand out others with no atomic instruction.
const ARENA_SHARES: usize = usize::MAX / 2;

const EMPTY: u8 = 0;
const FILLED: u8 = 1;
const ABANDONED: u8 = 2;

struct Memory {
    bump: Bump,
    shares: AtomicUsize,
}

/// # Safety
/// The caller has that many shares, and does not use the memory again.
#[inline]
unsafe fn release(memory: NonNull<Memory>, shares: usize) {
    // SAFETY: the memory lives while there are shares, and came from a box.
    unsafe {
        if (*memory.as_ptr()).shares.fetch_sub(shares, AcqRel) == shares {
            drop(Box::from_raw(memory.as_ptr()));
        }
    }
}

/// A list of commands, of which each has a [`Reply`].
pub(crate) struct Arena<T: ?Sized> {
    /// Invariant: each is a live value in `memory` that only the arena owns, and has one reply.
    items: Vec<NonNull<T>>,
    memory: NonNull<Memory>,
    owns: PhantomData<T>,
}

// SAFETY: it owns its items, and only it allocates from the memory.
unsafe impl<T: ?Sized + Send> Send for Arena<T> {}

impl<T: ?Sized> Arena<T> {
    /// About what a command and its reply take.
    const ITEM_BYTES: usize = 160;

    pub fn with_capacity(len: usize) -> Self {
        let bump = Bump::with_capacity(len * Self::ITEM_BYTES);
        let memory = Box::leak(Box::new(Memory { bump, shares: ARENA_SHARES.into() })).into();
        Self { items: Vec::with_capacity(len), memory, owns: PhantomData }
    }

    /// The item is made in place. `coerce` is `|it| it`, which can turn it into a trait object.
    ///
    /// # Safety
    /// The filler is kept in the item, and is never used once the arena has gone.
    #[inline(always)]
    pub unsafe fn push<I, R>(
        &mut self,
        make: impl FnOnce(Filler<R>) -> I,
        coerce: fn(&mut I) -> &mut T,
    ) -> Reply<R> {
        // Whatever had to be dropped if the arena could not grow would be copied through the stack.
        let make = ManuallyDrop::new(make);
        self.items.reserve(1);
        // SAFETY: the arena has its shares. There is room for one more item.
        unsafe {
            let bump = &(*self.memory.as_ptr()).bump;
            let empty = || Slot { state: EMPTY.into(), result: MaybeUninit::uninit().into() };
            let slot = NonNull::from(bump.alloc_with(empty));
            let item = bump.alloc_with(|| ManuallyDrop::into_inner(make)(Filler(slot)));
            self.items.as_mut_ptr().add(self.items.len()).write(coerce(item).into());
            self.items.set_len(self.items.len() + 1);
            Reply { slot, memory: self.memory, owns: PhantomData }
        }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// The items from `first` on.
    #[inline]
    pub fn iter(&self, first: usize) -> impl Iterator<Item = &T> {
        // SAFETY: the invariant.
        self.items[first..].iter().map(|item| unsafe { item.as_ref() })
    }

    /// The items from `first` on.
    #[inline]
    pub fn iter_mut(&mut self, first: usize) -> impl Iterator<Item = &mut T> {
        // SAFETY: the invariant.
        self.items[first..].iter_mut().map(|item| unsafe { item.as_mut() })
    }
}

impl<T: ?Sized> Drop for Arena<T> {
    fn drop(&mut self) {
        // SAFETY: the invariant. Each reply has taken one share from the arena.
        unsafe {
            self.items.iter().for_each(|item| item.drop_in_place());
            release(self.memory, ARENA_SHARES - self.items.len());
        }
    }
}

/// Invariant: from when the state is `FILLED`, the result is there and is the reply's alone.
struct Slot<T> {
    state: AtomicU8,
    result: UnsafeCell<MaybeUninit<Result<T>>>,
}

/// The command's side of a slot.
pub(crate) struct Filler<T>(NonNull<Slot<T>>);

// SAFETY: all that it does is to pass on a `T`, or drop it.
unsafe impl<T: Send> Send for Filler<T> {}

impl<T> Filler<T> {
    /// Returns a copy of the error, if there is one.
    #[inline(always)]
    pub fn fill(self, result: Result<T>) -> Result<()> {
        // SAFETY: the arena lives. The reply leaves the result alone until the state says otherwise.
        unsafe {
            let slot = self.0.as_ref();
            let outcome =
                (*slot.result.get()).write(result).as_ref().map(drop).map_err(Error::clone);
            if slot.state.load(Acquire) == ABANDONED || slot.state.swap(FILLED, AcqRel) == ABANDONED
            {
                (*slot.result.get()).assume_init_drop();
            }
            outcome
        }
    }
}

/// Where the reply of a queued command arrives.
pub struct Reply<T> {
    slot: NonNull<Slot<T>>,
    /// It has one share.
    memory: NonNull<Memory>,
    owns: PhantomData<T>,
}

// SAFETY: it owns the result once that is there, and the rest is atomic.
unsafe impl<T: Send> Send for Reply<T> {}
// SAFETY: a shared reply only lends its result.
unsafe impl<T: Sync> Sync for Reply<T> {}

impl<T> Reply<T> {
    #[inline(always)]
    fn slot(&self) -> &Slot<T> {
        // SAFETY: its share keeps the memory.
        unsafe { self.slot.as_ref() }
    }

    #[inline(always)]
    fn get(&self) -> Option<&Result<T>> {
        let is_filled = self.slot().state.load(Acquire) == FILLED;
        // SAFETY: the slot's invariant.
        is_filled.then(|| unsafe { (*self.slot().result.get()).assume_init_ref() })
    }

    /// The command's reply, or [`Error::NotRun`] if its batch or transaction has not run.
    #[inline(always)]
    pub fn take(self) -> Result<T> {
        let Some(result) = self.get() else { return Err(Error::NotRun) };
        // SAFETY: the result is this reply's, which is forgotten once it has given up its share.
        unsafe {
            let result = std::ptr::read(result);
            release(ManuallyDrop::new(self).memory, 1);
            result
        }
    }
}

impl<T> Drop for Reply<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the slot's invariant, and it has a share.
        unsafe {
            if self.get().is_some() || self.slot().state.swap(ABANDONED, AcqRel) == FILLED {
                (*self.slot().result.get()).assume_init_drop();
            }
            release(self.memory, 1);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().unwrap_or(&Err(Error::NotRun)).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn each_result_is_dropped_once_whichever_side_ends_first() {
        let witness = Arc::new(7);
        for _ in 0..200 {
            let mut arena = Arena::<Option<Filler<Arc<i32>>>>::with_capacity(0);
            // SAFETY: the fillers are used only while the arena is borrowed.
            let [kept, early, racing, unfilled] =
                [(); 4].map(|()| unsafe { arena.push(Some, |it| it) });
            drop(early);
            std::thread::scope(|scope| {
                scope.spawn(|| drop(racing));
                for filler in arena.iter_mut(0).take(3) {
                    filler.take().unwrap().fill(Ok(witness.clone())).unwrap();
                }
            });
            drop(arena);
            assert_eq!(Arc::strong_count(&witness), 2);
            assert_eq!((kept.take(), unfilled.take()), (Ok(witness.clone()), Err(Error::NotRun)));
        }
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}
