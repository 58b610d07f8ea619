//! A key's place in a database: the only code that writes records.

use std::sync::Arc;

use shardis_bytes::copy_bytes;
use shardis_table::{Cursor, KeyHash};

use crate::limit::budget::Rules;
use crate::record::entry::{DEADLINE_BYTES, HAS_DEADLINE, Object, Outside, Stored, TEXT};
use crate::shard::db::Books;
use crate::snapshot::queue::Outlet;
use crate::{Kind, Result};

/// Invariant: every record of the table has the layout that `entry` describes, and owns what it
/// points at.
pub(crate) struct Place<'a> {
    cursor: Cursor<'a>,
    books: &'a mut Books,
}

/// What a write needs beside the value.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub key: &'a [u8],
    pub deadline: Option<u64>,
    pub rules: &'a Rules,
}

impl<'a> Place<'a> {
    /// # Safety
    /// The invariant holds.
    #[inline(always)]
    pub unsafe fn new(cursor: Cursor<'a>, books: &'a mut Books) -> Self {
        Self { cursor, books }
    }

    #[inline(always)]
    pub fn stored(&self) -> Option<Stored<'_>> {
        // SAFETY: the invariant.
        self.cursor.get().map(|(_, record)| unsafe { Stored::new(record) })
    }

    /// Counts a use of the key, or prepares for its insertion.
    #[inline(always)]
    pub fn touch(&self) {
        match self.cursor.get() {
            Some((_, record)) => self.books.policy.touch(record.mark()),
            None => self.books.policy.prefetch(self.cursor.hash()),
        }
    }

    /// Starts loading the index entry of another key.
    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        self.cursor.table().prefetch(hash);
    }

    /// Hands the record to a snapshot that still needs it. This comes before any change to it.
    /// Returns the snapshot's outlet, if that is full.
    pub fn preserve(&mut self) -> Option<&Arc<Outlet>> {
        let (cut, (handle, record)) = (self.books.cut.as_mut()?, self.cursor.get()?);
        // SAFETY: the invariant.
        cut.preserve(handle, unsafe { Stored::new(record) });
        Some(&cut.outlet).filter(|outlet| outlet.is_full())
    }

    /// Replaces an inline value of the same kind and length that has no deadline, if that is what is there.
    #[inline(always)]
    pub fn overwrite(&mut self, kind: Kind, bytes: &[u8]) -> bool {
        let fits = self.cursor.get().is_some_and(|(_, record)| {
            record.flags() == kind as u8 && record.value().len() == bytes.len()
        });
        if fits {
            copy_bytes(self.cursor.value_mut(), bytes);
        }
        fits
    }

    /// Makes `bytes`, a string or a packed collection, the key's value. Returns the old value, if
    /// that lay outside the arena.
    #[inline(always)]
    pub fn put_inline(
        &mut self,
        kind: Kind,
        bytes: &[u8],
        terms: Terms<'_>,
    ) -> Result<Option<Outside>> {
        let old = self.stored().and_then(Stored::raw_outside);
        copy_bytes(self.reshape(kind as u8, (bytes.len(), 0), terms)?, bytes);
        // SAFETY: the record that pointed at it has just been overwritten.
        Ok(unsafe { self.disown(old) })
    }

    /// As [`Self::put_inline`], for a value that the record will point at.
    pub fn put_outside(&mut self, value: Outside, terms: Terms<'_>) -> Result<Option<Outside>> {
        const LEN: usize = size_of::<usize>();
        // The record becomes a string first, so that it never claims a pointer that it lacks.
        let old = self.put_inline(Kind::String, &[0; LEN], terms)?;
        self.books.outside_bytes += value.bytes();
        let (shape, address) = value.into_raw();
        self.cursor.value_mut()[..LEN].copy_from_slice(&address);
        self.reshape(shape, (LEN, LEN), terms).map(|_| old)
    }

    /// Changes the deadline of a key that exists.
    pub fn set_deadline(&mut self, terms: Terms<'_>) -> Result<()> {
        let stored = self.stored().expect("the key exists");
        let (shape, len) = (stored.shape(), stored.payload().len());
        self.reshape(shape, (len, len), terms).map(drop)
    }

    /// Makes the key an inline string of at least `len`, by adding zeros, and lends it. It must be
    /// absent or an inline string already.
    #[inline]
    pub fn text_mut(&mut self, len: usize, terms: Terms<'_>) -> Result<&mut [u8]> {
        assert!(self.stored().is_none_or(|stored| stored.shape() == TEXT));
        match self.stored().map(|stored| stored.payload().len()) {
            Some(old_len) if old_len >= len => Ok(&mut self.cursor.value_mut()[..old_len]),
            old_len => {
                let kept = old_len.unwrap_or(0);
                let text = self.reshape(TEXT, (len, kept), terms)?;
                text[kept..].fill(0);
                Ok(text)
            }
        }
    }

    /// Gives the record a shape, a payload of `len` that starts with `kept` old bytes, and a deadline.
    #[inline(always)]
    fn reshape(
        &mut self,
        shape: u8,
        (len, kept): (usize, usize),
        terms: Terms<'_>,
    ) -> Result<&mut [u8]> {
        let old =
            self.cursor.get().map(|(handle, record)| (handle, record.flags() & HAS_DEADLINE != 0));
        let has_deadline = terms.deadline.is_some();
        let (flag, extra) = if has_deadline { (HAS_DEADLINE, DEADLINE_BYTES) } else { (0, 0) };
        let handle = self.cursor.put(terms.key, shape | flag, len + extra, kept)?;
        if let Some((from, _)) = old.filter(|&(from, _)| from != handle) {
            self.books.due.moved(from, handle);
        }
        if let Some(cut) = &mut self.books.cut {
            cut.settle(handle);
        }
        if let Some(deadline) = terms.deadline {
            self.cursor.value_mut()[len..].copy_from_slice(&deadline.to_ne_bytes());
            self.books.due.note(handle, deadline);
        }
        let had_deadline = old.map(|(_, had_deadline)| had_deadline);
        if had_deadline != Some(has_deadline) {
            self.books.with_deadline += usize::from(has_deadline);
            self.books.with_deadline -= usize::from(had_deadline == Some(true));
            let may_evict = terms.rules.may_evict(terms.key, has_deadline);
            if let Some((_, record)) = self.cursor.get().filter(|_| may_evict || old.is_some()) {
                self.books.policy.classify(
                    self.cursor.table(),
                    self.cursor.hash(),
                    record,
                    may_evict,
                );
            }
        }
        Ok(&mut self.cursor.value_mut()[..len])
    }

    /// # Safety
    /// `raw` is from a record of this table that no longer points at it.
    #[inline(always)]
    unsafe fn disown(&mut self, raw: Option<(u8, usize)>) -> Option<Outside> {
        let (shape, address) = raw?;
        // SAFETY: the caller's promise, and the invariant.
        let value = unsafe { Outside::from_raw(shape, address) };
        self.books.outside_bytes -= value.bytes();
        Some(value)
    }

    /// Takes a long string out of its record, which is left holding zeros. Putting one back with a
    /// deadline as before cannot then fail.
    pub fn take_blob(&mut self, terms: Terms<'_>) -> Option<Arc<Vec<u8>>> {
        let deadline = self.stored().filter(|stored| stored.blob().is_some())?.deadline();
        match self.put_inline(Kind::String, &[0; size_of::<usize>()], Terms { deadline, ..terms }) {
            Ok(Some(Outside::Blob(blob))) => Some(blob),
            _ => unreachable!("the record held a blob, and keeps its length"),
        }
    }

    /// A long string to edit in place, unless a reader still shares it.
    #[inline]
    pub fn unshared_blob(&mut self) -> Option<&mut [u8]> {
        let mut blob = self.stored()?.borrow_blob()?;
        let bytes: *mut [u8] = Arc::get_mut(&mut blob)?.as_mut_slice();
        // SAFETY: the record holds the only count, and `&mut self` keeps everyone else from it.
        Some(unsafe { &mut *bytes })
    }

    /// A big collection, to edit. Follow with [`Self::recount`].
    #[inline(always)]
    pub fn object_mut(&mut self) -> Option<&mut Object> {
        // SAFETY: the record owns the object, and `&mut self` keeps everyone else from it.
        self.stored()?.object_pointer().map(|object| unsafe { &mut *object })
    }

    /// Counts a big collection at `bytes` from now on, and returns whether that is a change.
    #[inline(always)]
    pub fn recount(&mut self, bytes: usize) -> bool {
        let Some(object) = self.object_mut().filter(|it| it.counted_bytes != bytes) else {
            return false;
        };
        let counted = std::mem::replace(&mut object.counted_bytes, bytes);
        self.books.outside_bytes = self.books.outside_bytes + bytes - counted;
        true
    }

    /// Has the record looked at again by `deadline`.
    #[inline]
    pub fn note_due(&mut self, deadline: u64) {
        if let Some((handle, _)) = self.cursor.get() {
            self.books.due.note(handle, deadline);
        }
    }

    /// Removes the key, and returns its value if that lay outside the arena. No other record moves.
    #[inline(always)]
    pub fn remove(&mut self) -> Option<Outside> {
        let (_, record) = self.cursor.get()?;
        self.books.with_deadline -= usize::from(record.flags() & HAS_DEADLINE != 0);
        self.books.policy.release(record);
        let raw = self.stored()?.raw_outside();
        self.cursor.remove();
        if self.cursor.table().is_empty() {
            (self.books.policy, self.books.due) = Default::default();
        } else {
            self.books.policy.trim_ring(self.cursor.table());
        }
        // SAFETY: the record has just been removed.
        unsafe { self.disown(raw) }
    }

    /// Frees a page if much of the arena is holes. Records may move, so the key's is forgotten.
    #[inline(always)]
    pub fn compact(&mut self) {
        // SAFETY: the invariant.
        self.cursor.compact(|table, from, to| unsafe { self.books.moved(table, from, to) });
    }
}
