//! The counter against its model, its error, and bytes from Redis.

mod model;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shardis_hyperloglog::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn both_forms_agree_and_damage_is_an_error(bytes in vec(any::<u8>(), 0..600)) {
        model::run(&bytes);
    }
}

#[test]
fn one_item_gives_the_bytes_that_redis_has() {
    let mut bytes = empty();
    assert_eq!(add(&mut bytes, [Register::of(b"a")], Limits::default()), Ok(true));
    assert_eq!(bytes, b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80q\xa6\x84NW");
}

#[test]
fn the_count_stays_within_three_standard_errors() {
    let (mut bytes, mut added) = (empty(), 0_u32);
    for total in [10, 1000, 30_000, 300_000] {
        add(
            &mut bytes,
            (added..total).map(|it| Register::of(&it.to_le_bytes())),
            Limits::default(),
        )
        .unwrap();
        added = total;
        let count = Counter::open(&bytes).unwrap().count().unwrap();
        assert!(
            count.abs_diff(total.into()) as f64 <= f64::from(total) * 0.0243,
            "{count} for {total}"
        );
    }
    assert_eq!(bytes.len(), DENSE_BYTES);
}
