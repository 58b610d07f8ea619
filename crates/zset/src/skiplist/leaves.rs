//! Keeping leaves between a third full and full.
//!
//! Halving a full leaf would leave them half full after ordered inserts and 69% full after random
//! ones. So a full leaf first passes members to a neighbour, and splits only when neither has room.

use shardis_table::Table;

use super::block::{MERGED_LEN_MAX, WIDTH};
use super::fence::Fence;
use super::pool::Id;
use super::{Path, Skiplist, Step};

/// A neighbour with less room than this would be full again too soon to be worth the move.
const USEFUL_ROOM: usize = 2;

impl Skiplist {
    /// Takes one step towards room in the full leaf at the end of `path`, which becomes stale.
    #[inline(never)]
    pub(super) fn make_room(&mut self, table: &Table, path: &Path) {
        if self.needs_level() {
            return self.add_level();
        }
        let (lane, slot) = (self.lanes.get(path[0].lane), path[0].slot as usize);
        let neighbours = [slot.wrapping_sub(1), slot + 1].into_iter().filter(|&it| it < lane.len());
        match neighbours.map(|neighbour| (lane.span(neighbour), neighbour)).min() {
            Some((len, neighbour)) if len + USEFUL_ROOM <= WIDTH => {
                let (mut left, mut right) = (*path, *path);
                (left[0].slot, right[0].slot) =
                    (slot.min(neighbour) as u32, slot.max(neighbour) as u32);
                self.share(table, [&left, &right], (len + WIDTH) / 2);
            }
            _ => {
                let full = lane.below(slot);
                let new = self.leaves.add_after(Some(full));
                let fence = self.move_members(table, [full, new], WIDTH / 2);
                self.raise_tower(path, fence, new);
            }
        }
    }

    /// Repairs the short leaf at the end of `path`. Its partner is chosen with no regard to heights, so
    /// that the fences that remain have heights as random as ever.
    #[inline(never)]
    pub(super) fn refill(&mut self, table: &Table, path: &Path) {
        let (len, mut other) = (self.leaves.get(self.leaf_of(path)).len(), Path::default());
        let last_before = self.members_before(path).checked_sub(1);
        let (partner, _) = self.seek(last_before.unwrap_or(len), |level, step| other[level] = step);
        let pair = if last_before.is_some() { [&other, path] } else { [path, &other] };
        let both = len + self.leaves.get(partner).len();
        if both > MERGED_LEN_MAX {
            return self.share(table, pair, both / 2);
        }
        self.share(table, pair, both);
        self.leaves.remove(self.leaf_of(pair[1]));
        self.remove_tower(pair);
        if self.leaves.is_sparse() {
            self.renumber();
        }
    }

    fn leaf_of(&self, path: &Path) -> Id {
        self.lanes.get(path[0].lane).below(path[0].slot as usize)
    }

    /// Moves members between the neighbouring leaves at the ends of two paths, until the first has `len`.
    fn share(&mut self, table: &Table, [left, right]: [&Path; 2], len: usize) {
        let pair = [left, right].map(|path| self.leaf_of(path));
        let gain = len as i32 - self.leaves.get(pair[0]).len() as i32;
        let fence = self.move_members(table, pair, len);
        self.fence_bytes -=
            self.lanes.get(right[0].lane).fence(right[0].slot as usize).heap_bytes();
        for level in 0..self.tower_height([left, right]) {
            let Step { lane, slot } = left[level];
            self.lanes.get_mut(lane).add_to_span(slot as usize, gain);
            let (lane, slot) = (self.lanes.get_mut(right[level].lane), right[level].slot as usize);
            lane.add_to_span(slot, -gain);
            lane.set_fence(slot, fence.clone());
        }
    }

    /// Changes only the leaves, and returns the fence that now lies between them.
    fn move_members(&mut self, table: &Table, pair: [Id; 2], len: usize) -> Fence {
        let fence = self.leaves.edit_pair(pair, |left, right| {
            left.share(right, len);
            if right.len() == 0 { Fence::default() } else { left.fence_before(right, table) }
        });
        // The levels of a tower share its fence's bytes, so they are counted once.
        self.fence_bytes += fence.heap_bytes();
        fence
    }
}
