//! An arena that holds commands and their replies in a few allocations. Otherwise each command
//! would take two calls to the allocator, which cost more than most commands do.
//!
//! A [`Reply`] may be sent to another thread than its command. The two share a slot for the result.
//! If the reply is dropped without being taken, whichever side finishes second drops the result.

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

/// How many shares (reference counts) of its memory an arena starts with. It gives one to each
/// reply, which therefore takes no atomic instruction.
const ARENA_SHARES: usize = usize::MAX / 2;

const EMPTY: u8 = 0;
const FILLED: u8 = 1;
const ABANDONED: u8 = 2;

struct Memory {
    bump: Bump,
    shares: AtomicUsize,
}

/// # Safety
/// The caller must own `shares` shares of `memory`, and must not use the memory again.
#[inline]
unsafe fn release(memory: NonNull<Memory>, shares: usize) {
    // SAFETY: the caller's shares keep the memory alive, and it was allocated as a `Box`.
    unsafe {
        if (*memory.as_ptr()).shares.fetch_sub(shares, AcqRel) == shares {
            drop(Box::from_raw(memory.as_ptr()));
        }
    }
}

/// A list of commands, each with a [`Reply`].
pub(crate) struct Arena<T: ?Sized> {
    /// Invariant: each item is a live value in `memory`, is owned only by the arena, and has
    /// exactly one reply.
    items: Vec<NonNull<T>>,
    memory: NonNull<Memory>,
    owns: PhantomData<T>,
}

// SAFETY: the arena owns its items, and nothing else allocates from its memory.
unsafe impl<T: ?Sized + Send> Send for Arena<T> {}

impl<T: ?Sized> Arena<T> {
    /// The approximate size of a command and its reply.
    const ITEM_BYTES: usize = 160;

    pub fn with_capacity(len: usize) -> Self {
        let bump = Bump::with_capacity(len * Self::ITEM_BYTES);
        let memory = Box::leak(Box::new(Memory { bump, shares: ARENA_SHARES.into() })).into();
        Self { items: Vec::with_capacity(len), memory, owns: PhantomData }
    }

    /// Adds the item that `make` builds in place. Pass `|it| it` as `coerce`, so that the item can
    /// be coerced to a trait object.
    ///
    /// # Safety
    /// `make` must keep the filler in the item, and the filler must not be used after the arena is
    /// dropped.
    #[inline(always)]
    pub unsafe fn push<I, R>(
        &mut self,
        make: impl FnOnce(Filler<R>) -> I,
        coerce: fn(&mut I) -> &mut T,
    ) -> Reply<R> {
        // If `make` had to be dropped when an allocation below fails, the compiler would copy it
        // through the stack.
        let make = ManuallyDrop::new(make);
        self.items.reserve(1);
        // SAFETY: the arena's shares keep the memory alive, and `reserve` has made room for one
        // more item.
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
        // SAFETY: by the invariant of `items`, each item is live and owned only by the arena.
        self.items[first..].iter().map(|item| unsafe { item.as_ref() })
    }

    /// The items from `first` on.
    #[inline]
    pub fn iter_mut(&mut self, first: usize) -> impl Iterator<Item = &mut T> {
        // SAFETY: by the invariant of `items`, each item is live and owned only by the arena.
        self.items[first..].iter_mut().map(|item| unsafe { item.as_mut() })
    }
}

impl<T: ?Sized> Drop for Arena<T> {
    fn drop(&mut self) {
        // SAFETY: by the invariant of `items`, each item is live and owned only by the arena. Each
        // item's reply has taken one share, and the arena owns the rest.
        unsafe {
            self.items.iter().for_each(|item| item.drop_in_place());
            release(self.memory, ARENA_SHARES - self.items.len());
        }
    }
}

/// Invariant: once the state is `FILLED`, the result is initialized and belongs only to the reply.
struct Slot<T> {
    state: AtomicU8,
    result: UnsafeCell<MaybeUninit<Result<T>>>,
}

/// The command's side of a slot.
pub(crate) struct Filler<T>(NonNull<Slot<T>>);

// SAFETY: a filler only passes a `T` to the reply, or drops it.
unsafe impl<T: Send> Send for Filler<T> {}

impl<T> Filler<T> {
    /// Stores `result` for the reply. If it is an error, also returns a copy of it.
    #[inline(always)]
    pub fn fill(self, result: Result<T>) -> Result<()> {
        // SAFETY: the arena is alive, as the caller of `push` promised. The reply does not touch
        // the result until the state is `FILLED`.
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

/// Receives the result of a command that is queued in a batch or a transaction.
pub struct Reply<T> {
    slot: NonNull<Slot<T>>,
    /// The reply owns one share of this memory.
    memory: NonNull<Memory>,
    owns: PhantomData<T>,
}

// SAFETY: the reply owns the result once the slot is filled, and all else that it shares is atomic.
unsafe impl<T: Send> Send for Reply<T> {}
// SAFETY: a shared reference to a reply gives only a shared reference to its result.
unsafe impl<T: Sync> Sync for Reply<T> {}

impl<T> Reply<T> {
    #[inline(always)]
    fn slot(&self) -> &Slot<T> {
        // SAFETY: the reply's share keeps the memory alive.
        unsafe { self.slot.as_ref() }
    }

    #[inline(always)]
    fn get(&self) -> Option<&Result<T>> {
        let is_filled = self.slot().state.load(Acquire) == FILLED;
        // SAFETY: the state is `FILLED`, so the result is initialized and belongs to this reply.
        is_filled.then(|| unsafe { (*self.slot().result.get()).assume_init_ref() })
    }

    /// Returns the command's result, or [`Error::NotRun`] if its batch or transaction has not run.
    #[inline(always)]
    pub fn take(self) -> Result<T> {
        let Some(result) = self.get() else { return Err(Error::NotRun) };
        // SAFETY: the result belongs to this reply. `ManuallyDrop` keeps the reply's destructor
        // from dropping the result or releasing the share a second time.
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
        // SAFETY: the result is dropped only if the slot was filled, when it is initialized and
        // belongs to this reply. The reply owns one share.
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
