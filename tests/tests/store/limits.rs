//! Limits on keys and memory, and what is evicted to keep them.

use std::cell::Cell;
use std::time::Duration;

use shardis::key::ExpireIf;
use shardis::limits::Bound;
use shardis::list::End;
use shardis::{Error, Eviction, ManualClock, Store, cmd, prelude::*};
use shardis_tests::{Quiet, miscounts};

const HOUR: Duration = Duration::from_secs(3600);
const MIB: usize = 1 << 20;

fn fill(store: &Store, prefix: &str, count: usize) -> shardis::Result<()> {
    (0..count).try_for_each(|id| store.set(format!("{prefix}{id}"), [0; 100]))
}

#[test]
fn the_key_limit_is_exact_and_spans_databases() -> shardis::Result<()> {
    for limit in [1, 3, 1000, 20_000] {
        let store = Store::builder().max_keys(limit, Eviction::AllKeys).shards(16).open()?;
        fill(&store, "a", limit)?;
        assert_eq!((store.dbsize()?, store.stats()?.evictions), (limit, 0));
        fill(&store.db(5)?, "b", limit)?;
        let stats = store.stats()?;
        assert_eq!((stats.keys, stats.evictions), (limit, limit as u64));
        assert!(store.db(5)?.exists(format!("b{}", limit - 1))?);
    }
    Ok(())
}

#[test]
fn a_full_store_that_never_evicts_refuses_only_growth() -> shardis::Result<()> {
    let store = Store::builder().max_keys(3, Eviction::Never).shards(8).open()?;
    store.mset(&[("a", 1), ("b", 2)])?;
    assert_eq!(
        store.mset(&[("a", 9), ("c", 3), ("d", 4)]),
        Err(Error::TooManyKeys { limit_keys: 3 })
    );
    assert_eq!((store.dbsize()?, store.get_as("a")?), (2, Some(1)));
    store.rpush("list", "only")?;
    assert_eq!(store.set("c", 3), Err(Error::TooManyKeys { limit_keys: 3 }));
    store.set("a", "another value")?;
    store.rename("a", "z")?;
    assert!(store.lmove("list", "other list", End::Left, End::Left)?.is_some());
    store.del("z")?;
    store.set("c", 3)?;

    let store = Store::builder().max_memory(MIB, Eviction::Never).open()?;
    assert_eq!(fill(&store, "k", 100_000), Err(Error::OutOfMemory { limit_bytes: MIB }));
    let held = store.dbsize()?;
    assert!(held * 120 > MIB * 6 / 10, "{held}");
    assert!(store.transaction(&["big"], |tx| Ok(tx.queue(cmd::set("big", [0; 9000])))).is_err());
    store.set("k0", [1; 100])?;
    assert_eq!((store.dbsize()?, store.stats()?.evictions), (held, 0));
    (0..held / 2).try_for_each(|id| store.del(format!("k{id}")).map(drop))?;
    store.set("big", vec![0; MIB / 4])
}

#[test]
fn expired_keys_make_room_even_if_nothing_is_evicted() -> shardis::Result<()> {
    let clock = ManualClock::new();
    let store = Store::builder().max_keys(2, Eviction::Never).clock(Quiet(clock.clone())).open()?;
    ["a", "b"].iter().try_for_each(|key| store.set_ex(key, 1, HOUR))?;
    clock.advance(HOUR);
    store.mset(&[("c", 1), ("d", 1)])
}

#[test]
fn protected_keys_and_keys_without_a_ttl_stay() -> shardis::Result<()> {
    for (memory, keys) in
        [(Eviction::WithTtl, Eviction::Never), (Eviction::WithTtl, Eviction::AllKeys)]
    {
        let builder = Store::builder().max_memory(MIB, memory).max_keys(1 << 20, keys);
        let store = builder.protect("sale:").open()?;
        fill(&store, "lasting", 2000)?;
        ["sale:1", "shardis:lock"].iter().try_for_each(|key| store.set_ex(key, 1, HOUR))?;
        (0..30_000).try_for_each(|id| store.set_ex(id.to_string(), [0; 100], HOUR))?;
        assert!(store.stats()?.evictions > 20_000);
        assert_eq!(store.keys("lasting*")?.len() + store.keys("s*")?.len(), 2002);
        assert_eq!(fill(&store, "more", 30_000), Err(Error::OutOfMemory { limit_bytes: MIB }));
    }
    Ok(())
}

#[test]
fn a_value_that_cannot_fit_evicts_nothing() -> shardis::Result<()> {
    let store = Store::builder().max_memory(4 * MIB, Eviction::AllKeys).protect("keep").open()?;
    store.set("keep", vec![1; 2 * MIB])?;
    fill(&store, "k", 5000)?;
    assert!(matches!(store.set("huge", vec![0; 5 * MIB]), Err(Error::LargerThanLimit { .. })));
    assert!(matches!(store.setbit("huge", 1 << 31, true), Err(Error::LargerThanLimit { .. })));
    assert!(matches!(store.set("huge", vec![0; 3 * MIB]), Err(Error::OutOfMemory { .. })));
    assert_eq!(store.dbsize()?, 5001);
    Ok(())
}

#[test]
fn one_growing_key_takes_room_from_every_shard() -> shardis::Result<()> {
    let store = Store::builder().max_memory(4 * MIB, Eviction::AllKeys).open()?;
    fill(&store, "k", 60_000)?;
    (0..20_000).try_for_each(|_| store.rpush("list", [0; 100]).map(drop))?;
    assert_eq!(store.llen("list")?, 20_000);
    assert!(store.stats()?.bytes <= 4 * MIB);
    let refusal = (0..40_000).find_map(|_| store.rpush("list", [0; 100]).err());
    assert!(matches!(refusal, Some(Error::LargerThanLimit { .. } | Error::OutOfMemory { .. })));
    assert!(store.llen("list")? > 30_000);
    Ok(())
}

#[test]
fn keys_in_use_outlast_a_scan_of_others() -> shardis::Result<()> {
    let store = Store::builder().max_keys(4096, Eviction::AllKeys).open()?;
    let mut hits = 0;
    for step in 0..60_000 {
        for key in [format!("hot{}", step % 1000), format!("once{step}")] {
            match store.get(&key)? {
                Some(_) => hits += usize::from(step >= 50_000),
                None => store.set(key, 0)?,
            }
        }
    }
    assert!(hits > 9900, "{hits}");
    Ok(())
}

#[test]
fn lowering_a_limit_evicts_only_what_it_must() -> shardis::Result<()> {
    let store = Store::new();
    fill(&store, "k", 50_000)?;
    store.set_max_memory(Some(Bound { limit: 4 * MIB, eviction: Eviction::AllKeys }))?;
    assert!((5 * MIB / 2..=4 * MIB).contains(&store.stats()?.bytes));
    store.set_max_keys(Some(Bound { limit: 777, eviction: Eviction::AllKeys }))?;
    assert_eq!(store.dbsize()?, 777);
    store.set_max_keys(None)?;
    fill(&store, "again", 1000)?;
    assert_eq!(store.dbsize()?, 1777);
    assert_eq!(
        store.set_max_keys(Some(Bound { limit: 0, eviction: Eviction::Never })),
        Err(Error::LimitTooLow)
    );
    Ok(())
}

#[test]
fn an_index_that_grows_at_the_limit_evicts_a_little_at_a_time() -> shardis::Result<()> {
    // Small values replace big ones, so the index must grow several times over in a full store.
    let store = Store::builder().max_memory(4 * MIB, Eviction::AllKeys).shards(1).open()?;
    (0..10_000).try_for_each(|id| store.set(format!("big{id}"), [0; 400]))?;
    let (keys_before, mut evicted) = (store.dbsize()?, store.stats()?.evictions);
    for id in 0..150_000 {
        store.set(format!("k{id}"), "")?;
        let stats = store.stats()?;
        assert!(stats.evictions - evicted <= stats.keys as u64 / 50, "{evicted}, then {stats:?}");
        evicted = stats.evictions;
    }
    assert!(store.dbsize()? > 4 * keys_before);
    Ok(())
}

#[test]
fn the_memory_count_matches_a_recount_and_returns_to_its_start() -> shardis::Result<()> {
    let clock = ManualClock::new();
    let store = Store::builder().clock(clock.clone()).open()?;
    let start = store.stats()?.bytes;
    for round in 1..=4 {
        for id in 0..600 {
            let (key, value) = (format!("k{id}"), vec![7; id * round * 7 % 9000]);
            store.set(&key, &value)?;
            store.append(&key, "more")?;
            store.hset("fields", id, &value)?;
            store.hexpire("fields", HOUR * (1 + id as u32 % 2), ExpireIf::Always, &[id])?;
        }
        assert_eq!(miscounts(&store), [""; 0]);
        clock.advance(HOUR);
        assert_eq!((store.hlen("fields")?, miscounts(&store)), (300, Vec::new()));
        clock.advance(HOUR);
        (0..600).try_for_each(|id| store.del(format!("k{id}")).map(drop))?;
        assert_eq!(store.stats()?.bytes, start);
    }
    Ok(())
}

#[test]
fn a_growth_that_is_refused_evicts_nothing() -> shardis::Result<()> {
    let store = Store::builder().max_memory(10 * MIB, Eviction::AllKeys).protect("keep").open()?;
    store.set("keep", vec![1; 3 * MIB])?;
    store.set("long", vec![1; 4 * MIB])?;
    store.rpush("list", vec![1; MIB])?;
    fill(&store, "k", 10_000)?;
    assert!(matches!(store.append("long", vec![1; 9 * MIB / 2]), Err(Error::OutOfMemory { .. })));
    assert!(matches!(store.rpush("list", vec![1; 13 * MIB / 2]), Err(Error::OutOfMemory { .. })));
    assert_eq!((store.dbsize()?, store.strlen("long")?), (10_003, 4 * MIB));
    Ok(())
}

#[test]
fn keys_that_were_read_often_outlast_twice_as_many_new_ones() -> shardis::Result<()> {
    for seed in 0..3 {
        let store = Store::builder().max_keys(10_000, Eviction::AllKeys).seed(seed).open()?;
        fill(&store, "old", 10_000)?;
        let hot: Vec<_> = (0..10_000).step_by(10).map(|id| format!("old{id}")).collect();
        (0..50).try_for_each(|_| store.mget(&hot).map(drop))?;
        fill(&store, "new", 20_000)?;
        assert_eq!(store.mget(&hot)?.iter().flatten().count(), hot.len());
    }
    Ok(())
}

#[test]
fn no_live_key_is_evicted_while_expired_ones_remain() -> shardis::Result<()> {
    for builder in [
        Store::builder().max_keys(20_000, Eviction::AllKeys),
        Store::builder().max_memory(4 * MIB, Eviction::AllKeys),
    ] {
        let clock = ManualClock::new();
        let store = builder.clock(Quiet(clock.clone())).open()?;
        for id in 0..20_000 {
            let ttl = if id % 10 == 0 { HOUR * 2 } else { HOUR };
            store.set_ex(format!("old{id}"), [0; 100], ttl)?;
        }
        clock.advance(HOUR);
        fill(&store, "new", 18_000)?;
        assert_eq!((store.keys("old*")?.len(), store.stats()?.evictions), (2000, 0));
    }
    Ok(())
}

#[test]
fn a_write_to_a_hash_reclaims_only_some_of_its_expired_fields() -> shardis::Result<()> {
    thread_local!(static NOW_MS: Cell<u64> = const { Cell::new(1) });
    /// It moves only for this thread, so that no sweep in the background finds anything.
    struct OwnClock;
    impl shardis::Clock for OwnClock {
        fn now_ms(&self) -> u64 {
            NOW_MS.get()
        }
    }
    let (store, fields) = (Store::builder().clock(OwnClock).open()?, Vec::from_iter(0..50_000));
    store.hset("hash", "lasting", 1)?;
    fields.iter().try_for_each(|field| store.hset("hash", field, 1).map(drop))?;
    store.hexpire("hash", HOUR, ExpireIf::Always, &fields)?;
    let before = store.memory_usage("hash")?.unwrap();
    NOW_MS.set(1 + HOUR.as_millis() as u64);
    assert_eq!((store.hincr_by("hash", 49_999, 5)?, store.hlen("hash")?), (5, 2));
    assert!(store.memory_usage("hash")?.unwrap() > before * 9 / 10);
    Ok(())
}

#[test]
fn each_of_two_limits_evicts_only_what_its_mode_allows() -> shardis::Result<()> {
    let builder = Store::builder().max_memory(4 * MIB, Eviction::WithTtl);
    let store = builder.max_keys(15_000, Eviction::AllKeys).open()?;
    fill(&store, "lasting", 10_000)?;
    (0..20_000).try_for_each(|id| store.set_ex(format!("big{id}"), [0; 1000], HOUR))?;
    assert_eq!(store.keys("lasting*")?.len(), 10_000);
    fill(&store, "more", 30_000)?;
    assert!(store.dbsize()? == 15_000 && store.keys("lasting*")?.len() < 10_000);
    Ok(())
}
