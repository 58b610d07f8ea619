//! A value of any kind, owned or borrowed.

use shardis_hash::{Hash, HashRef};
use shardis_heap::{Defragment, HeapVec};
use shardis_list::{List, ListRef};
use shardis_set::{Set, SetRef};
use shardis_stream::Stream;
use shardis_zset::{ZSet, ZSetRef};

use shardis_types::{Kind, Value};

/// A value of any kind, apart from a keyspace. A clone of a big one shares its memory.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants are those of `Kind`")]
pub enum Data {
    String(Value),
    Hash(Hash),
    Set(Set),
    ZSet(ZSet),
    List(List),
    Stream(Stream),
}

/// A borrowed value of any kind.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the variants are those of `Kind`")]
pub enum DataRef<'a> {
    String(&'a [u8]),
    Hash(HashRef<'a>),
    Set(SetRef<'a>),
    ZSet(ZSetRef<'a>),
    List(ListRef<'a>),
    Stream(&'a Stream),
}

impl<'a> DataRef<'a> {
    /// The number of elements. A string counts as one.
    pub fn elements(self) -> usize {
        match self {
            Self::String(_) => 1,
            Self::Hash(hash) => hash.len(),
            Self::Set(set) => set.len(),
            Self::ZSet(zset) => zset.len(),
            Self::List(list) => list.len(),
            Self::Stream(stream) => stream.len(),
        }
    }

    /// Whether the two are equal, whatever their encodings.
    pub fn has_same_contents(self, other: DataRef<'_>) -> bool {
        self.elements() == other.elements()
            && match (self, other) {
                (Self::String(a), DataRef::String(b)) => a == b,
                (Self::List(a), DataRef::List(b)) => a.iter().eq(b.iter()),
                (Self::Stream(a), DataRef::Stream(b)) => a == b,
                (Self::ZSet(a), DataRef::ZSet(b)) => a.iter().eq(b.iter()),
                (Self::Set(a), DataRef::Set(b)) => a.iter().all(|member| b.contains(member)),
                (Self::Hash(a), DataRef::Hash(b)) => {
                    a.iter().all(|entry| b.entry(entry.field) == Some(entry))
                }
                _ => false,
            }
    }

    #[inline(always)]
    pub(crate) fn from_packed(kind: Kind, bytes: &'a [u8]) -> Self {
        match kind {
            Kind::String => Self::String(bytes),
            Kind::Hash => Self::Hash(HashRef::from_packed(bytes)),
            Kind::Set => Self::Set(SetRef::from_packed(bytes)),
            Kind::ZSet => Self::ZSet(ZSetRef::from_packed(bytes)),
            Kind::List => Self::List(ListRef::from_packed(bytes)),
            _ => unreachable!("a {kind} has no packed form"),
        }
    }
}

/// Evaluates `$collection` for whichever collection `$data` holds, or else `$string`.
macro_rules! dispatch {
    ($data:expr, $name:ident => $collection:expr, $value:pat => $string:expr) => {
        match $data {
            Data::String($value) => $string,
            Data::Hash($name) => $collection,
            Data::Set($name) => $collection,
            Data::ZSet($name) => $collection,
            Data::List($name) => $collection,
            Data::Stream($name) => $collection,
        }
    };
}

impl Data {
    /// A prefetch hint: the address at which a packed collection or a stream's state ends, or zero.
    /// A command reads that memory right after following the record's pointer, so the record stores
    /// the hint beside the pointer and the two cache misses overlap. The address is never
    /// dereferenced.
    #[doc(hidden)]
    pub fn hint(&self) -> usize {
        if let Self::Stream(stream) = self { stream.hint() } else { end_of(self.as_packed()) }
    }

    /// The kind of value.
    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Self::String(_) => Kind::String,
            Self::Hash(_) => Kind::Hash,
            Self::Set(_) => Kind::Set,
            Self::ZSet(_) => Kind::ZSet,
            Self::List(_) => Kind::List,
            Self::Stream(_) => Kind::Stream,
        }
    }

    /// Borrows the value.
    pub fn view(&self) -> DataRef<'_> {
        match self {
            Self::String(value) => DataRef::String(value),
            Self::Hash(hash) => DataRef::Hash(hash.view()),
            Self::Set(set) => DataRef::Set(set.view()),
            Self::ZSet(zset) => DataRef::ZSet(zset.view()),
            Self::List(list) => DataRef::List(list.view()),
            Self::Stream(stream) => DataRef::Stream(stream),
        }
    }

    /// The heap memory that it holds.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        dispatch!(self, collection => collection.heap_bytes(), value => value.len())
    }

    /// The table that a big collection finds its fields or members in, for a caller that
    /// prefetches.
    #[inline]
    pub fn member_table(&self) -> Option<&shardis_table::Table> {
        match self {
            Self::Hash(hash) => hash.view().table(),
            Self::Set(set) => set.view().table(),
            Self::ZSet(zset) => zset.view().table(),
            _ => None,
        }
    }

    /// Whether this is an empty collection, which no key can hold. An empty stream does not count.
    #[inline]
    pub fn is_emptied(&self) -> bool {
        dispatch!(self, collection => collection.is_emptied(), _ => false)
    }

    #[inline]
    pub(crate) fn as_packed(&self) -> Option<&[u8]> {
        dispatch!(self, collection => collection.as_packed(), value => Some(value))
    }

    #[inline]
    pub(crate) fn from_packed(kind: Kind, bytes: &[u8]) -> Self {
        match kind {
            Kind::String => Self::String(Value::new(bytes)),
            Kind::Hash => Self::Hash(Hash::from_packed(bytes.into())),
            Kind::Set => Self::Set(Set::from_packed(bytes.into())),
            Kind::ZSet => Self::ZSet(ZSet::from_packed(bytes.into())),
            Kind::List => Self::List(List::from_packed(bytes.into())),
            _ => unreachable!("a {kind} has no packed form"),
        }
    }
}

/// The keyspace's common interface to every kind of value except strings.
pub trait Collection: Clone + Into<Data> + 'static {
    /// The borrowed form, whose default is empty.
    type Ref<'a>: Copy + Default;

    /// The kind of a key that holds this collection.
    const KIND: Kind;

    /// Views the bytes of a packed collection.
    fn view_packed(bytes: &[u8]) -> Self::Ref<'_>;

    /// Views `data`, if it is of this kind.
    fn view_data(data: &Data) -> Option<Self::Ref<'_>>;

    /// The collection in `data`, if it is of this kind.
    fn in_data(data: &mut Data) -> Option<&mut Self>;

    /// Takes over the bytes of a packed collection, or an empty buffer.
    fn from_packed(bytes: HeapVec<u8>) -> Self;

    /// The collection as one run of bytes, while it is packed.
    fn as_packed(&self) -> Option<&[u8]>;

    /// The buffer of a packed collection.
    fn into_packed(self) -> Option<HeapVec<u8>>;

    /// Whether the collection is empty, so that its key must be removed. Always false for a stream,
    /// whose key stays.
    fn is_emptied(&self) -> bool;

    /// The heap memory that it holds.
    fn heap_bytes(&self) -> usize;

    /// The earliest deadline of any element.
    #[inline(always)]
    fn earliest_deadline(&self) -> Option<u64> {
        None
    }

    /// Hides the elements that have expired. `has_reached` takes a deadline, and returns the
    /// current time if that deadline has been reached.
    #[inline(always)]
    fn without_expired<'a>(
        view: Self::Ref<'a>,
        _has_reached: impl FnOnce(u64) -> Option<u64>,
    ) -> Self::Ref<'a> {
        view
    }

    /// As [`Data::hint`].
    #[doc(hidden)]
    #[inline(always)]
    fn hint(&self) -> usize {
        end_of(self.as_packed())
    }
}

#[inline(always)]
fn end_of(packed: Option<&[u8]>) -> usize {
    packed.map_or(0, |bytes| bytes.as_ptr_range().end.addr())
}

macro_rules! collection {
    ($name:ident, $view:ident $(, $extra:item)*) => {
        impl From<$name> for Data {
            #[inline]
            fn from(collection: $name) -> Self {
                Self::$name(collection)
            }
        }

        impl Collection for $name {
            type Ref<'a> = $view<'a>;

            const KIND: Kind = Kind::$name;

            #[inline(always)]
            fn view_packed(bytes: &[u8]) -> $view<'_> {
                $view::from_packed(bytes)
            }

            #[inline(always)]
            fn view_data(data: &Data) -> Option<$view<'_>> {
                if let Data::$name(collection) = data { Some(collection.view()) } else { None }
            }

            #[inline(always)]
            fn in_data(data: &mut Data) -> Option<&mut Self> {
                if let Data::$name(collection) = data { Some(collection) } else { None }
            }

            #[inline(always)]
            fn from_packed(bytes: HeapVec<u8>) -> Self {
                Self::from_packed(bytes)
            }

            #[inline(always)]
            fn as_packed(&self) -> Option<&[u8]> {
                self.as_packed()
            }

            #[inline(always)]
            fn into_packed(self) -> Option<HeapVec<u8>> {
                self.into_packed()
            }

            #[inline(always)]
            fn is_emptied(&self) -> bool {
                self.is_empty()
            }

            #[inline(always)]
            fn heap_bytes(&self) -> usize {
                self.heap_bytes()
            }

            $($extra)*
        }
    };
}

collection!(Set, SetRef);
collection!(ZSet, ZSetRef);
collection!(List, ListRef);
collection!(
    Hash,
    HashRef,
    #[inline(always)]
    fn earliest_deadline(&self) -> Option<u64> {
        self.view().earliest_deadline()
    },
    #[inline(always)]
    fn without_expired<'a>(
        view: Self::Ref<'a>,
        has_reached: impl FnOnce(u64) -> Option<u64>,
    ) -> Self::Ref<'a> {
        view.earliest_deadline().and_then(has_reached).map_or(view, |now| view.at(now))
    }
);

impl From<Stream> for Data {
    fn from(stream: Stream) -> Self {
        Self::Stream(stream)
    }
}

/// A stream is never packed, and an absent one differs from an empty one.
impl Collection for Stream {
    #[inline(always)]
    fn hint(&self) -> usize {
        self.state_end()
    }

    type Ref<'a> = Option<&'a Self>;

    const KIND: Kind = Kind::Stream;

    fn view_packed(_: &[u8]) -> Option<&Self> {
        None
    }

    #[inline(always)]
    fn view_data(data: &Data) -> Option<Option<&Self>> {
        if let Data::Stream(stream) = data { Some(Some(stream)) } else { None }
    }

    #[inline(always)]
    fn in_data(data: &mut Data) -> Option<&mut Self> {
        if let Data::Stream(stream) = data { Some(stream) } else { None }
    }

    fn from_packed(_: HeapVec<u8>) -> Self {
        Self::new()
    }

    #[inline(always)]
    fn as_packed(&self) -> Option<&[u8]> {
        None
    }

    fn into_packed(self) -> Option<HeapVec<u8>> {
        None
    }

    #[inline(always)]
    fn is_emptied(&self) -> bool {
        false
    }

    #[inline(always)]
    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }
}

impl Defragment for Data {
    fn defragment(&mut self) -> bool {
        dispatch!(self, collection => collection.defragment(), _ => false)
    }
}
