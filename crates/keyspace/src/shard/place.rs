//! A key's place in a database, through which its record is written.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use shardis_bytes::{copy_bytes, copy_varied};
use shardis_heap::SharedBytes;
use shardis_table::{Cursor, FifoTable, KeyHash};
use shardis_types::{Kind, Result};

use super::books::Books;
use crate::eviction::{self, Class};
use crate::limit::{Room, Rules};
use crate::record::{DEADLINE_BYTES, Object, Outside, RawOutside, Shape, Stored};
use crate::snapshot::SnapshotQueue;

/// What a table's first key allocates besides its record: the database itself, an index and a page.
const FIRST_KEY_BYTES: usize = size_of::<(FifoTable, Books)>() + 512;

/// Invariant: every record of the table is a [`Stored`].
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
    /// Every record of the cursor's table must be a valid [`Stored`].
    #[inline(always)]
    pub unsafe fn new(cursor: Cursor<'a>, books: &'a mut Books) -> Self {
        Self { cursor, books }
    }

    #[inline(always)]
    pub fn stored(&self) -> Option<Stored<'_>> {
        // SAFETY: by `Place`'s invariant, every record of the table is a valid `Stored`.
        self.cursor.get().map(|(_, record)| unsafe { Stored::new(record) })
    }

    /// The class of the key, if it exists.
    #[inline(always)]
    pub fn class(&self) -> Option<Class> {
        self.queue().map(Class::of_queue)
    }

    #[inline(always)]
    fn queue(&self) -> Option<usize> {
        self.cursor.get().map(|(at, _)| self.cursor.table().queue_of(at))
    }

    /// Counts a use of the key, or prepares for its insertion.
    #[inline(always)]
    pub fn touch(&self) {
        match self.cursor.get() {
            Some((at, record)) => eviction::touch(self.cursor.table(), at, record),
            None => self.books.policy.prepare_to_add(self.cursor.table(), self.cursor.hash()),
        }
    }

    /// Starts loading the index entry of another key.
    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        self.cursor.table().prefetch(hash);
    }

    /// Copies the record out for a snapshot that still needs it. Call this before any change to the
    /// record. Returns the snapshot's queue if that is full, so that the caller can wait for it
    /// after unlocking.
    pub fn preserve(&mut self) -> Option<&Arc<SnapshotQueue>> {
        let (pending, (at, record)) = (self.books.pending.as_mut()?, self.cursor.get()?);
        // SAFETY: by `Place`'s invariant, every record of the table is a valid `Stored`.
        pending.preserve(at, unsafe { Stored::new(record) });
        Some(&pending.queue).filter(|queue| queue.is_full())
    }

    /// The room needed to give the key a new payload. `size` is the payload's length, and the bytes
    /// outside the page that it points at.
    #[inline(always)]
    pub fn room_to_put(&self, size: (usize, usize), terms: Terms<'_>) -> Room {
        let mut room = self.bytes_to_put(size, terms);
        if room.keys > 0 {
            let table = self.cursor.table();
            room.bytes += if table.is_empty() {
                FIRST_KEY_BYTES
            } else {
                table.index_growth(self.cursor.hash())
            };
        }
        room
    }

    /// As [`Self::room_to_put`], without the index, whose growth several keys may share.
    #[inline(always)]
    pub fn bytes_to_put(&self, (len, outside_bytes): (usize, usize), terms: Terms<'_>) -> Room {
        let len = len + terms.deadline.map_or(0, |_| DEADLINE_BYTES);
        let bytes = FifoTable::record_bytes(terms.key.len(), len) + outside_bytes;
        match self.stored() {
            Some(old) => Room::bytes(bytes.saturating_sub(old.bytes())),
            None => Room { bytes, keys: 1 },
        }
    }

    /// Overwrites the value in place, if it is inline, has the same kind and length, and has no
    /// deadline. Returns whether it did so.
    #[inline(always)]
    pub fn overwrite(&mut self, kind: Kind, bytes: &[u8]) -> bool {
        let fits = self.cursor.get().is_some_and(|(_, record)| {
            record.flags() == Shape::inline(kind).flags(false)
                && record.value().len() == bytes.len()
        });
        if fits {
            copy_bytes(self.cursor.value_mut(), bytes);
        }
        fits
    }

    /// Makes `bytes`, a string or a packed collection, the key's value. Returns the old value, if
    /// that lay outside its page.
    #[inline(always)]
    pub fn put_inline(
        &mut self,
        kind: Kind,
        bytes: &[u8],
        terms: Terms<'_>,
    ) -> Result<Option<Outside>> {
        let old = self.outside();
        copy_varied(self.reshape(Shape::inline(kind), (bytes.len(), 0), terms)?, bytes);
        // SAFETY: the record that pointed at `old` has just been overwritten.
        Ok(unsafe { self.disown(old) })
    }

    /// As [`Self::put_inline`], for a value that the record will point at.
    pub fn put_outside(&mut self, value: Outside, terms: Terms<'_>) -> Result<Option<Outside>> {
        let (old, bytes) = (self.outside(), value.bytes());
        let payload = self.reshape(value.shape(), (value.payload_bytes(), 0), terms)?;
        value.write_payload(payload);
        self.recount_outside(0, bytes);
        // SAFETY: the record that pointed at `old` has just been overwritten.
        Ok(unsafe { self.disown(old) })
    }

    /// Changes the deadline of a key that exists.
    pub fn set_deadline(&mut self, terms: Terms<'_>) -> Result<()> {
        let (stored, queue) = self.stored().zip(self.queue()).expect("the key exists");
        let (shape, len, bytes) = (stored.shape(), stored.payload().len(), stored.outside_bytes());
        self.reshape(shape, (len, len), terms)?;
        self.books.recount_outside(queue, bytes, 0);
        self.recount_outside(0, bytes);
        Ok(())
    }

    /// Adds zeros to the key's inline string, which may be absent, until it has `len` bytes.
    pub fn extend_text(&mut self, len: usize, terms: Terms<'_>) -> Result<()> {
        assert!(self.stored().is_none_or(|stored| stored.is(Shape::Text)));
        let kept = self.stored().map_or(0, |stored| stored.payload().len());
        self.reshape(Shape::Text, (len, kept), terms).map(|text| text[kept..].fill(0))
    }

    /// Lends the string of a key that has one.
    #[inline]
    pub fn string_mut(&mut self) -> &mut [u8] {
        match self.stored().filter(|it| it.is(Shape::Text)).map(|it| it.payload().len()) {
            Some(len) => &mut self.cursor.value_mut()[..len],
            None => self.blob_mut(0, 0),
        }
    }

    /// Lends the key's long string, after extending it with zeros to at least `len` and giving it
    /// at least `capacity`. Readers that hold the old bytes keep them.
    pub fn blob_mut(&mut self, len: usize, capacity: usize) -> &mut [u8] {
        let Some((RawOutside::Blob(start, old_len), _)) = self.outside() else {
            unreachable!("the caller made it a long string")
        };
        // SAFETY: this is the record's own reference, which goes back into the record below.
        let mut blob = ManuallyDrop::new(unsafe { SharedBytes::from_raw((start, old_len)) });
        let old_bytes = blob.heap_bytes();
        blob.extend_with_zeros(len, capacity);
        let (bytes, string) = (blob.heap_bytes(), &raw mut *blob.make_mut());
        Outside::Blob(ManuallyDrop::into_inner(blob)).write_payload(self.cursor.value_mut());
        self.recount_outside(old_bytes, bytes);
        // SAFETY: the record holds the only reference, and `&mut self` gives exclusive access to
        // the record.
        unsafe { &mut *string }
    }

    /// Gives the record a shape, a payload of `len` that starts with `kept` old bytes, and a
    /// deadline. The caller completes the payload before anything reads it.
    #[inline(always)]
    fn reshape(
        &mut self,
        shape: Shape,
        (len, kept): (usize, usize),
        terms: Terms<'_>,
    ) -> Result<&mut [u8]> {
        let has_deadline = terms.deadline.is_some();
        let from = self.cursor.get().map(|(at, _)| at);
        let had_deadline = self.stored().map(Stored::has_deadline);
        let mut placement = None;
        if had_deadline != Some(has_deadline)
            && let class = terms.rules.class_of(terms.key, has_deadline)
            && self.class() != Some(class)
        {
            placement =
                Some(self.books.policy.place(self.cursor.table(), class, self.cursor.hash()));
        }
        let value_len = len + if has_deadline { DEADLINE_BYTES } else { 0 };
        let at =
            self.cursor.put(terms.key, shape.flags(has_deadline), (value_len, kept), placement)?;
        if from != Some(at) {
            self.books.placed(at);
        }
        match (had_deadline == Some(true), has_deadline) {
            (false, true) => self.books.with_deadline += 1,
            (true, false) => self.books.with_deadline -= 1,
            _ => {}
        }
        if let Some(deadline) = terms.deadline {
            self.cursor.value_mut()[len..].copy_from_slice(&deadline.to_ne_bytes());
            self.books.deadlines.note(at.page(), deadline);
        }
        Ok(&mut self.cursor.value_mut()[..len])
    }

    /// The value that the record points at, and the queue whose total includes that value's bytes.
    #[inline(always)]
    fn outside(&self) -> Option<(RawOutside, usize)> {
        Some((self.stored()?.raw_outside()?, self.queue()?))
    }

    /// # Safety
    /// `old` is what [`Self::outside`] gave, for a record that no longer points at it.
    #[inline(always)]
    unsafe fn disown(&mut self, old: Option<(RawOutside, usize)>) -> Option<Outside> {
        let (raw, queue) = old?;
        // SAFETY: the record owned this value, by `Place`'s invariant, and the caller guarantees
        // that the record no longer points at it.
        let value = unsafe { Outside::from_raw(raw) };
        self.books.recount_outside(queue, value.bytes(), 0);
        Some(value)
    }

    #[inline]
    fn recount_outside(&mut self, old: usize, new: usize) {
        self.books.recount_outside(self.queue().expect("the key exists"), old, new);
    }

    /// A big collection, to edit. Follow with [`Self::recount_object`].
    #[inline(always)]
    pub fn object_mut(&mut self) -> Option<&mut Object> {
        let RawOutside::Object(mut object) = self.stored()?.raw_outside()? else { return None };
        // SAFETY: the record owns the object, and `&mut self` gives exclusive access to the record.
        Some(unsafe { object.as_mut() })
    }

    /// Gives the record of a big collection a new [hint](crate::Data::hint).
    #[inline(always)]
    pub fn set_hint(&mut self, hint: usize) {
        let hint = hint.to_ne_bytes();
        assert!(self.stored().is_some_and(|stored| stored.is(Shape::Object)));
        self.cursor.value_mut()[hint.len()..Outside::PAYLOAD_BYTES].copy_from_slice(&hint);
    }

    /// Sets a big collection's counted size to `bytes`. Returns the old size, if it was different.
    #[inline(always)]
    pub fn recount_object(&mut self, bytes: usize) -> Option<usize> {
        let object = self.object_mut().filter(|it| it.counted_bytes != bytes)?;
        let counted = std::mem::replace(&mut object.counted_bytes, bytes);
        self.recount_outside(counted, bytes);
        Some(counted)
    }

    /// Marks the record's page as due for a sweep at `deadline`.
    #[inline]
    pub fn note_due(&mut self, deadline: u64) {
        if let Some((at, _)) = self.cursor.get() {
            self.books.deadlines.note(at.page(), deadline);
        }
    }

    /// Removes the key, and returns its value if that lay outside its page. No other record moves.
    #[inline(always)]
    pub fn remove(&mut self) -> Option<Outside> {
        self.books.with_deadline -= usize::from(self.stored()?.has_deadline());
        let old = self.outside();
        self.cursor.remove();
        if self.cursor.table().is_empty() {
            self.books.forget_history();
        }
        // SAFETY: the record has just been removed.
        unsafe { self.disown(old) }
    }

    /// As [`FifoTable::compact`]. Records may move, so this `Place` forgets the key's record.
    #[inline(always)]
    pub fn compact(&mut self) {
        // SAFETY: by `Place`'s invariant, every record of the table is a valid `Stored`.
        self.cursor.compact(|from, to, it| self.books.moved(from, to, unsafe { Stored::new(it) }));
    }
}
