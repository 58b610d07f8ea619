//! Numeric arguments, accepted and refused exactly as Redis does.

pub use shardis_bytes::parse_i64;

/// Reads a score or a weight: decimal, hexadecimal (`0x1.8p1`) or `inf`.
///
/// Refuses NaN, surrounding spaces, and a number that would round to infinity or to zero.
#[inline]
pub fn parse_f64(text: &[u8]) -> Option<f64> {
    match parse_i64(text) {
        Some(integer) => Some(integer as f64),
        None => parse_float(text).filter(|float| float.in_range).map(|float| float.value),
    }
}

/// Reads a bound of a score range, for which Redis takes whatever C's `strtod` does.
///
/// Beyond [`parse_f64`], the text may be empty (zero), begin with spaces, end at a NUL byte, or
/// round to infinity or to zero.
pub fn parse_f64_lenient(text: &[u8]) -> Option<f64> {
    let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
    if text.is_empty() {
        return Some(0.0);
    }
    let spaces = text.iter().take_while(|&&byte| is_c_space(byte)).count();
    parse_float(&text[spaces..]).map(|float| float.value)
}

/// C's `isspace`. Unlike `u8::is_ascii_whitespace`, it includes the vertical tab.
pub(crate) fn is_c_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

struct Float {
    value: f64,
    in_range: bool,
}

fn parse_float(text: &[u8]) -> Option<Float> {
    let text = str::from_utf8(text).ok()?;
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let hex = unsigned.strip_prefix("0x").or_else(|| unsigned.strip_prefix("0X"));
    let value = match hex {
        Some(hex) if text.starts_with('-') => -parse_hex(hex)?,
        Some(hex) => parse_hex(hex)?,
        None => text.parse().ok().filter(|value: &f64| !value.is_nan())?,
    };
    let in_range = if value == 0.0 {
        let exponent_marks = if hex.is_some() { ['p', 'P'] } else { ['e', 'E'] };
        let mantissa = hex.unwrap_or(unsigned).split(exponent_marks).next()?;
        mantissa.bytes().all(|byte| matches!(byte, b'0' | b'.'))
    } else {
        value.is_finite() || unsigned.starts_with(['i', 'I'])
    };
    Some(Float { value, in_range })
}

/// Reads what follows `0x`, rounding to nearest, ties to even.
fn parse_hex(text: &str) -> Option<f64> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};

    let (mantissa, exponent) = text.split_once(['p', 'P']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut exponent = i64::from(match exponent.parse::<i32>() {
        Ok(exponent) => exponent,
        Err(_) if !exponent.bytes().skip(1).all(|byte| byte.is_ascii_digit()) => return None,
        Err(error) if *error.kind() == PosOverflow => i32::MAX,
        Err(error) if *error.kind() == NegOverflow => i32::MIN,
        Err(_) => return None,
    });
    exponent -= 4 * fraction.len() as i64;
    let mut bits = 0u64;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(16)?);
        if bits >> 60 == 0 {
            bits = bits << 4 | digit;
        } else {
            // Digits that no longer fit in `bits` matter only to break a tie in rounding.
            bits |= u64::from(digit != 0);
            exponent += 4;
        }
    }
    if bits == 0 {
        return Some(0.0);
    }
    let top_bit = exponent + i64::from(bits.ilog2());
    if top_bit > 1023 {
        return Some(f64::INFINITY);
    }
    let last_bit = (top_bit - 52).max(-1074);
    let dropped = (last_bit - exponent).min(65);
    let kept = if dropped <= 0 {
        bits << -dropped
    } else {
        let bits = u128::from(bits);
        ((bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped) as u64
    };
    // Adding lets the implicit bit, and any carry from rounding, flow into the exponent field.
    Some(f64::from_bits((((last_bit + 1074) as u64) << 52) + kept))
}
