//! Replays operations on a filter and on a set, and opens damaged copies of the filter.

use std::collections::BTreeSet;

use arbitrary::{Arbitrary, Unstructured};
use shardis_bloom::{BloomFilter, Error, Filter, Options};

#[derive(Arbitrary, Debug)]
enum Op {
    Insert(u16),
    InsertMany { first: u16, count: u8 },
    Reload,
    Damage { at: u8, byte: u8, cut: u8 },
}

fn insert(filter: &mut BloomFilter, added: &mut BTreeSet<[u8; 2]>, item: [u8; 2]) -> Option<bool> {
    let (was_present, before) = (filter.contains(item), filter.info());
    match filter.insert(item) {
        Ok(is_new) => {
            assert_eq!(is_new, !was_present);
            assert_eq!(filter.info().items, before.items + u64::from(is_new));
            added.insert(item);
            Some(is_new)
        }
        Err(error) => {
            let is_last_layer = before.layers == 1024;
            assert_eq!(error, if is_last_layer { Error::TooLarge } else { Error::Full });
            assert_eq!((before.items, filter.info()), (before.capacity, before));
            None
        }
    }
}

/// Whatever the bytes, a filter that opens must work without panicking.
fn use_damaged(mut bytes: Vec<u8>) {
    let Ok(mut filter) = Filter::open(bytes.as_mut_slice()) else { return };
    assert!(filter.info().bytes <= filter.bytes_after(3).unwrap_or(usize::MAX));
    for item in ["a", "b", "c"] {
        if filter.insert(item).is_ok() {
            assert!(filter.contains(item));
        }
    }
}

pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let (capacity, rate, expansion): (u8, u8, u8) = input.arbitrary().unwrap_or_default();
    let error_rate = [0.9, 0.1, 0.01, 1e-6, 1e-60][usize::from(rate % 5)];
    let mut options = Options::new(u64::from(capacity) + 1, error_rate);
    options.expansion = Some(u32::from(expansion % 4)).filter(|&factor| factor > 0);
    let (mut filter, mut added) = (BloomFilter::new(options).unwrap(), BTreeSet::new());
    while !input.is_empty()
        && let Ok(op) = input.arbitrary()
    {
        match op {
            Op::Insert(item) => drop(insert(&mut filter, &mut added, item.to_le_bytes())),
            Op::InsertMany { first, count } => {
                let items: Vec<_> =
                    (0..count % 70).map(|n| first.wrapping_add(n.into()).to_le_bytes()).collect();
                let (mut batched, mut answers) = (filter.clone(), Vec::new());
                let outcome = batched.insert_many(&items, |is_new| answers.push(is_new));
                let one_by_one = items.iter().map_while(|&it| insert(&mut filter, &mut added, it));
                assert_eq!(answers, one_by_one.collect::<Vec<_>>());
                assert_eq!(outcome.is_ok(), answers.len() == items.len());
                assert_eq!(batched.as_bytes(), filter.as_bytes());
            }
            Op::Reload => filter = BloomFilter::from_bytes(filter.as_bytes().into()).unwrap(),
            Op::Damage { at, byte, cut } => {
                let mut bytes = filter.as_bytes().to_vec();
                bytes[usize::from(at % 48)] = byte;
                bytes.truncate(bytes.len().saturating_sub(cut.saturating_sub(200).into()));
                use_damaged(bytes);
            }
        }
    }
    let (added, mut found) = (Vec::from_iter(added), 0);
    filter.contains_many(&added, |is_present| found += usize::from(is_present));
    assert_eq!(found, added.len());
}
