//! Keeping blocks between a third full and full.
//!
//! Halving a full block would leave blocks half full after ordered inserts and 69% full after random
//! ones. So a full block first passes entries to a neighbour, and splits only when neither has room.

use std::mem;

use shardis_table::Table;

use super::block::{MIN_LEN, WIDTH};
use super::fence::Fence;
use super::pool::Id;
use super::{Path, Skiplist, Step};

/// A neighbour with less room than this would be full again too soon to be worth the move.
const USEFUL_ROOM: usize = 4;
/// Two blocks become one only if it then has room, or one insert could undo the merge.
const MERGED_LEN_MAX: usize = WIDTH - WIDTH / 8;

impl Skiplist {
    /// Takes one step towards room in the full leaf at the end of `path`, which becomes stale.
    #[inline(never)]
    pub(super) fn make_room(&mut self, table: &Table, path: &Path) {
        for (level, &Step { lane, slot }) in path[..self.height].iter().enumerate() {
            let (slot, slots) = (slot as usize, self.lanes.get(lane).len());
            let neighbours = [slot.wrapping_sub(1), slot + 1].into_iter().filter(|&s| s < slots);
            let (len, neighbour) = neighbours
                .map(|neighbour| (self.len_below(level, lane, neighbour), neighbour))
                .min()
                .expect("a lane has two slots or more");
            if len + USEFUL_ROOM <= WIDTH {
                return self.share(table, level, lane, slot.min(neighbour), (len + WIDTH) / 2);
            }
            if slots < WIDTH {
                return self.split(table, level, lane, slot);
            }
        }
        self.add_level(table);
    }

    /// Repairs the short leaf at the end of `path`, and the lanes that this leaves short.
    #[inline(never)]
    pub(super) fn refill(&mut self, table: &Table, path: &Path) {
        for (level, &Step { lane, slot }) in path[..self.height].iter().enumerate() {
            if self.len_below(level, lane, slot as usize) >= MIN_LEN {
                break;
            }
            let left = slot.saturating_sub(1) as usize;
            let both = self.len_below(level, lane, left) + self.len_below(level, lane, left + 1);
            if both <= MERGED_LEN_MAX {
                self.merge(table, level, lane, left, both);
            } else {
                self.share(table, level, lane, left, both / 2);
            }
        }
        if self.lanes.get(self.top).len() == 1 {
            let below = self.lanes.get(self.top).below(0);
            self.lanes.remove(mem::replace(&mut self.top, below));
            self.height -= 1;
        }
        if self.leaves.is_sparse() {
            self.renumber();
        }
    }

    /// The number of entries in the block of `level` that is below `slot` of `lane`.
    fn len_below(&self, level: usize, lane: Id, slot: usize) -> usize {
        let lane = self.lanes.get(lane);
        if level == 0 { lane.span(slot) } else { self.lanes.get(lane.below(slot)).len() }
    }

    /// Moves entries between the blocks below `slot` and the next, until the first has `len`.
    fn share(&mut self, table: &Table, level: usize, lane: Id, slot: usize, len: usize) {
        let pair = [slot, slot + 1].map(|slot| self.lanes.get(lane).below(slot));
        let (span, fence) = if level == 0 {
            let fence = self.leaves.edit_pair(pair, |left, right| {
                left.share(right, len);
                if right.len() == 0 { Fence::default() } else { left.fence_before(right, table) }
            });
            // Higher lanes share these fences' bytes, so they are counted only here.
            self.fence_bytes += fence.heap_bytes();
            self.fence_bytes -= self.lanes.get(lane).fence(slot + 1).heap_bytes();
            (len, fence)
        } else {
            self.lanes.edit_pair(pair, |left, right| {
                left.share(right, len);
                (left.total(), right.fence(0))
            })
        };
        let lane = self.lanes.get_mut(lane);
        lane.move_boundary(slot, span);
        lane.set_fence(slot + 1, fence);
    }

    fn split(&mut self, table: &Table, level: usize, lane: Id, slot: usize) {
        let full = Some(self.lanes.get(lane).below(slot));
        let new = if level == 0 { self.leaves.add_after(full) } else { self.lanes.add_after(full) };
        self.lanes.get_mut(lane).insert(slot + 1, new);
        self.share(table, level, lane, slot, WIDTH / 2);
    }

    fn merge(&mut self, table: &Table, level: usize, lane: Id, slot: usize, both: usize) {
        self.share(table, level, lane, slot, both);
        let emptied = self.lanes.get(lane).below(slot + 1);
        self.lanes.get_mut(lane).remove(slot + 1);
        if level == 0 { self.leaves.remove(emptied) } else { self.lanes.remove(emptied) }
    }

    /// Puts a lane above the full top block, and splits that.
    fn add_level(&mut self, table: &Table) {
        let below = mem::replace(&mut self.top, self.lanes.add_after(None));
        let top = self.lanes.get_mut(self.top);
        top.insert(0, below);
        top.add_to_span(0, self.len as i32);
        self.split(table, self.height, self.top, 0);
        self.height += 1;
    }

    /// Moves all blocks to new pools, numbering them level by level from the top.
    #[cold]
    fn renumber(&mut self) {
        let (mut lanes, mut leaves) = (mem::take(&mut self.lanes), mem::take(&mut self.leaves));
        let mut first = mem::replace(&mut self.top, 0);
        for level in (0..self.height).rev() {
            let first_below = lanes.get(first).below(0);
            let start = self.lanes.len() as Id;
            self.lanes.adopt_level(&mut lanes, mem::replace(&mut first, first_below));
            let end = self.lanes.len() as Id;
            let mut numbers = if level == 0 { 0.. } else { end.. };
            for id in start..end {
                let below = self.lanes.get_mut(id).below_mut();
                below.iter_mut().zip(&mut numbers).for_each(|(id, number)| *id = number);
            }
        }
        self.leaves.adopt_level(&mut leaves, first);
    }
}
