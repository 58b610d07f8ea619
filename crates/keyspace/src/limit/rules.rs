//! The limits in force, and which keys each may evict.

use shardis_heap::Strictness;
use shardis_types::{Error, MIN_MEMORY_LIMIT, Result};

use super::room::Resource;
use crate::eviction::{Class, Tier};

const ALWAYS_PROTECTED: &[u8] = b"shardis:";

/// Which keys may be evicted to stay within a limit. Protected keys never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Eviction {
    /// None: at the limit, a write that needs more room fails.
    Never,
    /// Keys that have a deadline.
    WithTtl,
    /// Any key.
    AllKeys,
}

/// A limit on the whole store, and how it is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The most bytes, or keys.
    pub limit: usize,
    /// Which keys may be evicted.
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

/// A [`Bound`] as shards apply it.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    pub resource: Resource,
    pub bound: Bound,
    /// What the shards may lease in all for growth.
    pub total: usize,
    /// What the shards may lease beyond `total` for [upkeep](super::Claim::Upkeep). The same amount
    /// again is left free under the limit, because a big collection may allocate a whole page to
    /// add one element.
    pub reserve: usize,
    /// How much a shard leases or evicts beyond its need, so that most writes have to do neither.
    pub quantum: usize,
    /// The size of the largest write that may go ahead first and evict afterwards.
    pub small: usize,
    /// The tiers whose keys this quota may evict.
    pub tiers: &'static [Tier],
}

impl Quota {
    #[inline]
    pub fn evicts(&self) -> bool {
        self.bound.eviction != Eviction::Never
    }

    pub fn may_evict(&self, class: Class) -> bool {
        self.tiers.iter().any(|&tier| class == Class::Evictable(tier))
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

/// The limits in force. Each shard holds an `Arc` of the rules that it was last given.
pub(crate) struct Rules {
    quotas: [Option<Quota>; 2],
    /// The classes of keys that are not protected: without a deadline, and with one.
    classes: [Class; 2],
    pub protected: Vec<Vec<u8>>,
    _strictness: Option<Strictness>,
}

impl Rules {
    /// `fixed_bytes` is the memory of the store when it is empty.
    pub fn new(
        [max_memory, max_keys]: [Option<Bound>; 2],
        protected: Vec<Vec<u8>>,
        shards: usize,
        fixed_bytes: usize,
    ) -> Self {
        let uses = |mode| [max_memory, max_keys].iter().flatten().any(|it| it.eviction == mode);
        let classes = match (uses(Eviction::AllKeys), uses(Eviction::WithTtl)) {
            (true, true) => [Class::Evictable(Tier::Lasting), Class::Evictable(Tier::General)],
            (true, false) => [Class::Evictable(Tier::General); 2],
            (false, true) => [Class::Exempt, Class::Evictable(Tier::General)],
            (false, false) => [Class::Exempt; 2],
        };
        // Keys are leased one at a time, so that their limit is exact.
        let exact = |resource, bound: Bound| {
            let tiers: &[Tier] = match bound.eviction {
                Eviction::Never => &[],
                Eviction::AllKeys if uses(Eviction::WithTtl) => &[Tier::General, Tier::Lasting],
                Eviction::AllKeys | Eviction::WithTtl => &[Tier::General],
            };
            Quota { resource, bound, total: bound.limit, reserve: 0, quantum: 0, small: 1, tiers }
        };
        let bytes = max_memory.map(|bound| {
            let reserve = (bound.limit / 128).min(1 << 20);
            Quota {
                total: bound.limit.saturating_sub(2 * reserve + fixed_bytes),
                reserve,
                quantum: (bound.limit / shards / 64).min(16 << 10),
                small: bound.limit / shards / 16,
                ..exact(Resource::Bytes, bound)
            }
        });
        let keys = max_keys.map(|bound| exact(Resource::Keys, bound));
        Self {
            quotas: [keys, bytes],
            classes,
            protected,
            _strictness: max_memory.map(|_| Strictness::require()),
        }
    }

    #[inline(always)]
    pub fn quota(&self, resource: Resource) -> Option<&Quota> {
        self.quotas[resource as usize].as_ref()
    }

    #[inline(always)]
    pub fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.quotas.iter().flatten()
    }

    pub fn bound(&self, resource: Resource) -> Option<Bound> {
        self.quota(resource).map(|quota| quota.bound)
    }

    #[inline(always)]
    pub fn class_of(&self, key: &[u8], has_deadline: bool) -> Class {
        let class = self.classes[usize::from(has_deadline)];
        if class == Class::Exempt
            || key.starts_with(ALWAYS_PROTECTED)
            || self.protected.iter().any(|prefix| key.starts_with(prefix))
        {
            return Class::Exempt;
        }
        class
    }

    /// Whether both sets of rules give every key the same class. The protected prefixes never
    /// change, so they are not compared.
    pub fn classifies_as(&self, other: &Self) -> bool {
        self.classes == other.classes
    }
}
