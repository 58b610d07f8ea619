//! A file is read into a separate staging keyspace, so that the store gets all of the file or none.

use std::sync::Arc;

use shardis_types::Result;

use super::keyspace::Keyspace;
use super::options::Options;
use crate::access::Part;
use crate::expiry::Standstill;
use crate::journal::Journal;
use crate::limit::{Resource, Room};

/// The same data can take a little more memory once it has been rebuilt.
const REBUILD_SLACK_DIVISOR: usize = 16;

impl Keyspace {
    /// An empty keyspace for [`Self::absorb`], with this one's limits if `is_limited`. Its clock
    /// stands at zero, so nothing in it expires.
    pub fn staging(&self, is_limited: bool) -> Result<Self> {
        let thresholds = self.access().thresholds()?;
        let rules = self.core.services.budget.turn.lock().rules.clone();
        let bound = |resource| rules.bound(resource).filter(|_| is_limited);
        let options = Options {
            shards: Some(self.shard_count()),
            max_memory: bound(Resource::Bytes),
            max_keys: bound(Resource::Keys),
            protected: rules.protected.clone(),
            thresholds,
            clock: Some(Arc::new(Standstill(self.now_ms()))),
            seed: None,
        };
        Self::with_hasher(options, self.core.services.hasher.clone())
    }

    /// Adds every key of a [staging](Self::staging) keyspace in one step, replacing any keys of the
    /// same name.
    pub fn absorb(&self, staged: Self) -> Result<()> {
        let mut parts = self.parts_of(staged)?;
        self.access().lock_all(|access| {
            access.check_writable()?;
            if access.is_limited()? {
                let need = parts.iter().map(|part| access.room_for(part));
                access.admit(need.sum::<Result<Room>>()?)?;
            }
            access.commit_to(Room::default())?;
            parts.drain(..).try_for_each(|part| access.merge(part))
        })?;
        self.core.reclaim_expired();
        Ok(())
    }

    fn parts_of(&self, staged: Self) -> Result<Vec<Part>> {
        assert_eq!(self.core.services.hasher.hash(b""), staged.core.services.hasher.hash(b""));
        staged.access().take_parts()
    }

    /// Gives a new keyspace what was replayed into `staged`, and a journal from here on. Only then
    /// do keys expire or get evicted. A store that is over a limit and cannot evict refuses to
    /// grow.
    pub fn resume(&self, staged: Self, journal: Arc<dyn Journal>) -> Result<()> {
        let mut bounds = [None; 2];
        self.change_bounds(|old| bounds = std::mem::take(old), &[])?;
        // The keys and the journal are installed in one step. Otherwise the background worker could
        // reclaim a key without the journal seeing it.
        let mut parts = self.parts_of(staged)?;
        self.access().lock_all(|access| {
            parts.drain(..).try_for_each(|part| access.merge(part))?;
            assert!(self.core.services.journal.set(journal.clone()).is_ok(), "the keyspace is new");
            access.configure_shards(|shard| shard.is_logged = true)
        })?;
        self.core.reclaim_expired();
        // Data that fitted the limit when it was written is not evicted now for being a little
        // bigger once rebuilt. The next write that needs room evicts any excess.
        let bytes = self.access().contents()?.bytes;
        let did_fit = bounds[0].is_none_or(|it| bytes - bytes / REBUILD_SLACK_DIVISOR <= it.limit);
        let enforced: &[_] = if did_fit { &[Resource::Keys] } else { &Resource::ALL };
        self.change_bounds(|new| *new = bounds, enforced)
    }
}
