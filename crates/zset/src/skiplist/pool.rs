//! A pool of numbered blocks, each linked to its neighbours on the same level.
//!
//! Links are numbers rather than pointers, so that a clone can share blocks that refer to each
//! other. The pages of block pointers are shared too. So a clone costs one reference count per 32
//! blocks, and a write after cloning copies one page and one block.

use std::collections::HashMap;
use std::{array, mem};

use shardis_heap::{Defragment, HeapVec, Shared};

pub(super) type Id = u32;

const NONE: Id = Id::MAX;
const PAGE_BLOCKS: usize = if cfg!(test) { 2 } else { 32 };

#[derive(Clone)]
#[repr(C)]
struct Node<B> {
    previous: Id,
    next: Id,
    block: B,
}

type Slot<B> = Option<Shared<Node<B>>>;
type Page<B> = [Slot<B>; PAGE_BLOCKS];

#[derive(Clone, Default)]
pub(super) struct Pool<B> {
    pages: HeapVec<Shared<Page<B>>>,
    free: HeapVec<Id>,
    len: usize,
}

impl<B: Clone + Default> Pool<B> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.len * Shared::<Node<B>>::HEAP_BYTES
            + self.pages.len() * Shared::<Page<B>>::HEAP_BYTES
            + self.pages.heap_bytes()
            + self.free.heap_bytes()
    }

    /// Whether so few numbers are in use that the pages are worth rebuilding.
    pub fn is_sparse(&self) -> bool {
        self.free.len() > PAGE_BLOCKS.max(16 * self.len)
    }

    #[inline(always)]
    pub fn get(&self, id: Id) -> &B {
        &self.node(id).block
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: Id) -> &mut B {
        &mut self.node_mut(id).block
    }

    #[inline]
    pub fn next(&self, id: Id) -> Option<Id> {
        let next = self.node(id).next;
        (next != NONE).then_some(next)
    }

    #[inline]
    pub fn previous(&self, id: Id) -> Option<Id> {
        let previous = self.node(id).previous;
        (previous != NONE).then_some(previous)
    }

    pub fn edit_pair<R>(&mut self, [a, b]: [Id; 2], edit: impl FnOnce(&mut B, &mut B) -> R) -> R {
        let mut second = self.take(b);
        let result = edit(self.get_mut(a), &mut second.make_mut().block);
        *self.slot_mut(b) = Some(second);
        result
    }

    /// Adds an empty block after `previous`, or as a level of its own.
    pub fn add_after(&mut self, previous: Option<Id>) -> Id {
        self.link_after(
            previous,
            Shared::new(Node { previous: NONE, next: NONE, block: B::default() }),
        )
    }

    pub fn remove(&mut self, id: Id) {
        let Node { previous, next, .. } = *self.take(id);
        if previous != NONE {
            self.node_mut(previous).next = next;
        }
        if next != NONE {
            self.node_mut(next).previous = previous;
        }
        self.free.push(id);
        self.len -= 1;
    }

    /// Moves the level that starts at `first` out of `old` and into this pool. Returns a map from
    /// the blocks' old numbers to their new ones. If no block has ever been removed from this pool,
    /// the new numbers count up from [`len`](Self::len).
    pub fn adopt_level(&mut self, old: &mut Self, first: Id) -> HashMap<Id, Id> {
        let mut numbers = HashMap::new();
        let mut previous = None;
        let mut next = first;
        while next != NONE {
            let node = old.take(next);
            let old_id = mem::replace(&mut next, node.next);
            let id = self.link_after(previous, node);
            numbers.insert(old_id, id);
            previous = Some(id);
        }
        numbers
    }

    fn link_after(&mut self, previous: Option<Id>, mut node: Shared<Node<B>>) -> Id {
        let id = self.free.pop().unwrap_or(self.len as Id);
        if id as usize == self.pages.len() * PAGE_BLOCKS {
            self.pages.push(Shared::new(array::from_fn(|_| None)));
        }
        let next = match previous {
            Some(before) => mem::replace(&mut self.node_mut(before).next, id),
            None => NONE,
        };
        if next != NONE {
            self.node_mut(next).previous = id;
        }
        let links = node.make_mut();
        (links.previous, links.next) = (previous.unwrap_or(NONE), next);
        *self.slot_mut(id) = Some(node);
        self.len += 1;
        id
    }

    fn take(&mut self, id: Id) -> Shared<Node<B>> {
        self.slot_mut(id).take().expect("a live block")
    }

    #[inline(always)]
    fn node(&self, id: Id) -> &Node<B> {
        let slot = &self.pages[id as usize / PAGE_BLOCKS][id as usize % PAGE_BLOCKS];
        slot.as_deref().expect("a live block")
    }

    #[inline(always)]
    fn node_mut(&mut self, id: Id) -> &mut Node<B> {
        self.slot_mut(id).as_mut().expect("a live block").make_mut()
    }

    #[inline(always)]
    fn slot_mut(&mut self, id: Id) -> &mut Slot<B> {
        &mut self.pages[id as usize / PAGE_BLOCKS].make_mut()[id as usize % PAGE_BLOCKS]
    }
}

impl<B: Clone> Defragment for Pool<B> {
    fn defragment(&mut self) -> bool {
        let has_moved =
            self.pages.defragment() | self.pages[..].defragment() | self.free.defragment();
        let own_pages = self.pages.iter_mut().filter_map(Shared::get_mut);
        own_pages.fold(has_moved, |has_moved, nodes| nodes.defragment() | has_moved)
    }
}
