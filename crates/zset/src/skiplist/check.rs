//! The skiplist's invariants, for tests and fuzzers.

use shardis_table::Table;

use super::Skiplist;
use super::block::{MIN_LEN, WIDTH};
use super::fence::Fence;
use super::pool::{Id, Pool};
use crate::{indexed, order};

impl Skiplist {
    /// Panics unless spans, links, sizes and keys are right. That fences lead to the right leaves
    /// is shown by the caller, which asks for the rank of every member.
    pub fn check(&self, table: &Table) {
        let (mut level, mut lanes, mut fence_bytes) = (vec![self.top], 0, 0);
        let span_of = |height, id| match height {
            0 => self.leaves.get(id).len(),
            _ => self.lanes.get(id).total(),
        };
        assert_eq!(span_of(self.height, self.top), self.len, "the top does not span the list");
        for height in (0..self.height).rev() {
            check_links(&self.lanes, &level);
            lanes += level.len();
            let fewest = if level.len() == 1 { 2 } else { MIN_LEN };
            let mut below = Vec::new();
            for lane in level.iter().map(|&id| self.lanes.get(id)) {
                assert!((fewest..=WIDTH).contains(&lane.len()), "a lane of {}", lane.len());
                assert!((lane.len()..WIDTH).all(|slot| lane.span(slot) == 0), "a stray span");
                for slot in 0..lane.len() {
                    let (id, fence) = (lane.below(slot), lane.fence(slot));
                    assert_eq!(lane.span(slot), span_of(height, id), "a wrong span");
                    if height == 0 {
                        fence_bytes += fence.heap_bytes();
                    } else {
                        assert!(same(&fence, &self.lanes.get(id).fence(0)), "a wrong first fence");
                    }
                    below.push(id);
                }
            }
            level = below;
        }
        check_links(&self.leaves, &level);
        assert_eq!((lanes, level.len()), (self.lanes.len(), self.leaves.len()), "a lost block");
        assert_eq!(fence_bytes, self.fence_bytes, "the count of fence bytes drifted");
        for leaf in level.iter().map(|&id| self.leaves.get(id)) {
            assert!(level.len() == 1 || leaf.len() >= MIN_LEN, "a leaf of {}", leaf.len());
            for slot in 0..leaf.len() {
                let (_, score) = indexed::entry(table.record(leaf.handle(slot)));
                assert_eq!(leaf.key(slot), order::key(score), "leaf and table differ on a score");
            }
        }
    }
}

fn check_links<B: Clone + Default>(pool: &Pool<B>, level: &[Id]) {
    for (index, &id) in level.iter().enumerate() {
        assert_eq!(pool.next(id), level.get(index + 1).copied(), "a wrong forward link");
        assert_eq!(pool.previous(id), level[..index].last().copied(), "a wrong back link");
    }
}

fn same(a: &Fence, b: &Fence) -> bool {
    (a.key, a.head, &a.spelling) == (b.key, b.head, &b.spelling)
}
