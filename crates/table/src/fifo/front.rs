//! The oldest records of a queue, which leave it together so that their cache misses overlap.

use std::slice;

use shardis_bytes::copy_varied;

use super::location::stride;
use super::{FifoTable, Found, Location};
use crate::{KeyHash, Record};

const MAX_RECORDS: usize = u32::BITS as usize;

/// A batch of records at the front of a queue, each to be either kept or removed. The table does
/// not change until [`Self::clear`].
pub struct Front<'a> {
    table: &'a mut FifoTable,
    /// Invariant: the first `len` entries are the first records of one page, in order, and those
    /// records take `bytes` in all.
    records: [(KeyHash, Location); MAX_RECORDS],
    len: usize,
    bytes: usize,
    /// The offset in the page at which the batch's last record ends.
    end: usize,
    /// A bit for each record in the batch, set if the record is kept.
    kept: u32,
}

/// The positions of the bits that are set, lowest first.
#[inline(always)]
fn ones(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = std::num::NonZero::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(lowest as usize)
    })
}

impl FifoTable {
    /// Asks `keeps` whether to keep each record of a queue's first page, oldest first, until it
    /// returns `None` or has answered for 32 records. The first `likely_bytes` of records are
    /// prefetched. `keeps` may return `Some(true)` only if [`Self::can_move_records`].
    #[inline(always)]
    pub fn front(
        &mut self,
        queue: usize,
        likely_bytes: usize,
        mut keeps: impl FnMut(KeyHash, Record<'_, true>) -> Option<bool>,
    ) -> Front<'_> {
        let mut records = [Default::default(); MAX_RECORDS];
        let (mut len, mut bytes, mut end, mut kept) = (0, 0, 0, 0);
        let page = self.pages.first_page(queue).unwrap_or(usize::MAX);
        self.pages.prefetch_front(page, likely_bytes);
        for (at, record) in self.pages.records(page) {
            let hash = self.hash(record.key());
            self.index.prefetch(hash);
            let Some(entry) = records.get_mut(len) else { break };
            let Some(is_kept) = keeps(hash, record) else { break };
            *entry = (hash, at);
            kept |= u32::from(is_kept) << len;
            len += 1;
            bytes += stride(record.layout().len());
            end = at.offset() + stride(record.layout().len());
        }
        Front { table: self, records, len, bytes, end, kept }
    }
}

impl Front<'_> {
    /// The table.
    #[inline(always)]
    pub fn table(&self) -> &FifoTable {
        self.table
    }

    /// How many records there are, kept or not.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the batch has no records.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn leaving_bits(&self) -> u32 {
        !self.kept & ((1u64 << self.len) - 1) as u32
    }

    /// The records that are not kept, with their hashes.
    #[inline(always)]
    pub fn leaving(&self) -> impl Iterator<Item = (KeyHash, Found<'_>)> {
        ones(self.leaving_bits()).map(|number| {
            let (hash, at) = self.records[number];
            // SAFETY: `number` is below `len`, so `at` is the location of a record.
            (hash, (at, unsafe { self.table.pages.record(at) }))
        })
    }

    /// Moves the kept records to the back of `queue`, and removes the others. `moved` then gets each
    /// kept record's old location, its new one, and the record.
    #[inline(always)]
    pub fn clear(
        &mut self,
        queue: usize,
        mut moved: impl FnMut(Location, Location, Record<'_, true>),
    ) {
        assert!(self.kept == 0 || self.table.can_move_records());
        let leaving = self.leaving_bits();
        let kept = std::mem::take(&mut self.kept);
        let len @ 1.. = std::mem::take(&mut self.len) else { return };
        let FifoTable { index, pages, hasher } = &mut *self.table;
        let mut copies = [Location::default(); MAX_RECORDS];
        for number in ones(leaving) {
            let (hash, at) = self.records[number];
            index.remove(hash, at.0, &(&*pages, &*hasher));
        }
        // SAFETY: the batch is the first `len` records of one page. Each copy is written at once,
        // and adding a record moves no other.
        unsafe {
            for number in ones(kept) {
                let (hash, from) = self.records[number];
                let bytes = stride(pages.record(from).layout().len());
                let to = pages.append(queue, bytes).expect("there are pages to spare");
                let [target, source] = [to, from].map(|at| pages.address(at).as_ptr());
                copy_varied(
                    slice::from_raw_parts_mut(target, bytes),
                    slice::from_raw_parts(source, bytes),
                );
                index.replace(hash, from.0, to.0);
                copies[number] = to;
            }
            pages.free_front(self.records[0].1.page(), self.end, (len, self.bytes));
            for number in ones(kept) {
                moved(self.records[number].1, copies[number], pages.record(copies[number]));
            }
        }
        if self.table.is_empty() {
            self.table.clear();
        }
    }
}
