//! The loading cache's shared values, loads of many ids, tags and idle expiry.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_lite::future::{poll_once, yield_now};
use pollster::block_on;
use shardis::error::KeyProblem;
use shardis::recipes::Cache;
use shardis::{Error, Eviction, Fsync, ManualClock, Remote, Result, Store, prelude::*};
use shardis_tests::sim_fs::SimFs;
use shardis_tests::{eventually, miscounts};

const SECOND: Duration = Duration::from_secs(1);

fn on_manual_clock() -> (Store, ManualClock) {
    let clock = ManualClock::new();
    (Store::builder().clock(clock.clone()).open().unwrap(), clock)
}

fn found<T>(value: T) -> Result<Option<Arc<T>>> {
    Ok(Some(value.into()))
}

#[test]
fn a_shared_value_is_the_same_on_each_hit_and_goes_with_any_change_to_its_key() {
    let (store, clock) = on_manual_clock();
    let cache = Cache::<_, String>::new(&store, "").ttl(SECOND).shared();
    let changes: [(&dyn Fn() -> Result<()>, _); 11] = [
        (&|| store.set("k", "new"), Some("new")),
        (&|| store.append("k", "er").map(drop), Some("older")),
        (&|| store.setrange("k", 0, "a").map(drop), Some("ald")),
        (&|| store.setbit("k", 6, false).map(drop), Some("mld")),
        (&|| store.set("k", [b'x'; 5000]).and(store.set("k", "new")), Some("new")),
        (&|| store.rename("k", "j").and(store.rename("j", "k")).map(drop), Some("old")),
        (&|| store.del("k").map(drop), None),
        (&|| store.unlink_many(&["k"]).map(drop), None),
        (&|| store.getdel("k").map(drop), None),
        (&|| store.flushall(), None),
        (
            &|| {
                clock.advance(SECOND);
                Ok(())
            },
            None,
        ),
    ];
    for (change, expected) in changes {
        store.del("k").unwrap();
        let first = cache.get_or_load("k", || found("old".to_owned())).unwrap().unwrap();
        assert!(Arc::ptr_eq(&first, &cache.get("k").unwrap().unwrap()));
        assert_eq!((store.get_as("k"), store.strlen("k")), (Ok(Some("old".to_owned())), Ok(3)));
        change().unwrap();
        assert_eq!(Arc::strong_count(&first), 1);
        assert_eq!(cache.get("k").unwrap().as_deref().map(String::as_str), expected);
        assert_eq!(miscounts(&store), [""; 0]);
    }
    let other_type = Cache::<_, Vec<u8>>::new(&store, "").shared();
    cache.set("k", &Arc::new("text".into())).unwrap();
    assert_eq!(other_type.get("k"), found(b"text".to_vec()));
}

#[test]
fn shared_values_count_against_the_limit_and_go_when_evicted() {
    let store = Store::builder().max_memory(1 << 20, Eviction::AllKeys).open().unwrap();
    let cache = Cache::in_memory(&store, "", Vec::<u8>::capacity);
    let load =
        |id| Arc::downgrade(&cache.get_or_load(id, || found(vec![0; 10_000])).unwrap().unwrap());
    let alive = |all: &[Weak<_>]| all.iter().filter(|it| it.strong_count() > 0).count();
    let all: Vec<_> = (0..2000).map(load).collect();
    assert!((70..105).contains(&alive(&all)), "{}", alive(&all));
    assert_eq!((alive(&all), miscounts(&store)), (store.dbsize().unwrap(), vec![]));
    drop((cache, store));
    assert_eq!(alive(&all), 0);
}

#[test]
fn a_shared_values_destructor_may_use_the_store_or_panic() {
    struct Noisy(Store);
    impl Drop for Noisy {
        fn drop(&mut self) {
            self.0.incr("shardis:dropped").unwrap();
            panic!("on purpose");
        }
    }
    let store = Store::builder().max_keys(4, Eviction::AllKeys).open().unwrap();
    store.set("shardis:dropped", 0).unwrap();
    let cache = Cache::in_memory(&store, "user:", |_| 0);
    (0..10).for_each(|id| _ = cache.get_or_load(id, || found(Noisy(store.clone()))).unwrap());
    cache.clear().unwrap();
    eventually("each was dropped", || store.get_as("shardis:dropped") == Ok(Some(10)));
}

#[test]
fn after_a_restart_an_encoded_value_is_shared_again_and_one_in_memory_is_a_miss() {
    let fs = SimFs::new(0);
    let open = |fs: SimFs| {
        Store::builder().file_system(fs).persist("/data", Fsync::Always).open().unwrap()
    };
    let caches = |store: &Store| {
        (
            Cache::<_, Vec<u32>, _>::json(store, "a:").shared(),
            Cache::in_memory(store, "b:", |_: &u8| 0),
        )
    };
    let store = open(fs.clone());
    let (encoded, in_memory) = caches(&store);
    encoded.set(1, &vec![1].into()).and(in_memory.set(1, &1.into())).unwrap();
    store.rewrite_log().and(encoded.set(2, &vec![2].into())).unwrap();
    let (encoded, in_memory) = caches(&open(fs.after_kill()));
    for id in [1, 2] {
        let first = encoded.get(id).unwrap().unwrap();
        assert!(*first == [id] && Arc::ptr_eq(&first, &encoded.get(id).unwrap().unwrap()));
    }
    assert_eq!(in_memory.get(1), Ok(None));
}

#[test]
fn waiters_share_a_value_that_the_store_has_no_room_for() {
    let store = Store::builder().max_keys(1, Eviction::Never).open().unwrap();
    store.set("other", 1).unwrap();
    let cache = Cache::in_memory(&store, "", |_: &u8| 0);
    let mut first = pin!(cache.get_or_load_async(1, async { (yield_now().await, found(1)).1 }));
    let mut second = pin!(cache.get_or_load_async(1, async { found(2) }));
    assert!(
        block_on(poll_once(&mut first)).is_none() && block_on(poll_once(&mut second)).is_none()
    );
    assert_eq!((block_on(first), block_on(second)), (found(1), found(1)));
}

#[test]
fn many_ids_are_loaded_in_one_call_and_each_only_once() {
    let cache = Cache::new(&Store::new(), "").cache_not_found(SECOND * 600);
    cache.set(1, &10).unwrap();
    let mut other = Box::pin(
        cache.get_or_load_async(2, async { (yield_now().await, Ok::<_, Error>(Some(20))).1 }),
    );
    let mut cancelled = Box::pin(cache.get_or_load_async::<Error>(5, std::future::pending()));
    assert!(
        block_on(poll_once(&mut other)).is_none() && block_on(poll_once(&mut cancelled)).is_none()
    );
    let mut asked = Vec::new();
    let load = |ids: Vec<i32>| {
        asked.push(ids.clone());
        async {
            Ok::<_, Error>(
                ids.into_iter().rev().filter(|&id| id != 4).map(|id| (id, id * 10)).collect(),
            )
        }
    };
    let mut many = Box::pin(cache.get_or_load_many_async(&[1, 2, 3, 4, 3, 5], load));
    assert!(block_on(poll_once(&mut many)).is_none());
    drop((block_on(other), cancelled));
    assert_eq!(block_on(many), Ok(vec![Some(10), Some(20), Some(30), None, Some(30), Some(50)]));
    assert_eq!(asked, [vec![3, 4], vec![5]]);
    assert_eq!(cache.get_or_load_many::<_, Error>(&[4, 5], |_| panic!()), Ok(vec![None, Some(50)]));
    assert_eq!(cache.get_or_load_many(&[1, 6], |_| Err(Error::Overflow)), Err(Error::Overflow));
    let inner = |_| cache.get_or_load::<Error>(8, || panic!()).map(|_| vec![]);
    let Err(Error::Key(error)) = cache.get_or_load_many(&[7, 8], inner) else { panic!() };
    assert_eq!(error.problem, KeyProblem::LoadCycle);
}

#[test]
fn calls_for_many_ids_in_opposite_orders_do_not_wait_for_each_other() {
    let (cache, loads) = (Cache::new(&Store::new(), ""), AtomicUsize::new(0));
    for first in (0..5000).step_by(50) {
        let forward: Vec<_> = (first..first + 50).collect();
        let backward: Vec<_> = forward.iter().rev().copied().collect();
        let load = |ids: Vec<u32>| {
            loads.fetch_add(ids.len(), Relaxed);
            Ok::<_, Error>(ids.into_iter().map(|id| (id, id)).collect())
        };
        let check = |ids: &[u32]| {
            assert!(
                cache
                    .get_or_load_many(ids, load)
                    .unwrap()
                    .into_iter()
                    .flatten()
                    .eq(ids.iter().copied())
            )
        };
        std::thread::scope(|scope| (scope.spawn(|| check(&forward)), check(&backward)).1);
    }
    assert_eq!(loads.into_inner(), 5000);
}

#[test]
fn invalidating_a_tag_makes_a_miss_of_its_entries_and_of_its_loads() {
    fn check(backend: &impl Backend, clock: &ManualClock) {
        let cache = Cache::<_, u32>::new(backend, "").ttl(SECOND * 3600).shared();
        let (red, red_and_big) = (cache.tagged("red"), cache.tagged("red").tagged(("size", 9)));
        red.set(1, &1.into())
            .and(red_and_big.set(2, &2.into()))
            .and(cache.set(3, &3.into()))
            .unwrap();
        let held = || [1, 2, 3].map(|id| cache.get(id).unwrap().is_some());
        clock.advance(SECOND * 3599);
        assert_eq!(held(), [true; 3]);
        cache.invalidate_tag(("size", 9)).unwrap();
        assert_eq!(held(), [true, false, true]);
        cache.invalidate_tag("red").unwrap();
        assert_eq!((red.get_or_load(2, || found(20)), held()), (found(20), [false, true, true]));

        let has_invalidated = std::cell::Cell::new(false);
        let mut older = pin!(red.get_or_load_async(1, async {
            has_invalidated.set(cache.invalidate_tag("red").is_ok());
            yield_now().await;
            found(10)
        }));
        shardis_tests::poll_until(&mut older, || has_invalidated.get());
        let (older, newer) = block_on(futures_lite::future::zip(
            older,
            red.get_or_load_async(1, async { found(11) }),
        ));
        assert_eq!((older, newer, cache.get(1)), (found(10), found(11), found(11)));
        clock.advance(SECOND * 3600);
        assert_eq!(backend.dbsize(), Ok(0));
    }
    let (store, clock) = on_manual_clock();
    check(&store, &clock);
    let server = store.serve("127.0.0.1:0").unwrap();
    check(&Remote::connect(&format!("redis://{}", server.address())).unwrap(), &clock);
}

#[test]
fn an_idle_value_expires_and_one_that_is_used_does_not() {
    let (store, clock) = on_manual_clock();
    let cache = Cache::new(&store, "").expire_after_idle(SECOND * 160);
    cache.set("used", &1).and(cache.set("idle", &1)).unwrap();
    for step in [159_999, 1, 1000, 159_999] {
        clock.advance(Duration::from_millis(step));
        assert_eq!(cache.get_or_load::<Error>("used", || panic!()), Ok(Some(1)));
    }
    assert_eq!(store.keys("*").unwrap(), ["used"]);
    clock.advance(SECOND * 161);
    assert_eq!(cache.get("used"), Ok(None));
}

#[test]
fn ids_may_be_tuples_or_uuids() {
    let store = Store::new();
    let cache = Cache::new(&store, "");
    cache.set(("a:b", "c"), &1).and(cache.set(("a", "b:c"), &2)).unwrap();
    cache.set((uuid::Uuid::from_u128(0xAB), 7, "x"), &3).unwrap();
    assert_eq!([cache.get(("a:b", "c")), cache.get(("a", "b:c"))], [Ok(Some(1)), Ok(Some(2))]);
    assert_eq!(store.get_as("00000000-0000-0000-0000-0000000000ab:7:x"), Ok(Some(3)));
}
