//! Keeps one shard's part of a database as it was when a snapshot began.
//!
//! The *cut* is the instant that the snapshot shows. A record from before the cut is *pending*
//! until it has been copied out, which happens exactly once. Either the walker copies it, on its
//! way through the pages in order, or whoever is about to change, move or remove it does. A record
//! written since the cut is not pending. Tracking this takes a bit for every 8 bytes of the pages.

use std::sync::Arc;

use shardis_table::Location;

use super::queue::SnapshotQueue;
use super::records::Records;
use crate::record::Stored;

/// How many bytes of records a shard buffers from writers before queueing them for the snapshot.
const HANDOVER_BYTES: usize = 8 << 10;
/// These two limits bound how long the walker keeps a shard locked.
const STEP_BYTES: usize = 64 << 10;
const STEP_PAGES: usize = 16;

pub(crate) struct Pending {
    /// A bit for each location that existed at the cut, set once the location is no longer pending.
    settled: Vec<u64>,
    pages: usize,
    next_page: usize,
    /// The records that writers have copied out and not yet queued. Their database number is the
    /// one at the cut, even after a `SWAPDB`.
    records: Records,
    pub queue: Arc<SnapshotQueue>,
}

impl Pending {
    pub fn new(db: usize, pages: usize, queue: Arc<SnapshotQueue>) -> Self {
        let settled = vec![0; (pages * Location::ORDINALS_PER_PAGE).div_ceil(64)];
        Self { settled, pages, next_page: 0, records: Records::new(db, 0), queue }
    }

    /// Marks a location as no longer pending, and returns whether it was pending.
    #[inline]
    pub fn settle(&mut self, at: Location) -> bool {
        let (word, bit) = (at.ordinal() / 64, 1 << (at.ordinal() % 64));
        self.settled
            .get_mut(word)
            .is_some_and(|word| std::mem::replace(word, *word | bit) & bit == 0)
    }

    /// Copies a record out for the snapshot, if it is pending.
    pub fn preserve(&mut self, at: Location, stored: Stored<'_>) {
        if self.settle(at) {
            self.records.push_stored(stored);
            if self.records.weight() >= HANDOVER_BYTES {
                let empty = Records::new(self.records.db, HANDOVER_BYTES + 256);
                self.queue.push(std::mem::replace(&mut self.records, empty));
            }
        }
    }

    /// Copies out the next batch of pending records. `page` gives the records of a page.
    pub fn walk<'a, I>(&mut self, page: impl Fn(usize) -> I) -> Records
    where
        I: Iterator<Item = (Location, Stored<'a>)>,
    {
        let empty = Records::new(self.records.db, 0);
        let mut records = std::mem::replace(&mut self.records, empty);
        records.reserve(STEP_BYTES + HANDOVER_BYTES);
        // Pages are limited as well as bytes: a page that writers have already copied out adds no
        // bytes, but still takes time to walk.
        let last_page = self.pages.min(self.next_page + STEP_PAGES);
        while self.next_page < last_page {
            for (at, stored) in page(self.next_page) {
                if records.weight() >= STEP_BYTES {
                    return records;
                }
                if self.settle(at) {
                    records.push_stored(stored);
                }
            }
            self.next_page += 1;
        }
        records
    }

    pub fn is_finished(&self) -> bool {
        self.next_page == self.pages
    }
}
