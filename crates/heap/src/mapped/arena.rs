//! Cuts blocks from chunks, coalesces them when freed, and gives free pages back to the system.
//!
//! A block is *listed* while it is in the free lists. *Slack* is memory that is resident but not in
//! use. A *sliver* is free space in a partly used page, which cannot be given back.

use std::alloc::Layout;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::chunk::{Chunk, GRANULE, PAGE_BYTES, REGION_BYTES};
use super::free_lists::{FreeLists, KEPT_BYTES};
use super::system::pointer;
use crate::{Strictness, block_bytes};

/// Free pages stay resident up to `SPARE_BYTES` plus the bytes in use divided by `SPARE_DIVISOR`.
const SPARE_BYTES: usize = 256 << 10;
const SPARE_DIVISOR: usize = 64;
/// Unless the heap is strict, an arena with at most this much resident delays giving back the pages
/// of freed large blocks.
const LENIENT_BYTES: usize = 32 << 20;
const LARGE_BLOCK_BYTES: usize = 32 << 10;
/// An arena is fragmented while its slivers exceed `SPARE_BYTES` plus the bytes in use divided by
/// this.
const SLIVER_DIVISOR: usize = 40;
/// A shorter run of adjacent live blocks wastes too much in the partly used pages at its ends, so
/// its blocks are worth moving.
const SHORT_RUN_BYTES: usize = 64 << 10;
/// How much to prefault past a new block. One system call for this much costs a fraction of taking
/// a fault on each page.
const FAULTED_AHEAD_BYTES: usize = 64 << 10;
/// A block that needs more fresh memory than this is not prefaulted, since that would keep the
/// arena locked for too long.
const MAX_POPULATED_BYTES: usize = 256 << 10;
/// Bounds the system calls that one `free` makes.
const RELEASES_PER_CALL: usize = 16;
/// An arena with this much in use asks for huge pages ahead of need. A huge page becomes resident
/// all at once, which would be too much overhead for a smaller arena.
const HUGE_AHEAD_FROM_BYTES: usize = 128 << 20;

/// How many arenas are fragmented.
pub(super) static FRAGMENTED: AtomicUsize = AtomicUsize::new(0);

const _: () = assert!(block_bytes(1) == GRANULE);

/// Invariant: each granule of its chunks is in one live block or one listed block, and no two listed
/// blocks touch.
pub(super) struct Arena {
    used_bytes: usize,
    resident_bytes: usize,
    /// The slack that releasing pages cannot lower: slivers, and huge pages taken ahead of need.
    fixed_slack: usize,
    is_fragmented: bool,
    /// The slack left by freed large blocks, which may stay resident until `trim`.
    kept_bytes: usize,
    /// Whether a call of `trim` is scheduled.
    is_trim_due: bool,
    trim_soon: fn() -> bool,
    chunks: usize,
    free: FreeLists,
}

impl Arena {
    /// `trim_soon` schedules a later call of [`Self::trim`], and returns whether it could.
    pub const fn new(trim_soon: fn() -> bool) -> Self {
        Self {
            used_bytes: 0,
            resident_bytes: 0,
            fixed_slack: 0,
            is_fragmented: false,
            kept_bytes: 0,
            is_trim_due: false,
            trim_soon,
            chunks: 0,
            free: FreeLists::new(),
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// The resident bytes, including the chunks' bitmaps at one bit for each granule.
    pub fn resident_bytes(&self) -> usize {
        self.resident_bytes + self.resident_bytes / GRANULE / 8
    }

    fn slack(&self) -> usize {
        self.resident_bytes - self.used_bytes
    }

    /// Returns the address of a new block. `number` is this arena's index, which a new chunk
    /// records. The size must be from one byte to a quarter of a chunk.
    pub fn allocate(&mut self, layout: Layout, number: usize) -> Option<usize> {
        let (block, is_dirty) = match self.free.find(block_bytes(layout.size()), layout.align()) {
            // SAFETY: `find` has just returned `start`, so a listed block starts there.
            Some(start) => unsafe { self.free.remove(start) },
            None => {
                let block = Chunk::map(number)?;
                self.chunks += 1;
                (block, false)
            }
        };
        // SAFETY: the block has just been unlisted or mapped, and has room for `layout`.
        Some(unsafe { self.cut(block, is_dirty, layout) })
    }

    /// # Safety
    /// The block is this arena's, is unused and unlisted, and has room for `layout`.
    unsafe fn cut(&mut self, block: Range<usize>, is_dirty: bool, layout: Layout) -> usize {
        let (start, bytes) =
            (block.start.next_multiple_of(layout.align()), block_bytes(layout.size()));
        self.used_bytes += layout.size();
        // SAFETY: the caller guarantees that the block is this arena's, unused and unlisted, so
        // each of its parts is too.
        unsafe {
            if start > block.start {
                self.free.insert(block.start..start, false);
            }
            self.take_front(block, start + bytes, is_dirty);
        }
        start
    }

    /// Moves a block that has a free neighbour into a hole smaller than the one that it leaves
    /// behind. Holes then become fewer and larger, and large ones go back to the system.
    ///
    /// # Safety
    /// A live block of this arena with this layout is at `start`. If it moves, the old one is not used again.
    pub unsafe fn relocate(&mut self, start: usize, layout: Layout) -> Option<usize> {
        let bytes = block_bytes(layout.size());
        // SAFETY: the caller guarantees a live block with this layout at `start`. An edge bit
        // beside a live block belongs to a listed block.
        unsafe {
            let (chunk, end) = (Chunk::of(start), start + bytes);
            let from =
                if chunk.is_edge(start - GRANULE) { self.free.start_before(start) } else { start };
            let to = if chunk.is_edge(end) { end + self.free.size_at(end) } else { end };
            let is_in_short_run = match (from < start, to > end) {
                (false, false) => return None,
                (true, true) => true,
                (true, false) => chunk.has_edge_in(end + PAGE_BYTES / 2..end + SHORT_RUN_BYTES),
                (false, true) => chunk.has_edge_in(start - SHORT_RUN_BYTES..start),
            };
            let mut hole = self.free.find(bytes, layout.align())?;
            if (from..to).contains(&hole) {
                // The best fit is the block's own neighbour, so try the next larger hole.
                hole = self.free.find(self.free.size_at(hole) + GRANULE, layout.align())?;
            }
            let hole_bytes = self.free.size_at(hole);
            let fills_a_sliver = hole_bytes < (bytes + 2 * PAGE_BYTES).min(to - from);
            let leaves_a_page = is_in_short_run
                && (from < start && to > end
                    || hole_bytes < to - from
                    || to - from > 2 * PAGE_BYTES);
            if (from..to).contains(&hole) || !(fills_a_sliver || leaves_a_page) {
                return None;
            }
            let (block, is_dirty) = self.free.remove(hole);
            let moved = self.cut(block, is_dirty, layout);
            pointer::<u8>(moved).copy_from_nonoverlapping(pointer(start), layout.size());
            self.free(start, layout.size());
            // The free space that has just been coalesced may cover whole pages.
            self.release_down_to(0);
            Some(moved)
        }
    }

    /// Sets `fixed_slack`, and updates whether this arena counts as fragmented.
    #[inline]
    fn set_fixed_slack(&mut self, bytes: usize) {
        self.fixed_slack = bytes;
        let ahead = if self.used_bytes >= HUGE_AHEAD_FROM_BYTES { REGION_BYTES } else { 0 };
        let is_fragmented = bytes > SPARE_BYTES + ahead + self.used_bytes / SLIVER_DIVISOR;
        let was_fragmented = std::mem::replace(&mut self.is_fragmented, is_fragmented);
        match (was_fragmented, is_fragmented) {
            (false, true) => _ = FRAGMENTED.fetch_add(1, Relaxed),
            (true, false) => _ = FRAGMENTED.fetch_sub(1, Relaxed),
            _ => {}
        }
    }

    /// Allocates the part of a block before `end`, and returns the rest to the free lists.
    ///
    /// # Safety
    /// The block is this arena's, and from `end` on it is unused and unlisted.
    unsafe fn take_front(&mut self, block: Range<usize>, end: usize, mut is_dirty: bool) {
        // SAFETY: the caller guarantees that the block is this arena's, and `&mut self` means that
        // the arena is locked.
        let chunk = unsafe { Chunk::of(block.start) };
        let needed = block.start..block.end.min(end + KEPT_BYTES);
        let fresh_bytes = chunk.set_resident(needed.clone());
        self.resident_bytes += fresh_bytes;
        if (1..=MAX_POPULATED_BYTES).contains(&fresh_bytes)
            && block.end > end + 4 * FAULTED_AHEAD_BYTES
        {
            self.resident_bytes += chunk.populate(needed.start..needed.end + FAULTED_AHEAD_BYTES);
            is_dirty = true;
        }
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
            // SAFETY: the caller guarantees that the block is unused and unlisted from `end` on.
            unsafe { self.free.insert(end..block.end, is_dirty) };
        }
        self.kept_bytes = self.kept_bytes.min(self.slack());
        self.set_fixed_slack(self.fixed_slack.min(self.slack()));
    }

    /// # Safety
    /// A live block of this arena with this size is at `start`, and is not used again.
    pub unsafe fn free(&mut self, start: usize, size: usize) {
        self.used_bytes -= size;
        if size >= LARGE_BLOCK_BYTES {
            self.kept_bytes += size;
        }
        // SAFETY: the caller guarantees that this was a live block of this arena, so it is
        // unlisted, and that it is not used again.
        unsafe { self.join_and_list(start..start + block_bytes(size)) };
    }

    /// Returns `start` if the block could be resized where it is.
    ///
    /// # Safety
    /// A live block of this arena with size `old` is at `start`. `new` is not zero.
    pub unsafe fn resize(&mut self, start: usize, old: usize, new: usize) -> Option<usize> {
        let [old_end, new_end] = [old, new].map(|size| start + block_bytes(size));
        // SAFETY: the caller guarantees a live block of size `old` at `start`. An edge bit just
        // after a live block marks the start of a listed block.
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
        // SAFETY: the caller guarantees that the block is this arena's, unused and unlisted. An
        // edge bit beside an unlisted block belongs to a listed block.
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
                self.set_fixed_slack(self.fixed_slack.min(self.slack()));
            } else {
                self.free.insert(block, true);
            }
        }
        // A sliver disappears when its live neighbours are freed, so the estimate is capped at the
        // bytes in use.
        self.set_fixed_slack(self.fixed_slack.min(self.used_bytes));
        if self.slack() > self.fixed_slack + self.spare() && !self.put_off_release() {
            self.release_down_to(self.fixed_slack + self.spare() / 2);
        }
    }

    fn spare(&self) -> usize {
        SPARE_BYTES + self.used_bytes / SPARE_DIVISOR
    }

    /// Tries to leave the release of free pages to a later `trim`, and returns whether it could.
    #[inline]
    fn put_off_release(&mut self) -> bool {
        let may_wait = self.slack() <= self.fixed_slack + self.spare() + self.kept_bytes
            && self.resident_bytes <= LENIENT_BYTES
            && !Strictness::is_required();
        if may_wait && !self.is_trim_due {
            self.is_trim_due = (self.trim_soon)();
        }
        may_wait && self.is_trim_due
    }

    /// Gives back some of the pages whose release was put off, and returns whether there are more.
    pub fn trim(&mut self) -> bool {
        self.is_trim_due &= self.slack() > self.fixed_slack + self.spare();
        if self.is_trim_due {
            self.release_down_to(self.fixed_slack + self.spare() / 2);
        }
        self.is_trim_due
    }

    #[cold]
    fn release_down_to(&mut self, slack: usize) {
        self.kept_bytes = 0;
        for _ in 0..RELEASES_PER_CALL {
            let Some(block) = self.free.take_dirty() else {
                return self.set_fixed_slack(self.slack());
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
