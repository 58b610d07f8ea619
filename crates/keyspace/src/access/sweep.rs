//! Reclaims what has expired, a page at a time.

use std::sync::atomic::Ordering;

use shardis_table::KeyHash;

use crate::expiry::clock::Now;
use crate::expiry::page_deadlines::NEVER;
use crate::handle::keyspace::Shared;
use crate::lock::caller::Caller;
use crate::shard::call::Call;
use crate::shard::state::Shard;
use crate::{Slot, Value};

/// Bounds how long one hash's expired fields hold their shard.
const MAX_FIELDS_PER_VISIT: usize = 1024;

impl Shared {
    /// Makes sure of a sweep after `deadline`. The shard that has it must be locked, so that a sweep
    /// either sees the deadline there or has already reset `next_due`.
    #[inline(always)]
    pub(crate) fn sweep_by(&self, deadline: u64) {
        if deadline < self.maintenance.next_due.load(Ordering::Relaxed) {
            self.sweep_sooner(deadline);
        }
    }

    #[cold]
    fn sweep_sooner(&self, deadline: u64) {
        self.maintenance.next_due.fetch_min(deadline, Ordering::Relaxed);
        self.maintenance.jobs();
    }

    /// Reclaims everything that has expired.
    pub(crate) fn reclaim_expired(&self) {
        while self.sweep_each_shard() {}
    }

    /// Gives each shard a short visit, and returns whether any had work.
    pub(crate) fn sweep_each_shard(&self) -> bool {
        let now = Now::new(&self.clock);
        if Caller::enter().is_err() {
            return false;
        }
        let mut has_worked = false;
        self.maintenance.next_due.store(NEVER, Ordering::Relaxed);
        for index in 0..self.shards.len() {
            let Ok(caller) = Caller::enter() else { return false };
            // Looked at under the read lock, since the write lock would end the readers' bias.
            let shard = self.shards.read(caller, index);
            let earliest = shard.dbs.iter().map(|(_, db)| db.books.due.earliest()).min();
            self.maintenance.next_due.fetch_min(earliest.unwrap_or(NEVER), Ordering::Relaxed);
            drop(shard);
            if !earliest.is_some_and(|earliest| now.has_reached(earliest)) {
                continue;
            }
            let Ok(caller) = Caller::enter() else { return false };
            let mut call = Call::default();
            let mut shard = self.shards.write(caller, index);
            has_worked |= self.sweep(&mut shard, &now, &mut call);
            self.settle_last(&mut shard, KeyHash::default(), &mut call);
        }
        has_worked
    }

    /// Reclaims what has expired in one page of `shard`, and returns whether anything was due.
    pub(crate) fn sweep(&self, shard: &mut Shard, now: &Now<'_>, call: &mut Call) -> bool {
        let Some(db) = due_db(shard, now) else { return false };
        let part = shard.dbs.existing(db);
        let Some(page) = part.books.due.take_next(now.ms()) else { return true };
        let expiring = part.page(page).filter_map(|(handle, stored)| Some((handle, stored.due()?)));
        for (handle, due) in expiring.collect::<Vec<_>>() {
            let part = shard.dbs.existing(db);
            if now.has_reached(due) {
                let key = Value::new(part.table().record(handle).key());
                let (place, shard) =
                    (part.place_of((self.hasher.hash(&key), handle)), &mut shard.state);
                let mut slot = Slot {
                    shared: self,
                    shard,
                    db,
                    key: &key,
                    place,
                    now,
                    call,
                    is_unsettled: false,
                };
                slot.place.preserve();
                slot.expire(MAX_FIELDS_PER_VISIT);
            } else {
                part.books.due.note(handle, due);
            }
        }
        // Only now, since compaction moves records, and carries their pages' times along.
        let part = shard.dbs.existing(db);
        (0..2).for_each(|_| part.compact());
        true
    }
}

fn due_db(shard: &Shard, now: &Now<'_>) -> Option<usize> {
    shard
        .dbs
        .iter()
        .find(|(_, db)| now.has_reached(db.books.due.earliest()))
        .map(|(index, _)| index)
}
