//! Waiting for a list or a sorted set to have something to pop, or for a stream to have something
//! to read.
//!
//! Each key has a queue of waiters. Whoever writes to such a key serves its queue after unlocking:
//! it runs the first waiter's pop, then the next one's, while elements last. A future is only
//! woken, and pops when it is polled, so that dropping it loses no element. After its pop, the
//! future serves the rest of the queue.
//!
//! A future may never be polled again, as when `select!` has left it aside. So a future that misses
//! its turn *steps aside*: it leaves the queues. If it is polled later it still tries to pop, and
//! on failure rejoins the queues at its old position.
//!
//! The readers of a stream do not take turns: all of them try after each change.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_utils::sync::{Parker, Unparker};
use parking_lot::Mutex;
use shardis_types::{Kind, Result};

use super::keyspace::Keyspace;
use crate::access::{Access, Core, change_observers, serve, serve_in_a_hurry};
use crate::notify::{Hurry, Ready, TimerId, Waiter, wake};

/// How long a future has to take its turn.
const TURN: Duration = Duration::from_millis(4);
/// Each missed turn multiplies by this factor the number of futures woken at once, so that a queue
/// of idle futures costs few timeouts in a row.
const HURRY_FACTOR: usize = 4;

type Attempt<T> = Box<dyn FnMut(&mut Access<'_>) -> Result<Option<T>> + Send + Sync>;

/// One blocked caller, shared between its [`Wait`] and the queues of its keys.
struct QueueEntry<T> {
    /// Weak, because the core's queues hold this entry.
    core: Weak<Core>,
    db: usize,
    keys: Vec<Box<[u8]>>,
    kind: Kind,
    arrival: AtomicU64,
    pops_in_poll: bool,
    /// Locked before any shard.
    state: Mutex<State<T>>,
}

struct State<T> {
    /// `None` before the wait starts and once it is over.
    attempt: Option<Attempt<T>>,
    outcome: Option<Result<T>>,
    is_queued: bool,
    has_turn: bool,
    /// The timer that ends a future's turn.
    turn_timer: Option<TimerId>,
    waker: Option<Waker>,
}

impl<T: Send + 'static> Waiter for QueueEntry<T> {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn arrival(&self) -> u64 {
        self.arrival.load(Relaxed)
    }

    fn offer(self: Arc<Self>, hurry: &mut Hurry, ready: &mut Ready) -> bool {
        let Some(core) = self.core.upgrade() else { return false };
        let mut state = self.state.lock();
        if !state.is_queued {
            return true;
        }
        state.has_turn = self.pops_in_poll;
        if !self.pops_in_poll {
            self.attempt(&core, &mut state, ready);
        } else if self.takes_turns()
            && state.turn_timer.is_none()
            && (hurry.left > 0 || !self.start_turn_timer(&core, &mut state, *hurry))
        {
            hurry.left = hurry.left.saturating_sub(1);
            self.step_aside(&core, &mut state);
        }
        let must_wake = self.pops_in_poll || !state.is_queued;
        let goes_on = state.turn_timer.is_none();
        let waker = state.waker.take_if(|_| must_wake);
        drop(state);
        if let Some(waker) = waker {
            wake(waker);
        }
        goes_on
    }
}

/// The waker of a turn's timer. It passes the turn to the next waiters.
struct EndOfTurn<T>(Weak<QueueEntry<T>>, Hurry);

impl<T: Send + 'static> Wake for EndOfTurn<T> {
    fn wake(self: Arc<Self>) {
        let Some(entry) = self.0.upgrade() else { return };
        let Some(core) = entry.core.upgrade() else { return };
        let mut state = entry.state.lock();
        if state.turn_timer.take_if(|(at, _)| *at <= Instant::now()).is_some() {
            entry.step_aside(&core, &mut state);
            drop(state);
            let total = (self.1.total + 1).saturating_mul(HURRY_FACTOR) - 1;
            serve_in_a_hurry(&core, entry.own_keys(), Hurry { left: self.1.total, total });
        }
    }
}

impl<T: Send + 'static> QueueEntry<T> {
    fn takes_turns(&self) -> bool {
        self.kind != Kind::Stream
    }

    /// Returns whether there is a thread to end the turn.
    fn start_turn_timer(self: &Arc<Self>, core: &Core, state: &mut State<T>, hurry: Hurry) -> bool {
        // The timeout's timer uses the entry's address as its id, so this timer adds 2.
        let id = (Instant::now() + TURN, Arc::as_ptr(self).addr() + 2);
        state.turn_timer = Some(id);
        core.services.worker.set_timer(id, Arc::new(EndOfTurn(Arc::downgrade(self), hurry)).into())
    }

    fn stop_turn_timer(&self, core: &Core, state: &mut State<T>) {
        if let Some(id) = state.turn_timer.take() {
            core.services.worker.clear_timer(id);
        }
    }

    fn attempt(&self, core: &Core, state: &mut State<T>, ready: &mut Ready) {
        let Some(attempt) = &mut state.attempt else { return };
        // A move may feed a key that this very waiter is queued on, so nobody is served from inside
        // it.
        state.outcome = Access::new(core, self.db).without_serving(ready, attempt).transpose();
        if state.outcome.is_some() {
            self.leave(core, state);
        }
    }

    /// Joins the queues of its keys, unless it is already queued or the wait is over.
    fn join(self: &Arc<Self>, core: &Core, state: &mut State<T>) {
        if state.attempt.is_some() && !std::mem::replace(&mut state.is_queued, true) {
            for key in &self.keys {
                change_observers(core, (self.db, key), |it| it.add_waiter(self.clone()));
            }
        }
    }

    fn step_aside(&self, core: &Core, state: &mut State<T>) {
        self.stop_turn_timer(core, state);
        if std::mem::take(&mut state.is_queued) {
            for key in &self.keys {
                change_observers(core, (self.db, key), |it| it.remove_waiter(self));
            }
        }
    }

    fn leave(&self, core: &Core, state: &mut State<T>) {
        state.attempt = None;
        self.step_aside(core, state);
    }

    /// The keys whose queues must be served when this waiter passes its turn on.
    fn own_keys(&self) -> impl Iterator<Item = (usize, Box<[u8]>)> {
        self.keys.iter().filter(|_| self.takes_turns()).map(|key| (self.db, key.clone()))
    }

    /// Leaves the queues, passing on any turn, and returns the outcome if there already is one.
    fn cancel(&self, core: &Core) -> Option<Result<T>> {
        let mut state = self.state.lock();
        let was_waiting = state.attempt.is_some();
        self.leave(core, &mut state);
        let outcome = state.outcome.take();
        drop(state);
        if was_waiting && self.pops_in_poll {
            serve(core, self.own_keys());
        }
        outcome
    }
}

impl Keyspace {
    /// Runs `attempt` now, and again whenever it is this caller's turn at one of `keys` and that
    /// key holds a value of `kind`, until it returns something or fails.
    ///
    /// Whoever fills the key runs the attempt before their own call returns.
    pub fn wait<T: Send + 'static>(
        &self,
        keys: Vec<Box<[u8]>>,
        kind: Kind,
        attempt: impl FnMut(&mut Access<'_>) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> Wait<T> {
        let mut wait = self.new_wait(keys, kind, false, Box::new(attempt));
        wait.start();
        wait
    }

    /// As [`Self::wait`], but `attempt` runs only while the future is polled. It gives `None` once
    /// `timeout` has passed.
    pub fn wait_async<T: Send + 'static>(
        &self,
        keys: Vec<Box<[u8]>>,
        kind: Kind,
        timeout: Option<Duration>,
        attempt: impl FnMut(&mut Access<'_>) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> WaitFuture<T> {
        let wait = self.new_wait(keys, kind, true, Box::new(attempt));
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let timer = deadline.map(|at| (at, Arc::as_ptr(&wait.entry).addr()));
        WaitFuture { wait, timer }
    }

    fn new_wait<T: Send + 'static>(
        &self,
        keys: Vec<Box<[u8]>>,
        kind: Kind,
        pops_in_poll: bool,
        attempt: Attempt<T>,
    ) -> Wait<T> {
        let state = Mutex::new(State {
            attempt: None,
            outcome: None,
            is_queued: false,
            has_turn: false,
            turn_timer: None,
            waker: None,
        });
        let entry = QueueEntry {
            core: Arc::downgrade(&self.core),
            db: self.db,
            keys,
            kind,
            arrival: 0.into(),
            pops_in_poll,
            state,
        }
        .into();
        Wait { keyspace: self.clone(), entry, unstarted: Some(attempt), retry: None }
    }
}

/// A place in the queues of some keys. Dropping it leaves them.
#[must_use]
pub struct Wait<T: Send + 'static> {
    keyspace: Keyspace,
    entry: Arc<QueueEntry<T>>,
    unstarted: Option<Attempt<T>>,
    /// The period of retries that happen even when nothing has changed, and the time of the next
    /// retry.
    retry: Option<(Duration, Instant)>,
}

impl<T: Send + 'static> Wait<T> {
    fn start(&mut self) {
        let Some(mut attempt) = self.unstarted.take() else { return };
        let entry = &self.entry;
        let outcome = self
            .keyspace
            .access()
            .try_unless_awaited(&entry.keys, entry.kind, &mut attempt)
            .transpose();
        let mut state = entry.state.lock();
        if outcome.is_some() {
            state.outcome = outcome;
            return;
        }
        state.attempt = Some(attempt);
        static ARRIVALS: AtomicU64 = AtomicU64::new(0);
        entry.arrival.store(ARRIVALS.fetch_add(1, Relaxed), Relaxed);
        let core = &self.keyspace.core;
        entry.join(core, &mut state);
        drop(state);
        // A push may have come between the first try and joining the queues.
        let mut ready: Ready = entry.own_keys().collect();
        if !entry.takes_turns() {
            entry.clone().offer(&mut Hurry::default(), &mut ready);
        }
        serve(core, ready);
    }

    /// Also retries the attempt every `period`, for an attempt that can succeed just because time
    /// has passed.
    pub fn retrying(mut self, period: Option<Duration>) -> Self {
        self.retry = period.map(|period| (period, Instant::now()));
        self
    }

    /// Returns whether a retry is due. If so, sets a timer to wake `waker` for the next retry.
    fn is_retry_due(&mut self, waker: &Waker) -> bool {
        let Some((period, at)) = self.retry.as_mut().filter(|(_, at)| *at <= Instant::now()) else {
            return false;
        };
        *at = Instant::now() + *period;
        // The timeout and turn timers use the entry's address and that address plus 2 as ids.
        let id = (*at, Arc::as_ptr(&self.entry).addr() + 4);
        if !self.keyspace.core.services.worker.set_timer(id, waker.clone()) {
            *at = Instant::now();
            waker.wake_by_ref();
        }
        true
    }

    /// The outcome, if there is one. Otherwise `waker` is woken when there may be.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<T>> {
        self.start();
        drop(self.keyspace.core.enter()?);
        let is_retry_due = self.is_retry_due(waker);
        let (core, mut ready) = (&self.keyspace.core, Ready::new());
        let mut waker = Some(waker.clone());
        let mut state = self.entry.state.lock();
        if std::mem::take(&mut state.has_turn) || is_retry_due {
            self.entry.stop_turn_timer(core, &mut state);
            self.entry.attempt(core, &mut state, &mut ready);
            self.entry.join(core, &mut state);
            ready.extend(self.entry.own_keys());
        }
        let outcome = state.outcome.take();
        let old = std::mem::replace(&mut state.waker, waker.take_if(|_| outcome.is_none()));
        drop((state, old));
        serve(core, ready);
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    /// Stops waiting, and returns the outcome if there was one after all.
    pub fn cancel(&mut self) -> Result<Option<T>> {
        drop(self.keyspace.core.enter()?);
        self.entry.cancel(&self.keyspace.core).transpose()
    }

    /// Blocks this thread until there is an outcome, or gives `None` once `timeout` has passed.
    pub fn block(mut self, timeout: Option<Duration>) -> Result<Option<T>> {
        struct Unpark(Unparker);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let parker = Parker::new();
        let waker = Arc::new(Unpark(parker.unparker().clone())).into();
        loop {
            match (self.poll(&waker), deadline) {
                (Poll::Ready(outcome), _) => return outcome.map(Some),
                (_, Some(deadline)) if Instant::now() >= deadline => return self.cancel(),
                (_, Some(deadline)) => parker.park_deadline(deadline),
                (_, None) => parker.park(),
            }
        }
    }
}

impl<T: Send + 'static> Drop for Wait<T> {
    fn drop(&mut self) {
        // Any other references belong to the queues. A waiter that has stepped aside is in no
        // queue, and so needs no cancelling.
        if Arc::strong_count(&self.entry) > 1 {
            let entry = self.entry.clone();
            self.keyspace.core.when_unlocked(move |core| drop(entry.cancel(core)));
        }
    }
}

/// A blocking pop as a future, which needs no particular runtime. It joins the queue when first
/// polled. It pops only while it is being polled, so dropping it loses no element.
#[must_use = "futures do nothing unless polled"]
pub struct WaitFuture<T: Send + 'static> {
    wait: Wait<T>,
    timer: Option<TimerId>,
}

impl<T: Send + 'static> WaitFuture<T> {
    /// As [`Wait::retrying`].
    #[doc(hidden)]
    pub fn retrying(mut self, period: Option<Duration>) -> Self {
        self.wait.retry = period.map(|period| (period, Instant::now()));
        self
    }
}

impl<T: Send + 'static> Future for WaitFuture<T> {
    type Output = Result<Option<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match (self.wait.poll(context.waker()), self.timer) {
            (Poll::Ready(outcome), _) => return Poll::Ready(outcome.map(Some)),
            (_, Some((at, _))) if Instant::now() >= at => return Poll::Ready(self.wait.cancel()),
            (_, Some(id)) => {
                // With no thread to fire the timer, the future wakes itself so that it is polled
                // again.
                if !self.wait.keyspace.core.services.worker.set_timer(id, context.waker().clone()) {
                    context.waker().wake_by_ref();
                }
            }
            (_, None) => {}
        }
        Poll::Pending
    }
}

impl<T: Send + 'static> Drop for WaitFuture<T> {
    fn drop(&mut self) {
        if let Some(id) = self.timer.filter(|_| self.wait.keyspace.core.process.is_current()) {
            self.wait.keyspace.core.services.worker.clear_timer(id);
        }
    }
}
