//! Finds a handle by hash: extendible hashing over segments of buckets.
//!
//! ```text
//! hash: | directory entry: `depth` bits | bucket: 8 bits | .. | tag |
//! ```
//! A full segment splits in two by its next hash bit, and two sparse siblings merge, so no step rehashes
//! more than one segment's worth. A lone segment starts at one bucket and grows to full size.
//! Each bucket is home to one range of hashes, which is why a hash can serve as a scan cursor.

mod segment;

use std::ptr::NonNull;

use rand::{Rng, RngExt};
pub(crate) use segment::Keys;
use segment::Segment;
use shardis_bytes::prefetch;
use shardis_heap::{Defragment, HeapVec};
use smallvec::SmallVec;

use crate::block::PAGE_BYTES;
use crate::bucket::{Bucket, SLOTS};
use crate::hash::share_below;
use crate::{Full, Handle, KeyHash};

const SEGMENT_BUCKETS: usize = PAGE_BYTES / size_of::<Bucket>();
const MAX_DEPTH: u32 = 22;
/// Segments grow when this full, in percent.
const GROW_AT: usize = 87;
/// The same threshold for a segment under full size. It is lower because spare slots cost little
/// there, and because every hash is in that one segment, so all lookups would suffer from crowding.
const SMALL_GROW_AT: usize = 66;
/// A segment shrinks or merges when the result would be no fuller than this, in percent.
const SHRINK_TO: usize = 60;

/// Invariant: each route is up to date, and points at the segment that holds its hashes.
#[derive(Clone, Default)]
#[repr(C)]
pub(crate) struct Index {
    /// Writers change `segments` and `heap_bytes`, so they come before the fields that lookups read
    /// rather than among them.
    segments: SmallVec<Segment, 1>,
    heap_bytes: usize,
    /// The route while there is no directory, which saves a small table a dependent load.
    lone: Route,
    /// A route for each value of a hash's top `depth` bits, unless `depth` is zero.
    directory: HeapVec<Route>,
    depth: u32,
    /// A segment grows at `full_len` entries, and tries to shrink at `sparse_len`. All segments
    /// have the same size.
    full_len: u16,
    sparse_len: u16,
}

/// All that a lookup needs to know of a segment.
#[derive(Clone, Copy)]
struct Route {
    buckets: NonNull<Bucket>,
    /// Shifting a hash right by this leaves its bucket's number in the low byte.
    shift: u32,
    segment: u32,
}

// SAFETY: `buckets` only points into a segment that the same index owns, or at a constant.
unsafe impl Send for Route {}
// SAFETY: as above.
unsafe impl Sync for Route {}

impl Default for Route {
    fn default() -> Self {
        Self { buckets: NonNull::from_ref(&Bucket::EMPTY), shift: u32::BITS, segment: 0 }
    }
}

const _: () = assert!(SEGMENT_BUCKETS == 1 << u8::BITS);

impl Index {
    /// An empty index whose segments are already split as `len` entries would split them. For a
    /// small `len` it allocates nothing, since a small index grows cheaply.
    pub fn for_len(len: usize) -> Self {
        let mut index = Self::default();
        let capacity = SEGMENT_BUCKETS * SLOTS * GROW_AT / 100;
        if len <= capacity / 2 {
            return index;
        }
        let mut ranges = vec![(0u32, 0)];
        while let Some((first, depth)) = ranges.pop() {
            let share =
                share_below(u64::from(first) + (1 << (32 - depth))) - share_below(first.into());
            if share * len as f64 > capacity as f64 && depth < MAX_DEPTH {
                ranges.extend([(first, depth + 1), (first | 1 << (31 - depth), depth + 1)]);
            } else {
                index.segments.push(Segment::new(SEGMENT_BUCKETS, first, depth as u16));
                index.depth = index.depth.max(depth);
            }
        }
        index.resize_directory(index.depth);
        index.recount();
        index
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    #[inline(always)]
    fn entry(&self, hash: u32) -> usize {
        ((u64::from(hash) << self.depth) >> 32) as usize
    }

    #[inline(always)]
    fn route(&self, hash: u32) -> &Route {
        self.directory.get(self.entry(hash)).unwrap_or(&self.lone)
    }

    #[inline(always)]
    fn segment_number(&self, hash: u32) -> usize {
        self.route(hash).segment as usize
    }

    #[inline(always)]
    fn segment(&self, hash: u32) -> Option<&Segment> {
        self.segments.get(self.segment_number(hash))
    }

    /// The segment for `hash`, after copying it if a clone shares it.
    #[inline(always)]
    fn own_segment(&mut self, hash: KeyHash) -> &mut Segment {
        let number = self.segment_number(hash.0);
        if self.segments[number].buckets.is_shared() {
            return self.unshare(number);
        }
        &mut self.segments[number]
    }

    #[cold]
    fn unshare(&mut self, number: usize) -> &mut Segment {
        self.segments[number].buckets.unshare();
        self.route_to(number);
        &mut self.segments[number]
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        prefetch(self.home(hash));
    }

    /// The bucket where a search for this hash starts.
    #[inline(always)]
    fn home(&self, hash: KeyHash) -> &Bucket {
        let route = self.route(hash.0);
        // SAFETY: routes are up to date, so `buckets` is live. The shift and the cast leave a
        // number below the segment's bucket count.
        unsafe { route.buckets.add(usize::from((u64::from(hash.0) >> route.shift) as u8)).as_ref() }
    }

    /// The handle that a search for this hash would try first.
    #[inline(always)]
    pub fn first_candidate(&self, hash: KeyHash) -> Option<Handle> {
        let bucket = self.home(hash);
        bucket.matching(hash.tag()).next().map(|slot| bucket.handle(slot))
    }

    /// Finds the handle with this hash for which `accept` is true, and returns it with
    /// `fetch(handle)`.
    ///
    /// Nearly every search ends at its first candidate, so `accept_quickly` tries that one first,
    /// in place of both `accept` and `fetch`. It may reject the right handle, which the full search
    /// then finds.
    #[inline(always)]
    pub fn find<R>(
        &self,
        hash: KeyHash,
        accept_quickly: impl FnOnce(Handle) -> Option<R>,
        accept: impl Fn(Handle) -> bool,
        fetch: impl FnOnce(Handle) -> R,
    ) -> Option<(Handle, R)> {
        if let Some(answer) = self.try_find(hash, accept_quickly) {
            return answer;
        }
        // The out-of-line search returns only a handle, so that the fast path's result can stay in
        // registers.
        let handle = self.search(hash, accept)?;
        Some((handle, fetch(handle)))
    }

    /// The fast path of [`Self::find`], which looks only at the home bucket's first candidate. The
    /// outer `None` means that a full search is needed, and `Some(None)` that the key is absent.
    #[inline(always)]
    pub fn try_find<R>(
        &self,
        hash: KeyHash,
        accept_quickly: impl FnOnce(Handle) -> Option<R>,
    ) -> Option<Option<(Handle, R)>> {
        let bucket = self.home(hash);
        match bucket.matching(hash.tag()).next().map(|slot| bucket.handle(slot)) {
            Some(handle) => Some(Some((handle, accept_quickly(handle)?))),
            None => (!bucket.was_passed_by(hash.tag())).then_some(None),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&self, hash: KeyHash, accept: impl Fn(Handle) -> bool) -> Option<Handle> {
        self.segment(hash.0)?.probe(hash, |_, _, handle| accept(handle).then_some(handle))
    }

    /// The memory that [`Self::reserve`] would add.
    #[inline(always)]
    pub fn growth_to_insert(&self, hash: KeyHash) -> usize {
        let full = self.segment(hash.0).filter(|segment| segment.len >= self.full_len);
        full.map_or(0, |segment| segment.buckets.bytes())
    }

    /// Makes sure that [`Self::insert`] has room for this hash.
    #[inline(always)]
    pub fn reserve(&mut self, hash: KeyHash, keys: &impl Keys) -> Result<(), Full> {
        while self.segment(hash.0).is_none_or(|segment| segment.len >= self.full_len) {
            self.grow(hash, keys)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn insert(&mut self, hash: KeyHash, handle: Handle) {
        self.own_segment(hash).insert(hash, handle);
    }

    #[inline(always)]
    pub fn replace(&mut self, hash: KeyHash, old: Handle, new: Handle) {
        self.own_segment(hash).replace(hash, old, new);
    }

    #[inline(always)]
    pub fn remove(&mut self, hash: KeyHash, handle: Handle, keys: &impl Keys) {
        let sparse_len = self.sparse_len;
        let segment = self.own_segment(hash);
        segment.remove(hash, handle);
        if segment.len <= sparse_len {
            self.shrink(hash, keys);
        }
    }

    /// Visits the entries from `cursor` to the end of its bucket's range, and returns where the next range starts.
    pub fn scan(&self, cursor: u32, keys: &impl Keys, mut visit: impl FnMut(Handle)) -> u32 {
        let Some(segment) = self.segment(cursor) else { return 0 };
        let buckets = segment.buckets.as_slice();
        let last = cursor | u32::MAX >> (u32::from(segment.depth) + buckets.len().ilog2());
        let (before, from_home) = buckets.split_at(segment.home(cursor));
        for bucket in from_home.iter().chain(before) {
            bucket.handles().for_each(|handle| keys.prefetch(handle));
            bucket
                .handles()
                .filter(|&handle| (cursor..=last).contains(&keys.hash(handle).0))
                .for_each(&mut visit);
            if !bucket.was_passed() {
                break;
            }
        }
        last.wrapping_add(1)
    }

    /// Picks random slots until it finds an occupied one. All segments have the same size, so every
    /// entry is equally likely. The index must not be empty.
    pub fn random(&self, rng: &mut impl Rng) -> Handle {
        loop {
            let buckets =
                self.segments[rng.random_range(0..self.segments.len())].buckets.as_slice();
            let slot = rng.random_range(0..buckets.len() * SLOTS);
            if let Some(handle) = buckets[slot / SLOTS].get(slot % SLOTS) {
                return handle;
            }
        }
    }

    #[cold]
    fn grow(&mut self, hash: KeyHash, keys: &impl Keys) -> Result<(), Full> {
        match self
            .segment(hash.0)
            .map(|segment| (segment.buckets.as_slice().len(), u32::from(segment.depth)))
        {
            None => {
                self.segments = [Segment::new(1, 0, 0)].into();
                self.route_to(0);
            }
            Some((_, MAX_DEPTH)) => return Err(Full),
            Some((SEGMENT_BUCKETS, _)) => self.split(self.segment_number(hash.0), keys),
            Some((buckets @ ..=4, _)) => self.resize_lone_segment(buckets * 4, keys),
            Some((buckets, _)) => self.resize_lone_segment(buckets * 2, keys),
        }
        self.recount();
        Ok(())
    }

    fn resize_lone_segment(&mut self, buckets: usize, keys: &impl Keys) {
        let mut resized = Segment::new(buckets, 0, 0);
        self.segments[0].rehash(keys, |hash, handle| resized.insert(hash, handle));
        self.segments[0] = resized;
        self.route_to(0);
    }

    fn split(&mut self, number: usize, keys: &impl Keys) {
        let old = &self.segments[number];
        let depth = old.depth + 1;
        let bit = 1 << (31 - old.depth);
        let mut halves =
            [old.first, old.first | bit].map(|first| Segment::new(SEGMENT_BUCKETS, first, depth));
        old.rehash(keys, |hash, handle| {
            halves[usize::from(hash.0 & bit != 0)].insert(hash, handle)
        });
        let [low, high] = halves;
        self.segments[number] = low;
        self.segments.push(high);
        if u32::from(depth) > self.depth {
            self.resize_directory(depth.into());
        } else {
            self.route_to(number);
            self.route_to(self.segments.len() - 1);
        }
    }

    #[inline(never)]
    fn shrink(&mut self, hash: KeyHash, keys: &impl Keys) {
        while self.merge(self.segment_number(hash.0), keys) {}
        while let [lone] = &self.segments[..]
            && lone.len <= self.sparse_len
            && let buckets @ 2.. = lone.buckets.as_slice().len()
        {
            self.resize_lone_segment(buckets / 2, keys);
            self.recount();
        }
    }

    fn merge(&mut self, number: usize, keys: &impl Keys) -> bool {
        let segment = &self.segments[number];
        let Some(depth) = segment.depth.checked_sub(1) else { return false };
        let sibling_number = self.segment_number(segment.first ^ 1 << (31 - depth));
        let sibling = &self.segments[sibling_number];
        let len = usize::from(segment.len + sibling.len);
        if sibling.depth != segment.depth || len * 100 > segment.slots() * SHRINK_TO {
            return false;
        }
        let mut merged = Segment::new(SEGMENT_BUCKETS, segment.first.min(sibling.first), depth);
        for half in [segment, sibling] {
            half.rehash(keys, |hash, handle| merged.insert(hash, handle));
        }
        let (kept, dropped) = (number.min(sibling_number), number.max(sibling_number));
        self.segments[kept] = merged;
        self.segments.swap_remove(dropped);
        self.route_to(kept);
        if dropped < self.segments.len() {
            self.route_to(dropped);
        }
        if self.segments.iter().all(|segment| u32::from(segment.depth) < self.depth) {
            self.resize_directory(self.depth - 1);
            self.segments.shrink_to_fit();
        }
        self.recount();
        true
    }

    fn resize_directory(&mut self, depth: u32) {
        let len = if depth == 0 { 0 } else { 1 << depth };
        self.depth = depth;
        self.lone = Route::default();
        self.directory = HeapVec::filled(Route::default(), len);
        (0..self.segments.len()).for_each(|number| self.route_to(number));
    }

    fn route_to(&mut self, number: usize) {
        let Segment { ref buckets, first, depth, .. } = self.segments[number];
        let shift = u32::BITS - u32::from(depth) - buckets.as_slice().len().ilog2();
        let route = Route { buckets: buckets.start(), shift, segment: number as u32 };
        if self.depth == 0 {
            self.lone = route;
        } else {
            let first = self.entry(first);
            self.directory[first..][..1 << (self.depth - u32::from(depth))].fill(route);
        }
    }

    fn recount(&mut self) {
        let slots = self.segments[0].slots();
        let grow_at = if slots < SEGMENT_BUCKETS * SLOTS { SMALL_GROW_AT } else { GROW_AT };
        self.full_len = (slots * grow_at).div_ceil(100) as u16;
        self.sparse_len = (slots * SHRINK_TO / 200) as u16;
        let bucket_bytes = self.segments.len() * self.segments[0].buckets.bytes();
        let list_bytes = if self.segments.spilled() {
            self.segments.capacity() * size_of::<Segment>()
        } else {
            0
        };
        self.heap_bytes = bucket_bytes + list_bytes + self.directory.heap_bytes();
    }
}

impl Defragment for Index {
    fn defragment(&mut self) -> bool {
        let mut has_moved = self.directory.defragment();
        for number in 0..self.segments.len() {
            if self.segments[number].buckets.defragment() {
                self.route_to(number);
                has_moved = true;
            }
        }
        has_moved
    }
}
