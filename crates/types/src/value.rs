//! An owned string that is cheap to hand out.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use bstr::BStr;

const INLINE_BYTES: usize = 32;

/// Bytes read from a store. It derefs to `[u8]`, and compares with text and bytes.
///
/// Up to 32 bytes sit inline. Longer ones are shared by reference count, so a clone is cheap.
#[derive(Clone)]
pub struct Value(Repr);

#[derive(Clone)]
enum Repr {
    Inline { len: u32, bytes: InlineBytes },
    Copied(Arc<[u8]>),
    Shared(Arc<Vec<u8>>),
}

/// Aligned, so that moving a value takes whole words.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct InlineBytes([[u8; 16]; 2]);

impl InlineBytes {
    /// Built by shifts, in registers. A store at an offset that depends on the length would hold up
    /// every later read until the record had arrived from memory.
    #[inline(always)]
    fn new(source: &[u8]) -> Self {
        // The bits to drop from the last `width` bytes, so that they follow the first `width`.
        let overlap = |width: usize| (2 * width - source.len()) as u32 * 8;
        let (low, high) = if let (Some(&first), Some(&last)) =
            (source.first_chunk(), source.last_chunk())
        {
            (u128::from_le_bytes(first), u128::from_le_bytes(last).wrapping_shr(overlap(16)))
        } else if let (Some(&first), Some(&last)) = (source.first_chunk(), source.last_chunk()) {
            let rest = u64::from_le_bytes(last).wrapping_shr(overlap(8));
            (u128::from(u64::from_le_bytes(first)) | u128::from(rest) << 64, 0)
        } else if let (Some(&first), Some(&last)) = (source.first_chunk(), source.last_chunk()) {
            let rest = u64::from(u32::from_le_bytes(last)) << (32 - overlap(4));
            ((u64::from(u32::from_le_bytes(first)) | rest).into(), 0)
        } else {
            (source.iter().rfold(0u32, |word, &byte| word << 8 | u32::from(byte)).into(), 0)
        };
        Self([low.to_le_bytes(), high.to_le_bytes()])
    }
}

impl Value {
    /// A copy of `source`.
    #[inline(always)]
    pub fn new(source: &[u8]) -> Self {
        if source.len() > INLINE_BYTES {
            return Self(Repr::Copied(source.into()));
        }
        Self(Repr::Inline { len: source.len() as u32, bytes: InlineBytes::new(source) })
    }

    /// The bytes as text, if they are UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self).ok()
    }

    #[inline]
    #[doc(hidden)]
    pub fn shared(blob: Arc<Vec<u8>>) -> Self {
        Self(Repr::Shared(blob))
    }

    #[doc(hidden)]
    pub fn into_blob(self) -> Arc<Vec<u8>> {
        match self.0 {
            Repr::Shared(blob) => blob,
            _ => Arc::new(self.to_vec()),
        }
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline { len, bytes } => &bytes.0.as_flattened()[..*len as usize],
            Repr::Copied(bytes) => bytes,
            Repr::Shared(bytes) => bytes,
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
        Self::shared(bytes.into())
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
        let bytes: Vec<u8> = (1..=70).collect();
        for len in 0..=bytes.len() {
            assert_eq!(*Value::new(&bytes[..len]), bytes[..len]);
        }
    }
}
