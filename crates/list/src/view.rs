use std::fmt;
use std::ops::Range;

use shardis_listpack::SequenceRef;

use crate::chunks::Chunks;
use crate::{Encoding, Iter, Limits};

/// A borrowed list, with all the methods for reading one.
#[derive(Clone, Copy)]
pub struct ListRef<'a>(pub(crate) Form<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Form<'a> {
    Packed(SequenceRef<'a>),
    Chunked(&'a Chunks),
}

impl<'a> ListRef<'a> {
    /// Views bytes from [`List::as_packed`](crate::List::as_packed). Other bytes may make readers
    /// panic.
    #[inline]
    pub fn from_packed(bytes: &'a [u8]) -> Self {
        Self(Form::Packed(SequenceRef::from_bytes(bytes)))
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed(packed) => packed.len(),
            Form::Chunked(chunks) => chunks.len(),
        }
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The total length of the elements.
    #[inline]
    pub fn element_bytes(self) -> usize {
        match self.0 {
            Form::Packed(packed) => packed.string_bytes(),
            Form::Chunked(chunks) => chunks.string_bytes(),
        }
    }

    /// The element at `index`, counting from the left.
    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        match self.0 {
            Form::Packed(packed) => packed.get(index).map(|[element]| element),
            Form::Chunked(chunks) => (index < chunks.len()).then(|| chunks.get(index)),
        }
    }

    /// All elements, from left to right.
    #[inline]
    pub fn iter(self) -> Iter<'a> {
        self.range(0..usize::MAX)
    }

    /// The elements whose indexes are in `range`, which may pass the end.
    #[inline]
    pub fn range(self, range: Range<usize>) -> Iter<'a> {
        let range = self.clamp(range);
        match self.0 {
            Form::Packed(packed) if range.len() == packed.len() => Iter::over(packed.iter()),
            Form::Packed(packed) => Iter::over(packed.range(range)),
            Form::Chunked(chunks) => chunks.range(range),
        }
    }

    /// The encoding that Redis would report for a list of this size.
    pub fn encoding(self, limits: Limits) -> Encoding {
        limits.encoding_of(self.len(), self.element_bytes())
    }

    #[inline]
    pub(crate) fn clamp(self, range: Range<usize>) -> Range<usize> {
        let end = range.end.min(self.len());
        range.start.min(end)..end
    }
}

impl Default for ListRef<'_> {
    #[inline]
    fn default() -> Self {
        Self::from_packed(&[])
    }
}

impl<'a> IntoIterator for ListRef<'a> {
    type Item = &'a [u8];
    type IntoIter = Iter<'a>;

    #[inline]
    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl fmt::Debug for ListRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().fmt(f)
    }
}
