//! Pairs with a hash index beside them, for when there are too many tags to search.
//!
//! ```text
//! slots:  | 0 | 3 | 0 | 1 | 2 | 0 |..   row number + 1, by linear probing; at most half are in use
//! starts: | 0 | 231 | 470 |..           where the strings of rows 0, 16, 32.. begin
//! ```
//! Slots hold row numbers rather than offsets, so resizing a value changes only `starts`. Rows form
//! groups of 16, and a row's offset is its group's start plus one vector sum of lengths.

use shardis_heap::{Defragment, HeapVec};

use crate::layout;
use crate::view::Position;
use crate::{Pairs, PairsRef, vector};

const GROUP_ROWS: usize = vector::BLOCK / 2;
const VACANT: u16 = 0;

/// [`Pairs`] with distinct keys that are found in constant time.
#[derive(Clone, Debug)]
pub struct IndexedPairs {
    pairs: Pairs,
    slots: HeapVec<u16>,
    starts: HeapVec<usize>,
}

impl IndexedPairs {
    /// Indexes `pairs`, whose keys must be distinct.
    pub fn new(pairs: Pairs) -> Self {
        let mut indexed = Self { pairs, slots: HeapVec::new(), starts: HeapVec::new() };
        indexed.rebuild_slots();
        indexed.rebuild_starts(0);
        indexed
    }

    /// The rows, in the order they were added.
    #[inline]
    pub fn view(&self) -> PairsRef<'_> {
        self.pairs.view()
    }

    /// The bytes held by the rows and the index.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.pairs.heap_bytes() + self.slots.heap_bytes() + self.starts.heap_bytes()
    }

    /// The row whose key is `key`.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<(Position, [&[u8]; 2])> {
        let view = self.view();
        let hash = layout::hash(key);
        let tags = &view.as_bytes()[view.layout().tags..];
        let mut slot = self.wrap(hash as usize);
        loop {
            let index = usize::from(self.slots[slot].checked_sub(1)?);
            if tags[index] == layout::tag(hash) {
                let position = self.position(index);
                let row = view.row(position);
                if shardis_bytes::same_bytes(row[0], key) {
                    return Some((position, row));
                }
            }
            slot = self.wrap(slot + 1);
        }
    }

    /// Adds a row at the back. `key` must be absent. It panics as [`Pairs::push`] does.
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        let index = self.pairs.len();
        let offset = self.view().string_bytes();
        self.pairs.push([key, value]);
        if index.is_multiple_of(GROUP_ROWS) {
            self.starts.push(offset);
        }
        if (index + 1) * 2 > self.slots.len() {
            self.rebuild_slots();
        } else {
            occupy(&mut self.slots, key, index);
        }
    }

    /// Replaces the value of the row at `position`. It panics as [`Pairs::replace`] does.
    #[inline]
    pub fn replace_value(&mut self, position: Position, value: &[u8]) {
        let old_length = self.view().row(position)[1].len();
        self.pairs.replace(position, 1, value);
        if old_length != value.len() {
            for start in &mut self.starts[position.index / GROUP_ROWS + 1..] {
                *start = *start + value.len() - old_length;
            }
        }
    }

    /// Removes the row at `position`.
    pub fn remove(&mut self, position: Position) {
        let removed = position.index as u16 + 1;
        self.vacate(removed);
        for slot in self.slots.iter_mut() {
            *slot -= u16::from(*slot > removed);
        }
        self.pairs.remove(position.index);
        self.rebuild_starts(position.index / GROUP_ROWS);
        if self.pairs.len() * 8 < self.slots.len() {
            self.rebuild_slots();
        }
    }

    #[inline]
    fn wrap(&self, slot: usize) -> usize {
        slot & (self.slots.len() - 1)
    }

    #[inline]
    fn position(&self, index: usize) -> Position {
        let in_group = self.view().bytes_in(index - index % GROUP_ROWS..index);
        Position { index, offset: self.starts[index / GROUP_ROWS] + in_group }
    }

    /// The slot where probing starts for the key of `occupant`, which is a row number plus one.
    fn home(&self, occupant: u16) -> usize {
        let [key, _] = self.view().row(self.position(usize::from(occupant - 1)));
        self.wrap(layout::hash(key) as usize)
    }

    /// Empties the slot of `occupant`, and moves back the rows that had probed past it.
    fn vacate(&mut self, occupant: u16) {
        let mut hole = self.home(occupant);
        while self.slots[hole] != occupant {
            hole = self.wrap(hole + 1);
        }
        let mut slot = self.wrap(hole + 1);
        while self.slots[slot] != VACANT {
            let probed = self.wrap(slot.wrapping_sub(self.home(self.slots[slot])));
            if probed >= self.wrap(slot.wrapping_sub(hole)) {
                self.slots[hole] = self.slots[slot];
                hole = slot;
            }
            slot = self.wrap(slot + 1);
        }
        self.slots[hole] = VACANT;
    }

    fn rebuild_slots(&mut self) {
        self.slots = HeapVec::filled(VACANT, (self.pairs.len() * 2).next_power_of_two());
        for (index, [key, _]) in self.pairs.view().iter().enumerate() {
            occupy(&mut self.slots, key, index);
        }
    }

    /// Recomputes the starts of the groups from `first` on.
    fn rebuild_starts(&mut self, first: usize) {
        let view = self.pairs.view();
        let mut offset = self.starts.get(first).copied().unwrap_or(0);
        self.starts.truncate(first);
        for index in (first * GROUP_ROWS..view.len()).step_by(GROUP_ROWS) {
            self.starts.push(offset);
            offset += view.bytes_in(index..view.len().min(index + GROUP_ROWS));
        }
    }
}

fn occupy(slots: &mut [u16], key: &[u8], index: usize) {
    let mask = slots.len() - 1;
    let mut slot = layout::hash(key) as usize & mask;
    while slots[slot] != VACANT {
        slot = (slot + 1) & mask;
    }
    slots[slot] = index as u16 + 1;
}

impl Defragment for IndexedPairs {
    fn defragment(&mut self) -> bool {
        self.pairs.defragment() | self.slots.defragment() | self.starts.defragment()
    }
}
