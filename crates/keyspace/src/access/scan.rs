//! Reading all of a database, or a random key of it.

use rand::RngExt;
use shardis_types::{Result, Value};

use super::Access;
use crate::lock::{ShardSet, View};
use crate::record::Entry;
use crate::shard::{Db, Shard};

/// How many random draws may find expired keys before `random_key` falls back to a linear search.
const MAX_DRAWS: usize = 100;

pub(super) struct Parts<'a> {
    shards: View<'a, Shard>,
    db: usize,
}

impl<'a> Parts<'a> {
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = &'a Db> {
        self.shards.iter().filter_map(|shard| shard.dbs.get(self.db))
    }
}

impl Access<'_> {
    /// Lends every shard's part of the database, as they all are at one instant.
    #[inline]
    pub(super) fn with_parts<R>(&self, read: impl FnOnce(Parts<'_>) -> Result<R>) -> Result<R> {
        let all = ShardSet::first(self.core.shards.len());
        self.with_shards(&all, |shards, _| read(Parts { shards, db: self.db }))
    }

    /// Visits every key of the database, as they all are at one instant.
    pub fn for_each(&self, visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        self.with_parts(|parts| {
            let live = parts.iter().flat_map(|db| db.iter()).filter(|it| it.is_live(&self.now));
            live.map(|stored| Entry::new(stored, &self.now)).try_for_each(visit)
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
        let (mut index, mut position) = ((cursor >> 32) as usize, cursor as u32);
        let mut seen = 0;
        while index < self.core.shards.len() {
            if seen >= count.max(1) {
                return Ok((index as u64) << 32 | u64::from(position));
            }
            position = self.with_shard(index, |shard, _| {
                let Some(db) = shard.dbs.get(self.db) else { return Ok(0) };
                let (mut position, mut result) = (position, Ok(()));
                loop {
                    position = db.scan(position, |stored| {
                        seen += 1;
                        if result.is_ok() && stored.is_live(&self.now) {
                            result = visit(Entry::new(stored, &self.now));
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
                let mut rank = shardis_host::rng().random_range(0..total);
                let db = parts.iter().find(|db| match rank.checked_sub(db.table().len()) {
                    Some(rest) => {
                        rank = rest;
                        false
                    }
                    None => true,
                })?;
                db.random(&mut shardis_host::rng())
            };
            let drawn = (0..MAX_DRAWS.min(total)).filter_map(draw);
            let mut candidates = drawn.chain(parts.iter().flat_map(|db| db.iter()));
            Ok(candidates.find(|it| it.is_live(&self.now)).map(|it| it.key().into()))
        })
    }
}
