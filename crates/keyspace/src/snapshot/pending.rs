//! Keeps one shard's part of a database as it was when a snapshot began.
//!
//! A record is *pending* until it has been handed over, once: by the walker, which goes through the
//! arena in memory order, or by whoever is about to change, move or remove it. A slot that has been
//! written since the cut is not pending. That takes one bit a slot.

use std::sync::Arc;

use shardis_table::Handle;

use crate::Records;
use crate::record::entry::Stored;
use crate::shard::db::Db;
use crate::snapshot::queue::Outlet;

/// How much a shard gathers from writers before it queues it.
const HANDOVER_BYTES: usize = 8 << 10;
/// These bound how long the walker holds a shard.
const STEP_BYTES: usize = 64 << 10;
const STEP_PAGES: usize = 16;

pub(crate) struct Cut {
    /// A bit for each slot that there was at the cut, set once it is not pending.
    settled: Vec<u64>,
    pages: usize,
    next_page: usize,
    /// Its database is the one at the cut, whatever has been swapped since.
    records: Records,
    pub outlet: Arc<Outlet>,
}

impl Cut {
    pub fn new(db: usize, pages: usize, outlet: Arc<Outlet>) -> Self {
        let settled = vec![0; (pages * Handle::PER_PAGE).div_ceil(64)];
        Self { settled, pages, next_page: 0, records: Records::new(db, 0), outlet }
    }

    /// Returns whether the slot was pending.
    #[inline]
    pub fn settle(&mut self, handle: Handle) -> bool {
        let (word, bit) = (handle.to_bits() as usize / 64, 1 << (handle.to_bits() % 64));
        self.settled
            .get_mut(word)
            .is_some_and(|word| std::mem::replace(word, *word | bit) & bit == 0)
    }

    /// Hands a record over if it is pending.
    pub fn preserve(&mut self, handle: Handle, stored: Stored<'_>) {
        if self.settle(handle) {
            self.records.push_stored(stored);
            if self.records.weight() >= HANDOVER_BYTES {
                let empty = Records::new(self.records.db, HANDOVER_BYTES + 256);
                self.outlet.push(std::mem::replace(&mut self.records, empty));
            }
        }
    }
}

impl Db {
    /// The next of the pending records, if there is a cut. After the last, there is none.
    pub fn walk_cut(&mut self) -> Option<Records> {
        let mut cut = self.books.cut.take()?;
        let empty = Records::new(cut.records.db, 0);
        let mut records = std::mem::replace(&mut cut.records, empty);
        records.reserve(STEP_BYTES + HANDOVER_BYTES);
        // Pages that writers have already handed over add nothing, but still take time.
        let last_page = cut.pages.min(cut.next_page + STEP_PAGES);
        'step: while cut.next_page < last_page {
            for (handle, stored) in self.page(cut.next_page) {
                if records.weight() >= STEP_BYTES {
                    break 'step;
                }
                if cut.settle(handle) {
                    records.push_stored(stored);
                }
            }
            cut.next_page += 1;
        }
        self.books.cut = (cut.next_page < cut.pages).then_some(cut);
        Some(records)
    }
}
