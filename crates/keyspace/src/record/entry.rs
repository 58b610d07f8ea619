//! A live key, as commands read it.

use std::any::Any;
use std::sync::Arc;

use shardis_hash::Hash;
use shardis_list::List;
use shardis_set::{Member, Set};
use shardis_table::Table;
use shardis_types::{Error, Kind, Result, Value};
use shardis_zset::ZSet;

use super::attached::AnyValue;
use super::data::{Collection, Data, DataRef};
use super::shape::Shape;
use super::stored::Stored;
use super::thresholds::Thresholds;
use crate::expiry::Now;

/// Redis calls longer strings `raw`.
const EMBEDDED_MAX_BYTES: usize = 44;

/// A live key with its value, borrowed while its shard is locked.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    stored: Stored<'a>,
    now: &'a Now<'a>,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub(crate) fn new(stored: Stored<'a>, now: &'a Now<'a>) -> Self {
        Self { stored, now }
    }

    /// The key.
    #[inline]
    pub fn key(self) -> &'a [u8] {
        self.stored.key()
    }

    /// The kind of value that the key holds.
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
        if self.stored.is(Shape::Text) {
            return Ok(self.stored.payload());
        }
        std::hint::cold_path();
        self.stored.blob().ok_or_else(
            #[inline(always)]
            || self.wrong_type(Kind::String),
        )
    }

    /// The string, owned, for a command that returns one value.
    #[inline(always)]
    #[expect(clippy::redundant_closure, reason = "only a closure can be made to inline")]
    pub fn value(self) -> Result<Value> {
        self.to_value(
            #[inline(always)]
            |bytes| Value::single(bytes),
        )
    }

    /// The string, owned, for a command that returns many.
    #[inline(always)]
    pub fn value_among_many(self) -> Result<Value> {
        self.to_value(
            #[inline(always)]
            |bytes| {
                if bytes.len() <= Value::MAX_INLINE_BYTES {
                    Value::new(bytes)
                } else {
                    Value::single(bytes)
                }
            },
        )
    }

    #[inline(always)]
    fn to_value(self, copy: impl FnOnce(&[u8]) -> Value) -> Result<Value> {
        if self.stored.is(Shape::Text) {
            return Ok(copy(self.stored.payload()));
        }
        std::hint::cold_path();
        self.stored.share_blob().ok_or_else(
            #[inline(always)]
            || self.wrong_type(Kind::String),
        )
    }

    /// The value that is attached to the string, if it is a `T` and is not
    /// [hidden](crate::Attachment::hidden).
    #[inline(always)]
    pub fn attached<T: Any>(self) -> Option<Arc<T>> {
        self.stored.share_attached()
    }

    /// The value that is attached to the string, whatever it is.
    pub fn any_attached(self) -> Option<AnyValue> {
        self.stored.attached().map(|it| it.attachment.value().clone())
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

    /// A copy of the value. A big value's copy shares its memory.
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
            kind => Ok(kind.name()),
        }
        .expect("the kind was just read")
    }

    pub(crate) fn member_table(self) -> Option<&'a Table> {
        self.stored.object()?.data.member_table()
    }

    #[inline(always)]
    pub(crate) fn wrong_type(self, expected: Kind) -> Error {
        Error::WrongType { key: Error::boxed_key(self.key()), expected, found: self.kind() }
    }
}
