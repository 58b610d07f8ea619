//! Waiting for a key to change, or for a time to come by the keyspace's clock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Instant;

use shardis_types::Result;

use super::keyspace::Keyspace;
use super::watch::Watch;

/// Tells apart timers for the same instant.
static NEXT_ID: AtomicUsize = AtomicUsize::new(0);

/// Goes off once its key has changed, however long before it is awaited.
#[derive(Debug)]
pub struct Alarm {
    keyspace: Keyspace,
    watch: Option<Watch>,
    limit: Option<Instant>,
    due_ms: Option<u64>,
    id: usize,
}

impl Keyspace {
    /// An alarm on a key of this database, or with none only a timer.
    pub fn alarm(&self, key: Option<&[u8]>) -> Result<Alarm> {
        let mut watch = key.map(|_| self.watch());
        watch.iter_mut().zip(key).try_for_each(|(watch, key)| watch.add(self.db, key).map(drop))?;
        // Odd, where the timers of blocking pops are numbered by an aligned address.
        let id = NEXT_ID.fetch_add(2, Relaxed) | 1;
        Ok(Alarm { keyspace: self.clone(), watch, limit: None, due_ms: None, id })
    }
}

impl Alarm {
    /// Has it go off by `limit` in any case.
    #[must_use]
    pub fn by(mut self, limit: Option<Instant>) -> Self {
        self.limit = self.limit.into_iter().chain(limit).min();
        self
    }

    /// Waits for it to go off, or for the keyspace's clock to reach `due_ms`. It needs no runtime.
    /// While no background thread can start, it has itself polled again and again.
    pub async fn wait(mut self, due_ms: Option<u64>) {
        if !self.keyspace.core.process.is_current() {
            return;
        }
        self.due_ms = due_ms;
        let worker = &self.keyspace.core.services.worker;
        std::future::poll_fn(|context| {
            // Set before looking, so that nothing can happen in between.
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
        self.limit.iter().for_each(|&at| worker.clear_timer((at, self.id)));
        self.due_ms.iter().for_each(|&at| worker.clear_alarm((at, self.id)));
    }
}
