//! ```text
//! | strings, row after row | a tag a row | a length a string | trailer: u16 LE |
//! | "a" "xy" "bc" "z"      | 9f 31       | 01 02 02 01       | 02 00           |  = a: xy, bc: z
//! ```
//! A tag is one byte of the hash of a row's key; listpacks without keys have none. Tags and lengths
//! are kept apart from the strings so that vector instructions can search and add them. They come
//! after the strings so that an append moves only tags and lengths.
//!
//! The trailer is the row count. Its top bit says that lengths are `u32` LE rather than one byte.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;

/// The most rows in a listpack. With this limit the last byte is never `0xFF`, so an owner can use
/// that value to mark a format of its own.
pub const MAX_ROWS: usize = 32_000;

/// The longest string in a listpack.
pub const MAX_STRING_BYTES: usize = u32::MAX as usize;

pub(crate) const TRAILER_BYTES: usize = 2;
pub(crate) const NARROW_MAX: usize = u8::MAX as usize;
const WIDE_FLAG: u16 = 1 << 15;

/// Where the parts of a listpack start. Its strings start at 0.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub rows: usize,
    pub tags: usize,
    pub lengths: usize,
    pub wide: bool,
}

impl Layout {
    #[inline(always)]
    pub fn of<const N: usize, const KEYED: bool>(bytes: &[u8]) -> Self {
        let Some((body, trailer)) = bytes.split_last_chunk() else {
            return Self { rows: 0, tags: 0, lengths: 0, wide: false };
        };
        let trailer = u16::from_le_bytes(*trailer);
        let rows = usize::from(trailer & !WIDE_FLAG);
        let wide = trailer & WIDE_FLAG != 0;
        let lengths = body.len() - rows * N * width(wide);
        Self { rows, tags: lengths - rows * usize::from(KEYED), lengths, wide }
    }

    /// The offset at which the length of string number `string` is stored.
    #[inline(always)]
    pub fn length_at(self, string: usize) -> usize {
        self.lengths + string * width(self.wide)
    }
}

/// The bytes that one length takes.
#[inline(always)]
pub fn width(wide: bool) -> usize {
    if wide { 4 } else { 1 }
}

#[inline(always)]
pub(crate) fn trailer(rows: usize, wide: bool) -> [u8; TRAILER_BYTES] {
    (rows as u16 | if wide { WIDE_FLAG } else { 0 }).to_le_bytes()
}

/// Reads the length stored at offset `at`.
#[inline(always)]
pub fn read_length(bytes: &[u8], at: usize, wide: bool) -> usize {
    if wide { read_wide_length(bytes, at) } else { usize::from(bytes[at]) }
}

#[cold]
fn read_wide_length(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("a whole length")) as usize
}

/// Writes a length at `at`.
#[inline(always)]
pub fn write_length(bytes: &mut [u8], at: usize, wide: bool, length: usize) {
    if wide {
        bytes[at..at + 4].copy_from_slice(&(length as u32).to_le_bytes());
    } else {
        bytes[at] = length as u8;
    }
}

/// The seed is fixed so that the packed bytes can be read with no other state. Deliberate
/// collisions can at worst force a linear search, and a listpack is always small.
#[inline(always)]
pub(crate) fn hash(key: &[u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write(key);
    hasher.finish()
}

#[inline(always)]
pub(crate) fn tag(hash: u64) -> u8 {
    (hash >> 32) as u8
}
