//! Chooses a layer's shape.
//!
//! An item sets four bits, one in each 16-bit lane, of one word in each row. A lookup so reads a
//! quarter of the words that a textbook filter reads, for about a tenth more bits at any error rate.
//! Rows are independent, so a layer's rate is a row's rate to the power of the rows.
//!
//! Layer `i` of a scaling filter gets 1 / ((i + 1)(i + 2)) of the asked rate. These shares sum to
//! less than one however many layers there are, and the eleventh is 1/132 where halving would give
//! 1/2048.
//!
//! Only `+ - * /` are used, which IEEE 754 defines exactly, so that every platform builds the same
//! bytes from the same calls.

use crate::Error;
use crate::format::{Header, Shape};

pub(crate) const MAX_ROWS: u32 = 64;

/// A given filter's rate scatters around the expected one, so aim this far under what was asked.
const MARGIN: f64 = 0.9;
/// A looser filter would save at most three bits an item.
const LOOSEST_RATE: f64 = 0.25;
/// Below this, collisions of the 128-bit hash outnumber the filter's own errors.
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
    // An item wrongly found present is not counted, so a full layer has absorbed a few more.
    let items = (capacity as f64 * (1.0 + rate)).ceil() as u64;

    // A row is most compact when it passes about one stranger in 14. Fewer rows are faster, so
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
    // Two words an item is far more than any rate asks of a row.
    let mut enough = u32::try_from(items.saturating_mul(2)).unwrap_or(u32::MAX);
    if !is_enough(enough) {
        return None;
    }
    let mut too_few = 0;
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        *(if is_enough(middle) { &mut enough } else { &mut too_few }) = middle;
    }
    Some(enough)
}

/// The chance that a stranger finds its four bits set, by inclusion and exclusion.
fn row_rate(items: u64, words: u32) -> f64 {
    let all_clear = |bits| {
        let set_by_one_item = (1.0 - power(15.0 / 16.0, bits)) / f64::from(words);
        power(1.0 - set_by_one_item, items)
    };
    1.0 - 4.0 * all_clear(1) + 6.0 * all_clear(2) - 4.0 * all_clear(3) + all_clear(4)
}

/// `f64::powi` may round differently from one platform to the next.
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
