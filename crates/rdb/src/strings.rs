//! Reading lengths and strings.

use shardis_keyspace::{MAX_STRING_BYTES, check_len};

use crate::{Fault, Input};

/// Three bytes of LZF give at most 264.
const MAX_EXPANSION: u64 = 88;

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

    /// A string, in `scratch` if it had to be decoded.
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

    /// A string that must outlast the next read.
    #[inline(always)]
    pub(crate) fn string_into(&mut self, kept: &mut Vec<u8>) -> Result<(), Fault> {
        if let [first @ 0xC0..=0xC3, ..] = *self.peek(1)? {
            return self.byte().and_then(|_| self.decode(first, kept));
        }
        kept.clear();
        kept.extend_from_slice(self.string(&mut Vec::new())?);
        Ok(())
    }

    fn decode(&mut self, encoding: u8, out: &mut Vec<u8>) -> Result<(), Fault> {
        out.clear();
        let integer = match encoding {
            0xC0 => i8::from_le_bytes(self.array()?).into(),
            0xC1 => i16::from_le_bytes(self.array()?).into(),
            0xC2 => i32::from_le_bytes(self.array()?),
            _ => return self.decompress(out),
        };
        out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
        Ok(())
    }

    fn decompress(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let (offset, packed_len, len) = (self.offset(), self.length()?, self.length()?);
        let malformed = || Fault::damaged(offset, "a compressed string is malformed");
        let packed = self.take(packed_len)?;
        if len > packed_len * MAX_EXPANSION {
            return Err(malformed());
        }
        check_len(len as usize)?;
        out.resize(len as usize, 0);
        match lzf_rust::decompress(packed, out) {
            Ok(written) if written == out.len() => Ok(()),
            _ => Err(malformed()),
        }
    }
}
