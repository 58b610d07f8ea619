//! Amounts of the two resources that can have a limit: bytes and keys.

use std::ops::{Add, AddAssign, Index, IndexMut};

use crate::record::{DEADLINE_BYTES, INDEX_BYTES};

/// What a write may add to a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    /// Bytes.
    pub bytes: usize,
    /// Keys.
    pub keys: usize,
}

impl Room {
    /// The room for a value that grows by `bytes`.
    #[inline]
    pub fn bytes(bytes: usize) -> Self {
        Self { bytes, keys: 0 }
    }

    /// The room for moving a value from key `from` to key `to`.
    #[inline]
    pub fn to_rename(from: &[u8], to: &[u8]) -> Self {
        Self::bytes(to.len().saturating_sub(from.len()))
    }

    /// The room for a new key with a value of `bytes`.
    #[inline]
    pub fn new_key(key: &[u8], bytes: usize) -> Self {
        const OVERHEAD: usize = 4 + DEADLINE_BYTES + INDEX_BYTES;
        Self { bytes: bytes.saturating_add(key.len() + OVERHEAD), keys: 1 }
    }
}

impl Add for Room {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), keys: self.keys + other.keys }
    }
}

impl std::iter::Sum for Room {
    fn sum<I: Iterator<Item = Self>>(rooms: I) -> Self {
        rooms.fold(Self::default(), Add::add)
    }
}

impl AddAssign for Room {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Keys,
    Bytes,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Keys, Self::Bytes];
}

impl Index<Resource> for Room {
    type Output = usize;

    #[inline(always)]
    fn index(&self, resource: Resource) -> &usize {
        match resource {
            Resource::Bytes => &self.bytes,
            Resource::Keys => &self.keys,
        }
    }
}

impl IndexMut<Resource> for Room {
    #[inline(always)]
    fn index_mut(&mut self, resource: Resource) -> &mut usize {
        match resource {
            Resource::Bytes => &mut self.bytes,
            Resource::Keys => &mut self.keys,
        }
    }
}
