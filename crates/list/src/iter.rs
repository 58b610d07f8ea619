use std::iter::FusedIterator;
use std::{fmt, slice};

use shardis_listpack::Rows;

use crate::chunk::Chunk;

/// Borrowed elements of a list, from either end.
#[derive(Clone, Default)]
pub struct Iter<'a> {
    front: Rows<'a, 1>,
    between: slice::Iter<'a, Chunk>,
    /// How many elements the chunks in `between` hold.
    between_len: usize,
    back: Rows<'a, 1>,
}

impl<'a> Iter<'a> {
    #[inline]
    pub(crate) fn over(front: Rows<'a, 1>) -> Self {
        Self { front, ..Self::default() }
    }

    #[inline]
    pub(crate) fn across(
        front: Rows<'a, 1>,
        between: slice::Iter<'a, Chunk>,
        back: Rows<'a, 1>,
        len: usize,
    ) -> Self {
        Self { between_len: len - front.len() - back.len(), front, between, back }
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            if let Some([element]) = self.front.next() {
                return Some(element);
            }
            let Some(chunk) = self.between.next() else {
                return self.back.next().map(|[element]| element);
            };
            self.between_len -= chunk.len();
            self.front = chunk.rows();
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.front.len() + self.between_len + self.back.len();
        (len, Some(len))
    }

    #[inline]
    fn fold<T, F: FnMut(T, &'a [u8]) -> T>(self, start: T, mut step: F) -> T {
        let mut step = |so_far, [element]: [&'a [u8]; 1]| step(so_far, element);
        let so_far = self.front.fold(start, &mut step);
        let so_far = self.between.flat_map(Chunk::rows).fold(so_far, &mut step);
        self.back.fold(so_far, step)
    }
}

impl DoubleEndedIterator for Iter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        loop {
            if let Some([element]) = self.back.next_back() {
                return Some(element);
            }
            let Some(chunk) = self.between.next_back() else {
                return self.front.next_back().map(|[element]| element);
            };
            self.between_len -= chunk.len();
            self.back = chunk.rows();
        }
    }
}

impl ExactSizeIterator for Iter<'_> {}
impl FusedIterator for Iter<'_> {}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone().map(|bytes| bytes.escape_ascii().to_string())).finish()
    }
}
