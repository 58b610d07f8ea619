//! One cache line of the index.
//!
//! ```text
//! | 12 tags, 0 where empty | 8 four-bit counts | 12 handles |
//! ```
//! An entry whose bucket is full overflows into the next one. In each full bucket that it passes,
//! it increments the overflow count that its tag selects. A search stops at the first bucket where
//! the count for its tag is zero, so removal needs no tombstone.

use crate::Handle;
use crate::block::Plain;

pub(crate) const SLOTS: usize = 12;
/// A count that gets this high stays there until its segment is rebuilt.
const SATURATED: u32 = 15;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Bucket {
    tags: [u8; SLOTS],
    passed: u32,
    handles: [Handle; SLOTS],
}

// SAFETY: a bucket is 64 bytes of integers, with no padding.
unsafe impl Plain for Bucket {}

impl Bucket {
    pub const EMPTY: Self =
        Self { tags: [0; SLOTS], passed: 0, handles: [Handle::from_bits(0); SLOTS] };

    #[inline(always)]
    pub fn matching(&self, tag: u8) -> Slots {
        Slots(self.compare(tag) & ((1 << SLOTS) - 1))
    }

    #[cfg(all(target_arch = "x86_64", not(shardis_portable)))]
    #[inline(always)]
    fn compare(&self, tag: u8) -> u32 {
        use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_load_si128, _mm_movemask_epi8, _mm_set1_epi8};
        // SAFETY: SSE2 is part of x86-64, and the load covers the first 16 bytes of an aligned bucket.
        unsafe {
            let tags = _mm_load_si128(std::ptr::from_ref(self).cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(tags, _mm_set1_epi8(tag as i8))) as u32
        }
    }

    #[cfg(not(all(target_arch = "x86_64", not(shardis_portable))))]
    #[inline(always)]
    fn compare(&self, tag: u8) -> u32 {
        const LOW: u64 = u64::from_ne_bytes([0x7F; 8]);
        let equal_bytes = |tags: &[u8]| {
            let mut word = [0; 8];
            word[..tags.len()].copy_from_slice(tags);
            let difference = u64::from_le_bytes(word) ^ u64::from_ne_bytes([tag; 8]);
            let high_bit_where_zero = !(((difference & LOW) + LOW) | difference | LOW);
            ((high_bit_where_zero >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
        };
        equal_bytes(&self.tags[..8]) | equal_bytes(&self.tags[8..]) << 8
    }

    #[inline]
    pub fn handles(&self) -> impl Iterator<Item = Handle> {
        Slots(!self.compare(0) & ((1 << SLOTS) - 1)).map(|slot| self.handles[slot])
    }

    #[inline(always)]
    pub fn handle(&self, slot: usize) -> Handle {
        self.handles[slot]
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Option<Handle> {
        (self.tags[slot] != 0).then(|| self.handles[slot])
    }

    #[inline]
    pub fn set(&mut self, slot: usize, tag: u8, handle: Handle) {
        self.tags[slot] = tag;
        self.handles[slot] = handle;
    }

    #[inline]
    pub fn clear(&mut self, slot: usize) {
        self.tags[slot] = 0;
    }

    #[inline(always)]
    pub fn was_passed_by(&self, tag: u8) -> bool {
        self.count(tag) != 0
    }

    pub fn was_passed(&self) -> bool {
        self.passed != 0
    }

    #[inline]
    pub fn add_passer(&mut self, tag: u8) {
        self.passed += u32::from(self.count(tag) < SATURATED) << count_shift(tag);
    }

    #[inline]
    pub fn remove_passer(&mut self, tag: u8) {
        self.passed -= u32::from((1..SATURATED).contains(&self.count(tag))) << count_shift(tag);
    }

    #[inline(always)]
    fn count(&self, tag: u8) -> u32 {
        (self.passed >> count_shift(tag)) & SATURATED
    }
}

#[inline(always)]
fn count_shift(tag: u8) -> u32 {
    u32::from(tag & 0b1_1100)
}

/// A set of slot numbers, as a bit mask.
pub(crate) struct Slots(u32);

impl Iterator for Slots {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let slot = std::num::NonZeroU32::new(self.0)?.trailing_zeros() as usize;
        self.0 &= self.0 - 1;
        // SAFETY: every `Slots` is masked to its low `SLOTS` bits when it is made.
        unsafe { std::hint::assert_unchecked(slot < SLOTS) };
        Some(slot)
    }
}
