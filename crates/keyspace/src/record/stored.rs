//! Reading a record, whether or not it has expired.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::slice;
use std::sync::Arc;

use shardis_hash::{Hash, HashRef};
use shardis_heap::SharedBytes;
use shardis_table::{FifoTable, Record};
use shardis_types::{Kind, Value};

use super::attached::Attached;
use super::data::{Collection, Data, DataRef};
use super::outside::{Object, RawOutside};
use super::shape::{DEADLINE_BYTES, HAS_DEADLINE, Shape};
use crate::expiry::Now;

/// A record's usual share of the index.
pub(crate) const INDEX_BYTES: usize = 9;

/// A record of a database. Invariant: it is laid out as its [`Shape`] says, and owns what it points
/// at.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a>(Record<'a, true>);

/// Out of line, so that it adds nothing to the code of each `get`.
#[inline(never)]
fn clone_text(attached: &Attached) -> Value {
    attached.text.clone()
}

impl<'a> Stored<'a> {
    /// # Safety
    /// `record` must be laid out as its [`Shape`] says, and own what it points at.
    #[inline(always)]
    pub unsafe fn new(record: Record<'a, true>) -> Self {
        Self(record)
    }

    #[inline(always)]
    pub fn record(self) -> Record<'a, true> {
        self.0
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        self.0.key()
    }

    #[inline(always)]
    pub fn shape(self) -> Shape {
        Shape::from_flags(self.0.flags())
    }

    #[inline(always)]
    pub fn is(self, shape: Shape) -> bool {
        shape.is_in(self.0.flags())
    }

    /// Whether the record is an inline string with no deadline.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0.flags() == Shape::Text.flags(false)
    }

    #[inline(always)]
    pub fn has_deadline(self) -> bool {
        self.0.flags() & HAS_DEADLINE != 0
    }

    #[inline(always)]
    pub fn deadline(self) -> Option<u64> {
        let bytes = self.0.value().last_chunk().filter(|_| self.has_deadline())?;
        Some(u64::from_ne_bytes(*bytes))
    }

    #[inline(always)]
    pub fn payload(self) -> &'a [u8] {
        const _: () = assert!(HAS_DEADLINE as usize == DEADLINE_BYTES);
        let value = self.0.value();
        // SAFETY: a record with the flag ends in its deadline.
        unsafe { value.get_unchecked(..value.len() - usize::from(self.0.flags() & HAS_DEADLINE)) }
    }

    #[inline(always)]
    pub fn raw_outside(self) -> Option<RawOutside> {
        RawOutside::read(self.0.flags(), self.0.value())
    }

    #[inline(always)]
    pub fn object(self) -> Option<&'a Object> {
        let RawOutside::Object(object) = self.raw_outside()? else { return None };
        // SAFETY: the record owns the object, and is borrowed for `'a`.
        Some(unsafe { object.as_ref() })
    }

    #[inline(always)]
    pub fn attached(self) -> Option<&'a Attached> {
        let RawOutside::Attached(attached) = self.raw_outside()? else { return None };
        // SAFETY: the record owns the `Attached`, and is borrowed for `'a`.
        Some(unsafe { attached.as_ref() })
    }

    /// As [`Attached::share`].
    #[inline(always)]
    pub fn share_attached<T: Any>(self) -> Option<Arc<T>> {
        let [_, value, type_id, ..] = self.0.value().as_chunks().0 else { return None };
        let shortcut = [*value, *type_id].map(usize::from_ne_bytes);
        // SAFETY: an `Attached` record's payload has the shortcut of the live `Attached` that it
        // owns.
        self.is(Shape::Attached).then(|| unsafe { Attached::share(shortcut) })?
    }

    /// The record's own reference to its long string. The result must not outlive the record or be
    /// modified.
    #[inline(always)]
    fn borrow_blob(self) -> Option<ManuallyDrop<SharedBytes>> {
        let RawOutside::Blob(start, len) = self.raw_outside()? else { return None };
        // SAFETY: the record holds a reference count, which `ManuallyDrop` leaves in place.
        Some(ManuallyDrop::new(unsafe { SharedBytes::from_raw((start, len)) }))
    }

    /// The record's string, if that lies outside the page.
    #[inline(always)]
    pub fn blob(self) -> Option<&'a [u8]> {
        let Some(blob) = self.borrow_blob() else { return self.attached().map(|it| &*it.text) };
        // SAFETY: the record holds a reference to the bytes, and is borrowed for `'a`.
        Some(unsafe { slice::from_raw_parts(blob.as_ptr(), blob.len()) })
    }

    /// As [`Self::blob`], but returns an owned value that shares the bytes.
    #[inline(always)]
    pub fn share_blob(self) -> Option<Value> {
        match self.borrow_blob() {
            Some(blob) => Some(Value::shared(SharedBytes::clone(&blob))),
            None => self.attached().map(clone_text),
        }
    }

    /// The length of the record's long string, unless a reader shares that string.
    #[inline]
    pub fn unshared_blob_len(self) -> Option<usize> {
        self.borrow_blob().filter(|blob| blob.is_unique()).map(|blob| blob.len())
    }

    /// The length that the record's long string can reach without allocating.
    #[inline]
    pub fn blob_capacity(self) -> Option<usize> {
        self.borrow_blob().map(|blob| blob.capacity())
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        let kind = self.shape().kind().or_else(|| Some(self.object()?.data.kind()));
        kind.expect("a shape with no kind has an object")
    }

    #[inline(always)]
    pub fn view<C: Collection>(self) -> Option<C::Ref<'a>> {
        if self.is(Shape::inline(C::KIND)) {
            Some(C::view_packed(self.payload()))
        } else {
            let object = self.object()?;
            Object::prefetch_by_hint(self.payload());
            C::view_data(&object.data)
        }
    }

    /// The value, with any fields that have expired.
    #[inline]
    pub fn data(self) -> DataRef<'a> {
        match (self.object(), self.blob()) {
            (Some(object), _) => object.data.view(),
            (_, Some(blob)) => DataRef::String(blob),
            _ => DataRef::from_packed(self.kind(), self.payload()),
        }
    }

    pub fn to_data(self) -> Data {
        match (self.object(), self.share_blob()) {
            (Some(object), _) => object.data.clone(),
            (_, Some(blob)) => Data::String(blob),
            _ => Data::from_packed(self.kind(), self.payload()),
        }
    }

    /// The earliest deadline of the key or of any of its fields.
    #[inline(always)]
    pub fn due(self) -> Option<u64> {
        match (self.deadline(), self.view::<Hash>().and_then(HashRef::earliest_deadline)) {
            (Some(key), Some(field)) => Some(key.min(field)),
            (key, field) => key.or(field),
        }
    }

    #[inline(always)]
    pub fn is_due(self, now: &Now<'_>) -> bool {
        // A bit for each value of the flags under which something may expire.
        const MAY_EXPIRE: u32 = 0xFF << HAS_DEADLINE
            | 1 << Shape::PackedHash.flags(false)
            | 1 << Shape::Object.flags(false);
        MAY_EXPIRE >> self.0.flags() & 1 != 0
            && self.due().is_some_and(
                #[inline(always)]
                |due| now.has_reached(due),
            )
    }

    /// Whether the key is live: its deadline has not passed and, for a hash, some field has not
    /// expired.
    #[inline(always)]
    pub fn is_live(self, now: &Now<'_>) -> bool {
        if !self.is_due(now) {
            return true;
        }
        std::hint::cold_path();
        let now = now.ms();
        self.deadline().is_none_or(|deadline| deadline > now)
            && self.view::<Hash>().is_some_and(
                #[inline(always)]
                |hash| !hash.at(now).is_empty(),
            )
    }

    /// The memory of a value outside the page, as it was last counted.
    #[inline(always)]
    pub fn outside_bytes(self) -> usize {
        match (self.borrow_blob(), self.object()) {
            (Some(blob), _) => blob.heap_bytes(),
            (_, Some(object)) => object.counted_bytes,
            _ => self.attached_bytes().unwrap_or(0),
        }
    }

    #[inline(always)]
    fn attached_bytes(self) -> Option<usize> {
        let word = self.0.value().as_chunks().0.get(3).filter(|_| self.is(Shape::Attached))?;
        Some(usize::from_ne_bytes(*word))
    }

    /// As [`Self::outside_bytes`], from the value as it is now rather than as it was last counted.
    pub fn measure_outside(self) -> usize {
        match self.object() {
            Some(object) => Object::measure(object.data.heap_bytes()),
            None => self.outside_bytes(),
        }
    }

    /// The bytes that the record takes in its page, plus those of any value outside the page.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        FifoTable::bytes_of(self.0) + self.outside_bytes()
    }

    pub fn memory_usage(self) -> usize {
        self.bytes() + INDEX_BYTES
    }
}
