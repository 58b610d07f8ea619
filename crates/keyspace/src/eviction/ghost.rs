//! S3-FIFO's ghost: an approximate record of recently evicted keys, with the queue that each left
//! and when.
//!
//! ```text
//! entry: | fingerprint: 9 bits, never 0 | tick: 6 bits | left main: 1 bit |
//! ```
//! A bucket has four entries, newest first, and there are two entries for each key held.

use shardis_bytes::prefetch;
use shardis_heap::{Defragment, HeapVec};
use shardis_table::KeyHash;

pub(super) const TICKS: usize = 64;
const KEYS_PER_BUCKET: usize = 2;
const FINGERPRINT_SHIFT: u32 = 7;

/// When a key was evicted, and from which queue.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    pub tick: usize,
    pub left_main: bool,
}

#[derive(Default)]
pub(super) struct Ghost(HeapVec<u64>);

impl Ghost {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    /// Whether its size is about right for a cache of `keys`.
    #[inline]
    pub fn fits(&self, keys: usize) -> bool {
        let buckets = keys / KEYS_PER_BUCKET + 1;
        (self.0.len() * 2 / 3..=self.0.len() * 3 / 2).contains(&buckets)
    }

    pub fn for_keys(keys: usize) -> Self {
        Self(HeapVec::filled(0, keys / KEYS_PER_BUCKET + 1))
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        prefetch(self.0.as_ptr().wrapping_add(self.place(hash).0));
    }

    #[inline(always)]
    pub fn add(&mut self, hash: KeyHash, Departure { tick, left_main }: Departure) {
        let (at, fingerprint) = self.place(hash);
        let entry = fingerprint << FINGERPRINT_SHIFT | (tick as u64) << 1 | u64::from(left_main);
        if let Some(bucket) = self.0.get_mut(at) {
            *bucket = *bucket << u16::BITS | entry;
        }
    }

    /// The key's last eviction, if that is remembered.
    #[inline(always)]
    pub fn find(&self, hash: KeyHash) -> Option<Departure> {
        // Compares all four entries at once. `LOW` is the lowest bit of each entry. `CARRY` is the
        // bit just above each fingerprint, once that has been shifted down to `LOW`.
        const LOW: u64 = 0x0001_0001_0001_0001;
        const CARRY: u64 = LOW << (u16::BITS - FINGERPRINT_SHIFT);
        let (at, fingerprint) = self.place(hash);
        let bucket = *self.0.get(at)?;
        let differences = (bucket >> FINGERPRINT_SHIFT ^ (fingerprint * LOW)) & (CARRY - LOW);
        let matches = std::num::NonZero::new(!(differences + (CARRY - LOW)) & CARRY)?;
        let entry = (bucket >> (matches.trailing_zeros() / u16::BITS * u16::BITS)) as usize;
        Some(Departure { tick: (entry >> 1) % TICKS, left_main: entry & 1 != 0 })
    }

    /// The key's bucket and fingerprint.
    #[inline(always)]
    fn place(&self, hash: KeyHash) -> (usize, u64) {
        let mixed = u64::from(hash.to_bits()).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let fingerprint = (mixed >> 23) % (1 << (u16::BITS - FINGERPRINT_SHIFT));
        ((((mixed >> 32) * self.0.len() as u64) >> 32) as usize, fingerprint.max(1))
    }
}

impl Defragment for Ghost {
    fn defragment(&mut self) -> bool {
        self.0.defragment()
    }
}
