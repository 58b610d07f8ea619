//! Owning and editing a listpack.

use std::ops::Range;
use std::{array, fmt, iter};

use shardis_bytes::copy_bytes;
use shardis_heap::{Defragment, HeapVec};

use crate::layout::{
    self, MAX_ROWS, MAX_STRING_BYTES, NARROW_MAX, TRAILER_BYTES, read_length, width, write_length,
};
use crate::view::{ListpackRef, Position};

/// A buffer up to this size is never shrunk, so an owner can reuse one for many small listpacks.
const KEPT_CAPACITY: usize = 2048;
/// How much a small buffer grows at a time. Most listpacks are small, so their unused capacity
/// costs more than their reallocations do.
const SMALL_STEP: usize = 64;

/// A listpack whose rows have `N` strings. If `KEYED`, the first string of a row is its key.
///
/// The buffer grows by 64 bytes at a time up to 2 KiB. Past that it grows by an eighth, and shrinks
/// when under half of it is in use.
#[derive(Clone, Default)]
pub struct Listpack<const N: usize, const KEYED: bool> {
    bytes: HeapVec<u8>,
}

impl<const N: usize, const KEYED: bool> Listpack<N, KEYED> {
    const TAG_BYTES: usize = KEYED as usize;

    /// An empty listpack, which allocates nothing.
    #[inline]
    pub fn new() -> Self {
        Self { bytes: HeapVec::new() }
    }

    /// Takes over bytes that came from a listpack of the same type, or an empty vector of any
    /// capacity. Other bytes may make later calls panic.
    #[inline]
    pub fn from_bytes(bytes: HeapVec<u8>) -> Self {
        Self { bytes }
    }

    /// Gives the buffer back.
    #[inline]
    pub fn into_bytes(self) -> HeapVec<u8> {
        self.bytes
    }

    /// The packed bytes, which are empty when there are no rows.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A borrowed view, which has all the methods for reading.
    #[inline]
    pub fn view(&self) -> ListpackRef<'_, N, KEYED> {
        ListpackRef::from_bytes(&self.bytes)
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether there are no rows.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The heap memory that the buffer takes.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes.heap_bytes()
    }

    /// Adds a row at the back. It panics as [`insert_all`](Self::insert_all) does.
    pub fn push(&mut self, row: [&[u8]; N]) {
        self.insert_all(self.len(), iter::once(row));
    }

    /// Adds a row before `index`. It panics as [`insert_all`](Self::insert_all) does.
    pub fn insert(&mut self, index: usize, row: [&[u8]; N]) {
        self.insert_all(index, iter::once(row));
    }

    /// Adds rows before `index`, moving the later rows only once. Keys are not checked for
    /// duplicates.
    ///
    /// # Panics
    /// If `index` passes the end, or on exceeding [`MAX_ROWS`] or [`MAX_STRING_BYTES`].
    #[inline(always)]
    pub fn insert_all<'r>(
        &mut self,
        index: usize,
        rows: impl Iterator<Item = [&'r [u8]; N]> + Clone,
    ) {
        let (mut added, mut string_bytes, mut longest) = (0, 0, 0);
        for row in rows.clone() {
            added += 1;
            for string in row {
                string_bytes += string.len();
                longest = longest.max(string.len());
            }
        }
        let mut old = self.view().layout();
        assert!(index <= old.rows, "row index out of range");
        assert!(old.rows + added <= MAX_ROWS, "too many rows for a listpack");
        if added == 0 {
            return;
        }
        if longest > NARROW_MAX {
            self.allow_length(longest);
            old = self.view().layout();
        }
        let mut string_at = match index {
            _ if index == old.rows => old.tags,
            0 => 0,
            _ => self.view().offset(index),
        };
        let old_tag = old.tags + index * Self::TAG_BYTES;
        let old_length = old.length_at(index * N);
        let old_end = old.length_at(old.rows * N);

        // Open a gap in each of the three parts, starting from the back.
        let after_tags = string_bytes + added * Self::TAG_BYTES;
        let after_lengths = after_tags + added * N * width(old.wide);
        self.grow_to(old_end + after_lengths + TRAILER_BYTES);
        let bytes = &mut self.bytes[..];
        shift(bytes, old_length..old_end, old_length + after_lengths);
        if KEYED {
            shift(bytes, old_tag..old_length, old_tag + after_tags);
            shift(bytes, string_at..old_tag, string_at + string_bytes);
        } else {
            shift(bytes, string_at..old_length, string_at + string_bytes);
        }

        let mut length_at = old_length + after_tags;
        for (tag_at, row) in (old_tag + string_bytes..).zip(rows) {
            if KEYED {
                bytes[tag_at] = layout::tag(layout::hash(row[0]));
            }
            for string in row {
                copy_bytes(&mut bytes[string_at..][..string.len()], string);
                write_length(bytes, length_at, old.wide, string.len());
                string_at += string.len();
                length_at += width(old.wide);
            }
        }
        bytes[old_end + after_lengths..]
            .copy_from_slice(&layout::trailer(old.rows + added, old.wide));
    }

    /// Replaces one string of the row at `position`. If the length is the same, nothing moves.
    ///
    /// # Panics
    /// If `column` is not below `N`, or on exceeding [`MAX_STRING_BYTES`].
    #[inline]
    pub fn replace(&mut self, position: Position, column: usize, string: &[u8]) {
        let row = self.view().row(position);
        let start = position.offset + row[..column].iter().map(|s| s.len()).sum::<usize>();
        let old = start..start + row[column].len();
        if old.len() != string.len() {
            self.resize_string(position.index * N + column, old, string.len());
        }
        copy_bytes(&mut self.bytes[start..][..string.len()], string);
        if KEYED && column == 0 {
            let tag_at = self.view().layout().tags + position.index;
            self.bytes[tag_at] = layout::tag(layout::hash(string));
        }
    }

    /// Removes the row at `index`.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn remove(&mut self, index: usize) {
        self.remove_range(index..index + 1);
    }

    /// Removes the rows in `range`.
    ///
    /// # Panics
    /// If the range is reversed or passes the end.
    #[inline]
    pub fn remove_range(&mut self, range: Range<usize>) {
        let old = self.view().layout();
        let strings = self.view().span(range.clone());
        let lengths = old.length_at(range.start * N)..old.length_at(range.end * N);
        let mut end = strings.start;
        if KEYED {
            end = shift(&mut self.bytes, strings.end..old.tags + range.start, end);
            end = shift(&mut self.bytes, old.tags + range.end..lengths.start, end);
        } else {
            end = shift(&mut self.bytes, strings.end..lengths.start, end);
        }
        end = shift(&mut self.bytes, lengths.end..old.length_at(old.rows * N), end);
        self.finish(end, old.rows - range.len(), old.wide);
        self.release_slack();
    }

    /// Keeps the rows for which `keep` returns true. It is called on each row from front to back.
    pub fn retain(&mut self, mut keep: impl FnMut([&[u8]; N]) -> bool) {
        let old = self.view().layout();
        let (mut offset, mut end, mut kept) = (0, 0, 0);
        for index in 0..old.rows {
            let start = offset;
            let row = array::from_fn(|column| {
                let length = read_length(&self.bytes, old.length_at(index * N + column), old.wide);
                offset += length;
                &self.bytes[offset - length..offset]
            });
            if keep(row) {
                end = shift(&mut self.bytes, start..offset, end);
                if KEYED {
                    self.bytes[old.tags + kept] = self.bytes[old.tags + index];
                }
                let lengths = old.length_at(index * N)..old.length_at((index + 1) * N);
                shift(&mut self.bytes, lengths, old.length_at(kept * N));
                kept += 1;
            }
        }
        end = shift(&mut self.bytes, old.tags..old.tags + kept * Self::TAG_BYTES, end);
        end = shift(&mut self.bytes, old.lengths..old.length_at(kept * N), end);
        self.finish(end, kept, old.wide);
        self.release_slack();
    }

    /// Resizes string number `string`, which now occupies the bytes `old`, to `length` bytes.
    fn resize_string(&mut self, string: usize, old: Range<usize>, length: usize) {
        self.allow_length(length);
        let layout = self.view().layout();
        let old_total = self.bytes.len();
        write_length(&mut self.bytes, layout.length_at(string), layout.wide, length);
        if length > old.len() {
            self.grow_to(old_total + length - old.len());
        }
        let total = shift(&mut self.bytes, old.end..old_total, old.start + length);
        self.bytes.truncate(total);
        if length < old.len() {
            self.release_slack();
        }
    }

    #[inline(always)]
    fn allow_length(&mut self, length: usize) {
        if length > NARROW_MAX {
            assert!(length <= MAX_STRING_BYTES, "string too long for a listpack");
            self.widen();
        }
    }

    #[cold]
    fn widen(&mut self) {
        let old = self.view().layout();
        if old.wide {
            return;
        }
        let wide = layout::Layout { wide: true, ..old };
        let end = wide.length_at(old.rows * N);
        self.grow_to(end + TRAILER_BYTES);
        for string in (0..old.rows * N).rev() {
            let length = read_length(&self.bytes, old.length_at(string), false);
            write_length(&mut self.bytes, wide.length_at(string), true, length);
        }
        self.bytes[end..].copy_from_slice(&layout::trailer(old.rows, true));
    }

    #[inline(always)]
    fn grow_to(&mut self, total: usize) {
        if total > self.bytes.capacity() {
            let capacity = if total <= KEPT_CAPACITY {
                total.next_multiple_of(SMALL_STEP)
            } else {
                total.max(self.bytes.len() + self.bytes.len() / 8)
            };
            let added = capacity - self.bytes.len();
            self.bytes.reserve_exact(added);
        }
        self.bytes.resize(total, 0);
    }

    /// Ends the listpack with a trailer at `end`.
    #[inline(always)]
    fn finish(&mut self, end: usize, rows: usize, wide: bool) {
        self.bytes.truncate(end);
        if rows > 0 {
            self.bytes.extend_from_slice(&layout::trailer(rows, wide));
        }
    }

    #[inline(always)]
    fn release_slack(&mut self) {
        if self.bytes.capacity() > KEPT_CAPACITY.max(self.bytes.len() * 2) {
            let len = self.bytes.len();
            self.bytes.shrink_to(len + len / 8);
        }
    }
}

/// Moves the bytes in `source` to offset `to`, and returns the offset of their new end.
#[inline(always)]
fn shift(bytes: &mut [u8], source: Range<usize>, to: usize) -> usize {
    let end = to + source.len();
    if !source.is_empty() && source.start != to {
        bytes.copy_within(source, to);
    }
    end
}

impl<const N: usize> Listpack<N, true> {
    /// Packs these rows, or returns `None` if two have the same key. It panics as
    /// [`insert_all`](Self::insert_all) does.
    pub fn of_distinct<'r>(rows: impl Iterator<Item = [&'r [u8]; N]> + Clone) -> Option<Self> {
        let mut packed = Self::new();
        packed.insert_all(0, rows.clone());
        let (view, layout) = (packed.view(), packed.view().layout());
        // A row can be a duplicate only if an earlier row has the same tag.
        let mut seen = [false; 256];
        let tags = packed.bytes[layout.tags..][..layout.rows].iter();
        let is_first = |(index, (&tag, row)): (usize, (&u8, [&[u8]; N]))| {
            !std::mem::replace(&mut seen[usize::from(tag)], true)
                || view.find(row[0]).is_some_and(|(first, _)| first.index() == index)
        };
        tags.zip(rows).enumerate().all(is_first).then_some(packed)
    }
}

impl<const N: usize, const KEYED: bool> fmt::Debug for Listpack<N, KEYED> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl<const N: usize, const KEYED: bool> Defragment for Listpack<N, KEYED> {
    fn defragment(&mut self) -> bool {
        self.bytes.defragment()
    }
}
