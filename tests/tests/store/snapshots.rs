//! A snapshot is one instant, whatever writers do meanwhile; a load is all or nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use proptest::prelude::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::error::FileProblem;
use shardis::{Builder, Error, Eviction, Fsync, ManualClock, Store, cmd, prelude::*};
use shardis_commands::Internals;
use shardis_keyspace::DataRef;
use shardis_tests::contents::Contents;
use shardis_tests::fill::fill;
use shardis_tests::local::Local;
use shardis_tests::sim_fs::SimFs;
use shardis_tests::{readers, seeded};

fn on(fs: &SimFs) -> Builder {
    Store::builder().file_system(fs.clone())
}

fn loaded(fs: &SimFs, path: &str) -> Store {
    let store = on(fs).open().unwrap();
    store.load_rdb(path).unwrap();
    store
}

#[test]
fn money_that_moves_between_shards_during_saves_keeps_its_total() {
    let (fs, is_done) = (SimFs::new(0), AtomicBool::new(false));
    let store = on(&fs).open().unwrap();
    let accounts: Vec<_> = (0..20_000).map(|at| format!("account:{at}")).collect();
    accounts.iter().for_each(|account| store.set(account, 100).unwrap());
    let saves: Vec<Vec<i64>> = std::thread::scope(|scope| {
        for seed in 0..2 {
            let (store, accounts, is_done) = (&store, &accounts, &is_done);
            scope.spawn(move || {
                let mut rng = SmallRng::seed_from_u64(seed);
                while !is_done.load(Relaxed) {
                    let pair = [0; 2].map(|_| &accounts[rng.random_range(0..accounts.len())]);
                    let amount = 10i64.pow(rng.random_range(0..12));
                    let moved = store.transaction(&pair, |tx| {
                        Ok([
                            tx.queue(cmd::decr_by(pair[0], amount)),
                            tx.queue(cmd::incr_by(pair[1], amount)),
                        ])
                    });
                    moved.unwrap();
                }
            });
        }
        let saves = (0..8).map(|_| {
            store.save_rdb("/dump.rdb").ok()?;
            let saved = loaded(&fs, "/dump.rdb");
            accounts.iter().map(|account| saved.get_as(account).ok()?).collect()
        });
        let saves: Option<_> = saves.collect();
        is_done.store(true, Relaxed);
        saves.unwrap()
    });
    assert!(saves.iter().all(|balances| balances.iter().sum::<i64>() == 2_000_000));
    assert_ne!(saves[0], saves[7]);
}

/// The test is both the reader and the writer, so every mixture of their steps is tried.
#[test]
fn records_that_move_change_or_go_during_a_snapshot_are_in_it_once_as_they_were() {
    for seed in 0..12 {
        let (clock, mut rng) = (ManualClock::new(), SmallRng::seed_from_u64(seed));
        let builder = Store::builder().shards(1 + seed as usize % 3).clock(clock.clone());
        let store = builder.max_memory(2 << 20, Eviction::AllKeys).open().unwrap();
        let value = |at: usize| vec![at as u8; at % 50 * at % 7 * 40];
        (0..6000).for_each(|at| {
            store.set_ex(at.to_string(), value(at), Duration::from_secs(1 + at as u64)).unwrap()
        });
        let mut snapshot = store.keyspace().snapshot_turn().unwrap().cut(|| {}).unwrap();
        let (mut seen, mut round) = (Vec::new(), 0);
        while let Some(records) = snapshot.next_records().unwrap() {
            assert_eq!(records.db(), 0);
            let visit = records.try_for_each(|item| {
                let at = str::from_utf8(item.key).unwrap().parse().unwrap();
                assert!(matches!(item.data, DataRef::String(bytes) if bytes == value(at)));
                seen.push(at);
                Ok::<_, ()>(())
            });
            visit.unwrap();
            round += 1;
            for _ in 0..if round < 12 { 1000 } else { 0 } {
                let key = rng.random_range(0..9000).to_string();
                match rng.random_range(0..3000) {
                    0 if seed % 2 == 0 => store.swapdb(0, 1).unwrap(),
                    1 if seed % 4 == 0 => store.flushdb().unwrap(),
                    2..5 => clock.advance(Duration::from_secs(100)),
                    5..1500 => _ = store.del(key).unwrap(),
                    1500..1700 => _ = store.append(key, "more").unwrap(),
                    _ => store.set(key, vec![b'n'; rng.random_range(0..1600)]).unwrap(),
                }
            }
        }
        seen.sort();
        assert_eq!(seen, (0..6000).collect::<Vec<usize>>());
    }
}

#[test]
fn a_writer_does_not_wait_for_a_big_hash_to_be_saved() {
    let store = Store::new();
    let pairs: Vec<_> = (0..1_000_000).map(|field| (field, 0)).collect();
    store.hset_many("big", &pairs).unwrap();
    let mut snapshot = store.keyspace().snapshot_turn().unwrap().cut(|| {}).unwrap();
    // Nothing reads the snapshot yet, so a write that waited for it would never return.
    (0..10_000).for_each(|at| _ = store.hset("big", at * 100, 1).unwrap());
    let mut zeros = 0;
    while let Some(records) = snapshot.next_records().unwrap() {
        let visit = records.try_for_each(|item| {
            let DataRef::Hash(hash) = item.data else { return Err(()) };
            zeros += hash.iter().filter(|entry| entry.value == b"0").count();
            Ok(())
        });
        visit.unwrap();
    }
    assert_eq!(zeros, 1_000_000);
}

#[test]
fn writers_go_on_when_a_snapshot_that_fell_behind_is_given_up() {
    let store = Store::new();
    let write_all =
        |byte| (0..10_000).for_each(|at| store.set(at.to_string(), [byte; 1000]).unwrap());
    write_all(0);
    let snapshot = store.keyspace().snapshot_turn().unwrap().cut(|| {}).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| write_all(1));
        shardis_tests::eventually("the queue fills", || {
            store.get("3000").unwrap().unwrap()[0] == 1
        });
        std::thread::sleep(Duration::from_millis(100));
        let last = store.get("9999").unwrap().unwrap();
        drop(snapshot);
        assert_eq!(last[0], 0);
    });
    assert_eq!(store.get("9999").unwrap().unwrap()[0], 1);
}

#[test]
fn the_version_is_the_oldest_that_can_hold_the_data() {
    for (with_field_deadlines, magic) in [(false, b"REDIS0011"), (true, b"REDIS0012")] {
        let fs = SimFs::new(0);
        let store = on(&fs).open().unwrap();
        fill(&mut Local::new(&store), 1, 100, with_field_deadlines);
        store.save_rdb("/dump.rdb").unwrap();
        assert_eq!(
            fs.files().into_values().map(|file| file[..9].to_vec()).collect::<Vec<_>>(),
            [magic]
        );
        Contents::of(&loaded(&fs, "/dump.rdb")).assert_same(&Contents::of(&store));
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_no_other() {
    let fs = SimFs::new(0);
    let store = on(&fs).open().unwrap();
    store.save_rdb("/dump.rdb").unwrap();
    let before = fs.files();
    store.set("key", "value").unwrap();
    fs.fail(fs.steps() + 2..fs.steps() + 3);
    assert!(
        store
            .save_rdb("/dump.rdb")
            .unwrap_err()
            .to_string()
            .starts_with("/dump.rdb: no storage space")
    );
    assert_eq!(fs.files(), before);
}

#[test]
fn a_load_adds_to_a_store_leaves_out_what_has_expired_and_wakes_waiters() {
    let (fs, clock) = (SimFs::new(0), ManualClock::new());
    let [source, store] = [0; 2].map(|_| on(&fs).clock(clock.clone()).open().unwrap());
    source.set_ex("short", "saved", Duration::from_secs(1)).unwrap();
    source.set_ex("long", "saved", Duration::from_secs(9)).unwrap();
    source.rpush("jobs", "job").unwrap();
    source.save_rdb("/dump.rdb").unwrap();
    clock.advance(Duration::from_secs(2));
    store.mset(&[("short", "own"), ("other", "own")]).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| store.blpop(&["jobs"], None));
        store.load_rdb("/dump.rdb").unwrap();
        assert_eq!(waiter.join().unwrap().unwrap().unwrap().1, "job");
    });
    let values = store.mget(&["short", "long", "other"]).unwrap();
    assert_eq!(values.into_iter().flatten().collect::<Vec<_>>(), ["own", "saved", "own"]);
    clock.advance(Duration::from_secs(7));
    assert_eq!(store.dbsize(), Ok(2));
}

#[test]
fn a_file_over_the_limit_is_refused_whole_unless_the_store_may_evict() {
    let fs = SimFs::new(0);
    let source = on(&fs).open().unwrap();
    (0..50_000).for_each(|at| source.set(format!("key:{at}"), [0; 100]).unwrap());
    source.save_rdb("/dump.rdb").unwrap();
    for (limit, eviction, fits) in [
        (1, Eviction::Never, false),
        (1, Eviction::WithTtl, false),
        (1, Eviction::AllKeys, true),
        (9, Eviction::Never, true),
    ] {
        let store = on(&fs).max_memory(limit << 20, eviction).open().unwrap();
        // The second time, the keys that it replaces make room for it.
        for _ in 0..2 {
            match store.load_rdb("/dump.rdb") {
                Ok(()) => assert!(fits && store.dbsize().unwrap() > 4000),
                Err(Error::File(error)) => {
                    assert!(
                        !fits && matches!(error.problem, FileProblem::DoesNotFit(_)),
                        "{error}"
                    );
                    assert_eq!((error.path.to_str(), store.dbsize()), (Some("/dump.rdb"), Ok(0)));
                }
                Err(other) => panic!("{other}"),
            }
            assert!(store.stats().unwrap().bytes <= limit << 20);
        }
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let huge = b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff";
    for (body, cause) in [
        (&b"REDIS0099"[..], "the format version \"REDIS0099\""),
        (b"hello, world", "does not start as an RDB file does"),
        (b"REDIS0011\x00\x01a\x01b\x15\x06events", "(key \"events\")"),
        (b"REDIS0011\x07\x01m", "a module's type"),
        (b"REDIS0011\xfe\x10", "a database numbered 16"),
        (b"REDIS0011\x00\x01a\x01b\x00\x01a\x01c", "a key comes twice"),
        (b"REDIS0011\x02\x01s\x02\x01a\x01a", "an element twice (key \"s\")"),
        (&[&b"REDIS0011\x00\x01a"[..], huge].concat(), "at offset 21: damaged: it ends too soon"),
        (&[&b"REDIS0011\x04\x01a"[..], huge].concat(), "a length is malformed"),
        (&[&b"REDIS0011\x00\x01a\xc3\x01"[..], huge].concat(), "a compressed string is malformed"),
    ] {
        let fs = SimFs::new(0);
        fs.put("/in.rdb", &[body, b"\xff", &[0; 8]].concat());
        let store = on(&fs).open().unwrap();
        let error = store.load_rdb("/in.rdb").unwrap_err().to_string();
        assert!(error.starts_with("/in.rdb") && error.contains(cause), "{error}");
        assert_eq!(store.dbsize(), Ok(0));
    }
}

/// Changes some bytes of a valid input, which gets further into a reader than noise does.
fn mutated(mut bytes: Vec<u8>, changes: &[(prop::sample::Index, u8)]) -> Vec<u8> {
    changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    bytes
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_reader_panics_or_garbles(seed in 0..50u64, changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3)) {
        let fs = SimFs::new(0);
        let store = on(&fs).persist("/data", Fsync::EverySecond).open().unwrap();
        fill(&mut Local::new(&store), seed, 5, true);
        store.save_rdb("/dump.rdb").unwrap();
        for (path, bytes) in fs.files() {
            match path.extension().unwrap() == "rdb" {
                true => readers::rdb(&mutated(bytes[..bytes.len() - 8].to_vec(), &changes)),
                false => readers::log(&mutated(bytes, &changes)),
            }
        }
        for payload in store.keys("*").unwrap().iter().filter_map(|key| store.dump(key).unwrap()) {
            readers::payload(&mutated(payload[..payload.len() - 10].to_vec(), &changes));
        }
    }
}

#[test]
fn a_packed_score_of_negative_zero_keeps_its_sign() {
    let listpack = b"\x0e\0\0\0\x02\0\x81a\x02\x82-0\x03\xff";
    let store = Store::new();
    store
        .restore("set", &[&b"\x11\x0e"[..], listpack, b"\x0b\0", &[0; 8]].concat(), None, false)
        .unwrap();
    assert!(store.zscore("set", "a").unwrap().unwrap().is_sign_negative());
    assert_eq!(&store.dump("set").unwrap().unwrap()[2..16], listpack);
}

#[test]
fn a_plain_score_of_negative_zero_loses_its_sign() {
    let store = Store::new();
    for value in [&b"\x03\x01\x01a\x02-0"[..], b"\x05\x01\x01a\0\0\0\0\0\0\0\x80"] {
        store.restore("set", &[value, b"\x0b\0", &[0; 8]].concat(), None, true).unwrap();
        assert_eq!(store.zscore("set", "a").unwrap().map(f64::to_bits), Some(0));
    }
}
