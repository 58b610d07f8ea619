//! One shard's part of one database.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;

use shardis_heap::Defragment;
use shardis_table::{FifoTable, KeyHash, KeyHasher, Location, QUEUES, Record};

use super::books::Books;
use super::place::Place;
use super::victims::Victims;
use crate::eviction::{Class, Policy, Tier};
use crate::limit::{Resource, Room, Rules};
use crate::record::{INDEX_BYTES, Outside, RawOutside, Shape, Stored};
use crate::snapshot::{Orphan, Records};

/// Bigger values are not defragmented. Moving one would keep the shard locked too long, and its
/// blocks mostly lie next to each other anyway.
const MAX_DEFRAGMENTED_BYTES: usize = 16 << 20;

/// The bytes that an attached value counts for in a round of defragmenting, which is paced by the
/// bytes freed.
const ATTACHED_PACE_BYTES: usize = 2 << 10;

/// Invariant: every record is a [`Stored`]. Records are written only through [`Place`] and
/// [`Victims`].
#[repr(C)]
pub(crate) struct Db {
    table: FifoTable,
    pub books: Books,
}

/// Wraps a record, which must come from a [`Db`]'s table.
#[inline(always)]
fn stored(record: Record<'_, true>) -> Stored<'_> {
    // SAFETY: by `Db`'s invariant, every record of its table is a valid `Stored`.
    unsafe { Stored::new(record) }
}

impl Db {
    pub fn new(hasher: KeyHasher) -> Self {
        Self { table: FifoTable::with_hasher(hasher), books: Books::default() }
    }

    #[inline(always)]
    pub fn table(&self) -> &FifoTable {
        &self.table
    }

    #[inline(always)]
    fn other_bytes(&self) -> usize {
        let books = &self.books;
        books.outside_bytes() + books.policy.heap_bytes() + books.deadlines.heap_bytes()
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + self.other_bytes()
    }

    /// What the memory limit counts.
    #[inline(always)]
    pub fn charged_bytes(&self) -> usize {
        self.table.steady_bytes() + self.other_bytes()
    }

    /// What the keys and values take, with their share of the index but no slack.
    pub fn live_bytes(&self) -> usize {
        self.table.live_bytes() + self.table.len() * INDEX_BYTES + self.books.outside_bytes()
    }

    /// The memory of the table and of the values outside it.
    #[inline(always)]
    pub fn value_bytes(&self) -> usize {
        self.table.heap_bytes() + self.books.outside_bytes()
    }

    /// Whether a key is likely to have its value outside the table.
    #[inline(always)]
    pub fn is_mostly_outside(&self) -> bool {
        self.books.outside_bytes() > self.table.len() * 512
    }

    /// The keys of a queue, and the bytes of their records and values.
    #[inline(always)]
    fn queued(&self, queue: usize) -> Room {
        let stats = self.table.queue(queue);
        Room { keys: stats.len, bytes: stats.bytes + self.books.outside_bytes_in(queue) }
    }

    /// As [`Self::queued`], for a tier.
    #[inline(always)]
    pub fn evictable(&self, tier: Tier) -> Room {
        self.queued(tier.probation()) + self.queued(tier.main())
    }

    /// An upper bound on [`Self::charged_bytes`] after evicting all the keys of `tiers`.
    pub fn bytes_without(&self, tiers: &[Tier]) -> usize {
        // The index shrinks only once it is about a quarter full, and a small table has slack of
        // its own.
        const SPARSE_INDEX_BYTES: usize = 24;
        const SMALL_TABLE_BYTES: usize = 4 << 10;
        let is_kept = |&queue: &usize| !tiers.iter().any(|it| it.has(queue));
        let (mut keys, mut bytes) = (0, SMALL_TABLE_BYTES);
        for queue in (0..QUEUES).filter(is_kept) {
            keys += self.queued(queue).keys;
            bytes += self.queued(queue).bytes + self.table.queue(queue).bytes / 4;
        }
        let evictable: Room = tiers.iter().map(|&tier| self.evictable(tier)).sum();
        let rebuilt = if keys == 0 { 0 } else { bytes + keys * SPARSE_INDEX_BYTES };
        rebuilt.min(self.charged_bytes() - evictable.bytes)
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, key: &[u8]) -> Option<(Location, Stored<'_>)> {
        self.table.find(hash, key).map(|(at, record)| (at, stored(record)))
    }

    /// As [`FifoTable::try_find`].
    #[inline(always)]
    pub fn try_find(&self, hash: KeyHash, key: &[u8]) -> Option<Option<(Location, Stored<'_>)>> {
        Some(self.table.try_find(hash, key)?.map(|(at, record)| (at, stored(record))))
    }

    pub fn iter(&self) -> impl Iterator<Item = Stored<'_>> {
        self.table.iter().map(|(_, record)| stored(record))
    }

    pub fn page(&self, page: usize) -> impl Iterator<Item = (Location, Stored<'_>)> {
        self.table.page_records(page).map(|(at, record)| (at, stored(record)))
    }

    /// As [`FifoTable::scan`].
    pub fn scan<'a>(&'a self, cursor: u32, mut visit: impl FnMut(Stored<'a>)) -> u32 {
        self.table.scan(cursor, |record| visit(stored(record)))
    }

    pub fn random(&self, rng: &mut impl rand::Rng) -> Option<Stored<'_>> {
        self.table.random(rng).map(stored)
    }

    #[inline(always)]
    pub fn place(&mut self, hash: KeyHash, key: &[u8]) -> Place<'_> {
        // SAFETY: by `Db`'s invariant, every record of the table is a valid `Stored`.
        unsafe { Place::new(self.table.cursor(hash, key), &mut self.books) }
    }

    /// Asks `keeps` which of a queue's oldest keys to keep, as [`FifoTable::front`] does, and then
    /// passes those keys to `evict`.
    #[inline(always)]
    pub fn with_victims<R>(
        &mut self,
        (tier, queue): (Tier, usize),
        likely_bytes: usize,
        mut keeps: impl FnMut(KeyHash, Stored<'_>) -> Option<bool>,
        evict: impl FnOnce(Victims<'_, '_>) -> R,
    ) -> R {
        let mut front = self.table.front(
            queue,
            likely_bytes,
            #[inline(always)]
            |hash, record| {
                self.books.policy.prefetch(hash);
                keeps(hash, stored(record))
            },
        );
        // SAFETY: by `Db`'s invariant, every record of the table is a valid `Stored`.
        evict(unsafe { Victims::new(&mut front, &mut self.books, (tier, queue)) })
    }

    /// The queue of `tier` to evict from when `resource` is short. The tier must have keys.
    #[inline(always)]
    pub fn queue_to_evict_from(&mut self, tier: Tier, resource: Resource, rules: &Rules) -> usize {
        let amounts = [self.queued(tier.probation())[resource], self.queued(tier.main())[resource]];
        let bytes = rules
            .quota(Resource::Bytes)
            .map(|_| self.table.live_bytes() + self.books.outside_bytes());
        self.books.policy.fit_ghost(&self.table, bytes);
        self.books.policy.choose_queue(&self.table, tier, amounts)
    }

    /// Brings every key's class in line with new rules.
    pub fn reclassify(&mut self, rules: &Rules) {
        let mut transfers = Vec::new();
        let choose = |queue, record: Record<'_, true>| {
            let class = rules.class_of(record.key(), stored(record).has_deadline());
            if class == Class::of_queue(queue) {
                return queue;
            }
            let placement = Policy::first_placement(class);
            record.mark().store(placement.mark, Relaxed);
            if let bytes @ 1.. = stored(record).outside_bytes() {
                transfers.push((queue, placement.queue, bytes));
            }
            placement.queue
        };
        self.table.regroup(choose, |from, to, record| self.books.moved(from, to, stored(record)));
        for (from, to, bytes) in transfers {
            self.books.recount_outside(from, bytes, 0);
            self.books.recount_outside(to, 0, bytes);
        }
        if self.table.queue(Class::EXEMPT_QUEUE).len == self.table.len() {
            self.books.policy = Policy::default();
        }
    }

    /// As [`FifoTable::defragment`], including the values that the page's records point at. Returns
    /// the bytes of those records and values, and whether anything moved. Returns `None` if there
    /// is no such page.
    pub fn defragment(&mut self, page: usize) -> Option<(usize, bool)> {
        if page >= self.table.page_count() {
            return None;
        }
        let mut bytes = self.table.heap_bytes() / self.table.page_count();
        let mut has_moved = self.table.defragment(page) | (page == 0 && self.books.defragment());
        let move_value = |flags, payload: &mut [u8]| {
            let Some(raw @ (RawOutside::Blob(..) | RawOutside::Object(_))) =
                RawOutside::read(flags, payload)
            else {
                // An attached value is not in the store's heap, so it cannot be moved.
                bytes += usize::from(Shape::Attached.is_in(flags)) * ATTACHED_PACE_BYTES;
                return;
            };
            // SAFETY: by `Db`'s invariant the record owns this value. The value goes back into the
            // record, and is never dropped here.
            let mut value = ManuallyDrop::new(unsafe { Outside::from_raw(raw) });
            bytes += value.bytes();
            if value.bytes() <= MAX_DEFRAGMENTED_BYTES && value.defragment() {
                ManuallyDrop::into_inner(value).write_payload(payload);
                has_moved = true;
            }
        };
        if self.books.outside_bytes() > 0 {
            self.table.edit_values(page, move_value);
        }
        Some((bytes, has_moved))
    }

    /// As [`FifoTable::compact`], after a removal.
    pub fn compact(&mut self) {
        self.table.compact(true, |from, to, record| self.books.moved(from, to, stored(record)));
    }

    /// As [`FifoTable::tighten`].
    #[inline(always)]
    pub fn tighten(&mut self, divisor: usize) -> bool {
        self.table.tighten(divisor, |from, to, record| self.books.moved(from, to, stored(record)))
    }
}

impl Orphan for Db {
    fn next_pending(&mut self) -> Option<Records> {
        let mut pending = self.books.pending.take()?;
        let records = pending.walk(|page| self.page(page));
        self.books.pending = Some(pending).filter(|it| !it.is_finished());
        Some(records)
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        if self.books.outside_bytes() > 0 {
            for raw in self.iter().filter_map(Stored::raw_outside) {
                // SAFETY: by `Db`'s invariant each record owns its value, and the records are about
                // to be dropped.
                drop(unsafe { Outside::from_raw(raw) });
            }
        }
    }
}
