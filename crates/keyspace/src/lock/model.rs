//! Checks the lock's every interleaving with loom, over a plain stand-in for `parking_lot`'s lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU32;
pub use loom::sync::atomic::{AtomicU8, AtomicU64};
use loom::thread;

use super::caller::{Caller, SHARED_SEAT};
use super::{GuardNoSend, Locks, ShardSet};

const WRITER: u32 = u32::MAX;

#[derive(Default)]
pub struct RawRwLock(AtomicU32);

impl RawRwLock {
    pub fn try_lock_shared(&self) -> Option<()> {
        self.0.fetch_update(Acquire, Relaxed, |readers: u32| readers.checked_add(1)).ok().map(drop)
    }

    pub fn try_lock_exclusive(&self) -> Option<()> {
        self.0.compare_exchange(0, WRITER, Acquire, Relaxed).ok().map(drop)
    }

    pub fn is_locked(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub fn lock_shared(&self) {
        wait_until(|| self.try_lock_shared().is_some());
    }

    pub fn lock_exclusive(&self) {
        wait_until(|| self.try_lock_exclusive().is_some());
    }

    pub unsafe fn unlock_shared(&self, _: GuardNoSend) {
        self.0.fetch_sub(1, Release);
    }

    pub unsafe fn unlock_exclusive(&self, _: GuardNoSend) {
        self.0.swap(0, Release);
    }
}

pub fn wait_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        thread::yield_now();
    }
}

/// Loom fails the run if a read and a write of this cell are not ordered.
#[derive(Default)]
struct Counter(UnsafeCell<u32>);

impl Counter {
    fn get(&self) -> u32 {
        // SAFETY: loom checks the access.
        self.0.with(|count| unsafe { *count })
    }

    fn add(&mut self) {
        // SAFETY: loom checks the access.
        self.0.with_mut(|count| unsafe { *count += 1 });
    }
}

fn biased_locks() -> Arc<Locks<Counter>> {
    let locks = Locks::new((0..2).map(|_| Counter::default()));
    (0..2).for_each(|index| drop(locks.read(Caller::seated(0), index)));
    assert!(locks.read(Caller::seated(0), 0).seat.is_some());
    Arc::new(locks)
}

#[test]
fn a_writer_excludes_a_reader_as_the_bias_comes_and_goes() {
    loom::model(|| {
        let locks = biased_locks();
        let writer = thread::spawn({
            let locks = locks.clone();
            move || (0..2).for_each(|_| locks.write(Caller::seated(1), 0).add())
        });
        let seen = [0, 0, 1].map(|index| locks.read(Caller::seated(0), index).get());
        assert!(seen[0] <= seen[1]);
        writer.join().unwrap();
        assert_eq!(locks.read(Caller::seated(0), 0).get(), 2);
    });
}

#[test]
fn a_bias_set_by_another_reader_carries_the_last_write() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let locks = biased_locks();
        let writer = thread::spawn({
            let locks = locks.clone();
            move || {
                locks.write(Caller::seated(1), 0).add();
                assert_eq!(locks.read(Caller::seated(SHARED_SEAT), 0).get(), 1);
            }
        });
        assert!(locks.read(Caller::seated(0), 0).get() <= 1);
        writer.join().unwrap();
    });
}

#[test]
fn a_reader_of_two_shards_sees_both_writes_or_neither() {
    loom::model(|| {
        let (locks, both) = (biased_locks(), (0..2).collect::<ShardSet>());
        let writer = thread::spawn({
            let (locks, both) = (locks.clone(), both.clone());
            move || locks.write_many(Caller::seated(1), both).for_each(Counter::add)
        });
        let guard = locks.read_many(Caller::seated(0), &both);
        let [first, second] = [0, 1].map(|index| guard.view().get(index).unwrap().get());
        assert_eq!(first, second);
        drop(guard);
        writer.join().unwrap();
    });
}

#[test]
fn another_thread_takes_over_a_shard_from_its_owner() {
    for other_writes in [false, true] {
        loom::model(move || {
            let locks = Arc::new(Locks::new([Counter::default()].into_iter()));
            drop(locks.write(Caller::seated(0), 0));
            assert!(locks.write(Caller::seated(0), 0).seat.is_some());
            let other = thread::spawn({
                let locks = locks.clone();
                move || match other_writes {
                    true => locks.write(Caller::seated(1), 0).add(),
                    false => assert!(locks.read(Caller::seated(1), 0).get() <= 2),
                }
            });
            (0..2).for_each(|_| locks.write(Caller::seated(0), 0).add());
            other.join().unwrap();
            assert_eq!(locks.read(Caller::seated(0), 0).get(), 2 + u32::from(other_writes));
        });
    }
}

#[test]
fn another_thread_takes_over_two_shards_from_their_owner() {
    loom::model(|| {
        let (locks, both) =
            (Arc::new(Locks::new((0..2).map(|_| Counter::default()))), ShardSet::first(2));
        drop(locks.write_many(Caller::seated(0), both.clone()));
        assert!(locks.write_many(Caller::seated(0), both.clone()).seat.is_some());
        let other = thread::spawn({
            let (locks, both) = (locks.clone(), both.clone());
            move || {
                let guard = locks.read_many(Caller::seated(1), &both);
                let [first, second] = [0, 1].map(|index| guard.view().get(index).unwrap().get());
                assert_eq!(first, second);
            }
        });
        locks.write_many(Caller::seated(0), both).for_each(Counter::add);
        other.join().unwrap();
    });
}
