//! Optimistic locking, as in Redis's WATCH.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::Mutex;

use crate::shard::call::{Call, Wake};
use crate::{Access, Keyspace, Result};

/// Notices whether any of some keys changes, expires or is evicted. Dropping it ends the watch.
#[derive(Debug)]
pub struct Watch {
    keyspace: Keyspace,
    flag: Arc<Flag>,
    keys: Vec<(usize, Box<[u8]>)>,
}

#[derive(Debug, Default)]
pub(crate) struct Flag {
    is_dirty: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl Flag {
    pub fn raise(&self, call: &mut Call) {
        self.is_dirty.store(true, Ordering::Relaxed);
        if let Some(waker) = self.waker.lock().take() {
            call.later().notices.wakes.push(Wake(waker));
        }
    }
}

impl Keyspace {
    /// A watch on no keys yet.
    pub fn watch(&self) -> Watch {
        Watch { keyspace: self.clone(), flag: Arc::default(), keys: Vec::new() }
    }
}

impl Watch {
    /// Watches one more key, in database `db`. Returns whether it is new to this watch.
    pub fn add(&mut self, db: usize, key: &[u8]) -> Result<bool> {
        let mut access = self.keyspace.access();
        access.select(db)?;
        let is_new = access.lock([key], |access| {
            // What has expired already goes first, and so is no change.
            access.reclaim(key)?;
            let index = access.shared.shard_of(key);
            let shard = access.held.as_mut().and_then(|held| held.get_mut(index));
            let mut is_new = false;
            shard.expect("the key's shard is held").state.observers.change(db, key, |observed| {
                is_new = !observed.watches.iter().any(|other| Arc::ptr_eq(other, &self.flag));
                observed.watches.extend(is_new.then(|| self.flag.clone()));
            });
            Ok(is_new)
        })?;
        self.keys.extend(is_new.then(|| (db, key.into())));
        Ok(is_new)
    }

    /// The keys watched, in any database.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(|(_, key)| &**key)
    }

    /// Whether any key has changed. The answer holds for as long as `access` has the keys locked.
    pub fn is_dirty(&self, access: &mut Access<'_>) -> Result<bool> {
        for (db, key) in &self.keys {
            access.in_db(*db, |access| access.reclaim(key))?;
        }
        Ok(self.flag.is_dirty.load(Ordering::Relaxed))
    }

    /// Whether a change has been noticed. If not, `waker` is woken by the next.
    pub(crate) fn poll_dirty(&self, waker: &Waker) -> bool {
        let old = self.flag.waker.lock().replace(waker.clone());
        drop(old);
        self.flag.is_dirty.load(Ordering::Relaxed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (keys, flag) = (std::mem::take(&mut self.keys), self.flag.clone());
        self.keyspace.shared.when_unlocked(move |shared| {
            for (db, key) in keys {
                shared.change_observers(db, &key, |observed| {
                    observed.watches.retain(|other| !Arc::ptr_eq(other, &flag));
                });
            }
        });
    }
}
