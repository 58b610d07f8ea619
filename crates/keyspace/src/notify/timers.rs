//! Wakes futures whose time has come.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::expiry::clock::Now;
use crate::handle::keyspace::Shared;
use crate::handle::maintenance::SWEEP_INTERVAL;

/// When to wake, and a number that tells apart timers for the same instant.
pub(crate) type TimerId = (Instant, usize);

pub(crate) struct Timers<T>(Mutex<BTreeMap<(T, usize), Waker>>);

impl<T: Copy + Ord> Timers<T> {
    /// Returns whether it is a new timer, and now the first.
    fn set(&self, id: (T, usize), waker: Waker) -> bool {
        let mut timers = self.0.lock();
        let old = timers.insert(id, waker);
        let is_first = timers.first_key_value().is_some_and(|(first, _)| *first == id);
        drop(timers);
        is_first && old.is_none()
    }

    fn clear(&self, id: (T, usize)) {
        let waker = self.0.lock().remove(&id);
        drop(waker);
    }

    /// Returns when the next one is due.
    fn fire(&self, now: T) -> Option<T> {
        loop {
            let mut timers = self.0.lock();
            let first = timers.first_entry()?;
            if first.key().0 > now {
                return Some(first.key().0);
            }
            let waker = first.remove();
            drop(timers);
            waker.wake();
        }
    }
}

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl Shared {
    pub(crate) fn set_timer(&self, id: TimerId, waker: Waker) {
        if self.maintenance.timers.set(id, waker) {
            self.in_background(|_| {});
        }
    }

    pub(crate) fn clear_timer(&self, id: TimerId) {
        self.maintenance.timers.clear(id);
    }

    pub(crate) fn set_alarm(&self, id: (u64, usize), waker: Waker) {
        if self.maintenance.alarms.set(id, waker) {
            self.in_background(|_| {});
        }
    }

    pub(crate) fn clear_alarm(&self, id: (u64, usize)) {
        self.maintenance.alarms.clear(id);
    }

    /// Returns when the next one is due.
    pub(crate) fn fire_timers(&self) -> Option<Instant> {
        let (now, now_ms) = (Instant::now(), Now::new(&self.clock).ms());
        let left =
            self.maintenance.alarms.fire(now_ms).map(|at| Duration::from_millis(at - now_ms));
        let next_alarm = left.map(|left| now + left.min(SWEEP_INTERVAL));
        self.maintenance.timers.fire(now).into_iter().chain(next_alarm).min()
    }
}
