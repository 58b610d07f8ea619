//! Walking rows from either end.

use std::iter::FusedIterator;

use crate::layout::{read_length, width};

/// An iterator over rows of `N` strings.
#[derive(Clone, Debug, Default)]
pub struct Rows<'a, const N: usize> {
    strings: &'a [u8],
    lengths: &'a [u8],
    wide: bool,
}

impl<'a, const N: usize> Rows<'a, N> {
    /// Walks strings that lie end to end, given their lengths: a byte each, or `u32` LE if `wide`.
    /// Lengths that do not add up may make it panic.
    #[inline]
    pub fn new(strings: &'a [u8], lengths: &'a [u8], wide: bool) -> Self {
        Self { strings, lengths, wide }
    }
}

impl<'a, const N: usize> Iterator for Rows<'a, N> {
    type Item = [&'a [u8]; N];

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let lengths;
        (lengths, self.lengths) = self.lengths.split_at_checked(N * width(self.wide))?;
        let mut row = [&[][..]; N];
        for (column, string) in row.iter_mut().enumerate() {
            let length = read_length(lengths, column * width(self.wide), self.wide);
            (*string, self.strings) = self.strings.split_at(length);
        }
        Some(row)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let rows = self.lengths.len() / width(self.wide) / N;
        (rows, Some(rows))
    }
}

impl<const N: usize> DoubleEndedIterator for Rows<'_, N> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let start = self.lengths.len().checked_sub(N * width(self.wide))?;
        let mut row = [&[][..]; N];
        for column in (0..N).rev() {
            let length = read_length(self.lengths, start + column * width(self.wide), self.wide);
            (self.strings, row[column]) = self.strings.split_at(self.strings.len() - length);
        }
        self.lengths = &self.lengths[..start];
        Some(row)
    }
}

impl<const N: usize> ExactSizeIterator for Rows<'_, N> {}
impl<const N: usize> FusedIterator for Rows<'_, N> {}
