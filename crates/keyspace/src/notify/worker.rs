//! The store's one background thread: it reclaims what has expired, frees what it is handed, and
//! wakes futures whose time has come.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{OnceLock, Weak};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::timers::{TimerId, Timers};
use crate::expiry::{NEVER, Now};

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// While keys expire all the time, writers that need room look for them only this often.
const WRITERS_SWEEP_INTERVAL_MS: u64 = 10;
const MAX_GARBAGE_BYTES: usize = 1 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// What the thread needs of its store.
pub(crate) trait Chores: Send + Sync {
    fn worker(&self) -> &Worker;

    /// The time by the store's clock.
    fn now_ms(&self) -> u64;

    /// Reclaims some of what has expired, and returns whether there may be more.
    fn sweep(&self) -> bool;
}

pub(crate) struct Worker {
    /// No later than any deadline in the store, so that an idle sweep takes no lock.
    next_due: AtomicU64,
    /// What that was before the sweep under way reset it.
    being_swept: AtomicU64,
    /// Until when writers take it that nothing has expired.
    swept_until: AtomicU64,
    store: Weak<dyn Chores>,
    jobs: OnceLock<Sender<Job>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    is_stopping: AtomicBool,
    /// What the thread frees when it next wakes, and how many bytes that is.
    garbage: Mutex<(Vec<Box<dyn Send>>, usize)>,
    timers: Timers<Instant>,
    /// By the store's clock.
    alarms: Timers<u64>,
}

impl Worker {
    pub fn new(store: Weak<dyn Chores>) -> Self {
        Self {
            next_due: NEVER.into(),
            being_swept: NEVER.into(),
            swept_until: 0.into(),
            store,
            jobs: OnceLock::new(),
            thread: Mutex::default(),
            is_stopping: false.into(),
            garbage: Mutex::default(),
            timers: Timers::default(),
            alarms: Timers::default(),
        }
    }

    /// Starts the thread, if it is not running.
    fn jobs(&self) -> &Sender<Job> {
        self.jobs.get_or_init(|| {
            let (sender, receiver) = crossbeam_channel::unbounded();
            let store = self.store.upgrade().expect("the caller has the keyspace");
            let thread = thread::Builder::new().name("shardis".into());
            let thread = thread.spawn(move || store.worker().work(&*store, &receiver));
            *self.thread.lock() = Some(thread.expect("cannot start the maintenance thread"));
            sender
        })
    }

    pub fn run_soon(&self, job: impl FnOnce() + Send + 'static) {
        // The thread is gone only when the store is, and the job is then dropped here.
        let _ = self.jobs().send(Box::new(job));
    }

    fn wake(&self) {
        self.run_soon(|| {});
    }

    /// Waking the thread costs more than freeing one value, so it is woken only for a pile of them.
    pub fn free_soon(&self, garbage: &mut Vec<Box<dyn Send>>, bytes: usize) {
        let mut pile = self.garbage.lock();
        pile.0.append(garbage);
        pile.1 += bytes;
        let is_newly_full = pile.1 >= MAX_GARBAGE_BYTES && pile.1 - bytes < MAX_GARBAGE_BYTES;
        drop(pile);
        self.jobs();
        if is_newly_full {
            self.wake();
        }
    }

    #[inline(always)]
    fn next_due(&self) -> u64 {
        self.next_due.load(Relaxed)
    }

    /// Makes sure of a sweep after `deadline`. The shard that has it must be locked, so that a sweep
    /// either sees the deadline there or has already [begun](Self::begin_sweep).
    #[inline(always)]
    pub fn sweep_by(&self, deadline: u64) {
        if deadline < self.next_due() {
            self.sweep_sooner(deadline);
        }
    }

    #[cold]
    fn sweep_sooner(&self, deadline: u64) {
        self.next_due.fetch_min(deadline, Relaxed);
        self.jobs();
    }

    /// Forgets when a sweep is due. Before it drops the result, the caller asks each shard, and passes
    /// that to [`Self::sweep_by`].
    pub fn begin_sweep(&self) -> impl Drop {
        self.being_swept.fetch_min(self.next_due(), Relaxed);
        self.next_due.store(NEVER, Relaxed);
        scopeguard::guard(self, |this| this.being_swept.store(NEVER, Relaxed))
    }

    /// Whether a writer that needs room should look for expired keys before it evicts.
    #[inline(always)]
    pub fn may_have_expired(&self, now: &Now<'_>) -> bool {
        let due = self.next_due().min(self.being_swept.load(Relaxed));
        due != NEVER && now.has_reached(due.max(self.swept_until.load(Relaxed)))
    }

    /// Notes that a writer has found nothing more that had expired.
    pub fn note_swept(&self, now_ms: u64) {
        self.swept_until.store(now_ms + WRITERS_SWEEP_INTERVAL_MS, Relaxed);
    }

    pub fn set_timer(&self, id: TimerId, waker: Waker) {
        if self.timers.set(id, waker) {
            self.wake();
        }
    }

    pub fn clear_timer(&self, id: TimerId) {
        self.timers.clear(id);
    }

    pub fn set_alarm(&self, id: (u64, usize), waker: Waker) {
        if self.alarms.set(id, waker) {
            self.wake();
        }
    }

    pub fn clear_alarm(&self, id: (u64, usize)) {
        self.alarms.clear(id);
    }

    /// Returns when the next one is due. `now_ms` is by the store's clock.
    pub fn fire_timers(&self, now_ms: u64) -> Option<Instant> {
        let now = Instant::now();
        let left = self.alarms.fire(now_ms).map(|at| Duration::from_millis(at - now_ms));
        let next_alarm = left.map(|left| now + left.min(SWEEP_INTERVAL));
        self.timers.fire(now).into_iter().chain(next_alarm).min()
    }

    fn work(&self, store: &dyn Chores, jobs: &Receiver<Job>) {
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        while !self.is_stopping.load(Relaxed) {
            let garbage = std::mem::take(&mut *self.garbage.lock());
            drop(garbage);
            let next_timer = self.fire_timers(store.now_ms());
            if Instant::now() >= next_sweep {
                let has_more = self.next_due() <= store.now_ms() && store.sweep();
                next_sweep =
                    Instant::now() + if has_more { Duration::ZERO } else { SWEEP_INTERVAL };
            }
            if let Ok(job) =
                jobs.recv_deadline(next_timer.map_or(next_sweep, |at| at.min(next_sweep)))
            {
                job();
            }
        }
    }

    /// Ends the thread, which keeps the store until then.
    pub fn stop(&self) {
        let Some(thread) = self.thread.lock().take() else { return };
        self.is_stopping.store(true, Relaxed);
        self.wake();
        // A waker that the thread drops may hold the last handle.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
