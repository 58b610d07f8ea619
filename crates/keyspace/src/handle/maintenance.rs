//! The store's one background thread: it reclaims what has expired, frees what it is handed, and
//! wakes futures whose time has come.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::expiry::clock::Now;
use crate::expiry::page_deadlines::NEVER;
use crate::handle::keyspace::Shared;
use crate::lock::caller::Caller;
use crate::notify::timers::Timers;

pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
const MAX_GARBAGE_BYTES: usize = 1 << 20;

type Job = Box<dyn FnOnce(&Shared) + Send>;

pub(crate) struct Maintenance {
    /// No later than any deadline in the store, so that an idle sweep takes no lock.
    pub next_due: AtomicU64,
    shared: Weak<Shared>,
    jobs: OnceLock<Sender<Job>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    is_stopping: AtomicBool,
    /// What the thread frees when it next wakes, and how many bytes that is.
    garbage: Mutex<(Vec<Box<dyn Send>>, usize)>,
    pub timers: Timers<Instant>,
    /// By the keyspace's clock.
    pub alarms: Timers<u64>,
}

impl Maintenance {
    pub fn new(shared: Weak<Shared>) -> Self {
        let (jobs, thread, is_stopping, garbage, timers, alarms) = Default::default();
        Self { next_due: NEVER.into(), shared, jobs, thread, is_stopping, garbage, timers, alarms }
    }

    pub fn jobs(&self) -> &Sender<Job> {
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
    pub(crate) fn in_background(&self, job: impl FnOnce(&Shared) + Send + 'static) {
        // The thread is gone only when the store is, and the job is then dropped here.
        let _ = self.maintenance.jobs().send(Box::new(job));
    }

    /// Waking the thread costs more than freeing one value, so it is woken only for a pile of them.
    pub(crate) fn free_soon(&self, garbage: &mut Vec<Box<dyn Send>>, bytes: usize) {
        let mut pile = self.maintenance.garbage.lock();
        pile.0.append(garbage);
        pile.1 += bytes;
        let is_newly_full = pile.1 >= MAX_GARBAGE_BYTES && pile.1 - bytes < MAX_GARBAGE_BYTES;
        drop(pile);
        self.maintenance.jobs();
        if is_newly_full {
            self.in_background(|_| {});
        }
    }

    /// Runs a job that takes locks: now, unless this thread holds one, as it may in a destructor.
    pub(crate) fn when_unlocked(&self, job: impl FnOnce(&Shared) + Send + 'static) {
        if Caller::enter().is_ok() { job(self) } else { self.in_background(job) }
    }

    /// Catches up with a clock that has jumped.
    pub(crate) fn follow_clock(&self) {
        self.reclaim_expired();
        self.fire_timers();
    }

    fn maintain(&self, jobs: &Receiver<Job>) {
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        while !self.maintenance.is_stopping.load(Ordering::Relaxed) {
            let garbage = std::mem::take(&mut *self.maintenance.garbage.lock());
            drop(garbage);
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
