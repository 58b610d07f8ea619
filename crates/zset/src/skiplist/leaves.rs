//! Keeping leaves between a third full and full.
//!
//! Always splitting a full leaf in two would leave the leaves half full after ordered inserts, and
//! 69% full after random ones. So a full leaf first passes members to a neighbour, and splits only
//! when neither neighbour has room.

use shardis_table::Table;

use super::block::{MERGED_LEN_MAX, WIDTH};
use super::fence::Fence;
use super::pool::Id;
use super::{Path, Skiplist, Step};

/// The fewest free slots that a neighbour needs to be given members. With fewer, it would be full
/// again too soon to be worth the move.
const USEFUL_ROOM: usize = 2;

impl Skiplist {
    /// Takes one step towards freeing a slot in the full leaf at the end of `path`: adds a lane,
    /// moves members to a neighbour, or splits the leaf. `path` is stale afterwards, so the caller
    /// must search again.
    #[inline(never)]
    pub(super) fn make_room(&mut self, table: &Table, path: &Path) {
        if self.needs_level() {
            return self.add_level();
        }
        let lane = self.lanes.get(path[0].lane);
        let slot = path[0].slot as usize;
        let neighbours = [slot.wrapping_sub(1), slot + 1].into_iter().filter(|&it| it < lane.len());
        match neighbours.map(|neighbour| (lane.span(neighbour), neighbour)).min() {
            Some((len, neighbour)) if len + USEFUL_ROOM <= WIDTH => {
                let (mut left, mut right) = (*path, *path);
                left[0].slot = slot.min(neighbour) as u32;
                right[0].slot = slot.max(neighbour) as u32;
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

    /// Refills the underfull leaf at the end of `path` from a neighbour, or merges the two. The
    /// neighbour is chosen regardless of tower heights, so that the heights of the remaining fences
    /// stay unbiased.
    #[inline(never)]
    pub(super) fn refill(&mut self, table: &Table, path: &Path) {
        let len = self.leaves.get(self.leaf_of(path)).len();
        let mut other = Path::default();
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

    /// Moves members between the neighbouring leaves at the ends of two paths, until the left leaf
    /// has `len` members. Updates the spans and the fence in the lanes above.
    fn share(&mut self, table: &Table, [left, right]: [&Path; 2], len: usize) {
        let pair = [left, right].map(|path| self.leaf_of(path));
        let gain = len as i32 - self.leaves.get(pair[0]).len() as i32;
        let fence = self.move_members(table, pair, len);
        self.fence_bytes -=
            self.lanes.get(right[0].lane).fence(right[0].slot as usize).heap_bytes();
        for level in 0..self.tower_height([left, right]) {
            let Step { lane, slot } = left[level];
            self.lanes.get_mut(lane).add_to_span(slot as usize, gain);
            let lane = self.lanes.get_mut(right[level].lane);
            let slot = right[level].slot as usize;
            lane.add_to_span(slot, -gain);
            lane.set_fence(slot, fence.clone());
        }
    }

    /// Moves members between two neighbouring leaves until the first has `len`, and returns the new
    /// fence between them. The caller must update the lanes.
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
