//! A key's place in a table, for several steps on one record with one lookup.

use super::{FifoTable, Location, Placement};
use crate::{Full, KeyHash, Record};

/// A key's place in a [`FifoTable`], whether or not it has a record.
pub struct Cursor<'a> {
    table: &'a mut FifoTable,
    hash: KeyHash,
    /// The key's record, if it has one. Invariant: it was read after the table last changed.
    found: Option<(Location, Record<'a, true>)>,
}

impl FifoTable {
    /// Looks up `key`, and returns a cursor for it whether or not it has a record.
    #[inline(always)]
    pub fn cursor(&mut self, hash: KeyHash, key: &[u8]) -> Cursor<'_> {
        // SAFETY: while the cursor lives only it can change the table, and it refreshes `found` on
        // every change.
        let found = self.find(hash, key).map(|(at, record)| (at, unsafe { record.detach() }));
        Cursor { table: self, hash, found }
    }
}

impl Cursor<'_> {
    /// The table.
    #[inline(always)]
    pub fn table(&self) -> &FifoTable {
        self.table
    }

    /// The key's hash.
    #[inline(always)]
    pub fn hash(&self) -> KeyHash {
        self.hash
    }

    /// The key's record, if it has one.
    #[inline(always)]
    pub fn get(&self) -> Option<(Location, Record<'_, true>)> {
        self.found
    }

    /// The record's value to change in place, which is empty if there is no record.
    #[inline(always)]
    pub fn value_mut(&mut self) -> &mut [u8] {
        let Some((_, record)) = self.found else { return &mut [] };
        // SAFETY: the record is current, no page is shared, and `&mut self` is held.
        unsafe { record.value_unchecked_mut() }
    }

    /// Gives the key a record with these four bits of flags and a value of `len` bytes. Up to
    /// `kept` bytes are carried over from the old value, and the rest are arbitrary. `key` must be
    /// the key that the cursor was made for. Without a `placement`, an existing record stays in its
    /// queue and a new one joins queue 0.
    #[inline(always)]
    pub fn put(
        &mut self,
        key: &[u8],
        flags: u8,
        (len, kept): (usize, usize),
        placement: Option<Placement>,
    ) -> Result<Location, Full> {
        // `found` is cleared first, so that a panic cannot leave a stale record in the cursor.
        let found = self.found.take();
        // SAFETY: the old record is current. The new one is kept only in `found`, which is
        // refreshed whenever the table changes.
        let put = unsafe {
            match found {
                None => {
                    self.table.insert(self.hash, key, flags, len, placement.unwrap_or_default())
                }
                Some(old) => self.table.reshape(self.hash, old, flags, (len, kept), placement),
            }
        };
        // A failure changes no record.
        self.found = put.ok().or(found);
        put.map(|(at, _)| at)
    }

    /// Removes the record, if there is one. No other record moves.
    #[inline(always)]
    pub fn remove(&mut self) {
        if let Some(old) = self.found.take() {
            // SAFETY: the record is current.
            unsafe { self.table.remove(self.hash, old) };
        }
    }

    /// Calls [`FifoTable::compact`]. That may move the record, so the cursor has no record
    /// afterwards.
    #[inline(always)]
    pub fn compact(&mut self, moved: impl FnMut(Location, Location, Record<'_, true>)) {
        let after_removal = self.found.take().is_none();
        self.table.compact(after_removal, moved);
    }
}
