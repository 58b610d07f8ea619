//! Turns an item into probes. Filters are stored, so nothing here may change without a new format
//! version; the README states the same rules for other implementations.

use xxhash_rust::xxh3::xxh3_128;

/// 2^64 divided by the golden ratio, so that successive probes start far apart.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// For each byte, one bit in each of two 16-bit lanes, chosen by the byte's two nibbles.
const LANE_PAIRS: [u32; 256] = {
    let mut pairs = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        pairs[byte] = 1 << (byte & 15) | 1 << (16 + (byte >> 4));
        byte += 1;
    }
    pairs
};

/// An item's hash, from which all its probes in all layers follow.
#[derive(Clone, Copy, Default)]
pub(crate) struct ItemHash {
    low: u64,
    high: u64,
}

/// One word of a row, and the four bits of it that stand for the item.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub word: usize,
    pub mask: u64,
}

impl ItemHash {
    #[inline]
    pub fn of(item: &[u8]) -> Self {
        let hash = xxh3_128(item);
        Self { low: hash as u64, high: (hash >> 64) as u64 | 1 }
    }

    /// The probe into row `row`, counting words from the start of the layer.
    #[inline]
    pub fn probe(self, row: u32, row_words: u32) -> Probe {
        let seed = self.low.wrapping_add(STEP.wrapping_mul(row.into()));
        let product = u128::from(seed) * u128::from(self.high);
        let mixed = product as u64 ^ (product >> 64) as u64;
        let column = (u128::from(mixed) * u128::from(row_words)) >> 64;
        let [first, second, ..] = mixed.to_le_bytes().map(|byte| LANE_PAIRS[usize::from(byte)]);
        Probe {
            word: row as usize * row_words as usize + column as usize,
            mask: u64::from(first) | u64::from(second) << 32,
        }
    }
}
