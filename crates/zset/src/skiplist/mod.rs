//! A skiplist whose nodes are blocks of up to 64 entries, linked level by level.
//!
//! ```text
//! lane    [ -∞            span 5                    | 7 "k"  span 2 ]
//!           |                                         |
//! lane    [ -∞  span 3       | 4 ""  span 2 ]  <->  [ 7 "k"  span 2 ]
//!           |                  |                      |
//! leaves  [ 1 x, 2 a, 2 c ] <-> [ 4 z, 7 b ]   <->  [ 7 kim, 9 e ]
//! ```
//! A leaf holds scores side by side, and the table's handles of their members. A lane holds, for
//! each block below it, a span (the members under that block) and a fence (a place at or before its
//! first member and after all earlier ones). Adding spans on the way down gives a rank.
//!
//! An entry rises a level when its block splits, not by a coin toss, so each search reads exactly
//! one block a level, as in a B+ tree. A fence carries enough of its member to tell it from the
//! one before, so equal scores are settled without reading a record until the leaf; and there, a
//! member already present is found by its handle.

mod balance;
mod block;
mod check;
mod fence;
mod handles;
mod pool;

use std::ops::Range;

use shardis_table::{Handle, Table};

use self::block::{Lane, Leaf, MIN_LEN, WIDTH};
pub(crate) use self::handles::Handles;
use self::pool::{Id, Pool};
use shardis_heap::Defragment;

use crate::order::Place;

/// Enough lanes for 2^32 members in blocks that are all as empty as they may be.
const MAX_HEIGHT: usize = 32 / MIN_LEN.ilog2() as usize;

/// From this many members on, records are unlikely to be in the processor's nearer caches.
const PREFETCH_FROM_LEN: usize = 1 << 15;

#[derive(Clone)]
pub(crate) struct Skiplist {
    leaves: Pool<Leaf>,
    lanes: Pool<Lane>,
    /// The one block of the top level.
    top: Id,
    /// The number of levels above the leaves.
    height: usize,
    len: usize,
    fence_bytes: usize,
}

/// An entry of a lane.
#[derive(Clone, Copy, Default)]
struct Step {
    lane: Id,
    slot: u32,
}

/// The way down to a leaf. Element `level` points at a block of that level; leaves are level 0.
type Path = [Step; MAX_HEIGHT];

impl Skiplist {
    pub fn new() -> Self {
        let mut leaves = Pool::default();
        let top = leaves.add_after(None);
        Self { leaves, lanes: Pool::default(), top, height: 0, len: 0, fence_bytes: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.leaves.heap_bytes() + self.lanes.heap_bytes() + self.fence_bytes
    }

    /// The handles of the members that have `ranks`, which must all exist.
    #[inline]
    pub fn handles(&self, ranks: Range<usize>) -> Handles<'_> {
        Handles::new(self, ranks)
    }

    /// As [`Self::handles`]. The records of a short range in a big list start loading all at once.
    #[inline]
    pub fn prefetched_handles(&self, table: &Table, ranks: Range<usize>) -> Handles<'_> {
        let is_worthwhile = self.len >= PREFETCH_FROM_LEN && (2..=32).contains(&ranks.len());
        let handles = self.handles(ranks);
        if is_worthwhile {
            handles.clone().for_each(|handle| table.prefetch_handle(handle));
        }
        handles
    }

    /// The rank of the member that is at `place` and has `handle`.
    pub fn rank_of(&self, place: &Place<'_>, handle: Handle) -> usize {
        let (leaf, before) = self.leaf_and_rank(place);
        before + leaf.slot_of(handle)
    }

    pub fn count_before(&self, table: &Table, place: &Place<'_>) -> usize {
        let (leaf, before) = self.leaf_and_rank(place);
        before + leaf.count_before(table, place, self.len >= PREFETCH_FROM_LEN)
    }

    pub fn insert(&mut self, table: &Table, place: &Place<'_>, handle: Handle) {
        let mut path = Path::default();
        let mut id = self.path_to(place, &mut path);
        while self.leaves.get(id).len() == WIDTH {
            self.make_room(table, &path);
            id = self.path_to(place, &mut path);
        }
        let leaf = self.leaves.get_mut(id);
        let slot = leaf.count_before(table, place, self.len >= PREFETCH_FROM_LEN);
        leaf.insert(slot, place.key, handle);
        self.add_to_spans(&path, 1);
    }

    /// Removes the member that is at `place` and has `handle`.
    pub fn remove(&mut self, table: &Table, place: &Place<'_>, handle: Handle) {
        let mut path = Path::default();
        let id = self.path_to(place, &mut path);
        let slot = self.leaves.get(id).slot_of(handle);
        self.remove_slots(table, &path, id, slot..slot + 1);
    }

    /// Removes members from `rank` on, from `table` too, stopping after `most` or at the end of
    /// their leaf. Returns how many.
    pub fn remove_run(&mut self, table: &mut Table, rank: usize, most: usize) -> usize {
        let mut path = Path::default();
        let (id, slot) = self.seek(rank, |level, step| path[level] = step);
        let leaf = self.leaves.get(id);
        let slots = slot..leaf.len().min(slot + most);
        if self.len >= PREFETCH_FROM_LEN {
            // Pops come in runs: load the record of one further in, and the bucket of a nearer one.
            let further =
                |by: usize| if slot == 0 { Some(slots.end + by) } else { slot.checked_sub(by + 1) };
            let handle = |by| further(by).filter(|&at| at < leaf.len()).map(|at| leaf.handle(at));
            handle(3).into_iter().for_each(|far| table.prefetch_handle(far));
            handle(1)
                .into_iter()
                .for_each(|near| table.prefetch(table.hash(table.record(near).key())));
        }
        for handle in slots.clone().map(|slot| leaf.handle(slot)) {
            table.remove(table.hash(table.record(handle).key()), handle);
        }
        self.remove_slots(table, &path, id, slots.clone());
        slots.len()
    }

    /// Follows the move of the record of the member at `place`.
    pub fn replace_handle(&mut self, place: &Place<'_>, from: Handle, to: Handle) {
        let id = self.path_to(place, &mut Path::default());
        self.leaves.get_mut(id).replace_handle(from, to);
    }

    /// Goes from the top to a leaf, through the slot that `choose` picks in each lane.
    #[inline(always)]
    fn descend(&self, mut choose: impl FnMut(usize, Id, &Lane) -> usize) -> Id {
        (0..self.height).rev().fold(self.top, |id, level| {
            let lane = self.lanes.get(id);
            lane.below(choose(level, id, lane))
        })
    }

    /// The leaf where `place` belongs, and the number of members before that leaf.
    #[inline(always)]
    fn leaf_and_rank(&self, place: &Place<'_>) -> (&Leaf, usize) {
        let mut before = 0;
        let id = self.descend(|_, _, lane| {
            let slot = lane.slot_for(place);
            before += lane.start(slot);
            slot
        });
        (self.leaves.get(id), before)
    }

    /// The leaf where `place` belongs.
    #[inline(always)]
    fn path_to(&self, place: &Place<'_>, path: &mut Path) -> Id {
        self.descend(|level, id, lane| {
            let slot = lane.slot_for(place);
            path[level] = Step { lane: id, slot: slot as u32 };
            slot
        })
    }

    /// The leaf and the slot of the member that has `rank`.
    #[inline(always)]
    fn seek(&self, mut rank: usize, mut passed: impl FnMut(usize, Step)) -> (Id, usize) {
        let id = self.descend(|level, id, lane| {
            let slot = lane.slot_of_rank(rank);
            rank -= lane.start(slot);
            passed(level, Step { lane: id, slot: slot as u32 });
            slot
        });
        (id, rank)
    }

    #[inline(always)]
    fn remove_slots(&mut self, table: &Table, path: &Path, id: Id, slots: Range<usize>) {
        self.add_to_spans(path, -(slots.len() as i32));
        let leaf = self.leaves.get_mut(id);
        leaf.remove(slots);
        if leaf.len() < MIN_LEN && self.height > 0 {
            self.refill(table, path);
        }
    }

    #[inline(always)]
    fn add_to_spans(&mut self, path: &Path, change: i32) {
        for step in &path[..self.height] {
            self.lanes.get_mut(step.lane).add_to_span(step.slot as usize, change);
        }
        self.len = self.len.wrapping_add_signed(change as isize);
    }
}

impl Defragment for Skiplist {
    fn defragment(&mut self) -> bool {
        self.leaves.defragment() | self.lanes.defragment()
    }
}
