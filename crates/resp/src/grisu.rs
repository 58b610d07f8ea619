//! Decimal digits of a double by Grisu2 (Loitsch, "Printing floating-point numbers quickly and
//! accurately with integers", 2010).
//!
//! The value and the two midpoints to its neighbours are scaled by a power of ten into 64-bit fixed
//! point, and digits are produced until the rest lies between the midpoints. The digits always read
//! back as the same double, but now and then are not the shortest: 1e23 gives 9999999999999999e7.
//! Redis prints these digits, which is why a shortest-digits library will not do.

/// `bits × 2^exponent`, with the top bit set.
#[derive(Clone, Copy)]
struct Binary {
    bits: u64,
    exponent: i32,
}

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Every eighth power of ten, worked out with 120 bits and rounded to 64.
static POWERS: [Binary; 87] = {
    let mut powers = [Binary { bits: 0, exponent: 0 }; 87];
    let mut index = 0;
    while index < powers.len() {
        let mut left = FIRST_POWER + POWER_STEP * index as i32;
        let (mut bits, mut exponent) = (1u128 << 127, -127);
        while left != 0 {
            (bits, exponent) =
                if left > 0 { ((bits >> 4) * 10, exponent + 4) } else { (bits / 10, exponent) };
            exponent -= bits.leading_zeros() as i32;
            bits <<= bits.leading_zeros();
            left -= left.signum();
        }
        powers[index] = Binary { bits: round_to_high_half(bits), exponent: exponent + 64 };
        index += 1;
    }
    powers
};

const fn round_to_high_half(wide: u128) -> u64 {
    ((wide + (1 << 63)) >> 64) as u64
}

/// A power of ten and its decimal exponent. Scaling a number with this binary exponent by that
/// power leaves 32 to 60 fraction bits. If two powers qualify, the first guess picks the one that
/// Redis picks.
fn scale_for(exponent: i32) -> (Binary, i32) {
    let guess = (f64::from(-(exponent + 87)) * std::f64::consts::LOG10_2) as i32;
    let mut index = (guess - FIRST_POWER) / POWER_STEP;
    loop {
        let power = POWERS[index as usize];
        match exponent + power.exponent + 64 {
            ..-60 => index += 1,
            -31.. => index -= 1,
            _ => return (power, FIRST_POWER + POWER_STEP * index),
        }
    }
}

/// `(digits, exponent)` such that `digits × 10^exponent` reads back as `value`, which must be
/// finite and above zero.
pub(crate) fn decimal(value: f64) -> (u64, i32) {
    const IMPLICIT_BIT: u64 = 1 << 52;
    let (field, fraction) = ((value.to_bits() >> 52) as i32, value.to_bits() % IMPLICIT_BIT);
    let (bits, exponent) =
        if field == 0 { (fraction, -1074) } else { (fraction | IMPLICIT_BIT, field - 1075) };

    let shift = bits.leading_zeros();
    let half_gap = 1 << (shift - 1);
    let half_gap_below = if bits == IMPLICIT_BIT { half_gap / 2 } else { half_gap };
    let (bits, exponent) = (bits << shift, exponent - shift as i32);

    let (power, power_exponent) = scale_for(exponent);
    let scaled = |bits: u64| round_to_high_half(u128::from(bits) * u128::from(power.bits));
    // Moving each midpoint inwards by one unit allows for the rounding error of scaling.
    let high = scaled(bits + half_gap) - 1;
    let mut window = high - (scaled(bits - half_gap_below) + 1);
    let mut to_value = high - scaled(bits);

    let point = -(exponent + power.exponent + 64);
    let one = 1u64 << point;
    let (whole, mut fraction) = (high >> point, high & (one - 1));
    for place in (0..=whole.ilog10()).rev() {
        let unit = 10u64.pow(place);
        let rest = ((whole % unit) << point) + fraction;
        if rest <= window {
            let digits = whole / unit - steps_down(rest, unit << point, window, to_value);
            return (digits, place as i32 - power_exponent);
        }
    }
    let (mut digits, mut place) = (whole, 0);
    while fraction >= window {
        fraction *= 10;
        digits = digits * 10 + (fraction >> point);
        fraction &= one - 1;
        window *= 10;
        to_value *= 10;
        place -= 1;
    }
    (digits - steps_down(fraction, one, window, to_value), place - power_exponent)
}

/// By how much to lower the last digit, worth `unit`, to come nearest the value within the window.
/// Distances are measured down from the upper midpoint.
fn steps_down(mut at: u64, unit: u64, window: u64, value: u64) -> u64 {
    let mut steps = 0;
    while at < value && window - at >= unit && (at + unit).abs_diff(value) < value - at {
        at += unit;
        steps += 1;
    }
    steps
}
