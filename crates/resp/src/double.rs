//! A double as Redis prints it.

use crate::grisu;

/// The text that Redis gives a score: `3`, `0.25`, `1.5e-7`, `1e+21`, `-inf`.
///
/// ```
/// assert_eq!(shardis_resp::DoubleText::new(1e21).as_bytes(), b"1e+21");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct DoubleText {
    bytes: [u8; 31],
    len: u8,
}

impl DoubleText {
    /// Formats `value`, without allocating.
    pub fn new(value: f64) -> Self {
        const PRINTED_AS_INTEGER_MAX: f64 = (1u64 << 62) as f64;
        // The buffer starts as all `0` digits, so padding with zeros only has to advance `len`.
        let mut text = Self { bytes: [b'0'; 31], len: 0 };
        if value.is_nan() {
            text.push(b"nan");
            return text;
        }
        if value.is_sign_negative() {
            text.push(b"-");
        }
        let magnitude = value.abs();
        if magnitude <= PRINTED_AS_INTEGER_MAX && magnitude as i64 as f64 == magnitude {
            text.push(itoa::Buffer::new().format(magnitude as i64).as_bytes());
        } else if magnitude.is_infinite() {
            text.push(b"inf");
        } else {
            let (digits, exponent) = grisu::decimal(magnitude);
            text.push_decimal(itoa::Buffer::new().format(digits).as_bytes(), exponent);
        }
        text
    }

    /// The text, in ASCII.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    fn push(&mut self, part: &[u8]) {
        self.bytes[usize::from(self.len)..][..part.len()].copy_from_slice(part);
        self.len += part.len() as u8;
    }

    /// Writes `digits × 10^exponent`, in the form that Redis picks.
    fn push_decimal(&mut self, digits: &[u8], exponent: i32) {
        let before_point = digits.len() as i32 + exponent;
        let scientific_exponent = before_point - 1;
        if (0..=7).contains(&exponent) {
            self.push(digits);
            self.len += exponent as u8;
        } else if exponent < 0 && (exponent > -7 || scientific_exponent.abs() < 4) {
            let (whole, fraction) = digits.split_at(before_point.max(0) as usize);
            self.push(if whole.is_empty() { b"0" } else { whole });
            self.push(b".");
            self.len += (-before_point).max(0) as u8;
            self.push(fraction);
        } else {
            self.push(&digits[..1]);
            if digits.len() > 1 {
                self.push(b".");
                self.push(&digits[1..]);
            }
            self.push(if scientific_exponent < 0 { b"e" } else { b"e+" });
            self.push(itoa::Buffer::new().format(scientific_exponent).as_bytes());
        }
    }
}
