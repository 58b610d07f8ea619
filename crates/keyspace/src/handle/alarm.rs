//! Waiting for a key to change, or for a time to come by the keyspace's clock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Instant;

use shardis_types::Result;

use super::keyspace::Keyspace;
use super::watch::Watch;

/// Tells apart timers for the same instant.
static NEXT_ID: AtomicUsize = AtomicUsize::new(0);

/// Goes off once its key has changed, even if the change came before the alarm was awaited.
#[derive(Debug)]
pub struct Alarm {
    keyspace: Keyspace,
    watch: Option<Watch>,
    limit: Option<Instant>,
    due_ms: Option<u64>,
    id: usize,
}

impl Keyspace {
    /// An alarm on a key of this database. With no key, it is only a timer.
    pub fn alarm(&self, key: Option<&[u8]>) -> Result<Alarm> {
        let mut watch: Option<Watch> = None;
        if let Some(key) = key {
            watch.insert(self.watch()).add(self.db, key)?;
        }
        // The id is odd, so that it cannot equal the timer id of a blocking pop, which is even.
        let id = NEXT_ID.fetch_add(2, Relaxed) | 1;
        Ok(Alarm { keyspace: self.clone(), watch, limit: None, due_ms: None, id })
    }
}

impl Alarm {
    /// Makes the alarm go off no later than `limit`.
    #[must_use]
    pub fn by(mut self, limit: Option<Instant>) -> Self {
        self.limit = self.limit.into_iter().chain(limit).min();
        self
    }

    /// Waits for the alarm to go off, or for the keyspace's clock to reach `due_ms`. It needs no
    /// runtime. While no background thread can start, the future keeps waking itself to be polled
    /// again.
    pub async fn wait(mut self, due_ms: Option<u64>) {
        if !self.keyspace.core.process.is_current() {
            return;
        }
        self.due_ms = due_ms;
        let worker = &self.keyspace.core.services.worker;
        std::future::poll_fn(|context| {
            // The timers are set before the checks below, so that no wakeup is lost in between.
            let waker = || context.waker().clone();
            let is_set = self.limit.is_none_or(|at| worker.set_timer((at, self.id), waker()))
                & due_ms.is_none_or(|at| worker.set_alarm((at, self.id), waker()));
            if !is_set {
                context.waker().wake_by_ref();
            }
            let has_gone_off = self.watch.as_ref().is_some_and(|it| it.poll_dirty(context.waker()))
                || due_ms.is_some_and(|at| at <= self.keyspace.now_ms())
                || self.limit.is_some_and(|at| at <= Instant::now());
            if has_gone_off { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if !self.keyspace.core.process.is_current() {
            return;
        }
        let worker = &self.keyspace.core.services.worker;
        if let Some(at) = self.limit {
            worker.clear_timer((at, self.id));
        }
        if let Some(at) = self.due_ms {
            worker.clear_alarm((at, self.id));
        }
    }
}
