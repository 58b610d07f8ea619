//! The order of entries: by score, then by the member's bytes. Both compare as integers.

use std::cmp::Ordering;

/// A score as an integer that sorts as the score does. Neither 0 nor `u64::MAX` is a score's key,
/// and adding one gives the least key above a score.
pub(crate) type Key = u64;

pub(crate) const HEAD_BYTES: usize = size_of::<u128>();

/// The key of a score that is not NaN. The two zeros have the same key.
#[inline]
pub(crate) fn key(score: f64) -> Key {
    let bits = (score + 0.0).to_bits();
    bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | 1 << 63)
}

/// The *head* of `member`: its first 16 bytes as a big-endian integer, padded with zeros. Members
/// whose heads differ sort in the order of their heads.
#[inline]
pub(crate) fn head(member: &[u8]) -> u128 {
    // Two overlapping loads, since copying into a zeroed buffer would stall the load that follows.
    let padding_bits = || 8 * (HEAD_BYTES - member.len());
    if let Some(whole) = member.first_chunk() {
        u128::from_be_bytes(*whole)
    } else if let (Some(front), Some(back)) = (member.first_chunk(), member.last_chunk()) {
        u128::from(u64::from_be_bytes(*front)) << 64
            | u128::from(u64::from_be_bytes(*back)) << padding_bits()
    } else if let (Some(front), Some(back)) = (member.first_chunk(), member.last_chunk()) {
        u128::from(u32::from_be_bytes(*front)) << 96
            | u128::from(u32::from_be_bytes(*back)) << padding_bits()
    } else {
        let shifts = [120, 112, 104];
        member.iter().zip(shifts).fold(0, |head, (&byte, shift)| head | u128::from(byte) << shift)
    }
}

/// A position in the order: just before the entry with this key and member, whether or not the set
/// has that entry.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub key: Key,
    pub head: u128,
    pub member: &'a [u8],
}

impl<'a> Place<'a> {
    #[inline]
    pub fn of(score: f64, member: &'a [u8]) -> Self {
        Self { key: key(score), head: head(member), member }
    }

    /// The place before every entry that has `key`.
    #[inline]
    pub fn before_key(key: Key) -> Self {
        Self { key, head: 0, member: &[] }
    }

    /// Whether `member` comes before this place, given that their keys are equal.
    #[inline]
    pub fn follows_member(&self, member: &[u8]) -> bool {
        let other = head(member);
        if other == self.head { member < self.member } else { other < self.head }
    }

    /// Whether the entry comes before this place.
    #[inline]
    pub fn follows(&self, score: f64, member: &[u8]) -> bool {
        match key(score).cmp(&self.key) {
            Ordering::Equal => self.follows_member(member),
            unequal => unequal.is_lt(),
        }
    }
}

/// The first index below `len` for which `before` is false, or else `len`.
#[inline]
pub(crate) fn partition_point(len: usize, mut before: impl FnMut(usize) -> bool) -> usize {
    let (mut first, mut remaining) = (0, len);
    while remaining > 1 {
        let half = remaining / 2;
        first = std::hint::select_unpredictable(before(first + half - 1), first + half, first);
        remaining -= half;
    }
    first + usize::from(remaining == 1 && before(first))
}
