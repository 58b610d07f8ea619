//! The grid of cells on the Earth. A score is the number of a cell in the finest grid.

/// A score has this many bits for each coordinate.
pub(crate) const FINEST: u32 = 26;

/// An axis whose coordinates run from `-self.0` to `self.0` degrees.
#[derive(Clone, Copy)]
pub(crate) struct Axis(pub f64);

pub(crate) const LONGITUDE: Axis = Axis(180.0);
/// Latitude is limited to the range of the Web Mercator projection.
pub(crate) const LATITUDE: Axis = Axis(85.051_128_78);

impl Axis {
    /// The index of the part that contains `degrees`, when the axis is cut into `2^bits` equal
    /// parts.
    #[inline]
    pub fn part_of(self, degrees: f64, bits: u32) -> u32 {
        ((degrees + self.0) / (2.0 * self.0) * f64::from(1_u32 << bits)) as u32
    }

    /// Where a part starts and ends.
    #[inline]
    pub fn edges(self, part: u32, bits: u32) -> [f64; 2] {
        [0.0, 1.0].map(|end| {
            -self.0 + (f64::from(part) + end) / f64::from(1_u32 << bits) * (2.0 * self.0)
        })
    }
}

const MASKS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0F0F_0F0F_0F0F_0F0F,
    0x00FF_00FF_00FF_00FF,
    0x0000_FFFF_0000_FFFF,
    0x0000_0000_FFFF_FFFF,
];

/// Interleaves the bits of a column and a row. The column's bit is the higher of each pair.
#[inline]
pub(crate) fn interleave(column: u32, row: u32) -> u64 {
    let spread = |part: u32| {
        (0..5).rev().fold(u64::from(part), |bits, at| (bits | bits << (1 << at)) & MASKS[at])
    };
    spread(column) << 1 | spread(row)
}

/// Undoes [`interleave`].
#[inline]
pub(crate) fn separate(bits: u64) -> (u32, u32) {
    let gather = |bits: u64| {
        (0..5).fold(bits & MASKS[0], |bits, at| (bits | bits >> (1 << at)) & MASKS[at + 1]) as u32
    };
    (gather(bits >> 1), gather(bits))
}
