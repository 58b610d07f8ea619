//! The boundary between two neighbouring blocks.

use shardis_heap::{Shared, SharedBytes};

use crate::order::{HEAD_BYTES, Key, Place, head};

/// A member's bytes, kept only when its head alone does not give them. That is rare, so a lane
/// gives it one word.
pub(super) type Spelling = Option<Shared<SharedBytes>>;

/// An owned [`Place`]. It names no record, so it outlives the member it was cut from.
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

    /// The shortest fence after `earlier` and not after `later`, members that both have `key`.
    pub fn between(key: Key, earlier: &[u8], later: &[u8]) -> Self {
        let common = earlier.iter().zip(later).take_while(|(a, b)| a == b).count();
        let prefix = &later[..=common];
        // A head cannot tell a final zero from its own padding.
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

/// Whether a fence with the key of `place` is at or before it.
#[inline]
pub(super) fn admits(head: u128, spelling: &Spelling, place: &Place<'_>) -> bool {
    if head == place.head {
        spelling.as_ref().is_none_or(|bytes| &***bytes <= place.member)
    } else {
        head < place.head
    }
}
