//! Telling a child of `fork` from its parent.
//!
//! The child has a copy of the parent's memory but only one of its threads. So in the child a lock
//! may stay locked for ever, and the data that it guards may be half changed. A [`PerProcess`]
//! value is therefore never inherited: the child makes its own.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// How many forks separate this process from the original one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(usize);

impl Process {
    /// The running process.
    #[inline]
    pub fn current() -> Self {
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        // Racing threads may each register a handler, which is harmless. A `Once` is not used
        // because a fork could leave it locked.
        if !IS_COUNTING.load(Acquire) {
            count_forks();
            IS_COUNTING.store(true, Release);
        }
        Self(FORKS.load(Relaxed))
    }

    /// Whether `self` is the running process, rather than one that it was forked from.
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
        // SAFETY: the handler only increments an atomic, which is safe just after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// A `static` with a separate value in each process. A child of `fork` leaks its parent's value.
pub struct PerProcess<T: 'static> {
    value: AtomicPtr<(Process, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    /// `make` is called on the first use in each process. Racing threads may each call it.
    pub const fn new(make: fn() -> T) -> Self {
        Self { value: AtomicPtr::new(ptr::null_mut()), make }
    }

    /// The value for the running process.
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
