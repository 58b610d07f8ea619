//! All that a keyspace's handles share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use shardis_host::Process;
use shardis_table::{KeyHash, KeyHasher};
use shardis_types::{Error, Result};

use super::crc::Crc;
use super::waiters::serve;
use crate::expiry::{Clock, Now};
use crate::limit::{Budget, Rules};
use crate::lock::{Caller, Locks};
use crate::notify::{Chores, Feed, Notices, Worker};
use crate::record::Thresholds;
use crate::shard::{Call, Scope, Services, Shard, Step};

pub(crate) struct Core {
    pub shards: Locks<Shard>,
    crc: Crc,
    pub process: Process,
    pub services: Services,
    pub clock: Option<Arc<dyn Clock>>,
    /// Whether `clock` reports its jumps, through [`Clock::attach`].
    is_clock_attached: AtomicBool,
    pub feed: OnceLock<Arc<Feed>>,
    pub snapshot_turn: Mutex<()>,
}

/// Where a key lives.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub shard: u32,
    pub hash: KeyHash,
}

/// What a [`Core`] is made from. It starts with no limits.
pub(crate) struct Setup {
    pub shards: usize,
    pub hasher: KeyHasher,
    pub protected: Vec<Vec<u8>>,
    pub thresholds: Thresholds,
    pub clock: Option<Arc<dyn Clock>>,
}

impl Core {
    pub fn new(Setup { shards, hasher, protected, thresholds, clock }: Setup) -> Arc<Self> {
        let rules = Arc::new(Rules::new([None; 2], protected, shards, 0));
        let thresholds = Arc::new(thresholds);
        let shard = |_| Shard::new(hasher.clone(), rules.clone(), thresholds.clone());
        let core = Arc::new_cyclic(|this: &Weak<Self>| Self {
            shards: Locks::new((0..shards).map(shard)),
            crc: Crc::new(),
            process: Process::current(),
            services: Services {
                hasher: hasher.clone(),
                budget: Budget::new(rules.clone(), shards),
                worker: Worker::new(this.clone()),
                journal: OnceLock::new(),
            },
            clock,
            is_clock_attached: false.into(),
            feed: OnceLock::new(),
            snapshot_turn: Mutex::new(()),
        });
        if let Some(clock) = &core.clock {
            let weak = Arc::downgrade(&core);
            let follow = move || weak.upgrade().map(|it| it.follow_clock()).is_some();
            core.is_clock_attached.store(clock.attach(Box::new(follow)), Relaxed);
        }
        core
    }

    /// Returns the token needed to lock shards. Fails in a reentrant call, and in a child of
    /// `fork`, which may have inherited the locks locked.
    #[inline(always)]
    pub fn enter(&self) -> Result<Caller> {
        if self.process.is_current() { Caller::enter() } else { Err(Error::Forked) }
    }

    #[inline(always)]
    fn shard_of_crc(&self, crc: u32) -> u32 {
        let shards = self.shards.len() as u32;
        if shards & (shards - 1) == 0 { crc & (shards - 1) } else { crc % shards }
    }

    #[inline(always)]
    pub fn shard_of(&self, key: &[u8]) -> usize {
        self.shard_of_crc(self.crc.of(key)) as usize
    }

    #[inline(always)]
    pub fn route(&self, key: &[u8]) -> Route {
        Route { shard: self.shard_of(key) as u32, hash: self.services.hasher.hash(key) }
    }

    /// As [`Self::route`], but returns `None` unless the key's CRC can be computed inline.
    #[inline(always)]
    pub fn route_short(&self, key: &[u8]) -> Option<Route> {
        let shard = self.shard_of_crc(self.crc.of_short(key)?);
        Some(Route { shard, hash: self.services.hasher.hash(key) })
    }

    /// The memory of an empty keyspace.
    pub fn fixed_bytes(&self) -> usize {
        size_of::<Self>() + self.shards.heap_bytes()
    }

    /// Waits until the log is safe up to `position`.
    pub fn commit(&self, position: u64) -> Result<()> {
        let journal = self.services.journal.get().filter(|_| position > 0);
        journal.map_or(Ok(()), |journal| journal.commit(position))
    }

    /// Runs a job that takes locks. If this thread already holds a lock, as it may in a destructor,
    /// the background worker runs the job instead. In a child of `fork` the job is dropped.
    pub fn when_unlocked(self: &Arc<Self>, job: impl FnOnce(&Self) + Send + 'static) {
        let core = Arc::downgrade(self);
        match self.enter().map(drop) {
            Ok(()) => job(self),
            Err(Error::Forked) => {}
            Err(_) => {
                self.services.worker.run_soon(move || _ = core.upgrade().map(|core| job(&core)))
            }
        }
    }

    /// Locks a shard for maintenance that is not part of a command. `work` must leave the shard
    /// settled.
    pub fn tend<R>(
        &self,
        index: usize,
        notices: &mut Notices,
        work: impl FnOnce(&mut Shard, &mut Step<'_>) -> R,
    ) -> Result<R> {
        let (now, mut call) = (Now::new(&self.clock), Call::default());
        let mut shard = self.shards.write(self.enter()?, index);
        now.read_if_custom();
        let mut step =
            Step { services: &self.services, now: &now, call: &mut call, scope: Scope::Change };
        let result = work(&mut shard, &mut step);
        drop(shard);
        // Huge values are freed here, before their room is offered again.
        if let Some(mut later) = call.later {
            notices.absorb(&mut later.notices);
        }
        self.services.budget.give_back_all(call.reserved);
        Ok(result)
    }

    /// Sweeps one page of each shard that has something due, and returns whether any shard had.
    pub fn sweep_each_shard(&self, notices: &mut Notices) -> Result<bool> {
        drop(self.enter()?);
        let now = Now::new(&self.clock);
        let worker = &self.services.worker;
        let mut has_worked = false;
        let _sweep = worker.begin_sweep();
        for index in 0..self.shards.len() {
            // Check under the read lock, since the write lock would end a bias to readers.
            let mut due = self.shards.read(self.enter()?, index).next_due();
            if now.has_reached(due) {
                due = self.tend(index, notices, |shard, step| {
                    has_worked |= shard.sweep(step);
                    shard.settle(step, Default::default());
                    shard.next_due()
                })?;
            }
            worker.sweep_by(due);
        }
        Ok(has_worked)
    }

    /// Reclaims everything that has expired.
    pub fn reclaim_expired(&self) {
        while self.sweep() {}
    }

    /// Catches up with a clock that has jumped.
    fn follow_clock(&self) {
        if self.process.is_current() {
            self.reclaim_expired();
            self.services.worker.fire_alarms(self.now_ms());
        }
    }
}

impl Chores for Core {
    fn worker(&self) -> &Worker {
        &self.services.worker
    }

    fn now_ms(&self) -> u64 {
        Now::new(&self.clock).ms()
    }

    fn is_clock_predictable(&self) -> bool {
        self.clock.is_none() || self.is_clock_attached.load(Relaxed)
    }

    fn sweep(&self) -> bool {
        let mut notices = Notices::default();
        let has_worked = self.sweep_each_shard(&mut notices) == Ok(true);
        // The readers of a stream that has expired are told so.
        serve(self, notices.ready.drain(..));
        has_worked
    }
}
