//! The hash against a model, and its promises about memory and expiry.

mod model;

use proptest::collection::vec;
use proptest::prelude::{ProptestConfig, any, proptest};
use proptest::test_runner::RngSeed;
use shardis_hash::{Deadline, Encoding, Hash, Limits};

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn agrees_with_a_vec_of_entries(bytes in vec(any::<u8>(), 0..600)) {
        model::run(&bytes);
    }
}

fn filled(fields: usize, pair: impl Fn(usize) -> [String; 2]) -> Hash {
    let mut hash = Hash::new();
    for [field, value] in (0..fields).map(pair) {
        hash.insert(field.as_bytes(), value.as_bytes(), &Limits::default()).unwrap();
    }
    hash
}

#[test]
fn small_hashes_cost_little_beyond_their_strings() {
    let ten = filled(10, |i| [format!("field{i}"), format!("{i:010}")]);
    assert_eq!(ten.as_packed().unwrap().len(), 192);
    let hundred = filled(100, |i| [format!("key_{i}"), format!("value_{i}")]);
    assert!(hundred.heap_bytes() <= 1750);
}

#[test]
fn a_big_hash_of_16_byte_strings_stays_under_47_bytes_a_field() {
    let hash = filled(200_000, |i| [format!("{i:016}"), format!("{i:016}")]);
    assert!(hash.heap_bytes() <= 47 * hash.len(), "{}", hash.heap_bytes() / hash.len());
}

#[test]
fn the_default_limits_are_inclusive() {
    let encoding = |fields, length: usize| {
        filled(fields, |i| [i.to_string(), "v".repeat(length)]).view().encoding()
    };
    assert_eq!(encoding(512, 64), Encoding::Listpack);
    assert_eq!(encoding(513, 1), Encoding::Hashtable);
    assert_eq!(encoding(1, 65), Encoding::Hashtable);
}

#[test]
fn a_big_hash_expires_in_deadline_order_and_gives_its_memory_back() {
    const FIELDS: u64 = 20_000;
    let mut hash = Hash::new();
    for deadline in (0..FIELDS).map(|i| i * 7919 % FIELDS + 1) {
        let (field, limits) = (deadline.to_le_bytes(), Limits::default());
        hash.update(&field, Deadline::At(deadline), &limits, |_| Some(b"value")).unwrap();
    }
    let (snapshot, full_bytes) = (hash.clone(), hash.heap_bytes());

    let mut next = 1u64;
    for now in (100..FIELDS).step_by(100) {
        assert_eq!(hash.view().at(now).len() as u64, FIELDS - now);
        hash.remove_expired_up_to(now, usize::MAX, |field| {
            assert_eq!(field, next.to_le_bytes());
            next += 1;
        });
        assert_eq!(next, now + 1);
    }
    assert!(hash.heap_bytes() < full_bytes / 8, "{} of {full_bytes}", hash.heap_bytes());
    assert_eq!(snapshot.view().at(FIELDS / 2).iter().count() as u64, FIELDS / 2);
}
