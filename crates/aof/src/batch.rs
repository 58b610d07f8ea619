//! A batch of commands and its header line, which Redis skips as a comment.
//!
//! ```text
//! #S1 59 2591818239 127648 2007634637 CRLF
//!   | |  |          |      CRC-32 of the line so far, seeded with the line's file offset
//!   | |  |          how many bytes of this file had been synced when the line was written
//!   | |  CRC-32 of the batch
//!   | length of the batch
//!   the format's version; `#E` in place of `#S` ends a file that was closed cleanly
//! ```
//! A header line's checksum is valid only at its own offset, so a copy of a line inside a user's
//! value is not mistaken for a header.

use std::io::{self, Write};

use shardis_keyspace::Insertion;

pub(crate) const VERSION: u64 = 1;
pub(crate) const MAX_LINE_BYTES: usize = 96;
/// The most capacity that a buffer keeps between batches.
const KEPT_BYTES: usize = 1 << 20;

/// Encoded commands, preceded by `MAX_LINE_BYTES` reserved for the header line.
pub(crate) struct Batch {
    pub bytes: Vec<u8>,
    /// Long strings that are not copied into `bytes`, each with the offset in `bytes` where it
    /// belongs.
    insertions: Vec<Insertion>,
    /// The log position after the last of these commands.
    pub end: u64,
}

impl Batch {
    pub fn new() -> Self {
        Self { bytes: vec![0; MAX_LINE_BYTES], insertions: Vec::new(), end: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == MAX_LINE_BYTES && self.insertions.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.truncate(MAX_LINE_BYTES);
        self.insertions.clear();
        self.bytes.shrink_to(KEPT_BYTES);
    }

    /// Appends `bytes` and the long strings that belong at offsets within them.
    #[inline]
    pub fn push(&mut self, bytes: &[u8], insertions: Vec<Insertion>) {
        let start = self.bytes.len();
        self.insertions.extend(insertions.into_iter().map(|(at, long)| (start + at, long)));
        self.bytes.extend_from_slice(bytes);
    }

    /// The slices that make up the batch, in order, starting at offset `from` in `bytes`.
    fn parts(&self, mut from: usize) -> impl Iterator<Item = &[u8]> {
        let last = self.insertions.last().map_or(from, |(at, _)| *at);
        let pairs = self.insertions.iter().flat_map(move |(at, long)| {
            [&self.bytes[std::mem::replace(&mut from, *at)..*at], &***long]
        });
        pairs.chain([&self.bytes[last..]])
    }

    /// Appends the header line and the commands to a file that has `offset` bytes, of which
    /// `synced` have been synced. Returns the number of bytes written.
    pub fn write_to(
        &mut self,
        file: &mut dyn Write,
        (offset, synced): (u64, u64),
        is_closing: bool,
    ) -> io::Result<u64> {
        let mut len = 0;
        let mut crc = crc32fast::Hasher::new();
        for part in self.parts(MAX_LINE_BYTES) {
            len += part.len() as u64;
            crc.update(part);
        }
        let line =
            Header { version: VERSION, is_closing, len, crc: crc.finalize(), synced }.line(offset);
        let start = MAX_LINE_BYTES - line.len;
        self.bytes[start..MAX_LINE_BYTES].copy_from_slice(line.as_bytes());
        self.parts(start).try_for_each(|part| file.write_all(part))?;
        Ok(line.len as u64 + len)
    }

    /// Moves all of `later` to the end of this batch.
    pub fn take_from(&mut self, later: &mut Self) {
        if self.is_empty() {
            std::mem::swap(self, later);
            later.end = self.end;
        } else {
            let insertions =
                later.insertions.drain(..).map(|(at, long)| (at - MAX_LINE_BYTES, long));
            self.push(&later.bytes[MAX_LINE_BYTES..], insertions.collect());
            self.end = later.end;
            later.clear();
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub version: u64,
    pub is_closing: bool,
    pub len: u64,
    pub crc: u32,
    pub synced: u64,
}

struct Line {
    bytes: [u8; MAX_LINE_BYTES],
    len: usize,
}

impl Line {
    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

fn line_checksum(text: &[u8], offset: u64) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(offset as u32);
    crc.update(text);
    crc.finalize()
}

impl Header {
    fn line(self, offset: u64) -> Line {
        let mut line = Line { bytes: [0; _], len: 0 };
        let mut digits = itoa::Buffer::new();
        line.push(if self.is_closing { b"#E" } else { b"#S" });
        for number in [self.version, self.len, self.crc.into(), self.synced] {
            line.push(digits.format(number).as_bytes());
            line.push(b" ");
        }
        line.push(digits.format(line_checksum(line.as_bytes(), offset)).as_bytes());
        line.push(b"\r\n");
        line
    }

    /// Parses the header at the front of `bytes`, which start at `offset` in the file. Also returns
    /// the length of the header line.
    pub fn parse(bytes: &[u8], offset: u64) -> Option<(Self, usize)> {
        let end = memchr::memchr(b'\n', &bytes[..bytes.len().min(MAX_LINE_BYTES)])?;
        let [b'#', kind @ (b'S' | b'E'), ref numbers @ .., b'\r'] = bytes[..end] else {
            return None;
        };
        let mut numbers = numbers.split(|&byte| byte == b' ');
        let mut next = || u64::try_from(shardis_resp::parse_i64(numbers.next()?)?).ok();
        let (version, len, crc, synced, line_crc) = (next()?, next()?, next()?, next()?, next()?);
        let checked = &bytes[..=memchr::memrchr(b' ', &bytes[..end])?];
        let header = Self { version, is_closing: kind == b'E', len, crc: crc as u32, synced };
        (line_crc == line_checksum(checked, offset).into()).then_some((header, end + 1))
    }
}
