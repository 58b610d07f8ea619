//! Walking the bottom level.

use std::ops::Range;
use std::slice;

use shardis_table::Handle;

use super::Skiplist;
use super::pool::Id;

/// The handles in a range of ranks. Each end is searched for only when it is first used.
#[derive(Clone)]
pub(crate) struct Handles<'a> {
    list: &'a Skiplist,
    ranks: Range<usize>,
    front: End<'a>,
    back: End<'a>,
}

/// A cursor at one end of the range: its current leaf, and the handles there that it has not yet
/// yielded.
#[derive(Clone, Default)]
struct End<'a> {
    leaf: Option<Id>,
    rest: slice::Iter<'a, u32>,
}

impl<'a> Handles<'a> {
    #[inline]
    pub(super) fn new(list: &'a Skiplist, ranks: Range<usize>) -> Self {
        Self { list, ranks, front: End::default(), back: End::default() }
    }
}

impl Skiplist {
    /// The handles from `rank` to the end of its leaf. `passed` is the leaf just before that one,
    /// if the caller knows it, which saves a search.
    fn run_from(&self, rank: usize, passed: Option<Id>) -> End<'_> {
        let (id, slot) = match passed.and_then(|id| self.leaves.next(id)) {
            Some(id) => (id, 0),
            None => self.seek(rank, |_, _| {}),
        };
        End { leaf: Some(id), rest: self.leaves.get(id).handle_bits()[slot..].iter() }
    }

    /// The handles from the start of a leaf up to and including `rank`. `passed` is the leaf just
    /// after that one, if the caller knows it, which saves a search.
    fn run_to(&self, rank: usize, passed: Option<Id>) -> End<'_> {
        let (id, slot) = match passed.and_then(|id| self.leaves.previous(id)) {
            Some(id) => (id, self.leaves.get(id).len() - 1),
            None => self.seek(rank, |_, _| {}),
        };
        End { leaf: Some(id), rest: self.leaves.get(id).handle_bits()[..=slot].iter() }
    }
}

impl Iterator for Handles<'_> {
    type Item = Handle;

    #[inline(always)]
    fn next(&mut self) -> Option<Handle> {
        let rank = self.ranks.next()?;
        if self.front.rest.len() == 0 {
            self.front = self.list.run_from(rank, self.front.leaf);
        }
        self.front.rest.next().map(|&bits| Handle::from_bits(bits))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl DoubleEndedIterator for Handles<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Handle> {
        let rank = self.ranks.next_back()?;
        if self.back.rest.len() == 0 {
            self.back = self.list.run_to(rank, self.back.leaf);
        }
        self.back.rest.next_back().map(|&bits| Handle::from_bits(bits))
    }
}
