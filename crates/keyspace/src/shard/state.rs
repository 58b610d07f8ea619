//! A shard: a part of each database, and what they share.

use std::sync::Arc;

use shardis_table::{KeyHash, KeyHasher};

use super::db::Db;
use super::dbs::Dbs;
use super::defragment::Defragmenter;
use crate::eviction::Class;
use crate::limit::{Lease, Quota, Resource, Room, Rules};
use crate::notify::Observers;
use crate::record::Thresholds;

/// The field order puts the lock in the same cache line as what writers change, and away from what
/// lookups read.
#[repr(C)]
pub(crate) struct Shard {
    pub dbs: Dbs,
    pub state: ShardState,
}

/// What a shard's databases share.
#[repr(C)]
pub(crate) struct ShardState {
    pub observers: Observers,
    /// Whether the keyspace has a journal.
    pub is_logged: bool,
    /// Whether a snapshot may still need some of the shard's records.
    pub is_cut: bool,
    /// Whether any of Redis's keyspace notifications is on.
    pub is_notifying: bool,
    /// Whether `rules` has a limit.
    pub is_limited: bool,
    /// Whether the shard must be settled before unlocking, even if its leases fit what it holds.
    pub needs_review: bool,
    pub defragmenter: Defragmenter,
    pub rules: Arc<Rules>,
    /// By resource.
    pub leases: [Lease; 2],
    pub counts: Counts,
    pub thresholds: Arc<Thresholds>,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub evictions: u64,
    pub expirations: u64,
    /// The hits and misses of commands that read under the write lock. Other reads are counted in
    /// their thread's seat.
    pub hits: u64,
    pub misses: u64,
}

impl Shard {
    /// `rules` must have no limit. Limits are applied afterwards, by [`Self::set_rules`].
    pub fn new(hasher: KeyHasher, rules: Arc<Rules>, thresholds: Arc<Thresholds>) -> Self {
        let state = ShardState {
            observers: Observers::default(),
            is_logged: false,
            is_cut: false,
            is_notifying: false,
            is_limited: false,
            needs_review: false,
            defragmenter: Defragmenter::default(),
            rules,
            leases: Default::default(),
            counts: Counts::default(),
            thresholds,
        };
        Self { dbs: Dbs::new(hasher), state }
    }

    #[inline(always)]
    pub fn usage(&self, resource: Resource) -> usize {
        match resource {
            Resource::Keys => self.dbs.sum(|db| db.table().len()),
            Resource::Bytes => self.dbs.sum(Db::charged_bytes) + self.dbs.own_bytes(),
        }
    }

    /// The keys that `quota` may evict here, and their bytes.
    #[inline(always)]
    pub fn evictable(&self, quota: &Quota) -> Room {
        quota.tiers.iter().map(|&tier| self.dbs.sum(|db| db.evictable(tier))).sum()
    }

    /// What `quota` could free by evicting `key` from every database that has it.
    pub fn evictable_in_key(&self, quota: &Quota, hash: KeyHash, key: &[u8]) -> usize {
        self.dbs.sum(|db| match db.find(hash, key) {
            Some((at, stored)) if quota.may_evict(Class::of_queue(db.table().queue_of(at))) => {
                Room { bytes: stored.memory_usage(), keys: 1 }[quota.resource]
            }
            _ => 0,
        })
    }

    /// An upper bound on the shard's use of the quota's resource, if the quota evicted every key
    /// that it may.
    pub fn usage_without_evictable(&self, quota: &Quota) -> usize {
        match quota.resource {
            Resource::Keys => self.usage(Resource::Keys) - self.evictable(quota).keys,
            Resource::Bytes => {
                self.dbs.sum(|db| db.bytes_without(quota.tiers)) + self.dbs.own_bytes()
            }
        }
    }

    /// A time no later than the shard's earliest deadline.
    pub fn next_due(&self) -> u64 {
        self.dbs.iter().map(|(_, db)| db.books.deadlines.earliest()).fold(u64::MAX, u64::min)
    }
}
