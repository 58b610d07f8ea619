//! Chooses a layer's shape.
//!
//! An item sets four bits of one word in each row, one bit in each 16-bit lane. So a lookup reads a
//! quarter of the words that a textbook filter reads, at a cost of about a tenth more bits at any
//! error rate. Rows are independent, so a layer's error rate is a row's rate raised to the number
//! of rows.
//!
//! Layer `i` of a scaling filter gets 1 / ((i + 1)(i + 2)) of the requested error rate. These
//! shares sum to less than one however many layers there are. They also shrink slowly: the eleventh
//! is 1/132, where halving each time would give 1/2048.
//!
//! Only `+ - * /` are used, which IEEE 754 defines exactly, so that every platform builds the same
//! bytes from the same calls.

use crate::Error;
use crate::format::{Header, Shape};

pub(crate) const MAX_ROWS: u32 = 64;

/// A filter's actual error rate varies around the expected one, so layers are sized for this
/// fraction of the requested rate.
const MARGIN: f64 = 0.9;
/// The highest error rate that a filter is sized for. A higher one would save at most three bits
/// per item.
const LOOSEST_RATE: f64 = 0.25;
/// The lowest error rate that a layer is sized for. Below it, collisions of the 128-bit hash
/// outnumber the filter's own errors.
const TIGHTEST_RATE: f64 = 1e-39;

#[inline]
pub(crate) fn is_rate(rate: f64) -> bool {
    rate > 0.0 && rate < 1.0
}

/// The smallest layer for `capacity` items that can follow the layers that `header` counts.
pub(crate) fn next_layer(header: &Header, capacity: u64) -> Result<Shape, Error> {
    let asked = header.error_rate.min(LOOSEST_RATE);
    let index = f64::from(header.layers);
    let share = header.expansion.map_or(1.0, |_| 1.0 / ((index + 1.0) * (index + 2.0)));
    let rate = (asked * share * MARGIN).max(TIGHTEST_RATE);
    // Inserting a false positive does not raise the item count, so a full layer has been given a
    // few more items than its capacity.
    let items = (capacity as f64 * (1.0 + rate)).ceil() as u64;

    // A row uses its bits best at a false-positive rate of about 1 in 14. Fewer rows are faster, so
    // they win a tie.
    let most_rows = (1..MAX_ROWS).find(|&rows| power(1.0 / 14.0, rows.into()) <= rate);
    let most_rows = most_rows.unwrap_or(MAX_ROWS);
    ((most_rows - 1).max(1)..=most_rows)
        .filter_map(|rows| Some(Shape { capacity, rows, row_words: row_words(items, rows, rate)? }))
        .min_by_key(Shape::words)
        .ok_or(Error::TooLarge)
}

/// The fewest words in each of `rows` rows that hold `items` within `rate`.
fn row_words(items: u64, rows: u32, rate: f64) -> Option<u32> {
    let is_enough = |words| power(row_rate(items, words), rows.into()) <= rate;
    // Two words per item is far more than a row needs at any error rate.
    let mut enough = u32::try_from(items.saturating_mul(2)).unwrap_or(u32::MAX);
    if !is_enough(enough) {
        return None;
    }
    let mut too_few = 0;
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        if is_enough(middle) {
            enough = middle;
        } else {
            too_few = middle;
        }
    }
    Some(enough)
}

/// A row's false-positive rate: the chance that an item never added finds its four bits set. It is
/// computed by inclusion-exclusion.
fn row_rate(items: u64, words: u32) -> f64 {
    let all_clear = |bits| {
        let set_by_one_item = (1.0 - power(15.0 / 16.0, bits)) / f64::from(words);
        power(1.0 - set_by_one_item, items)
    };
    1.0 - 4.0 * all_clear(1) + 6.0 * all_clear(2) - 4.0 * all_clear(3) + all_clear(4)
}

/// Raises `base` to `exponent`. `f64::powi` is avoided because its rounding may differ between
/// platforms.
fn power(mut base: f64, mut exponent: u64) -> f64 {
    let mut product = 1.0;
    while exponent > 0 {
        if exponent & 1 == 1 {
            product *= base;
        }
        base *= base;
        exponent >>= 1;
    }
    product
}
