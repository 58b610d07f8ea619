//! The memory limit, measured at the allocator. The sizes run one after another in one test, since
//! they share the process's heap. For all of them, and the figures:
//! `HEAP_TEST_MAX_MIB=1024 cargo test --release --test heap -- --nocapture`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::{Eviction, ManualClock, Store, prelude::*};

const MIB: usize = 1 << 20;
/// Beside its value a record has a header, a key and a deadline, and its share of the index.
const RECORD_BYTES: usize = 4 + 16 + 8 + 9;
const VALUE_BYTES: [usize; 7] = [20, 200, 2000, 20_000, 2000, 200, 20];

static ALLOCATED: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);
/// What `mapped_bytes` last said. The allocator cannot ask, since the pool allocates under its lock.
static MAPPED: AtomicIsize = AtomicIsize::new(0);

struct Counting;

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let allocated =
            ALLOCATED.fetch_add(layout.size() as isize, Relaxed) + layout.size() as isize;
        PEAK.fetch_max(allocated + MAPPED.load(Relaxed), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn heap() -> isize {
    MAPPED.store(shardis::mapped_bytes() as isize, Relaxed);
    let heap = ALLOCATED.load(Relaxed) + MAPPED.load(Relaxed);
    PEAK.fetch_max(heap, Relaxed);
    heap
}

/// Writes the limit's worth of values of about `len` bytes, from each of two threads.
fn churn(store: &Store, limit: usize, (phase, len): (usize, usize), bytes: &[u8]) {
    std::thread::scope(|scope| {
        for thread in 0..2 {
            scope.spawn(move || {
                let mut rng = SmallRng::seed_from_u64((phase * 2 + thread) as u64);
                for _ in 0..limit / (len + 30) {
                    let value = &bytes[..rng.random_range(len * 3 / 4..=len * 5 / 4)];
                    store.set_ex(rng.random::<[u8; 16]>(), value, Duration::from_secs(1)).unwrap();
                    heap();
                }
            });
        }
    });
}

fn check(limit: usize) {
    let (bytes, clock) = (vec![7; limit / 2], ManualClock::new());
    let before = heap();
    PEAK.store(before, Relaxed);
    let store =
        Store::builder().max_memory(limit, Eviction::AllKeys).clock(clock.clone()).open().unwrap();
    let mut least_fill = f64::MAX;
    for phase in VALUE_BYTES.into_iter().enumerate() {
        churn(&store, limit, phase, &bytes);
        assert!(store.stats().unwrap().bytes <= limit);
        let live: usize =
            store.scan("*").map(|key| store.strlen(key.unwrap()).unwrap() + RECORD_BYTES).sum();
        least_fill = least_fill.min(live as f64 / limit as f64);
    }
    // The mapped pages that these writes free would be counted twice, from the last look at them.
    let peak = PEAK.load(Relaxed);
    let mut with_half = 0;
    for _ in 0..2 {
        store.set_ex("half", &bytes, Duration::from_secs(1)).unwrap();
        with_half = with_half.max(heap());
    }
    assert_eq!(store.get_with("half", |found| found == bytes), Ok(Some(true)));
    let peak = (peak.max(with_half) - before) as f64 / limit as f64;
    clock.advance(Duration::from_secs(1));
    let left = heap() - before;
    println!("{} MiB: peak {peak:.3}, least fill {least_fill:.3}, {left} bytes left", limit / MIB);
    assert!(peak <= 1.05);
    assert!(least_fill >= 0.75 || limit < 16 * MIB);
    assert!(left < 256 << 10);
}

/// Too little to wake the maintenance thread for, and then more.
fn check_that_unlinked_values_are_freed() {
    let store = Store::new();
    for elements in [1000, 50_000] {
        let before = ALLOCATED.load(Relaxed);
        (0..elements).for_each(|_| _ = store.rpush("list", [0; 100]).unwrap());
        assert!(ALLOCATED.load(Relaxed) > before + elements * 100);
        assert_eq!(store.unlink(&["list"]), Ok(1));
        shardis_tests::eventually("it is freed", || ALLOCATED.load(Relaxed) < before + 20_000);
    }
}

#[test]
fn the_heap_stays_within_the_limit_as_value_sizes_shift() {
    let most = std::env::var("HEAP_TEST_MAX_MIB").map_or(16, |text| text.parse().unwrap());
    (0..=5).map(|step| 1 << (2 * step)).filter(|&mib| mib <= most).for_each(|mib| check(mib * MIB));
    check_that_unlinked_values_are_freed();

    let (store, before) = (Store::new(), heap());
    (0..200_000).for_each(|id| store.set(format!("key:{id}"), id).unwrap());
    let full = heap() - before;
    (0..200_000)
        .filter(|id| id % 20 != 0)
        .for_each(|id| _ = store.del(format!("key:{id}")).unwrap());
    assert!(heap() - before < full / 6, "{} of {full}", heap() - before);
}
