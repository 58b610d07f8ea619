//! The table against a plain model, and its promises about scans, memory and randomness.

mod fifo_model;
mod model;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use shardis_table::{Handle, KeyHasher, Table};

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
    #[test]
    fn agrees_with_a_btree_map(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
        model::run(&bytes);
    }

    #[test]
    fn a_table_of_queues_agrees_with_a_btree_map(bytes in prop::collection::vec(any::<u8>(), 0..600)) {
        fifo_model::run(&bytes);
    }
}

fn table_of(numbers: std::ops::Range<u128>) -> Table {
    let mut table = Table::with_hasher(KeyHasher::seeded(1));
    numbers.for_each(|number| insert(&mut table, number));
    table
}

fn insert(table: &mut Table, number: u128) {
    let key = number.to_le_bytes();
    table.insert(table.hash(&key), &key, 0, 16).unwrap().1.fill(0);
}

fn remove(table: &mut Table, number: u128) {
    let key = number.to_le_bytes();
    let (handle, _) = table.find(table.hash(&key), &key).unwrap();
    table.remove(table.hash(&key), handle);
    table.compact(|_, _, _| {});
}

fn number_of(key: &[u8]) -> usize {
    u128::from_le_bytes(key.try_into().unwrap()) as usize
}

#[test]
fn a_scan_sees_each_lasting_key_once_while_the_table_grows_and_shrinks() {
    let mut table = table_of(0..1000);
    let (mut seen, mut cursor, mut waves) = (vec![0; 20_000], 0, 0);
    for call in 1.. {
        cursor = table.scan(cursor, |_, record| seen[number_of(record.key())] += 1);
        match (cursor, call % 100) {
            (0, _) => break,
            (_, 10) => (1000..20_000).for_each(|number| insert(&mut table, number)),
            (_, 85) => {
                (1000..20_000).for_each(|number| remove(&mut table, number));
                waves += 1;
            }
            _ => {}
        }
    }
    assert!(waves >= 3);
    assert_eq!(seen[..1000], [1; 1000]);
}

#[test]
fn overhead_stays_small_at_every_size_and_memory_goes_back() {
    let mut table = table_of(0..50_000);
    for number in 50_000..120_000 {
        insert(&mut table, number);
        assert!(table.heap_bytes() <= table.len() * 47, "{table:?}");
    }
    (0..120_000).filter(|number| number % 100 != 0).for_each(|number| remove(&mut table, number));
    assert!(table.heap_bytes() <= table.len() * 120, "{table:?}");
}

#[test]
fn random_records_are_uniform() {
    let (table, mut rng, mut draws) =
        (table_of(0..6000), SmallRng::seed_from_u64(1), vec![0.0_f64; 6000]);
    for _ in 0..120_000 {
        draws[number_of(table.random(&mut rng).unwrap().1.key())] += 1.0;
    }
    let chi_squared: f64 = draws.iter().map(|count| (count - 20.0).powi(2) / 20.0).sum();
    assert!((5500.0..6500.0).contains(&chi_squared), "{chi_squared}");
}

#[test]
#[should_panic = "names no record"]
fn a_made_up_handle_panics() {
    table_of(0..3).record(Handle::from_bits(3));
}

#[test]
fn a_table_sized_ahead_is_like_one_that_grew() {
    for len in [0, 2000, 30_000] {
        let mut tables = [Table::new(), Table::for_len(len)];
        for table in &mut tables {
            for key in (0..len).map(|id| id.to_string()) {
                table.insert(table.hash(key.as_bytes()), key.as_bytes(), 0, 0).unwrap();
            }
        }
        let [grown, sized] = &mut tables;
        assert!(sized.heap_bytes() <= grown.heap_bytes() * 9 / 8);
        for key in (0..len).map(|id| id.to_string()) {
            let hash = sized.hash(key.as_bytes());
            let (handle, _) = sized.find(hash, key.as_bytes()).unwrap();
            sized.remove(hash, handle);
        }
        assert_eq!(sized.heap_bytes(), 0);
    }
}

#[test]
fn the_default_hash_matches_no_empty_slot() {
    assert!(Table::for_len(10_000).find(Default::default(), b"key").is_none());
}

#[test]
fn fixed_values_come_back_under_keys_of_every_length() {
    let key = |len: usize, round: u8| vec![round; len];
    for value_len in [0, 8] {
        let mut table = Table::with_fixed_values(0, value_len);
        for round in 1..=3 {
            for len in usize::from(round > 1)..300 {
                let key = key(len, round);
                table
                    .insert(table.hash(&key), &key, 0, value_len.into())
                    .unwrap()
                    .1
                    .fill(len as u8);
            }
            // The next round fills these slots again.
            for key in (1..300).step_by(2).map(|len| key(len, round)) {
                let (handle, _) = table.find(table.hash(&key), &key).unwrap();
                table.remove(table.hash(&key), handle);
            }
        }
        assert_eq!((table.len(), table.iter().count()), (1 + 3 * 149, 1 + 3 * 149));
        for (_, record) in table.iter() {
            let expected = vec![record.key().len() as u8; value_len.into()];
            assert_eq!(table.get(record.key()).unwrap().value(), expected);
        }
    }
}
