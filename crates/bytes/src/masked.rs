//! Copies by AVX-512's masked moves, which take no branch on a short length.

use std::arch::asm;

use crate::BLOCK_BYTES;

/// VBMI2 came after the other instructions used here. Asking for it leaves out the first models with
/// AVX-512, which slow their clock for it.
#[inline(always)]
pub fn is_available() -> bool {
    is_x86_feature_detected!("avx512vbmi2")
}

/// Loads up to a block into `zmm16` and `zmm17` under the masks `k1` and `k2`, and then runs `$store`.
/// It is assembly since intrinsics cannot be inlined into code that is built for any x86-64.
macro_rules! load_and {
    ($source:expr, $target:expr, $($store:literal),+) => {
        asm!(
            "bzhi {mask}, {ones}, {len}",
            "kmovq k1, {mask}",
            "bzhi {mask}, {ones}, {rest}",
            "kmovq k2, {mask}",
            "vmovdqu8 zmm16 {{k1}}{{z}}, [{source}]",
            "vmovdqu8 zmm17 {{k2}}{{z}}, [{source} + 64]",
            $($store),+,
            mask = out(reg) _,
            ones = in(reg) u64::MAX,
            len = in(reg) $source.len(),
            rest = in(reg) $source.len().saturating_sub(64),
            source = in(reg) $source.as_ptr(),
            target = in(reg) $target,
            out("k1") _, out("k2") _, out("zmm16") _, out("zmm17") _,
            options(nostack),
        )
    };
}

/// # Safety
/// The instructions are available, `source` is at most a block, and `target` has room for it.
#[inline(always)]
pub unsafe fn copy_short(target: *mut u8, source: &[u8]) {
    // SAFETY: the caller's promise. The masks keep the loads and stores to that length.
    unsafe {
        load_and!(
            source,
            target,
            "vmovdqu8 [{target}] {{k1}}, zmm16",
            "vmovdqu8 [{target} + 64] {{k2}}, zmm17"
        );
    }
}

/// Copies `source`, and zeros after it.
///
/// # Safety
/// The instructions are available, and `source` is at most a block.
#[inline(always)]
pub unsafe fn fill_block(target: &mut [u8; BLOCK_BYTES], source: &[u8]) {
    // SAFETY: the caller's promise. The masks keep the loads within `source`.
    unsafe {
        load_and!(
            source,
            target.as_mut_ptr(),
            "vmovdqu8 [{target}], zmm16",
            "vmovdqu8 [{target} + 64], zmm17"
        );
    }
}
