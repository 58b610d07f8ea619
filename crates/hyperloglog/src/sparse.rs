//! The sparse form: registers as runs of equal values.
//!
//! ```text
//! 00nnnnnn             n + 1 zeros
//! 01nnnnnn nnnnnnnn    n + 1 zeros
//! 1vvvvvnn             n + 1 registers that hold v + 1
//! ```

use crate::Error;
use crate::counter::HEADER_BYTES;
use crate::register::{REGISTERS, Register};

const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZERO_RUN: usize = 64;
/// How many runs are checked for merging after a change. The number affects the encoded bytes,
/// which must match Redis's.
const MERGED_RUNS: usize = 5;

#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub value: u8,
    pub len: usize,
}

impl Run {
    /// The run at the front of `bytes`, and its width in bytes.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<(Self, usize)> {
        Some(match *bytes {
            [byte @ 0x80..=0xFF, ..] => {
                (Self { value: (byte >> 2 & 31) + 1, len: usize::from(byte & 3) + 1 }, 1)
            }
            [byte @ ..0x40, ..] => (Self { value: 0, len: usize::from(byte) + 1 }, 1),
            [high, low, ..] => {
                (Self { value: 0, len: usize::from(u16::from_be_bytes([high & 0x3F, low])) + 1 }, 2)
            }
            _ => return None,
        })
    }

    /// The run's encoding: one or two bytes, or none if the run is empty.
    pub fn bytes(self) -> impl Iterator<Item = u8> {
        let [high, low] = (self.len.saturating_sub(1) as u16).to_be_bytes();
        let (bytes, count) = match (self.value, self.len) {
            (_, 0) => ([0, 0], 0),
            (0, ..=MAX_SHORT_ZERO_RUN) => ([low, 0], 1),
            (0, _) => ([0x40 | high, low], 2),
            (value, _) => ([0x80 | (value - 1) << 2 | low, 0], 1),
        };
        bytes.into_iter().take(count)
    }
}

/// Visits each run with the index of its first register, and checks that they cover all the registers.
#[inline]
pub(crate) fn for_each(mut bytes: &[u8], mut visit: impl FnMut(usize, Run)) -> Result<(), Error> {
    let mut index = 0;
    while let Some((run, width)) = Run::read(bytes).filter(|(run, _)| index + run.len <= REGISTERS)
    {
        visit(index, run);
        index += run.len;
        bytes = &bytes[width..];
    }
    if index == REGISTERS && bytes.is_empty() { Ok(()) } else { Err(Error::Damaged) }
}

/// The run that contains a given register, and where that run lies in the counter.
pub(crate) struct Found {
    pub run: Run,
    first_index: usize,
    offset: usize,
    width: usize,
    previous_offset: usize,
}

/// A run's length, indexed by its first byte. For a two-byte run, add the second byte.
const LENS: [u16; 256] = {
    let (mut lens, mut byte) = ([0; 256], 0);
    while byte < 256 {
        lens[byte] = 1 + match byte {
            ..0x40 => byte,
            0x40..0x80 => (byte & 0x3F) << 8,
            _ => byte & 3,
        } as u16;
        byte += 1;
    }
    lens
};

/// Finds the run that contains register `index`. `bytes` is the whole counter, with its header.
#[inline]
pub(crate) fn find(bytes: &[u8], index: usize) -> Result<Found, Error> {
    let (mut first_index, mut offset, mut previous_offset) = (0, HEADER_BYTES, HEADER_BYTES);
    // Skip eight one-byte runs at a time where possible, with no branch on their kinds.
    while let Some(&eight) = bytes.get(offset..).and_then(<[u8]>::first_chunk::<8>) {
        let word = u64::from_le_bytes(eight);
        let has_long_run = word << 1 & !word & 0x8080_8080_8080_8080 != 0;
        let (len, width, last) = match (has_long_run, eight) {
            (false, _) => {
                (eight.iter().map(|&byte| usize::from(LENS[usize::from(byte)])).sum(), 8, 7)
            }
            (_, [high @ 0x40..0x80, low, ..]) => {
                (usize::from(LENS[usize::from(high)]) + usize::from(low), 2, 0)
            }
            (_, [byte, ..]) => (usize::from(LENS[usize::from(byte)]), 1, 0),
        };
        if first_index + len > index {
            break;
        }
        first_index += len;
        previous_offset = offset + last;
        offset += width;
    }
    loop {
        let (run, width) = Run::read(&bytes[offset..]).ok_or(Error::Damaged)?;
        if first_index + run.len > index {
            return Ok(Found { run, first_index, offset, width, previous_offset });
        }
        first_index += run.len;
        previous_offset = offset;
        offset += width;
    }
}

/// Raises a register of the whole counter in `bytes`, and returns whether it was lower. It gives `None`,
/// and changes nothing, if the counter has to become dense first.
pub(crate) fn raise(
    bytes: &mut Vec<u8>,
    Register { index, value }: Register,
    max_bytes: usize,
) -> Result<Option<bool>, Error> {
    if value > MAX_VALUE {
        return Ok(None);
    }
    let Found { run, first_index, offset, width, previous_offset } = find(bytes, index)?;
    if run.value >= value {
        return Ok(Some(false));
    }
    let (before, after) = (index - first_index, first_index + run.len - index - 1);
    let (mut new, mut len) = ([0; 5], 0);
    for part in [Run { len: before, ..run }, Run { value, len: 1 }, Run { len: after, ..run }] {
        for byte in part.bytes() {
            new[len] = byte;
            len += 1;
        }
    }
    if len > width && bytes.len() + len - width > max_bytes {
        return Ok(None);
    }
    let old_len = bytes.len();
    bytes.resize(old_len.max(old_len + len - width), 0);
    bytes.copy_within(offset + width..old_len, offset + len);
    bytes.truncate(old_len + len - width);
    bytes[offset..offset + len].copy_from_slice(&new[..len]);
    merge_from(bytes, previous_offset);
    Ok(Some(true))
}

/// Joins neighbouring runs of one value.
fn merge_from(bytes: &mut Vec<u8>, mut offset: usize) {
    for _ in 0..MERGED_RUNS {
        let Some((run, width)) = Run::read(&bytes[offset..]) else { return };
        match Run::read(&bytes[offset + width..]) {
            Some((next, _))
                if run.value > 0
                    && next.value == run.value
                    && run.len + next.len <= MAX_VALUE_RUN =>
            {
                bytes[offset] += next.len as u8;
                bytes.remove(offset + 1);
            }
            _ => offset += width,
        }
    }
}
