//! The list against its model, and what it promises about memory.

mod model;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shardis_list::{Encoding, End, Limits, List};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn agrees_with_a_deque(bytes in vec(any::<u8>(), 0..600)) {
        model::run(&bytes);
    }
}

fn overhead_per_element(list: &List) -> f64 {
    (list.heap_bytes() - list.view().element_bytes()) as f64 / list.len() as f64
}

#[test]
fn short_elements_cost_under_a_byte_and_a_half_from_either_end() {
    for end in [End::Left, End::Right] {
        let mut list = List::new();
        (0..100_000_u128).for_each(|number| list.push(end, &number.to_le_bytes()));
        assert!(overhead_per_element(&list) < 1.5, "{}", overhead_per_element(&list));
    }
}

#[test]
fn elements_of_mixed_lengths_leave_little_slack() {
    for longest in [40, 300, 5000, 20_000] {
        let list: List = (0..5000).map(|at| vec![0; at * 7919 % longest]).collect();
        let allowed = 3.0 + longest as f64 / 2.0 * 0.08;
        assert!(
            overhead_per_element(&list) < allowed,
            "{longest}: {}",
            overhead_per_element(&list)
        );
    }
}

#[test]
fn memory_goes_back_as_the_list_shrinks() {
    let full: List = (0..100_000).map(|at| if at % 200 == 0 { "keep" } else { "drop" }).collect();
    let mut sieved = full.clone();
    assert_eq!(sieved.remove_equal(b"drop", End::Right, usize::MAX), 99_500);
    assert!(sieved.heap_bytes() < 4096, "{}", sieved.heap_bytes());

    let mut trimmed = full;
    trimmed.trim(50_000..50_500);
    assert!(trimmed.heap_bytes() < 8192, "{}", trimmed.heap_bytes());
    trimmed.trim(0..10);
    assert!(trimmed.as_packed().is_some());
}

#[test]
fn a_packed_list_stays_within_512_bytes() {
    for len in [0, 1, 100, 255, 256, 490] {
        let mut list: List = ["a"; 60].into_iter().collect();
        while let Some(packed) = list.as_packed() {
            assert!(packed.len() <= 512, "{} bytes with elements of {len}", packed.len());
            list.push(End::Left, &vec![7; len]);
        }
    }
}

#[test]
fn the_encoding_is_named_by_redis_limits() {
    let encoding = |len, max_listpack_size| {
        let list: List = vec![[b'x'; 16]; len].into_iter().collect();
        list.view().encoding(Limits { max_listpack_size })
    };
    assert_eq!([encoding(5, 5), encoding(454, -2), encoding(1, 0)], [Encoding::Listpack; 3]);
    assert_eq!([encoding(6, 5), encoding(455, -2), encoding(300, -1)], [Encoding::Quicklist; 3]);
}
