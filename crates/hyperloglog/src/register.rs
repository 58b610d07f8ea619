//! Which register an item goes to, and with what value.

const INDEX_BITS: u32 = 14;
pub(crate) const REGISTERS: usize = 1 << INDEX_BITS;
/// How many bits of a hash remain after the index. Their trailing zeros give a register's value.
pub(crate) const RANK_BITS: usize = 64 - INDEX_BITS as usize;

/// An item's effect on a counter: a register's index, and the value to raise that register to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    pub(crate) index: usize,
    pub(crate) value: u8,
}

impl Register {
    /// The register and the value that this item hashes to.
    #[inline]
    pub fn of(item: &[u8]) -> Self {
        let hash = murmur_64a(item, 0xADC8_3B19);
        let value = (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() as u8 + 1;
        Self { index: hash as usize % REGISTERS, value }
    }
}

/// Austin Appleby's MurmurHash64A, which is part of the format.
#[inline]
fn murmur_64a(bytes: &[u8], seed: u64) -> u64 {
    const FACTOR: u64 = 0xC6A4_A793_5BD1_E995;
    let mix = |bits: u64| bits ^ bits >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = seed ^ (bytes.len() as u64).wrapping_mul(FACTOR);
    for &word in words {
        let mixed = mix(u64::from_le_bytes(word).wrapping_mul(FACTOR)).wrapping_mul(FACTOR);
        hash = (hash ^ mixed).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        hash = (hash ^ word).wrapping_mul(FACTOR);
    }
    mix(mix(hash).wrapping_mul(FACTOR))
}
