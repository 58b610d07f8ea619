//! Choosing a fence's random height, and linking the fence into the lanes or unlinking it.

use std::mem;

use rand::RngExt;

use super::block::{MERGED_LEN_MAX, WIDTH};
use super::fence::Fence;
use super::pool::Id;
use super::{MAX_HEIGHT, Path, Skiplist, Step};

/// One fence in this many rises to the next lane. So a run has this many entries on average, and
/// about a quarter of runs overflow their block.
const ODDS: u32 = WIDTH as u32 * 3 / 4;

impl Skiplist {
    /// Decides at random whether a fence rises one more level.
    fn toss(&mut self) -> bool {
        self.coin.random_ratio(1, ODDS)
    }

    /// Links the fence of a new `leaf` into the lanes. The leaf was split from the end of the leaf
    /// that `path` leads to.
    pub(super) fn raise_tower(&mut self, path: &Path, fence: Fence, leaf: Id) {
        let (mut below, mut span) = (leaf, self.leaves.get(leaf).len());
        for (level, &step) in path[..self.height].iter().enumerate() {
            let Step { lane: id, slot } = self.with_room(step);
            let lane = self.lanes.get_mut(id);
            let slot = slot as usize;
            lane.add_to_span(slot, -(span as i32));
            lane.insert(slot + 1, below, fence.clone(), span);
            let rises = level + 1 < self.height && self.toss();
            let new_run = rises.then(|| self.cut(id, slot + 1));
            self.tidy(id);
            let Some(head) = new_run else { return };
            self.tidy(head);
            below = head;
            span = self.run(head).map(|lane| lane.total()).sum();
        }
    }

    /// Unlinks the fence between two neighbouring leaves, of which the second has become empty.
    pub(super) fn remove_tower(&mut self, [left, right]: [&Path; 2]) {
        let height = self.tower_height([left, right]);
        for level in 0..height {
            let Step { lane: id, slot } = right[level];
            let span = self.lanes.get_mut(id).remove(slot as usize);
            let lane = self.lanes.get_mut(left[level].lane);
            lane.add_to_span(left[level].slot as usize, span as i32);
            // In each lane below the top of its tower, the fence started a run. The rest of that
            // run now joins the previous run.
            lane.overflows |= level + 1 < height;
            self.tidy(id);
        }
        self.drop_levels();
    }

    /// The height of the fence between two neighbouring leaves, which is the number of lanes in
    /// which the paths to them differ.
    pub(super) fn tower_height(&self, [left, right]: [&Path; 2]) -> usize {
        (0..self.height).take_while(|&level| left[level] != right[level]).count()
    }

    /// If the block of `step` is full, moves half of it into a new overflow block. Returns where
    /// the entry of `step` is afterwards.
    fn with_room(&mut self, step: Step) -> Step {
        const HALF: u32 = WIDTH as u32 / 2;
        if self.lanes.get(step.lane).len() < WIDTH {
            return step;
        }
        let overflow = self.cut(step.lane, HALF as usize);
        self.lanes.get_mut(step.lane).overflows = true;
        if step.slot < HALF { step } else { Step { lane: overflow, slot: step.slot - HALF } }
    }

    /// Moves a block's entries from `slot` on to a new block, which starts a run. Returns the new
    /// block.
    fn cut(&mut self, id: Id, slot: usize) -> Id {
        let new = self.lanes.add_after(Some(id));
        self.lanes.edit_pair([id, new], |old, new| {
            old.share(new, slot);
            new.overflows = mem::take(&mut old.overflows);
        });
        new
    }

    /// Merges a block with its neighbours in the same run, where their entries fit in one block. A
    /// run's first block is never removed.
    fn tidy(&mut self, id: Id) {
        self.absorb_next(id);
        if let Some(previous) = self.lanes.previous(id) {
            self.absorb_next(previous);
        }
    }

    fn absorb_next(&mut self, id: Id) {
        let Some(next) = self.lanes.next(id) else { return };
        if !self.lanes.get(id).overflows {
            return;
        }
        let [len, next_len] = [id, next].map(|id| self.lanes.get(id).len());
        if len + next_len <= MERGED_LEN_MAX || len.min(next_len) == 0 {
            self.lanes.edit_pair([id, next], |lane, next| {
                lane.share(next, len + next_len);
                lane.overflows = next.overflows;
            });
            self.lanes.remove(next);
        }
    }

    /// Whether the top lane is missing, or too full to take another fence.
    pub(super) fn needs_level(&self) -> bool {
        self.height == 0 || self.height < MAX_HEIGHT && self.lanes.get(self.top).len() == WIDTH
    }

    /// Adds a lane above the top one. The fences in the old top lane have had no chance to rise, so
    /// each gets its toss now.
    pub(super) fn add_level(&mut self) {
        let old = mem::replace(&mut self.top, self.lanes.add_after(None));
        self.lanes.get_mut(self.top).insert(0, old, Fence::default(), self.len);
        self.height += 1;
        for slot in (1..WIDTH).rev() {
            if self.height > 1 && self.toss() {
                let head = self.cut(old, slot);
                let fence = self.lanes.get(head).fence(0);
                let span = self.lanes.get(head).total();
                let top = self.lanes.get_mut(self.top);
                top.add_to_span(0, -(span as i32));
                top.insert(1, head, fence, span);
            }
        }
    }

    /// Removes each top lane that has only its first entry left, unless the lane below is so full
    /// that it would soon need a lane above it again.
    fn drop_levels(&mut self) {
        while self.height > 0 && self.run(self.top).map(|lane| lane.len()).sum::<usize>() == 1 {
            let below = self.lanes.get(self.top).below(0);
            if self.height > 1 && self.run(below).map(|lane| lane.len()).sum::<usize>() > WIDTH / 2
            {
                return;
            }
            self.lanes.remove(mem::replace(&mut self.top, below));
            self.height -= 1;
        }
    }

    /// Moves all blocks to new pools, where their numbers have no gaps.
    #[cold]
    pub(super) fn renumber(&mut self) {
        let (mut lanes, mut leaves) = (mem::take(&mut self.lanes), mem::take(&mut self.leaves));
        let mut firsts = vec![self.top];
        for at in 0..self.height {
            firsts.push(lanes.get(firsts[at]).below(0));
        }
        let mut first = firsts.pop().expect("there is a leaf");
        let mut numbers = self.leaves.adopt_level(&mut leaves, first);
        for level_first in firsts.into_iter().rev() {
            let start = self.lanes.len() as Id;
            let numbers_below =
                mem::replace(&mut numbers, self.lanes.adopt_level(&mut lanes, level_first));
            for id in start..self.lanes.len() as Id {
                for below in self.lanes.get_mut(id).below_mut() {
                    let old: Id = *below;
                    *below = numbers_below[&old];
                }
            }
            first = level_first;
        }
        self.top = numbers[&first];
    }
}
