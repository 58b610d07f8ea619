//! Reading a listpack in place.

use std::fmt;
use std::ops::Range;

use shardis_bytes::same_bytes;

use crate::layout::{self, Layout, read_length};
use crate::rows::Rows;
use crate::vector::{self, BLOCK};

/// A borrowed listpack whose rows have `N` strings. If `KEYED`, the first string of a row is its key.
#[derive(Clone, Copy, Default)]
pub struct ListpackRef<'a, const N: usize, const KEYED: bool> {
    bytes: &'a [u8],
}

/// Where a row is. Any edit of the listpack, except to this row's strings, makes it stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub(crate) index: usize,
    pub(crate) offset: usize,
}

impl Position {
    /// The number of rows before this one.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.index
    }
}

impl<'a, const N: usize, const KEYED: bool> ListpackRef<'a, N, KEYED> {
    /// Views bytes that came from a listpack of the same type. Other bytes may make readers panic.
    #[inline(always)]
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    /// The packed bytes, which are empty when there are no rows.
    #[inline(always)]
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The number of rows.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.layout().rows
    }

    /// Whether there are no rows.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// The total length of all strings.
    #[inline(always)]
    pub fn string_bytes(self) -> usize {
        self.layout().tags
    }

    /// The row at `index`.
    #[inline(always)]
    pub fn get(self, index: usize) -> Option<[&'a [u8]; N]> {
        self.position(index).map(|position| self.row(position))
    }

    /// The position of the row at `index`.
    #[inline(always)]
    pub fn position(self, index: usize) -> Option<Position> {
        (index < self.len()).then(|| Position { index, offset: self.offset(index) })
    }

    /// The row at `position`.
    #[inline(always)]
    pub fn row(self, position: Position) -> [&'a [u8]; N] {
        self.row_in(self.layout(), position)
    }

    #[inline(always)]
    fn row_in(self, layout: Layout, position: Position) -> [&'a [u8]; N] {
        let mut rest = &self.bytes[position.offset..];
        // Not `array::from_fn`, which the compiler may leave as a call.
        let mut row = [&[][..]; N];
        for (column, string) in row.iter_mut().enumerate() {
            let at = layout.length_at(position.index * N + column);
            (*string, rest) = rest.split_at(read_length(self.bytes, at, layout.wide));
        }
        row
    }

    /// All rows, from either end.
    #[inline(always)]
    pub fn iter(self) -> Rows<'a, N> {
        let layout = self.layout();
        let lengths = &self.bytes[layout.lengths..layout.length_at(layout.rows * N)];
        Rows::new(&self.bytes[..layout.tags], lengths, layout.wide)
    }

    /// The rows in `range`, from either end.
    ///
    /// # Panics
    /// If the range is reversed or passes the end.
    #[inline(always)]
    pub fn range(self, range: Range<usize>) -> Rows<'a, N> {
        let layout = self.layout();
        let lengths = layout.length_at(range.start * N)..layout.length_at(range.end * N);
        Rows::new(&self.bytes[self.span(range)], &self.bytes[lengths], layout.wide)
    }

    #[inline(always)]
    pub(crate) fn layout(self) -> Layout {
        Layout::of::<N, KEYED>(self.bytes)
    }

    /// Where the strings of the rows in `range` are.
    #[inline(always)]
    pub(crate) fn span(self, range: Range<usize>) -> Range<usize> {
        assert!(range.start <= range.end && range.end <= self.len(), "rows out of range");
        let start = self.offset(range.start);
        start..start + self.bytes_in(range)
    }

    /// Where the strings of row `index` start; `index` may be the row count.
    #[inline(always)]
    pub(crate) fn offset(self, index: usize) -> usize {
        let layout = self.layout();
        if index * N >= BLOCK && index > layout.rows / 2 {
            layout.tags - self.bytes_in(index..layout.rows)
        } else {
            self.bytes_in(0..index)
        }
    }

    /// The total length of the strings in `rows`.
    #[inline(always)]
    pub(crate) fn bytes_in(self, rows: Range<usize>) -> usize {
        self.bytes_of(self.layout(), rows)
    }

    #[inline(always)]
    fn bytes_of(self, layout: Layout, rows: Range<usize>) -> usize {
        let lengths = layout.length_at(rows.start * N)..layout.length_at(rows.end * N);
        if layout.wide { wide_sum(&self.bytes[lengths]) } else { vector::sum(self.bytes, lengths) }
    }
}

#[cold]
fn wide_sum(lengths: &[u8]) -> usize {
    lengths.as_chunks().0.iter().map(|length| u32::from_le_bytes(*length) as usize).sum()
}

impl<'a, const N: usize> ListpackRef<'a, N, true> {
    /// The first row whose key is `key`.
    #[inline(always)]
    pub fn find(self, key: &[u8]) -> Option<(Position, [&'a [u8]; N])> {
        // The most common case, with one-byte lengths that fit in one block, gets its own inlined
        // copy of the search. That copy needs no loop over blocks.
        let layout = self.layout();
        if !layout.wide && layout.rows * N < BLOCK && layout.tags >= BLOCK {
            self.search(Layout { wide: false, ..layout }, key)
        } else {
            let position = self.search_longer(key)?;
            Some((position, self.row(position)))
        }
    }

    /// Searches up to two blocks of rows without any loop whose iteration count depends on the key,
    /// since such a loop would be mispredicted. Other listpacks go to `search_any`.
    #[inline(never)]
    fn search_longer(self, key: &[u8]) -> Option<Position> {
        let layout = self.layout();
        let window = 2 * N * BLOCK;
        if N > 2
            || layout.wide
            || !(1..=2 * BLOCK).contains(&layout.rows)
            || layout.lengths < window
        {
            return self.search_any(key);
        }
        let layout = Layout { wide: false, ..layout };
        let tags = self.bytes[..layout.lengths].last_chunk()?;
        let mut candidates =
            vector::matches_last(tags, layout.rows, layout::tag(layout::hash(key)));
        while candidates != 0 {
            let index = candidates.trailing_zeros() as usize;
            let end = layout.length_at(index * N);
            let offset = vector::sum_last(&self.bytes[end - window..][..window], index * N);
            if same_bytes(&self.bytes[offset..][..self.bytes[end].into()], key) {
                return Some(Position { index, offset });
            }
            candidates &= candidates - 1;
        }
        None
    }

    #[inline(never)]
    fn search_any(self, key: &[u8]) -> Option<Position> {
        self.search(self.layout(), key).map(|(position, _)| position)
    }

    #[inline(always)]
    fn search(self, layout: Layout, key: &[u8]) -> Option<(Position, [&'a [u8]; N])> {
        let tag = layout::tag(layout::hash(key));
        let mut first = 0;
        while first < layout.rows {
            let count = BLOCK.min(layout.rows - first);
            let mut candidates = vector::matches(self.bytes, layout.tags + first, count, tag);
            while candidates != 0 {
                let index = first + candidates.trailing_zeros() as usize;
                let position = Position { index, offset: self.bytes_of(layout, 0..index) };
                let row = self.row_in(layout, position);
                if same_bytes(row[0], key) {
                    return Some((position, row));
                }
                candidates &= candidates - 1;
            }
            first += BLOCK;
        }
        None
    }
}

impl<'a, const N: usize, const KEYED: bool> IntoIterator for ListpackRef<'a, N, KEYED> {
    type Item = [&'a [u8]; N];
    type IntoIter = Rows<'a, N>;

    #[inline(always)]
    fn into_iter(self) -> Rows<'a, N> {
        self.iter()
    }
}

impl<const N: usize, const KEYED: bool> fmt::Debug for ListpackRef<'_, N, KEYED> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |row: [&[u8]; N]| row.map(|string| string.escape_ascii().to_string());
        f.debug_list().entries(self.iter().map(escaped)).finish()
    }
}
