//! Joins the index to the arena.

use std::fmt;

use rand::Rng;
use smallvec::SmallVec;

use crate::arena::Arena;
use crate::block::PAGE_BYTES;
use crate::index::{Index, Keys};
use crate::{Full, Handle, KeyHash, KeyHasher, Record};

/// A map from byte keys to byte values.
///
/// A plain table can be cloned, copy-on-write. A `MARKED` one cannot; it gives each record a
/// [mark](Record::mark) instead. A [`Handle`] that names no record makes a method panic, and so does
/// moving or removing a record under a [`KeyHash`] that is not its key's.
#[repr(C)]
pub struct Table<const MARKED: bool = false> {
    index: Index,
    arena: Arena,
    len: usize,
    hasher: KeyHasher,
}

impl Table {
    /// An empty table with a random seed. It allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty table whose index is as `len` records will make it, so that adding them rehashes little.
    pub fn for_len(len: usize) -> Self {
        Self { index: Index::for_len(len), ..Self::default() }
    }
}

impl Clone for Table {
    fn clone(&self) -> Self {
        Self {
            index: self.index.clone(),
            arena: self.arena.clone(),
            hasher: self.hasher.clone(),
            len: self.len,
        }
    }
}

impl<const MARKED: bool> Default for Table<MARKED> {
    fn default() -> Self {
        Self::with_hasher(KeyHasher::new())
    }
}

impl<const MARKED: bool> fmt::Debug for Table<MARKED> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("len", &self.len)
            .field("heap_bytes", &self.heap_bytes())
            .finish()
    }
}

impl<const MARKED: bool> Table<MARKED> {
    /// An empty table whose hashes the caller can compute without it.
    pub fn with_hasher(hasher: KeyHasher) -> Self {
        Self { index: Index::default(), arena: Arena::default(), hasher, len: 0 }
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes held, free slots included. Pages shared with a clone count for both.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.index.heap_bytes() + self.arena.heap_bytes()
    }

    /// The bytes that live records and the index take.
    pub fn live_bytes(&self) -> usize {
        self.index.heap_bytes() + self.arena.live_bytes()
    }

    /// At least [`Self::heap_bytes`], counting ahead the free slots that new pages will bring.
    ///
    /// It moves record by record where `heap_bytes` moves page by page. So a cache that bounds it evicts about
    /// one record for each that it adds, and the new record takes the old one's slot.
    #[inline(always)]
    pub fn steady_bytes(&self) -> usize {
        self.heap_bytes()
            + self.arena.unavoidable_free_bytes().saturating_sub(self.arena.free_bytes())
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
        if let Some(bucket) = self.index.home(hash)
            && let Some(slot) = bucket.matching(hash.tag()).next()
        {
            self.arena.prefetch(bucket.handle(slot));
        }
    }

    /// Starts loading a record.
    #[inline(always)]
    pub fn prefetch_handle(&self, handle: Handle) {
        self.arena.prefetch(handle);
    }

    /// The record with this key.
    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<Record<'_, MARKED>> {
        self.find(self.hash(key), key).map(|(_, record)| record)
    }

    /// The record with this key, whose hash is already known.
    #[inline(always)]
    pub fn find(&self, hash: KeyHash, key: &[u8]) -> Option<(Handle, Record<'_, MARKED>)> {
        // Nearly every search ends at its first candidate, or finds that there is none.
        let bucket = self.index.home(hash)?;
        if let Some(slot) = bucket.matching(hash.tag()).next() {
            let handle = bucket.handle(slot);
            // SAFETY: the index holds only handles that name records.
            if let Some(record) = unsafe { self.arena.get_if_short(handle, key) } {
                return Some((handle, record));
            }
        } else if !bucket.was_passed_by(hash.tag()) {
            return None;
        }
        self.search(hash, key).map(|handle| (handle, self.record(handle)))
    }

    #[cold]
    fn search(&self, hash: KeyHash, key: &[u8]) -> Option<Handle> {
        self.index.find(hash, |handle| self.record(handle).has_key(key).then_some(handle))
    }

    /// A record that has this hash and is `wanted`, for callers that remember hashes rather than keys.
    #[inline(always)]
    pub fn find_by_hash(
        &self,
        hash: KeyHash,
        wanted: impl Fn(Record<'_, MARKED>) -> bool,
    ) -> Option<(Handle, Record<'_, MARKED>)> {
        self.index.find(
            hash,
            #[inline(always)]
            |handle| {
                let record = self.arena.get(handle)?;
                (wanted(record) && self.hash(record.key()) == hash).then_some((handle, record))
            },
        )
    }

    /// The record that a handle names.
    #[inline(always)]
    pub fn record(&self, handle: Handle) -> Record<'_, MARKED> {
        self.arena.record(handle)
    }

    /// Adds a record for a key that is absent. The caller fills in the value, which starts as arbitrary bytes.
    /// Only the low four bits of `flags` are kept.
    #[inline(always)]
    pub fn insert(
        &mut self,
        hash: KeyHash,
        key: &[u8],
        flags: u8,
        value_len: usize,
    ) -> Result<(Handle, &mut [u8]), Full> {
        // SAFETY: the record is new, and its value is lent only while `&mut self` is held.
        unsafe {
            let (handle, record) = self.insert_record(hash, key, flags, value_len)?;
            Ok((handle, record.value_unchecked_mut()))
        }
    }

    /// # Safety
    /// The record, which may be written to, is used only until the table next changes.
    #[inline(always)]
    pub(crate) unsafe fn insert_record<'a>(
        &mut self,
        hash: KeyHash,
        key: &[u8],
        flags: u8,
        value_len: usize,
    ) -> Result<(Handle, Record<'a>), Full> {
        self.index.reserve(hash, &(&self.arena, &self.hasher))?;
        // SAFETY: the caller's promise.
        let (handle, record) = unsafe { self.arena.insert(key, (0, flags), value_len) }?;
        self.index.insert(hash, handle);
        self.len += 1;
        Ok((handle, record))
    }

    /// A record's value, to change in place.
    #[inline(always)]
    pub fn value_mut(&mut self, handle: Handle) -> &mut [u8] {
        self.arena.value_mut(handle)
    }

    /// Replaces a record's four flag bits.
    #[inline]
    pub fn set_flags(&mut self, handle: Handle, flags: u8) {
        // SAFETY: the record is read just before its one use.
        let same = unsafe {
            let old = self.arena.own_record(handle);
            self.arena.reshape((handle, old), flags, (old.value().len(), 0), true)
        };
        debug_assert!(same.is_ok_and(|(same, _)| same == handle));
    }

    /// Gives a value a new length, and returns the record's handle from now on. At least its first
    /// `kept` bytes stay, if it has that many; the rest are arbitrary.
    #[inline]
    pub fn resize(
        &mut self,
        hash: KeyHash,
        handle: Handle,
        value_len: usize,
        kept: usize,
    ) -> Result<Handle, Full> {
        // SAFETY: the record is read just before its one use.
        unsafe {
            let old = self.arena.own_record(handle);
            Ok(self.reshape_record(hash, (handle, old), old.flags(), (value_len, kept))?.0)
        }
    }

    /// The record may be written to until the table next changes.
    ///
    /// # Safety
    /// `old` is the handle's record as it is now, in a page that is not shared.
    #[inline(always)]
    pub(crate) unsafe fn reshape_record<'a>(
        &mut self,
        hash: KeyHash,
        (handle, old): (Handle, Record<'_>),
        flags: u8,
        lens: (usize, usize),
    ) -> Result<(Handle, Record<'a>), Full> {
        // SAFETY: the caller's promise.
        let (moved, record) = unsafe { self.arena.reshape((handle, old), flags, lens, true) }?;
        if moved != handle {
            self.index.replace(hash, handle, moved);
            self.arena.remove(handle);
        }
        Ok((moved, record))
    }

    /// Removes a record. No other record moves.
    #[inline(always)]
    pub fn remove(&mut self, hash: KeyHash, handle: Handle) {
        self.index.remove(hash, handle, &(&self.arena, &self.hasher));
        self.arena.remove(handle);
        self.len -= 1;
        if self.len == 0 {
            self.clear();
        }
    }

    #[cold]
    fn clear(&mut self) {
        (self.index, self.arena) = Default::default();
    }

    /// If a third of the arena is holes, or more of a small one, frees one page by moving its records. Call it after removing or resizing.
    ///
    /// `moved` gets each record's old and new handle. During that call both can be read.
    #[inline(always)]
    pub fn compact(&mut self, moved: impl FnMut(&Self, Handle, Handle)) {
        let (free, live) = (self.arena.free_bytes(), self.arena.live_bytes());
        if free > live / 2 + (live / 2).min(PAGE_BYTES) && self.arena.may_be_loose() {
            self.evacuate_page(moved);
        }
    }

    /// As [`Self::compact`], but whenever that could lower [`Self::steady_bytes`]. Returns whether it freed a page.
    #[inline(always)]
    pub fn tighten(&mut self, moved: impl FnMut(&Self, Handle, Handle)) -> bool {
        self.arena.may_be_loose()
            && self.arena.free_bytes() > self.arena.unavoidable_free_bytes()
            && self.evacuate_page(moved)
    }

    #[inline(never)]
    fn evacuate_page(&mut self, mut moved: impl FnMut(&Self, Handle, Handle)) -> bool {
        let Some(page) = self.arena.start_evacuation() else { return false };
        let records = self.page_records(page).map(|(at, record)| (at, self.hash(record.key())));
        let records: SmallVec<[_; 32]> = records.collect();
        for group in records.chunks(16) {
            group.iter().for_each(|&(_, hash)| self.index.prefetch(hash));
            for &(from, hash) in group {
                // SAFETY: the record is read just before its one use.
                let copy = unsafe {
                    let old = self.arena.own_record(from);
                    let len = old.value().len();
                    self.arena.reshape((from, old), old.flags(), (len, len), false)
                };
                let (to, _) = copy.expect("an evacuation starts with pages to spare");
                self.index.replace(hash, from, to);
                moved(self, from, to);
            }
        }
        self.arena.finish_evacuation(page);
        true
    }

    /// Every record, in memory order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Handle, Record<'_, MARKED>)> + Clone {
        (0..self.arena.page_count()).flat_map(|page| self.page_records(page))
    }

    /// One more than the highest [`Handle::page`] that a record may have now.
    pub fn page_count(&self) -> usize {
        self.arena.page_count()
    }

    /// The records whose [`Handle::page`] is `page`.
    #[inline]
    pub fn page_records(
        &self,
        page: usize,
    ) -> impl Iterator<Item = (Handle, Record<'_, MARKED>)> + Clone {
        self.arena.page_records(page, 0)
    }

    /// The record that follows `handle` in memory order, going round at the end. The handle may be stale.
    #[inline]
    pub fn next_after(&self, handle: Handle) -> Option<(Handle, Record<'_, MARKED>)> {
        self.arena.next_after(handle)
    }

    /// Visits a few records and returns the next cursor. Start at zero, and stop when zero comes back.
    ///
    /// A record that is present throughout a scan is visited exactly once, however the table changes between calls.
    pub fn scan<'a>(
        &'a self,
        cursor: u32,
        mut visit: impl FnMut(Handle, Record<'a, MARKED>),
    ) -> u32 {
        self.index
            .scan(cursor, &(&self.arena, &self.hasher), |handle| visit(handle, self.record(handle)))
    }

    /// A record drawn uniformly.
    pub fn random(&self, rng: &mut impl Rng) -> Option<(Handle, Record<'_, MARKED>)> {
        let handle = (!self.is_empty()).then(|| self.index.random(rng))?;
        Some((handle, self.record(handle)))
    }
}

impl Keys for (&Arena, &KeyHasher) {
    #[inline]
    fn prefetch(&self, handle: Handle) {
        self.0.prefetch(handle);
    }

    #[inline(always)]
    fn hash(&self, handle: Handle) -> KeyHash {
        self.1.hash(self.0.record::<false>(handle).key())
    }
}
