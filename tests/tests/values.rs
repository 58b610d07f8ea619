//! What an owned read asks of the global allocator. It is one test, since the counts are the process's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use shardis::{Store, Value, prelude::*};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        HELD_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_value_that_is_dropped_allocates_nothing_and_one_that_is_kept_holds_about_its_bytes() {
    const READS: usize = 100_000;
    for len in [0, 16, 33, 200, 1500, 5000] {
        let store = Store::new();
        store.set("key", vec![7; len]).unwrap();
        let get = || store.get("key").unwrap().unwrap();
        let read_in_pairs = || (0..READS / 2).for_each(|_| assert_eq!(get().len(), get().len()));
        read_in_pairs();
        let before = ALLOCATIONS.load(Relaxed);
        read_in_pairs();
        assert_eq!(ALLOCATIONS.load(Relaxed), before, "{len} bytes");

        let mut kept = Vec::<Value>::with_capacity(READS);
        let before = HELD_BYTES.load(Relaxed);
        kept.extend((0..READS).map(|_| get()));
        drop(store);
        let each = HELD_BYTES.load(Relaxed).saturating_sub(before) / READS;
        assert!(each <= len + 32 && kept.iter().all(|value| value.len() == len), "{len}: {each}");
        assert!(shardis::mapped_bytes() < 512 << 10);
    }
}

#[test]
fn a_value_is_serialised_as_text_where_it_is_text() {
    let values = [shardis::Value::new(b"tea"), shardis::Value::new(&[255, 0])];
    assert_eq!(serde_json::to_string(&values).unwrap(), r#"["tea",[255,0]]"#);
}

#[test]
fn a_command_shows_its_keys_and_no_values() {
    assert_eq!(
        format!("{:?}", shardis::cmd::mset(&[("a", "secret"), ("b", "secret")])),
        r#"mset("a", "b")"#
    );
}
