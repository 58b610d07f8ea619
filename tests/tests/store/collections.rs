//! The typed API of the collections. Their answers are compared with Redis's in `differential.rs`.

use std::time::Duration;

use shardis::bloom::Error as BloomError;
use shardis::hash::FieldExpiry;
use shardis::key::ExpireIf;
use shardis::zset::ZAddIf;
use shardis::{
    BloomOptions, Error, Eviction, ManualClock, Sample, Store, Ttl, Value, ZRange, prelude::*,
};

fn names(members: Vec<(Value, f64)>) -> String {
    members.iter().map(|(member, _)| member.to_string()).collect()
}

#[test]
fn thresholds_are_set_in_the_builder_and_changed_live() -> shardis::Result<()> {
    let store =
        Store::builder().hash_max_listpack_entries(100).hash_max_listpack_value(70).open()?;
    let fields: Vec<_> = (0..200).map(|id| (id, id)).collect();
    store.hset_many("before", &fields)?;
    store.change_thresholds(|thresholds| thresholds.hash.max_listpack_entries = 200)?;
    store.hset_many("after", &fields)?;
    assert_eq!(store.object_encoding("before")?, Some("hashtable"));
    assert_eq!(store.object_encoding("after")?, Some("listpack"));
    assert!(store.memory_usage("after")? < store.memory_usage("before")?);
    store.hset("after", 0, [b'x'; 70])?;
    assert_eq!(store.object_encoding("after")?, Some("listpack"));
    store.hset("after", 0, [b'x'; 71])?;
    assert_eq!(store.object_encoding("after")?, Some("hashtable"));
    Ok(())
}

#[test]
fn rust_ranges_select_as_they_read() -> shardis::Result<()> {
    let store = Store::new();
    for (score, member) in ["a", "b", "c", "d"].into_iter().enumerate() {
        store.zadd("z", member, score as f64)?;
        store.zadd("tied", member, 0.0)?;
        store.rpush("list", member)?;
    }
    assert_eq!(store.lrange("list", 1..3)?, ["b", "c"]);
    assert_eq!(store.lrange("list", -2..)?, ["c", "d"]);
    assert_eq!(store.lrange("list", ..-1)?, ["a", "b", "c"]);
    assert!(store.lrange("list", ..0)?.is_empty());
    assert_eq!(names(store.zrevrange("z", 0..2)?), "dc");
    assert_eq!(names(store.zrange_by_score("z", 1.0..3.0)?), "bc");
    assert_eq!(names(store.zrange_opts("z", ZRange::scores(..=2.0).rev().limit(1, 5))?), "ba");
    assert_eq!(names(store.zrange_opts("tied", ZRange::lex("b".."d"))?), "bc");
    assert_eq!(
        store.zrange_with("z", ZRange::ranks(..), |all| all.map(|it| it.1).sum::<f64>())?,
        6.0
    );
    Ok(())
}

#[test]
fn fields_expire_one_by_one_and_take_the_key_along() -> shardis::Result<()> {
    for fields in [3, 1000] {
        let (clock, second) = (ManualClock::new(), Duration::from_secs(1));
        let store = Store::builder().clock(clock.clone()).open()?;
        for field in 0..fields {
            store.hset("h", field, 1)?;
            let outcome = store.hexpire("h", second * (field + 1), ExpireIf::Always, &[field])?;
            assert_eq!(outcome, [FieldExpiry::Changed]);
        }
        store.rename("h", "moved")?;
        clock.advance(second * 2);
        assert_eq!(store.hincr_by("moved", 2, 1)?, 2);
        assert_eq!(store.httl("moved", &[1, 2])?, [Ttl::Missing, Ttl::In(second)]);
        assert_eq!(store.hscan("moved", "*").count(), fields as usize - 2);
        clock.advance(second * fields);
        assert_eq!(store.dbsize()?, 0);
    }
    Ok(())
}

#[test]
fn a_copy_of_a_big_collection_is_independent() -> shardis::Result<()> {
    let store = Store::new();
    let empty = store.stats()?.bytes;
    (0..20_000).try_for_each(|id| store.zadd("z", id, f64::from(id)).map(drop))?;
    store.copy("z", "copy", false)?;
    assert_eq!(store.zremrange("z", ZRange::ranks(..19_000))?, 19_000);
    store.zincr_by("copy", 19_999, -1e9)?;
    assert_eq!((store.zrank("z", 19_999)?, store.zrank("copy", 19_999)?), (Some(999), Some(0)));
    assert_eq!(store.del_many(&["z", "copy"])?, 2);
    assert_eq!(store.stats()?.bytes, empty);
    Ok(())
}

#[test]
fn every_kind_counts_towards_the_memory_limit() {
    type Add = fn(&Store, &str, u32) -> shardis::Result<()>;
    let adds: [Add; 4] = [
        |store, key, id| store.hset(key, id, id).map(drop),
        |store, key, id| store.sadd(key, format!("m{id}")).map(drop),
        |store, key, id| store.zadd(key, id, 0.0).map(drop),
        |store, key, id| store.lpush(key, [id as u8; 20]).map(drop),
    ];
    for add in adds {
        let store = Store::builder().max_memory(256 << 10, Eviction::AllKeys).open().unwrap();
        (0..40_000).for_each(|id| add(&store, &(id / 700).to_string(), id).unwrap());
        let stats = store.stats().unwrap();
        assert!(stats.evictions > 0 && stats.bytes <= 256 << 10, "{stats:?}");
    }
}

#[test]
fn bad_input_is_refused_whole() -> shardis::Result<()> {
    let store = Store::new();
    store.zadd("z", "a", f64::INFINITY)?;
    store.rpush("list", "a")?;
    store.sadd("set", "a")?;
    assert_eq!(
        store.zadd_many("z", &[("b", 1.0), ("c", f64::NAN)], ZAddIf::default()),
        Err(Error::ScoreIsNan)
    );
    assert_eq!(store.zincr_by("z", "a", f64::NEG_INFINITY), Err(Error::ScoreIsNan));
    assert_eq!(store.zcount("z", f64::NAN..), Err(Error::ScoreIsNan));
    assert_eq!(store.zrange("z", ..)?, [("a".into(), f64::INFINITY)]);
    assert_eq!(store.lset("list", i64::MIN, "x"), Err(Error::IndexOutOfRange));
    assert_eq!(store.setbit("bits", 1 << 32, true), Err(Error::IndexOutOfRange));
    assert!(matches!(
        store.srandmember_many("set", Sample::Repeating(usize::MAX)),
        Err(Error::TooLong { .. })
    ));
    assert!(matches!(store.smove("set", "list", "a"), Err(Error::WrongType { .. })));
    assert!(matches!(
        store.bf_reserve("f", BloomOptions::new(1 << 30, 0.01)),
        Err(Error::TooLong { .. })
    ));
    assert_eq!(store.hset_many::<_, &str, &str>("h", &[])?, 0);
    assert_eq!((store.dbsize()?, store.scard("set")?), (3, 1));
    Ok(())
}

#[test]
fn a_stored_bloom_filter_scales_or_says_that_it_is_full() -> shardis::Result<()> {
    let (store, items) = (Store::new(), (0..5000).collect::<Vec<u32>>());
    store.bf_madd("scaling", &items[..2500])?;
    items[2500..].iter().try_for_each(|item| store.bf_add("scaling", item).map(drop))?;
    assert!(store.bf_mexists("scaling", &items)?.iter().all(|&found| found));
    assert_eq!(store.bf_info("scaling")?.unwrap().layers, 6);
    assert!((5000..15_000).filter(|item| store.bf_exists("scaling", item).unwrap()).count() <= 100);

    store.bf_reserve("fixed", BloomOptions::new(10, 1e-6).non_scaling())?;
    let (len, answers) = (store.strlen("fixed")?, store.bf_madd("fixed", &items[..12])?);
    assert_eq!(
        answers[9..],
        [Ok(true), Err(BloomError::Full.into()), Err(BloomError::Full.into())]
    );
    assert_eq!((store.bf_add("fixed", 3)?, store.strlen("fixed")?), (false, len));
    assert_eq!(store.bf_reserve("fixed", BloomOptions::default()), Err(Error::KeyExists));
    store.set("text", "no filter")?;
    assert_eq!(store.bf_add("text", 1), Err(BloomError::NotAFilter.into()));
    Ok(())
}
