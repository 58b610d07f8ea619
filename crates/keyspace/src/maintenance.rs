//! The store's one background thread: it reclaims what has expired, frees what it is handed, and
//! wakes futures whose time has come.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use shardis_table::KeyHash;

use crate::call::Call;
use crate::caller::Caller;
use crate::clock::Now;
use crate::due::NEVER;
use crate::keyspace::Shared;
use crate::shard::Shard;
use crate::{Slot, Value};

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// Bounds how long one hash's expired fields hold their shard.
const MAX_FIELDS_PER_VISIT: usize = 1024;

type Job = Box<dyn FnOnce(&Shared) + Send>;
/// When to wake, and a number that tells apart timers for the same instant.
pub(crate) type TimerId = (Instant, usize);

pub(crate) struct Maintenance {
    /// No later than any deadline in the store, so that an idle sweep takes no lock.
    next_due: AtomicU64,
    shared: Weak<Shared>,
    jobs: OnceLock<Sender<Job>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    is_stopping: AtomicBool,
    timers: Timers<Instant>,
    /// By the keyspace's clock.
    alarms: Timers<u64>,
}

struct Timers<T>(Mutex<BTreeMap<(T, usize), Waker>>);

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

impl Maintenance {
    pub fn new(shared: Weak<Shared>) -> Self {
        let (jobs, thread, is_stopping) = Default::default();
        let (timers, alarms) = (Timers(Mutex::default()), Timers(Mutex::default()));
        Self { next_due: NEVER.into(), shared, jobs, thread, is_stopping, timers, alarms }
    }

    fn jobs(&self) -> &Sender<Job> {
        self.jobs.get_or_init(|| {
            let (sender, receiver) = crossbeam_channel::unbounded();
            let shared = self.shared.upgrade().expect("the caller has the keyspace");
            let thread = thread::Builder::new().name("shardis".into());
            let thread = thread.spawn(move || shared.maintain(&receiver));
            *self.thread.lock() = Some(thread.expect("cannot start the maintenance thread"));
            sender
        })
    }
}

impl Shared {
    /// Makes sure of a sweep after `deadline`. The shard that has it must be locked, so that a sweep
    /// either sees the deadline there or has already reset `next_due`.
    #[inline(always)]
    pub(crate) fn sweep_by(&self, deadline: u64) {
        if deadline < self.maintenance.next_due.load(Ordering::Relaxed) {
            self.sweep_sooner(deadline);
        }
    }

    #[cold]
    fn sweep_sooner(&self, deadline: u64) {
        self.maintenance.next_due.fetch_min(deadline, Ordering::Relaxed);
        self.maintenance.jobs();
    }

    pub(crate) fn in_background(&self, job: impl FnOnce(&Shared) + Send + 'static) {
        // The thread is gone only when the store is, and the job is then dropped here.
        let _ = self.maintenance.jobs().send(Box::new(job));
    }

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

    /// Catches up with a clock that has jumped.
    pub(crate) fn follow_clock(&self) {
        self.reclaim_expired();
        self.fire_timers();
    }

    fn maintain(&self, jobs: &Receiver<Job>) {
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        while !self.maintenance.is_stopping.load(Ordering::Relaxed) {
            let next_timer = self.fire_timers();
            if Instant::now() >= next_sweep {
                let now = Now::new(&self.clock).ms();
                let is_due = self.maintenance.next_due.load(Ordering::Relaxed) <= now;
                let has_more = is_due && self.sweep_each_shard();
                next_sweep =
                    Instant::now() + if has_more { Duration::ZERO } else { SWEEP_INTERVAL };
            }
            if let Ok(job) =
                jobs.recv_deadline(next_timer.map_or(next_sweep, |at| at.min(next_sweep)))
            {
                job(self);
            }
        }
    }

    /// Returns when the next one is due.
    fn fire_timers(&self) -> Option<Instant> {
        let (now, now_ms) = (Instant::now(), Now::new(&self.clock).ms());
        let left =
            self.maintenance.alarms.fire(now_ms).map(|at| Duration::from_millis(at - now_ms));
        let next_alarm = left.map(|left| now + left.min(SWEEP_INTERVAL));
        self.maintenance.timers.fire(now).into_iter().chain(next_alarm).min()
    }

    /// Reclaims everything that has expired.
    pub(crate) fn reclaim_expired(&self) {
        while self.sweep_each_shard() {}
    }

    /// Gives each shard a short visit, and returns whether any had work.
    fn sweep_each_shard(&self) -> bool {
        let now = Now::new(&self.clock);
        if Caller::enter().is_err() {
            return false;
        }
        let mut has_worked = false;
        self.maintenance.next_due.store(NEVER, Ordering::Relaxed);
        for index in 0..self.shards.len() {
            let Ok(caller) = Caller::enter() else { return false };
            // Looked at under the read lock, since the write lock would end the readers' bias.
            let shard = self.shards.read(caller, index);
            let earliest = shard.dbs.iter().map(|(_, db)| db.books.due.earliest()).min();
            self.maintenance.next_due.fetch_min(earliest.unwrap_or(NEVER), Ordering::Relaxed);
            drop(shard);
            if !earliest.is_some_and(|earliest| now.has_reached(earliest)) {
                continue;
            }
            let Ok(caller) = Caller::enter() else { return false };
            let mut call = Call::default();
            let mut shard = self.shards.write(caller, index);
            has_worked |= self.sweep(&mut shard, &now, &mut call);
            self.settle_last(&mut shard, KeyHash::default(), &mut call);
        }
        has_worked
    }

    /// Reclaims what has expired in one page of `shard`, and returns whether anything was due.
    pub(crate) fn sweep(&self, shard: &mut Shard, now: &Now<'_>, call: &mut Call) -> bool {
        let Some(db) = due_db(shard, now) else { return false };
        let part = shard.dbs.existing(db);
        let Some(page) = part.books.due.take_next(now.ms()) else { return true };
        let expiring = part.page(page).filter_map(|(handle, stored)| Some((handle, stored.due()?)));
        for (handle, due) in expiring.collect::<Vec<_>>() {
            let part = shard.dbs.existing(db);
            if now.has_reached(due) {
                let key = Value::new(part.table().record(handle).key());
                let (place, shard) =
                    (part.place_of((self.hasher.hash(&key), handle)), &mut shard.state);
                let mut slot = Slot {
                    shared: self,
                    shard,
                    db,
                    key: &key,
                    place,
                    now,
                    call,
                    is_unsettled: false,
                };
                slot.place.preserve();
                slot.expire(MAX_FIELDS_PER_VISIT);
            } else {
                part.books.due.note(handle, due);
            }
        }
        // Only now, since compaction moves records, and carries their pages' times along.
        let part = shard.dbs.existing(db);
        (0..2).for_each(|_| part.compact());
        true
    }
}

fn due_db(shard: &Shard, now: &Now<'_>) -> Option<usize> {
    shard
        .dbs
        .iter()
        .find(|(_, db)| now.has_reached(db.books.due.earliest()))
        .map(|(index, _)| index)
}

/// Stops the thread when the last handle goes. The thread itself keeps the keyspace until then.
pub(crate) struct Stopper(pub Arc<Shared>);

impl Drop for Stopper {
    fn drop(&mut self) {
        let maintenance = &self.0.maintenance;
        let Some(thread) = maintenance.thread.lock().take() else { return };
        maintenance.is_stopping.store(true, Ordering::Relaxed);
        self.0.in_background(|_| {});
        // A waker that the thread drops may hold the last handle.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
