//! Changing a string, in its record or behind a pointer.

use shardis_heap::SharedBytes;
use shardis_types::{Kind, Result, Value};

use super::{MAX_INLINE_STRING_BYTES, Slot, check_len};
use crate::journal::Log;
use crate::limit::Room;
use crate::record::{Attached, Attachment, INDEX_BYTES, Outside, Shape, Stored};
use crate::shard::call::HUGE_BYTES;

impl Slot<'_> {
    /// Replaces the key's value, of any kind, and its deadline.
    #[inline(never)]
    pub fn put_string(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        self.put_string_often(bytes, deadline)
    }

    /// As [`Self::put_string`], inlined as [`Access::write_often`](crate::Access::write_often) is.
    #[inline(always)]
    pub fn put_string_often(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        // Most overwrites keep the record's length, and so need no accounting.
        if deadline.is_none() && self.place.overwrite(Kind::String, bytes) {
            self.gate.changed(self.key);
        } else if !self.exists() && bytes.len() <= MAX_INLINE_STRING_BYTES {
            // Inserting a new key is a cache's usual write. This branch inlines a copy of
            // `put_inline` that is compiled without the handling of an old record.
            self.put_inline(Kind::String, bytes, deadline)?;
        } else {
            self.put_resized_string(bytes, deadline)?;
        }
        self.log_value();
        Ok(())
    }

    #[inline(never)]
    pub(super) fn put_resized_string(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        if bytes.len() > MAX_INLINE_STRING_BYTES {
            return self.put_long_string(bytes, deadline);
        }
        self.put_inline(Kind::String, bytes, deadline)
    }

    #[inline(never)]
    fn put_long_string(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        check_len(bytes.len().max(self.key.len()))?;
        let old = self.place.stored();
        if old.is_some_and(|old| old.unshared_blob_len() == Some(bytes.len())) {
            let size = (Outside::PAYLOAD_BYTES, old.map_or(0, Stored::outside_bytes));
            return self.write(size, deadline, |place, terms| {
                place.set_deadline(terms)?;
                place.blob_mut(0, 0).copy_from_slice(bytes);
                Ok(None)
            });
        }
        let size = (Outside::PAYLOAD_BYTES, SharedBytes::heap_bytes_for(bytes.len()));
        self.write(size, deadline, |place, terms| {
            // Free the old huge value first. Holding both could exceed the limit, and freeing takes
            // less time than the copy does anyway. The record keeps its length, so the second step
            // cannot fail.
            if bytes.len() >= HUGE_BYTES && place.stored().is_some_and(|it| it.is(Shape::Blob)) {
                place.put_inline(Kind::String, &[0; Outside::PAYLOAD_BYTES], terms)?;
            }
            place.put_outside(Outside::Blob(bytes.into()), terms)
        })
    }

    /// As [`Self::put_string`], with a value attached.
    pub fn put_attached(
        &mut self,
        bytes: &[u8],
        attachment: Attachment,
        deadline: Option<u64>,
    ) -> Result<()> {
        check_len(bytes.len())?;
        let attached = Attached { text: Value::new(bytes), attachment };
        self.put_outside(Outside::Attached(attached.into()), deadline)?;
        self.log_value();
        Ok(())
    }

    /// Attaches a value to the key's string, if the string still equals `text`. This does not count
    /// as a change to the key.
    pub fn attach(&mut self, text: &[u8], attachment: Attachment) -> Result<()> {
        if self.string()? != Some(text) {
            return Ok(());
        }
        let value = Outside::Attached(Attached { text: Value::new(text), attachment }.into());
        let size = (value.payload_bytes(), value.bytes());
        self.write_unannounced(size, self.deadline(), |place, terms| {
            place.put_outside(value, terms)
        })
    }

    /// The room that the key would need apart from its value, including any growth of its table.
    pub fn room_for_key(&self) -> Room {
        self.place.room_to_put((0, 0), self.terms(None))
    }

    /// The room that [`Self::put_string`] would need for `len` bytes, with a deadline or without.
    pub fn room_for_string(&self, len: usize, deadline: Option<u64>) -> Room {
        let size = match len {
            ..=MAX_INLINE_STRING_BYTES => (len, 0),
            _ => (Outside::PAYLOAD_BYTES, SharedBytes::heap_bytes_for(len)),
        };
        let room = self.place.bytes_to_put(size, self.terms(deadline));
        room + Room::bytes(room.keys * INDEX_BYTES)
    }

    /// Lends the key's string to `edit`, after extending it with zeros to at least `len`. An absent
    /// key starts as an empty string. `edit` logs each [range](Log::range) that it changes.
    #[inline]
    pub fn edit_string<R>(
        &mut self,
        len: usize,
        edit: impl FnOnce(&mut [u8], &mut Log<'_>) -> R,
    ) -> Result<R> {
        let old_len = self.string()?.map(<[u8]>::len);
        if self.place.stored().is_some_and(|it| it.is(Shape::Attached)) {
            self.detach()?;
        }
        if old_len.is_none_or(|old_len| len > old_len) {
            self.extend_string(len, old_len.unwrap_or(0))?;
        }
        let string = self.place.string_mut();
        let result = self.gate.log(self.key).edit_string((string, old_len), edit);
        self.gate.changed(self.key);
        self.gate.submit();
        Ok(result)
    }

    /// Drops the attached value and keeps the string.
    #[cold]
    fn detach(&mut self) -> Result<()> {
        let text = self.entry().map(|it| it.value()).transpose()?.unwrap_or_default();
        self.put_resized_string(&text, self.deadline())
    }

    /// Pads the key's string with zeros from `old_len` to `len`. The key may be absent.
    #[inline(never)]
    fn extend_string(&mut self, len: usize, old_len: usize) -> Result<()> {
        check_len(len)?;
        let deadline = self.deadline();
        let old_capacity = self.place.stored().and_then(Stored::blob_capacity);
        if len <= MAX_INLINE_STRING_BYTES && old_capacity.is_none() {
            return self
                .write((len, 0), deadline, |place, it| place.extend_text(len, it).map(|()| None));
        }
        let slack = (old_len / 8).min(1 << 20);
        let capacity = old_capacity.filter(|&old| old >= len).unwrap_or(len + slack);
        let size = (Outside::PAYLOAD_BYTES, SharedBytes::heap_bytes_for(capacity));
        self.write(size, deadline, |place, terms| {
            if old_capacity.is_none() {
                let text = place.stored().map_or(&[][..], Stored::payload);
                place.put_outside(Outside::Blob(text.into()), terms)?;
            }
            place.blob_mut(len, capacity);
            Ok(None)
        })
    }
}
