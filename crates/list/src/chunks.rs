//! A long list: a deque of chunks, none of them empty.
//!
//! Elements have consecutive sequence numbers, which may start anywhere, and each chunk stores the
//! number of its first element. So a push or pop touches only one chunk, and finding an index is a
//! binary search.

use std::ops::Range;

use shardis_heap::{Defragment, Deque, block_bytes};

use crate::chunk::{Chunk, MAX_ELEMENTS, MAX_STRING_BYTES};
use crate::{End, Iter};

#[derive(Clone, Default)]
pub(crate) struct Chunks {
    deque: Deque<Chunk>,
    len: usize,
    string_bytes: usize,
    chunk_heap_bytes: usize,
}

impl Chunks {
    pub fn holding(elements: &[&[u8]]) -> Self {
        let mut chunks = Self::default();
        split_into_chunks(elements, &mut |chunk| chunks.attach(End::Right, chunk));
        chunks
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn string_bytes(&self) -> usize {
        self.string_bytes
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        block_bytes(size_of::<Self>()) + self.deque.heap_bytes() + self.chunk_heap_bytes
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let (chunk, within) = self.locate(index);
        self.deque[chunk].get(within)
    }

    #[inline]
    pub fn range(&self, range: Range<usize>) -> Iter<'_> {
        if range.is_empty() {
            return Iter::default();
        }
        let (first, start) = self.locate(range.start);
        let front = &self.deque[first];
        if start + range.len() <= front.len() {
            return Iter::over(front.rows_in(start..start + range.len()));
        }
        let (last, end) = self.locate(range.end - 1);
        let front = front.rows_in(start..front.len());
        let back = self.deque[last].rows_in(0..end + 1);
        Iter::across(front, self.deque[first + 1..last].iter(), back, range.len())
    }

    #[inline]
    pub fn push(&mut self, end: End, element: &[u8]) {
        match self.outermost(end) {
            Some(chunk) if chunk.has_room(end, element) => {
                chunk.push(end, element);
                self.len += 1;
                self.string_bytes += element.len();
            }
            _ => self.push_in_new_chunk(end, element),
        }
    }

    #[inline(always)]
    pub fn pop<T>(&mut self, end: End, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let chunk = match end {
            End::Left => self.deque.first_mut(),
            End::Right => self.deque.last_mut(),
        }?;
        if chunk.len() == 1 {
            return self.detach(end).map(|chunk| read(chunk.get(0)));
        }
        let element = chunk.pop(end);
        self.len -= 1;
        self.string_bytes -= element.len();
        Some(read(element))
    }

    /// Removes `count` elements from `end`, whole chunks at a time where it can.
    pub fn discard(&mut self, end: End, count: usize) {
        let kept = self.len - count;
        while self.len > kept {
            let excess = self.len - kept;
            if self.outermost(end).is_some_and(|chunk| chunk.len() <= excess) {
                self.detach(end);
            } else {
                self.pop(end, |_| ());
            }
        }
    }

    pub fn set(&mut self, index: usize, element: &[u8]) {
        let (chunk, within) = self.locate(index);
        if !self.deque[chunk].overwrite(within, element) {
            self.splice(chunk, within..within + 1, element);
        }
    }

    /// Adds `element` before the one at `index`.
    pub fn insert(&mut self, index: usize, element: &[u8]) {
        let (chunk, within) = self.locate(index);
        self.splice(chunk, within..within, element);
    }

    /// Removes up to `limit` elements equal to `unwanted`, those nearest to `end` first.
    pub fn remove_equal(&mut self, unwanted: &[u8], end: End, limit: usize) -> usize {
        let mut removed = 0;
        let mut searched = Vec::<Chunk>::new();
        while removed < limit
            && let Some(mut chunk) = self.detach(end)
        {
            let found = chunk.elements().filter(|&element| element == unwanted).count();
            if found > 0 {
                let count = found.min(limit - removed);
                let mut elements: Vec<_> = chunk.elements().collect();
                elements.retain(keep_filter(unwanted, end, found, count));
                removed += count;
                if elements.is_empty() {
                    continue;
                }
                chunk = Chunk::holding(elements.into_iter());
            }
            // Without merging, removals could leave a chunk for each element.
            if let Some(outer) = searched.pop_if(|outer| would_be_half_full(outer, &chunk)) {
                let (left, right) = if end == End::Left { (outer, chunk) } else { (chunk, outer) };
                chunk = Chunk::holding(left.elements().chain(right.elements()));
            }
            searched.push(chunk);
        }
        for chunk in searched.into_iter().rev() {
            self.attach(end, chunk);
        }
        removed
    }

    /// The chunk that holds the element at `index`, and its index there.
    #[inline]
    fn locate(&self, index: usize) -> (usize, usize) {
        let front = &self.deque[0];
        if index < front.len() {
            return (0, index);
        }
        let start_of = |chunk: &Chunk| chunk.first.wrapping_sub(front.first);
        // Chunks between the ends are usually full, which makes the first guess right.
        let guess = 1 + (index - front.len()) / MAX_ELEMENTS;
        let chunk = if index.wrapping_sub(start_of(&self.deque[guess])) < self.deque[guess].len() {
            guess
        } else {
            self.deque.partition_point(|chunk| start_of(chunk) <= index) - 1
        };
        (chunk, index - start_of(&self.deque[chunk]))
    }

    #[inline]
    fn outermost(&mut self, end: End) -> Option<&mut Chunk> {
        match end {
            End::Left => self.deque.first_mut(),
            End::Right => self.deque.last_mut(),
        }
    }

    /// Pushes `element` in a new chunk. The chunk is sized for elements of the neighbouring chunk's
    /// average length. It has spare slots for at most half the list's length, so that a short list
    /// wastes little memory.
    #[cold]
    fn push_in_new_chunk(&mut self, end: End, element: &[u8]) {
        let mut typical_bytes = element.len();
        if let Some(mut full) = self.detach(end) {
            typical_bytes = (full.string_bytes() + element.len()).div_ceil(full.len() + 1);
            // Shrink the old chunk to fit, unless it is the only one. An only chunk becomes the
            // list's other end, where pushes may still use its spare capacity.
            if full.is_loose() && self.len > 0 {
                full = Chunk::holding(full.elements());
            }
            self.attach(end, full);
        }
        self.attach(end, Chunk::starting_with(element, end, self.len / 2, typical_bytes));
    }

    /// Rebuilds chunk `at` with `element` in place of the elements in `range`.
    fn splice(&mut self, at: usize, range: Range<usize>, element: &[u8]) {
        let old = self.deque[at].clone();
        self.uncount(&old);
        let mut next = at;
        let mut number = old.first;
        let mut place = |mut chunk: Chunk| {
            chunk.first = number;
            number = number.wrapping_add(chunk.len());
            self.count(&chunk);
            if next == at {
                self.deque[at] = chunk;
            } else {
                self.deque.insert(next, chunk);
            }
            next += 1;
        };
        if let Some(chunk) = old.spliced(range.clone(), element) {
            place(chunk);
        } else {
            let mut elements: Vec<_> = old.elements().collect();
            elements.splice(range.clone(), [element]);
            split_into_chunks(&elements, &mut place);
        }
        if range.is_empty() {
            for chunk in self.deque[next..].iter_mut() {
                chunk.first = chunk.first.wrapping_add(1);
            }
        }
    }

    fn attach(&mut self, end: End, mut chunk: Chunk) {
        self.count(&chunk);
        let neighbour = self.outermost(end).map(|outer| (outer.first, outer.len()));
        let (first, len) = neighbour.unwrap_or_default();
        match end {
            End::Left => {
                chunk.first = first.wrapping_sub(chunk.len());
                self.deque.push_front(chunk);
            }
            End::Right => {
                chunk.first = first.wrapping_add(len);
                self.deque.push_back(chunk);
            }
        }
    }

    fn detach(&mut self, end: End) -> Option<Chunk> {
        let chunk = match end {
            End::Left => self.deque.pop_front(),
            End::Right => self.deque.pop_back(),
        }?;
        self.uncount(&chunk);
        Some(chunk)
    }

    fn count(&mut self, chunk: &Chunk) {
        self.len += chunk.len();
        self.string_bytes += chunk.string_bytes();
        self.chunk_heap_bytes += chunk.heap_bytes();
    }

    fn uncount(&mut self, chunk: &Chunk) {
        self.len -= chunk.len();
        self.string_bytes -= chunk.string_bytes();
        self.chunk_heap_bytes -= chunk.heap_bytes();
    }
}

/// A predicate for `retain`, which must be called on the elements from left to right. Of the
/// `found` copies of `unwanted`, it rejects the `count` that are nearest to `end`.
pub(crate) fn keep_filter(
    unwanted: &[u8],
    end: End,
    found: usize,
    count: usize,
) -> impl FnMut(&&[u8]) -> bool {
    let rejected = if end == End::Left { 0..count } else { found - count..found };
    let mut seen = 0;
    move |&element| {
        let is_copy = element == unwanted;
        seen += usize::from(is_copy);
        !(is_copy && rejected.contains(&(seen - 1)))
    }
}

fn would_be_half_full(one: &Chunk, other: &Chunk) -> bool {
    one.len() + other.len() <= MAX_ELEMENTS / 2
        && one.string_bytes() + other.string_bytes() <= MAX_STRING_BYTES / 2
}

/// Halves `elements` until each part fits a chunk.
fn split_into_chunks(elements: &[&[u8]], emit: &mut impl FnMut(Chunk)) {
    let string_bytes: usize = elements.iter().map(|element| element.len()).sum();
    if elements.len() > MAX_ELEMENTS || (elements.len() > 1 && string_bytes > MAX_STRING_BYTES) {
        let (left, right) = elements.split_at(elements.len() / 2);
        split_into_chunks(left, emit);
        split_into_chunks(right, emit);
    } else if !elements.is_empty() {
        emit(Chunk::holding(elements.iter().copied()));
    }
}

impl Defragment for Chunks {
    fn defragment(&mut self) -> bool {
        self.deque.defragment()
    }
}
