//! One instant of a whole store, read out while writers go on.

use std::sync::Arc;

use parking_lot::MutexGuard;
use shardis_types::{DATABASES, Result};

use super::keyspace::Keyspace;
use crate::access::{Core, DbStats};
use crate::limit::Resource;
use crate::lock::Caller;
use crate::notify::Chores;
use crate::shard::Db;
use crate::snapshot::{Orphan, Pending, Records, SnapshotQueue};

/// Writers wait while the snapshot's queue exceeds this many bytes or 1/`QUEUE_DIVISOR` of the
/// store, whichever is more.
const MIN_QUEUE_BYTES: usize = 4 << 20;
const QUEUE_DIVISOR: usize = 32;

/// The right to take a snapshot, which one caller has at a time.
pub struct SnapshotTurn<'a> {
    core: &'a Core,
    _guard: MutexGuard<'a, ()>,
}

/// Every key as it was at one instant. Writers wait for its reader if that falls far behind, so the
/// reader must not write to the store.
pub struct Snapshot<'a> {
    turn: SnapshotTurn<'a>,
    queue: Arc<SnapshotQueue>,
    next_shard: usize,
    orphan: Option<Box<dyn Orphan>>,
    counts: [DbStats; DATABASES],
    taken_ms: u64,
}

impl Keyspace {
    /// Waits for any other snapshot to end.
    pub fn snapshot_turn(&self) -> Result<SnapshotTurn<'_>> {
        self.check_unlocked()?;
        Ok(SnapshotTurn { core: &self.core, _guard: self.core.snapshot_turn.lock() })
    }
}

impl<'a> SnapshotTurn<'a> {
    /// Locks every shard for a moment, and runs `at_cut` between the last write that the snapshot
    /// has and the first that it lacks.
    pub fn cut(self, at_cut: impl FnOnce()) -> Result<Snapshot<'a>> {
        let (core, mut counts) = (self.core, [DbStats::default(); DATABASES]);
        let all = (0..core.shards.len()).collect();
        let mut held = core.shards.write_many(Caller::enter()?, all);
        at_cut();
        let mut bytes = 0;
        held.for_each(|shard| bytes += shard.usage(Resource::Bytes));
        let queue = Arc::new(SnapshotQueue::new(MIN_QUEUE_BYTES.max(bytes / QUEUE_DIVISOR)));
        held.for_each(|shard| {
            shard.state.is_cut = true;
            for (index, count) in counts.iter_mut().enumerate() {
                if shard.dbs.get(index).is_some_and(|db| !db.table().is_empty()) {
                    let db = shard.dbs.existing(index);
                    count.keys += db.table().len();
                    count.with_deadline += db.books.with_deadline;
                    let pending = Pending::new(index, db.table().page_count(), queue.clone());
                    db.books.pending = Some(pending.into());
                }
            }
        });
        let taken_ms = core.now_ms();
        Ok(Snapshot { turn: self, queue, next_shard: 0, orphan: None, counts, taken_ms })
    }
}

impl Snapshot<'_> {
    /// How many keys each database had.
    pub fn counts(&self) -> [DbStats; DATABASES] {
        self.counts
    }

    /// When it was taken, in milliseconds since the Unix epoch.
    pub fn taken_ms(&self) -> u64 {
        self.taken_ms
    }

    /// The next batch of keys, in no particular order, or `None` once every key has been returned.
    /// Each key is returned once.
    pub fn next_records(&mut self) -> Result<Option<Records>> {
        let shards = &self.turn.core.shards;
        loop {
            let handed_over = self.queue.pop().or_else(|| self.orphan.as_mut()?.next_pending());
            if handed_over.is_some() {
                return Ok(handed_over);
            }
            self.orphan = self.queue.pop_orphan();
            if self.orphan.is_some() {
                continue;
            }
            if self.next_shard == shards.len() {
                return Ok(None);
            }
            let mut shard = shards.write(Caller::enter()?, self.next_shard);
            if let Some(records) = shard.dbs.iter_mut().find_map(Db::next_pending) {
                return Ok(Some(records));
            }
            shard.state.is_cut = false;
            self.next_shard += 1;
        }
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        let shards = &self.turn.core.shards;
        for index in self.next_shard..shards.len() {
            let mut shard = shards.write(Caller::enter().expect("no lock is held"), index);
            shard.dbs.iter_mut().for_each(|db| db.books.pending = None);
            shard.state.is_cut = false;
        }
        // An orphan and the queue hold each other, so the queue is drained to break the cycle.
        while self.queue.pop().is_some() || self.queue.pop_orphan().is_some() {}
    }
}
