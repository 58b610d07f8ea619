//! Telling a child of `fork` from its parent.
//!
//! The child has a copy of the parent's memory but only one of its threads. So a lock may stay locked
//! for ever there, and what it guards may be half changed. Nothing here is inherited: it is made afresh.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// How many forks lie between this process and the first.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(usize);

impl Process {
    /// This one.
    #[inline]
    pub fn current() -> Self {
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        // Racing threads may each add a handler. That does no harm, where a `Once` could be left locked.
        if !IS_COUNTING.load(Acquire) {
            count_forks();
            IS_COUNTING.store(true, Release);
        }
        Self(FORKS.load(Relaxed))
    }

    /// Whether it is this one, rather than one that this one was forked from.
    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

#[cold]
fn count_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler is safe to run just after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// A `static` of which each process has its own. A child leaks the one that it inherits.
pub struct PerProcess<T: 'static> {
    value: AtomicPtr<(Process, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    /// `make` is called at each process's first use, and maybe more than once.
    pub const fn new(make: fn() -> T) -> Self {
        Self { value: AtomicPtr::new(ptr::null_mut()), make }
    }

    /// This process's.
    #[inline]
    pub fn get(&self) -> &'static T {
        let seen = self.value.load(Acquire);
        // SAFETY: a value that has been published is never freed.
        match unsafe { seen.as_ref() } {
            Some((process, value)) if process.is_current() => value,
            _ => self.replace(seen),
        }
    }

    #[cold]
    fn replace(&self, seen: *mut (Process, T)) -> &'static T {
        let new = Box::into_raw(Box::new((Process::current(), (self.make)())));
        if self.value.compare_exchange(seen, new, AcqRel, Acquire).is_err() {
            // SAFETY: another thread published first, so nobody else has this box.
            drop(unsafe { Box::from_raw(new) });
        }
        self.get()
    }
}
