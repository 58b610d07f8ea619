//! A sorted map that is allocated from `shardis_heap`. Clones share their chunks until written.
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
    chunks: Deque<Chunk<K, V>>,
    len: usize,
}

impl<K, V> Default for Sorted<K, V> {
    fn default() -> Self {
        Self { chunks: Deque::default(), len: 0 }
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
        self.len * size_of::<(K, V)>() * 5 / 4 + self.chunks.len() * CHUNK_OVERHEAD_BYTES
    }

    /// The index of the chunk that `key` belongs in, and the result of a binary search of that
    /// chunk.
    #[inline]
    fn locate<Q: Ord + ?Sized>(&self, key: &Q) -> (usize, Result<usize, usize>)
    where
        K: Borrow<Q>,
    {
        let starts_by = |chunk: &Chunk<K, V>| chunk[0].0.borrow() <= key;
        let index = match &self.chunks[..] {
            [] => return (0, Err(0)),
            [_] => 0,
            [_, second, ..] if !starts_by(second) => 0,
            [.., last] if starts_by(last) => self.chunks.len() - 1,
            [_, rest @ ..] => rest.partition_point(starts_by),
        };
        (index, self.chunks[index].binary_search_by(|(other, _)| other.borrow().cmp(key)))
    }

    #[inline]
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (chunk, at) = self.locate(key);
        at.ok().map(|at| &self.chunks[chunk][at].1)
    }

    #[inline]
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<(&K, &mut V)>
    where
        K: Borrow<Q>,
    {
        let (chunk, at) = self.locate(key);
        let at = at.ok()?;
        let (key, value) = &mut self.chunks[chunk].make_mut()[at];
        Some((key, value))
    }

    /// Inserts an item, and returns the key's previous value, if any.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let (index, at) = match self.last() {
            Some((last, _)) if *last < key => {
                let index = self.chunks.len() - 1;
                (index, self.chunks[index].len())
            }
            _ => match self.locate(&key) {
                (index, Ok(at)) => {
                    return Some(std::mem::replace(
                        &mut self.chunks[index].make_mut()[at].1,
                        value,
                    ));
                }
                (index, Err(at)) => (index, at),
            },
        };
        self.len += 1;
        if self.chunks.is_empty() || at == CHUNK_ITEMS && index + 1 == self.chunks.len() {
            let mut chunk = HeapVec::with_capacity(if at == 0 { 1 } else { CHUNK_ITEMS });
            chunk.push((key, value));
            self.chunks.push_back(Shared::new(chunk));
            return None;
        }
        let chunk = self.chunks[index].make_mut();
        chunk.insert(at, (key, value));
        if chunk.len() > CHUNK_ITEMS {
            let upper = chunk[CHUNK_ITEMS / 2..].iter().cloned().collect();
            chunk.truncate(CHUNK_ITEMS / 2);
            chunk.shrink_to_fit();
            self.chunks.insert(index + 1, Shared::new(upper));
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
        let is_only = self.chunks.len() == 1;
        let chunk = self.chunks[index].make_mut();
        let (_, value) = chunk.remove(at);
        self.len -= 1;
        if chunk.is_empty() && !is_only {
            remove_at(&mut self.chunks, index);
        } else if index > 0 {
            // The first chunk is not worth shrinking, since it is usually about to be removed.
            chunk.shrink_if_sparse();
        }
        Some(value)
    }

    #[inline]
    pub fn last(&self) -> Option<&(K, V)> {
        self.chunks.last()?.last()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> + Clone {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    /// The items from `key` on.
    #[inline]
    pub fn iter_from<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a (K, V)> + use<'a, K, V> {
        let (index, Ok(at) | Err(at)) = self.locate(key);
        let mut chunks = self.chunks[index..].iter();
        let first = chunks.next().map_or(&[][..], |chunk| &chunk[at..]);
        first.iter().chain(chunks.flat_map(|chunk| chunk.iter()))
    }
}
