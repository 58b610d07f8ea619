//! The skiplist's invariants, for tests and fuzzers.

use shardis_table::Table;

use super::Skiplist;
use super::block::{Lane, MIN_LEN, WIDTH};
use super::fence::Fence;
use super::pool::{Id, Pool};
use crate::{indexed, order};

impl Skiplist {
    /// Panics unless spans, links, sizes and keys are right. The caller checks that fences lead to
    /// the right leaves, by asking for the rank of every member.
    pub fn check(&self, table: &Table) {
        // The entries of the lane above: the first block of a run, its span and its fence.
        let mut entries = vec![(self.top, self.len, Fence::default())];
        let mut lanes = 0;
        for _ in 0..self.height {
            let (mut level, mut below) = (Vec::new(), Vec::new());
            for (head, span, fence) in entries {
                assert_eq!(self.run(head).map(Lane::total).sum::<usize>(), span, "a wrong span");
                assert!(
                    same(&fence, &self.lanes.get(head).fence(0)),
                    "a run starts at another fence"
                );
                let ids = std::iter::successors(Some(head), |&id| self.lanes.next(id));
                for (lane, id) in self.run(head).zip(ids) {
                    assert!((1..=WIDTH).contains(&lane.len()), "a block of {}", lane.len());
                    assert!((lane.len()..WIDTH).all(|slot| lane.span(slot) == 0), "a stray span");
                    assert!(
                        !lane.overflows || self.lanes.next(id).is_some(),
                        "an overflow into nothing"
                    );
                    below.extend(
                        (0..lane.len()).map(|at| (lane.below(at), lane.span(at), lane.fence(at))),
                    );
                    level.push(id);
                }
            }
            check_links(&self.lanes, &level);
            lanes += level.len();
            entries = below;
        }
        for (id, span, _) in &entries {
            assert_eq!(self.leaves.get(*id).len(), *span, "a wrong span of a leaf");
        }
        let fence_bytes: usize = entries.iter().map(|(_, _, fence)| fence.heap_bytes()).sum();
        let level: Vec<_> = entries.iter().map(|(id, ..)| *id).collect();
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
    (a.key, a.head, a.spelling.as_deref()) == (b.key, b.head, b.spelling.as_deref())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::indexed::Indexed;
    use crate::order::Place;

    const LEN: usize = 20_000;

    impl Skiplist {
        /// How many blocks a search for each member reads.
        fn steps(&self, table: &Table) -> Vec<usize> {
            let steps_to = |handle| {
                let (member, score) = indexed::entry(table.record(handle));
                let place = Place::of(score, member);
                let mut steps = 1;
                let choose = |id, lane: &Lane, _| {
                    steps += 1;
                    self.slot_for(&place, id, lane)
                };
                self.descend(choose, |_, _| {});
                steps
            };
            self.handles(0..self.len).map(steps_to).collect()
        }
    }

    fn build(seed: u64, score: fn(usize) -> f64, pops: usize) -> Indexed {
        shardis_host::seed_thread(seed);
        let mut set = Indexed::for_len(0);
        for id in 0..LEN + pops {
            let member = format!("{id:09}").into_bytes();
            set.insert(set.table.hash(&member), &member, score(id)).unwrap();
            // Removals alternate between the front and a scattered rank.
            let rank = if id % 2 == 0 { 0 } else { id * 7919 % set.list.len() };
            set.remove_range(rank..rank + usize::from(id >= LEN));
        }
        set
    }

    #[test]
    fn searches_stay_logarithmic_in_any_order_and_as_the_set_shrinks() {
        let orders: [fn(usize) -> f64; 4] =
            [|id| id as f64, |id| -(id as f64), |_| 1.0, |id| (id * 7919 % 10_007) as f64];
        for (score, pops) in orders.into_iter().flat_map(|score| [(score, 0), (score, 2 * LEN)]) {
            let mut set = build(1, score, pops);
            for len in [LEN, LEN / 10, LEN / 100] {
                while set.list.len() > len {
                    let rank = set.list.len() * 7919 % 10_007 % set.list.len();
                    set.remove_range(rank..rank + 1);
                }
                set.list.check(&set.table);
                let steps = set.list.steps(&set.table);
                let bits = len.ilog2() as usize;
                let mean = steps.iter().sum::<usize>() / len;
                let most = *steps.iter().max().unwrap();
                assert!(mean <= bits && most <= 3 * bits, "{mean} and {most} steps among {len}");
            }
        }
    }

    #[test]
    fn the_seed_and_not_the_input_decides_the_heights() {
        let [first, same, other] = [1, 1, 2].map(|seed| {
            let set = build(seed, |id| id as f64, 0);
            set.list.steps(&set.table)
        });
        assert!(first == same && first != other);
    }
}
