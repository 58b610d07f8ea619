//! The shards' reader-writer locks, with a way in for readers that writes no shared cache line.
//!
//! A shard that has gone a while without a write becomes *biased*. A reader then marks the shard in
//! its own thread's seat, checks that the bias still holds, and goes in without touching the lock.
//! A writer takes the lock, ends the bias, and waits for the seats to clear. Each side stores,
//! fences, then loads what the other stores, so at least one sees the other. This is Dice and
//! Kogan's BRAVO.
//!
//! A reader of several shards uses its seat for all of them or for none. So a seated reader never
//! waits, and locks, which are taken in ascending order, cannot deadlock with seats.

#[cfg(all(test, loom))]
mod model;
mod shard_set;

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

#[cfg(all(test, loom))]
use model::{AtomicBool, AtomicU32, AtomicU64, RawRwLock, fence, wait_until};
use parking_lot::lock_api::GuardNoSend;
pub(crate) use shard_set::ShardSet;
#[cfg(not(all(test, loom)))]
use {
    parking_lot::{RawRwLock, lock_api::RawRwLock as _},
    std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence},
};

use crate::caller::{Caller, SEATS, SHARED_SEAT};

/// Enough reads to pay for the look at every seat that ending a bias takes.
const READS_BEFORE_BIAS: u32 = if cfg!(loom) { 0 } else { 512 };

pub(crate) struct Locks<T> {
    lanes: Box<[Lane<T>]>,
    seats: Box<[Seat; SEATS + 1]>,
}

// SAFETY: as for `RwLock<T>`: the guards below give either one writer or only readers.
unsafe impl<T: Send + Sync> Sync for Locks<T> {}

#[repr(C, align(128))]
struct Lane<T> {
    raw: RawRwLock,
    reads_since_write: AtomicU32,
    /// Set only under the read lock, and cleared only under the write lock.
    is_biased: AtomicBool,
    data: UnsafeCell<T>,
}

#[derive(Default)]
#[repr(align(64))]
struct Seat {
    /// A bit for each shard being read, by its number modulo 64.
    reading: AtomicU64,
    hits: AtomicU64,
    misses: AtomicU64,
}

impl<T> Locks<T> {
    pub fn new(items: impl Iterator<Item = T>) -> Self {
        let lane = |data: T| Lane {
            raw: new_raw_lock(),
            reads_since_write: AtomicU32::new(0),
            is_biased: AtomicBool::new(false),
            data: data.into(),
        };
        let seats = Box::new(std::array::from_fn(|_| Seat::default()));
        Self { lanes: items.map(lane).collect(), seats }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.lanes.len()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.lanes) + size_of_val(&*self.seats)
    }

    /// The hits and misses that readers have counted.
    pub fn lookups(&self) -> (u64, u64) {
        self.seats.iter().fold((0, 0), |(hits, misses), seat| {
            (hits + seat.hits.load(Relaxed), misses + seat.misses.load(Relaxed))
        })
    }

    #[inline(always)]
    pub fn count_lookup(&self, caller: &Caller, is_hit: bool) {
        let seat = &self.seats[caller.seat()];
        let counter = if is_hit { &seat.hits } else { &seat.misses };
        if caller.seat() == SHARED_SEAT {
            std::hint::cold_path();
            counter.fetch_add(1, Relaxed);
        } else {
            counter.store(counter.load(Relaxed) + 1, Relaxed);
        }
    }

    #[inline(always)]
    pub fn read(&self, caller: Caller, index: usize) -> ReadGuard<'_, T> {
        let lane = &self.lanes[index];
        let seat = self.try_seat(&caller, 1 << (index % 64), || lane.is_biased.load(Acquire));
        if seat.is_none() {
            lane.lock_shared();
        }
        ReadGuard { lane, seat, caller }
    }

    #[inline]
    pub fn read_many<'a>(&'a self, caller: Caller, set: &'a ShardSet) -> ReadManyGuard<'a, T> {
        let all_biased = || set.iter().all(|index| self.lanes[index].is_biased.load(Acquire));
        let seat = self.try_seat(&caller, set.folded(), all_biased);
        if seat.is_none() {
            set.iter().for_each(|index| self.lanes[index].lock_shared());
        }
        ReadManyGuard { locks: self, set, seat, caller }
    }

    #[inline(always)]
    pub fn write(&self, caller: Caller, index: usize) -> WriteGuard<'_, T> {
        WriteGuard { lane: self.lock_exclusive(index), _caller: caller }
    }

    pub fn write_many(&self, caller: Caller, set: ShardSet) -> WriteManyGuard<'_, T> {
        set.iter().for_each(|index| _ = self.lock_exclusive(index));
        WriteManyGuard { locks: self, set, caller }
    }

    #[inline(always)]
    fn try_seat(&self, caller: &Caller, mask: u64, is_biased: impl Fn() -> bool) -> Option<&Seat> {
        if caller.seat() == SHARED_SEAT || !is_biased() {
            return None;
        }
        let seat = &self.seats[caller.seat()];
        // A writer that sees this mark must also see the reads made under the last one.
        seat.reading.store(mask, Release);
        fence(SeqCst);
        if is_biased() {
            return Some(seat);
        }
        seat.reading.store(0, Release);
        None
    }

    #[inline(always)]
    fn lock_exclusive(&self, index: usize) -> &Lane<T> {
        let lane = &self.lanes[index];
        lane.raw.lock_exclusive();
        lane.reads_since_write.store(0, Relaxed);
        if lane.is_biased.load(Relaxed) {
            self.end_bias(index);
        }
        lane
    }

    #[cold]
    fn end_bias(&self, index: usize) {
        self.lanes[index].is_biased.store(false, Relaxed);
        fence(SeqCst);
        for seat in &self.seats[..SEATS] {
            wait_until(|| seat.reading.load(Acquire) & 1 << (index % 64) == 0);
        }
    }
}

impl<T> Lane<T> {
    #[inline(always)]
    fn lock_shared(&self) {
        self.raw.lock_shared();
        // Racing readers may lose a count, which only delays the bias.
        let reads = self.reads_since_write.load(Relaxed);
        if reads == READS_BEFORE_BIAS {
            self.is_biased.store(true, Release);
        } else {
            self.reads_since_write.store(reads + 1, Relaxed);
        }
    }
}

#[cfg(not(all(test, loom)))]
fn new_raw_lock() -> RawRwLock {
    RawRwLock::INIT
}

#[cfg(all(test, loom))]
fn new_raw_lock() -> RawRwLock {
    RawRwLock::default()
}

/// A reader normally leaves within nanoseconds, but it may be descheduled or in a slow closure.
#[cfg(not(all(test, loom)))]
fn wait_until(is_done: impl Fn() -> bool) {
    let backoff = crossbeam_utils::Backoff::new();
    while !is_done() {
        if backoff.is_completed() {
            std::thread::sleep(std::time::Duration::from_micros(20));
        } else {
            backoff.snooze();
        }
    }
}

pub(crate) struct ReadGuard<'a, T> {
    lane: &'a Lane<T>,
    seat: Option<&'a Seat>,
    pub caller: Caller,
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the seat or the read lock keeps writers out.
        unsafe { &*self.lane.data.get() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.seat {
            Some(seat) => seat.reading.store(0, Release),
            // SAFETY: with no seat, `read` took the lock.
            None => unsafe { self.lane.raw.unlock_shared(GuardNoSend::new()) },
        }
    }
}

pub(crate) struct ReadManyGuard<'a, T> {
    locks: &'a Locks<T>,
    set: &'a ShardSet,
    seat: Option<&'a Seat>,
    pub caller: Caller,
}

impl<T> ReadManyGuard<'_, T> {
    #[inline(always)]
    pub fn view(&self) -> View<'_, T> {
        View { lanes: &self.locks.lanes, set: self.set }
    }
}

impl<T> Drop for ReadManyGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        match self.seat {
            Some(seat) => seat.reading.store(0, Release),
            None => self.set.iter().for_each(|index| {
                // SAFETY: with no seat, `read_many` took each lock.
                unsafe { self.locks.lanes[index].raw.unlock_shared(GuardNoSend::new()) }
            }),
        }
    }
}

/// Invariant: nothing writes to the shards in `set` for `'a`.
pub(crate) struct View<'a, T> {
    lanes: &'a [Lane<T>],
    set: &'a ShardSet,
}

impl<'a, T> View<'a, T> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&'a T> {
        // SAFETY: the invariant.
        self.set.contains(index).then(|| unsafe { &*self.lanes[index].data.get() })
    }
}

pub(crate) struct WriteGuard<'a, T> {
    lane: &'a Lane<T>,
    _caller: Caller,
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard has the write lock, and the seats have cleared.
        unsafe { &*self.lane.data.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.lane.data.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `write` took the lock.
        unsafe { self.lane.raw.unlock_exclusive(GuardNoSend::new()) }
    }
}

pub(crate) struct WriteManyGuard<'a, T> {
    locks: &'a Locks<T>,
    set: ShardSet,
    pub caller: Caller,
}

impl<T> WriteManyGuard<'_, T> {
    #[inline]
    pub fn set(&self) -> &ShardSet {
        &self.set
    }

    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View { lanes: &self.locks.lanes, set: &self.set }
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        // SAFETY: this guard has the write lock of each shard in its set, and their seats have cleared.
        self.set.contains(index).then(|| unsafe { &mut *self.locks.lanes[index].data.get() })
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(&mut T)) {
        for index in self.set.iter() {
            // SAFETY: as above.
            visit(unsafe { &mut *self.locks.lanes[index].data.get() });
        }
    }
}

impl<T> Drop for WriteManyGuard<'_, T> {
    fn drop(&mut self) {
        for index in self.set.iter() {
            // SAFETY: `write_many` took each lock.
            unsafe { self.locks.lanes[index].raw.unlock_exclusive(GuardNoSend::new()) }
        }
    }
}
