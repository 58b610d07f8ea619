//! A table whose pages are queues, so that a cache finds its oldest records lying side by side.

mod cursor;
mod front;
mod holes;
mod location;
mod pages;
mod reach;

use std::slice;

pub use cursor::Cursor;
pub use front::Front;
pub use location::Location;
use location::stride;
use pages::Pages;
pub use pages::{QUEUES, QueueStats};
use rand::Rng;
use shardis_bytes::copy_bytes;
use shardis_heap::Defragment;
use smallvec::SmallVec;

use crate::block::PAGE_BYTES;
use crate::index::{Index, Keys};
use crate::record::Layout;
use crate::{Full, Handle, KeyHash, KeyHasher, Record};

/// How many records have their index entries prefetched together.
const GROUP: usize = 32;

type Found<'a> = (Location, Record<'a, true>);

/// Where a record joins the queues.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// Which queue.
    pub queue: usize,
    /// Whether it goes to the back, rather than into any hole that fits.
    pub is_ordered: bool,
    /// The record's [mark](Record::mark).
    pub mark: u8,
}

/// A map from byte keys to byte values, each of which is also in one of [`QUEUES`] queues.
///
/// Moving or removing a record under a [`KeyHash`] that is not its key's makes a method panic.
// Invariant: the index holds the location of every record, and no other location.
#[repr(C)]
pub struct FifoTable {
    index: Index,
    pages: Pages,
    hasher: KeyHasher,
}

impl FifoTable {
    /// An empty table, which allocates nothing.
    pub fn with_hasher(hasher: KeyHasher) -> Self {
        Self { index: Index::default(), pages: Pages::default(), hasher }
    }

    /// The bytes that a record with these lengths takes in a page.
    #[inline(always)]
    pub fn record_bytes(key_len: usize, value_len: usize) -> usize {
        Layout::checked(key_len, value_len).map_or(usize::MAX / 2, |layout| stride(layout.len()))
    }

    /// The bytes that this record takes in its page.
    #[inline(always)]
    pub fn bytes_of(record: Record<'_, true>) -> usize {
        stride(record.layout().len())
    }

    /// The number of records.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.pages.len()
    }

    /// Whether there are no records.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes held, slack included.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.index.heap_bytes() + self.pages.heap_bytes()
    }

    /// The bytes that the records take.
    #[inline(always)]
    pub fn live_bytes(&self) -> usize {
        self.pages.live_bytes()
    }

    /// An estimate of memory use that is at least [`Self::heap_bytes`], and includes in advance the
    /// slack that new pages will bring. It changes with each record, whereas `heap_bytes` jumps by
    /// whole pages.
    #[inline(always)]
    pub fn steady_bytes(&self) -> usize {
        self.index.heap_bytes() + self.pages.heap_bytes().max(self.pages.usual_bytes())
    }

    /// The bytes by which the index would grow to take a new record with this hash.
    #[inline(always)]
    pub fn index_growth(&self, hash: KeyHash) -> usize {
        self.index.growth_to_insert(hash)
    }

    /// The number of records in a queue, and their bytes.
    #[inline(always)]
    pub fn queue(&self, queue: usize) -> QueueStats {
        self.pages.stats(queue)
    }

    /// The queue that a record is in.
    #[inline(always)]
    pub fn queue_of(&self, at: Location) -> usize {
        self.pages.queue_of(at.page())
    }

    /// Whether a record is near the back of its queue. The window is about a sixteenth of the bytes
    /// in all queues except queue 0. The check reads no memory that a typical write changes.
    #[inline(always)]
    pub fn is_recent(&self, at: Location) -> bool {
        self.pages.is_recent(at.page())
    }

    /// Whether enough page numbers are free to move all the records of one page.
    #[inline(always)]
    pub fn can_move_records(&self) -> bool {
        !self.pages.is_nearly_full()
    }

    /// Hashes a key.
    #[inline(always)]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.hasher.hash(key)
    }

    /// Starts loading the index entry for a hash.
    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        self.index.prefetch(hash);
    }

    /// Starts loading the record that probably has this hash. Best called a while after [`Self::prefetch`].
    #[inline(always)]
    pub fn prefetch_record(&self, hash: KeyHash) {
        if let Some(handle) = self.index.first_candidate(hash) {
            self.pages.prefetch(Location(handle));
        }
    }

    /// Prefetches the memory that appending a record to `queue` will write.
    #[inline(always)]
    pub fn prefetch_back(&self, queue: usize) {
        self.pages.prefetch_back(queue);
    }

    /// Whether the table has this key.
    pub fn contains(&self, key: &[u8]) -> bool {
        self.find(self.hash(key), key).is_some()
    }

    /// The record with this key, whose hash is already known.
    #[inline(always)]
    pub fn find(&self, hash: KeyHash, key: &[u8]) -> Option<Found<'_>> {
        // SAFETY: every handle in the index is the location of a record.
        let (handle, record) = unsafe {
            self.index.find(
                hash,
                #[inline(always)]
                |handle| self.pages.record_if_short(Location(handle), key),
                move |handle| self.pages.record(Location(handle)).has_key(key),
                #[inline(always)]
                |handle| self.pages.record(Location(handle)),
            )
        }?;
        Some((Location(handle), record))
    }

    /// The fast path of [`Self::find`], which nearly always gives the answer. The outer `None`
    /// means that a full search is needed, and `Some(None)` that the key is absent.
    #[inline(always)]
    pub fn try_find(&self, hash: KeyHash, key: &[u8]) -> Option<Option<Found<'_>>> {
        let found = self.index.try_find(
            hash,
            // SAFETY: every handle in the index is the location of a record.
            #[inline(always)]
            |handle| unsafe { self.pages.record_if_short(Location(handle), key) },
        )?;
        Some(found.map(|(handle, record)| (Location(handle), record)))
    }

    /// # Safety
    /// The returned record, which may be written to, is used only until the table next changes.
    #[inline(always)]
    unsafe fn insert<'a>(
        &mut self,
        hash: KeyHash,
        key: &[u8],
        flags: u8,
        value_len: usize,
        placement: Placement,
    ) -> Result<Found<'a>, Full> {
        let layout = Layout::checked(key.len(), value_len)?;
        self.index.reserve(hash, &(&self.pages, &self.hasher))?;
        // SAFETY: `layout` was made for `key`, and the caller guarantees not to use the record
        // after the table changes.
        let (at, record) = unsafe { self.write(key, layout, flags, placement) }?;
        self.index.insert(hash, at.0);
        Ok((at, record))
    }

    /// Writes a record that the index does not have yet.
    ///
    /// # Safety
    /// As for [`Self::insert`], and `layout` has the length of `key`.
    #[inline(always)]
    unsafe fn write<'a>(
        &mut self,
        key: &[u8],
        layout: Layout,
        flags: u8,
        Placement { queue, is_ordered, mark }: Placement,
    ) -> Result<Found<'a>, Full> {
        let bytes = stride(layout.len());
        // SAFETY: the record is written at once, into space that was allocated for its layout.
        unsafe {
            let at = match is_ordered {
                true => self.pages.append(queue, bytes),
                false => self.pages.place_anywhere(queue, bytes),
            }?;
            let start = self.pages.address(at);
            let key_start = start.add(layout.key_start()).as_ptr();
            copy_bytes(slice::from_raw_parts_mut(key_start, key.len()), key);
            Ok((at, layout.write_header(start, mark, flags)))
        }
    }

    /// # Safety
    /// As for [`Self::insert`], and `old` is a record of this table as it is now.
    #[inline(always)]
    unsafe fn reshape<'a>(
        &mut self,
        hash: KeyHash,
        (from, old): Found<'_>,
        flags: u8,
        (value_len, kept): (usize, usize),
        placement: Option<Placement>,
    ) -> Result<Found<'a>, Full> {
        let layout = Layout::checked(old.key().len(), value_len)?;
        let (old_bytes, bytes) = (stride(old.layout().len()), stride(layout.len()));
        // SAFETY: the caller guarantees that `old` is current. Adding a record moves no other, so
        // `old` stays valid until it is freed.
        unsafe {
            let mark = old.start().read();
            if placement.is_none()
                && layout.key_start() == old.layout().key_start()
                && (bytes == old_bytes || self.pages.resize(from, old_bytes, bytes))
            {
                return Ok((from, layout.write_header(old.start(), mark, flags)));
            }
            if bytes > old_bytes {
                self.pages.expect_growth(bytes);
            }
            let same = Placement { queue: self.queue_of(from), is_ordered: false, mark };
            let (to, new) = self.write(old.key(), layout, flags, placement.unwrap_or(same))?;
            if kept > 0 {
                let kept = kept.min(value_len).min(old.value().len());
                new.value_unchecked_mut()[..kept].copy_from_slice(&old.value()[..kept]);
            }
            self.index.replace(hash, from.0, to.0);
            self.pages.free(from, old_bytes);
            Ok((to, new))
        }
    }

    /// # Safety
    /// As for [`Self::reshape`].
    #[inline(always)]
    unsafe fn requeue<'a>(
        &mut self,
        hash: KeyHash,
        (from, old): Found<'_>,
        queue: usize,
    ) -> Result<Found<'a>, Full> {
        let bytes = stride(old.layout().len());
        // SAFETY: the caller guarantees that `old` is current, and the copy is written as soon as
        // its space is allocated.
        unsafe {
            let to = self.pages.append(queue, bytes)?;
            self.pages.address(to).copy_from_nonoverlapping(old.start(), bytes);
            self.index.replace(hash, from.0, to.0);
            self.pages.free(from, bytes);
            Ok((to, self.pages.record(to).detach()))
        }
    }

    /// # Safety
    /// `old` is a record of this table as it is now.
    #[inline(always)]
    unsafe fn remove(&mut self, hash: KeyHash, (at, old): Found<'_>) {
        self.index.remove(hash, at.0, &(&self.pages, &self.hasher));
        // SAFETY: the caller guarantees that `old` is current, so a record of this stride is at
        // `at`.
        unsafe { self.pages.free(at, stride(old.layout().len())) };
        if self.is_empty() {
            self.clear();
        }
    }

    #[cold]
    fn clear(&mut self) {
        self.index = Index::default();
        self.pages = Pages::default();
    }

    /// Empties one page by moving its records, if too many bytes are dead. Call it after removing
    /// or resizing. With `after_removal` it tolerates more dead bytes, since the records that it
    /// would move may be removed next.
    ///
    /// `moved` gets each record's old location, its new one, and the record.
    #[inline(always)]
    pub fn compact(
        &mut self,
        after_removal: bool,
        moved: impl FnMut(Location, Location, Record<'_, true>),
    ) {
        let (dead, live) = (self.pages.dead_bytes(), self.pages.live_bytes());
        if dead > (live / 8).max((live / 2).min(PAGE_BYTES))
            && (!after_removal || dead > live / 2 + self.pages.page_bytes().min(live) / 2)
        {
            self.empty_a_page(moved);
        }
    }

    /// As [`Self::compact`], but acts only if that could lower [`Self::steady_bytes`] and the dead
    /// bytes exceed the live bytes divided by `divisor`, plus one page. Returns whether it did
    /// anything.
    #[inline]
    pub fn tighten(
        &mut self,
        divisor: usize,
        moved: impl FnMut(Location, Location, Record<'_, true>),
    ) -> bool {
        let pages = &mut self.pages;
        pages.heap_bytes() > pages.usual_bytes()
            && pages.dead_bytes() > pages.live_bytes() / divisor + pages.page_bytes()
            && (pages.drop_spare() || self.empty_a_page(moved))
    }

    #[inline(never)]
    fn empty_a_page(
        &mut self,
        mut moved: impl FnMut(Location, Location, Record<'_, true>),
    ) -> bool {
        let Some(page) = self.pages.next_to_empty().filter(|_| self.can_move_records()) else {
            return false;
        };
        let queue = self.pages.queue_of(page);
        let records: SmallVec<_, GROUP> =
            self.pages.records(page).map(|(at, record)| (at, self.hash(record.key()))).collect();
        if self.pages.is_last(page) {
            // SAFETY: `records` has just been read from the page, so a record is at this location.
            let bytes = stride(unsafe { self.pages.record(records[0].0) }.layout().len());
            self.pages.add_page(queue, bytes).expect("there are pages to spare");
        }
        for group in records.chunks(GROUP) {
            group.iter().for_each(|&(_, hash)| self.index.prefetch(hash));
            // SAFETY: moving one record moves no other, so the remaining locations stay valid.
            group.iter().for_each(|&found| unsafe { self.move_to(queue, found, &mut moved) });
        }
        true
    }

    /// # Safety
    /// A record is at `from`, and the table is not nearly full.
    #[inline(always)]
    unsafe fn move_to(
        &mut self,
        queue: usize,
        (from, hash): (Location, KeyHash),
        moved: &mut impl FnMut(Location, Location, Record<'_, true>),
    ) {
        // SAFETY: the caller guarantees a record at `from`. The copy is only lent to `moved`,
        // before the table changes again.
        let copy = unsafe { self.requeue(hash, (from, self.pages.record(from).detach()), queue) };
        let (to, record) = copy.expect("there are pages to spare");
        moved(from, to, record);
    }

    /// Moves each record to the queue that `choose` returns, given its present queue and the
    /// record. A whole page is transferred to the queue chosen for its first record, so only
    /// records that belong elsewhere are copied. `moved` is called for those.
    pub fn regroup(
        &mut self,
        mut choose: impl FnMut(usize, Record<'_, true>) -> usize,
        mut moved: impl FnMut(Location, Location, Record<'_, true>),
    ) {
        let mut strays = Vec::new();
        for page in 0..self.pages.count() {
            let old = self.pages.queue_of(page);
            let mut first = None;
            for (at, record) in self.pages.records(page) {
                let queue = choose(old, record);
                if queue != *first.get_or_insert(queue) {
                    strays.push((queue, at));
                }
            }
            if let Some(new) = first
                && new != old
            {
                self.pages.transfer(page, new);
            }
        }
        for (queue, at) in strays {
            assert!(self.can_move_records(), "the shard cannot address another page");
            // SAFETY: the loop above found a record at `at`, and moving one record moves no other.
            unsafe {
                self.move_to(queue, (at, self.hash(self.pages.record(at).key())), &mut moved)
            };
        }
    }

    /// As [`Defragment`], for one of the [pages](Self::page_count). Page 0 also defragments the
    /// index. No [`Location`] changes.
    pub fn defragment(&mut self, page: usize) -> bool {
        self.pages.defragment(page) | (page == 0 && self.index.defragment())
    }

    /// Calls `edit` with the flags and the mutable value of each record in a page.
    pub fn edit_values(&mut self, page: usize, mut edit: impl FnMut(u8, &mut [u8])) {
        for (_, record) in self.pages.records(page) {
            // SAFETY: no page is shared, `&mut self` is held, and the walk reads only headers.
            edit(record.flags(), unsafe { record.value_unchecked_mut() });
        }
    }

    /// Every record, in no particular order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Found<'_>> {
        (0..self.pages.count()).flat_map(|page| self.pages.records(page))
    }

    /// One more than the highest [`Location::page`] that a record may have now.
    pub fn page_count(&self) -> usize {
        self.pages.count()
    }

    /// The records whose [`Location::page`] is `page`.
    #[inline]
    pub fn page_records(&self, page: usize) -> impl Iterator<Item = Found<'_>> {
        self.pages.records(page)
    }

    /// As [`Table::scan`](crate::Table::scan).
    pub fn scan<'a>(&'a self, cursor: u32, mut visit: impl FnMut(Record<'a, true>)) -> u32 {
        // SAFETY: every handle in the index is the location of a record.
        let visit = |handle| visit(unsafe { self.pages.record(Location(handle)) });
        self.index.scan(cursor, &(&self.pages, &self.hasher), visit)
    }

    /// A record drawn uniformly.
    pub fn random(&self, rng: &mut impl Rng) -> Option<Record<'_, true>> {
        // SAFETY: every handle in the index is the location of a record.
        (!self.is_empty()).then(|| unsafe { self.pages.record(Location(self.index.random(rng))) })
    }
}

/// Only the table's own index calls these methods, so each handle is the location of a record.
impl Keys for (&Pages, &KeyHasher) {
    #[inline]
    fn prefetch(&self, handle: Handle) {
        self.0.prefetch(Location(handle));
    }

    #[inline(always)]
    fn hash(&self, handle: Handle) -> KeyHash {
        // SAFETY: the handle comes from the table's index, so it is the location of a record.
        self.1.hash(unsafe { self.0.record(Location(handle)) }.key())
    }
}
