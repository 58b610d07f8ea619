//! Up to 256 neighbouring elements in one allocation.
//!
//! ```text
//! | length slots     | strings               |
//! | .. .. 01 02 ..   | ...... "a" "xy" ..... |  = [a, xy], with room at both ends
//! ```
//! Each element has one slot, which holds its length. Both parts are in list order and fill
//! outwards, so a push moves nothing. The ranges in use are recorded outside the allocation, so a
//! pop does not write to it and a clone can keep sharing it. Lengths are one byte each, or `u32` LE
//! in a *wide* chunk.

use std::ops::Range;

use shardis_heap::{Defragment, SharedBytes};
use shardis_listpack::{Rows, read_length, width, write_length};

use crate::End;

/// The most elements in a chunk. The sum of this many one-byte lengths fits a `u16`, which lets the
/// compiler add eight at a time.
pub(crate) const MAX_ELEMENTS: usize = 256;
/// Only a chunk of one element has more string bytes than this.
pub(crate) const MAX_STRING_BYTES: usize = 8192;

#[derive(Clone)]
pub(crate) struct Chunk {
    bytes: SharedBytes,
    strings: Range<usize>,
    used_slots: Range<u16>,
    slots: u16,
    wide: bool,
    /// The sequence number of this chunk's first element within the list. Sequence numbers wrap,
    /// and only their differences are meaningful.
    pub first: usize,
}

#[inline]
pub(crate) fn is_long(element: &[u8]) -> bool {
    element.len() > usize::from(u8::MAX)
}

impl Chunk {
    /// A chunk that holds `element`, with spare capacity towards `end` for up to `more` elements of
    /// `typical_bytes` each.
    pub fn starting_with(element: &[u8], end: End, more: usize, typical_bytes: usize) -> Self {
        let that_fit = MAX_STRING_BYTES.saturating_sub(element.len()) / typical_bytes.max(1);
        let more = more.min(that_fit).min(MAX_ELEMENTS - 1);
        let string_bytes = element.len() + more * typical_bytes;
        let mut chunk = Self::empty(end, 1 + more, string_bytes, is_long(element));
        chunk.push(end, element);
        chunk
    }

    /// A chunk of exactly these elements, with no room to spare.
    pub fn holding<'e>(elements: impl Iterator<Item = &'e [u8]> + Clone) -> Self {
        let (mut slots, mut string_bytes, mut wide) = (0, 0, false);
        for element in elements.clone() {
            slots += 1;
            string_bytes += element.len();
            wide |= is_long(element);
        }
        let mut chunk = Self::empty(End::Right, slots, string_bytes, wide);
        elements.for_each(|element| chunk.push(End::Right, element));
        chunk
    }

    /// A copy of this chunk with `element` in place of the elements in `range`. Returns `None` if
    /// the result would be too big for one chunk, or if this chunk or `element` needs wide lengths.
    pub fn spliced(&self, range: Range<usize>, element: &[u8]) -> Option<Self> {
        let before = self.strings.start..self.offset(range.start);
        let after = self.offset(range.end)..self.strings.end;
        let slots = self.len() - range.len() + 1;
        let string_bytes = before.len() + element.len() + after.len();
        if slots > MAX_ELEMENTS || string_bytes > MAX_STRING_BYTES || self.wide || is_long(element)
        {
            return None;
        }
        let parts = [
            self.lengths(self.used_slots.start..self.slot(range.start)),
            &[element.len() as u8],
            self.lengths(self.slot(range.end)..self.used_slots.end),
            &self.bytes[before],
            element,
            &self.bytes[after],
        ];
        let strings = slots..slots + string_bytes;
        let slots = slots as u16;
        Some(Self {
            bytes: SharedBytes::concat(&parts),
            strings,
            used_slots: 0..slots,
            slots,
            ..*self
        })
    }

    fn empty(grows_towards: End, slots: usize, string_bytes: usize, wide: bool) -> Self {
        assert!(slots <= MAX_ELEMENTS);
        assert!(u32::try_from(string_bytes).is_ok(), "a list element must be under 4 GiB");
        let length_bytes = slots * width(wide);
        let bytes = SharedBytes::zeroed(length_bytes + string_bytes);
        let slots = slots as u16;
        let (slot, at) = match grows_towards {
            End::Left => (slots, bytes.len()),
            End::Right => (0, length_bytes),
        };
        Self { bytes, strings: at..at, used_slots: slot..slot, slots, wide, first: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        usize::from(self.used_slots.end - self.used_slots.start)
    }

    #[inline]
    pub fn string_bytes(&self) -> usize {
        self.strings.end - self.strings.start
    }

    /// The size of the allocation, reference count included.
    pub fn heap_bytes(&self) -> usize {
        SharedBytes::heap_bytes_for(self.bytes.len())
    }

    /// Whether over a sixteenth of the allocation is unused.
    pub fn is_loose(&self) -> bool {
        let used = self.len() * width(self.wide) + self.string_bytes();
        self.bytes.len() - used > self.bytes.len() / 16
    }

    #[inline]
    pub fn has_room(&self, end: End, element: &[u8]) -> bool {
        let (has_slot, free_bytes) = match end {
            End::Left => (self.used_slots.start > 0, self.strings.start - self.at(self.slots)),
            End::Right => (self.used_slots.end < self.slots, self.bytes.len() - self.strings.end),
        };
        has_slot && element.len() <= free_bytes && (self.wide || !is_long(element))
    }

    /// Adds an element for which there is [room](Self::has_room).
    #[inline]
    pub fn push(&mut self, end: End, element: &[u8]) {
        let (slot, start) = match end {
            End::Left => {
                self.first = self.first.wrapping_sub(1);
                self.used_slots.start -= 1;
                self.strings.start -= element.len();
                (self.used_slots.start, self.strings.start)
            }
            End::Right => {
                self.used_slots.end += 1;
                self.strings.end += element.len();
                (self.used_slots.end - 1, self.strings.end - element.len())
            }
        };
        let (at, wide) = (self.at(slot), self.wide);
        let bytes = self.bytes.make_mut();
        write_length(bytes, at, wide, element.len());
        bytes[start..][..element.len()].copy_from_slice(element);
    }

    /// Removes the element at `end`. The chunk must not be empty. The element's bytes stay in place
    /// until the next push.
    #[inline]
    pub fn pop(&mut self, end: End) -> &[u8] {
        match end {
            End::Left => {
                let length = self.length(self.used_slots.start);
                self.first = self.first.wrapping_add(1);
                self.used_slots.start += 1;
                self.strings.start += length;
                &self.bytes[self.strings.start - length..self.strings.start]
            }
            End::Right => {
                self.used_slots.end -= 1;
                let length = self.length(self.used_slots.end);
                self.strings.end -= length;
                &self.bytes[self.strings.end..][..length]
            }
        }
    }

    /// Overwrites the element at `index` if it has the same length as `element`, and returns
    /// whether it did so.
    pub fn overwrite(&mut self, index: usize, element: &[u8]) -> bool {
        let fits = self.length(self.slot(index)) == element.len();
        if fits {
            let start = self.offset(index);
            self.bytes.make_mut()[start..][..element.len()].copy_from_slice(element);
        }
        fits
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offset(index)..][..self.length(self.slot(index))]
    }

    #[inline]
    pub fn rows(&self) -> Rows<'_, 1> {
        let lengths = self.lengths(self.used_slots.clone());
        Rows::new(&self.bytes[self.strings.clone()], lengths, self.wide)
    }

    #[inline]
    pub fn rows_in(&self, range: Range<usize>) -> Rows<'_, 1> {
        let strings = &self.bytes[self.offset(range.start)..self.offset(range.end)];
        Rows::new(strings, self.lengths(self.slot(range.start)..self.slot(range.end)), self.wide)
    }

    #[inline]
    pub fn elements(&self) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        self.rows().map(|[element]| element)
    }

    /// Where the string at `index` starts, adding lengths from the nearer end.
    #[inline]
    fn offset(&self, index: usize) -> usize {
        if index <= self.len() / 2 {
            self.strings.start + self.total_length(self.used_slots.start..self.slot(index))
        } else {
            self.strings.end - self.total_length(self.slot(index)..self.used_slots.end)
        }
    }

    #[inline]
    fn total_length(&self, slots: Range<u16>) -> usize {
        if self.wide {
            return slots.map(|slot| self.length(slot)).sum();
        }
        self.lengths(slots).iter().map(|&length| u16::from(length)).sum::<u16>().into()
    }

    #[inline]
    fn length(&self, slot: u16) -> usize {
        read_length(&self.bytes, self.at(slot), self.wide)
    }

    #[inline]
    fn lengths(&self, slots: Range<u16>) -> &[u8] {
        &self.bytes[self.at(slots.start)..self.at(slots.end)]
    }

    #[inline]
    fn slot(&self, index: usize) -> u16 {
        self.used_slots.start + index as u16
    }

    /// The byte offset of `slot` in the allocation.
    #[inline]
    fn at(&self, slot: u16) -> usize {
        usize::from(slot) * width(self.wide)
    }
}

impl Defragment for Chunk {
    fn defragment(&mut self) -> bool {
        self.bytes.defragment()
    }
}
