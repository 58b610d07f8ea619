//! Optimistic locking, as in Redis's WATCH.

use std::sync::Arc;
use std::task::Waker;

use shardis_types::Result;

use super::keyspace::Keyspace;
use crate::access::{Access, change_observers};
use crate::notify::Flag;

/// Notices whether any of some keys changes, expires or is evicted. Dropping it ends the watch.
#[derive(Debug)]
pub struct Watch {
    keyspace: Keyspace,
    flag: Arc<Flag>,
    keys: Vec<(usize, Box<[u8]>)>,
}

impl Keyspace {
    /// A watch on no keys yet.
    pub fn watch(&self) -> Watch {
        Watch { keyspace: self.clone(), flag: Arc::default(), keys: Vec::new() }
    }
}

impl Watch {
    /// Watches one more key, in database `db`. Returns whether the key is new to this watch.
    pub fn add(&mut self, db: usize, key: &[u8]) -> Result<bool> {
        let mut access = self.keyspace.access();
        access.select(db)?;
        let is_new = access.lock([key], |access| {
            // Reclaim the key first if it has already expired, so that its removal does not count
            // as a change.
            access.reclaim(key)?;
            let mut is_new = false;
            access.observe(key, |observed| {
                is_new = !observed.watches.iter().any(|other| Arc::ptr_eq(other, &self.flag));
                if is_new {
                    observed.watches.push(self.flag.clone());
                }
            })?;
            Ok(is_new)
        })?;
        if is_new {
            self.keys.push((db, key.into()));
        }
        Ok(is_new)
    }

    /// The keys watched, in any database.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.keys.iter().map(|(_, key)| &**key)
    }

    /// Whether any key has changed. The answer holds for as long as `access` has the keys locked.
    pub fn is_dirty(&self, access: &mut Access<'_>) -> Result<bool> {
        for (db, key) in &self.keys {
            access.in_db(*db, |access| access.reclaim(key))?;
        }
        Ok(self.flag.is_raised())
    }

    /// Whether a change has been noticed. If not, the next change wakes `waker`.
    pub(crate) fn poll_dirty(&self, waker: &Waker) -> bool {
        self.flag.set_waker(waker);
        self.flag.is_raised()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (keys, flag) = (std::mem::take(&mut self.keys), self.flag.clone());
        self.keyspace.core.when_unlocked(move |core| {
            for (db, key) in keys {
                change_observers(core, (db, &key), |observed| {
                    observed.watches.retain(|other| !Arc::ptr_eq(other, &flag));
                });
            }
        });
    }
}
