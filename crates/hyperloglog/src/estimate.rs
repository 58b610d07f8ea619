//! Otmar Ertl's estimator, from "New cardinality estimation algorithms for HyperLogLog sketches" (2017).

use crate::register::{RANK_BITS, REGISTERS};

/// How many registers hold each value.
pub(crate) type Histogram = [u32; 64];

/// Counts into eight tables, one for each position in a group of eight registers. Neighbours with
/// equal values then increment different counters, and the increments do not stall each other.
#[inline]
pub(crate) fn histogram(registers: impl Iterator<Item = [u8; 8]>) -> Histogram {
    let mut tables = [[0_u32; 64]; 8];
    for eight in registers {
        tables.iter_mut().zip(eight).for_each(|(table, value)| table[usize::from(value & 63)] += 1);
    }
    std::array::from_fn(|value| tables.iter().map(|table| table[value]).sum())
}

pub(crate) fn estimate(histogram: &Histogram) -> u64 {
    const ALPHA: f64 = 0.5 / std::f64::consts::LN_2;
    let m = REGISTERS as f64;
    let count = |value: usize| f64::from(histogram[value]);
    let saturated = m * tau((m - count(RANK_BITS + 1)) / m);
    let sum = (1..=RANK_BITS).rev().fold(saturated, |sum, value| (sum + count(value)) * 0.5);
    let estimate = (ALPHA * m * m / (sum + m * sigma(count(0) / m))).round();
    (estimate as u64).min(i64::MAX as u64)
}

/// The correction for registers that are zero.
fn sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut weight, mut sum) = (1.0, x);
    loop {
        x *= x;
        let next = sum + x * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, weight * 2.0);
    }
}

/// The correction for registers that can go no higher.
fn tau(mut x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let (mut weight, mut sum) = (0.5, 1.0 - x);
    loop {
        x = x.sqrt();
        let next = sum - (1.0 - x).powi(2) * weight;
        if next == sum {
            return sum / 3.0;
        }
        (sum, weight) = (next, weight * 0.5);
    }
}
