//! Copying, comparing and prefetching short byte strings. For a typical key, calling `memcpy` or
//! `memcmp` costs more than the copy or comparison itself. The crate also parses integers and
//! counts bits.

/// Asks the processor to start loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(all(target_arch = "x86_64", not(shardis_portable)))]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// As [`prefetch`], for a line that is about to be written. The processor takes exclusive ownership
/// of the line now, rather than at the write.
#[inline(always)]
pub fn prefetch_to_write<T>(address: *const T) {
    #[cfg(all(target_arch = "x86_64", not(shardis_portable), not(miri)))]
    // SAFETY: `prefetchw` never faults, and processors that lack it treat it as a no-op.
    unsafe {
        let address = address.addr();
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// How many bits are set. The implementation is chosen at run time, because a default build cannot
/// assume that the processor has population-count instructions.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512vpopcntdq", "x86_64+avx2+popcnt"))]
pub fn count_ones(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let in_words = words.iter().map(|word| u64::from(u64::from_ne_bytes(*word).count_ones()));
    in_words.sum::<u64>() + rest.iter().map(|byte| u64::from(byte.count_ones())).sum::<u64>()
}

/// Reads an integer in its one canonical spelling: no `+`, no spaces, no leading zeros, no `-0`.
#[inline]
pub fn parse_i64(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    // Nineteen digits cannot overflow a `u64`, and twenty cannot fit an `i64`.
    if digits.len() > 19 || !matches!(digits.first(), Some(b'1'..=b'9')) {
        return None;
    }
    let mut magnitude = 0u64;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// The offsets of three 16-byte runs, which may overlap, that cover a string of 16 to 48 bytes.
/// Always using three avoids a branch at 32 bytes. Key lengths in one store often fall on both
/// sides of 32, so that branch would be mispredicted.
#[inline(always)]
pub const fn thirds(len: usize) -> [usize; 3] {
    [0, (len - 16) / 2, len - 16]
}

/// Reads the three runs at the offsets that [`thirds`] gives.
#[inline(always)]
pub fn read_thirds(bytes: &[u8]) -> [[u8; 16]; 3] {
    assert!(bytes.len() >= 16);
    // SAFETY: every run starts at or before `len - 16`, so it lies within `bytes`.
    let read = |start| unsafe { bytes.as_ptr().add(start).cast::<[u8; 16]>().read() };
    let [first, middle, last] = thirds(bytes.len());
    [read(first), read(middle), read(last)]
}

/// As `copy_from_slice`.
#[inline(always)]
pub fn copy_bytes(target: &mut [u8], source: &[u8]) {
    #[inline(always)]
    fn copy_ends<const N: usize>(target: &mut [u8], source: &[u8]) {
        if let (Some(&first), Some(&last)) = (source.first_chunk::<N>(), source.last_chunk::<N>()) {
            target[..N].copy_from_slice(&first);
            target[source.len() - N..].copy_from_slice(&last);
        }
    }
    assert!(target.len() == source.len());
    match source.len() {
        len @ 16..=48 => {
            let (starts, runs) = (thirds(len), read_thirds(source));
            // SAFETY: each run lies within `source`, which is as long as `target`.
            (0..3).for_each(|at| unsafe {
                target.as_mut_ptr().add(starts[at]).cast::<[u8; 16]>().write(runs[at])
            });
        }
        49..=64 => copy_ends::<32>(target, source),
        8..16 => copy_ends::<8>(target, source),
        4..8 => copy_ends::<4>(target, source),
        _ => target.copy_from_slice(source),
    }
}

/// As [`copy_bytes`], for lengths that vary too much to be predicted.
#[inline(always)]
pub fn copy_varied(target: &mut [u8], source: &[u8]) {
    assert!(target.len() == source.len());
    let len @ 16..=BLOCK_BYTES = source.len() else { return copy_bytes(target, source) };
    // A run that would pass the end copies the last 16 bytes instead.
    for start in (0..BLOCK_BYTES / 16).map(|run| (16 * run).min(len - 16)) {
        // SAFETY: the run lies within both slices, which have the same length.
        unsafe {
            target.as_mut_ptr().add(start).copy_from_nonoverlapping(source.as_ptr().add(start), 16)
        };
    }
}

/// Copies `source` to the start of `target`. The rest of the first block of `target` may be
/// overwritten with arbitrary bytes.
///
/// `memcpy` branches on the length, and ends with a store whose address depends on the length.
/// While the length is still being loaded from memory, that branch and that store delay the
/// caller's next lookup.
#[inline(always)]
pub fn copy_to_blocks(target: &mut [[u8; BLOCK_BYTES]], source: &[u8]) {
    #[cfg(all(target_arch = "x86_64", not(shardis_portable), not(miri)))]
    if target.first_mut().is_some_and(|first| fill_block(first, source)) {
        return;
    }
    target.as_flattened_mut()[..source.len()].copy_from_slice(source);
}

/// Copies 1 to 128 bytes as either one or four 32-byte runs. Runs that would start past the end
/// repeat the last run. Returns false, and copies nothing, if the length is out of range or the
/// last run crosses a page boundary.
#[cfg(all(target_arch = "x86_64", not(shardis_portable), not(miri)))]
#[inline(always)]
fn fill_block(target: &mut [u8; BLOCK_BYTES], source: &[u8]) -> bool {
    use std::arch::x86_64::__m128i;
    const PAGE_BYTES: usize = 4096;
    let runs = target.as_chunks_mut::<32>().0;
    let last_byte = source.len().wrapping_sub(1);
    let is_in_one_page = |start| (source.as_ptr().addr() + start) % PAGE_BYTES <= PAGE_BYTES - 32;
    let copy_run = |start: usize, to: &mut [u8; 32]| {
        let (low, high): (__m128i, __m128i);
        // SAFETY: each run starts in `source`. The last run may read past the end of `source`,
        // which only assembly may do, but it stays within a page that holds part of `source`.
        unsafe {
            std::arch::asm!(
                "movups {low}, [{from}]",
                "movups {high}, [{from} + 16]",
                from = in(reg) source.as_ptr().add(start), low = out(xmm_reg) low, high = out(xmm_reg) high,
                options(pure, readonly, nostack, preserves_flags),
            );
            to.as_mut_ptr().cast::<[__m128i; 2]>().write_unaligned([low, high]);
        }
    };
    if last_byte < 32 && is_in_one_page(0) {
        copy_run(0, &mut runs[0]);
    } else if last_byte < BLOCK_BYTES && is_in_one_page(last_byte & !31) {
        (0..4).for_each(|run| copy_run((32 * run).min(last_byte & !31), &mut runs[run]));
    } else {
        return false;
    }
    true
}

/// The size of the blocks that [`copy_to_blocks`] writes.
pub const BLOCK_BYTES: usize = 128;

/// As `==`.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match b.len() {
            8..=16 => ends_match::<8>(a, b),
            17..=48 => same_runs(read_thirds(a), read_thirds(b)),
            4..8 => ends_match::<4>(a, b),
            _ => a == b,
        }
}

#[cfg(all(target_arch = "x86_64", not(shardis_portable)))]
#[inline(always)]
fn same_runs(a: [[u8; 16]; 3], b: [[u8; 16]; 3]) -> bool {
    use std::arch::x86_64::{_mm_and_si128, _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8};
    // SAFETY: SSE2 is part of x86-64, and each load reads exactly one 16-byte run.
    unsafe {
        let load = |run: &[u8; 16]| _mm_loadu_si128(run.as_ptr().cast());
        let same = |at: usize| _mm_cmpeq_epi8(load(&a[at]), load(&b[at]));
        _mm_movemask_epi8(_mm_and_si128(_mm_and_si128(same(0), same(1)), same(2))) == 0xFFFF
    }
}

#[cfg(not(all(target_arch = "x86_64", not(shardis_portable))))]
#[inline(always)]
fn same_runs(a: [[u8; 16]; 3], b: [[u8; 16]; 3]) -> bool {
    (a[0] == b[0]) & (a[1] == b[1]) & (a[2] == b[2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_length_is_copied_and_compared() {
        for len in 0..200 {
            let source = (1..=len).collect::<Vec<u8>>();
            let mut copy = vec![0; len.into()];
            let mut padded = [0; 400];
            copy_varied(&mut padded[100..][..source.len()], &source);
            assert!(padded[..] == [&[0; 100], &source[..], &[0; 300][source.len()..]].concat());
            copy_bytes(&mut copy, &source);
            assert!(copy == source && same_bytes(&copy, &source));
            for at in 0..copy.len() {
                copy[at] = 0;
                assert!(!same_bytes(&copy, &source) && !same_bytes(&source[..at], &source));
                copy[at] = source[at];
            }
        }
    }
}
