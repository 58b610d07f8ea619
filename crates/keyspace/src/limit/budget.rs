//! The store's limits, and the shared counters that shards lease their room from.

use std::ops::{Add, AddAssign};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use crate::record::entry::{DEADLINE_BYTES, INDEX_BYTES};
use crate::{Bound, Error, Eviction};

/// The most that pages mapped ahead of use and a segment being split can add to what shards count.
const MAX_HEADROOM_BYTES: usize = 2560 << 10;
/// A smaller store never fills enough pages for the pool to map a huge one ahead.
const HUGE_PAGES_FROM_BYTES: usize = 50 << 20;
const ALWAYS_PROTECTED: &[u8] = b"shardis:";

/// What a write may add to a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    /// Bytes.
    pub bytes: usize,
    /// Keys.
    pub keys: usize,
}

impl Room {
    /// For a value that grows by `bytes`.
    #[inline]
    pub fn bytes(bytes: usize) -> Self {
        Self { bytes, keys: 0 }
    }

    /// For a new key with a value of `bytes`.
    #[inline]
    pub fn new_key(key: &[u8], bytes: usize) -> Self {
        const OVERHEAD: usize = 4 + DEADLINE_BYTES + INDEX_BYTES;
        Self { bytes: bytes.saturating_add(key.len() + OVERHEAD), keys: 1 }
    }

    #[inline(always)]
    pub(crate) fn of(&mut self, resource: Resource) -> &mut usize {
        match resource {
            Resource::Bytes => &mut self.bytes,
            Resource::Keys => &mut self.keys,
        }
    }
}

impl Add for Room {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), keys: self.keys + other.keys }
    }
}

impl std::iter::Sum for Room {
    fn sum<I: Iterator<Item = Self>>(rooms: I) -> Self {
        rooms.fold(Self::default(), Add::add)
    }
}

impl AddAssign for Room {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Keys,
    Bytes,
}

/// A [`Bound`] as shards apply it.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    pub resource: Resource,
    pub bound: Bound,
    /// What the shards may lease in all.
    pub total: usize,
    /// What a shard leases beyond its need, so that few writes touch the shared counter.
    pub quantum: usize,
    /// The most that a write may add first and make room for afterwards.
    pub small: usize,
}

impl Quota {
    #[inline]
    pub fn evicts(&self) -> bool {
        self.bound.eviction != Eviction::Never
    }

    pub fn exhausted(&self) -> Error {
        match self.resource {
            Resource::Bytes => Error::OutOfMemory { limit_bytes: self.bound.limit },
            Resource::Keys => Error::TooManyKeys { limit_keys: self.bound.limit },
        }
    }

    /// Refuses an amount that would not fit even in an empty store.
    #[inline]
    pub fn check_fits(&self, amount: usize) -> Result<(), Error> {
        match self.resource {
            _ if amount <= self.total => Ok(()),
            Resource::Keys => Err(self.exhausted()),
            Resource::Bytes => {
                Err(Error::LargerThanLimit { bytes: amount, limit_bytes: self.bound.limit })
            }
        }
    }
}

/// The limits in force. Each shard shares the copy that it was last given.
pub(crate) struct Rules {
    pub quotas: Vec<Quota>,
    /// The widest choice of keys that any limit may evict.
    pub eviction: Eviction,
    pub protected: Vec<Vec<u8>>,
}

impl Rules {
    pub fn new(
        [max_memory, max_keys]: [Option<Bound>; 2],
        protected: Vec<Vec<u8>>,
        shards: usize,
        fixed_bytes: usize,
    ) -> Self {
        // Keys are leased one at a time, so that their limit is exact.
        let keys = max_keys.map(|bound| Quota {
            resource: Resource::Keys,
            bound,
            total: bound.limit,
            quantum: 0,
            small: 1,
        });
        let bytes = max_memory.map(|bound| {
            let is_huge = bound.limit > HUGE_PAGES_FROM_BYTES;
            let headroom = (bound.limit / if is_huge { 16 } else { 64 }).min(MAX_HEADROOM_BYTES);
            Quota {
                resource: Resource::Bytes,
                bound,
                total: bound.limit.saturating_sub(headroom + fixed_bytes),
                quantum: (bound.limit / shards / 128).min(64 << 10),
                small: bound.limit / shards / 16,
            }
        });
        let quotas: Vec<_> = keys.into_iter().chain(bytes).collect();
        let eviction = quotas.iter().map(|quota| quota.bound.eviction).max();
        Self { quotas, eviction: eviction.unwrap_or(Eviction::Never), protected }
    }

    pub fn bound(&self, resource: Resource) -> Option<Bound> {
        self.quotas.iter().find(|quota| quota.resource == resource).map(|quota| quota.bound)
    }

    #[inline(always)]
    pub fn may_evict(&self, key: &[u8], has_deadline: bool) -> bool {
        let widest_needed = if has_deadline { Eviction::WithTtl } else { Eviction::AllKeys };
        self.eviction >= widest_needed
            && !key.starts_with(ALWAYS_PROTECTED)
            && !self.protected.iter().any(|prefix| key.starts_with(prefix))
    }
}

pub(crate) struct Budget {
    /// What shards have leased and calls have reserved, by resource.
    taken: [CachePadded<AtomicUsize>; 2],
    /// About how many keys may be evicted: the sum of what the shards last reported.
    pub evictable: CachePadded<AtomicUsize>,
    /// Taken before any shard lock, by whoever makes room across shards or changes the limits.
    pub turn: Mutex<Turn>,
}

pub(crate) struct Turn {
    pub rules: Arc<Rules>,
    pub next_shard: usize,
}

impl Budget {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            taken: Default::default(),
            evictable: Default::default(),
            turn: Mutex::new(Turn { rules, next_shard: 0 }),
        }
    }

    /// Takes `amount` if the limit allows it. A refusal writes nothing, so a full cache shares no line.
    #[inline]
    pub fn try_take(&self, quota: &Quota, amount: usize) -> bool {
        let within = |taken: usize| taken.checked_add(amount).filter(|&sum| sum <= quota.total);
        self.taken[quota.resource as usize].try_update(Relaxed, Relaxed, within).is_ok()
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

    pub fn excess(&self, quota: &Quota) -> usize {
        self.taken[quota.resource as usize].load(Relaxed).saturating_sub(quota.total)
    }
}
