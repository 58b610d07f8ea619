//! A sorted map that is allocated from `shardis_heap`. Clones share all their chunks but the first
//! until written.
//!
//! Pending entries are added at the back and mostly removed at the front, and both are cheap here.
//! `BTreeMap` cannot allocate from `shardis_heap`, and a snapshot would have to copy all of it.

use std::borrow::Borrow;

use shardis_heap::{Deque, HeapVec, Shared};

const CHUNK_ITEMS: usize = 64;
/// A chunk's header, its slot in the deque, and the rounding up of its allocation.
const CHUNK_OVERHEAD_BYTES: usize = 96;

type Chunk<K, V> = Shared<HeapVec<(K, V)>>;

/// Invariant: no chunk is empty, unless it is the only one.
#[derive(Clone)]
pub(crate) struct Sorted<K, V> {
    /// Most maps have only this chunk. Its items are one pointer away, where the others' are three.
    first: HeapVec<(K, V)>,
    rest: Deque<Chunk<K, V>>,
    len: usize,
}

impl<K, V> Default for Sorted<K, V> {
    fn default() -> Self {
        Self { first: HeapVec::new(), rest: Deque::default(), len: 0 }
    }
}

/// Removes the item at `index` by shifting the items before or after it, whichever are fewer.
pub(crate) fn remove_at<T>(deque: &mut Deque<T>, index: usize) -> Option<T> {
    if index < deque.len() / 2 {
        deque[..=index].rotate_right(1);
        deque.pop_front()
    } else {
        deque[index..].rotate_left(1);
        deque.pop_back()
    }
}

impl<K: Ord + Clone, V: Clone> Sorted<K, V> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Estimated from lengths alone, since a clone's chunks have different capacities.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.len * size_of::<(K, V)>() * 5 / 4 + self.rest.len() * CHUNK_OVERHEAD_BYTES
    }

    #[inline]
    fn chunk(&self, index: usize) -> &[(K, V)] {
        if index == 0 { &self.first } else { &self.rest[index - 1] }
    }

    #[inline]
    fn chunk_mut(&mut self, index: usize) -> &mut HeapVec<(K, V)> {
        if index == 0 { &mut self.first } else { self.rest[index - 1].make_mut() }
    }

    /// The index of the chunk that `key` belongs in, and the result of a binary search of that
    /// chunk.
    #[inline]
    fn locate<Q: Ord + ?Sized>(&self, key: &Q) -> (usize, Result<usize, usize>)
    where
        K: Borrow<Q>,
    {
        let starts_by = |chunk: &Chunk<K, V>| chunk[0].0.borrow() <= key;
        let index = match &self.rest[..] {
            [] => 0,
            [second, ..] if !starts_by(second) => 0,
            [.., last] if starts_by(last) => self.rest.len(),
            rest => rest.partition_point(starts_by),
        };
        (index, self.chunk(index).binary_search_by(|(other, _)| other.borrow().cmp(key)))
    }

    #[inline]
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (index, at) = self.locate(key);
        at.ok().map(|at| &self.chunk(index)[at].1)
    }

    #[inline]
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<(&K, &mut V)>
    where
        K: Borrow<Q>,
    {
        let (index, at) = self.locate(key);
        let at = at.ok()?;
        let (key, value) = &mut self.chunk_mut(index)[at];
        Some((key, value))
    }

    /// Inserts an item, and returns the key's previous value, if any.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let last_index = self.rest.len();
        let (index, at) = match self.last() {
            Some((last, _)) if *last < key => (last_index, self.chunk(last_index).len()),
            _ => match self.locate(&key) {
                (index, Ok(at)) => {
                    return Some(std::mem::replace(&mut self.chunk_mut(index)[at].1, value));
                }
                (index, Err(at)) => (index, at),
            },
        };
        self.len += 1;
        if at == CHUNK_ITEMS && index == last_index {
            let mut chunk = HeapVec::with_capacity(CHUNK_ITEMS);
            chunk.push((key, value));
            self.rest.push_back(Shared::new(chunk));
            return None;
        }
        let chunk = self.chunk_mut(index);
        if chunk.is_empty() {
            // Many maps never have a second item, and a plain insert would make space for four.
            chunk.reserve_exact(1);
        }
        chunk.insert(at, (key, value));
        if chunk.len() > CHUNK_ITEMS {
            let upper = chunk[CHUNK_ITEMS / 2..].iter().cloned().collect();
            chunk.truncate(CHUNK_ITEMS / 2);
            chunk.shrink_to_fit();
            self.rest.insert(index, Shared::new(upper));
        }
        None
    }

    #[inline]
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (index, at) = self.locate(key);
        let at = at.ok()?;
        self.len -= 1;
        let chunk = self.chunk_mut(index);
        let (_, value) = chunk.remove(at);
        match (index, chunk.is_empty()) {
            (0, true) => {
                if let Some(mut next) = self.rest.pop_front() {
                    self.first = std::mem::take(next.make_mut());
                }
            }
            // The first chunk is not worth shrinking, since it is usually about to be emptied.
            (0, false) => {}
            (_, true) => _ = remove_at(&mut self.rest, index - 1),
            (_, false) => chunk.shrink_if_sparse(),
        }
        Some(value)
    }

    #[inline]
    pub fn last(&self) -> Option<&(K, V)> {
        self.chunk(self.rest.len()).last()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> + Clone {
        self.first.iter().chain(self.rest.iter().flat_map(|chunk| chunk.iter()))
    }

    /// The items from `key` on.
    #[inline]
    pub fn iter_from<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a (K, V)> + use<'a, K, V> {
        let (index, Ok(at) | Err(at)) = self.locate(key);
        let later = self.rest[index..].iter().flat_map(|chunk| chunk.iter());
        self.chunk(index)[at..].iter().chain(later)
    }
}

#[test]
fn a_map_of_many_chunks_and_its_clones_agree_with_a_btree() {
    let (mut map, mut model) = (Sorted::default(), std::collections::BTreeMap::new());
    let mut clones = Vec::new();
    for step in 0..40_000_u32 {
        let scattered = step.wrapping_mul(0x9E37_79B9) % 997;
        let oldest = model.keys().next().copied().unwrap_or(0);
        match step / 2000 % 5 {
            0 => assert_eq!(map.insert(scattered, step), model.insert(scattered, step)),
            1 | 4 => assert_eq!(map.remove(&scattered), model.remove(&scattered)),
            2 => assert_eq!(map.insert(step, step), model.insert(step, step)),
            _ => assert_eq!(map.remove(&oldest), model.remove(&oldest)),
        }
        assert_eq!((map.len(), map.get(&scattered)), (model.len(), model.get(&scattered)));
        assert_eq!(map.last().map(|(key, _)| key), model.keys().next_back());
        if step % 100 == 0 {
            let later = model.range(scattered..).map(|(key, value)| (*key, *value));
            assert!(map.iter_from(&scattered).copied().eq(later));
            clones.push((map.clone(), model.clone()));
        }
    }
    assert!(clones.into_iter().all(|(map, model)| map.iter().copied().eq(model)));
}
