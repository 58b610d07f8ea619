//! The 80-bit float in which Redis on x86-64 does `INCRBYFLOAT`.

use std::cmp::Ordering;
use std::fmt;

use rustc_apfloat::ieee::X87DoubleExtended as X87;
use rustc_apfloat::{Float, Round, Status};

/// Redis refuses text of this length or more.
const MAX_TEXT_BYTES: usize = 5 << 10;
const DECIMALS: u32 = 17;
/// With an exponent beyond this, any text of an allowed length rounds to infinity or to zero.
const MAX_EXPONENT: i64 = 99_999;

/// An x87 `long double`. It prints as Redis does, to 17 decimals, so 0.1 + 0.2 is 0.3.
/// An `f64` converts through its shortest decimal text, as a client would send it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LongDouble(X87);

impl LongDouble {
    /// Reads decimal or hexadecimal text, or `inf`. Refuses NaN, spaces, and a number that would
    /// round to infinity or to zero.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT_BYTES)?;
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let magnitude = short_decimal(unsigned).or_else(|| any_number(unsigned))?;
        Some(Self(if text.starts_with('-') { -magnitude } else { magnitude }))
    }

    /// Returns whether the number is neither infinite nor NaN.
    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// Returns the `f64` nearest to the number's printed text.
    pub fn to_f64(self) -> f64 {
        self.to_string().parse().expect("it prints as a float")
    }

    pub(crate) fn largest() -> Self {
        Self(X87::largest())
    }
}

/// Parses a plain decimal of up to 19 digits. The digits and the power of ten are then both exact
/// in an `X87`, so one division rounds correctly.
fn short_decimal(text: &str) -> Option<X87> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if !(1..=19).contains(&(whole.len() + fraction.len())) {
        return None;
    }
    let digits = digits
        .try_fold(0, |sum, digit| Some(sum * 10 + char::from(digit).to_digit(10)? as u128))?;
    Some(
        (X87::from_u128(digits).value / X87::from_u128(10u128.pow(fraction.len() as u32)).value)
            .value,
    )
}

/// Parses any unsigned number in C's grammar, by rewriting it in a form that `rustc_apfloat`
/// accepts.
fn any_number(text: &str) -> Option<X87> {
    let text = text.to_ascii_lowercase();
    if text == "inf" || text == "infinity" {
        return Some(X87::INFINITY);
    }
    let (prefix, radix, mark) =
        if text.starts_with("0x") { ("0x", 16, 'p') } else { ("", 10, 'e') };
    let body = &text[prefix.len()..];
    let (mantissa, exponent) = body.split_once(mark).unwrap_or((body, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.chars().chain(fraction.chars());
    let exponent_digits = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    if digits().next().is_none()
        || !digits().all(|digit| digit.is_digit(radix))
        || exponent_digits.is_empty()
        || !exponent_digits.bytes().all(|digit| digit.is_ascii_digit())
    {
        return None;
    }
    if digits().all(|digit| digit == '0') {
        return Some(X87::ZERO);
    }
    let exponent =
        exponent.parse::<i64>().ok().filter(|it| (-MAX_EXPONENT..MAX_EXPONENT).contains(it))?;
    let spelled = format!("{prefix}0{whole}.{fraction}0{mark}{exponent}");
    let parsed = X87::from_str_r(&spelled, Round::NearestTiesToEven).ok()?;
    (!parsed.status.contains(Status::OVERFLOW) && !parsed.value.is_zero()).then_some(parsed.value)
}

impl From<f64> for LongDouble {
    fn from(value: f64) -> Self {
        Self::parse(shardis_resp::DoubleText::new(value).as_bytes()).unwrap_or(Self(X87::NAN))
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.0.partial_cmp(&other.0)
    }
}

impl std::ops::Add for LongDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }
}

impl std::ops::Neg for LongDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl fmt::Display for LongDouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if !self.is_finite() {
            return write!(f, "{sign}{}", if self.0.is_nan() { "nan" } else { "inf" });
        }
        let bits = self.0.to_bits();
        let mantissa = bits as u64;
        let exponent = (bits >> 64 & 0x7FFF) as i32 - 16383 - 63;
        if exponent >= 0 {
            return write!(f, "{sign}{}", shifted_digits(mantissa, exponent as u32));
        }
        let unit = 10u128.pow(DECIMALS);
        let scaled = u128::from(mantissa) * unit;
        let shift = exponent.unsigned_abs().min(127);
        // Rounds to the nearest, with ties to even.
        let rounded = (scaled + (1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift;
        let whole = rounded / unit;
        let mut fraction = (rounded % unit) as u64;
        let mut width = DECIMALS as usize;
        if fraction == 0 {
            return write!(f, "{}{whole}", if whole == 0 { "" } else { sign });
        }
        while fraction.is_multiple_of(10) {
            fraction /= 10;
            width -= 1;
        }
        write!(f, "{sign}{whole}.{fraction:0width$}")
    }
}

/// The decimal digits of `mantissa << shift`, for a mantissa that is not zero.
fn shifted_digits(mantissa: u64, mut shift: u32) -> String {
    const BASE: u128 = 10u128.pow(19);
    let mut limbs = vec![u128::from(mantissa)];
    loop {
        let step = shift.min(60);
        let mut carry = 0;
        for limb in &mut limbs {
            let sum = (*limb << step) + carry;
            (*limb, carry) = (sum % BASE, sum / BASE);
        }
        if carry > 0 {
            limbs.push(carry);
        }
        shift -= step;
        if shift == 0 {
            let digits: String = limbs.iter().rev().map(|limb| format!("{limb:019}")).collect();
            return digits.trim_start_matches('0').into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sums are what Redis 8.8 on x86-64 answers.
    #[test]
    fn sums_have_the_digits_of_redis() {
        for (first, second, sum) in [
            ("0.1", "0.2", "0.3"),
            ("10.5", "0.1", "10.6"),
            ("5.0e3", "2.0e2", "5200"),
            ("-1e-30", "0", "0"),
            ("0x1.8p1", "-.5", "2.5"),
            ("1e30", "1", "1000000000000000000024696061952"),
            ("1000", "0.1", "1000.09999999999999998"),
        ] {
            let parse = |text: &str| LongDouble::parse(text.as_bytes()).unwrap();
            assert_eq!((parse(first) + parse(second)).to_string(), sum);
        }
    }

    #[test]
    fn malformed_and_unrepresentable_text_is_refused() {
        for text in ["", " 1", "1 ", ".", "1e", "--1", "nan", "0x", "1e5000", "1e-5000", "1\0"] {
            assert_eq!(LongDouble::parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
