//! The model, and what only large sets show.

mod model;

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use shardis_zset::{Encoding, Limits, ZSet};

fn member(number: usize) -> Vec<u8> {
    format!("member:{number:09}").into()
}

fn build(entries: impl IntoIterator<Item = (usize, f64)>) -> ZSet {
    let mut zset = ZSet::new();
    for (number, score) in entries {
        zset.insert(&member(number), score, Limits::default()).unwrap();
    }
    zset
}

fn shuffled(len: usize) -> Vec<usize> {
    let mut numbers: Vec<_> = (0..len).collect();
    numbers.shuffle(&mut StdRng::seed_from_u64(1));
    numbers
}

#[test]
fn unpacks_just_past_either_limit() {
    let mut zset = build((0..128).map(|number| (number, 1.0)));
    zset.insert(&member(5), 2.0, Limits::default()).unwrap();
    assert_eq!(zset.view().encoding(), Encoding::Listpack);
    zset.insert(b"one more", 2.0, Limits::default()).unwrap();
    assert_eq!(zset.view().encoding(), Encoding::Skiplist);

    for (bytes, encoding) in [(64, Encoding::Listpack), (65, Encoding::Skiplist)] {
        let mut zset = ZSet::new();
        zset.insert(&vec![b'x'; bytes], 0.0, Limits::default()).unwrap();
        assert_eq!(zset.view().encoding(), encoding);
    }
}

#[test]
fn a_large_tied_set_answers_lexical_ranges() {
    let zset = build(shuffled(40_000).into_iter().map(|number| (2 * number, 7.0)));
    zset.view().check_invariants();
    for number in (0..79_000).step_by(37) {
        let (start, end) = (member(number), member(number + 501));
        let ranks = zset.view().ranks_by_lex(&start[..]..=&end[..]);
        assert_eq!(ranks, number.div_ceil(2)..(number + 501) / 2 + 1);
    }
}

#[test]
fn lexical_ranges_work_when_scores_rise_with_the_members() {
    for len in [100, 1000] {
        let zset = build((0..len).map(|number| (number, number as f64)));
        assert_eq!(zset.view().ranks_by_lex(&member(10)[..]..=&member(90)[..]), 10..91);
    }
}

#[test]
fn memory_goes_back_and_a_clone_is_untouched() {
    let mut zset = build(shuffled(30_000).into_iter().map(|n| (n, (n % 100) as f64)));
    let (full_bytes, clone) = (zset.heap_bytes(), zset.clone());
    for number in 300..30_000 {
        assert_eq!(zset.remove(&member(number)), Some((number % 100) as f64));
    }
    zset.view().check_invariants();
    assert!(zset.heap_bytes() < full_bytes / 10, "{} of {full_bytes}", zset.heap_bytes());
    clone.view().check_invariants();
    assert_eq!(clone.len(), 30_000);
}

#[test]
fn a_scan_sees_members_whose_scores_change_under_it() {
    let (mut zset, mut rng) = (build((0..2000).map(|n| (n, n as f64))), StdRng::seed_from_u64(2));
    let (mut cursor, mut seen) = (0, BTreeSet::new());
    loop {
        cursor = zset.view().scan(cursor, |member, _| _ = seen.insert(member.to_vec()));
        if cursor == 0 {
            break;
        }
        for _ in 0..20 {
            zset.insert(&member(rng.random_range(0..6000)), rng.random(), Limits::default())
                .unwrap();
        }
    }
    assert!((0..2000).all(|number| seen.contains(&member(number))));
}

#[test]
fn random_members_are_uniform() {
    let mut rng = StdRng::seed_from_u64(3);
    assert_eq!(ZSet::new().view().random(&mut rng), None);
    for len in [10, 200] {
        let (zset, mut counts) = (build((0..len).map(|n| (n, n as f64))), vec![0; len]);
        for _ in 0..len * 400 {
            counts[zset.view().random(&mut rng).unwrap().1 as usize] += 1;
        }
        assert!(counts.iter().all(|count| (300..500).contains(count)), "{counts:?}");
    }
}
