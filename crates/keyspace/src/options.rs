//! How a keyspace is set up.

use std::fmt;
use std::sync::Arc;

use crate::{Clock, Error, MAX_SHARDS, MIN_MEMORY_LIMIT, Result};

const DEFAULT_SHARDS: usize = 64;
/// Smaller shards would blur the eviction policy, and leave too much of each in partly used pages.
const MIN_SHARD_KEYS: usize = 128;
const MIN_SHARD_BYTES: usize = 32 << 10;

/// Which keys may be evicted to stay within a limit. Protected keys never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eviction {
    /// None: at the limit, a write that needs more room fails.
    Never,
    /// Those that have a deadline.
    WithTtl,
    /// Any.
    AllKeys,
}

/// A limit on the whole store, and how it is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The most bytes, or keys.
    pub limit: usize,
    /// Which keys may go.
    pub eviction: Eviction,
}

impl Bound {
    pub(crate) fn check(max_memory: Option<Self>, max_keys: Option<Self>) -> Result<()> {
        let is_below = |bound: Option<Self>, least| bound.is_some_and(|bound| bound.limit < least);
        if is_below(max_memory, MIN_MEMORY_LIMIT) || is_below(max_keys, 1) {
            return Err(Error::LimitTooLow);
        }
        Ok(())
    }
}

/// The sizes at which collections leave their packed forms. The defaults are Redis's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thresholds {
    /// For hashes.
    pub hash: shardis_hash::Limits,
    /// For sets.
    pub set: shardis_set::Limits,
    /// For sorted sets.
    pub zset: shardis_zset::Limits,
    /// For lists, where it decides only the encoding's name.
    pub list: shardis_list::Limits,
}

/// What [`Keyspace::new`](crate::Keyspace::new) takes.
#[derive(Clone, Default)]
pub struct Options {
    /// How many shards. The default is 64, or fewer under a small limit.
    pub shards: Option<usize>,
    /// A limit on the bytes held.
    pub max_memory: Option<Bound>,
    /// A limit on the number of keys, over all databases.
    pub max_keys: Option<Bound>,
    /// Keys with these prefixes are never evicted. Nor are those that start with `shardis:`.
    pub protected: Vec<Vec<u8>>,
    /// When collections change their encoding.
    pub thresholds: Thresholds,
    /// A clock to use in place of the system's.
    pub clock: Option<Arc<dyn Clock>>,
}

impl Options {
    pub(crate) fn shard_count(&self) -> Result<usize> {
        let most = |bound: Option<Bound>, least: usize| {
            bound.map_or(DEFAULT_SHARDS, |bound| (bound.limit / least).clamp(1, DEFAULT_SHARDS))
        };
        let fitting =
            most(self.max_memory, MIN_SHARD_BYTES).min(most(self.max_keys, MIN_SHARD_KEYS));
        match self.shards.unwrap_or(1 << fitting.ilog2()) {
            shards @ 1..=MAX_SHARDS => Ok(shards),
            shards => Err(Error::InvalidShardCount { shards }),
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("shards", &self.shards)
            .field("max_memory", &self.max_memory)
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}
