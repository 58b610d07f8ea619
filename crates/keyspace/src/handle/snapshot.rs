//! One instant of a whole store, read out while writers go on.

use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::handle::keyspace::Shared;
use crate::limit::budget::Resource;
use crate::lock::caller::Caller;
use crate::shard::db::Db;
use crate::snapshot::pending::Cut;
use crate::snapshot::queue::Outlet;
use crate::{Access, DATABASES, DbStats, Keyspace, Records, Result};

/// Writers wait while what they have handed over is more than this, or this share of the store.
const MIN_QUEUE_BYTES: usize = 4 << 20;
const QUEUE_DIVISOR: usize = 32;

/// The right to take a snapshot, which one caller has at a time.
pub struct SnapshotTurn<'a> {
    shared: &'a Shared,
    _guard: MutexGuard<'a, ()>,
}

/// Every key as it was at one instant. Writers wait for its reader if that falls far behind, so the
/// reader must not write to the store.
pub struct Snapshot<'a> {
    turn: SnapshotTurn<'a>,
    outlet: Arc<Outlet>,
    next_shard: usize,
    orphan: Option<Db>,
    counts: [DbStats; DATABASES],
    taken_ms: u64,
}

impl Keyspace {
    /// Waits for any other snapshot to end.
    pub fn snapshot_turn(&self) -> Result<SnapshotTurn<'_>> {
        self.check_unlocked()?;
        Ok(SnapshotTurn { shared: &self.shared, _guard: self.shared.snapshot_turn.lock() })
    }
}

impl<'a> SnapshotTurn<'a> {
    /// Locks every shard for a moment, and runs `at_cut` between the last write that the snapshot
    /// has and the first that it lacks.
    pub fn cut(self, at_cut: impl FnOnce()) -> Result<Snapshot<'a>> {
        let (shared, mut counts) = (self.shared, [DbStats::default(); DATABASES]);
        let all = (0..shared.shards.len()).collect();
        let mut held = shared.shards.write_many(Caller::enter()?, all);
        at_cut();
        let mut bytes = 0;
        held.for_each(|shard| bytes += shard.usage(Resource::Bytes));
        let outlet = Arc::new(Outlet::new(MIN_QUEUE_BYTES.max(bytes / QUEUE_DIVISOR)));
        held.for_each(|shard| {
            shard.state.is_cut = true;
            for (index, count) in counts.iter_mut().enumerate() {
                if shard.dbs.get(index).is_some_and(|db| !db.table().is_empty()) {
                    let db = shard.dbs.existing(index);
                    count.keys += db.table().len();
                    count.with_deadline += db.books.with_deadline;
                    let cut = Cut::new(index, db.table().page_count(), outlet.clone());
                    db.books.cut = Some(cut.into());
                }
            }
        });
        let taken_ms = Access::new(shared, 0).now_ms();
        Ok(Snapshot { turn: self, outlet, next_shard: 0, orphan: None, counts, taken_ms })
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

    /// Some more of its keys, in no order, until each has been given once.
    pub fn next_records(&mut self) -> Result<Option<Records>> {
        let shards = &self.turn.shared.shards;
        loop {
            let handed_over = self.outlet.pop().or_else(|| self.orphan.as_mut()?.walk_cut());
            if handed_over.is_some() {
                return Ok(handed_over);
            }
            self.orphan = self.outlet.pop_orphan();
            if self.orphan.is_some() {
                continue;
            }
            if self.next_shard == shards.len() {
                return Ok(None);
            }
            let mut shard = shards.write(Caller::enter()?, self.next_shard);
            if let Some(records) = shard.dbs.iter_mut().find_map(Db::walk_cut) {
                return Ok(Some(records));
            }
            shard.state.is_cut = false;
            self.next_shard += 1;
        }
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        let shards = &self.turn.shared.shards;
        for index in self.next_shard..shards.len() {
            let mut shard = shards.write(Caller::enter().expect("no lock is held"), index);
            shard.dbs.iter_mut().for_each(|db| db.books.cut = None);
            shard.state.is_cut = false;
        }
        // An orphan's cut holds the outlet, which holds the orphan.
        while self.outlet.pop().is_some() || self.outlet.pop_orphan().is_some() {}
    }
}
