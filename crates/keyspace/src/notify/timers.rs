//! Wakes futures whose time has come.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;

use super::notices::wake;

/// When to wake, and a number that tells apart timers for the same instant.
pub(crate) type TimerId = (Instant, usize);

pub(crate) struct Timers<T>(Mutex<BTreeMap<(T, usize), Waker>>);

impl<T: Copy + Ord> Timers<T> {
    /// Sets a timer, or replaces its waker. Returns whether the timer is new and is now the
    /// earliest.
    pub fn set(&self, id: (T, usize), waker: Waker) -> bool {
        let mut timers = self.0.lock();
        let old = timers.insert(id, waker);
        let is_first = timers.first_key_value().is_some_and(|(first, _)| *first == id);
        drop(timers);
        is_first && old.is_none()
    }

    pub fn clear(&self, id: (T, usize)) {
        let waker = self.0.lock().remove(&id);
        drop(waker);
    }

    /// Wakes the timers that are due by `now`, and returns when the next timer is due.
    pub fn fire(&self, now: T) -> Option<T> {
        loop {
            let mut timers = self.0.lock();
            let first = timers.first_entry()?;
            if first.key().0 > now {
                return Some(first.key().0);
            }
            let waker = first.remove();
            drop(timers);
            wake(waker);
        }
    }
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
