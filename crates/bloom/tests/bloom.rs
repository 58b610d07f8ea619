//! The filter against its model, its error rate, and its stored format.

mod model;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shardis_bloom::{BloomFilter, Error, Filter, Options};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn never_forgets_an_item(bytes in vec(any::<u8>(), 0..200)) {
        model::run(&bytes);
    }
}

/// Adds numbers until the filter has `layers` layers, all full.
fn filled(options: Options, layers: u32) -> BloomFilter {
    let mut filter = BloomFilter::new(options).unwrap();
    let mut numbers = 0_u64..;
    while filter.info().layers < layers || filter.info().items < filter.info().capacity {
        filter.insert(numbers.next().unwrap().to_le_bytes()).unwrap();
    }
    assert!((0..numbers.start).all(|number| filter.contains(number.to_le_bytes())));
    filter
}

fn measured_rate(filter: &BloomFilter, trials: u32) -> f64 {
    let wrong = (0..trials).filter(|stranger| filter.contains(stranger.to_le_bytes())).count();
    wrong as f64 / f64::from(trials)
}

#[test]
fn keeps_its_error_rate_through_ten_expansions() {
    for (capacity, rate, expansion) in [(100, 0.01, 2), (50, 0.1, 2), (2000, 0.001, 1)] {
        let filter = filled(Options::new(capacity, rate).expansion(expansion), 11);
        let measured = measured_rate(&filter, (300.0 / rate) as u32);
        assert!(measured <= rate, "asked for {rate}, measured {measured}");
    }
}

#[test]
fn a_full_non_scaling_filter_is_near_its_error_rate_and_refuses_more() {
    for rate in [0.1, 0.01, 0.001] {
        let mut filter = filled(Options::new(20_000, rate).non_scaling(), 1);
        let measured = measured_rate(&filter, (1000.0 / rate) as u32);
        assert!((rate * 0.7..=rate).contains(&measured), "asked for {rate}, measured {measured}");
        let stranger = ["a", "b", "c"].into_iter().find(|item| !filter.contains(item)).unwrap();
        assert_eq!(filter.insert(stranger), Err(Error::Full));
    }
}

#[test]
fn sizes_are_those_in_the_readme() {
    let bits = |options: Options| format!("{:.1}", options.bytes().unwrap() as f64 * 8.0 / 1e6);
    let sizes = [0.01, 0.001, 0.0001].map(|rate| Options::new(1_000_000, rate));
    let sizes =
        sizes.map(|options| format!("| {} | {} |", bits(options.non_scaling()), bits(options)));
    assert!(sizes.iter().all(|row| include_str!("../README.md").contains(row)), "{sizes:?}");
}

#[test]
fn bytes_follow_the_documented_format() {
    let mut filter = BloomFilter::new(Options::default()).unwrap();
    filter.insert("").unwrap();
    let (rows, row_words) = (2_u32, 10_u32);
    // The published XXH3-128 of no bytes.
    let (high, low) = (0x99aa_06d3_0147_98d8_u64 | 1, 0x6001_c324_468d_497f_u64);
    let mut words = vec![0_u64; (rows * row_words) as usize];
    for row in 0..rows {
        let seed = low.wrapping_add(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(row.into()));
        let product = u128::from(seed) * u128::from(high);
        let m = product as u64 ^ (product >> 64) as u64;
        let word = row * row_words + ((u128::from(m) * u128::from(row_words)) >> 64) as u32;
        words[word as usize] = (0..4).map(|i| 1 << (16 * i + ((m >> (4 * i)) & 15))).sum();
    }
    let header =
        [0.01_f64.to_bits(), 1, 2 | 1 << 32, 100, u64::from(rows) | u64::from(row_words) << 32];
    let numbers = header.into_iter().chain(words).flat_map(u64::to_le_bytes);
    assert_eq!(
        filter.as_bytes(),
        b"SHBLOOM\x01".iter().copied().chain(numbers).collect::<Vec<_>>()
    );
}

#[test]
fn a_borrowed_filter_asks_for_room_and_goes_on() {
    let options = Options::new(1, 0.001);
    let mut bytes = vec![0xff; options.bytes().unwrap()];
    let mut filter = Filter::create(bytes.as_mut_slice(), options).unwrap();
    assert_eq!(filter.insert("first"), Ok(true));
    let total_bytes = filter.bytes_after(1).unwrap();
    assert_eq!(filter.insert("second"), Err(Error::NeedsRoom { total_bytes }));

    bytes.resize(total_bytes, 0xff);
    let mut filter = Filter::open(bytes).unwrap();
    assert_eq!(filter.insert("second"), Ok(true));
    assert!(filter.contains("first") && !filter.contains("third"));
}

#[test]
fn bad_input_is_named() {
    for rate in [0.0, 1.0, -0.5, f64::NAN] {
        assert_eq!(Options::new(10, rate).bytes(), Err(Error::BadErrorRate));
    }
    assert_eq!(Options::new(0, 0.1).bytes(), Err(Error::ZeroCapacity));
    assert_eq!(Options::new(10, 0.1).expansion(0).bytes(), Err(Error::ZeroExpansion));
    assert_eq!(Options::new(u64::MAX, 0.1).bytes(), Err(Error::TooLarge));
    assert_eq!(Filter::open("text").unwrap_err(), Error::NotAFilter);
    assert_eq!(Filter::open(b"SHBLOOM\x01cut short").unwrap_err(), Error::Damaged);
}
