//! A stream's entries: a deque of blocks. Every block has at least one live (undeleted) entry.

use std::ops::RangeBounds;

use shardis_heap::{Defragment, Deque, Shared};

use crate::block::{Block, Entry, MAX_START, Pair};
use crate::id::Id;
use crate::sorted::remove_at;

/// When a block is full. An approximate trim removes only whole blocks. The defaults are Redis's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most entries in a block, or zero for any number.
    pub max_block_entries: usize,
    /// The most bytes in a block of several entries. Zero, or more than 64 KiB, means 64 KiB.
    pub max_block_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_block_entries: 100, max_block_bytes: 4096 }
    }
}

impl Limits {
    #[inline]
    fn leave_room(self, block: &Block, text_bytes: usize) -> bool {
        // A limit of zero wraps around, and so becomes the most that a block can address.
        let max_bytes = self.max_block_bytes.wrapping_sub(1).min(MAX_START);
        block.len() <= self.max_block_entries.wrapping_sub(1).min(MAX_START)
            && block.used_bytes() + text_bytes <= max_bytes
    }
}

/// A block's first id and the pointer to the block, so that a search need not follow pointers.
type Listed = (Id, Shared<Block>);

/// The index of a block, and the index of an entry within that block.
pub(crate) type Position = (usize, usize);

#[derive(Clone, Default)]
pub(crate) struct Blocks {
    deque: Deque<Listed>,
    len: usize,
    block_bytes: usize,
    /// The first live entry, and its index in the first block.
    front: Option<(Id, usize)>,
}

impl Blocks {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.deque.len()
    }

    #[inline]
    pub fn block(&self, index: usize) -> Option<&Block> {
        self.deque.get(index).map(|(_, block)| &**block)
    }

    #[inline]
    pub fn front(&self) -> Option<(Id, usize)> {
        self.front
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.deque.heap_bytes() + self.block_bytes
    }

    #[inline]
    fn edit(&mut self, index: usize, edit: impl FnOnce(&mut Block)) {
        let block = &mut self.deque[index].1;
        self.block_bytes -= block.heap_bytes();
        edit(block.make_mut());
        self.block_bytes += block.heap_bytes();
    }

    /// Appends an entry. `id` must be greater than the id of every live entry.
    #[inline]
    pub fn push(&mut self, id: Id, fields: &[Pair<'_>], limits: Limits) {
        let text_bytes = fields.iter().map(|(name, value)| name.len() + value.len()).sum();
        let last = self.deque.last().map(|(_, block)| &**block);
        // `id` can be at or below `block.last` if that entry was deleted and `XSETID` then lowered
        // the stream's last id.
        if !last.is_some_and(|block| block.last < id && limits.leave_room(block, text_bytes)) {
            // Seal the old block first, so that the new block can reuse the memory that this frees.
            if let Some(last) = self.count().checked_sub(1) {
                self.edit(last, Block::seal);
            }
            let block = Block::new(id, fields, self.deque.last().map(|(_, block)| &**block));
            self.block_bytes += block.heap_bytes();
            self.deque.push_back((id, Shared::new(block)));
        }
        self.edit(self.count() - 1, |block| block.push(id, fields, text_bytes));
        self.len += 1;
        self.front.get_or_insert((id, 0));
    }

    /// The position of the first entry at or after `id`, or where such an entry would go.
    #[inline]
    fn locate(&self, id: Id) -> Position {
        let index = match &self.deque[..] {
            [] => return (0, 0),
            _ if let Some((first, at)) = self.front
                && id <= first =>
            {
                return (0, at);
            }
            [.., (first, _)] if *first <= id => self.count() - 1,
            all => all.partition_point(|(first, _)| *first <= id) - 1,
        };
        (index, self.deque[index].1.count_before(id))
    }

    #[inline]
    pub fn find(&self, id: Id) -> Option<(Position, Entry<'_>)> {
        let (block, at) = self.locate(id);
        let entry = self.block(block)?.get(at).filter(|entry| entry.id == id)?;
        Some(((block, at), entry))
    }

    #[inline]
    pub fn range(&self, range: impl RangeBounds<Id>) -> Entries<'_> {
        let (first, last) = Id::span(range).into_inner();
        let end = match (last.next(), self.deque.last()) {
            (Some(next), _) => self.locate(next),
            (None, Some((_, block))) => (self.count() - 1, block.len()),
            (None, None) => (0, 0),
        };
        Entries { blocks: &self.deque, next: self.locate(first), end }
    }

    /// Deletes a live entry. Returns true if that emptied its block, which is then removed.
    #[inline]
    pub fn delete(&mut self, (index, at): Position) -> bool {
        if self.deque[index].1.live == 1 {
            self.remove_block(index);
            return true;
        }
        self.edit(index, |block| block.delete(at));
        self.len -= 1;
        if let (0, Some((_, front))) = (index, self.front) {
            self.find_front(front);
        }
        false
    }

    pub fn remove_block(&mut self, index: usize) {
        let (_, block) = remove_at(&mut self.deque, index).expect("the index is in range");
        self.len -= block.live;
        self.block_bytes -= block.heap_bytes();
        if index == 0 {
            self.find_front(0);
        }
    }

    #[inline]
    fn find_front(&mut self, from: usize) {
        let first_live =
            |block: &Block| (from..block.len()).find_map(|at| Some((block.get(at)?.id, at)));
        self.front = self.block(0).and_then(first_live);
    }
}

impl Defragment for Blocks {
    fn defragment(&mut self) -> bool {
        let each = self
            .deque
            .iter_mut()
            .map(|(_, block)| block.defragment() | block.get_mut().is_some_and(Block::defragment));
        each.fold(false, |any, has_moved| any | has_moved)
    }
}

/// The entries in a range of ids, from either end.
#[derive(Clone, Default)]
pub struct Entries<'a> {
    blocks: &'a [Listed],
    next: Position,
    end: Position,
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        while self.next < self.end {
            let (block, at) = (&self.blocks[self.next.0].1, self.next.1);
            self.next =
                if at + 1 < block.len() { (self.next.0, at + 1) } else { (self.next.0 + 1, 0) };
            if let entry @ Some(_) = block.get(at) {
                return entry;
            }
        }
        None
    }
}

impl DoubleEndedIterator for Entries<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        while self.next < self.end {
            let Some(at) = self.end.1.checked_sub(1) else {
                self.end = (self.end.0 - 1, self.blocks[self.end.0 - 1].1.len());
                continue;
            };
            self.end.1 = at;
            if let entry @ Some(_) = self.blocks[self.end.0].1.get(at) {
                return entry;
            }
        }
        None
    }
}

impl std::fmt::Debug for Entries<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.clone().map(|entry| entry.id)).finish()
    }
}
