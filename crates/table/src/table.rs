//! Joins the index to the arena.

use std::fmt;

use rand::Rng;
use smallvec::SmallVec;

use shardis_heap::Defragment;

use crate::arena::Arena;
use crate::block::PAGE_BYTES;
use crate::index::{Index, Keys};
use crate::record::Header;
use crate::{Full, Handle, KeyHash, KeyHasher, Record};

/// A map from byte keys to byte values.
///
/// A clone is copied on write. A [`Handle`] that names no record makes a method panic, and so does
/// moving or removing a record under a [`KeyHash`] that is not its key's.
#[derive(Clone)]
#[repr(C)]
pub struct Table {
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

    /// An empty table whose index is sized for `len` records, so that adding them rehashes little.
    pub fn for_len(len: usize) -> Self {
        Self { index: Index::for_len(len), ..Self::default() }
    }

    /// As [`Self::for_len`], for values that all have `value_len` bytes and no flags. That saves two bytes a
    /// record, and any other value makes a method panic.
    pub fn with_fixed_values(len: usize, value_len: u8) -> Self {
        Self { arena: Arena::new(Header::Bare(value_len)), ..Self::for_len(len) }
    }
}

impl Default for Table {
    fn default() -> Self {
        Self::with_hasher(KeyHasher::new())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("len", &self.len)
            .field("heap_bytes", &self.heap_bytes())
            .finish()
    }
}

impl Table {
    /// An empty table that uses `hasher`, so that the caller can hash keys without the table.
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
            self.arena.prefetch(handle);
        }
    }

    /// Starts loading a record.
    #[inline(always)]
    pub fn prefetch_handle(&self, handle: Handle) {
        self.arena.prefetch(handle);
    }

    /// The record with this key.
    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<Record<'_>> {
        self.find(self.hash(key), key).map(|(_, record)| record)
    }

    /// The record with this key, whose hash is already known.
    #[inline(always)]
    pub fn find(&self, hash: KeyHash, key: &[u8]) -> Option<(Handle, Record<'_>)> {
        self.index.find(
            hash,
            // SAFETY: the index holds only handles that name records.
            #[inline(always)]
            |handle| unsafe { self.arena.get_if_short(handle, key) },
            move |handle| self.record(handle).has_key(key),
            #[inline(always)]
            |handle| self.record(handle),
        )
    }

    /// The record that a handle names.
    #[inline(always)]
    pub fn record(&self, handle: Handle) -> Record<'_> {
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
        self.index.reserve(hash, &(&self.arena, &self.hasher))?;
        // SAFETY: the record is new, and its value is lent only while `&mut self` is held.
        unsafe {
            let (handle, record) = self.arena.insert(key, flags, value_len)?;
            self.index.insert(hash, handle);
            self.len += 1;
            Ok((handle, record.value_unchecked_mut()))
        }
    }

    /// A record's value, to change in place.
    #[inline(always)]
    pub fn value_mut(&mut self, handle: Handle) -> &mut [u8] {
        self.arena.value_mut(handle)
    }

    /// Replaces a record's four flag bits.
    #[inline]
    pub fn set_flags(&mut self, handle: Handle, flags: u8) {
        // SAFETY: `old` comes straight from `own_record`, and is used only in the `reshape` call.
        let same = unsafe {
            let old = self.arena.own_record(handle);
            self.arena.reshape((handle, old), flags, (old.value().len(), 0), true)
        };
        debug_assert!(same.is_ok_and(|(same, _)| same == handle));
    }

    /// Gives a value a new length, and returns the record's handle, which may have changed. The
    /// first `kept` bytes are preserved, as far as both lengths allow. The rest are arbitrary.
    #[inline]
    pub fn resize(
        &mut self,
        hash: KeyHash,
        handle: Handle,
        value_len: usize,
        kept: usize,
    ) -> Result<Handle, Full> {
        // SAFETY: `old` comes straight from `own_record`, and is used only in the `reshape` call.
        let (moved, _) = unsafe {
            let old = self.arena.own_record(handle);
            self.arena.reshape((handle, old), old.flags(), (value_len, kept), true)
        }?;
        if moved != handle {
            self.index.replace(hash, handle, moved);
            self.arena.remove(handle);
        }
        Ok(moved)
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
        self.index = Index::default();
        self.arena = Arena::new(self.arena.header());
    }

    /// Frees one page by moving its records, if over half of the arena is free slots. A small arena
    /// tolerates a larger share. Call it after removing or resizing.
    ///
    /// `moved` gets each record's old and new handle. Both handles are valid during that call.
    #[inline(always)]
    pub fn compact(&mut self, moved: impl FnMut(&Self, Handle, Handle)) {
        let (free, live) = (self.arena.free_bytes(), self.arena.live_bytes());
        if free > live + (live / 2).min(PAGE_BYTES) && self.arena.may_be_loose() {
            self.evacuate_page(moved);
        }
    }

    #[inline(never)]
    fn evacuate_page(&mut self, mut moved: impl FnMut(&Self, Handle, Handle)) {
        let Some(page) = self.arena.start_evacuation() else { return };
        let records =
            self.arena.page_records(page).map(|(at, record)| (at, self.hash(record.key())));
        let records: SmallVec<_, 32> = records.collect();
        for group in records.chunks(16) {
            group.iter().for_each(|&(_, hash)| self.index.prefetch(hash));
            for &(from, hash) in group {
                // SAFETY: `old` comes straight from `own_record`, and is not used after `reshape`.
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
    }

    /// Every record, in memory order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Handle, Record<'_>)> + Clone {
        (0..self.arena.page_count()).flat_map(|page| self.arena.page_records(page))
    }

    /// Visits a few records and returns the next cursor. Start at zero, and stop when zero comes back.
    ///
    /// A record that is present throughout a scan is visited exactly once, however the table changes between calls.
    pub fn scan<'a>(&'a self, cursor: u32, mut visit: impl FnMut(Handle, Record<'a>)) -> u32 {
        self.index
            .scan(cursor, &(&self.arena, &self.hasher), |handle| visit(handle, self.record(handle)))
    }

    /// A record drawn uniformly.
    pub fn random(&self, rng: &mut impl Rng) -> Option<(Handle, Record<'_>)> {
        if self.is_empty() {
            return None;
        }
        let handle = self.index.random(rng);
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
        self.1.hash(self.0.record(handle).key())
    }
}

impl Defragment for Table {
    fn defragment(&mut self) -> bool {
        self.index.defragment() | self.arena.defragment()
    }
}
