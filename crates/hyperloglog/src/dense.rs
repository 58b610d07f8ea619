//! The dense form: registers of six bits each, packed lowest bits first.

use std::ops::Range;

use crate::register::{REGISTERS, Register};

pub(crate) const BYTES: usize = REGISTERS * 6 / 8;

/// The three bytes that hold a register and its neighbours.
#[inline]
pub(crate) fn span(index: usize) -> Range<usize> {
    index / 4 * 3..index / 4 * 3 + 3
}

#[inline]
fn word(bytes: &[u8], index: usize) -> u32 {
    let bytes = &bytes[span(index)];
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0])
}

#[inline]
pub(crate) fn get(bytes: &[u8], index: usize) -> u8 {
    (word(bytes, index) >> (index % 4 * 6)) as u8 & 63
}

/// Raises a register to at least `value`, and returns whether it was lower.
#[inline]
pub(crate) fn raise(bytes: &mut [u8], Register { index, value }: Register) -> bool {
    let rise = value.saturating_sub(get(bytes, index));
    let word = word(bytes, index) + (u32::from(rise) << (index % 4 * 6));
    bytes[span(index)].copy_from_slice(&word.to_le_bytes()[..3]);
    rise > 0
}

/// Unpacks the registers eight at a time, one to a byte.
#[inline]
pub(crate) fn unpacked(bytes: &[u8]) -> impl Iterator<Item = [u8; 8]> {
    bytes.as_chunks::<6>().0.iter().map(|&[a, b, c, d, e, f]| {
        let bits = u64::from_le_bytes([a, b, c, 0, d, e, f, 0]);
        let twelves = bits & 0x0000_0FFF_0000_0FFF | bits << 4 & 0x0FFF_0000_0FFF_0000;
        (twelves & 0x003F_003F_003F_003F | twelves << 2 & 0x3F00_3F00_3F00_3F00).to_le_bytes()
    })
}

pub(crate) fn pack(registers: &[u8; REGISTERS], bytes: &mut [u8]) {
    for (&four, three) in registers.as_chunks::<4>().0.iter().zip(bytes.as_chunks_mut::<3>().0) {
        let [a, b, c, d] = four;
        *three = [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2];
    }
}
