//! A key's place in the index.
//!
//! ```text
//! | position: 24 bits | tag: 8 bits, never 0 |
//! ```
//! Positions are deliberately uneven: low ones are twice as likely as high ones. With even positions
//! every segment would fill and split at the same moment, and the index would swing between 40% and 80%
//! full. This way splits are spread over each doubling, and it stays near 58%.

use std::hash::{BuildHasher, Hasher};

use shardis_bytes::read_thirds;

/// The hash of a key under one [`KeyHasher`]. Scans run in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub(crate) u32);

impl Default for KeyHash {
    /// The lowest. Not zero, since that tag would match empty slots, whose handles name no record.
    #[inline]
    fn default() -> Self {
        Self(1)
    }
}

impl KeyHash {
    /// The hash as a number. Its high bits are not uniform.
    #[inline]
    pub fn to_bits(self) -> u32 {
        self.0
    }

    #[inline]
    pub(crate) fn tag(self) -> u8 {
        self.0 as u8
    }
}

/// The share of all hashes that lie below `position`.
pub(crate) fn share_below(position: u64) -> f64 {
    (1.0 + 3.0 * position as f64 / (1u64 << 32) as f64).sqrt() - 1.0
}

/// A seeded hash function. Tables that share one agree on every [`KeyHash`].
#[derive(Clone, Debug, Default)]
pub struct KeyHasher(ahash::RandomState);

impl KeyHasher {
    /// A hasher with a random seed, so that nobody can choose keys that collide.
    pub fn new() -> Self {
        Self::default()
    }

    /// A hasher that repeats itself from run to run.
    pub fn seeded(seed: u64) -> Self {
        Self(ahash::RandomState::with_seeds(seed, !seed, seed.rotate_left(32), 0))
    }

    /// Hashes a key.
    #[inline(always)]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        let mut hasher = self.0.build_hasher();
        if let len @ 17..=48 = key.len() {
            // `write` would make a call, and branch on whether there are more than 32.
            let [first, middle, last] = read_thirds(key);
            hasher.write_u128(u128::from_ne_bytes(first));
            hasher.write_u128(u128::from_ne_bytes(middle));
            hasher.write_u128(u128::from_ne_bytes(last) ^ len as u128);
        } else {
            hasher.write(key);
        }
        let bits = hasher.finish();
        let even = bits >> 32;
        let position = (even * (0xAAAA_AAAA + u64::from(even as u32 / 3))) >> 32; // u(2 + u) / 3
        KeyHash(position as u32 & !0xFF | u32::from((bits as u8).max(1)))
    }
}
