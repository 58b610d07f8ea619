//! What concerns a whole database or the whole store: scans, counts, flushes and swaps.

use crate::handle::keyspace::check_db;
use crate::limit::budget::Resource;
use crate::lock::{ShardSet, View};
use crate::shard::call::Call;
use crate::shard::db::Db;
use crate::shard::state::Shard;
use crate::{Access, Arg, DATABASES, Entry, Result, Thresholds, Value};

/// Before giving up on random draws that keep finding expired keys.
const MAX_DRAWS: usize = 100;

/// Counts for a whole store, over all its databases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Reads that found their key.
    pub hits: u64,
    /// Reads that did not.
    pub misses: u64,
    /// Keys removed to stay within a limit.
    pub evictions: u64,
    /// Keys reclaimed after their deadline.
    pub expirations: u64,
    /// Keys held, with any that have expired and are about to be reclaimed.
    pub keys: usize,
    /// Bytes held: records, index, slack and the eviction policy's state.
    pub bytes: usize,
}

/// Counts for one database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DbStats {
    /// Keys held, with any that have expired and are about to be reclaimed.
    pub keys: usize,
    /// How many of them have a deadline.
    pub with_deadline: usize,
}

struct Parts<'a> {
    shards: View<'a, Shard>,
    db: usize,
}

impl<'a> Parts<'a> {
    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = &'a Db> {
        self.shards.iter().filter_map(|shard| shard.dbs.get(self.db))
    }
}

impl Access<'_> {
    /// The store's counts. Shards are visited one at a time, so writers hardly wait.
    pub fn stats(&self) -> Result<Stats> {
        let (hits, misses) = self.shared.shards.lookups();
        let mut stats =
            Stats { hits, misses, bytes: self.shared.fixed_bytes(), ..Stats::default() };
        for index in 0..self.shared.shards.len() {
            self.with_shard(index, |shard, _| {
                stats.hits += shard.state.hits;
                stats.misses += shard.state.misses;
                stats.evictions += shard.state.evictions;
                stats.expirations += shard.state.expirations;
                stats.keys += shard.usage(Resource::Keys);
                stats.bytes += shard.dbs.sum(Db::heap_bytes) + shard.dbs.own_bytes();
                Ok(())
            })?;
        }
        Ok(stats)
    }

    /// Lends every shard's part of the database, as they all are at one instant.
    #[inline]
    fn with_parts<R>(&self, read: impl FnOnce(Parts<'_>) -> Result<R>) -> Result<R> {
        let all = ShardSet::first(self.shared.shards.len());
        self.with_shards(&all, |shards, _| read(Parts { shards, db: self.db }))
    }

    /// The database's counts.
    #[inline]
    pub fn db_stats(&self) -> Result<DbStats> {
        self.with_parts(|parts| {
            Ok(parts.iter().fold(DbStats::default(), |sum, db| DbStats {
                keys: sum.keys + db.table().len(),
                with_deadline: sum.with_deadline + db.books.with_deadline,
            }))
        })
    }

    /// Visits every key of the database, as they all are at one instant.
    pub fn for_each(&self, visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        self.with_parts(|parts| {
            let live = parts.iter().flat_map(|db| db.iter()).filter(|it| it.is_live(&self.now));
            live.map(|stored| stored.at(&self.now)).try_for_each(visit)
        })
    }

    /// Visits about `count` keys, and returns the cursor to go on from. A scan starts and ends at
    /// cursor 0, and visits each key that is present throughout exactly once.
    pub fn scan(
        &self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Entry<'_>) -> Result<()>,
    ) -> Result<u64> {
        let (mut index, mut position, mut seen) = ((cursor >> 32) as usize, cursor as u32, 0);
        while index < self.shared.shards.len() {
            if seen >= count.max(1) {
                return Ok((index as u64) << 32 | u64::from(position));
            }
            position = self.with_shard(index, |shard, _| {
                let Some(db) = shard.dbs.get(self.db) else { return Ok(0) };
                let (mut position, mut result) = (position, Ok(()));
                loop {
                    position = db.table().scan(position, |handle, _| {
                        let stored = db.stored(handle);
                        seen += 1;
                        if result.is_ok() && stored.is_live(&self.now) {
                            result = visit(stored.at(&self.now));
                        }
                    });
                    if position == 0 || seen >= count || result.is_err() {
                        return result.map(|()| position);
                    }
                }
            })?;
            index += usize::from(position == 0);
        }
        Ok(0)
    }

    /// A key of the database, chosen uniformly.
    pub fn random_key(&self) -> Result<Option<Value>> {
        self.with_parts(|parts| {
            let total: usize = parts.iter().map(|db| db.table().len()).sum();
            let draw = |_| {
                let mut rank = rand::random_range(0..total);
                let db = parts.iter().find(|db| match rank.checked_sub(db.table().len()) {
                    Some(rest) => {
                        rank = rest;
                        false
                    }
                    None => true,
                })?;
                Some(db.stored(db.table().random(&mut rand::rng())?.0))
            };
            let drawn = (0..MAX_DRAWS.min(total)).filter_map(draw);
            let mut candidates = drawn.chain(parts.iter().flat_map(|db| db.iter()));
            Ok(candidates.find(|it| it.is_live(&self.now)).map(|it| it.record().key().into()))
        })
    }

    /// Removes every key of the database.
    pub fn flush_db(&mut self) -> Result<()> {
        self.flush("FLUSHDB", self.db..self.db + 1)
    }

    /// Removes every key of every database.
    pub fn flush_all(&mut self) -> Result<()> {
        self.flush("FLUSHALL", 0..DATABASES)
    }

    fn flush(&mut self, name: &str, dbs: std::ops::Range<usize>) -> Result<()> {
        let hasher = &self.shared.hasher;
        self.change_all_data(name, &[], |shard, call| {
            for index in dbs.clone() {
                let Some(old) = shard.dbs.replace(index, None, hasher) else { continue };
                shard.state.observers.notify_all(index, call, |key| old.table().get(key).is_some());
                call.retire(old);
            }
        })
    }

    /// Exchanges the contents of two databases.
    pub fn swap_dbs(&mut self, first: usize, second: usize) -> Result<()> {
        let (pair, hasher) = ([check_db(first)?, check_db(second)?], &self.shared.hasher);
        if first == second {
            return Ok(());
        }
        self.change_all_data("SWAPDB", &pair.map(|db| Arg::Int(db as i64)), |shard, call| {
            let taken = shard.dbs.replace(first, None, hasher);
            let taken = shard.dbs.replace(second, taken, hasher);
            shard.dbs.replace(first, taken, hasher);
            let is_in_either = |key: &[u8]| {
                pair.iter()
                    .any(|&db| shard.dbs.get(db).is_some_and(|db| db.table().get(key).is_some()))
            };
            pair.iter().for_each(|&db| shard.state.observers.notify_all(db, call, is_in_either));
        })
    }

    /// Changes the sizes at which collections change their encoding. Each collection follows the
    /// new ones from its next write.
    pub fn change_thresholds(&mut self, change: impl FnOnce(&mut Thresholds)) -> Result<()> {
        let (mut change, mut changed) = (Some(change), Thresholds::default());
        self.change_every_shard(|shard, _| {
            if let Some(change) = change.take() {
                changed = shard.state.thresholds;
                change(&mut changed);
            }
            shard.state.thresholds = changed;
        })
    }

    /// Makes a change that the log knows as the command `name`.
    fn change_all_data(
        &mut self,
        name: &str,
        args: &[Arg<'_>],
        mut change: impl FnMut(&mut Shard, &mut Call),
    ) -> Result<()> {
        self.lock_all(|access| {
            access.check_writable()?;
            if access.shared.journal.get().is_some() {
                access.call.later().effects.command(access.db, name, args);
            }
            access.change_every_shard(&mut change)
        })
    }

    pub(crate) fn change_every_shard(
        &mut self,
        mut change: impl FnMut(&mut Shard, &mut Call),
    ) -> Result<()> {
        self.lock_all(|access| {
            access.call.is_committed = true;
            let held = access.held.as_mut().expect("all shards are held");
            held.for_each(|shard| change(shard, &mut access.call));
            Ok(())
        })
    }
}
