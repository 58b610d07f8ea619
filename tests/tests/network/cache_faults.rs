//! The loading cache on its bad days: loaders that fail or wait for each other, and stores that are busy or down.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_lite::future::yield_now;
use shardis::error::KeyProblem;
use shardis::recipes::{Cache, Lock, Queue, RateLimiter};
use shardis::{Error, Eviction, Fsync, ManualClock, Remote, Result, Store, prelude::*};
use shardis_tests::poll_until;
use shardis_tests::sim_fs::SimFs;

const SECOND: Duration = Duration::from_secs(1);

type Loaded = Result<Option<String>>;

fn text(value: &str) -> Loaded {
    Ok(Some(value.into()))
}

fn never() -> Loaded {
    panic!("the loader ran")
}

fn failure() -> Loaded {
    Err(Error::Overflow)
}

fn problem(outcome: Loaded) -> KeyProblem {
    match outcome {
        Err(Error::Key(error)) => error.problem,
        other => panic!("{other:?}"),
    }
}

/// Runs a generic check on a store, and on one that is served.
macro_rules! on_both {
    ($check:ident) => {{
        $check(&Store::new());
        let server = Store::new().serve("127.0.0.1:0").unwrap();
        $check(&Remote::connect(&format!("redis://{}", server.address())).unwrap());
    }};
}

#[test]
fn waiters_share_a_failure_and_a_later_caller_loads_again() {
    fn check(backend: &impl Backend) {
        let (cache, has_begun) = (Cache::new(backend, "user:"), Cell::new(false));
        let mut first = pin!(cache.get_or_load_async(1, async {
            has_begun.set(true);
            yield_now().await;
            failure()
        }));
        poll_until(&mut first, || has_begun.get());
        let mut waiters: Vec<_> =
            (0..50).map(|_| Box::pin(cache.get_or_load_async(1, async { never() }))).collect();
        for (waiter, waits) in waiters.iter_mut().zip(1..) {
            poll_until(waiter, || cache.stats().waits == waits);
        }
        assert_eq!(pollster::block_on(first), failure());
        assert_eq!(backend.dbsize(), Ok(0));
        assert_eq!(cache.get_or_load(1, || text("later")), text("later"));
        for waiter in waiters {
            let expected = KeyProblem::LoadFailed(Error::Overflow.to_string());
            assert_eq!(problem(pollster::block_on(waiter)), expected);
        }
        let stats = cache.stats();
        assert_eq!((stats.hits, stats.misses, stats.loads, stats.load_failures), (0, 52, 2, 1));
    }
    on_both!(check);
}

#[test]
fn a_load_leaves_its_key_alone_and_loses_to_a_set_a_delete_or_a_clear() {
    fn check(backend: &impl Backend) {
        // Any value is stale.
        let cache =
            Cache::new(backend, "us[e]r*:").ttl(Duration::from_millis(1)).serve_stale(SECOND * 600);
        let key = "us[e]r*:1";
        backend.set("user:1", "other").unwrap();
        let changes: [(&dyn Fn(), _); 6] = [
            (&|| {}, text("loaded")),
            (&|| cache.set(1, &"same".into()).unwrap(), text("same")),
            (&|| backend.set(key, "same").unwrap(), text("same")),
            (&|| _ = (cache.set(1, &"brief".into()), backend.del(key)), Ok(None)),
            (&|| _ = cache.delete(1).unwrap(), Ok(None)),
            (&|| _ = cache.clear().unwrap(), Ok(None)),
        ];
        for ((change, expected), old) in
            changes.iter().flat_map(|it| [(it, None), (it, Some("same"))])
        {
            cache.delete(1).unwrap();
            old.into_iter().for_each(|old| backend.set_ex(key, old, SECOND * 60).unwrap());
            let load = || {
                assert_eq!(backend.get_as(key), Ok(old.map(String::from)));
                change();
                text("loaded")
            };
            assert_eq!((cache.get_or_load(1, load), &cache.get(1)), (text("loaded"), expected));
        }
        assert_eq!(backend.keys("*").unwrap(), ["user:1"]);
    }
    on_both!(check);
}

#[test]
fn on_a_store_any_delete_of_the_absent_key_beats_its_load() {
    let store = Store::new().db(3).unwrap();
    let cache = Cache::new(&store, "user:");
    let deletes: [&dyn Fn() -> Result<()>; 5] = [
        &|| store.del("user:1").map(drop),
        &|| store.unlink_many(&["user:1", "user:2"]).map(drop),
        &|| store.getdel("user:1").map(drop),
        &|| store.flushdb(),
        &|| store.flushall(),
    ];
    for delete in deletes {
        assert_eq!(cache.get_or_load(1, || delete().and(text("older"))), text("older"));
        assert_eq!(cache.get(1), Ok(None));
    }
}

#[test]
fn loads_take_no_entry_and_outlast_eviction() {
    let store = Store::builder().max_keys(100, Eviction::AllKeys).open().unwrap();
    let cache = Cache::new(&store, "user:");
    (0..100).for_each(|id| cache.set(id, &"good".to_owned()).unwrap());
    (100..2000).for_each(|id| assert_eq!(cache.get_or_load(id, failure), failure()));
    assert_eq!(store.stats().map(|it| (it.keys, it.evictions)), Ok((100, 0)));
    let slow = || (0..5000).try_for_each(|id| store.set(id.to_string(), "")).and(text("slow"));
    assert_eq!((cache.get_or_load("slow", slow), cache.get("slow")), (text("slow"), text("slow")));
}

#[test]
fn a_failed_load_gives_the_stale_value_while_there_is_one() {
    let clock = ManualClock::new();
    let store = Store::builder().clock(clock.clone()).open().unwrap();
    let cache = Cache::new(&store, "user:").ttl(SECOND).serve_stale(SECOND);
    cache.set(1, &"old".to_owned()).unwrap();
    clock.advance(SECOND);
    assert_eq!((cache.get_or_load(1, failure), cache.stats().load_failures), (text("old"), 1));
    clock.advance(SECOND);
    assert_eq!(cache.get_or_load(1, failure), failure());
}

#[test]
fn a_token_in_format_version_1_is_a_miss() {
    let store = Store::new();
    let cache = Cache::new(&store, "user:");
    for stale in ["", ":old"] {
        store.set("user:1", format!("\0shardis:loading:{:032x}{stale}", 7)).unwrap();
        assert_eq!((cache.get(1), cache.get_or_load(1, || text("new"))), (Ok(None), text("new")));
        assert_eq!(cache.get_or_load(1, never), text("new"));
    }
}

#[test]
fn with_a_full_disk_the_loader_answers() {
    let fs = SimFs::new(0);
    let store =
        Store::builder().file_system(fs.clone()).persist("/data", Fsync::Always).open().unwrap();
    let cache = Cache::new(&store, "user:");
    fs.fail(0..usize::MAX);
    for id in 0..3 {
        assert_eq!(cache.get_or_load(id, || text("loaded")), text("loaded"));
    }
    assert_eq!(cache.stats().store_faults, 3);
}

#[test]
fn with_its_server_down_the_loader_answers_until_it_is_back() {
    let store = Store::new();
    let server = store.serve("127.0.0.1:0").unwrap();
    let address = server.address();
    // A call that waited out its retries would hang the test.
    let remote = Remote::connect(&format!("redis://{address}?retry_ms=3600000")).unwrap();
    let cache = Cache::new(&remote, "user:");
    cache.set(1, &"cached".to_owned()).unwrap();
    drop(server);
    (0..100).for_each(|id| assert_eq!(cache.get_or_load(id, || text("loaded")), text("loaded")));
    assert!(cache.stats().store_faults >= 100);
    let _server = store.serve(address).unwrap();
    shardis_tests::eventually("the server is used again", || {
        cache.get_or_load(1, || text("loaded")) == text("cached")
    });
}

#[test]
fn a_load_that_would_wait_for_itself_gets_an_error() {
    let cache = Cache::new(&Store::new(), "");
    let outcome =
        cache.get_or_load("a", || cache.get_or_load("b", || cache.get_or_load("a", never)));
    assert_eq!(problem(outcome), KeyProblem::LoadCycle);
    let inner =
        async { (yield_now().await, cache.get_or_load_async("a", async { never() }).await).1 };
    assert_eq!(
        problem(pollster::block_on(cache.get_or_load_async("a", inner))),
        KeyProblem::LoadCycle
    );

    let (both_lead, cache) = (&Barrier::new(2), &cache);
    let problems = std::thread::scope(|scope| {
        let load = |(own, other)| {
            scope.spawn(move || {
                cache.get_or_load(own, || (both_lead.wait(), cache.get_or_load(other, failure)).1)
            })
        };
        [("a", "b"), ("b", "a")].map(load).map(|it| problem(it.join().unwrap()))
    });
    assert!(problems.contains(&KeyProblem::LoadCycle), "{problems:?}");
    assert_eq!(cache.get_or_load("a", || cache.get_or_load("b", || text("b"))), text("b"));
}

#[test]
fn a_zero_ttl_is_refused_before_the_loader_runs() {
    let cache = Cache::new(&Store::new(), "user:");
    for cache in [cache.clone().ttl(Duration::ZERO), cache.cache_not_found(Duration::ZERO)] {
        assert!(matches!(problem(cache.get_or_load(1, never)), KeyProblem::InvalidSetting(_)));
    }
}

#[test]
fn hits_and_misses_are_the_users_lookups() {
    let store = Store::new();
    let cache = Cache::new(&store, "").ttl(SECOND * 600).serve_stale(SECOND);
    (0..300).for_each(|id| assert_eq!(cache.get_or_load(id % 100, || text("")), text("")));
    let queue = Queue::new(&store, "a", SECOND).unwrap();
    queue.push("job").and_then(|_| queue.ack(&queue.try_reserve()?.unwrap())).unwrap();
    assert!(queue.try_reserve().unwrap().is_none() && queue.is_empty().unwrap());
    assert!(RateLimiter::new(&store, "a", 1, SECOND * 600).unwrap().check(1).unwrap().is_allowed());
    Lock::new(&store, "a", SECOND * 600)
        .unwrap()
        .try_acquire()
        .unwrap()
        .unwrap()
        .release()
        .unwrap();
    let (own, stats) = (cache.stats(), store.stats().unwrap());
    assert_eq!([(stats.hits, stats.misses), (own.hits, own.misses)], [(200, 100); 2]);
    // With no prefix, all but the recipes' own keys are the cache's.
    assert_eq!((cache.clear(), store.dbsize()), (Ok(100), Ok(stats.keys - 100)));
}

#[test]
fn no_read_is_older_than_the_last_delete() {
    fn check(backend: &impl Backend) {
        let cache = Cache::new(backend, "row:");
        // The row's version in the database, and the last one for which the delete has returned.
        let [written, deleted] = [0; 2].map(AtomicU64::new);
        let load = || Ok::<_, Error>((Some(written.load(SeqCst)), std::thread::yield_now()).0);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while let least @ ..500 = deleted.load(SeqCst) {
                        assert!(cache.get_or_load(1, load).unwrap().unwrap() >= least);
                    }
                });
            }
            for version in 1..=500 {
                written.store(version, SeqCst);
                cache.delete(1).unwrap();
                deleted.store(version, SeqCst);
                assert_eq!(cache.get_or_load(1, load), Ok(Some(version)));
            }
        });
    }
    on_both!(check);
}
