//! The names of groups, consumers and producers.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Deref;

use shardis_heap::SharedBytes;

/// An immutable name. Clones share its bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Name(SharedBytes);

impl Name {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn heap_bytes_for(bytes: &[u8]) -> usize {
        SharedBytes::heap_bytes_for(bytes.len())
    }
}

impl Deref for Name {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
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
