//! Numbers as Lua 5.1 has them.

/// How many significant digits Lua 5.1 writes.
pub(crate) const DIGITS: usize = 14;

/// Formats a number as C's `%.*g` does.
pub(crate) fn text(number: f64, digits: usize) -> String {
    if !number.is_finite() {
        let sign = if number.is_sign_negative() { "-" } else { "" };
        return [sign, if number.is_nan() { "nan" } else { "inf" }].concat();
    }
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
            .to_owned()
    };
    let scientific = format!("{number:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("it has an exponent");
    match exponent.parse::<isize>().expect("it is a number") {
        exponent if (-4..digits as isize).contains(&exponent) => {
            trimmed(&format!("{number:.*}", (digits as isize - 1 - exponent) as usize))
        }
        exponent => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// Converts to an integer as a C cast does on x86-64: anything out of range becomes `i64::MIN`.
pub(crate) fn truncated(number: f64) -> i64 {
    if number < -(i64::MIN as f64) { number as i64 } else { i64::MIN }
}

#[test]
fn numbers_are_written_as_c_writes_them() {
    let numbers = [
        0.1 + 0.2,
        1e14,
        99_999_999_999_999.5,
        123_456_789_012_345.0,
        -1e-5,
        0.000_12,
        -0.0,
        1e100,
    ];
    let expected =
        ["0.3", "1e+14", "1e+14", "1.2345678901234e+14", "-1e-05", "0.00012", "-0", "1e+100"];
    assert_eq!(numbers.map(|it| text(it, DIGITS)), expected);
}
