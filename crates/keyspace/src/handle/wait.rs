//! Waiting for a list or a sorted set to have something to pop.
//!
//! Each key has a queue of waiters. Whoever writes to such a key serves its queue after unlocking:
//! it runs the first waiter's pop, then the next one's, while elements last. A future is only woken,
//! and pops when polled, so that dropping it loses nothing; it then serves the rest of the queue.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_utils::sync::{Parker, Unparker};
use parking_lot::Mutex;
use shardis_types::{Kind, Result};

use super::keyspace::Keyspace;
use crate::access::{Access, Core, change_observers, serve};
use crate::lock::Caller;
use crate::notify::{Ready, TimerId, Waiter};

type Attempt<T> = Box<dyn FnMut(&mut Access<'_>) -> Result<Option<T>> + Send + Sync>;

struct Ticket<T> {
    /// The queues of its keys hold the ticket, so this must not hold them.
    core: Weak<Core>,
    db: usize,
    keys: Vec<Box<[u8]>>,
    kind: Kind,
    pops_in_poll: bool,
    /// Taken before any shard lock.
    state: Mutex<State<T>>,
}

struct State<T> {
    /// Gone once the waiter has left its queues.
    attempt: Option<Attempt<T>>,
    outcome: Option<Result<T>>,
    has_turn: bool,
    waker: Option<Waker>,
}

impl<T: Send> Waiter for Ticket<T> {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn offer(&self, ready: &mut Ready) -> bool {
        let Some(core) = self.core.upgrade() else { return false };
        let mut state = self.state.lock();
        if state.attempt.is_none() {
            return true;
        }
        state.has_turn = self.pops_in_poll;
        if !self.pops_in_poll {
            self.attempt(&core, &mut state, ready);
        }
        let must_wake = self.pops_in_poll || state.attempt.is_none();
        let waker = state.waker.take_if(|_| must_wake);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        !self.pops_in_poll
    }
}

impl<T> Ticket<T> {
    fn attempt(&self, core: &Core, state: &mut State<T>, ready: &mut Ready) {
        let Some(attempt) = &mut state.attempt else { return };
        // A move may feed a key that this very waiter is queued on, so nobody is served from inside it.
        state.outcome = Access::new(core, self.db).without_serving(ready, attempt).transpose();
        if state.outcome.is_some() {
            self.leave(core, state);
        }
    }

    fn leave(&self, core: &Core, state: &mut State<T>) {
        if state.attempt.take().is_some() {
            for key in &self.keys {
                change_observers(core, (self.db, key), |observed| {
                    observed.waiters.retain(|other| !std::ptr::addr_eq(Arc::as_ptr(other), self));
                });
            }
        }
    }

    fn own_keys(&self) -> impl Iterator<Item = (usize, Box<[u8]>)> {
        self.keys.iter().map(|key| (self.db, key.clone()))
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

    fn new_wait<T: Send>(
        &self,
        keys: Vec<Box<[u8]>>,
        kind: Kind,
        pops_in_poll: bool,
        attempt: Attempt<T>,
    ) -> Wait<T> {
        let state = State { attempt: None, outcome: None, has_turn: false, waker: None }.into();
        let ticket = Ticket {
            core: Arc::downgrade(&self.core),
            db: self.db,
            keys,
            kind,
            pops_in_poll,
            state,
        }
        .into();
        Wait { keyspace: self.clone(), ticket, unstarted: Some(attempt) }
    }
}

/// A place in the queues of some keys. Dropping it leaves them.
#[must_use]
pub struct Wait<T: Send + 'static> {
    keyspace: Keyspace,
    ticket: Arc<Ticket<T>>,
    unstarted: Option<Attempt<T>>,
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
        let core = &self.keyspace.core;
        for key in &ticket.keys {
            change_observers(core, (ticket.db, key), |it| it.waiters.push_back(ticket.clone()));
        }
        drop(state);
        // A push may have come between the first try and joining the queues.
        serve(core, ticket.own_keys());
    }

    /// The outcome, if there is one. Otherwise `waker` is woken when there may be.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<T>> {
        self.start();
        let (core, mut ready) = (&self.keyspace.core, Ready::new());
        drop(Caller::enter()?);
        let mut state = self.ticket.state.lock();
        if std::mem::take(&mut state.has_turn) {
            self.ticket.attempt(core, &mut state, &mut ready);
            ready.extend(self.ticket.own_keys());
        }
        let outcome = state.outcome.take();
        state.waker = outcome.is_none().then(|| waker.clone());
        drop(state);
        serve(core, ready);
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    /// Stops waiting, and returns the outcome if there was one after all.
    pub fn cancel(&mut self) -> Result<Option<T>> {
        drop(Caller::enter()?);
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
        // The queues hold the other counts.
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

impl<T: Send + 'static> Future for WaitFuture<T> {
    type Output = Result<Option<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match (self.wait.poll(context.waker()), self.timer) {
            (Poll::Ready(outcome), _) => return Poll::Ready(outcome.map(Some)),
            (_, Some((at, _))) if Instant::now() >= at => return Poll::Ready(self.wait.cancel()),
            (_, Some(id)) => {
                self.wait.keyspace.core.services.worker.set_timer(id, context.waker().clone())
            }
            (_, None) => {}
        }
        Poll::Pending
    }
}

impl<T: Send + 'static> Drop for WaitFuture<T> {
    fn drop(&mut self) {
        if let Some(id) = self.timer {
            self.wait.keyspace.core.services.worker.clear_timer(id);
        }
    }
}
