//! Remembers roughly which keys were evicted lately.

use shardis_bytes::prefetch;
use shardis_table::KeyHash;

const WAYS: usize = 4;

/// Buckets of 16-bit fingerprints, newest first. Zero is no fingerprint.
#[derive(Default)]
pub(crate) struct Ghost(Box<[[u16; WAYS]]>);

impl Ghost {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// Forgets everything and takes a new size, if it is far from holding `keys`.
    #[inline]
    pub fn fit(&mut self, keys: usize) {
        let buckets = keys / WAYS + 1;
        if buckets > self.0.len() * 3 / 2 || buckets < self.0.len() / 2 {
            self.0 = vec![[0; WAYS]; buckets].into();
        }
    }

    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        prefetch(self.0.as_ptr().wrapping_add(self.place(hash).0));
    }

    #[inline]
    pub fn add(&mut self, hash: KeyHash) {
        let (at, fingerprint) = self.place(hash);
        if let Some(bucket) = self.0.get_mut(at) {
            *bucket = [fingerprint, bucket[0], bucket[1], bucket[2]];
        }
    }

    #[inline]
    pub fn contains(&self, hash: KeyHash) -> bool {
        let (at, fingerprint) = self.place(hash);
        self.0.get(at).is_some_and(|bucket| bucket.contains(&fingerprint))
    }

    #[inline]
    fn place(&self, hash: KeyHash) -> (usize, u16) {
        let mixed = u64::from(hash.to_bits()).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((((mixed >> 32) * self.0.len() as u64) >> 32) as usize, (hash.to_bits() as u16).max(1))
    }
}
