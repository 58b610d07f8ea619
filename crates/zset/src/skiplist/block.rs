//! The two kinds of block, [`Leaf`] and [`Lane`]. Each field of the entries has its own array, or
//! *column*, so a search reads only what it compares. Unused slots hold values that sort last, so
//! that searches have a fixed length and no branches.

use std::array;
use std::ops::Range;

use shardis_table::{Handle, Table};

use super::fence::{self, Fence, Spelling};
use super::pool::Id;
use crate::order::{Key, Place, partition_point};

/// The number of slots in a block. It is small in unit tests, so that few members make many levels.
pub(super) const WIDTH: usize = if cfg!(test) { 8 } else { 64 };
/// The fewest members in a leaf, unless it is the only one.
pub(super) const MIN_LEN: usize = WIDTH / 3;
/// The most entries that merging two blocks may leave in one. The merged block needs free slots, or
/// a single insert could undo the merge.
pub(super) const MERGED_LEN_MAX: usize = WIDTH - WIDTH / 8;

/// The number of keys in a cache line.
const GROUP: usize = 8;
const NO_KEY: Key = Key::MAX;

/// How many of the sorted `values` are below `bound`.
///
/// It compares the last value of each group, and then the values of one group. The first round's
/// loads are independent, so an uncached block costs one wait for memory, where a binary search
/// would cost three.
#[inline(always)]
fn count_below<T: Copy + Ord>(values: &[T; WIDTH], bound: T) -> usize {
    let groups = values.as_chunks::<GROUP>().0;
    let passed = groups[..groups.len() - 1].iter().filter(|group| group[GROUP - 1] < bound).count();
    passed * GROUP + groups[passed].iter().filter(|&&value| value < bound).count()
}

/// The slots that hold `key`, or the empty range where it would go.
#[inline(always)]
fn slots_of(keys: &[Key; WIDTH], key: Key) -> Range<usize> {
    let start = count_below(keys, key);
    start..if keys.get(start) == Some(&key) { count_below(keys, key + 1) } else { start }
}

/// Moves entries between the same column of two neighbouring blocks, whose lengths are `left` and
/// `right`, until the left block has `new_left` entries.
fn share<T>(columns: [&mut [T; WIDTH]; 2], [left, right]: [usize; 2], new_left: usize) {
    let [left_column, right_column] = columns;
    let moved = left.abs_diff(new_left);
    if new_left < left {
        right_column[..right + moved].rotate_right(moved);
        left_column[new_left..left].swap_with_slice(&mut right_column[..moved]);
    } else {
        left_column[left..new_left].swap_with_slice(&mut right_column[..moved]);
        right_column[..right].rotate_left(moved);
    }
}

/// A block of the bottom level.
#[derive(Clone)]
#[repr(C)]
pub(super) struct Leaf {
    len: u32,
    handles: [u32; WIDTH],
    keys: [Key; WIDTH],
}

impl Default for Leaf {
    fn default() -> Self {
        Self { len: 0, handles: [0; WIDTH], keys: [NO_KEY; WIDTH] }
    }
}

impl Leaf {
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn key(&self, slot: usize) -> Key {
        self.keys[slot]
    }

    #[inline]
    pub fn handle(&self, slot: usize) -> Handle {
        Handle::from_bits(self.handles[slot])
    }

    #[inline]
    pub fn handle_bits(&self) -> &[u32] {
        &self.handles[..self.len()]
    }

    /// The slot of `handle`, which must be in this leaf.
    #[inline]
    pub fn slot_of(&self, handle: Handle) -> usize {
        // An unused slot may hold a stale copy of the handle, but only after the true slot, so take
        // the lowest match.
        let wanted = handle.to_bits();
        let slot_if_equal =
            |slot: usize| if self.handles[slot] == wanted { slot as i16 } else { 255 };
        (0..WIDTH).map(slot_if_equal).min().unwrap_or(0) as usize
    }

    /// The number of entries before `place`. `cold` says that the records are probably not in the
    /// cache, so several are prefetched at once.
    #[inline]
    pub fn count_before(&self, table: &Table, place: &Place<'_>, cold: bool) -> usize {
        let mut tied = slots_of(&self.keys, place.key);
        if tied.is_empty() || place.member.is_empty() {
            return tied.start;
        }
        let precedes = |slot| place.follows_member(table.record(self.handle(slot)).key());
        if cold {
            let stride = tied.len().div_ceil(GROUP);
            let sample = |index: usize| tied.start + (index + 1) * stride - 1;
            if stride > 1 {
                let samples = (tied.len() - 1) / stride;
                (0..samples).for_each(|index| table.prefetch_handle(self.handle(sample(index))));
                let passed = partition_point(samples, |index| precedes(sample(index)));
                let end = if passed < samples { sample(passed) } else { tied.end };
                tied = tied.start + passed * stride..end;
            }
            tied.clone().for_each(|slot| table.prefetch_handle(self.handle(slot)));
        }
        tied.start + partition_point(tied.len(), |index| precedes(tied.start + index))
    }

    #[inline]
    pub fn insert(&mut self, slot: usize, key: Key, handle: Handle) {
        let len = self.len();
        self.keys.copy_within(slot..len, slot + 1);
        self.handles.copy_within(slot..len, slot + 1);
        (self.keys[slot], self.handles[slot]) = (key, handle.to_bits());
        self.len += 1;
    }

    #[inline]
    pub fn remove(&mut self, slots: Range<usize>) {
        let len = self.len();
        self.keys.copy_within(slots.end..len, slots.start);
        self.handles.copy_within(slots.end..len, slots.start);
        self.keys[len - slots.len()..len].fill(NO_KEY);
        self.len -= slots.len() as u32;
    }

    pub fn replace_handle(&mut self, from: Handle, to: Handle) {
        self.handles[self.slot_of(from)] = to.to_bits();
    }

    /// Moves entries to or from the next leaf, until this leaf has `len` entries.
    pub fn share(&mut self, next: &mut Self, len: usize) {
        let lens = [self.len(), next.len()];
        share([&mut self.keys, &mut next.keys], lens, len);
        share([&mut self.handles, &mut next.handles], lens, len);
        (self.len, next.len) = (len as u32, self.len + next.len - len as u32);
    }

    /// The fence between this leaf and the next, neither of which is empty.
    pub fn fence_before(&self, next: &Self, table: &Table) -> Fence {
        let (last, key) = (self.len() - 1, next.keys[0]);
        if self.keys[last] == key {
            let member = |handle| table.record(handle).key();
            Fence::between(key, member(self.handle(last)), member(next.handle(0)))
        } else {
            Fence::before_key(key)
        }
    }
}

/// A block of a higher level. If it starts a run, its first fence is in the lane above too.
#[derive(Clone)]
#[repr(C)]
pub(super) struct Lane {
    len: u16,
    /// Whether this block's run continues in the next block.
    pub overflows: bool,
    /// Running totals of the spans. Unused slots repeat the last total.
    ends: [u32; WIDTH],
    below: [Id; WIDTH],
    keys: [Key; WIDTH],
    heads: [u128; WIDTH],
    spellings: [Spelling; WIDTH],
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            len: 0,
            overflows: false,
            ends: [0; WIDTH],
            below: [0; WIDTH],
            keys: [NO_KEY; WIDTH],
            heads: [0; WIDTH],
            spellings: array::from_fn(|_| None),
        }
    }
}

impl Lane {
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn below(&self, slot: usize) -> Id {
        self.below[slot]
    }

    pub fn below_mut(&mut self) -> &mut [Id] {
        &mut self.below[..self.len as usize]
    }

    /// The number of members under the slots before `slot`.
    #[inline]
    pub fn start(&self, slot: usize) -> usize {
        let end_before = self.ends[slot.wrapping_sub(1) % WIDTH];
        std::hint::select_unpredictable(slot == 0, 0, end_before) as usize
    }

    pub fn span(&self, slot: usize) -> usize {
        self.ends[slot] as usize - self.start(slot)
    }

    /// The number of members under all slots.
    pub fn total(&self) -> usize {
        self.ends[WIDTH - 1] as usize
    }

    /// Whether `slot` is the last one in use. This checks the keys, which a search has just read,
    /// because `len` is in another cache line.
    #[inline(always)]
    pub fn is_last(&self, slot: usize) -> bool {
        self.keys.get(slot + 1).is_none_or(|&key| key == NO_KEY)
    }

    /// Whether this block's first fence is at or before `place`.
    #[inline]
    pub fn starts_by(&self, place: &Place<'_>) -> bool {
        self.keys[0] < place.key
            || self.keys[0] == place.key && fence::admits(self.heads[0], &self.spellings[0], place)
    }

    /// The last slot whose fence is at or before `place`.
    #[inline(always)]
    pub fn slot_for(&self, place: &Place<'_>) -> usize {
        let tied = slots_of(&self.keys, place.key);
        let admitted = partition_point(tied.len(), |index| {
            let slot = (tied.start + index) % WIDTH;
            fence::admits(self.heads[slot], &self.spellings[slot], place)
        });
        tied.start + admitted - 1
    }

    /// The slot whose span covers `rank`, counted from the first member under this block. Returns
    /// `None` if `rank` is past the block's last member.
    #[inline(always)]
    pub fn slot_of_rank(&self, rank: usize) -> Option<usize> {
        let slot = count_below(&self.ends, rank as u32 + 1);
        (slot < WIDTH).then_some(slot)
    }

    #[inline(always)]
    pub fn add_to_span(&mut self, slot: usize, change: i32) {
        for (index, end) in (0..).zip(&mut self.ends) {
            *end = end.wrapping_add_signed(if index >= slot as i32 { change } else { 0 });
        }
    }

    pub fn fence(&self, slot: usize) -> Fence {
        Fence {
            key: self.keys[slot],
            head: self.heads[slot],
            spelling: self.spellings[slot].clone(),
        }
    }

    pub fn set_fence(&mut self, slot: usize, fence: Fence) {
        let Fence { key, head, spelling } = fence;
        self.keys[slot] = key;
        self.heads[slot] = head;
        self.spellings[slot] = spelling;
    }

    pub fn insert(&mut self, slot: usize, below: Id, fence: Fence, span: usize) {
        let moved = slot..self.len() + 1;
        let start = self.start(slot);
        self.ends[moved.clone()].rotate_right(1);
        self.below[moved.clone()].rotate_right(1);
        self.keys[moved.clone()].rotate_right(1);
        self.heads[moved.clone()].rotate_right(1);
        self.spellings[moved].rotate_right(1);
        self.ends[slot] = start as u32;
        self.below[slot] = below;
        self.set_fence(slot, fence);
        self.add_to_span(slot, span as i32);
        self.len += 1;
    }

    /// Removes an entry, and returns its span.
    pub fn remove(&mut self, slot: usize) -> usize {
        let span = self.span(slot);
        self.add_to_span(slot, -(span as i32));
        let moved = slot..self.len();
        let total = self.total();
        self.set_fence(slot, Fence::before_key(NO_KEY));
        self.ends[slot] = total as u32;
        self.ends[moved.clone()].rotate_left(1);
        self.below[moved.clone()].rotate_left(1);
        self.keys[moved.clone()].rotate_left(1);
        self.heads[moved.clone()].rotate_left(1);
        self.spellings[moved].rotate_left(1);
        self.len -= 1;
        span
    }

    /// Moves entries to or from the next block, until this block has `len` entries.
    pub fn share(&mut self, next: &mut Self, len: usize) {
        let lens = [self.len(), next.len()];
        let (mut spans, mut next_spans) = (self.spans(), next.spans());
        share([&mut spans, &mut next_spans], lens, len);
        share([&mut self.below, &mut next.below], lens, len);
        share([&mut self.keys, &mut next.keys], lens, len);
        share([&mut self.heads, &mut next.heads], lens, len);
        share([&mut self.spellings, &mut next.spellings], lens, len);
        (self.ends, next.ends) = (running_totals(spans), running_totals(next_spans));
        (self.len, next.len) = (len as u16, self.len + next.len - len as u16);
    }

    fn spans(&self) -> [u32; WIDTH] {
        array::from_fn(|slot| self.span(slot) as u32)
    }
}

fn running_totals(spans: [u32; WIDTH]) -> [u32; WIDTH] {
    let mut total = 0;
    spans.map(|span| {
        total += span;
        total
    })
}
