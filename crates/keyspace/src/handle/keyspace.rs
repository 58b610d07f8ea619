//! The keyspace's handle, and what its clones share.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use shardis_table::{KeyHash, KeyHasher};

use crate::expiry::clock::Now;
use crate::handle::maintenance::{Maintenance, Stopper};
use crate::limit::budget::{Budget, Resource, Rules};
use crate::lock::Locks;
use crate::lock::caller::Caller;
use crate::notify::events::Feed;
use crate::shard::call::Call;
use crate::shard::db::Db;
use crate::shard::state::Shard;
use crate::{Access, Bound, Clock, DATABASES, Error, Journal, Options, Result, Room};

/// A handle on one database of a keyspace. Clones share the keyspace.
#[derive(Clone)]
pub struct Keyspace {
    pub(crate) shared: Arc<Shared>,
    pub(crate) db: usize,
    _stopper: Arc<Stopper>,
}

pub(crate) struct Shared {
    pub shards: Locks<Shard>,
    /// Cloned for each key, since making one looks up the processor's features.
    crc: crc32fast::Hasher,
    pub hasher: KeyHasher,
    pub clock: Option<Arc<dyn Clock>>,
    pub budget: Budget,
    pub maintenance: Maintenance,
    pub journal: OnceLock<Arc<dyn Journal>>,
    pub feed: OnceLock<Arc<Feed>>,
    pub snapshot_turn: Mutex<()>,
}

/// Where a key lives.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub shard: u32,
    pub hash: KeyHash,
}

impl Shared {
    #[inline(always)]
    pub fn shard_of(&self, key: &[u8]) -> usize {
        let mut crc = self.crc.clone();
        crc.update(key);
        let (crc, shards) = (crc.finalize(), self.shards.len() as u32);
        (if shards & (shards - 1) == 0 { crc & (shards - 1) } else { crc % shards }) as usize
    }

    #[inline(always)]
    pub fn route(&self, key: &[u8]) -> Route {
        Route { shard: self.shard_of(key) as u32, hash: self.hasher.hash(key) }
    }

    /// The memory of an empty keyspace.
    pub fn fixed_bytes(&self) -> usize {
        size_of::<Self>() + self.shards.heap_bytes()
    }
}

impl Keyspace {
    /// An empty keyspace, and a handle on its database 0.
    pub fn new(options: Options) -> Result<Self> {
        Self::with_hasher(options, KeyHasher::new())
    }

    pub(crate) fn with_hasher(options: Options, hasher: KeyHasher) -> Result<Self> {
        let shards = options.shard_count()?;
        let Options { max_memory, max_keys, protected, thresholds, clock, .. } = options;
        let rules = Arc::new(Rules::new([None; 2], protected, shards, 0));
        let shard = |_| Shard::new(hasher.clone(), rules.clone(), thresholds);
        let shared = Arc::new_cyclic(|this: &Weak<Shared>| Shared {
            shards: Locks::new((0..shards).map(shard)),
            crc: crc32fast::Hasher::new(),
            hasher: hasher.clone(),
            clock,
            budget: Budget::new(rules.clone()),
            maintenance: Maintenance::new(this.clone()),
            journal: OnceLock::new(),
            feed: OnceLock::new(),
            snapshot_turn: Mutex::new(()),
        });
        if let Some(clock) = &shared.clock {
            let weak = Arc::downgrade(&shared);
            clock.attach(Box::new(move || weak.upgrade().map(|it| it.follow_clock()).is_some()));
        }
        let keyspace = Self { _stopper: Stopper(shared.clone()).into(), shared, db: 0 };
        if max_memory.is_some() || max_keys.is_some() {
            keyspace.change_bounds(|bounds| *bounds = [max_memory, max_keys])?;
        }
        Ok(keyspace)
    }

    /// A handle on another database of the same keyspace.
    pub fn db(&self, index: usize) -> Result<Self> {
        Ok(Self { db: check_db(index)?, ..self.clone() })
    }

    /// Which database this handle is on.
    #[inline]
    pub fn db_index(&self) -> usize {
        self.db
    }

    /// The way in for one command.
    #[inline(always)]
    pub fn access(&self) -> Access<'_> {
        Access::new(&self.shared, self.db)
    }

    /// Fails in a closure that runs under a lock, where waiting for another thread could deadlock.
    pub fn check_unlocked(&self) -> Result<()> {
        Caller::enter().map(drop)
    }

    /// Waits until the log is safe up to a position that [`Access::uncommitted`] gave.
    pub fn commit(&self, position: u64) -> Result<()> {
        self.shared.commit(position)
    }

    /// How many shards there are.
    pub fn shard_count(&self) -> usize {
        self.shared.shards.len()
    }

    /// The shard that holds `key`: its CRC-32 modulo the number of shards.
    pub fn shard_of(&self, key: &[u8]) -> usize {
        self.shared.shard_of(key)
    }

    /// The time by the keyspace's clock, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        Now::new(&self.shared.clock).ms()
    }

    /// Sets or lifts the limit on bytes, and evicts down to it before returning.
    pub fn set_max_memory(&self, bound: Option<Bound>) -> Result<()> {
        self.change_bounds(|[max_memory, _]| *max_memory = bound)
    }

    /// Sets or lifts the limit on keys, and evicts down to it before returning.
    pub fn set_max_keys(&self, bound: Option<Bound>) -> Result<()> {
        self.change_bounds(|[_, max_keys]| *max_keys = bound)
    }

    pub(crate) fn change_bounds(&self, change: impl FnOnce(&mut [Option<Bound>; 2])) -> Result<()> {
        let shared = &*self.shared;
        self.check_unlocked()?;
        let (mut call, mut notices) = (Call::default(), Default::default());
        let mut turn = shared.budget.turn.lock();
        let mut bounds = [Resource::Bytes, Resource::Keys].map(|of| turn.rules.bound(of));
        change(&mut bounds);
        Bound::check(bounds[0], bounds[1])?;
        let (protected, shards) = (turn.rules.protected.clone(), shared.shards.len());
        turn.rules = Rules::new(bounds, protected, shards, shared.fixed_bytes()).into();
        for index in 0..shards {
            let mut shard = shared.shards.write(Caller::enter()?, index);
            if shard.state.rules.eviction != turn.rules.eviction {
                shard.dbs.iter_mut().for_each(|db: &mut Db| db.reclassify(&turn.rules));
            }
            shard.state.rules = turn.rules.clone();
            shared.budget.give_back_all(std::mem::take(&mut shard.state.ledger.leased));
            for quota in &turn.rules.quotas {
                let usage = shard.usage(quota.resource);
                shared.budget.force(quota.resource, usage);
                *shard.state.ledger.leased.of(quota.resource) = usage;
            }
            shared.settle_last(&mut shard, KeyHash::default(), &mut call);
        }
        shared.make_room(&mut turn, Room::default(), KeyHash::default(), &mut notices).map(drop)
    }
}

impl fmt::Debug for Keyspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyspace")
            .field("db", &self.db)
            .field("shards", &self.shard_count())
            .finish()
    }
}

pub(crate) fn check_db(index: usize) -> Result<usize> {
    if index < DATABASES { Ok(index) } else { Err(Error::NoSuchDatabase { index }) }
}
