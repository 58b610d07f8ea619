//! Cluster's hash slots.

use std::sync::LazyLock;

use shardis_keyspace::{RemoteError, Result};

pub(crate) const SLOTS: usize = 16384;

/// A key's slot. If the key has a hash tag, which is non-empty text between its first `{` and the
/// next `}`, only the tag is hashed.
pub(crate) fn slot_of(key: &[u8]) -> usize {
    let tag = || {
        let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    usize::from(crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key))) % SLOTS
}

/// The slot that all of `keys` share, or `None` if there are no keys. Fails if their slots differ.
pub(crate) fn common_slot<'k>(mut keys: impl Iterator<Item = &'k [u8]>) -> Result<Option<usize>> {
    let Some((first, slot)) = keys.next().map(|key| (key, slot_of(key))) else { return Ok(None) };
    match keys.find(|key| slot_of(key) != slot) {
        Some(second) => {
            Err(RemoteError::CrossSlot { first: first.into(), second: second.into() }.into())
        }
        None => Ok(Some(slot)),
    }
}

/// A number that, as a hash tag, puts a key in the slot of `key`.
pub(crate) fn tag_beside(key: &[u8]) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS];
        // Every slot is the hash of at least one number in this range.
        for tag in 0..110_000u32 {
            tags[slot_of(tag.to_string().as_bytes())] = tag;
        }
        tags
    });
    TAGS[slot_of(key)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_the_specification_and_each_has_a_tag() {
        assert_eq!([&b"123456789"[..], b"a{123456789}{b}"].map(slot_of), [0x31C3; 2]);
        assert_ne!(slot_of(b"a{}{123456789}"), 0x31C3);
        for key in (0..300_000u32).map(u32::to_le_bytes) {
            assert_eq!(slot_of(format!("x{{{}}}y", tag_beside(&key)).as_bytes()), slot_of(&key));
        }
    }
}
