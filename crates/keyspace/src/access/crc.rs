//! The CRC-32 that routes keys.
//!
//! For a typical key, a general routine spends its time on the call and on branches that depend on
//! the length. So keys of 8 to 48 bytes are read as up to six overlapping words. Each is
//! multiplied, without carries, by the power of x that its place in the key gives it, and the sum
//! is reduced by Barrett's method.

pub(super) struct Crc {
    /// Cloned for each key, since making one looks up the processor's features.
    general: crc32fast::Hasher,
    #[cfg(all(target_arch = "x86_64", not(shardis_portable), not(miri)))]
    can_multiply: bool,
}

impl Crc {
    pub fn new() -> Self {
        Self {
            general: crc32fast::Hasher::new(),
            #[cfg(all(target_arch = "x86_64", not(shardis_portable), not(miri)))]
            can_multiply: is_x86_feature_detected!("pclmulqdq"),
        }
    }

    #[inline(always)]
    pub fn of(&self, key: &[u8]) -> u32 {
        self.of_short(key).unwrap_or_else(|| self.of_any(key))
    }

    /// The CRC by the inline routine, or `None` if the key's length or the processor rules that
    /// out.
    #[inline(always)]
    pub fn of_short(&self, key: &[u8]) -> Option<u32> {
        #[cfg(all(target_arch = "x86_64", not(shardis_portable), not(miri)))]
        if self.can_multiply && short::LENGTHS.contains(&key.len()) {
            // SAFETY: the processor has `pclmulqdq` and the length is in `LENGTHS`, as just
            // checked.
            return Some(unsafe { short::crc(key) });
        }
        let _ = key;
        None
    }

    #[inline(never)]
    fn of_any(&self, key: &[u8]) -> u32 {
        let mut crc = self.general.clone();
        crc.update(key);
        crc.finalize()
    }
}

#[cfg(all(target_arch = "x86_64", not(shardis_portable), not(miri)))]
mod short {
    use std::arch::asm;
    use std::arch::x86_64::*;
    use std::ops::RangeInclusive;

    use shardis_bytes::{read_thirds, thirds};

    pub const LENGTHS: RangeInclusive<usize> = 8..=48;
    /// The polynomial, and x^95 divided by it. As everywhere in this CRC, bit 0 is the highest
    /// power.
    const POLYNOMIAL: u64 = 0x1_DB71_0641;
    const QUOTIENT: u64 = 0xB4E5_B025_F701_1641;

    /// How to read a key of one length: as three pairs of words, or up to 16 bytes as one pair.
    #[derive(Clone, Copy)]
    #[repr(C, align(128))]
    struct Plan {
        /// For each word, the bytes that no earlier word has.
        masks: [[u64; 2]; 3],
        factors: [[u64; 2]; 3],
        /// The CRC of a key of this length that is all zeros.
        of_zeros: u32,
    }

    static PLANS: [Plan; 41] = {
        let mut plans = [plan(8); _];
        let mut at = 0;
        while at < plans.len() {
            plans[at] = plan(8 + at);
            at += 1;
        }
        plans
    };

    /// `remainder` times x to the power of `bits`, modulo the polynomial.
    const fn shifted(mut remainder: u32, mut bits: usize) -> u32 {
        while bits > 0 {
            remainder = (remainder >> 1) ^ ((remainder & 1) * (POLYNOMIAL >> 1) as u32);
            bits -= 1;
        }
        remainder
    }

    const fn plan(len: usize) -> Plan {
        let of_zeros = !shifted(u32::MAX, 8 * len);
        let mut plan = Plan { masks: [[0; 2]; 3], factors: [[0; 2]; 3], of_zeros };
        let (mut word, mut covered) = (0, 0);
        while covered < len {
            let offset = match len {
                ..=16 => word * (len - 8),
                _ => thirds(len)[word / 2] + word % 2 * 8,
            };
            if offset + 8 > covered {
                plan.masks[word / 2][word % 2] = u64::MAX << (8 * (covered - offset));
                // A product of bit-reflected numbers comes out one bit short. Shifting by 31
                // instead of 32 makes up for that.
                let factor = shifted(1 << 31, 8 * (len - 8 - offset) + 31);
                plan.factors[word / 2][word % 2] = factor as u64;
                covered = offset + 8;
            }
            word += 1;
        }
        plan
    }

    /// `pclmulqdq`. Its intrinsic cannot be inlined into code that is built for any x86-64.
    ///
    /// # Safety
    /// The processor has the instruction.
    #[inline(always)]
    unsafe fn multiply<const HALVES: u8>(mut a: __m128i, b: __m128i) -> __m128i {
        // SAFETY: the caller guarantees that the processor has the instruction, which touches only
        // these registers.
        unsafe {
            asm!(
                "pclmulqdq {}, {}, {}", inout(xmm_reg) a, in(xmm_reg) b, const HALVES,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        a
    }

    /// # Safety
    /// The processor has `pclmulqdq`, and the key's length is one of [`LENGTHS`].
    #[inline(always)]
    pub unsafe fn crc(key: &[u8]) -> u32 {
        // SAFETY: the caller guarantees `pclmulqdq`, and a length that has an entry in `PLANS`.
        // Each load is of an array or of a word within the key.
        unsafe {
            let plan = PLANS.get_unchecked(key.len() - LENGTHS.start());
            let load = |pair: &[u64; 2]| _mm_load_si128(pair.as_ptr().cast());
            let product = |at: usize, words: __m128i| {
                let (words, factors) =
                    (_mm_and_si128(words, load(&plan.masks[at])), load(&plan.factors[at]));
                _mm_xor_si128(multiply::<0x00>(words, factors), multiply::<0x11>(words, factors))
            };
            let sum = if key.len() > 16 {
                let runs = read_thirds(key);
                let of_run = |at: usize| product(at, _mm_loadu_si128(runs[at].as_ptr().cast()));
                _mm_xor_si128(_mm_xor_si128(of_run(0), of_run(1)), of_run(2))
            } else {
                let word = |at: usize| _mm_loadl_epi64(key.as_ptr().add(at).cast());
                product(0, _mm_unpacklo_epi64(word(0), word(key.len() - 8)))
            };
            let constants = _mm_set_epi64x(POLYNOMIAL as i64, QUOTIENT as i64);
            let multiple = multiply::<0x10>(multiply::<0x00>(sum, constants), constants);
            _mm_cvtsi128_si32(_mm_srli_si128::<8>(_mm_xor_si128(sum, multiple))) as u32
                ^ plan.of_zeros
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn every_length_gives_the_standard_crc() {
        let (crc, mut rng) = (super::Crc::new(), SmallRng::seed_from_u64(1));
        assert_eq!(crc.of(b"123456789"), 0xCBF4_3926);
        for len in (0..70).cycle().take(7000) {
            let key: Vec<u8> = (0..len).map(|_| rng.random()).collect();
            assert_eq!(crc.of(&key), crc32fast::hash(&key), "{len} bytes");
        }
    }
}
