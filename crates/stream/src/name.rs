//! The names of groups, consumers and producers.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Deref;

use shardis_heap::SharedBytes;

/// The most bytes that fit in a `Name` without making it larger.
const MAX_INLINE_BYTES: usize = 22;

/// An immutable name. A short one is inline, so that comparing it follows no pointer. Clones of a
/// long one share its bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Name {
    Inline { len: u8, bytes: [u8; MAX_INLINE_BYTES] },
    Shared(SharedBytes),
}

impl Name {
    #[inline]
    pub fn new(name: &[u8]) -> Self {
        if name.len() > MAX_INLINE_BYTES {
            return Self::Shared(name.into());
        }
        let mut bytes = [0; _];
        bytes[..name.len()].copy_from_slice(name);
        Self::Inline { len: name.len() as u8, bytes }
    }

    #[inline]
    pub fn heap_bytes_for(name: &[u8]) -> usize {
        if name.len() > MAX_INLINE_BYTES { SharedBytes::heap_bytes_for(name.len()) } else { 0 }
    }
}

impl Deref for Name {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Borrow<[u8]> for Name {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Eq for Name {}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self[..].cmp(other)
    }
}
