//! The stored bytes. Every number is little-endian.
//!
//! ```text
//! filter: | "SHBLOOM\x01" | error rate: f64 | items: u64 | expansion: u32 | layers: u32 | layer... |
//! layer:  | capacity: u64 | rows: u32 | words in a row: u32 | rows x words: u64... |
//! ```
//! An expansion of 0 means non-scaling. Each layer carries its own shape, so scaling only appends,
//! and a reader repeats none of the sizing arithmetic. Bytes after the last layer are spare room.

use crate::Error;
use crate::hash::ItemHash;
use crate::sizing::{MAX_ROWS, is_rate};

const MAGIC: [u8; 8] = *b"SHBLOOM\x01";
pub(crate) const HEADER_BYTES: usize = 32;
pub(crate) const SHAPE_BYTES: usize = 16;

/// A lookup may visit every layer, so limiting the layers bounds its time.
pub(crate) const MAX_LAYERS: u32 = 1024;

/// Bytes rather than `u64`, since a stored string has no alignment.
pub(crate) type Word = [u8; 8];

#[inline]
fn split_halves(word: Word) -> (u32, u32) {
    let both = u64::from_le_bytes(word);
    (both as u32, (both >> 32) as u32)
}

#[inline]
fn join_halves(first: u32, second: u32) -> Word {
    (u64::from(first) | u64::from(second) << 32).to_le_bytes()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub error_rate: f64,
    pub items: u64,
    pub expansion: Option<u32>,
    pub layers: u32,
}

impl Header {
    #[inline]
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        if !bytes.starts_with(&MAGIC) {
            return Err(Error::NotAFilter);
        }
        let &[_, error_rate, items, counts, ..] = bytes.as_chunks().0 else {
            return Err(Error::Damaged);
        };
        let error_rate = f64::from_le_bytes(error_rate);
        let (expansion, layers) = split_halves(counts);
        if !is_rate(error_rate) || !(1..=MAX_LAYERS).contains(&layers) {
            return Err(Error::Damaged);
        }
        let expansion = (expansion != 0).then_some(expansion);
        Ok(Self { error_rate, items: u64::from_le_bytes(items), expansion, layers })
    }

    #[inline]
    pub fn write(&self, bytes: &mut [u8]) {
        let counts = join_halves(self.expansion.unwrap_or(0), self.layers);
        let words = [MAGIC, self.error_rate.to_le_bytes(), self.items.to_le_bytes(), counts];
        bytes[..HEADER_BYTES].copy_from_slice(words.as_flattened());
    }
}

/// A layer's dimensions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    pub capacity: u64,
    pub rows: u32,
    pub row_words: u32,
}

impl Shape {
    #[inline]
    pub fn words(&self) -> u64 {
        u64::from(self.rows) * u64::from(self.row_words)
    }

    /// Where a layer of this shape ends when it starts at byte `start`.
    #[inline]
    pub fn end_if_placed_at(&self, start: usize) -> Result<usize, Error> {
        let end = start as u64 + SHAPE_BYTES as u64 + self.words() * 8;
        isize::try_from(end).map(isize::cast_unsigned).map_err(|_| Error::TooLarge)
    }

    /// Makes all of `bytes` an empty layer.
    pub fn write_empty_layer(&self, bytes: &mut [u8]) {
        let (shape, words) = bytes.split_at_mut(SHAPE_BYTES);
        let fields = [self.capacity.to_le_bytes(), join_halves(self.rows, self.row_words)];
        shape.copy_from_slice(fields.as_flattened());
        words.fill(0);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Layer<'a> {
    pub shape: Shape,
    pub words: &'a [Word],
}

impl Layer<'_> {
    #[inline]
    pub fn contains(&self, hash: ItemHash) -> bool {
        (0..self.shape.rows).all(|row| {
            let probe = hash.probe(row, self.shape.row_words);
            u64::from_le_bytes(self.words[probe.word]) & probe.mask == probe.mask
        })
    }

    /// Whether the layer is too big to stay in the processor's nearer caches, so that prefetching
    /// pays.
    #[inline]
    pub fn outgrows_cache(&self) -> bool {
        size_of_val(self.words) > 256 << 10
    }

    #[inline]
    pub fn prefetch(&self, hash: ItemHash) {
        for row in 0..self.shape.rows {
            prefetch_index::prefetch_index(self.words, hash.probe(row, self.shape.row_words).word);
        }
    }
}

/// Walks the layers, oldest first, and stops at a layer that is truncated or has an invalid shape.
#[derive(Clone)]
pub(crate) struct Layers<'a>(&'a [Word]);

impl<'a> Layers<'a> {
    #[inline]
    pub fn of(filter: &'a [u8]) -> Self {
        Self(filter[HEADER_BYTES..].as_chunks().0)
    }
}

impl<'a> Iterator for Layers<'a> {
    type Item = Layer<'a>;

    #[inline]
    fn next(&mut self) -> Option<Layer<'a>> {
        let (&[capacity, counts], rest) = self.0.split_first_chunk()?;
        let (rows, row_words) = split_halves(counts);
        let shape = Shape { capacity: u64::from_le_bytes(capacity), rows, row_words };
        if shape.capacity == 0 || row_words == 0 || !(1..=MAX_ROWS).contains(&rows) {
            return None;
        }
        let (words, rest) = rest.split_at_checked(shape.words().try_into().ok()?)?;
        self.0 = rest;
        Some(Layer { shape, words })
    }
}
