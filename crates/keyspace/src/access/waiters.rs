//! Finding and serving the callers that are blocked on a key.

use std::sync::Arc;

use shardis_types::{Kind, Result};

use super::Access;
use super::UNDECLARED;
use super::core::Core;
use crate::lock::Caller;
use crate::notify::{Hurry, Observed, Ready, Waiter};

/// Serves the waiters of keys that were written. No lock may be held.
pub(crate) fn serve(core: &Core, ready: impl IntoIterator<Item = (usize, Box<[u8]>)>) {
    serve_in_a_hurry(core, ready, Hurry::default());
}

pub(crate) fn serve_in_a_hurry(
    core: &Core,
    ready: impl IntoIterator<Item = (usize, Box<[u8]>)>,
    hurry: Hurry,
) {
    let mut ready: Ready = ready.into_iter().collect();
    while let Some((db, key)) = ready.pop_front() {
        let mut hurry = hurry;
        while let Ok(Some(waiter)) = Access::new(core, db).first_in_line(&key)
            && waiter.offer(&mut hurry, &mut ready)
        {}
        for reader in Access::new(core, db).stream_readers(&key).unwrap_or_default() {
            reader.offer(&mut hurry, &mut ready);
        }
    }
}

/// Adds or removes observers of a key. No lock may be held.
pub(crate) fn change_observers(
    core: &Core,
    (db, key): (usize, &[u8]),
    change: impl FnOnce(&mut Observed),
) {
    let mut shard =
        core.shards.write(Caller::enter().expect("no lock is held"), core.shard_of(key));
    shard.state.observers.change(db, key, change);
}

impl Access<'_> {
    /// The first try of a blocking command. It is skipped if one of `keys` holds a value of `kind`
    /// that a queued waiter should get first. With no result, the caller joins the queues.
    #[inline]
    pub fn try_unless_awaited<T>(
        &mut self,
        keys: &[impl AsRef<[u8]>],
        kind: Kind,
        attempt: impl FnOnce(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for key in keys {
            if self.first_in_line(key.as_ref())?.is_some_and(|first| first.kind() == kind) {
                return Ok(None);
            }
        }
        attempt(self)
    }

    /// The waiters for a stream at `key`. All of them get a turn after any change, because a read
    /// leaves the entries for other readers, and may have to fail if the stream has gone.
    fn stream_readers(&self, key: &[u8]) -> Result<Vec<Arc<dyn Waiter>>> {
        self.with_shard(self.core.shard_of(key), |shard, _| {
            let Some(observed) = shard.state.observers.get(self.db, key) else {
                return Ok(Vec::new());
            };
            Ok(observed.waiters(Kind::Stream).cloned().collect())
        })
    }

    /// The first waiter that can pop from the kind of value that `key` now holds.
    fn first_in_line(&self, key: &[u8]) -> Result<Option<Arc<dyn Waiter>>> {
        let route = self.core.route(key);
        self.with_shard(route.shard as usize, |shard, _| {
            let first = || {
                let observed = shard.state.observers.get(self.db, key)?;
                let (_, stored) = shard.dbs.get(self.db)?.find(route.hash, key)?;
                let kind = stored.is_live(&self.now).then(|| stored.kind())?;
                observed.waiters(kind).next().filter(|_| kind != Kind::Stream).cloned()
            };
            Ok(first())
        })
    }

    /// As [`change_observers`], for a key whose shard is held.
    pub(crate) fn observe(&mut self, key: &[u8], change: impl FnOnce(&mut Observed)) -> Result<()> {
        let shard = self.held.as_mut().and_then(|held| held.get_mut(self.core.shard_of(key)));
        shard.ok_or(UNDECLARED)?.state.observers.change(self.db, key, change);
        Ok(())
    }

    /// Runs `run` without serving anyone, and adds the keys that it made ready to `ready`.
    pub(crate) fn without_serving<R>(
        mut self,
        ready: &mut Ready,
        run: impl FnOnce(&mut Self) -> R,
    ) -> R {
        self.leaves_ready = true;
        let result = run(&mut self);
        if let Some(later) = &mut self.call.later {
            ready.append(&mut later.notices.ready);
        }
        result
    }
}
