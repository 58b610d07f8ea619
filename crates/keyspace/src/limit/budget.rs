//! The shared counters that shards lease their room from.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::room::{Resource, Room};
use super::rules::{Quota, Rules};

pub(crate) struct Budget {
    /// What shards have leased and calls have reserved, by resource.
    taken: [CachePadded<AtomicUsize>; 2],
    /// About how much each quota may evict, in keys and in bytes: the sum of what the shards last
    /// reported.
    evictable: CachePadded<[[AtomicUsize; 2]; 2]>,
    shards: usize,
    /// Held while making room across shards or changing the limits. It is locked before any shard.
    pub turn: Mutex<Turn>,
}

pub(crate) struct Turn {
    pub rules: Arc<Rules>,
    /// The shard that was last asked for room.
    pub last_shard: usize,
}

impl Budget {
    pub fn new(rules: Arc<Rules>, shards: usize) -> Self {
        let turn = Mutex::new(Turn { rules, last_shard: 0 });
        Self { taken: Default::default(), evictable: Default::default(), shards, turn }
    }

    /// Takes `amount` if the total taken then stays within `most`. A refusal writes nothing, so the
    /// shards of a full cache do not contend for the counter's cache line.
    #[inline]
    pub fn try_take(&self, resource: Resource, amount: usize, most: usize) -> bool {
        let within = |taken: usize| taken.checked_add(amount).filter(|&sum| sum <= most);
        self.taken[resource as usize].try_update(Relaxed, Relaxed, within).is_ok()
    }

    pub fn force(&self, resource: Resource, amount: usize) {
        self.taken[resource as usize].fetch_add(amount, Relaxed);
    }

    #[inline]
    pub fn give_back(&self, resource: Resource, amount: usize) {
        if amount > 0 {
            self.taken[resource as usize].fetch_sub(amount, Relaxed);
        }
    }

    #[inline]
    pub fn give_back_all(&self, room: Room) {
        self.give_back(Resource::Bytes, room.bytes);
        self.give_back(Resource::Keys, room.keys);
    }

    #[inline]
    fn taken(&self, quota: &Quota) -> usize {
        self.taken[quota.resource as usize].load(Relaxed)
    }

    #[inline]
    pub fn available(&self, quota: &Quota) -> usize {
        quota.total.saturating_sub(self.taken(quota))
    }

    #[inline]
    pub fn excess(&self, quota: &Quota) -> usize {
        self.taken(quota).saturating_sub(quota.total)
    }

    /// About how much of `measure` a quota may evict in the whole store.
    #[inline]
    pub fn evictable(&self, quota: &Quota, measure: Resource) -> usize {
        self.evictable[quota.resource as usize][measure as usize].load(Relaxed)
    }

    /// Whether a shard with `keys` evictable keys has at least `eighths`/8 of the average per
    /// shard.
    #[inline]
    pub fn has_share(&self, quota: &Quota, keys: usize, eighths: usize) -> bool {
        keys * self.shards * 8 >= self.evictable(quota, Resource::Keys) * eighths
    }

    /// Updates a shard's report, from `old` to `new`, of what the quota on `resource` may evict
    /// there.
    pub fn report_evictable(&self, resource: Resource, old: Room, new: Room) {
        for measure in Resource::ALL {
            let change = new[measure].wrapping_sub(old[measure]);
            self.evictable[resource as usize][measure as usize].fetch_add(change, Relaxed);
        }
    }
}
