//! The boundary between two neighbouring blocks.

use shardis_heap::{Shared, SharedBytes};

use crate::order::{HEAD_BYTES, Key, Place, head};

/// A fence's member bytes in full, stored only when its head does not determine them. That is rare,
/// so a lane spends just one pointer per slot on it.
pub(super) type Spelling = Option<Shared<SharedBytes>>;

/// An owned [`Place`]. It refers to no record, so it stays valid after the member that it was made
/// from is removed.
#[derive(Clone, Default)]
pub(super) struct Fence {
    pub key: Key,
    pub head: u128,
    pub spelling: Spelling,
}

impl Fence {
    /// The fence before every member that has `key`.
    pub fn before_key(key: Key) -> Self {
        Self { key, ..Self::default() }
    }

    /// The shortest fence that is after `earlier` and not after `later`. Both members have `key`.
    pub fn between(key: Key, earlier: &[u8], later: &[u8]) -> Self {
        let common = earlier.iter().zip(later).take_while(|(a, b)| a == b).count();
        let prefix = &later[..=common];
        // In a head, a trailing zero byte looks the same as the padding.
        let head_suffices = prefix.len() <= HEAD_BYTES && prefix[common] != 0;
        let spelling = (!head_suffices).then(|| Shared::new(prefix.into()));
        Self { key, head: head(prefix), spelling }
    }

    pub fn heap_bytes(&self) -> usize {
        self.spelling.as_ref().map_or(0, |bytes| {
            Shared::<SharedBytes>::HEAP_BYTES + SharedBytes::heap_bytes_for(bytes.len())
        })
    }
}

/// Whether the fence with this `head` and `spelling` is at or before `place`, given that their keys
/// are equal.
#[inline]
pub(super) fn admits(head: u128, spelling: &Spelling, place: &Place<'_>) -> bool {
    if head == place.head {
        spelling.as_ref().is_none_or(|bytes| &***bytes <= place.member)
    } else {
        head < place.head
    }
}
