//! An arena's free blocks, in bins by size as in TLSF, so that a good fit is found in constant time.
//!
//! ```text
//! | size | links in its bin | links among the dirty, in a block of a page or more | .. | size |
//! ```
//! The size at the end lets the following block find this block's start, so the last block of a
//! chunk omits it. A block is *dirty* while it may cover whole pages that are resident.

use std::ops::Range;

use super::chunk::{CHUNK_BYTES, Chunk, GRANULE, PAGE_BYTES};
use super::system::pointer;

/// How many bins there are for each doubling of the size.
const STEPS: usize = 32;
const DOUBLINGS: usize = (CHUNK_BYTES / GRANULE / STEPS).ilog2() as usize + 1;
const NONE: usize = 0;

/// The index of each bookkeeping word within a free block.
const SIZE: usize = 0;
const BIN_LINKS: usize = 1;
const IS_DIRTY: usize = 3;
const DIRTY_LINKS: usize = 4;
/// The bytes at each end of a free block that must keep their contents.
pub(super) const KEPT_BYTES: usize = 2 * GRANULE;

/// Invariant: the blocks in these lists are free, and lie in chunks of the arena that owns the lists.
pub(super) struct FreeLists {
    /// A bit for each doubling of the size that has a free block. `steps` has a bit for each
    /// non-empty bin within a doubling.
    doublings: u32,
    steps: [u32; DOUBLINGS],
    bins: [Ring<BIN_LINKS>; DOUBLINGS * STEPS],
    dirty: Ring<DIRTY_LINKS>,
}

/// # Safety
/// A free block starts at `block` and is long enough to hold word `index`. Its arena is locked.
#[inline(always)]
unsafe fn word<'a>(block: usize, index: usize) -> &'a mut usize {
    // SAFETY: the caller guarantees that the word is in a free block, and holds the arena's lock.
    unsafe { &mut *pointer::<usize>(block).add(index) }
}

/// A circular doubly linked list of free blocks, held by the address of the newest. In each block,
/// word `AT` links to the next older block and word `AT + 1` to the next newer.
#[derive(Clone, Copy)]
struct Ring<const AT: usize>(usize);

impl<const AT: usize> Ring<AT> {
    /// # Safety
    /// As for [`word`], for this block and those in the ring.
    #[inline]
    unsafe fn push(&mut self, block: usize) {
        // SAFETY: the caller guarantees that this block and those in the ring are free and have
        // both link words.
        unsafe {
            let (older, oldest) = match std::mem::replace(&mut self.0, block) {
                NONE => (block, block),
                older => (older, *word(older, AT + 1)),
            };
            *word(block, AT) = older;
            *word(block, AT + 1) = oldest;
            *word(older, AT + 1) = block;
            *word(oldest, AT) = block;
        }
    }

    /// # Safety
    /// As for [`Self::push`], and the block is in the ring.
    #[inline]
    unsafe fn remove(&mut self, block: usize) {
        // SAFETY: the caller guarantees that the block is in the ring, so it and its neighbours
        // have both link words.
        unsafe {
            let older = *word(block, AT);
            let newer = *word(block, AT + 1);
            *word(older, AT + 1) = newer;
            *word(newer, AT) = older;
            if self.0 == block {
                self.0 = if older == block { NONE } else { older };
            }
        }
    }
}

#[inline]
fn bin_of(bytes: usize) -> usize {
    let granules = bytes / GRANULE;
    let shift = ((granules | STEPS).ilog2() - STEPS.ilog2()) as usize;
    shift * STEPS + (granules >> shift)
}

impl FreeLists {
    pub const fn new() -> Self {
        let bins = [Ring(NONE); DOUBLINGS * STEPS];
        Self { doublings: 0, steps: [0; DOUBLINGS], bins, dirty: Ring(NONE) }
    }

    /// The start of a block in which `bytes` fit at a multiple of `align`.
    #[inline]
    pub fn find(&self, bytes: usize, align: usize) -> Option<usize> {
        // A freed block of exactly this size goes to this bin, so the bin's newest block is tried
        // first. Its size must be checked, since the bin also holds smaller blocks.
        let newest = self.bins.get(bin_of(bytes))?.0;
        // SAFETY: the closure is called only on a block from these lists.
        let end_of = |block| block + unsafe { self.size_at(block) };
        if newest != NONE && newest.next_multiple_of(align) + bytes <= end_of(newest) {
            return Some(newest);
        }
        let padded = bytes + align.saturating_sub(GRANULE);
        let least = bin_of(padded - GRANULE) + 1;
        let (mut doubling, mut steps) = (least / STEPS, u32::MAX << (least % STEPS));
        if self.steps.get(doubling)? & steps == 0 {
            let larger = std::num::NonZero::new(self.doublings & u32::MAX << (doubling + 1))?;
            (doubling, steps) = (larger.trailing_zeros() as usize, u32::MAX);
        }
        let step = (self.steps[doubling] & steps).trailing_zeros() as usize;
        Some(self.bins[doubling * STEPS + step].0)
    }

    /// # Safety
    /// One of these lists' blocks starts at `start`.
    #[inline]
    pub unsafe fn size_at(&self, start: usize) -> usize {
        // SAFETY: the caller guarantees that a listed block starts at `start`.
        unsafe { *word(start, SIZE) }
    }

    /// The start of the free block that ends at `address`.
    ///
    /// # Safety
    /// One of these lists' blocks ends at `address`.
    #[inline]
    pub unsafe fn start_before(&self, address: usize) -> usize {
        // SAFETY: the caller guarantees that a listed block ends at `address`. Its last word is its
        // size.
        address - unsafe { *word(address - size_of::<usize>(), 0) }
    }

    /// # Safety
    /// The block is unused and unlisted, in a chunk of this arena.
    #[inline]
    pub unsafe fn insert(&mut self, block: Range<usize>, is_dirty: bool) {
        let (start, bytes, bin) = (block.start, block.len(), bin_of(block.len()));
        self.doublings |= 1 << (bin / STEPS);
        self.steps[bin / STEPS] |= 1 << (bin % STEPS);
        // SAFETY: the caller guarantees that the block is unused and in this arena, as listed
        // blocks are. Even a block of one granule has room for four words: two sizes and two links.
        unsafe {
            Chunk::of(start).set_edges(&block, true);
            *word(start, SIZE) = bytes;
            if !block.end.is_multiple_of(CHUNK_BYTES) {
                *word(block.end - size_of::<usize>(), 0) = bytes;
            }
            self.bins[bin].push(start);
            if bytes >= PAGE_BYTES {
                *word(start, IS_DIRTY) = is_dirty.into();
                if is_dirty {
                    self.dirty.push(start);
                }
            }
        }
    }

    /// Unlists a block, and returns it and whether it was dirty.
    ///
    /// # Safety
    /// One of these lists' blocks starts at `start`.
    #[inline]
    pub unsafe fn remove(&mut self, start: usize) -> (Range<usize>, bool) {
        // SAFETY: the caller guarantees that the block is listed, so it and the blocks that it
        // links to are free and in this arena.
        unsafe {
            let block = start..start + *word(start, SIZE);
            let bin = bin_of(block.len());
            Chunk::of(start).set_edges(&block, false);
            self.bins[bin].remove(start);
            if self.bins[bin].0 == NONE {
                self.steps[bin / STEPS] &= !(1 << (bin % STEPS));
                self.doublings &= !(u32::from(self.steps[bin / STEPS] == 0) << (bin / STEPS));
            }
            let is_dirty = block.len() >= PAGE_BYTES && *word(start, IS_DIRTY) != 0;
            if is_dirty {
                self.dirty.remove(start);
            }
            (block, is_dirty)
        }
    }

    /// Returns the block that has been dirty for longest, and marks it clean. It stays in its bin.
    pub fn take_dirty(&mut self) -> Option<Range<usize>> {
        let newest = self.dirty.0;
        if newest == NONE {
            return None;
        }
        // SAFETY: dirty blocks are listed, and are at least a page long, so they have these words.
        unsafe {
            let oldest = *word(newest, DIRTY_LINKS + 1);
            self.dirty.remove(oldest);
            *word(oldest, IS_DIRTY) = 0;
            Some(oldest..oldest + *word(oldest, SIZE))
        }
    }
}
