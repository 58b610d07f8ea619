//! Searching and adding bytes a block at a time.
//!
//! When a range is not a whole number of blocks, its remainder is handled first. That step loads
//! the block that *ends* where the remainder ends, and ignores the bytes in front of the remainder.
//! So it needs neither a loop nor padding.

use std::ops::Range;

pub(crate) const BLOCK: usize = 32;
type Block = [u8; BLOCK];

/// The block that ends at `end`, with zeros for anything before the start of `bytes`.
#[inline(always)]
fn block_before(bytes: &[u8], end: usize) -> Block {
    match bytes[..end].last_chunk() {
        Some(block) => *block,
        None => padded(&bytes[..end]),
    }
}

#[cold]
fn padded(short: &[u8]) -> Block {
    let mut block = [0; BLOCK];
    block[BLOCK - short.len()..].copy_from_slice(short);
    block
}

/// Bit `i` is set when `bytes[start + i]` is `needle`, for `i` below `count`, which is 1 to [`BLOCK`].
#[inline(always)]
pub(crate) fn matches(bytes: &[u8], start: usize, count: usize, needle: u8) -> u32 {
    arch::matches(block_before(bytes, start + count), needle) >> (BLOCK - count)
}

/// The sum of `bytes[range]`.
#[inline(always)]
pub(crate) fn sum(bytes: &[u8], range: Range<usize>) -> usize {
    const KEEP_LAST: &[u8] = [[0; BLOCK], [0xFF; BLOCK]].as_flattened();
    let short = (range.end - range.start) % BLOCK;
    let first = block_before(bytes, range.start + short);
    let mut total = arch::masked_sum(first, block_before(KEEP_LAST, BLOCK + short));
    if range.end - range.start < BLOCK {
        return total;
    }
    for block in bytes[range.start + short..range.end].as_chunks().0 {
        total += arch::masked_sum(*block, [0xFF; BLOCK]);
    }
    total
}

/// The sum of the last `count` bytes of `window`, which has up to four blocks. It takes no branch on `count`.
#[inline(always)]
pub(crate) fn sum_last(window: &[u8], count: usize) -> usize {
    const KEEP_LAST: &[u8] = [[0; 4 * BLOCK], [0xFF; 4 * BLOCK]].as_flattened();
    let masks = &KEEP_LAST[4 * BLOCK + count - window.len()..][..window.len()];
    let pairs = window.as_chunks().0.iter().zip(masks.as_chunks().0);
    pairs.map(|(block, mask)| arch::masked_sum(*block, *mask)).sum()
}

/// As [`matches`], for the last `count` bytes of two blocks.
#[inline(always)]
pub(crate) fn matches_last(window: &[u8; 2 * BLOCK], count: usize, needle: u8) -> u64 {
    let blocks = window.as_chunks().0;
    let [low, high] = [0, 1].map(|at| u64::from(arch::matches(blocks[at], needle)));
    (low | high << BLOCK) >> (2 * BLOCK - count)
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(shardis_portable)))]
mod arch {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::Block;

    #[inline(always)]
    fn halves(block: Block) -> [__m128i; 2] {
        // SAFETY: both types are 32 bytes for which every bit pattern is valid.
        unsafe { transmute(block) }
    }

    #[inline(always)]
    pub fn matches(block: Block, needle: u8) -> u32 {
        let [low, high] = halves(block);
        // SAFETY: this module is compiled only where SSE2 is enabled.
        unsafe {
            let needle = _mm_set1_epi8(needle as i8);
            let low = _mm_movemask_epi8(_mm_cmpeq_epi8(low, needle)) as u32;
            low | (_mm_movemask_epi8(_mm_cmpeq_epi8(high, needle)) as u32) << 16
        }
    }

    #[inline(always)]
    pub fn masked_sum(block: Block, mask: Block) -> usize {
        let ([low, high], [low_mask, high_mask]) = (halves(block), halves(mask));
        // SAFETY: this module is compiled only where SSE2 is enabled.
        unsafe {
            let low = _mm_sad_epu8(_mm_and_si128(low, low_mask), _mm_setzero_si128());
            let high = _mm_sad_epu8(_mm_and_si128(high, high_mask), _mm_setzero_si128());
            let sums = _mm_add_epi64(low, high);
            _mm_cvtsi128_si64(_mm_add_epi64(sums, _mm_unpackhi_epi64(sums, sums))) as usize
        }
    }
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2", not(shardis_portable))))]
mod arch {
    use super::Block;

    #[inline(always)]
    pub fn matches(block: Block, needle: u8) -> u32 {
        block.iter().enumerate().fold(0, |bits, (i, &byte)| bits | u32::from(byte == needle) << i)
    }

    #[inline(always)]
    pub fn masked_sum(block: Block, mask: Block) -> usize {
        block.iter().zip(mask).map(|(byte, keep)| u16::from(byte & keep)).sum::<u16>().into()
    }
}
