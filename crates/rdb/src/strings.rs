//! Reading lengths and strings.

use shardis_keyspace::{MAX_STRING_BYTES, check_len};

use crate::{Fault, Input};

/// The greatest ratio by which LZF expands: three bytes give at most 264.
const MAX_EXPANSION: u64 = 88;
const MAX_LENGTH_BYTES: usize = 9;

/// Takes a length of up to 32 bits from the front of `bytes`.
#[inline]
pub(crate) fn split_length(bytes: &mut &[u8]) -> Option<usize> {
    let (len, rest) = match *bytes {
        [first @ ..0x40, rest @ ..] => (u32::from(*first), rest),
        [first @ 0x40..0x80, low, rest @ ..] => {
            (u16::from_be_bytes([first & 0x3F, *low]).into(), rest)
        }
        [0x80, a, b, c, d, rest @ ..] => (u32::from_be_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    *bytes = rest;
    len.try_into().ok()
}

impl Input<'_> {
    #[inline(always)]
    pub(crate) fn length(&mut self) -> Result<u64, Fault> {
        let first = self.byte()?;
        self.length_from(first)
    }

    #[inline(always)]
    fn length_from(&mut self, first: u8) -> Result<u64, Fault> {
        Ok(match first {
            ..0x40 => first.into(),
            0x40..0x80 => u16::from_be_bytes([first & 0x3F, self.byte()?]).into(),
            0x80 => u32::from_be_bytes(self.array()?).into(),
            0x81 => u64::from_be_bytes(self.array()?),
            _ => return Err(Fault::damaged(self.offset() - 1, "a length is malformed")),
        })
    }

    /// Reads a string. The result borrows `scratch` if it had to be decoded, and otherwise the
    /// input.
    #[inline(always)]
    pub(crate) fn string<'s>(&'s mut self, scratch: &'s mut Vec<u8>) -> Result<&'s [u8], Fault> {
        match self.byte()? {
            first @ 0xC0..=0xC3 => self.decode(first, scratch).map(|()| &scratch[..]),
            first => {
                let len = self.length_from(first)?;
                if len > MAX_STRING_BYTES as u64 && len <= self.remaining() {
                    check_len(len as usize)?;
                }
                self.take(len)
            }
        }
    }

    /// Reads a string into `kept`, for a caller that needs it after the next read.
    #[inline(always)]
    pub(crate) fn string_into(&mut self, kept: &mut Vec<u8>) -> Result<(), Fault> {
        if let [first @ 0xC0..=0xC3, ..] = *self.peek(1)? {
            self.byte()?;
            return self.decode(first, kept);
        }
        kept.clear();
        kept.extend_from_slice(self.string(&mut Vec::new())?);
        Ok(())
    }

    fn decode(&mut self, encoding: u8, out: &mut Vec<u8>) -> Result<(), Fault> {
        let integer = match encoding {
            0xC0 => i8::from_le_bytes(self.array()?).into(),
            0xC1 => i16::from_le_bytes(self.array()?).into(),
            0xC2 => i32::from_le_bytes(self.array()?),
            _ => return self.decompress(out),
        };
        out.clear();
        out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
        Ok(())
    }

    fn decompress(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let offset = self.offset();
        let packed_len = self.length()?;
        let len = self.length()?;
        let malformed = || Fault::damaged(offset, "a compressed string is malformed");
        let packed = self.take(packed_len)?;
        if len > packed_len * MAX_EXPANSION {
            return Err(malformed());
        }
        check_len(len as usize)?;
        crate::lzf::expand(packed, len as usize, out).ok_or_else(malformed)
    }

    /// The stored size of the string that starts `ahead` bytes from here. No input is consumed.
    #[inline]
    pub(crate) fn stored_len(&mut self, ahead: usize) -> Result<Option<usize>, Fault> {
        let bytes = self.peek(ahead + 1 + 2 * MAX_LENGTH_BYTES)?;
        let measure = || {
            let mut rest = bytes.get(ahead..)?;
            let body = match rest.first()? {
                0xC3 => {
                    rest.split_off_first();
                    let packed_len = split_length(&mut rest)?;
                    let _full_len = split_length(&mut rest)?;
                    packed_len
                }
                _ => split_length(&mut rest)?,
            };
            (bytes.len() - ahead - rest.len()).checked_add(body)
        };
        Ok(measure())
    }
}
