//! Streams and counters on a store: waiting for entries, the log, a full store, and damage.

use std::time::Duration;

use shardis::limits::Bound;
use shardis::stream::{GroupStart, Id, ReadFrom, ReadOptions, Trim};
use shardis::{Error, Eviction, Fsync, Kind, ManualClock, Store, cmd, prelude::*};
use shardis_tests::contents::Contents;
use shardis_tests::{miscounts, poll_until, typed};

const FIELDS: &[(&str, &str)] = &[("item", "tea")];
const LONG: Duration = Duration::from_secs(60);

#[test]
fn each_waiting_reader_gets_an_entry_and_a_group_gets_it_once() {
    let (store, options) = (Store::new(), ReadOptions::new().count(1));
    store.xgroup_create("orders", "packers", GroupStart::END, true).unwrap();
    std::thread::scope(|scope| {
        let readers = [0; 3].map(|_| {
            scope
                .spawn(|| store.xread_block(&[("orders", ReadFrom::After(Id::MIN))], Some(1), LONG))
        });
        let packers = ["a", "b"].map(|name| {
            let store = &store;
            scope.spawn(move || store.xreadgroup_block(&["orders"], "packers", name, options, LONG))
        });
        let ids = [0; 2].map(|_| store.xadd("orders", FIELDS).unwrap());
        assert!(readers.into_iter().all(|it| it.join().unwrap().unwrap()[0].1[0].id == ids[0]));
        let mut packed = packers.map(|it| it.join().unwrap().unwrap()[0].1[0].entry.id);
        packed.sort();
        assert_eq!(packed, ids);
    });
}

#[test]
fn a_waiting_future_ends_with_an_entry_or_with_its_group() {
    let store = Store::new();
    let handle = store.to_async();
    store.xgroup_create("orders", "packers", GroupStart::END, true).unwrap();
    let mut read = Box::pin(handle.xread_block(&[("orders", ReadFrom::End)], None, None));
    poll_until(&mut read, || true);
    let id = store.xadd("orders", FIELDS).unwrap();
    assert_eq!(pollster::block_on(read).unwrap()[0].1[0].id, id);

    store.xgroup_setid("orders", "packers", GroupStart::END).unwrap();
    let mut read =
        Box::pin(handle.xreadgroup_block(&["orders"], "packers", "a", ReadOptions::new(), None));
    poll_until(&mut read, || true);
    store.del("orders").unwrap();
    assert!(matches!(pollster::block_on(read), Err(Error::NoSuchGroup { .. })));
}

#[test]
fn a_waiting_group_is_told_when_its_stream_expires_or_is_evicted() {
    let removals: [fn(&Store, &ManualClock); 2] = [
        |_, clock| clock.advance(LONG),
        |store, _| {
            store.set_max_keys(Some(Bound { limit: 1, eviction: Eviction::WithTtl })).unwrap()
        },
    ];
    for remove in removals {
        let clock = ManualClock::new();
        let store = Store::builder().clock(clock.clone()).open().unwrap();
        store.set("lasting", 1).unwrap();
        store.xgroup_create("orders", "packers", GroupStart::END, true).unwrap();
        store.expire("orders", LONG).unwrap();
        let handle = store.to_async();
        let mut read = Box::pin(handle.xreadgroup_block(
            &["orders"],
            "packers",
            "a",
            ReadOptions::new(),
            None,
        ));
        poll_until(&mut read, || true);
        remove(&store, &clock);
        let outcome = pollster::block_on(futures_lite::future::poll_once(read));
        assert!(matches!(outcome, Some(Err(Error::NoSuchGroup { .. }))), "{outcome:?}");
    }
}

#[test]
fn a_waiting_reader_claims_what_becomes_idle() {
    let store = Store::new();
    store
        .xgroup_create("orders", "packers", GroupStart::END, true)
        .and(store.xadd("orders", FIELDS))
        .unwrap();
    store.xreadgroup(&["orders"], "packers", "gone", ReadOptions::new()).unwrap();
    let options = ReadOptions::new().claim_after(Duration::from_millis(30));
    let claimed = store.xreadgroup_block(&["orders"], "packers", "next", options, LONG).unwrap();
    assert_eq!(claimed[0].1[0].earlier_deliveries, 1);
}

#[test]
fn an_emptied_stream_exists_and_keeps_its_last_id() {
    let (clock, dir) = (ManualClock::at_ms(1000), tempfile::tempdir().unwrap());
    let open =
        || Store::builder().clock(clock.clone()).persist(&dir, Fsync::EverySecond).open().unwrap();
    let store = open();
    store
        .transaction(&["log"], |tx| {
            Ok((tx.queue(cmd::xadd("log", FIELDS)), tx.queue(cmd::xtrim("log", Trim::max_len(0)))))
        })
        .unwrap();
    drop(store);
    let store = open();
    assert_eq!((store.key_type("log"), store.xlen("log")), (Ok(Some(Kind::Stream)), Ok(0)));
    assert_eq!(store.xadd("log", FIELDS), Ok(Id::new(1000, 1)));
    assert_eq!(
        store
            .inspect()
            .unwrap()
            .by_type
            .iter()
            .filter(|it| it.name == "stream" && it.keys == 1)
            .count(),
        1
    );
}

#[test]
fn any_typed_calls_come_back_from_the_log_and_from_a_snapshot() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Store::builder().persist(&dir, Fsync::EverySecond).open().unwrap();
    for round in 0..12 {
        let store = open();
        (round * 1500..(round + 1) * 1500).for_each(|seed| _ = typed::call(&store, seed));
        (round % 3 == 0).then(|| store.rewrite_log().unwrap());
        let contents = Contents::of(&store);
        assert_eq!(miscounts(&store), [""; 0]);
        drop(store);
        contents.assert_same(&Contents::of(&open()));
    }
}

#[test]
fn a_full_store_refuses_entries_and_can_still_be_drained() {
    let store = Store::builder().max_memory(1 << 20, Eviction::Never).open().unwrap();
    store.xgroup_create("orders", "packers", GroupStart::END, true).unwrap();
    let add = || store.xadd("orders", &[("note", [b'x'; 200])]);
    assert!(std::iter::repeat_with(add).find_map(Result::err).unwrap().is_full());
    while let Some((_, deliveries)) =
        store.xreadgroup(&["orders"], "packers", "a", ReadOptions::new().count(10)).unwrap().pop()
    {
        let ids: Vec<_> = deliveries.iter().map(|it| it.entry.id).collect();
        store.xackdel("orders", "packers", &ids, Default::default()).unwrap();
        assert!(store.stats().unwrap().bytes <= 1 << 20);
    }
    assert!(store.xlen("orders") == Ok(0) && add().is_ok());
}

#[test]
fn a_damaged_counter_is_an_error_and_is_left_as_it_is() {
    let store = Store::new();
    store.pfadd_many("counter", &["a", "b", "c"]).and(store.append("counter", "junk")).unwrap();
    let damaged = store.get("counter");
    assert_eq!(store.pfcount("counter"), Err(shardis::hyperloglog::Error::Damaged.into()));
    assert!(store.pfmerge("other", &["counter"]).is_err() && store.exists("other") == Ok(false));
    assert_eq!(store.get("counter"), damaged);
}

#[test]
fn a_watch_sees_a_change_of_entries_and_not_one_of_groups() {
    let store = Store::new();
    let mut client = shardis_tests::local::Local::new(&store);
    let mut is_seen = |change: &dyn Fn()| {
        client.call(&["watch", "orders"]);
        change();
        client.call(&["multi"]);
        client.call_raw(&["exec"]) == b"*-1\r\n"
    };
    assert!(is_seen(&|| store.xgroup_create("orders", "packers", GroupStart::END, true).unwrap()));
    assert!(is_seen(&|| _ = store.xadd("orders", FIELDS).unwrap()));
    assert!(!is_seen(&|| assert_eq!(
        store.xreadgroup(&["orders"], "packers", "a", ReadOptions::new()).unwrap().len(),
        1
    )));
    assert!(is_seen(&|| _ = store.xtrim("orders", Trim::max_len(0)).unwrap()));
}
