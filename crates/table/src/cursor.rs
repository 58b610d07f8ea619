//! A key's place in a table, for several steps on one record with one lookup.

use crate::{Full, Handle, KeyHash, Record, Table};

/// A key's place in a marked table, whether or not it has a record.
pub struct Cursor<'a> {
    table: &'a mut Table<true>,
    hash: KeyHash,
    /// Invariant: read since the table last changed.
    found: Option<(Handle, Record<'a, true>)>,
}

impl Table<true> {
    /// The place of `key`.
    #[inline(always)]
    pub fn cursor(&mut self, hash: KeyHash, key: &[u8]) -> Cursor<'_> {
        // SAFETY: only the cursor can change the table, and it keeps its invariant.
        let found =
            self.find(hash, key).map(|(handle, record)| (handle, unsafe { record.detach() }));
        Cursor { table: self, hash, found }
    }
}

impl<'a> Cursor<'a> {
    /// The place of the record that has this hash and handle.
    #[inline(always)]
    pub fn at(table: &'a mut Table<true>, hash: KeyHash, handle: Handle) -> Self {
        // SAFETY: as in `Table::cursor`.
        let found = Some((handle, unsafe { table.record(handle).detach() }));
        Self { table, hash, found }
    }

    /// The table.
    #[inline(always)]
    pub fn table(&self) -> &Table<true> {
        self.table
    }

    /// The key's hash.
    #[inline(always)]
    pub fn hash(&self) -> KeyHash {
        self.hash
    }

    /// The key's record, if it has one.
    #[inline(always)]
    pub fn get(&self) -> Option<(Handle, Record<'_, true>)> {
        self.found
    }

    /// The record's value to change in place, which is empty if there is no record.
    #[inline(always)]
    pub fn value_mut(&mut self) -> &mut [u8] {
        let Some((_, record)) = self.found else { return &mut [] };
        // SAFETY: the record is current, a marked table shares no page, and `&mut self` is held.
        unsafe { record.value_unchecked_mut() }
    }

    /// Gives the key a record with these flags and a value of this length, as [`Table::insert`] or
    /// [`Table::resize`] does. `key` is the one that the cursor was made for.
    #[inline(always)]
    pub fn put(
        &mut self,
        key: &[u8],
        flags: u8,
        value_len: usize,
        kept: usize,
    ) -> Result<Handle, Full> {
        // Forgotten first, so that no panic leaves a stale record behind.
        let found = self.found.take();
        // SAFETY: the record is current, and a marked table shares no page.
        let put = unsafe {
            match found {
                None => self.table.insert_record(self.hash, key, flags, value_len),
                Some((handle, old)) => self.table.reshape_record(
                    self.hash,
                    (handle, old.detach()),
                    flags,
                    (value_len, kept),
                ),
            }
        };
        // SAFETY: as in `Table::cursor`. A failure changes no record.
        self.found =
            put.map_or(found, |(handle, record)| Some((handle, unsafe { record.detach() })));
        put.map(|(handle, _)| handle)
    }

    /// Removes the record, if there is one.
    #[inline(always)]
    pub fn remove(&mut self) {
        if let Some((handle, _)) = self.found.take() {
            self.table.remove(self.hash, handle);
        }
    }

    /// Forgets the record, and then does as [`Table::compact`].
    #[inline(always)]
    pub fn compact(&mut self, moved: impl FnMut(&Table<true>, Handle, Handle)) {
        self.found = None;
        self.table.compact(moved);
    }
}
