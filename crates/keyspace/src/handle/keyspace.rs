//! The keyspace's handle.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;

use shardis_table::KeyHasher;
use shardis_types::Result;

use super::options::Options;
use crate::access::{Access, Core, RoomMaker, Setup, check_db, serve};
use crate::limit::{Bound, Resource, Rules};
use crate::lock::Caller;
use crate::notify::{Chores, Notices};

/// A handle on one database of a keyspace. Clones share the keyspace.
#[derive(Clone)]
pub struct Keyspace {
    pub(super) core: Arc<Core>,
    pub(super) db: usize,
    _stopper: Arc<Stopper>,
}

/// Ends background work when the last handle goes, so that the store is freed by then.
struct Stopper(Arc<Core>);

impl Drop for Stopper {
    fn drop(&mut self) {
        match self.0.process.is_current() {
            true => self.0.services.worker.stop(),
            // In a child of `fork`, leak the store: another thread of the parent may have been in
            // the middle of changing it.
            false => std::mem::forget(self.0.clone()),
        }
    }
}

impl Keyspace {
    /// An empty keyspace, and a handle on its database 0.
    pub fn new(options: Options) -> Result<Self> {
        let hasher = options.seed.map_or_else(KeyHasher::new, KeyHasher::seeded);
        Self::with_hasher(options, hasher)
    }

    pub(super) fn with_hasher(options: Options, hasher: KeyHasher) -> Result<Self> {
        let shards = options.shard_count()?;
        let Options { max_memory, max_keys, protected, thresholds, clock, .. } = options;
        let core = Core::new(Setup { shards, hasher, protected, thresholds, clock });
        let keyspace = Self { _stopper: Stopper(core.clone()).into(), core, db: 0 };
        if max_memory.is_some() || max_keys.is_some() {
            keyspace.change_bounds(|bounds| *bounds = [max_memory, max_keys], &[])?;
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

    /// Access to this database for one command.
    #[inline(always)]
    pub fn access(&self) -> Access<'_> {
        Access::new(&self.core, self.db)
    }

    /// Fails in a child of `fork`.
    pub fn check_process(&self) -> Result<()> {
        if self.core.process.is_current() { Ok(()) } else { Err(shardis_types::Error::Forked) }
    }

    /// Fails in a closure that runs under a lock, where waiting for another thread could deadlock,
    /// and in a child of `fork`.
    pub fn check_unlocked(&self) -> Result<()> {
        self.core.enter().map(drop)
    }

    /// Waits until the log is safe up to a position that [`Access::uncommitted`] gave.
    pub fn commit(&self, position: u64) -> Result<()> {
        self.core.commit(position)
    }

    /// Whether [`Self::commit`] waits for the disk.
    #[inline(always)]
    pub fn commits_slowly(&self) -> bool {
        self.core.services.journal.get().is_some_and(|journal| journal.commits_slowly())
    }

    /// As [`Self::commit`], leaving any wait for the disk to another thread.
    pub async fn commit_async(&self, position: u64) -> Result<()> {
        match self.core.services.journal.get().filter(|_| position > 0) {
            Some(journal) => {
                poll_fn(|context| journal.poll_commit(position, context.waker())).await
            }
            None => Ok(()),
        }
    }

    /// How many shards there are.
    pub fn shard_count(&self) -> usize {
        self.core.shards.len()
    }

    /// The shard that holds `key`: its CRC-32 modulo the number of shards.
    pub fn shard_of(&self, key: &[u8]) -> usize {
        self.core.shard_of(key)
    }

    /// The time by the keyspace's clock, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        self.core.now_ms()
    }

    /// Sets or lifts the limit on bytes, and evicts down to it before returning.
    pub fn set_max_memory(&self, bound: Option<Bound>) -> Result<()> {
        self.change_bounds(|[max_memory, _]| *max_memory = bound, &Resource::ALL)
    }

    /// Sets or lifts the limit on keys, and evicts down to it before returning.
    pub fn set_max_keys(&self, bound: Option<Bound>) -> Result<()> {
        self.change_bounds(|[_, max_keys]| *max_keys = bound, &Resource::ALL)
    }

    /// Changes the limits on bytes and on keys, and then evicts down to the limit of each resource
    /// in `enforced`.
    pub(super) fn change_bounds(
        &self,
        change: impl FnOnce(&mut [Option<Bound>; 2]),
        enforced: &[Resource],
    ) -> Result<()> {
        self.check_unlocked()?;
        let (core, mut notices) = (&*self.core, Notices::default());
        let mut turn = core.services.budget.turn.lock();
        let mut bounds = [Resource::Bytes, Resource::Keys].map(|of| turn.rules.bound(of));
        change(&mut bounds);
        Bound::check(bounds[0], bounds[1])?;
        let (protected, shards) = (turn.rules.protected.clone(), core.shards.len());
        turn.rules = Rules::new(bounds, protected, shards, core.fixed_bytes()).into();
        // `Access::unlock` relies on the ascending order.
        for index in 0..shards {
            let mut shard = core.shards.write(Caller::enter()?, index);
            shard.set_rules(&core.services.budget, turn.rules.clone());
        }
        let mut maker = RoomMaker::new(core, &mut turn, &[], &mut notices);
        let outcome = enforced.iter().try_for_each(|&resource| maker.enforce(resource));
        drop(turn);
        // The readers of a stream that was evicted are told so.
        serve(core, notices.ready.drain(..));
        outcome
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
