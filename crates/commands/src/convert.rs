//! What can be a key, and how values become bytes and come back.

use std::borrow::Cow;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use shardis_keyspace::{Error, KeyProblem, Result, Value};
use shardis_resp::DoubleText;
use shardis_stream::Id;
use smallvec::SmallVec;

/// A key: anything that is `AsRef<[u8]>`, such as text or bytes.
pub trait Key: AsRef<[u8]> {}

impl<T: AsRef<[u8]>> Key for T {}

/// A value, field or member: text, bytes, or a number, which is stored as its decimal text.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored as it is",
    note = "a value is text, bytes or a number",
    note = "for a struct, use `shardis::recipes::Cache::json`, which needs the feature `serde`, or `Cache::in_memory`"
)]
pub trait ToValue {
    /// Returns the bytes to store.
    fn to_bytes(&self) -> impl Deref<Target = [u8]>;

    /// Passes the bytes of [`Self::to_bytes`] to `read`. This avoids moving a number's text.
    #[doc(hidden)]
    #[inline(always)]
    fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
        read(&self.to_bytes())
    }
}

macro_rules! bytes_as_they_are {
    ($($type:ty),*) => {$(
        impl ToValue for $type {
            #[inline(always)]
            fn to_bytes(&self) -> impl Deref<Target = [u8]> {
                AsRef::<[u8]>::as_ref(self)
            }
        }
    )*};
}

bytes_as_they_are!(str, String, [u8], Vec<u8>, Value);

impl<const N: usize> ToValue for [u8; N] {
    #[inline(always)]
    fn to_bytes(&self) -> impl Deref<Target = [u8]> {
        self.as_slice()
    }
}

macro_rules! through_pointer {
    ($($type:ty $(where $extra:ident)?),*) => {$(
        impl<T: ToValue $(+ $extra)? + ?Sized> ToValue for $type {
            #[inline(always)]
            fn to_bytes(&self) -> impl Deref<Target = [u8]> {
                T::to_bytes(self)
            }
        }
    )*};
}

through_pointer!(&T, Box<T>, Rc<T>, Arc<T>, Cow<'_, T> where ToOwned);

/// Joins `parts` with `:`. A `:` or `\` within a part is escaped with `\`, so different tuples
/// never give the same bytes.
fn joined(parts: &[&[u8]]) -> SmallVec<u8, 64> {
    let mut bytes = SmallVec::new();
    for part in parts {
        for &byte in *part {
            if matches!(byte, b':' | b'\\') {
                bytes.push(b'\\');
            }
            bytes.push(byte);
        }
        bytes.push(b':');
    }
    bytes.pop();
    bytes
}

macro_rules! tuples {
    ($(($($part:ident $at:tt),*))*) => {$(
        /// A tuple is stored as its parts joined with `:`, which suits the id of a cached value.
        impl<$($part: ToValue),*> ToValue for ($($part,)*) {
            fn to_bytes(&self) -> impl Deref<Target = [u8]> {
                joined(&[$(&self.$at.to_bytes()),*])
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// A UUID is stored as its usual text, with hyphens.
#[cfg(feature = "uuid")]
impl ToValue for uuid::Uuid {
    #[inline]
    fn to_bytes(&self) -> impl Deref<Target = [u8]> {
        Digits::new(self.hyphenated().encode_lower(&mut [0; 36]).as_bytes())
    }
}

/// A stream id is stored as its text, such as `1700000000000-0`.
impl ToValue for Id {
    fn to_bytes(&self) -> impl Deref<Target = [u8]> {
        self.with_text(Value::new)
    }
}

impl FromValue for Id {
    fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::parse(bytes, 0).ok_or(Error::Undecodable { target: "StreamId" })
    }
}

/// A number's text, on the stack.
struct Digits {
    bytes: [u8; 40],
    len: usize,
}

impl Digits {
    #[inline(always)]
    fn new(text: &[u8]) -> Self {
        let mut bytes = [0; 40];
        bytes[..text.len()].copy_from_slice(text);
        Self { bytes, len: text.len() }
    }
}

impl Deref for Digits {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// A type that stored bytes can be decoded as.
pub trait FromValue: Sized {
    /// Decodes `bytes`, or returns [`Error::Undecodable`].
    fn from_bytes(bytes: &[u8]) -> Result<Self>;
}

/// Flattens the result of decoding the value at `key`, and adds the key to any decoding error.
#[inline]
pub(crate) fn decoded<T>(key: &impl Key, decoded: Option<Result<T>>) -> Result<Option<T>> {
    decoded.transpose().map_err(|error| match error {
        Error::Undecodable { target } => {
            KeyProblem::Undecodable(format!("it is no {target}")).at(key)
        }
        error => error,
    })
}

macro_rules! parsed {
    ($($type:ty),*) => {$(
        impl FromValue for $type {
            fn from_bytes(bytes: &[u8]) -> Result<Self> {
                let parsed = str::from_utf8(bytes).ok().and_then(|text| text.parse().ok());
                parsed.ok_or(Error::Undecodable { target: stringify!($type) })
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl ToValue for $type {
            #[inline]
            fn to_bytes(&self) -> impl Deref<Target = [u8]> {
                Digits::new(itoa::Buffer::new().format(*self).as_bytes())
            }

            #[inline(always)]
            fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R {
                read(itoa::Buffer::new().format(*self).as_bytes())
            }
        }

        parsed!($type);
    )*};
}

integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
parsed!(f32, f64, String);

impl ToValue for f64 {
    fn to_bytes(&self) -> impl Deref<Target = [u8]> {
        Digits::new(DoubleText::new(*self).as_bytes())
    }
}

impl ToValue for f32 {
    fn to_bytes(&self) -> impl Deref<Target = [u8]> {
        self.to_string().into_bytes()
    }
}

/// A `bool` is stored as `1` or `0`.
impl ToValue for bool {
    fn to_bytes(&self) -> impl Deref<Target = [u8]> {
        if *self { b"1".as_slice() } else { b"0" }
    }
}

impl FromValue for bool {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes {
            b"0" | b"1" => Ok(bytes == b"1"),
            _ => Err(Error::Undecodable { target: "bool" }),
        }
    }
}

impl FromValue for Vec<u8> {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.to_vec())
    }
}

impl FromValue for Value {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.into())
    }
}

/// Does what `map` and `collect` do, but through `for_each`, which is faster than calling `next`
/// for each item.
#[inline(always)]
pub(crate) fn collect<I: ExactSizeIterator, T>(items: I, convert: impl Fn(I::Item) -> T) -> Vec<T> {
    let mut all = Vec::with_capacity(items.len());
    items.for_each(
        #[inline(always)]
        |item| all.push(convert(item)),
    );
    all
}
