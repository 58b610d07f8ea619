//! A skiplist over dense leaves, whose higher levels are kept in blocks: a B-skiplist.
//!
//! ```text
//! lane 2  [ -∞ (9)                                        | 7 (4)       ]
//!            |                                              |
//! lane 1  [ -∞ (3)  | 3 (2)  ] ~> [ 5 (4)     ]   <->     [ 7 (4)       ]
//!            |        |             |                       |
//! leaves  [ 1 2 2 ]-[ 3 4 ]   -   [ 5 5 6 6 ]      -      [ 7 8 8 9     ]
//! ```
//! A *leaf* holds an array of up to 64 scores, and the table's handles of their members. Before
//! each leaf is a *fence*, its separator key: a place at or before the leaf's first member, and
//! after all earlier members. A new fence gets a *tower* of random height: it is in the first lane,
//! and rises to each further lane with a chance of 1 in 48. Each set has its own random seed, so no
//! input can choose the heights.
//!
//! A *lane* is a level above the leaves, stored as a linked list of blocks. Each entry has a fence,
//! a link down and a *span* (in brackets): the number of members up to the next entry. A fence that
//! rises to the lane above starts a new block. That fence and the entries after it, up to the next
//! fence that rises, are a *run*. A run too long for one block overflows (`~>`) into the next. A
//! search goes right along a run and then down, and the spans that it passes add up to a rank.
//!
//! With n members there are about log(n / 50) / log(48) lanes: three for a million. On average a
//! search reads 1.4 blocks in each lane, and then a leaf. One insert in 50 makes a new leaf, which
//! adds 1.02 lane entries on average. The fences in the top lane get their chance to rise only once
//! they fill a block, so small sets have few lanes.
//!
//! A fence stores enough bytes to distinguish its leaf's first member from the member before. So a
//! search among equal scores reads no record until it reaches the leaf. Within the leaf, a member
//! that is already present is found by its handle.

mod block;
mod check;
mod fence;
mod handles;
mod leaves;
mod pool;
mod towers;

use std::ops::Range;

use rand::rngs::SmallRng;
use shardis_heap::Defragment;
use shardis_table::{Handle, Table};

use self::block::{Lane, Leaf, MIN_LEN, WIDTH};
pub(crate) use self::handles::Handles;
use self::pool::{Id, Pool};
use crate::order::Place;

/// Enough lanes for 2^32 members. At this height the top lane grows longer instead of getting a
/// lane above it.
const MAX_HEIGHT: usize = 6;

/// From this many members on, records are unlikely to be in the processor's nearer caches.
const PREFETCH_FROM_LEN: usize = 1 << 15;

#[derive(Clone)]
pub(crate) struct Skiplist {
    leaves: Pool<Leaf>,
    lanes: Pool<Lane>,
    /// The first block of the top level.
    top: Id,
    /// The number of levels above the leaves.
    height: usize,
    len: usize,
    fence_bytes: usize,
    coin: SmallRng,
}

/// An entry of a lane.
#[derive(Clone, Copy, Default, PartialEq)]
struct Step {
    lane: Id,
    slot: u32,
}

/// The route from the top to a leaf: the entry followed down from each lane, lowest lane first.
type Path = [Step; MAX_HEIGHT];

impl Skiplist {
    pub fn new() -> Self {
        let mut leaves = Pool::default();
        let top = leaves.add_after(None);
        Self {
            leaves,
            lanes: Pool::default(),
            top,
            height: 0,
            len: 0,
            fence_bytes: 0,
            coin: shardis_host::rng(),
        }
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

    /// As [`Self::handles`], but also prefetches all the records if the range is short and the list
    /// is big.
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

    /// Removes members from the list and from `table`, starting at `rank`. Stops after `most`
    /// members or at the end of the leaf, and returns how many it removed.
    pub fn remove_run(&mut self, table: &mut Table, rank: usize, most: usize) -> usize {
        let mut path = Path::default();
        let (id, slot) = self.seek(rank, |level, step| path[level] = step);
        let leaf = self.leaves.get(id);
        let slots = slot..leaf.len().min(slot + most);
        if self.len >= PREFETCH_FROM_LEN {
            // A pop is usually followed by more at the same end. So prefetch the record of the
            // member that is fourth in line, and the bucket of the one that is second.
            let further =
                |by: usize| if slot == 0 { Some(slots.end + by) } else { slot.checked_sub(by + 1) };
            let handle = |by| further(by).filter(|&at| at < leaf.len()).map(|at| leaf.handle(at));
            if let Some(far) = handle(3) {
                table.prefetch_handle(far);
            }
            if let Some(near) = handle(1) {
                table.prefetch(table.hash(table.record(near).key()));
            }
        }
        for handle in slots.clone().map(|slot| leaf.handle(slot)) {
            table.remove(table.hash(table.record(handle).key()), handle);
        }
        self.remove_slots(table, &path, id, slots.clone());
        slots.len()
    }

    /// Updates the handle of the member at `place`, after the table has moved its record.
    pub fn replace_handle(&mut self, place: &Place<'_>, from: Handle, to: Handle) {
        let id = self.path_to(place, &mut Path::default());
        self.leaves.get_mut(id).replace_handle(from, to);
    }

    /// Goes from the top to a leaf, and returns the leaf and the number of members before it.
    ///
    /// `choose` gets a block and the number of members before that block. It returns the slot to go
    /// down from, or `None` to go right. `passed` gets each level and the entry followed down from
    /// it.
    #[inline(always)]
    fn descend(
        &self,
        mut choose: impl FnMut(Id, &Lane, usize) -> Option<usize>,
        mut passed: impl FnMut(usize, Step),
    ) -> (Id, usize) {
        let (mut id, mut before) = (self.top, 0);
        for level in (0..self.height).rev() {
            loop {
                let lane = self.lanes.get(id);
                if let Some(slot) = choose(id, lane, before) {
                    passed(level, Step { lane: id, slot: slot as u32 });
                    id = lane.below(slot);
                    before += lane.start(slot);
                    break;
                }
                id = self.lanes.next(id).expect("the block overflows");
                before += lane.total();
            }
        }
        (id, before)
    }

    /// The slot for `place`, unless it belongs in a later block of the run.
    #[inline(always)]
    fn slot_for(&self, place: &Place<'_>, id: Id, lane: &Lane) -> Option<usize> {
        let slot = lane.slot_for(place);
        let is_past = lane.is_last(slot)
            && lane.overflows
            && self.lanes.next(id).is_some_and(|next| self.lanes.get(next).starts_by(place));
        (!is_past).then_some(slot)
    }

    /// The leaf where `place` belongs, and the number of members before it.
    #[inline(always)]
    fn search(&self, place: &Place<'_>, passed: impl FnMut(usize, Step)) -> (Id, usize) {
        self.descend(
            #[inline(always)]
            |id, lane, _| self.slot_for(place, id, lane),
            passed,
        )
    }

    #[inline(always)]
    fn leaf_and_rank(&self, place: &Place<'_>) -> (&Leaf, usize) {
        let (id, before) = self.search(place, |_, _| {});
        (self.leaves.get(id), before)
    }

    #[inline(always)]
    fn path_to(&self, place: &Place<'_>, path: &mut Path) -> Id {
        self.search(place, |level, step| path[level] = step).0
    }

    /// The leaf and the slot of the member that has `rank`.
    #[inline(always)]
    fn seek(&self, rank: usize, passed: impl FnMut(usize, Step)) -> (Id, usize) {
        let (id, before) = self.descend(
            #[inline(always)]
            |_, lane, before| lane.slot_of_rank(rank - before),
            passed,
        );
        (id, rank - before)
    }

    /// The blocks of the run that starts with `head`.
    fn run(&self, head: Id) -> impl Iterator<Item = &Lane> {
        let next = |&id: &Id| self.lanes.next(id).filter(|_| self.lanes.get(id).overflows);
        std::iter::successors(Some(head), next).map(|id| self.lanes.get(id))
    }

    /// The number of members before the leaf that `path` leads to.
    fn members_before(&self, path: &Path) -> usize {
        let previous =
            |&id: &Id| self.lanes.previous(id).filter(|&it| self.lanes.get(it).overflows);
        let within_run = |step: &Step| {
            let earlier = std::iter::successors(previous(&step.lane), previous);
            earlier.map(|id| self.lanes.get(id).total()).sum::<usize>()
                + self.lanes.get(step.lane).start(step.slot as usize)
        };
        path[..self.height].iter().map(within_run).sum()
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
