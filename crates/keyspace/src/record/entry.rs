//! What a key's record holds, and how it is read.
//!
//! ```text
//! flags: | has deadline: 1 bit | shape: 3 bits |      value: | payload | deadline: u64, if any |
//!
//! shape 0 to 4   a string or a packed collection, by `Kind`; the payload is its bytes
//! shape 5        a long string; the payload is an `Arc<Vec<u8>>`
//! shape 6        a big collection; the payload is a `Box<Object>`
//! ```
//! A record owns what its pointer points at. Only `place` writes records, and it keeps that true.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use shardis_hash::{Hash, HashRef};
use shardis_list::List;
use shardis_set::{Member, Set};
use shardis_table::{Record, Table};
use shardis_zset::ZSet;

use crate::expiry::clock::Now;
use crate::{Collection, Data, DataRef, Error, Kind, Result, Thresholds, Value};

pub(crate) const TEXT: u8 = Kind::String as u8;
const BLOB: u8 = 5;
const OBJECT: u8 = 6;
pub(crate) const HAS_DEADLINE: u8 = 8;
pub(crate) const DEADLINE_BYTES: usize = size_of::<u64>();

/// What an allocator keeps beside each allocation, roughly.
const ALLOCATION_BYTES: usize = 16;
/// A record's share of the index.
pub(crate) const INDEX_BYTES: usize = 9;
/// Redis calls longer strings `raw`.
const EMBEDDED_MAX_BYTES: usize = 44;

pub(crate) struct Object {
    pub data: Data,
    /// What the database has counted for it. Kept here, so that a panic in an edit loses no count.
    pub counted_bytes: usize,
}

impl Object {
    #[inline]
    pub fn measure(heap_bytes: usize) -> usize {
        size_of::<Self>() + 2 * ALLOCATION_BYTES + heap_bytes
    }
}

/// A value that lives outside the arena.
pub(crate) enum Outside {
    Blob(Arc<Vec<u8>>),
    Object(Box<Object>),
}

impl Outside {
    pub fn object(data: Data) -> Self {
        Self::Object(Box::new(Object { counted_bytes: Object::measure(data.heap_bytes()), data }))
    }

    pub fn blob_bytes(capacity: usize) -> usize {
        size_of::<(usize, usize, Vec<u8>)>() + 2 * ALLOCATION_BYTES + capacity
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Blob(blob) => Self::blob_bytes(blob.capacity()),
            Self::Object(object) => object.counted_bytes,
        }
    }

    /// The shape and payload of a record that owns this value.
    pub fn into_raw(self) -> (u8, [u8; size_of::<usize>()]) {
        let (shape, address) = match self {
            Self::Blob(blob) => (BLOB, Arc::into_raw(blob).expose_provenance()),
            Self::Object(object) => (OBJECT, Box::into_raw(object).expose_provenance()),
        };
        (shape, address.to_ne_bytes())
    }

    /// # Safety
    /// The arguments came from [`Self::into_raw`], and no record uses them from now on.
    #[inline]
    pub unsafe fn from_raw(shape: u8, address: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            match shape {
                BLOB => Self::Blob(Arc::from_raw(ptr::with_exposed_provenance(address))),
                _ => Self::Object(Box::from_raw(ptr::with_exposed_provenance_mut(address))),
            }
        }
    }
}

/// A record of a database, live or expired.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a>(Record<'a, true>);

impl<'a> Stored<'a> {
    /// # Safety
    /// The record has the layout above, and owns what it points at.
    #[inline(always)]
    pub unsafe fn new(record: Record<'a, true>) -> Self {
        Self(record)
    }

    #[inline(always)]
    pub fn record(self) -> Record<'a, true> {
        self.0
    }

    #[inline(always)]
    pub fn shape(self) -> u8 {
        self.0.flags() & !HAS_DEADLINE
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

    /// The shape and address of a value outside the arena.
    #[inline(always)]
    pub fn raw_outside(self) -> Option<(u8, usize)> {
        let bytes = self.0.value().first_chunk().filter(|_| self.shape() >= BLOB)?;
        Some((self.shape(), usize::from_ne_bytes(*bytes)))
    }

    #[inline(always)]
    fn pointer<T>(self, shape: u8) -> Option<*mut T> {
        let bytes = self.0.value().first_chunk().filter(|_| self.shape() == shape)?;
        Some(ptr::with_exposed_provenance_mut(usize::from_ne_bytes(*bytes)))
    }

    #[inline(always)]
    pub fn object_pointer(self) -> Option<*mut Object> {
        self.pointer(OBJECT)
    }

    #[inline(always)]
    pub fn object(self) -> Option<&'a Object> {
        // SAFETY: the record owns the object, and is borrowed for `'a`.
        self.object_pointer().map(|object| unsafe { &*object })
    }

    #[inline(always)]
    pub fn blob(self) -> Option<&'a Vec<u8>> {
        // SAFETY: the record holds a count of the blob, and is borrowed for `'a`.
        self.pointer(BLOB).map(|blob| unsafe { &*blob })
    }

    /// The record's own count of its long string, which must not outlive the record.
    #[inline(always)]
    pub fn borrow_blob(self) -> Option<ManuallyDrop<Arc<Vec<u8>>>> {
        // SAFETY: the pointer is from `Arc::into_raw`, and the count is not dropped.
        Some(ManuallyDrop::new(unsafe { Arc::from_raw(self.pointer(BLOB)?) }))
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.object() {
            Some(object) => object.data.kind(),
            None => Kind::ALL.get(usize::from(self.shape())).copied().unwrap_or(Kind::String),
        }
    }

    #[inline(always)]
    pub fn view<C: Collection>(self) -> Option<C::Ref<'a>> {
        if self.shape() == C::KIND as u8 {
            Some(C::view_packed(self.payload()))
        } else {
            C::view_data(&self.object()?.data)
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
        match (self.object(), self.borrow_blob(), self.kind()) {
            (Some(object), ..) => object.data.clone(),
            (_, Some(blob), _) => Data::String(Value::shared(Arc::clone(&blob))),
            (.., Kind::String) => Data::String(Value::new(self.payload())),
            (.., kind) => Data::from_packed(kind, self.payload().to_vec()),
        }
    }

    /// When it next needs attention: the earliest deadline of the key or of a field.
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
        const MAY_EXPIRE: u32 = 0xFF << HAS_DEADLINE | 1 << Kind::Hash as u8 | 1 << OBJECT;
        MAY_EXPIRE >> self.0.flags() & 1 != 0
            && self.due().is_some_and(
                #[inline(always)]
                |due| now.has_reached(due),
            )
    }

    /// Whether neither the key has expired, nor all of its fields.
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

    #[inline]
    pub fn outside_bytes(self) -> usize {
        match self.blob() {
            Some(blob) => Outside::blob_bytes(blob.capacity()),
            None => self.object().map_or(0, |object| object.counted_bytes),
        }
    }

    /// As [`Self::outside_bytes`], from the value as it is now rather than as it was last counted.
    pub fn measure_outside(self) -> usize {
        match self.object() {
            Some(object) => Object::measure(object.data.heap_bytes()),
            None => self.outside_bytes(),
        }
    }

    pub fn memory_usage(self) -> usize {
        self.0.slot_bytes() + INDEX_BYTES + self.outside_bytes()
    }

    #[inline(always)]
    pub fn at(self, now: &'a Now<'a>) -> Entry<'a> {
        Entry { stored: self, now }
    }
}

/// A live key with its value, borrowed while its shard is locked.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    stored: Stored<'a>,
    now: &'a Now<'a>,
}

impl<'a> Entry<'a> {
    /// The key.
    #[inline]
    pub fn key(self) -> &'a [u8] {
        self.stored.0.key()
    }

    /// What it holds.
    #[inline(always)]
    pub fn kind(self) -> Kind {
        self.stored.kind()
    }

    /// The first instant at which the key is gone, in milliseconds since the Unix epoch.
    #[inline]
    pub fn deadline(self) -> Option<u64> {
        self.stored.deadline()
    }

    /// The instant that the command sees.
    #[inline]
    pub fn now_ms(self) -> u64 {
        self.now.ms()
    }

    /// The string, borrowed.
    #[inline(always)]
    pub fn string(self) -> Result<&'a [u8]> {
        if self.stored.shape() == TEXT {
            return Ok(self.stored.payload());
        }
        std::hint::cold_path();
        self.stored.blob().map(Vec::as_slice).ok_or_else(
            #[inline(always)]
            || self.wrong_type(Kind::String),
        )
    }

    /// The string, owned.
    #[inline(always)]
    pub fn value(self) -> Result<Value> {
        if self.stored.shape() == TEXT {
            return Ok(Value::new(self.stored.payload()));
        }
        std::hint::cold_path();
        let blob = self.stored.borrow_blob().ok_or_else(
            #[inline(always)]
            || self.wrong_type(Kind::String),
        )?;
        Ok(Value::shared(Arc::clone(&blob)))
    }

    /// The collection, without any fields that have expired.
    #[inline(always)]
    pub fn view<C: Collection>(self) -> Result<C::Ref<'a>> {
        let view = self.stored.view::<C>().ok_or_else(
            #[inline(always)]
            || self.wrong_type(C::KIND),
        )?;
        Ok(C::without_expired(
            view,
            #[inline(always)]
            |deadline| {
                self.now.has_reached(deadline).then(
                    #[inline(always)]
                    || self.now.ms(),
                )
            },
        ))
    }

    /// A copy of the value. That of a big one shares its memory.
    pub fn to_data(self) -> Data {
        self.stored.to_data()
    }

    /// The value, without any fields that have expired.
    pub fn data(self) -> DataRef<'a> {
        self.view::<Hash>().map_or_else(|_| self.stored.data(), DataRef::Hash)
    }

    /// The bytes that the key, its value and its share of the index take.
    pub fn memory_usage(self) -> usize {
        self.stored.memory_usage()
    }

    /// The name that `OBJECT ENCODING` gives. For a string it follows from the bytes alone.
    pub fn encoding(self, thresholds: &Thresholds) -> &'static str {
        let string = |bytes: &[u8]| match Member::Bytes(bytes).to_integer() {
            Some(_) => "int",
            None if bytes.len() <= EMBEDDED_MAX_BYTES => "embstr",
            None => "raw",
        };
        match self.kind() {
            Kind::String => self.string().map(string),
            Kind::Hash => self.view::<Hash>().map(|hash| hash.encoding().name()),
            Kind::Set => self.view::<Set>().map(|set| set.encoding().name()),
            Kind::ZSet => self.view::<ZSet>().map(|zset| zset.encoding().name()),
            Kind::List => self.view::<List>().map(|list| list.encoding(thresholds.list).name()),
        }
        .expect("the kind was just read")
    }

    pub(crate) fn member_table(self) -> Option<&'a Table> {
        self.stored.object()?.data.member_table()
    }

    #[inline(always)]
    pub(crate) fn wrong_type(self, expected: Kind) -> Error {
        Error::WrongType { expected, found: self.kind() }
    }
}
