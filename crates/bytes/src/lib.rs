//! Copying, comparing and prefetching short byte strings. A call to `memcpy` or `memcmp` costs more
//! than doing either to a typical key. Also reading an integer, and counting bits.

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

/// How many bits are set. A plain build may not assume the instructions that count them.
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
        16..=32 => copy_ends::<16>(target, source),
        33..=64 => copy_ends::<32>(target, source),
        8..16 => copy_ends::<8>(target, source),
        4..8 => copy_ends::<4>(target, source),
        _ => target.copy_from_slice(source),
    }
}

/// Copies `source` to the start of `target`, and may overwrite the rest of its last block.
///
/// `memcpy` ends with a store whose address depends on the length. While that length is on its way
/// from memory, such a store holds up every later load, and so the caller's next lookup.
#[inline(always)]
pub fn copy_to_blocks(target: &mut [[u8; BLOCK_BYTES]], source: &[u8]) {
    assert!(source.len() <= size_of_val(target));
    #[cfg(all(target_arch = "x86_64", not(shardis_portable)))]
    if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi2") {
        // SAFETY: the processor has these instructions, and BMI2 came before them. VBMI2 leaves
        // out the first models with AVX-512, which slow their clock for it.
        return unsafe { copy_with_masks(target, source) };
    }
    target.as_flattened_mut()[..source.len()].copy_from_slice(source);
}

/// What [`copy_to_blocks`] writes at a time.
pub const BLOCK_BYTES: usize = 128;

#[cfg(all(target_arch = "x86_64", not(shardis_portable)))]
#[target_feature(enable = "avx512bw,bmi2")]
#[inline]
fn copy_with_masks(target: &mut [[u8; BLOCK_BYTES]], source: &[u8]) {
    use std::arch::x86_64::{_bzhi_u64, _mm512_maskz_loadu_epi8, _mm512_storeu_si512};
    let mut done = 0;
    for block in target {
        for half in block.as_chunks_mut::<64>().0 {
            let mask = _bzhi_u64(u64::MAX, source.len().saturating_sub(done).min(64) as u32);
            // SAFETY: the mask keeps the load within `source`, and the store fills `half`.
            unsafe {
                let bytes =
                    _mm512_maskz_loadu_epi8(mask, source.as_ptr().wrapping_add(done).cast());
                _mm512_storeu_si512(half.as_mut_ptr().cast(), bytes);
            }
            done += 64;
        }
        if done >= source.len() {
            break;
        }
    }
}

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
            17..=48 => {
                let middle = (b.len() - 16) / 2;
                ends_match::<16>(a, b) & (a[middle..][..16] == b[middle..][..16])
            }
            4..8 => ends_match::<4>(a, b),
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_length_is_copied_and_compared() {
        for len in 0..80 {
            let (source, mut copy) = ((1..=len).collect::<Vec<u8>>(), vec![0; len.into()]);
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
