//! Retrying an operation when its key changes or a deadline passes, without polling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shardis_commands::Backend;
use shardis_keyspace::Result;

use crate::io::Io;

pub(crate) enum Attempt<T> {
    Done(T),
    /// A retry may succeed once the key has changed, or at this time by the backend's clock.
    Later(Option<u64>),
}

impl<T> Attempt<T> {
    pub fn done(self) -> Option<T> {
        if let Self::Done(value) = self { Some(value) } else { None }
    }
}

/// The queue of waiters on one handle and its clones. Only the first waiter listens for changes, so
/// that a change wakes one waiter rather than all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Line(Arc<async_lock::Mutex<()>>);

/// The instant at which `timeout` ends, or `None` if it never does.
pub(crate) fn limit_of(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

impl Line {
    /// Repeats `attempt` until it succeeds or `timeout` passes.
    ///
    /// Dropping the future loses nothing, unless an attempt is waiting for a server's reply. A
    /// lock, permit or job that this attempt took then stays taken until its lease ends.
    pub async fn wait<B: Backend, T, F: Future<Output = Result<Attempt<T>>>>(
        &self,
        (io, key): (Io<'_, B>, &str),
        timeout: Option<Duration>,
        attempt: impl Fn() -> F,
    ) -> Result<Option<T>> {
        let limit = limit_of(timeout);
        match attempt().await?.done() {
            None if timeout != Some(Duration::ZERO) => {}
            done => return Ok(done),
        }
        let timer = io.alarm(None).await?.by(limit);
        let timed_out = async {
            timer.wait(None).await;
            None
        };
        let turn = futures_lite::future::or(async { Some(self.0.lock().await) }, timed_out).await;
        loop {
            let alarm = io.alarm(Some(key.as_bytes())).await?.by(limit);
            match attempt().await? {
                Attempt::Later(due_ms)
                    if turn.is_some() && limit.is_none_or(|at| Instant::now() < at) =>
                {
                    alarm.wait(due_ms).await;
                }
                last => return Ok(last.done()),
            }
        }
    }
}
