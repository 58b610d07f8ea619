//! The listpack against a model, and its promises about memory.

mod model;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shardis_heap::HeapVec;
use shardis_listpack::{MAX_ROWS, Pairs, Sequence};

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn agrees_with_a_vec_of_rows(bytes in vec(any::<u8>(), 0..1500)) {
        model::run(&bytes);
    }
}

#[test]
fn ten_small_pairs_take_three_extra_bytes_each() {
    let mut pairs = Pairs::new();
    for i in 0..10 {
        pairs.push([format!("field{i}").as_bytes(), b"0123456789"]);
    }
    assert_eq!(pairs.as_bytes().len(), 10 * (6 + 10 + 3) + 2);
}

#[test]
fn a_small_buffer_is_reused_and_a_big_one_follows_removals_down() {
    let mut items = Sequence::from_bytes(HeapVec::with_capacity(1024));
    items.push([b"only"]);
    items.remove(0);
    assert_eq!(items.heap_bytes(), 1024);

    (0..1000).for_each(|_| items.push([&[7; 16]]));
    assert!(items.heap_bytes() <= items.as_bytes().len() * 9 / 8);
    items.remove_range(10..1000);
    assert!(items.heap_bytes() < 256);
}

#[test]
fn a_full_wide_listpack_does_not_end_in_the_reserved_byte() {
    let mut items = Sequence::new();
    items.insert_all(0, std::iter::repeat_n([&b""[..]], MAX_ROWS - 1));
    items.push([&[0; 300]]);
    assert_eq!(items.len(), MAX_ROWS);
    assert_ne!(items.as_bytes().last(), Some(&0xFF));
}
