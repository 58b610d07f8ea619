//! The shards' reader-writer locks, with a fast path that writes no shared cache line.
//!
//! A shard that has gone a while without a write becomes *biased* to readers. A shard that a single
//! thread has used for a while becomes biased to that thread, for writes too. A caller that the
//! bias favours marks the shard in its thread's *seat* (a cache line of its own), checks that the
//! bias still holds, and enters without touching the lock. Any other caller takes the write lock,
//! ends the bias, and waits for the seats to clear. Each side stores, fences, then loads what the
//! other stores, so at least one sees the other. The bias to readers is Dice and Kogan's BRAVO.
//!
//! A caller that needs several shards uses its seat for all of them or for none. So a seated caller
//! never waits, and the locks, which are taken in ascending order, cannot deadlock with seats.

mod barrier;
mod caller;
#[cfg(all(test, loom))]
mod model;
mod shard_set;
mod streak;

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(all(test, loom))]
use model::{AtomicU8, AtomicU64, RawRwLock, wait_until};
use parking_lot::lock_api::GuardNoSend;
pub(crate) use shard_set::ShardSet;
use shardis_bytes::prefetch_to_write;
use streak::Streak;
#[cfg(not(all(test, loom)))]
use {
    parking_lot::{RawRwLock, lock_api::RawRwLock as _},
    std::sync::atomic::{AtomicU8, AtomicU64},
};

pub(crate) use caller::Caller;
use caller::{SEATS, SHARED_SEAT};

/// A bias is `UNBIASED`, `TO_READERS`, or the number of the seat that owns the shard.
const UNBIASED: u8 = u8::MAX;
const TO_READERS: u8 = u8::MAX - 1;
/// How many times to retry a busy lock before blocking: a few microseconds' worth.
const SPINS: usize = if cfg!(loom) { 0 } else { 64 };

pub(crate) struct Locks<T> {
    lanes: Box<[Lane<T>]>,
    /// Each lane's bias. These are kept apart from the locks, whose cache lines bounce between
    /// cores. A bias changes only under its lane's write lock, except that a reader may bias an
    /// unbiased shard to readers.
    biases: Box<[AtomicU8]>,
    seats: [Seat; SEATS + 1],
}

// SAFETY: as for `RwLock<T>`: the guards below give either one writer or only readers.
unsafe impl<T: Send + Sync> Sync for Locks<T> {}

/// One shard with its lock.
#[repr(C, align(64))]
struct Lane<T> {
    raw: RawRwLock,
    streak: Streak,
    data: UnsafeCell<T>,
}

#[derive(Default)]
#[repr(align(64))]
struct Seat {
    /// A bit for each shard that the thread has entered without locking, by shard number modulo 64.
    inside: AtomicU64,
    hits: AtomicU64,
    misses: AtomicU64,
}

impl Seat {
    #[inline(always)]
    fn counter(&self, is_hit: bool) -> &AtomicU64 {
        if is_hit { &self.hits } else { &self.misses }
    }
}

impl<T> Locks<T> {
    pub fn new(items: impl Iterator<Item = T>) -> Self {
        let lane =
            |data: T| Lane { raw: new_raw_lock(), streak: Streak::default(), data: data.into() };
        let seats = std::array::from_fn(|_| Seat::default());
        // The first call can take milliseconds, so it is made here and not under a shard's lock.
        barrier::is_available();
        let lanes: Box<_> = items.map(lane).collect();
        let biases = lanes.iter().map(|_| AtomicU8::new(UNBIASED)).collect();
        Self { lanes, biases, seats }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.lanes.len()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.lanes) + size_of_val(&*self.biases)
    }

    /// The hits and misses that readers have counted.
    pub fn lookups(&self) -> (u64, u64) {
        self.seats.iter().fold((0, 0), |(hits, misses), seat| {
            (hits + seat.hits.load(Relaxed), misses + seat.misses.load(Relaxed))
        })
    }

    #[inline(always)]
    pub fn count_lookup(&self, caller: &Caller, is_hit: bool) {
        let counter = |seat| Seat::counter(seat, is_hit);
        if let Some(counter) = self.seats[..SEATS].get(caller.seat()).map(counter) {
            counter.store(counter.load(Relaxed) + 1, Relaxed);
        } else {
            std::hint::cold_path();
            counter(&self.seats[SHARED_SEAT]).fetch_add(1, Relaxed);
        }
    }

    #[inline(always)]
    pub fn read(&self, caller: Caller, index: usize) -> ReadGuard<'_, T> {
        let lane = &self.lanes[index];
        let seat =
            self.try_seat(&caller, 1 << (index % 64), || lets_read(self.bias(index), &caller));
        if seat.is_none() {
            self.lock_shared(&caller, lane, index);
        }
        ReadGuard { lane, seat, caller }
    }

    /// As [`Self::read`], but returns `None` where that would have to wait or change the bias.
    #[inline(always)]
    pub fn try_read(&self, caller: Caller, index: usize) -> Option<ReadGuard<'_, T>> {
        let (lane, bias) = (self.lanes.get(index)?, self.bias(index));
        let seat = self.try_seat(&caller, 1 << (index % 64), || lets_read(bias, &caller));
        if seat.is_some() {
            return Some(ReadGuard { lane, seat, caller });
        }
        prefetch_to_write(&lane.raw);
        lane.raw.try_lock_shared()?;
        let guard = ReadGuard { lane, seat, caller };
        let needs_review = lane.streak.count_read(guard.caller.seat());
        (!needs_review && bias.load(Relaxed) == UNBIASED).then_some(guard)
    }

    #[inline(always)]
    fn bias(&self, index: usize) -> &AtomicU8 {
        // SAFETY: `new` makes one bias for each lane.
        unsafe { std::hint::assert_unchecked(self.biases.len() == self.lanes.len()) };
        &self.biases[index]
    }

    #[inline]
    pub fn read_many<'a>(&'a self, caller: Caller, set: &'a ShardSet) -> ReadManyGuard<'a, T> {
        let all_let_read = || set.iter().all(|index| lets_read(self.bias(index), &caller));
        let seat = self.try_seat(&caller, set.folded(), all_let_read);
        if seat.is_none() {
            set.iter().for_each(|index| self.lock_shared(&caller, &self.lanes[index], index));
        }
        ReadManyGuard { locks: self, set, seat, caller }
    }

    #[inline(always)]
    pub fn write(&self, caller: Caller, index: usize) -> WriteGuard<'_, T> {
        let lane = &self.lanes[index];
        let seat = self.try_seat(&caller, 1 << (index % 64), || self.is_owned_by(&caller, index));
        if seat.is_none() {
            self.lock_exclusive(&caller, lane, index);
        }
        WriteGuard { lane, seat, _caller: caller }
    }

    #[inline]
    pub fn write_many(&self, caller: Caller, set: ShardSet) -> WriteManyGuard<'_, T> {
        let all_own = || set.iter().all(|index| self.is_owned_by(&caller, index));
        let seat = self.try_seat(&caller, set.folded(), all_own);
        if seat.is_none() {
            set.iter().for_each(|index| self.lock_exclusive(&caller, &self.lanes[index], index));
        }
        WriteManyGuard { locks: self, set, seat, caller }
    }

    #[inline(always)]
    fn try_seat(
        &self,
        caller: &Caller,
        mask: u64,
        is_favoured: impl Fn() -> bool,
    ) -> Option<&Seat> {
        let seat = self.seats[..SEATS].get(caller.seat())?;
        // `Release`, so that a thread that sees this mark also sees what was done under the seat's
        // previous mark.
        seat.inside.store(mask, Release);
        barrier::light();
        if is_favoured() {
            return Some(seat);
        }
        seat.inside.store(0, Release);
        None
    }

    #[inline(always)]
    fn lock_shared(&self, caller: &Caller, lane: &Lane<T>, index: usize) {
        // The lock reads its word before writing it. Without this prefetch the cache line would be
        // fetched twice: first shared, then exclusive.
        prefetch_to_write(&lane.raw);
        if lane.raw.try_lock_shared().is_none() {
            wait_for_lock(|| lane.raw.try_lock_shared(), || lane.raw.lock_shared());
        }
        if lane.streak.count_read(caller.seat()) || self.bias(index).load(Relaxed) != UNBIASED {
            self.review_bias_to_read(caller.seat(), index);
        }
    }

    /// Ends any bias to another thread, and biases the shard to readers if it has gone long enough
    /// without a write. The read lock is held on entry and on return, but may be released in
    /// between.
    #[cold]
    fn review_bias_to_read(&self, seat: usize, index: usize) {
        let lane = &self.lanes[index];
        while let owner @ ..TO_READERS = self.bias(index).load(Relaxed)
            && usize::from(owner) != seat
        {
            // SAFETY: each lock is released as it was taken.
            unsafe {
                lane.raw.unlock_shared(GuardNoSend::new());
                lane.raw.lock_exclusive();
                self.end_bias(index);
                lane.raw.unlock_exclusive(GuardNoSend::new());
            }
            lane.raw.lock_shared();
        }
        if lane.streak.take_reads()
            && barrier::is_available()
            && self.bias(index).load(Relaxed) == UNBIASED
        {
            self.bias(index).store(TO_READERS, Release);
        }
    }

    #[inline(always)]
    fn lock_exclusive(&self, caller: &Caller, lane: &Lane<T>, index: usize) {
        if lane.raw.try_lock_exclusive().is_none() {
            let if_free =
                || if lane.raw.is_locked() { None } else { lane.raw.try_lock_exclusive() };
            wait_for_lock(if_free, || lane.raw.lock_exclusive());
        }
        if lane.streak.count_write(caller.seat()) || self.bias(index).load(Relaxed) != UNBIASED {
            self.review_bias_to_write(caller.seat(), index);
        }
    }

    #[cold]
    fn review_bias_to_write(&self, seat: usize, index: usize) {
        let lane = &self.lanes[index];
        lane.streak.reset();
        match self.bias(index).load(Relaxed) {
            UNBIASED if barrier::is_available() && seat != SHARED_SEAT => {
                self.bias(index).store(seat as u8, Release)
            }
            owner if usize::from(owner) == seat => {}
            _ => self.end_bias(index),
        }
    }

    /// Removes the bias, and waits for seated callers to leave. The write lock must be held.
    fn end_bias(&self, index: usize) {
        let lane = &self.lanes[index];
        lane.streak.reset();
        let seats = match self.bias(index).swap(UNBIASED, Relaxed) {
            UNBIASED => return,
            TO_READERS => &self.seats[..SEATS],
            owner => &self.seats[usize::from(owner)..][..1],
        };
        barrier::heavy();
        for seat in seats {
            wait_until(|| seat.inside.load(Acquire) & 1 << (index % 64) == 0);
        }
    }

    #[inline(always)]
    fn is_owned_by(&self, caller: &Caller, index: usize) -> bool {
        usize::from(self.bias(index).load(Acquire)) == caller.seat()
    }
}

#[inline(always)]
fn lets_read(bias: &AtomicU8, caller: &Caller) -> bool {
    let bias = bias.load(Acquire);
    bias == TO_READERS || usize::from(bias) == caller.seat()
}

#[cfg(not(all(test, loom)))]
fn new_raw_lock() -> RawRwLock {
    RawRwLock::INIT
}

#[cfg(all(test, loom))]
fn new_raw_lock() -> RawRwLock {
    RawRwLock::default()
}

/// Spins before blocking. `parking_lot`'s own wait soon yields to the scheduler, which takes longer
/// than the holder needs even to evict a page.
#[cold]
fn wait_for_lock<G>(try_lock: impl Fn() -> Option<G>, lock: impl FnOnce() -> G) {
    for _ in 0..SPINS {
        (0..4).for_each(|_| std::hint::spin_loop());
        if try_lock().is_some() {
            return;
        }
    }
    lock();
}

/// A seated caller normally leaves within nanoseconds, but it may be descheduled or in a slow
/// closure.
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

impl<T> ReadGuard<'_, T> {
    /// Drops the guard inline, where `drop` would make a function call.
    #[inline(always)]
    pub fn unlock(self) {
        let this = ManuallyDrop::new(self);
        // SAFETY: the lock, seat and caller are this guard's, and `ManuallyDrop` keeps them from
        // being released twice.
        unsafe {
            end_read(&this.lane.raw, this.seat);
            drop(std::ptr::read(&this.caller));
        }
    }
}

/// # Safety
/// `raw` and `seat` must come from a [`ReadGuard`] that is not used again.
#[inline(always)]
unsafe fn end_read(raw: &RawRwLock, seat: Option<&Seat>) {
    match seat {
        Some(seat) => seat.inside.store(0, Release),
        // SAFETY: with no seat, `read` took the lock.
        None => unsafe { raw.unlock_shared(GuardNoSend::new()) },
    }
}

/// Makes a single out-of-line call, like the drop of [`Access`](crate::Access). That is small
/// enough to inline on unwinding paths, so the guard can stay in registers.
impl<T> Drop for ReadGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        unsafe fn out_of_line(raw: &RawRwLock, seat: Option<&Seat>) {
            // SAFETY: the caller passes the lock and seat of a guard that is not used again.
            unsafe { end_read(raw, seat) }
        }
        // SAFETY: this is the guard's last use.
        unsafe { out_of_line(&self.lane.raw, self.seat) }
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
            Some(seat) => seat.inside.store(0, Release),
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
        // SAFETY: by `View`'s invariant, nothing writes to a shard in the set for `'a`.
        self.set.contains(index).then(|| unsafe { &*self.lanes[index].data.get() })
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = &'a T> {
        // SAFETY: by `View`'s invariant, nothing writes to a shard in the set for `'a`.
        self.set.iter().map(|index| unsafe { &*self.lanes[index].data.get() })
    }
}

pub(crate) struct WriteGuard<'a, T> {
    lane: &'a Lane<T>,
    seat: Option<&'a Seat>,
    _caller: Caller,
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the shard is biased to this thread, or this guard has the write lock and no other
        // bias is left.
        unsafe { &*self.lane.data.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, this guard has exclusive access to the shard.
        unsafe { &mut *self.lane.data.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.seat {
            Some(seat) => seat.inside.store(0, Release),
            // SAFETY: with no seat, `write` took the lock.
            None => unsafe { self.lane.raw.unlock_exclusive(GuardNoSend::new()) },
        }
    }
}

pub(crate) struct WriteManyGuard<'a, T> {
    locks: &'a Locks<T>,
    set: ShardSet,
    seat: Option<&'a Seat>,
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
        // SAFETY: each shard in the set is biased to this thread, or this guard has its write lock
        // and no other bias is left.
        self.set.contains(index).then(|| unsafe { &mut *self.locks.lanes[index].data.get() })
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(&mut T)) {
        for index in self.set.iter() {
            // SAFETY: as in `get_mut`, this guard has exclusive access to each shard in the set.
            visit(unsafe { &mut *self.locks.lanes[index].data.get() });
        }
    }
}

impl<T> Drop for WriteManyGuard<'_, T> {
    fn drop(&mut self) {
        if let Some(seat) = self.seat {
            return seat.inside.store(0, Release);
        }
        for index in self.set.iter() {
            // SAFETY: with no seat, `write_many` took each lock.
            unsafe { self.locks.lanes[index].raw.unlock_exclusive(GuardNoSend::new()) }
        }
    }
}
