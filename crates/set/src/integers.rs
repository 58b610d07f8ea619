//! The packed form of a set whose members are all integers.
//!
//! ```text
//! | integers, ascending, LE | width | ff |
//! | fe ff   07 00   2c 01   | 02    | ff |  = {-2, 7, 300}
//! ```
//! Every integer is stored at the width of the widest one ever added: 2, 4 or 8 bytes. No listpack
//! ends in `ff`, so that byte distinguishes this form from packed strings.

use shardis_heap::{Defragment, HeapVec};

const MARK: u8 = 0xFF;
const TRAILER_BYTES: usize = 2;

#[derive(Clone)]
pub(crate) struct Integers(HeapVec<u8>);

#[derive(Clone, Copy)]
pub(crate) enum IntegersRef<'a> {
    Short(&'a [[u8; 2]]),
    Medium(&'a [[u8; 4]]),
    Long(&'a [[u8; 8]]),
}

/// Expands `$body` once for each width, with `$items` bound to the array of that width.
macro_rules! by_width {
    ($integers:expr, $items:ident => $body:expr) => {
        match $integers {
            IntegersRef::Short($items) => $body,
            IntegersRef::Medium($items) => $body,
            IntegersRef::Long($items) => $body,
        }
    };
}

#[inline]
fn decode<const WIDTH: usize>(item: &[u8; WIDTH]) -> i64 {
    let mut bytes = [0; 8];
    bytes[8 - WIDTH..].copy_from_slice(item);
    i64::from_le_bytes(bytes) >> (64 - 8 * WIDTH)
}

fn width_of(integer: i64) -> usize {
    match integer {
        -0x8000..0x8000 => 2,
        -0x8000_0000..0x8000_0000 => 4,
        _ => 8,
    }
}

impl<'a> IntegersRef<'a> {
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        match bytes {
            [items @ .., 2, MARK] => Some(Self::Short(items.as_chunks().0)),
            [items @ .., 4, MARK] => Some(Self::Medium(items.as_chunks().0)),
            [items @ .., 8, MARK] => Some(Self::Long(items.as_chunks().0)),
            _ => None,
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        by_width!(self, items => items.len())
    }

    #[inline]
    pub fn get(self, index: usize) -> i64 {
        by_width!(self, items => decode(&items[index]))
    }

    /// Where `integer` is, or else where it belongs.
    #[inline]
    pub fn search(self, integer: i64) -> Result<usize, usize> {
        by_width!(self, items => items.binary_search_by_key(&integer, decode))
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(move |index| self.get(index))
    }

    /// The length of the longest member as text.
    pub fn longest_text(self) -> usize {
        let text_len = |index| itoa::Buffer::new().format(self.get(index)).len();
        self.len().checked_sub(1).map_or(0, |last| text_len(0).max(text_len(last)))
    }
}

impl Integers {
    /// An empty set in `buffer`.
    pub fn new(mut buffer: HeapVec<u8>) -> Self {
        buffer.clear();
        buffer.extend([2, MARK]);
        Self(buffer)
    }

    /// Gives the bytes back if they are not in this form.
    #[inline]
    pub fn from_bytes(bytes: HeapVec<u8>) -> Result<Self, HeapVec<u8>> {
        if bytes.last() == Some(&MARK) { Ok(Self(bytes)) } else { Err(bytes) }
    }

    #[inline]
    pub fn bytes(&self) -> &HeapVec<u8> {
        &self.0
    }

    #[inline]
    pub fn into_bytes(self) -> HeapVec<u8> {
        self.0
    }

    #[inline]
    pub fn view(&self) -> IntegersRef<'_> {
        IntegersRef::from_bytes(&self.0).expect("integers end in their trailer")
    }

    /// Adds `integer` at the index that a search for it gave.
    pub fn insert(&mut self, index: usize, integer: i64) {
        if width_of(integer) > self.width() {
            self.widen(width_of(integer));
        }
        let width = self.width();
        let end = self.0.len();
        if end + width > self.0.capacity() {
            self.0.reserve_exact(width.max(end / 8));
        }
        let at = index * width;
        self.0.resize(end + width, 0);
        self.0.copy_within(at..end, at + width);
        self.0[at..at + width].copy_from_slice(&integer.to_le_bytes()[..width]);
    }

    pub fn remove(&mut self, index: usize) {
        let width = self.width();
        let len = self.0.len() - width;
        self.0.copy_within((index + 1) * width.., index * width);
        self.0.truncate(len);
        // Never shrink a buffer of up to 2 KiB, since the owner may be reusing it for many sets.
        if self.0.capacity() > (self.0.len() * 2).max(2048) {
            self.0.shrink_to_fit();
        }
    }

    #[inline]
    fn width(&self) -> usize {
        self.0[self.0.len() - TRAILER_BYTES].into()
    }

    #[cold]
    fn widen(&mut self, width: usize) {
        let old: Vec<i64> = self.view().iter().collect();
        self.0.clear();
        self.0.reserve_exact((old.len() + 1) * width + TRAILER_BYTES);
        for integer in old {
            self.0.extend_from_slice(&integer.to_le_bytes()[..width]);
        }
        self.0.extend([width as u8, MARK]);
    }
}

impl Defragment for Integers {
    fn defragment(&mut self) -> bool {
        self.0.defragment()
    }
}
