//! The memory limit, measured as the kernel sees it. The cases run one after another in one test,
//! since they share the process. For all of them, and the figures:
//! `RESIDENT_MAX_MIB=1024 cargo test --release --test resident -- --nocapture`.
#![cfg(target_os = "linux")]

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use shardis::{Eviction, Kind, ManualClock, Store, prelude::*};

const MIB: usize = 1 << 20;
const WRITERS: usize = 2;
const VALUE_BYTES: [usize; 5] = [10, 700, 3000, 70_000, 2_000_000];
/// Beside its value a string has a header, a key, and its share of the index.
const RECORD_BYTES: usize = 4 + 16 + 9;
const ELEMENT_BYTES: usize = 50;

fn status_bytes(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    kib.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

fn used() -> usize {
    shardis_heap::usage().used_bytes
}

/// How much the process has grown since it was made.
struct Growth {
    anonymous: usize,
    all: usize,
}

impl Growth {
    fn from_now() -> Self {
        const RESET_PEAK: &str = "5";
        std::fs::write("/proc/self/clear_refs", RESET_PEAK).unwrap();
        Self { anonymous: status_bytes("RssAnon:"), all: status_bytes("VmRSS:") }
    }

    fn now(&self) -> usize {
        status_bytes("RssAnon:").saturating_sub(self.anonymous)
    }

    fn peak(&self) -> usize {
        status_bytes("VmHWM:") - self.all
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Values {
    Strings,
    Collections,
}

/// Writes a new key whose value has about `len` bytes.
fn write(store: &Store, values: Values, (len, bytes): (usize, &[u8]), rng: &mut SmallRng) {
    let key = rng.random::<[u8; 16]>();
    if values == Values::Strings {
        return store.set(key, &bytes[..len]).unwrap();
    }
    let (kind, mut element) = (rng.random_range(0..4), [7; ELEMENT_BYTES]);
    for number in 0..len.div_ceil(ELEMENT_BYTES) as u32 {
        element[..4].copy_from_slice(&number.to_le_bytes());
        let element = &element[..len.min(ELEMENT_BYTES)];
        match kind {
            0 => store.hset(key, &element[..4], &element[4..]).map(drop),
            1 => store.sadd(key, element).map(drop),
            2 => store.zadd(key, element, number.into()).map(drop),
            _ => store.rpush(key, element).map(drop),
        }
        .unwrap();
    }
}

/// Each writer writes three quarters of the limit, and reads a few keys back so that they outlive the rest.
fn churn(store: &Store, values: Values, (limit, len): (usize, usize), bytes: &[u8], seed: u64) {
    std::thread::scope(|scope| {
        for writer in 0..WRITERS as u64 {
            scope.spawn(move || {
                let mut rng = SmallRng::seed_from_u64(seed + writer);
                for number in 0..limit * 3 / 4 / (len + RECORD_BYTES) {
                    let len = rng.random_range(len * 7 / 8..=len);
                    write(store, values, (len, bytes), &mut rng);
                    if number % 16 == 0 {
                        // A key of another kind is used too, though it reads as absent.
                        store.mget(store.randomkey().unwrap().as_slice()).unwrap();
                    }
                }
            });
        }
    });
}

fn live_bytes(store: &Store) -> usize {
    let bytes_of = |key| match store.key_type(&key).unwrap() {
        Some(Kind::String) => store.strlen(key).unwrap() + RECORD_BYTES,
        _ => store.memory_usage(key).unwrap().unwrap(),
    };
    store.scan("*").map(|key| bytes_of(key.unwrap())).sum()
}

fn check_shifting_sizes(limit: usize, values: Values, sizes: &[usize], bytes: &[u8]) {
    let growth = Growth::from_now();
    let store = Store::builder().max_memory(limit, Eviction::AllKeys).open().unwrap();
    let (mut least_fill, mut largest) = (f64::MAX, 0);
    for (phase, &len) in sizes.iter().enumerate() {
        churn(&store, values, (limit, len), bytes, (phase * WRITERS) as u64);
        assert!(store.stats().unwrap().bytes <= limit);
        // One value of the phase before may have been evicted to make room for the last small one.
        let one_each = WRITERS * std::mem::replace(&mut largest, len).max(len);
        least_fill = least_fill.min((live_bytes(&store) + one_each) as f64 / limit as f64);
    }
    let peak = growth.peak();
    match values {
        Values::Strings => store.flushall().unwrap(),
        Values::Collections => drop(store),
    }
    let [peak_share, left] = [peak, growth.now()].map(|bytes| bytes as f64 / limit as f64);
    println!(
        "{} MiB of {values:?}: peak {peak_share:.3}, least fill {least_fill:.3}, {left:.3} left",
        limit / MIB
    );
    assert!(peak <= limit + limit / 10 + 2 * MIB && least_fill >= 0.75 && left < 0.1, "{sizes:?}");
}

fn check_that_a_value_of_half_the_limit_is_replaced_within_it(limit: usize) {
    let (bytes, clock) = (vec![7; limit / 2], ManualClock::new());
    let growth = Growth::from_now();
    let builder = Store::builder().max_memory(limit, Eviction::AllKeys);
    let store = builder.clock(clock.clone()).open().unwrap();
    for id in 0..limit / 500 {
        store.set_ex(format!("key:{id}"), &bytes[..700], Duration::from_secs(1)).unwrap();
    }
    for len in [bytes.len(), bytes.len() - 1] {
        store.set_ex("half", &bytes[..len], Duration::from_secs(1)).unwrap();
    }
    assert_eq!(store.get_with("half", |found| found == &bytes[1..]), Ok(Some(true)));
    assert!(growth.peak() <= limit + limit / 10 + 2 * MIB, "{}", growth.peak());
    clock.advance(Duration::from_secs(1));
    assert!(growth.now() < limit / 10);
}

/// Too little to wake the maintenance thread for, and then more.
fn check_that_unlinked_values_are_freed() {
    let store = Store::new();
    for elements in [1000, 50_000] {
        let before = used();
        (0..elements).for_each(|_| _ = store.rpush("list", [0; 100]).unwrap());
        assert!(used() > before + elements * 100);
        assert_eq!(store.unlink_many(&["list"]), Ok(1));
        shardis_tests::eventually("it is freed", || used() < before + 20_000);
    }
}

fn check_that_deleting_most_keys_frees_most_memory() {
    let (store, growth, before) = (Store::new(), Growth::from_now(), used());
    (0..400_000).for_each(|id| store.set(format!("key:{id}"), id).unwrap());
    let full = used() - before;
    let most = (0..400_000).filter(|id| id % 20 != 0);
    most.for_each(|id| _ = store.del(format!("key:{id}")).unwrap());
    assert!(used() - before < full / 6 && growth.now() < full / 3, "{} of {full}", growth.now());
}

#[test]
fn resident_memory_stays_within_the_limit_as_value_sizes_shift() {
    let most = std::env::var("RESIDENT_MAX_MIB").map_or(16, |text| text.parse().unwrap());
    let (bytes, mut rng) = (vec![7; VALUE_BYTES[4]], SmallRng::seed_from_u64(1));
    for values in [Values::Strings, Values::Collections] {
        // The program's own pages and the writers' stacks become resident here.
        let store = Store::builder().max_memory(MIB, Eviction::AllKeys).open().unwrap();
        VALUE_BYTES[..4].iter().for_each(|&len| churn(&store, values, (MIB, len), &bytes, 0));
        drop(store);
        for mib in [16, 64, 256, 1024].into_iter().filter(|&mib| mib <= most) {
            let mut sizes = VALUE_BYTES.repeat(2);
            sizes.shuffle(&mut rng);
            check_shifting_sizes(mib * MIB, values, &sizes, &bytes);
        }
    }
    check_that_a_value_of_half_the_limit_is_replaced_within_it(16 * MIB);
    check_that_unlinked_values_are_freed();
    check_that_deleting_most_keys_frees_most_memory();
}
