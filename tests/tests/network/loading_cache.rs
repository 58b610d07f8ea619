//! The loading cache.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;

use shardis::recipes::Cache;
use shardis::{BloomOptions, Error, Eviction, ManualClock, Result, Store, Ttl, prelude::*};
use shardis_tests::poll_until;

const SECOND: Duration = Duration::from_secs(1);

fn text(value: &str) -> Result<Option<String>> {
    Ok(Some(value.into()))
}

fn never() -> Result<Option<String>> {
    panic!("the loader ran")
}

#[test]
fn a_thousand_threads_that_miss_cause_one_load() {
    let (store, loads, arrived) = (Store::new(), AtomicUsize::new(0), AtomicUsize::new(0));
    let barrier = Barrier::new(1000);
    std::thread::scope(|scope| {
        for _ in 0..1000 {
            scope.spawn(|| {
                barrier.wait();
                arrived.fetch_add(1, Relaxed);
                let loaded = Cache::new(&store, "user:").get_or_load(1, || {
                    loads.fetch_add(1, Relaxed);
                    shardis_tests::eventually("all have come", || arrived.load(Relaxed) == 1000);
                    text("Alice")
                });
                assert_eq!(loaded, text("Alice"));
            });
        }
    });
    assert_eq!((loads.into_inner(), store.get_as("user:1")), (1, text("Alice")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_tasks_that_miss_cause_one_load() {
    let (cache, counts) =
        (Cache::new(&Store::new(), "user:"), Arc::new([0, 0].map(AtomicUsize::new)));
    let tasks = (0..1000).map(|_| {
        let (cache, counts) = (cache.clone(), counts.clone());
        async move {
            let [arrived, loads] = &*counts;
            arrived.fetch_add(1, Relaxed);
            let load = async {
                loads.fetch_add(1, Relaxed);
                while arrived.load(Relaxed) < 1000 {
                    tokio::task::yield_now().await;
                }
                text("Alice")
            };
            cache.get_or_load_async(1, load).await
        }
    });
    assert_eq!(
        tasks.collect::<tokio::task::JoinSet<_>>().join_all().await,
        vec![text("Alice"); 1000]
    );
    assert_eq!(counts[1].load(Relaxed), 1);
}

#[test]
fn a_loader_keeps_its_own_error_and_one_that_panics_or_is_cancelled_leaves_the_load_to_the_next() {
    #[derive(Debug, PartialEq)]
    enum Own {
        Database,
        Store(Error),
    }
    impl std::fmt::Display for Own {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "{self:?}")
        }
    }
    impl From<Error> for Own {
        fn from(error: Error) -> Self {
            Self::Store(error)
        }
    }
    let cache = Cache::<_, String>::new(&Store::new(), "user:");
    assert_eq!(cache.get_or_load(1, || Err(Own::Database)), Err(Own::Database));
    assert!(
        std::thread::scope(|scope| scope.spawn(|| cache.get_or_load(1, never)).join()).is_err()
    );
    assert_eq!(cache.get(1), Ok(None));

    let context = &mut Context::from_waker(Waker::noop());
    let mut first = Box::pin(cache.get_or_load_async::<Error>(1, std::future::pending()));
    let mut second = Box::pin(cache.get_or_load_async(1, async { text("Alice") }));
    assert!(
        first.as_mut().poll(context).is_pending() && second.as_mut().poll(context).is_pending()
    );
    drop(first);
    assert_eq!(pollster::block_on(second), text("Alice"));
    assert_eq!(cache.get_or_load(1, never), text("Alice"));
}

#[test]
fn a_load_does_not_overwrite_a_newer_set_or_delete() {
    let clock = ManualClock::new();
    let store = Store::builder().clock(clock.clone()).open().unwrap();
    let cache = Cache::new(&store, "user:").ttl(SECOND).serve_stale(SECOND * 9);
    let changes: [(&dyn Fn(), _); 4] = [
        (&|| cache.set(1, &"same".into()).unwrap(), text("same")),
        (&|| _ = cache.delete(1).unwrap(), Ok(None)),
        (&|| store.set("user:1", "raw").unwrap(), text("raw")),
        // A caller after the delete must not be handed the older load's answer.
        (&|| _ = (store.flushdb(), cache.get_or_load(1, || text("newer"))), text("newer")),
    ];
    for ((change, expected), is_refresh) in changes.iter().flat_map(|it| [(it, false), (it, true)])
    {
        store.flushdb().unwrap();
        if is_refresh {
            cache.set(1, &"same".into()).unwrap();
            clock.advance(SECOND);
        }
        assert_eq!(cache.get_or_load(1, || (change(), text("older")).1), text("older"));
        assert_eq!(cache.get(1), *expected);
    }
}

#[test]
fn one_caller_refreshes_a_stale_value_while_the_others_get_it() {
    let clock = ManualClock::new();
    let store = Store::builder().clock(clock.clone()).open().unwrap();
    let cache = Cache::new(&store, "user:").ttl(SECOND * 10).serve_stale(SECOND * 5);
    cache.set(1, &"old".to_owned()).unwrap();
    clock.advance(SECOND * 9);
    assert_eq!(cache.get_or_load(1, never), text("old"));
    clock.advance(SECOND);
    std::thread::scope(|scope| {
        let ((started, has_started), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
        let cache = &cache;
        let refresher = scope.spawn(move || {
            cache.get_or_load(1, || started.send(()).map(|()| may_finish.recv().unwrap()).unwrap())
        });
        has_started.recv().unwrap();
        assert_eq!((cache.get_or_load(1, never), cache.get(1)), (text("old"), text("old")));
        finish.send(text("new")).unwrap();
        assert_eq!(refresher.join().unwrap(), text("new"));
    });
    assert_eq!(cache.get_or_load(1, never), text("new"));
    clock.advance(SECOND * 15);
    assert_eq!(cache.get(1), Ok(None));
}

#[test]
fn ttls_are_spread_and_not_found_is_cached_only_when_asked() {
    let clock = ManualClock::new();
    let store = Store::builder().clock(clock.clone()).open().unwrap();
    let cache = Cache::new(&store, "").ttl(SECOND * 10).jitter(SECOND * 2);
    let ttl = |id: u32| cache.get_or_load(id, || text("")).and_then(|_| store.ttl(id.to_string()));
    let ttls: Vec<_> = (0..200)
        .map(|id| if let Ok(Ttl::In(left)) = ttl(id) { left.as_secs() } else { 0 })
        .collect();
    assert!(
        ttls.iter().all(|it| (10..=12).contains(it)) && ttls.contains(&10) && ttls.contains(&11)
    );

    assert_eq!(cache.get_or_load("none", || Ok::<_, Error>(None)), Ok(None));
    assert_eq!(store.exists("none"), Ok(false));
    let cache = cache.cache_not_found(SECOND);
    assert_eq!(cache.get_or_load("none", || Ok::<_, Error>(None)), Ok(None));
    assert_eq!(cache.get_or_load("none", never), Ok(None));
    assert_eq!((cache.get_answer("none"), cache.get_answer("other")), (Ok(Some(None)), Ok(None)));
    clock.advance(SECOND);
    assert_eq!(cache.get_or_load("none", || text("\0shardis:none")), text("\0shardis:none"));
    assert_eq!(cache.get_or_load("none", never), text("\0shardis:none"));
}

#[test]
fn the_filter_stops_loads_only_while_it_has_every_id() {
    let store = Store::new();
    let cache = Cache::new(&store, "user:").bloom_filter(BloomOptions::new(1000, 1e-6));
    cache.set(1, &"one".into()).unwrap();
    assert_eq!(cache.get_or_load(2000, || text("early")), text("early"));
    cache.fill_filter(0..1000).unwrap();
    assert_eq!(
        (cache.get_or_load(999, || text("last")), cache.get_or_load(1000, never)),
        (text("last"), Ok(None))
    );
    cache.allow(1000).unwrap();
    assert_eq!(cache.get_or_load(1000, || text("new")), text("new"));
    store.flushall().unwrap();
    assert_eq!(cache.get_or_load(5, || text("five")), text("five"));
}

#[test]
fn a_full_store_still_gives_what_was_loaded() {
    let store = Store::builder().max_keys(1, Eviction::Never).open().unwrap();
    store.set("other", 1).unwrap();
    assert_eq!(Cache::new(&store, "user:").get_or_load(1, || text("Alice")), text("Alice"));
}

#[test]
fn on_a_full_server_callers_share_only_a_load_that_began_after_them() {
    let store = Store::builder().max_keys(1, Eviction::Never).open().unwrap();
    store.set("other", 1).unwrap();
    let server = store.serve("127.0.0.1:0").unwrap();
    let remote = shardis::Remote::connect(&format!("redis://{}", server.address())).unwrap();
    let (cache, has_begun) = (Cache::new(&remote, "user:"), std::cell::Cell::new(false));
    let mut first = pin!(cache.get_or_load_async(1, async {
        has_begun.set(true);
        futures_lite::future::yield_now().await;
        text("older")
    }));
    poll_until(&mut first, || has_begun.get());
    cache.delete(1).unwrap();
    let mut second = pin!(cache.get_or_load_async(1, async { text("newer") }));
    let mut third = pin!(cache.get_or_load_async(1, async { never() }));
    poll_until(&mut second, || cache.stats().waits == 1);
    poll_until(&mut third, || cache.stats().waits == 2);
    assert_eq!(pollster::block_on(first), text("older"));
    assert_eq!(pollster::block_on(second), text("newer"));
    assert_eq!(pollster::block_on(third), text("newer"));
}

#[test]
fn serde_values_are_json_and_one_that_does_not_decode_is_a_miss() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Point {
        x: f64,
    }
    let store = Store::new();
    let cache = Cache::json(&store, "point:");
    cache.set(1, &Point { x: 1.5 }).unwrap();
    assert_eq!(
        (store.get_as("point:1"), cache.get(1)),
        (text(r#"{"x":1.5}"#), Ok(Some(Point { x: 1.5 })))
    );
    store.set("point:2", "{}").unwrap();
    assert_eq!(cache.get(2), Ok(None));
    assert_eq!(
        cache.get_or_load::<Error>(2, || Ok(Some(Point { x: 2.0 }))),
        Ok(Some(Point { x: 2.0 }))
    );
    assert_eq!(store.get_as("point:2"), text(r#"{"x":2.0}"#));
    store.rpush("point:3", 1).unwrap();
    for (error, words) in [
        (cache.get_or_load::<Error>(3, || panic!()).unwrap_err(), "\"point:3\" holds a list"),
        (cache.get(3).unwrap_err(), "\"point:3\" holds a list"),
        (
            cache.set(4, &Point { x: f64::NAN }).unwrap_err(),
            "\"point:4\": the value cannot be encoded",
        ),
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_value_can_choose_its_ttl() {
    let store = Store::builder().clock(ManualClock::new()).open().unwrap();
    let cache = Cache::new(&store, "").ttl(SECOND * 99).ttl_by(|seconds: &u32| SECOND * *seconds);
    assert_eq!(cache.get_or_load::<Error>("a", || Ok(Some(5))), Ok(Some(5)));
    cache.set("b", &7).unwrap();
    assert_eq!(["a", "b"].map(|key| store.ttl(key)), [5, 7].map(|it| Ok(Ttl::In(SECOND * it))));
    cache.set("b", &0).unwrap();
    assert_eq!(cache.get_or_load::<Error>("c", || Ok(Some(0))), Ok(Some(0)));
    assert_eq!(store.keys("*").unwrap(), ["a"]);
}
