//! Strings, keys, expiry and bad input.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use proptest::prelude::*;
use shardis::key::ScanOptions;
use shardis::list::End;
use shardis::string::Condition;
use shardis::{Clock, Error, Kind, ManualClock, SetOptions, Store, Ttl, cmd, prelude::*};
use shardis_tests::{eventually, model};

const SECOND: Duration = Duration::from_secs(1);

proptest! {
    #![proptest_config(shardis_tests::seeded(150))]

    #[test]
    fn a_store_agrees_with_plain_maps(bytes in prop::collection::vec(any::<u8>(), 0..6000)) {
        model::run(&bytes);
    }
}

#[test]
fn keys_are_routed_by_crc_32() {
    // The standard check value of CRC-32 is 0xCBF43926.
    for shards in [1, 7, 64, 1000] {
        let store = Store::builder().shards(shards).open().unwrap();
        assert_eq!(store.shard_of("123456789"), 0xCBF4_3926 % shards);
        let keys: Vec<_> = (0..300).map(|id| (id.to_string(), id)).collect();
        store.mset(&keys).unwrap();
        let found = store.mget(&keys.iter().map(|(key, _)| key).collect::<Vec<_>>()).unwrap();
        assert!(found.iter().zip(&keys).all(|(value, (key, _))| value.as_ref().unwrap() == key));
    }
}

#[test]
fn an_empty_store_holds_under_64_kib() {
    assert!(Store::new().stats().unwrap().bytes < 64 << 10);
}

#[test]
fn values_convert_both_ways() -> shardis::Result<()> {
    let store = Store::new();
    store.set(b"n", -12)?;
    store.set(String::from("f"), 2.5)?;
    assert_eq!((store.get_as::<i8>("n")?, store.get_as::<f64>("f")?), (Some(-12), Some(2.5)));
    let undecodable = store.get_as::<u8>("n").unwrap_err().to_string();
    assert_eq!(undecodable, "key \"n\": the value cannot be decoded: it is no u8");
    store.set("f", 0.1)?;
    assert_eq!(store.incr_by_float("f", 0.2)?, 0.3);
    assert_eq!(store.get("f")?.unwrap(), "0.3");
    assert_eq!(store.getrange("f", 1..)?, ".3");
    assert_eq!(store.getrange("f", ..0)?, "");
    Ok(())
}

#[test]
fn conditions_compare_the_old_value() -> shardis::Result<()> {
    let store = Store::new();
    assert!(!store.set_opts("k", "new", SetOptions::new().if_eq("old"))?);
    store.set("k", "old")?;
    assert!(store.set_opts("k", "new", SetOptions::new().if_eq("old").expire(SECOND))?);
    assert_eq!(store.getset("k", "newer", SetOptions::new().nx())?.unwrap(), "new");
    assert!(!store.delex("k", Condition::Equal(b"old"))?);
    assert!(store.delex("k", Condition::Digest(store.digest("k")?.unwrap()))?);
    Ok(())
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() -> shardis::Result<()> {
    let store = Store::new();
    store.set("text", "abc")?;
    store.set("most", i64::MAX)?;
    assert_eq!(
        store.lpush("text", 1),
        Err(Error::WrongType {
            key: Box::new("text".into()),
            expected: Kind::List,
            found: Kind::String
        })
    );
    assert_eq!(store.incr("text"), Err(Error::NotAnInteger));
    assert_eq!(store.incr("most"), Err(Error::Overflow));
    assert_eq!(store.incr_by_float("most", f64::NAN), Err(Error::NotFinite));
    assert_eq!(store.set_ex("text", "x", Duration::ZERO), Err(Error::InvalidExpiry));
    assert_eq!(store.expire("text", Duration::MAX), Err(Error::InvalidExpiry));
    assert!(matches!(store.setrange("text", 512 << 20, "x"), Err(Error::TooLong { .. })));
    assert_eq!(store.db(16).unwrap_err(), Error::NoSuchDatabase { index: 16 });
    assert_eq!(
        Store::builder().shards(0).open().unwrap_err(),
        Error::InvalidShardCount { shards: 0 }
    );
    assert_eq!(
        store.mget(&["text", "most"])?,
        [Some("abc".into()), Some("9223372036854775807".into())]
    );
    assert_eq!(store.ttl("text")?, Ttl::Never);
    Ok(())
}

#[test]
fn a_call_from_a_closure_is_an_error_on_any_store() {
    let (store, other) = (Store::new(), Store::new());
    store.set("k", "v").unwrap();
    let inner =
        store.get_with("k", |_| (store.set("k", "w"), other.get("k"), store.blpop(&["l"], None)));
    assert_eq!(
        inner,
        Ok(Some((Err(Error::Reentrant), Err(Error::Reentrant), Err(Error::Reentrant))))
    );
    assert_eq!(store.get("k").unwrap().unwrap(), "v");
}

#[test]
fn a_panic_in_a_closure_leaves_the_store_usable() {
    let store = Store::builder().shards(1).open().unwrap();
    // Enough rounds for the shard's lock to be biased in the last ones.
    for round in 0..3 {
        (0..2000).for_each(|_| store.set("k", round).unwrap());
        let read = || store.get_with("k", |_| panic!("in a reader"));
        assert!(catch_unwind(AssertUnwindSafe(read)).is_err());
        std::thread::scope(|scope| _ = scope.spawn(|| assert_eq!(store.incr("k"), Ok(round + 1))));
    }
}

#[test]
fn a_scan_returns_every_lasting_key_while_the_table_grows_and_shrinks() {
    let store = Store::builder().shards(2).open().unwrap();
    (0..3000).for_each(|id| store.set(format!("lasting:{id}"), id).unwrap());
    let (mut seen, options) = (HashMap::new(), ScanOptions::from("lasting:*").count(40));
    for (step, key) in store.scan(options).enumerate() {
        *seen.entry(key.unwrap()).or_insert(0) += 1;
        for key in (0..20_000).filter(|_| step % 500 == 0).map(|id| format!("passing:{id}")) {
            if step % 1000 == 0 {
                store.set(key, 0).unwrap()
            } else {
                assert!(store.del(key).unwrap())
            }
        }
    }
    assert_eq!(seen.len(), 3000);
    assert!(seen.values().all(|&times| times == 1));
}

#[test]
fn expiry_is_exact_on_a_manual_clock() -> shardis::Result<()> {
    let clock = ManualClock::new();
    let store = Store::builder().clock(clock.clone()).open()?;
    store.set_ex("k", "v", 60 * SECOND)?;
    clock.advance(60 * SECOND - Duration::from_millis(1));
    assert_eq!(store.ttl("k")?, Ttl::In(Duration::from_millis(1)));
    clock.advance(Duration::from_millis(1));
    assert_eq!((store.dbsize()?, store.stats()?.expirations, store.get("k")?), (0, 1, None));
    Ok(())
}

#[test]
fn expired_keys_and_fields_are_reclaimed_unasked() {
    let store = Store::new();
    let (empty, soon) = (store.stats().unwrap().bytes, Duration::from_millis(30));
    store.set_ex("late", "v", 3600 * SECOND).unwrap();
    (0..20_000).for_each(|id| store.set_ex(id.to_string(), id, soon).unwrap());
    let fields: Vec<_> = (0..5000).map(|id| (id, id)).collect();
    store.hsetex("hash", soon, Default::default(), &fields).unwrap();
    eventually("reclaiming", || store.stats().unwrap().keys == 1);
    assert!(store.stats().unwrap().bytes < empty + 8192);
}

#[test]
fn a_command_sees_one_instant() {
    struct Ticking(AtomicU64);
    impl Clock for Ticking {
        fn now_ms(&self) -> u64 {
            self.0.fetch_add(1, Ordering::Relaxed)
        }
    }
    let store = Store::builder().clock(Ticking(0.into())).open().unwrap();
    let mut outcomes = [0; 2];
    for ttl in 1..12 {
        store.del_many(&["from", "to"]).unwrap();
        store.rpush("from", "element").unwrap();
        store.expire("from", Duration::from_millis(ttl)).unwrap();
        let moved = store.lmove("from", "to", End::Left, End::Left).unwrap();
        assert_eq!(store.llen("to"), Ok(usize::from(moved.is_some())));
        outcomes[usize::from(moved.is_some())] += 1;
    }
    assert!(outcomes.iter().all(|&times| times > 0));
}

#[test]
fn a_batch_runs_in_order_and_answers_each_command() {
    let store = Store::new();
    (0..40_000).for_each(|id| store.set(id.to_string(), id).unwrap());
    let mut batch = store.batch();
    let sums: Vec<_> = (0..100).map(|id| batch.push(cmd::incr((id % 50).to_string()))).collect();
    let (wrong, after) = (batch.push(cmd::llen("7")), batch.push(cmd::get("7")));
    assert!(matches!(batch.run(), Err(Error::WrongType { .. })));
    assert!(sums.into_iter().map(|sum| sum.take().unwrap()).eq((1..=50).chain(2..=51)));
    assert!(wrong.take().is_err());
    assert_eq!(after.take().unwrap().unwrap(), "9");
    let stats = store.stats().unwrap();
    assert_eq!((stats.hits, stats.misses), (2, 0));
}
