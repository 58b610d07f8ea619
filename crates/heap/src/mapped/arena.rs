//! Cuts blocks from chunks, joins them again when freed, and gives free pages back to the system.

use std::alloc::Layout;
use std::ops::Range;

use super::chunk::{Chunk, GRANULE, REGION_BYTES};
use super::free_lists::{FreeLists, KEPT_BYTES};
use crate::block_bytes;

/// Free pages stay resident up to this much, and this share of what is in use.
const SPARE_BYTES: usize = 256 << 10;
const SPARE_DIVISOR: usize = 32;
/// Bounds the system calls that one `free` makes.
const RELEASES_PER_CALL: usize = 16;
/// A huge page is resident from its first byte on, which would burden a smaller arena.
const HUGE_AHEAD_FROM_BYTES: usize = 64 << 20;

const _: () = assert!(block_bytes(1) == GRANULE);

/// Invariant: each granule of its chunks is in one live block or one listed block, and no two listed
/// blocks touch.
pub(super) struct Arena {
    used_bytes: usize,
    resident_bytes: usize,
    /// The part of the slack that releasing cannot lower: slivers, and huge pages ahead of need.
    fixed_slack: usize,
    chunks: usize,
    free: FreeLists,
}

impl Arena {
    pub const fn new() -> Self {
        Self { used_bytes: 0, resident_bytes: 0, fixed_slack: 0, chunks: 0, free: FreeLists::new() }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// With the bitmaps, which have a bit a granule.
    pub fn resident_bytes(&self) -> usize {
        self.resident_bytes + self.resident_bytes / GRANULE / 8
    }

    fn slack(&self) -> usize {
        self.resident_bytes - self.used_bytes
    }

    /// `number` is this arena's. The size is from one byte to a quarter of a chunk.
    pub fn allocate(&mut self, layout: Layout, number: usize) -> Option<usize> {
        let bytes = block_bytes(layout.size());
        let (block, is_dirty) = match self.free.find(bytes, layout.align()) {
            // SAFETY: the lists have just named it.
            Some(start) => unsafe { self.free.remove(start) },
            None => (Chunk::map(number).inspect(|_| self.chunks += 1)?, false),
        };
        let start = block.start.next_multiple_of(layout.align());
        self.used_bytes += layout.size();
        // SAFETY: the block is unused and unlisted, and `start + bytes` is within it.
        unsafe {
            if start > block.start {
                self.free.insert(block.start..start, false);
            }
            self.take_front(block, start + bytes, is_dirty);
        }
        Some(start)
    }

    /// Puts a block to use up to `end`, and lists the rest.
    ///
    /// # Safety
    /// The block is this arena's, and from `end` on it is unused and unlisted.
    unsafe fn take_front(&mut self, block: Range<usize>, end: usize, is_dirty: bool) {
        // SAFETY: the caller's promise.
        let chunk = unsafe { Chunk::of(block.start) };
        self.resident_bytes += chunk.set_resident(block.start..block.end.min(end + KEPT_BYTES));
        let next_region = end.next_multiple_of(REGION_BYTES);
        let is_near = next_region - end < REGION_BYTES / 2 && end - block.start < REGION_BYTES / 8;
        if self.used_bytes >= HUGE_AHEAD_FROM_BYTES
            && is_near
            && next_region + REGION_BYTES <= block.end
        {
            let ahead = chunk.prepare_region(next_region);
            self.resident_bytes += ahead;
            self.fixed_slack += ahead;
        }
        if end < block.end {
            // SAFETY: the caller's promise.
            unsafe { self.free.insert(end..block.end, is_dirty) };
        }
        self.fixed_slack = self.fixed_slack.min(self.slack());
    }

    /// # Safety
    /// A live block of this arena with this size is at `start`, and is not used again.
    pub unsafe fn free(&mut self, start: usize, size: usize) {
        self.used_bytes -= size;
        // SAFETY: the caller's promise.
        unsafe { self.join_and_list(start..start + block_bytes(size)) };
    }

    /// Returns `start` if the block could be resized where it is.
    ///
    /// # Safety
    /// A live block of this arena with size `old` is at `start`. `new` is not zero.
    pub unsafe fn resize(&mut self, start: usize, old: usize, new: usize) -> Option<usize> {
        let [old_end, new_end] = [old, new].map(|size| start + block_bytes(size));
        // SAFETY: the caller's promise. An edge just after a live block starts a listed one.
        unsafe {
            if new_end <= old_end {
                self.used_bytes = self.used_bytes - old + new;
                if new_end < old_end {
                    self.join_and_list(new_end..old_end);
                }
                return Some(start);
            }
            let is_next_free = Chunk::of(start).is_edge(old_end);
            let (next, is_dirty) = is_next_free.then(|| self.free.remove(old_end))?;
            if next.end < new_end {
                self.free.insert(next, is_dirty);
                return None;
            }
            self.used_bytes += new - old;
            self.take_front(next, new_end, is_dirty);
        }
        Some(start)
    }

    /// # Safety
    /// The block is this arena's, and is unused and unlisted.
    unsafe fn join_and_list(&mut self, mut block: Range<usize>) {
        // SAFETY: the caller's promise. An edge beside an unlisted block belongs to a listed one.
        unsafe {
            let chunk = Chunk::of(block.start);
            let (whole, is_before_free, is_after_free) =
                (chunk.blocks(), chunk.is_edge(block.start - GRANULE), chunk.is_edge(block.end));
            if is_before_free {
                block.start = self.free.remove(self.free.start_before(block.start)).0.start;
            }
            if is_after_free {
                block.end = self.free.remove(block.end).0.end;
            }
            if block == whole && self.chunks > 1 {
                self.chunks -= 1;
                self.resident_bytes -= Chunk::unmap(block.start);
                self.fixed_slack = self.fixed_slack.min(self.slack());
            } else {
                self.free.insert(block, true);
            }
        }
        // Slivers are freed with their neighbours, so they cannot stay many times what is in use.
        self.fixed_slack = self.fixed_slack.min(self.used_bytes);
        let spare = SPARE_BYTES + self.used_bytes / SPARE_DIVISOR;
        if self.slack() > self.fixed_slack + spare {
            self.release_down_to(self.fixed_slack + spare / 2);
        }
    }

    #[cold]
    fn release_down_to(&mut self, slack: usize) {
        for _ in 0..RELEASES_PER_CALL {
            let Some(block) = self.free.take_dirty() else {
                self.fixed_slack = self.slack();
                return;
            };
            let inside = block.start + KEPT_BYTES..block.end - KEPT_BYTES;
            // SAFETY: the block is free, and its ends are left alone.
            self.resident_bytes -= unsafe { Chunk::of(block.start).release(inside) };
            if self.slack() <= slack {
                return;
            }
        }
    }
}
