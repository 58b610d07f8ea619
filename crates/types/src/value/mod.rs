//! An owned string that is cheap to hand out.

mod loan;

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use bstr::BStr;
use loan::Loan;
use shardis_heap::SharedBytes;

const INLINE_BYTES: usize = 32;

/// Bytes read from a store. It derefs to `[u8]`, and compares with text and bytes.
///
/// It takes 40 bytes, and a clone is cheap. It is independent of the store: keeping a value blocks
/// no writer, and retains about as much memory as the value's own bytes.
#[derive(Clone)]
pub struct Value(Repr);

#[derive(Clone)]
enum Repr {
    Inline { len: u32, bytes: InlineBytes },
    Lent(Loan),
    Counted(Counted),
}

/// The reference-counted forms. They are nested in [`Repr`], since a fourth variant there would
/// cost each use an indirect jump.
#[derive(Clone)]
enum Counted {
    Copied(Arc<[u8]>),
    Shared(SharedBytes),
}

const _: () = assert!(size_of::<crate::Result<Option<Value>>>() <= 40);

/// Aligned, so that moving a value takes whole words.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct InlineBytes([[u8; 16]; 2]);

impl InlineBytes {
    /// Packs up to 32 bytes into two words by shifts, in registers. A store at an offset that
    /// depends on the length would stall every later load until the record had arrived from memory.
    #[inline(always)]
    fn halves(source: &[u8]) -> (u128, u128) {
        // The bits to drop from the last `width` bytes, so that they follow the first `width`.
        let overlap = |width: usize| (2 * width - source.len()) as u32 * 8;
        if let (Some(&first), Some(&last)) = (source.first_chunk(), source.last_chunk()) {
            (u128::from_le_bytes(first), u128::from_le_bytes(last).wrapping_shr(overlap(16)))
        } else if let (Some(&first), Some(&last)) = (source.first_chunk(), source.last_chunk()) {
            let rest = u64::from_le_bytes(last).wrapping_shr(overlap(8));
            (u128::from(u64::from_le_bytes(first)) | u128::from(rest) << 64, 0)
        } else if let (Some(&first), Some(&last)) = (source.first_chunk(), source.last_chunk()) {
            let rest = u64::from(u32::from_le_bytes(last)) << (32 - overlap(4));
            ((u64::from(u32::from_le_bytes(first)) | rest).into(), 0)
        } else {
            (source.iter().rfold(0u32, |word, &byte| word << 8 | u32::from(byte)).into(), 0)
        }
    }
}

impl Value {
    /// The longest string that a store copies for a reader. Longer strings are shared with the
    /// reader.
    #[doc(hidden)]
    pub const MAX_COPIED_BYTES: usize = loan::BUFFER_BYTES;

    /// The longest string that a value can hold within itself.
    #[doc(hidden)]
    pub const MAX_INLINE_BYTES: usize = INLINE_BYTES;

    /// A copy of `source`.
    #[inline(always)]
    pub fn new(source: &[u8]) -> Self {
        if source.len() > INLINE_BYTES {
            return Self::copy_out_of_line(source);
        }
        Self::inline(source.len(), InlineBytes::halves(source))
    }

    #[inline(always)]
    fn inline(len: usize, (low, high): (u128, u128)) -> Self {
        let bytes = InlineBytes([low.to_le_bytes(), high.to_le_bytes()]);
        Self(Repr::Inline { len: len as u32, bytes })
    }

    #[inline(never)]
    fn copy_out_of_line(source: &[u8]) -> Self {
        Self::single(source)
    }

    /// As [`Self::new`], for a call that returns one value. It takes no branch on the length, which
    /// would be mispredicted just as the record arrived from memory.
    #[doc(hidden)]
    #[inline(always)]
    pub fn single(source: &[u8]) -> Self {
        /// Runs `make` out of line. `make` returns only a part of the `Value`: a call that wrote a
        /// whole `Value` would keep the fast path's result out of registers too.
        #[cold]
        #[inline(never)]
        fn rarely<T>(make: impl FnOnce() -> T) -> T {
            make()
        }
        match Loan::copy(source) {
            Some(loan) => Self(Repr::Lent(loan)),
            None if source.len() <= INLINE_BYTES => {
                Self::inline(source.len(), rarely(move || InlineBytes::halves(source)))
            }
            None => Self(Repr::Counted(Counted::Copied(rarely(move || source.into())))),
        }
    }

    /// The bytes as text, if they are UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self).ok()
    }

    #[inline]
    #[doc(hidden)]
    pub fn shared(bytes: SharedBytes) -> Self {
        Self(Repr::Counted(Counted::Shared(bytes)))
    }

    #[doc(hidden)]
    pub fn into_shared(self) -> SharedBytes {
        match self.0 {
            Repr::Counted(Counted::Shared(bytes)) => bytes,
            _ => SharedBytes::from(&*self),
        }
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline { len, bytes } => &bytes.0.as_flattened()[..*len as usize],
            Repr::Lent(bytes) => bytes,
            Repr::Counted(Counted::Copied(bytes)) => bytes,
            Repr::Counted(Counted::Shared(bytes)) => bytes,
        }
    }
}

impl AsRef<[u8]> for Value {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Value {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Default for Value {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl From<&[u8]> for Value {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self::new(bytes)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::new(text.as_bytes())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        match bytes.len() {
            ..=Self::MAX_COPIED_BYTES => Self::new(&bytes),
            _ => Self::shared(bytes[..].into()),
        }
    }
}

impl From<Value> for Vec<u8> {
    fn from(value: Value) -> Self {
        value.to_vec()
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Value {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for Value {}

impl PartialOrd for Value {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(BStr::new(self), f)
    }
}

/// A string if it is UTF-8, and bytes if not.
#[cfg(feature = "serde")]
impl serde::Serialize for Value {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.as_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(self),
        }
    }
}

/// Shows the bytes as text, with U+FFFD for what is not UTF-8.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(BStr::new(self), f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_keeps_its_bytes() {
        let bytes: Vec<u8> = (1..=251).cycle().take(Value::MAX_COPIED_BYTES + 70).collect();
        let parts = || (0..=bytes.len()).map(|len| &bytes[bytes.len() - len..]);
        for make in [Value::new, Value::single, |part: &[u8]| part.to_vec().into()] {
            assert!(parts().all(|part| make(part) == part));
            assert!(parts().map(make).collect::<Vec<_>>().into_iter().eq(parts()));
        }
    }

    #[test]
    fn a_value_outlives_its_clones_and_its_thread() {
        let make = |byte| {
            let kept = Value::single(&[byte; 100]).clone();
            (0..20_000).map(|_| Value::single(&[0; 100])).for_each(drop);
            kept
        };
        let kept: Vec<_> = (1..=9).map(|it| std::thread::spawn(move || make(it)).join()).collect();
        assert!(kept.into_iter().zip(1..).all(|(value, byte)| value.unwrap() == [byte; 100]));
    }
}
