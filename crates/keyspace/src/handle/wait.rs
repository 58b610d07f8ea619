//! Waiting for a list or a sorted set to have something to pop, or for a stream to have something to read.
//!
//! Each key has a queue of waiters. Whoever writes to such a key serves its queue after unlocking:
//! it runs the first waiter's pop, then the next one's, while elements last. A future is only woken,
//! and pops when polled, so that dropping it loses nothing; it then serves the rest of the queue.
//!
//! A future may never be polled again, as when `select!` has left it aside. So one that lets its turn pass
//! *steps aside* from the queues. It still tries when it is polled, and then goes back to its old place.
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
/// After each turn that passes, this many times as many are woken at once, so that few pass in a row.
const HURRY_FACTOR: usize = 4;

type Attempt<T> = Box<dyn FnMut(&mut Access<'_>) -> Result<Option<T>> + Send + Sync>;

struct Ticket<T> {
    /// The queues of its keys hold the ticket, so this must not hold them.
    core: Weak<Core>,
    db: usize,
    keys: Vec<Box<[u8]>>,
    kind: Kind,
    arrival: AtomicU64,
    pops_in_poll: bool,
    /// Taken before any shard lock.
    state: Mutex<State<T>>,
}

struct State<T> {
    /// Gone once the wait is over.
    attempt: Option<Attempt<T>>,
    outcome: Option<Result<T>>,
    is_queued: bool,
    has_turn: bool,
    /// For the end of a future's turn.
    turn_timer: Option<TimerId>,
    waker: Option<Waker>,
}

impl<T: Send + 'static> Waiter for Ticket<T> {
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
        let (must_wake, goes_on) =
            (self.pops_in_poll || !state.is_queued, state.turn_timer.is_none());
        let waker = state.waker.take_if(|_| must_wake);
        drop(state);
        waker.into_iter().for_each(wake);
        goes_on
    }
}

/// Passes a future's turn on when it is woken.
struct EndOfTurn<T>(Weak<Ticket<T>>, Hurry);

impl<T: Send + 'static> Wake for EndOfTurn<T> {
    fn wake(self: Arc<Self>) {
        let Some(ticket) = self.0.upgrade() else { return };
        let Some(core) = ticket.core.upgrade() else { return };
        let mut state = ticket.state.lock();
        if state.turn_timer.take_if(|(at, _)| *at <= Instant::now()).is_some() {
            ticket.step_aside(&core, &mut state);
            drop(state);
            let total = (self.1.total + 1).saturating_mul(HURRY_FACTOR) - 1;
            serve_in_a_hurry(&core, ticket.own_keys(), Hurry { left: self.1.total, total });
        }
    }
}

impl<T: Send + 'static> Ticket<T> {
    fn takes_turns(&self) -> bool {
        self.kind != Kind::Stream
    }

    /// Returns whether there is a thread to end the turn.
    fn start_turn_timer(self: &Arc<Self>, core: &Core, state: &mut State<T>, hurry: Hurry) -> bool {
        // Its timeout's timer has the ticket's own address.
        let id = (Instant::now() + TURN, Arc::as_ptr(self).addr() + 2);
        state.turn_timer = Some(id);
        core.services.worker.set_timer(id, Arc::new(EndOfTurn(Arc::downgrade(self), hurry)).into())
    }

    fn stop_turn_timer(&self, core: &Core, state: &mut State<T>) {
        state.turn_timer.take().into_iter().for_each(|id| core.services.worker.clear_timer(id));
    }

    fn attempt(&self, core: &Core, state: &mut State<T>, ready: &mut Ready) {
        let Some(attempt) = &mut state.attempt else { return };
        // A move may feed a key that this very waiter is queued on, so nobody is served from inside it.
        state.outcome = Access::new(core, self.db).without_serving(ready, attempt).transpose();
        if state.outcome.is_some() {
            self.leave(core, state);
        }
    }

    /// Takes its place in the queues, unless it has it or its wait is over.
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

    /// The keys whose queues are to be served when it passes its turn on.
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
    /// Runs `attempt` now, and again whenever it is this caller's turn at one of `keys` and that key
    /// holds a value of `kind`, until it returns something or fails.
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
        let timer = deadline.map(|at| (at, Arc::as_ptr(&wait.ticket).addr()));
        WaitFuture { wait, timer }
    }

    fn new_wait<T: Send + 'static>(
        &self,
        keys: Vec<Box<[u8]>>,
        kind: Kind,
        pops_in_poll: bool,
        attempt: Attempt<T>,
    ) -> Wait<T> {
        let (attempt_now, outcome, turn_timer, waker) = (None, None, None, None);
        let state = State {
            attempt: attempt_now,
            outcome,
            is_queued: false,
            has_turn: false,
            turn_timer,
            waker,
        }
        .into();
        let ticket = Ticket {
            core: Arc::downgrade(&self.core),
            db: self.db,
            keys,
            kind,
            arrival: 0.into(),
            pops_in_poll,
            state,
        }
        .into();
        Wait { keyspace: self.clone(), ticket, unstarted: Some(attempt), retry: None }
    }
}

/// A place in the queues of some keys. Dropping it leaves them.
#[must_use]
pub struct Wait<T: Send + 'static> {
    keyspace: Keyspace,
    ticket: Arc<Ticket<T>>,
    unstarted: Option<Attempt<T>>,
    /// How often it tries even though nothing has changed, and when next.
    retry: Option<(Duration, Instant)>,
}

impl<T: Send + 'static> Wait<T> {
    fn start(&mut self) {
        let (Some(mut attempt), ticket) = (self.unstarted.take(), &self.ticket) else { return };
        let mut first_try = || {
            let mut access = self.keyspace.access();
            if access.is_awaited(&ticket.keys, ticket.kind)? {
                return Ok(None);
            }
            attempt(&mut access)
        };
        let outcome = first_try().transpose();
        let mut state = ticket.state.lock();
        if outcome.is_some() {
            state.outcome = outcome;
            return;
        }
        state.attempt = Some(attempt);
        static ARRIVALS: AtomicU64 = AtomicU64::new(0);
        ticket.arrival.store(ARRIVALS.fetch_add(1, Relaxed), Relaxed);
        let core = &self.keyspace.core;
        ticket.join(core, &mut state);
        drop(state);
        // A push may have come between the first try and joining the queues.
        let mut ready: Ready = ticket.own_keys().collect();
        if !ticket.takes_turns() {
            ticket.clone().offer(&mut Hurry::default(), &mut ready);
        }
        serve(core, ready);
    }

    /// Has it also try this often, for an attempt that time alone can satisfy.
    pub fn retrying(mut self, period: Option<Duration>) -> Self {
        self.retry = period.map(|period| (period, Instant::now()));
        self
    }

    /// Returns whether it is time for a retry, and if so has `waker` woken for the next.
    fn is_retry_due(&mut self, waker: &Waker) -> bool {
        let Some((period, at)) = self.retry.as_mut().filter(|(_, at)| *at <= Instant::now()) else {
            return false;
        };
        *at = Instant::now() + *period;
        // Its other timers have the ticket's address, and that plus two.
        let id = (*at, Arc::as_ptr(&self.ticket).addr() + 4);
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
        let (mut waker, mut state) = (Some(waker.clone()), self.ticket.state.lock());
        if std::mem::take(&mut state.has_turn) || is_retry_due {
            self.ticket.stop_turn_timer(core, &mut state);
            self.ticket.attempt(core, &mut state, &mut ready);
            self.ticket.join(core, &mut state);
            ready.extend(self.ticket.own_keys());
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
        self.ticket.cancel(&self.keyspace.core).transpose()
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
        // The queues hold the other counts. One that has stepped aside holds up nobody.
        if Arc::strong_count(&self.ticket) > 1 {
            let ticket = self.ticket.clone();
            self.keyspace.core.when_unlocked(move |core| drop(ticket.cancel(core)));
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
                // With no thread to fire the timer, it has itself polled again and again.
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
