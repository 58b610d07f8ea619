//! The set against a model, and its promises about memory and randomness.

mod model;

use std::collections::HashMap;
use std::ops::ControlFlow;

use proptest::collection::vec;
use proptest::prelude::{ProptestConfig, any, proptest};
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use shardis_set::{Encoding, Limits, Member, Set, difference, intersection};

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn agrees_with_a_vec_of_members(bytes in vec(any::<u8>(), 0..800)) {
        model::run(&bytes);
    }
}

fn set_of(members: impl IntoIterator<Item = impl ToString>) -> Set {
    let mut set = Set::new();
    for member in members {
        set.insert(&member.to_string(), &Limits::default()).unwrap();
    }
    set
}

#[test]
fn a_big_set_of_16_byte_members_stays_under_31_bytes_a_member() {
    let set = set_of((0..200_000).map(|i| format!("{i:016}")));
    assert!(set.heap_bytes() <= 31 * set.len(), "{}", set.heap_bytes() / set.len());
}

#[test]
fn random_members_are_uniform_in_every_form() {
    const DRAWS_EACH: usize = 400;
    let mut rng = SmallRng::seed_from_u64(1);
    for (set, encoding) in [
        (set_of(0..50), Encoding::Intset),
        (set_of((0..50).map(|i| "x".repeat(i))), Encoding::Listpack),
        (set_of((0..200).map(|i| "x".repeat(i))), Encoding::Hashtable),
    ] {
        assert_eq!(set.view().encoding(), encoding);
        let mut counts = HashMap::new();
        for _ in 0..set.len() * DRAWS_EACH {
            *counts.entry(set.view().random(&mut rng).unwrap().to_vec()).or_insert(0usize) += 1;
        }
        assert_eq!(counts.len(), set.len());
        // Seven standard deviations.
        assert!(counts.values().all(|count| count.abs_diff(DRAWS_EACH) < 140), "{encoding:?}");
    }
}

#[test]
fn a_batch_past_the_limits_makes_a_table_even_of_one_member() {
    let mut set = Set::new();
    set.insert_one_of(513, Member::Integer(1), &Limits::default()).unwrap();
    assert_eq!(set.view().encoding(), Encoding::Hashtable);
}

#[test]
fn algebra_on_big_sets_is_right_and_stops_when_asked() {
    let [twos, threes] = [2, 3].map(|step| set_of((0..60_000).step_by(step)));
    let fives = set_of((0..500).step_by(5));
    let keeping = |kept: &mut Vec<i64>, member: Member<'_>, limit| {
        kept.push(member.to_integer().unwrap());
        if kept.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };

    let mut common = Vec::new();
    let mut views = [twos.view(), fives.view(), threes.view()];
    intersection(&mut views, |member| keeping(&mut common, member, 12));
    assert!(common.into_iter().eq((0..360).step_by(30)));

    let (mut rest, others) = (Vec::new(), [threes.view(), fives.view()]);
    difference(twos.view(), &others, |member| keeping(&mut rest, member, usize::MAX));
    rest.sort();
    let expected = (0..60_000).filter(|i| i % 2 == 0 && i % 3 != 0 && (i % 5 != 0 || *i >= 500));
    assert!(rest.into_iter().eq(expected));
}
