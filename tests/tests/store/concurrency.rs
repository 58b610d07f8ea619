//! Commands on several keys, from threads that take them in opposite orders.

use std::thread::JoinHandle;

use shardis::{Store, prelude::*};
use shardis_tests::contents::Calls;
use shardis_tests::eventually;
use shardis_tests::local::Local;

/// Runs the requests 500 times on a thread of their own.
fn repeat(store: &Store, requests: String) -> JoinHandle<()> {
    let mut client = Local::new(store);
    std::thread::spawn(move || {
        (0..500).flat_map(|_| requests.split("; ")).for_each(|request| _ = client.say(request));
    })
}

fn finish(threads: Vec<JoinHandle<()>>) {
    eventually("every thread finishes", || threads.iter().all(JoinHandle::is_finished));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn opposite_key_orders_never_deadlock() {
    for shards in [1, 64] {
        let store = Store::builder().shards(shards).open().unwrap();
        assert_eq!(store.shard_of("la") == store.shard_of("lb"), shards == 1);
        store.rpush_many("la", &[1, 2, 3]).unwrap();
        let requests = |(a, b)| {
            format!(
                "mset {a} 1 {b} 2; copy {a} {b} replace; bitop or {a} {a} {b}; del {a} {b}; \
                 lmove l{a} l{b} left right; sadd s{a} 1; smove s{a} s{b} 1; zunionstore z{a} 2 z{b} s{a}; \
                 multi; incr n{a}; incr n{b}; exec"
            )
        };
        let orders = [("a", "b"), ("b", "a")].repeat(2);
        finish(orders.into_iter().map(|order| repeat(&store, requests(order))).collect());
        assert_eq!(store.llen("la").unwrap() + store.llen("lb").unwrap(), 3);
        assert_eq!(store.get_as("na"), Ok(Some(4 * 500)));
    }
}

#[test]
fn a_union_never_sees_a_member_in_between_two_sets() {
    let store = Store::new();
    assert_ne!(store.shard_of("a"), store.shard_of("b"));
    store.sadd_many("a", &[1, 2, 3, 4]).unwrap();
    let movers = (1..=4).map(|it| repeat(&store, format!("smove a b {it}; smove b a {it}")));
    let movers: Vec<_> = movers.collect();
    while {
        assert_eq!(store.sunionstore("both", &["a", "b"]), Ok(4));
        !movers.iter().all(JoinHandle::is_finished)
    } {}
    finish(movers);
}
