//! Trying something again whenever it may succeed, with no polling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shardis_commands::Backend;
use shardis_keyspace::Result;

pub(crate) enum Attempt<T> {
    Done(T),
    /// It may succeed once the key has changed, or at this time by the backend's clock.
    Later(Option<u64>),
}

impl<T> Attempt<T> {
    pub fn done(self) -> Option<T> {
        if let Self::Done(value) = self { Some(value) } else { None }
    }
}

/// The waiters of one handle and its clones. Only the first listens, so that a change wakes one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Line(Arc<async_lock::Mutex<()>>);

pub(crate) fn limit_of(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

impl Line {
    /// An attempt runs only inside `poll`, and its success ends the future, so dropping it loses nothing.
    pub async fn wait<T>(
        &self,
        (backend, key): (&impl Backend, &str),
        timeout: Option<Duration>,
        mut attempt: impl FnMut() -> Result<Attempt<T>>,
    ) -> Result<Option<T>> {
        let limit = limit_of(timeout);
        match attempt()?.done() {
            None if timeout != Some(Duration::ZERO) => {}
            done => return Ok(done),
        }
        let timer = backend.alarm(None)?.by(limit);
        let timed_out = async {
            timer.wait(None).await;
            None
        };
        let turn = futures_lite::future::or(async { Some(self.0.lock().await) }, timed_out).await;
        loop {
            let alarm = backend.alarm(Some(key.as_bytes()))?.by(limit);
            match attempt()? {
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
