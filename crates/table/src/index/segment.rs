//! A run of buckets that holds one range of hashes. An entry whose home bucket is full goes to the next.

use crate::block::Block;
use crate::bucket::{Bucket, SLOTS};
use crate::{Handle, KeyHash};

/// Gives the index the hash of a handle's key. The index stores only tags, so it needs this to
/// rehash and to scan.
pub(crate) trait Keys {
    fn prefetch(&self, handle: Handle);
    fn hash(&self, handle: Handle) -> KeyHash;
}

#[derive(Clone)]
pub(super) struct Segment {
    /// The number of buckets is a power of two.
    pub buckets: Block<Bucket>,
    /// The segment holds the hashes whose top `depth` bits equal those of `first`.
    pub first: u32,
    pub depth: u16,
    pub len: u16,
}

impl Segment {
    pub fn new(buckets: usize, first: u32, depth: u16) -> Self {
        let mut buckets = Block::new(buckets);
        buckets.as_mut_slice().fill(Bucket::EMPTY);
        Self { buckets, first, depth, len: 0 }
    }

    #[inline]
    pub fn slots(&self) -> usize {
        self.buckets.as_slice().len() * SLOTS
    }

    #[inline(always)]
    pub fn home(&self, hash: u32) -> usize {
        ((u64::from(hash << self.depth) * self.buckets.as_slice().len() as u64) >> 32) as usize
    }

    /// Calls `accept` with the bucket, slot and handle of each entry that may have this hash, until
    /// it returns `Some`.
    #[inline(always)]
    pub fn probe<R>(
        &self,
        hash: KeyHash,
        mut accept: impl FnMut(usize, usize, Handle) -> Option<R>,
    ) -> Option<R> {
        let (buckets, home) = (self.buckets.as_slice(), self.home(hash.0));
        let mut at = home;
        loop {
            let bucket = buckets.get(at)?;
            for slot in bucket.matching(hash.tag()) {
                if let Some(found) = accept(at, slot, bucket.handle(slot)) {
                    return Some(found);
                }
            }
            at = (at + 1) & (buckets.len() - 1);
            if !bucket.was_passed_by(hash.tag()) || at == home {
                return None;
            }
        }
    }

    #[inline(always)]
    fn home_mut(&mut self, hash: KeyHash) -> &mut Bucket {
        let home = self.home(hash.0);
        &mut self.buckets.as_mut_slice()[home]
    }

    /// `insert`, `replace` and `remove` each try the first likely slot of the home bucket inline,
    /// and search further out of line.
    #[inline(always)]
    pub fn insert(&mut self, hash: KeyHash, handle: Handle) {
        self.len += 1;
        let home = self.home_mut(hash);
        match home.matching(0).next() {
            Some(slot) => home.set(slot, hash.tag(), handle),
            None => self.insert_anywhere(hash, handle),
        }
    }

    #[inline(always)]
    pub fn replace(&mut self, hash: KeyHash, old: Handle, new: Handle) {
        let home = self.home_mut(hash);
        match home.matching(hash.tag()).next().filter(|&slot| home.handle(slot) == old) {
            Some(slot) => home.set(slot, hash.tag(), new),
            None => self.replace_anywhere(hash, old, new),
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, hash: KeyHash, handle: Handle) {
        let home = self.home_mut(hash);
        match home.matching(hash.tag()).next().filter(|&slot| home.handle(slot) == handle) {
            Some(slot) => home.clear(slot),
            None => self.remove_anywhere(hash, handle),
        }
        self.len -= 1;
    }

    fn locate(&self, hash: KeyHash, handle: Handle) -> (usize, usize) {
        self.probe(hash, |bucket, slot, found| (found == handle).then_some((bucket, slot)))
            .expect("the hash is not that of the handle's key")
    }

    #[cold]
    fn insert_anywhere(&mut self, hash: KeyHash, handle: Handle) {
        let mut at = self.home(hash.0);
        let buckets = self.buckets.as_mut_slice();
        loop {
            let bucket = &mut buckets[at];
            if let Some(slot) = bucket.matching(0).next() {
                return bucket.set(slot, hash.tag(), handle);
            }
            bucket.add_passer(hash.tag());
            at = (at + 1) & (buckets.len() - 1);
        }
    }

    #[cold]
    fn replace_anywhere(&mut self, hash: KeyHash, old: Handle, new: Handle) {
        let (bucket, slot) = self.locate(hash, old);
        self.buckets.as_mut_slice()[bucket].set(slot, hash.tag(), new);
    }

    #[cold]
    fn remove_anywhere(&mut self, hash: KeyHash, handle: Handle) {
        let (bucket, slot) = self.locate(hash, handle);
        let mut at = self.home(hash.0);
        let buckets = self.buckets.as_mut_slice();
        buckets[bucket].clear(slot);
        while at != bucket {
            buckets[at].remove_passer(hash.tag());
            at = (at + 1) & (buckets.len() - 1);
        }
    }

    /// Visits every entry with its hash, loading records a few buckets ahead.
    pub fn rehash(&self, keys: &impl Keys, mut visit: impl FnMut(KeyHash, Handle)) {
        const AHEAD: usize = 32;
        let mut handles = Vec::with_capacity(self.len.into());
        for bucket in self.buckets.as_slice() {
            handles.extend(bucket.handles());
        }
        handles.iter().take(AHEAD).for_each(|&handle| keys.prefetch(handle));
        // Hashing in a loop of its own keeps more loads in flight.
        let hash_at = |at: usize| {
            if let Some(&later) = handles.get(at + AHEAD) {
                keys.prefetch(later);
            }
            keys.hash(handles[at])
        };
        let hashes: Vec<_> = (0..handles.len()).map(hash_at).collect();
        hashes.into_iter().zip(handles).for_each(|(hash, handle)| visit(hash, handle));
    }
}
