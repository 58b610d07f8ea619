//! A file is read into a keyspace apart, so that the store gets all of it or none.

use std::sync::Arc;

use crate::limit::budget::Resource;
use crate::record::entry::Stored;
use crate::shard::db::Db;
use crate::{Access, DATABASES, Error, Journal, Keyspace, ManualClock, Options, Result, Room};

/// The same data can take a little more memory once it has been rebuilt.
const REBUILD_SLACK_DIVISOR: usize = 16;

/// One shard's part of one database.
struct Part {
    shard: usize,
    index: usize,
    db: Db,
}

impl Keyspace {
    /// An empty keyspace for [`Self::absorb`], with this one's limits if `is_limited`. Its clock stands
    /// at zero, so nothing in it expires.
    pub fn staging(&self, is_limited: bool) -> Result<Self> {
        let thresholds = self.access().thresholds()?;
        let rules = self.shared.budget.turn.lock().rules.clone();
        let bound = |resource| rules.bound(resource).filter(|_| is_limited);
        let options = Options {
            shards: Some(self.shard_count()),
            max_memory: bound(Resource::Bytes),
            max_keys: bound(Resource::Keys),
            protected: rules.protected.clone(),
            thresholds,
            clock: Some(Arc::new(ManualClock::at_ms(0))),
        };
        Self::with_hasher(options, self.shared.hasher.clone())
    }

    /// Adds every key of a [staging](Self::staging) keyspace in one step, in place of any of the same name.
    pub fn absorb(&self, staged: Self) -> Result<()> {
        let mut parts = self.parts_of(staged)?;
        self.access().lock_all(|access| {
            access.check_writable()?;
            if access.is_limited()? {
                let need = parts.iter().map(|part| access.room_for(part));
                access.admit(need.sum::<Result<Room>>()?)?;
            }
            access.call.is_committed = true;
            parts.drain(..).try_for_each(|part| access.merge(part))
        })?;
        self.shared.reclaim_expired();
        Ok(())
    }

    fn parts_of(&self, staged: Self) -> Result<Vec<Part>> {
        assert_eq!(self.shared.hasher.hash(b""), staged.shared.hasher.hash(b""));
        let (mut parts, mut shard) = (Vec::new(), 0);
        staged.access().change_every_shard(|source, _| {
            for index in 0..DATABASES {
                let db = source.dbs.replace(index, None, &self.shared.hasher);
                parts.extend(db.filter(|db| !db.table().is_empty()).map(|db| Part {
                    shard,
                    index,
                    db,
                }));
            }
            shard += 1;
        })?;
        Ok(parts)
    }

    /// Gives a new keyspace what was replayed into `staged`, and a journal from here on. Only then do
    /// keys expire or get evicted. It fails if what remains is over a limit.
    pub fn resume(&self, staged: Self, journal: Arc<dyn Journal>) -> Result<()> {
        let mut bounds = [None; 2];
        self.change_bounds(|old| bounds = std::mem::take(old))?;
        // In one step, or the maintenance thread could reclaim a key unseen by the journal.
        let mut parts = self.parts_of(staged)?;
        self.access().lock_all(|access| {
            parts.drain(..).try_for_each(|part| access.merge(part))?;
            assert!(self.shared.journal.set(journal.clone()).is_ok(), "the keyspace is new");
            access.change_every_shard(|shard, _| shard.state.is_logged = true)
        })?;
        self.shared.reclaim_expired();
        self.change_bounds(|new| *new = bounds)?;
        let mut held = Room::default();
        self.access().change_every_shard(|shard, _| {
            held +=
                Room { bytes: shard.dbs.sum(Db::live_bytes), keys: shard.usage(Resource::Keys) };
        })?;
        match bounds.map(|bound| bound.map_or(usize::MAX, |it| it.limit)) {
            [limit_bytes, _] if held.bytes - held.bytes / REBUILD_SLACK_DIVISOR > limit_bytes => {
                Err(Error::OutOfMemory { limit_bytes })
            }
            [_, limit_keys] if held.keys > limit_keys => Err(Error::TooManyKeys { limit_keys }),
            _ => Ok(()),
        }
    }
}

impl Access<'_> {
    fn room_for(&self, part: &Part) -> Result<Room> {
        self.with_shard(part.shard, |shard, _| {
            let mut need = Room { bytes: part.db.charged_bytes(), keys: part.db.table().len() };
            if let Some(old) = shard.dbs.get(part.index).filter(|old| !old.table().is_empty()) {
                let keys = part.db.iter().map(|stored| stored.record().key());
                for replaced in keys.filter_map(|key| old.find(old.table().hash(key), key)) {
                    need.bytes = need.bytes.saturating_sub(replaced.memory_usage());
                    need.keys -= 1;
                }
            }
            Ok(need)
        })
    }

    /// Every shard must be held.
    fn merge(&mut self, Part { shard, index, mut db }: Part) -> Result<()> {
        let shard = self.held.as_mut().and_then(|held| held.get_mut(shard)).expect("it is held");
        if shard.dbs.get(index).is_some_and(|old| !old.table().is_empty()) {
            let put = |access: &mut Self, stored: Stored<'_>| {
                access.write(stored.record().key(), |slot| {
                    slot.put(stored.to_data(), stored.deadline())
                })
            };
            return self
                .in_db(index, |access| db.iter().try_for_each(|stored| put(access, stored)));
        }
        if shard.state.is_logged {
            for stored in db.iter() {
                self.call
                    .log(&shard.state, index, stored.record().key())
                    .value(stored.data(), stored.deadline());
            }
        }
        db.reclassify(&shard.state.rules);
        self.shared.sweep_by(db.books.due.earliest());
        shard
            .state
            .observers
            .notify_all(index, &mut self.call, |key| db.table().get(key).is_some());
        let old = shard.dbs.replace(index, Some(db), &self.shared.hasher);
        old.into_iter().for_each(|old| self.call.retire(old));
        Ok(())
    }
}
