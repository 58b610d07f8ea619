//! What a store and its databases hold, and what has happened to them.

use shardis_types::Result;

use super::Access;
use crate::limit::{Resource, Room};
use crate::shard::Db;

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

impl Access<'_> {
    /// The store's counts. Shards are visited one at a time, so writers hardly wait.
    pub fn stats(&self) -> Result<Stats> {
        let (hits, misses) = self.core.shards.lookups();
        let mut stats = Stats { hits, misses, bytes: self.core.fixed_bytes(), ..Stats::default() };
        for index in 0..self.core.shards.len() {
            self.with_shard(index, |shard, _| {
                stats.hits += shard.state.counts.hits;
                stats.misses += shard.state.counts.misses;
                stats.evictions += shard.state.counts.evictions;
                stats.expirations += shard.state.counts.expirations;
                stats.keys += shard.usage(Resource::Keys);
                stats.bytes += shard.dbs.sum(Db::heap_bytes) + shard.dbs.own_bytes();
                Ok(())
            })?;
        }
        Ok(stats)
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

    /// The number of keys in the store, and the bytes that they and their values take without
    /// slack.
    pub(crate) fn contents(&self) -> Result<Room> {
        let of_shard = |index| {
            self.with_shard(index, |shard, _| {
                Ok(Room { bytes: shard.dbs.sum(Db::live_bytes), keys: shard.usage(Resource::Keys) })
            })
        };
        (0..self.core.shards.len()).map(of_shard).sum()
    }
}
