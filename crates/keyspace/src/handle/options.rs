//! How a keyspace is set up.

use std::fmt;
use std::sync::Arc;

use shardis_types::{Error, MAX_SHARDS, Result};

use crate::expiry::Clock;
use crate::limit::Bound;
use crate::record::Thresholds;

const DEFAULT_SHARDS: usize = 64;
/// Smaller shards would blur the eviction policy, and leave too much of each in partly used pages.
const MIN_SHARD_KEYS: usize = 128;
const MIN_SHARD_BYTES: usize = 512 << 10;
/// Very few shards would make threads contend. So a small store still gets up to this many, as long
/// as each has an eighth of `MIN_SHARD_BYTES`.
const FEW_SHARDS: usize = 8;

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
    /// A hash seed, which makes hashing, and so eviction, repeat from run to run. Whoever knows the
    /// seed can choose keys that collide.
    pub seed: Option<u64>,
}

impl Options {
    pub(crate) fn shard_count(&self) -> Result<usize> {
        let most = |bound: Option<Bound>, least: usize| {
            bound.map_or(DEFAULT_SHARDS, |bound| (bound.limit / least).clamp(1, DEFAULT_SHARDS))
        };
        let few = most(self.max_memory, MIN_SHARD_BYTES / 8).min(FEW_SHARDS);
        let by_memory = most(self.max_memory, MIN_SHARD_BYTES).max(few);
        let fitting = by_memory.min(most(self.max_keys, MIN_SHARD_KEYS));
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
