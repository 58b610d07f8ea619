//! A key's place in the index.
//!
//! ```text
//! | position: 24 bits | tag: 8 bits, never 0 |
//! ```
//! Positions are deliberately not uniform: low ones are twice as likely as high ones. With uniform
//! positions every segment would fill and split at the same moment, and the index would swing
//! between 40% and 80% full. The skew spreads the splits over each doubling of the table, so the
//! index stays near 58% full.

use std::fmt;
use std::hash::{BuildHasher, Hasher};

use ahash::RandomState;
use shardis_bytes::read_thirds;

/// The hash of a key under one [`KeyHasher`]. Scans run in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub(crate) u32);

impl Default for KeyHash {
    /// The lowest hash. It is not zero, since tag 0 would match empty slots, whose handles name no
    /// record.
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
///
/// It uses `ahash`, except for keys of 8 to 48 bytes. Those keys are mixed by the same folded
/// multiplication in a third of the instructions, which lets the processor overlap one lookup with
/// the next.
#[derive(Clone)]
pub struct KeyHasher([u64; 4]);

impl Default for KeyHasher {
    fn default() -> Self {
        Self::drawn_from(RandomState::new())
    }
}

impl fmt::Debug for KeyHasher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyHasher").finish_non_exhaustive()
    }
}

/// The low and high halves of a product.
#[inline(always)]
fn multiply(a: u64, b: u64) -> (u64, u64) {
    let product = u128::from(a) * u128::from(b);
    (product as u64, (product >> 64) as u64)
}

#[inline(always)]
fn fold((low, high): (u64, u64)) -> u64 {
    low ^ high
}

impl KeyHasher {
    /// A hasher with a random seed, so that nobody can choose keys that collide.
    pub fn new() -> Self {
        Self::default()
    }

    /// A hasher that gives the same hashes in every run with the same `seed`.
    pub fn seeded(seed: u64) -> Self {
        Self::drawn_from(RandomState::with_seeds(seed, !seed, seed.rotate_left(32), 0))
    }

    fn drawn_from(state: RandomState) -> Self {
        Self(std::array::from_fn(|number| state.hash_one(number as u64)))
    }

    /// Hashes a key.
    #[inline(always)]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        let bits = self.mix(key);
        let even = bits >> 32;
        let position = (even * (0xAAAA_AAAA + u64::from(even as u32 / 3))) >> 32; // u(2 + u) / 3
        KeyHash(position as u32 & !0xFF | u32::from((bits as u8).max(1)))
    }

    #[inline(always)]
    fn mix(&self, key: &[u8]) -> u64 {
        let Self([a, b, c, d]) = self;
        let len = key.len() as u64;
        if let 17..=48 = len {
            let of_run = |run: [u8; 16], low_secret: &u64, high_secret: &u64| {
                let run = u128::from_le_bytes(run);
                fold(multiply(run as u64 ^ low_secret, (run >> 64) as u64 ^ high_secret))
            };
            let [first, middle, last] = read_thirds(key);
            fold(multiply(of_run(first, a, b) ^ of_run(middle, c, d), of_run(last, b, c) ^ len))
        } else if let (..=16, Some(&first), Some(&last)) =
            (len, key.first_chunk(), key.last_chunk())
        {
            let (low, high) = multiply(u64::from_le_bytes(first) ^ a, u64::from_le_bytes(last) ^ b);
            fold(multiply(low ^ c ^ len, high ^ d))
        } else {
            let mut hasher = RandomState::with_seeds(*a, *b, *c, *d).build_hasher();
            hasher.write(key);
            hasher.finish()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A weak mix would cluster keys that differ only in a counter, so this tries a counter at
    /// offsets throughout the key.
    #[test]
    fn counted_keys_of_any_length_spread_over_positions_and_tags() {
        const BINS: usize = 256;
        const KEYS: usize = 16 * BINS;
        for (len, at) in (4..=52).flat_map(|len| (0..=len - 4).step_by(3).map(move |at| (len, at)))
        {
            let hasher = KeyHasher::seeded((len * 64 + at) as u64);
            let mut key = vec![b'k'; len];
            let (mut positions, mut tags) = ([0.0; BINS], [0.0; BINS]);
            for count in 0..KEYS {
                key[at..at + 4].copy_from_slice(format!("{count:04}").as_bytes());
                let bits = hasher.mix(&key);
                positions[(bits >> 56) as usize] += 1.0;
                tags[usize::from(bits as u8)] += 1.0;
            }
            for bins in [positions, tags] {
                let chi_squared: f64 = bins.iter().map(|n| (n - 16.0) * (n - 16.0) / 16.0).sum();
                assert!(chi_squared < 1.5 * BINS as f64, "{len} bytes, at {at}: {chi_squared}");
            }
        }
    }
}
