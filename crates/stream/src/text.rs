//! Field names and values, and how a block encodes them.
//!
//! ```text
//! varint:  seven bits a byte, lowest first; the top bit says that more follow
//! text:    | varint: length * 2 | bytes |     or     | varint: zigzag of a whole number * 2 + 1 |
//! ```

use std::fmt;

use shardis_heap::HeapVec;

pub(crate) const MAX_VARINT_BYTES: usize = 10;

/// A field's name or value. Text that is an integer is stored as an integer, and reads back as the
/// same digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Text<'a>(Form<'a>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

impl<'a> Text<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        let may_be_number = matches!(bytes, [b'0'..=b'9' | b'-', ..]) && bytes.len() <= 18;
        let number = may_be_number.then(|| shardis_bytes::parse_i64(bytes)).flatten();
        Self(number.map_or(Form::Bytes(bytes), Form::Integer))
    }

    /// Calls `read` with the text's bytes, without allocating.
    #[inline]
    pub fn with_bytes<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let mut digits;
        read(match self.0 {
            Form::Bytes(bytes) => bytes,
            Form::Integer(number) => {
                digits = itoa::Buffer::new();
                digits.format(number).as_bytes()
            }
        })
    }

    /// A copy of its bytes.
    pub fn to_vec(self) -> Vec<u8> {
        self.with_bytes(<[u8]>::to_vec)
    }

    #[inline]
    pub(crate) fn write(self, out: &mut HeapVec<u8>) {
        match self.0 {
            Form::Bytes(bytes) => {
                write_varint(out, bytes.len() as u64 * 2);
                out.extend_from_slice(bytes);
            }
            Form::Integer(number) => write_varint(out, (number << 1 ^ number >> 63) as u64 * 2 + 1),
        }
    }

    /// Decodes a text from the front of `bytes` and advances past it. Gives `None` if `bytes` is
    /// empty.
    #[inline]
    pub(crate) fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let tag = take_varint(bytes)?;
        Some(Self(match (tag / 2, tag % 2) {
            (len, 0) => Form::Bytes(bytes.split_off(..len as usize)?),
            (zigzag, _) => Form::Integer((zigzag / 2) as i64 ^ -((zigzag % 2) as i64)),
        }))
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_bytes(|bytes| write!(f, "\"{}\"", bytes.escape_ascii()))
    }
}

#[inline]
pub(crate) fn write_varint(out: &mut HeapVec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub(crate) fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}
