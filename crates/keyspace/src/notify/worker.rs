//! A store's background work: reclaiming expired keys, freeing big values, and firing timers. It
//! runs on the process's shared threads, and only when something is due.

use std::sync::Weak;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardis_host::Task;

use super::timers::{TimerId, Timers};
use crate::expiry::{NEVER, Now};

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// The longest sleep before a deadline, since the system's clock may be changed during it.
const MAX_SLEEP: Duration = Duration::from_secs(60);
/// After finding nothing more that has expired, writers that need room do not look again for this
/// long. That bounds their cost when keys expire continuously.
const WRITERS_SWEEP_INTERVAL_MS: u64 = 10;
const MAX_GARBAGE_BYTES: usize = 1 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// What the worker needs of its store.
pub(crate) trait Chores: Send + Sync {
    fn worker(&self) -> &Worker;

    /// The time by the store's clock.
    fn now_ms(&self) -> u64;

    /// Whether the store's clock either follows real time or reports its jumps.
    fn is_clock_predictable(&self) -> bool;

    /// Reclaims some of what has expired, and returns whether there may be more.
    fn sweep(&self) -> bool;
}

pub(crate) struct Worker {
    /// No later than any deadline in the store, so that an idle sweep takes no lock.
    next_due: AtomicU64,
    /// The value of `next_due` before the sweep in progress reset it.
    being_swept: AtomicU64,
    /// Until this time, writers assume that nothing has expired.
    swept_until: AtomicU64,
    /// Whether no thread could be started, so that writers must [stand in](Self::stand_in).
    is_unattended: AtomicBool,
    task: Task,
    backlog: Mutex<Backlog>,
    timers: Timers<Instant>,
    /// Timers that go by the store's clock, in milliseconds.
    alarms: Timers<u64>,
}

#[derive(Default)]
struct Backlog {
    jobs: Vec<Job>,
    garbage: Vec<Box<dyn Send>>,
    garbage_bytes: usize,
    /// No sweep starts before this.
    rest_until: Option<Instant>,
}

impl Worker {
    pub fn new(store: Weak<dyn Chores>) -> Self {
        Self {
            next_due: NEVER.into(),
            being_swept: NEVER.into(),
            swept_until: 0.into(),
            is_unattended: false.into(),
            task: Task::new(move || store.upgrade().and_then(|it| it.worker().work(&*it))),
            backlog: Mutex::default(),
            timers: Timers::default(),
            alarms: Timers::default(),
        }
    }

    /// Schedules the worker to run by `at`. Returns whether there is a thread to run it.
    fn work_by(&self, at: Instant) -> bool {
        let has_thread = self.task.run_by(at).is_ok();
        if self.is_unattended() == has_thread {
            self.is_unattended.store(!has_thread, Relaxed);
        }
        has_thread
    }

    #[inline(always)]
    pub fn is_unattended(&self) -> bool {
        self.is_unattended.load(Relaxed)
    }

    /// Retries starting a background thread. If that fails, does the background work on this
    /// thread. The caller must hold no lock.
    pub fn stand_in(&self, store: &dyn Chores) {
        let now = Instant::now();
        let is_rested = self.backlog.lock().rest_until.is_none_or(|until| now >= until);
        if is_rested
            && !self.work_by(now)
            && self.work(store).is_none_or(|next| next > now + SWEEP_INTERVAL)
        {
            self.backlog.lock().rest_until = Some(now + SWEEP_INTERVAL);
        }
    }

    pub fn run_soon(&self, job: impl FnOnce() + Send + 'static) {
        self.backlog.lock().jobs.push(Box::new(job));
        self.work_by(Instant::now());
    }

    /// Queues values to be freed in the background. Waking a thread costs more than freeing one
    /// value, so the worker is woken at once only when the queue passes `MAX_GARBAGE_BYTES`.
    pub fn free_soon(&self, garbage: &mut Vec<Box<dyn Send>>, bytes: usize) {
        if self.is_unattended() {
            return garbage.clear();
        }
        let mut backlog = self.backlog.lock();
        let before = backlog.garbage_bytes;
        backlog.garbage.append(garbage);
        backlog.garbage_bytes += bytes.max(1);
        drop(backlog);
        if (before..before + bytes).contains(&MAX_GARBAGE_BYTES) {
            self.work_by(Instant::now());
        } else if before == 0 {
            self.work_by(Instant::now() + SWEEP_INTERVAL);
        }
    }

    #[inline(always)]
    fn next_due(&self) -> u64 {
        self.next_due.load(Relaxed)
    }

    /// Ensures that a sweep runs after `deadline`. The shard that holds the deadline must be
    /// locked, so that a concurrent sweep either sees the deadline there or has already
    /// [begun](Self::begin_sweep).
    #[inline(always)]
    pub fn sweep_by(&self, deadline: u64) {
        if deadline < self.next_due() {
            self.sweep_sooner(deadline);
        }
    }

    /// The store's clock may be the user's code, so it is not read here. The worker is woken soon,
    /// and works out how far off the deadline is.
    #[cold]
    fn sweep_sooner(&self, deadline: u64) {
        self.next_due.fetch_min(deadline, Relaxed);
        self.work_by(Instant::now() + SWEEP_INTERVAL);
    }

    /// Resets the time of the next sweep. Before dropping the returned guard, the caller must pass
    /// each shard's earliest deadline to [`Self::sweep_by`].
    pub fn begin_sweep(&self) -> impl Drop {
        let due = self.next_due();
        self.being_swept.fetch_min(due, Relaxed);
        self.next_due.store(NEVER, Relaxed);
        scopeguard::guard(self, move |this| {
            if std::thread::panicking() {
                this.sweep_by(due);
            }
            this.being_swept.store(NEVER, Relaxed);
        })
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

    /// Sets a timer, and returns whether there is a thread to fire it.
    #[must_use]
    pub fn set_timer(&self, id: TimerId, waker: Waker) -> bool {
        let is_first = self.timers.set(id, waker);
        !(is_first || self.is_unattended()) || self.work_by(id.0)
    }

    pub fn clear_timer(&self, id: TimerId) {
        self.timers.clear(id);
    }

    /// As [`Self::set_timer`], by the store's clock.
    #[must_use]
    pub fn set_alarm(&self, id: (u64, usize), waker: Waker) -> bool {
        let is_first = self.alarms.set(id, waker);
        !(is_first || self.is_unattended()) || self.work_by(Instant::now())
    }

    pub fn clear_alarm(&self, id: (u64, usize)) {
        self.alarms.clear(id);
    }

    /// Fires the alarms that are due, and returns when the next alarm is due. Both times are by the
    /// store's clock.
    pub fn fire_alarms(&self, now_ms: u64) -> Option<u64> {
        self.alarms.fire(now_ms)
    }

    /// Does the work that is due, and returns when the worker should next run.
    fn work(&self, store: &dyn Chores) -> Option<Instant> {
        let mut backlog = self.backlog.lock();
        let rest_until = backlog.rest_until;
        let taken = std::mem::replace(&mut *backlog, Backlog { rest_until, ..Backlog::default() });
        drop(backlog);
        drop(taken.garbage);
        taken.jobs.into_iter().for_each(shardis_host::shielded);

        let next_timer = self.timers.fire(Instant::now());
        let (now, now_ms) = (Instant::now(), store.now_ms());
        let longest = if store.is_clock_predictable() { MAX_SLEEP } else { SWEEP_INTERVAL };
        let instant_of =
            |ms: u64| now + Duration::from_millis(ms.saturating_sub(now_ms)).min(longest);
        let next_alarm = self.fire_alarms(now_ms).map(instant_of);

        let mut rest_until = rest_until.unwrap_or(now);
        if now >= rest_until && self.next_due() <= now_ms {
            rest_until = if store.sweep() { now } else { now + SWEEP_INTERVAL };
            self.backlog.lock().rest_until = Some(rest_until);
        }
        let due = Some(self.next_due()).filter(|&due| due != NEVER);
        let next_sweep = due.map(|due| instant_of(due).max(rest_until));
        [next_timer, next_alarm, next_sweep].into_iter().flatten().min()
    }

    /// Cancels future work, and waits for any work in progress, since that keeps the store alive.
    pub fn stop(&self) {
        self.task.cancel();
    }
}
