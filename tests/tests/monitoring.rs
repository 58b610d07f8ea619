//! Events, inspection and metrics.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use shardis::inspect::InspectOptions;
use shardis::{EventKind, Events, Eviction, Store, prelude::*};

fn drain(events: &mut Events) -> Vec<String> {
    let all = std::iter::from_fn(|| events.try_recv().unwrap());
    all.map(|event| format!("{} {} {}", event.kind.name(), event.db, event.key)).collect()
}

#[test]
fn each_kind_of_event_comes_once_and_only_to_those_who_asked() {
    let store = Store::builder().max_keys(1, Eviction::AllKeys).open().unwrap();
    let (mut all, mut evictions) =
        (store.events(&EventKind::ALL).unwrap(), store.events(&[EventKind::Evicted]).unwrap());
    store.append("a", [0; 5000]).unwrap();
    store.set("a", 1).unwrap();
    assert!(!store.set_nx("a", 2).unwrap());
    store.db(3).unwrap().set("b", 1).unwrap();
    store.db(3).unwrap().flushdb().unwrap();
    assert_eq!(
        drain(&mut all),
        ["changed 0 a", "changed 0 a", "evicted 0 a", "changed 3 b", "replaced 3 "]
    );
    assert_eq!(drain(&mut evictions), ["evicted 0 a"]);

    let mut by_channel = store.subscriber();
    by_channel.psubscribe("__keyevent@*");
    drop((all, evictions));
    store.set("c", 1).unwrap();
    assert_eq!(by_channel.try_recv(), Ok(None));
}

#[test]
fn an_idle_store_tells_of_expiry() {
    let store = Store::new();
    let mut events = store.events(&[EventKind::Expired]).unwrap();
    store.set_ex("session", 1, Duration::from_millis(20)).unwrap();
    assert_eq!(events.recv(Duration::from_secs(60)).unwrap().unwrap().key, "session");
}

#[test]
fn a_slow_listener_stalls_nobody_and_is_told_how_many_it_missed() {
    let store = Store::new();
    let mut events = store.events(&[EventKind::Changed]).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..2 {
            let store = &store;
            scope.spawn(move || {
                (0..500).for_each(|at| store.set(format!("{thread}{at:060000}"), 1).unwrap())
            });
        }
    });
    let received = std::iter::from_fn(|| events.try_recv().transpose());
    let counts: Vec<_> =
        received.map(|event| event.map_or_else(|lagged| lagged.missed, |_| 1)).collect();
    assert!(counts.len() < 700 && counts.iter().sum::<u64>() == 1000);
}

#[test]
fn a_report_finds_big_keys_and_escapes_their_names() {
    let store = Store::new();
    (0..500).for_each(|at| {
        store.set_ex(format!("user:eu:{at}"), at, Duration::from_secs(600)).unwrap()
    });
    store.set(b"blob:\x1b[2J\xff\xc2\x9b\xc3\xa9", [0; 20_000]).unwrap();
    store.set("n".repeat(45), [0; 10 << 10]).unwrap();
    store.db(2).unwrap().rpush_many("queue", &[0; 1001]).unwrap();
    let report = store.inspect().unwrap();
    assert_eq!((report.total.keys, report.total.without_ttl), (503, 3));
    assert_eq!(report.biggest_by_bytes[0].key, r"blob:\x1b[2J\xff\u{9b}é");
    assert_eq!((report.biggest_by_elements[0].db, report.biggest_by_elements[0].size), (2, 1001));
    assert_eq!(report.biggest_without_ttl.len(), 3);
    let warnings: Vec<_> =
        report.warnings.iter().map(|it| (it.measure, it.keys, it.worst[0].size)).collect();
    assert_eq!(
        warnings,
        [("value bytes", 1, 20_000), ("elements", 1, 1001), ("name bytes", 1, 45)]
    );
    for groups in [&report.by_prefix, &report.by_type, &report.by_shard] {
        assert_eq!(groups.iter().map(|group| group.bytes).sum::<usize>(), report.total.bytes);
    }

    let mut options = InspectOptions::default();
    (options.prefix_parts, options.max_elements, options.max_key_bytes) = (2, 1001, 45);
    let report = store.inspect_with(&options).unwrap();
    assert!(report.by_prefix.iter().any(|group| (&*group.name, group.keys) == ("user:eu:", 500)));
    assert_eq!(report.warnings.len(), 1);
}

#[test]
fn metrics_are_in_the_text_format_of_prometheus() {
    let store = Store::new();
    store.get("absent").unwrap();
    let text = store.prometheus().unwrap();
    assert!(text.contains("\n# TYPE shardis_misses_total counter\nshardis_misses_total 1\n"));
    assert!(
        text.contains("\n# TYPE shardis_keys gauge\nshardis_keys 0\n")
            && !text.contains("limit_bytes")
    );
}

/// Runs its job on the thread that wakes it, as an inline executor does.
struct Inline<F>(F);

impl<F: Fn()> Wake for Inline<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn on_next_event(events: &mut Events, job: impl Fn() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(Inline(job)));
    let next = pin!(events.recv_async()).poll(&mut Context::from_waker(&waker));
    assert!(next.is_pending());
}

#[test]
fn a_waker_may_write_while_another_call_makes_room() {
    let big = || vec![0; 300 << 10];
    let store = Store::builder().max_memory(1 << 20, Eviction::AllKeys).open().unwrap();
    (0..20_000).for_each(|id| store.set(id.to_string(), [0; 100]).unwrap());
    let (mut evictions, writer) = (store.events(&[EventKind::Evicted]).unwrap(), store.clone());
    on_next_event(&mut evictions, move || writer.set("inner", big()).unwrap());
    let outer = store.clone();
    std::thread::spawn(move || outer.set("outer", big()));
    shardis_tests::eventually("the waker has written", || store.exists("inner") == Ok(true));
}

#[test]
fn events_go_on_after_a_waker_has_panicked() {
    let store = Store::new();
    let mut events = store.events(&[EventKind::Changed]).unwrap();
    on_next_event(&mut events, || panic!("in a waker"));
    store.set("a", 1).and(store.set("b", 1)).unwrap();
    assert_eq!(drain(&mut events), ["changed 0 a", "changed 0 b"]);
}

/// Keeps the text of each event that is logged.
struct Journal(&'static Mutex<String>);

impl tracing::Subscriber for Journal {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            self.0.lock().unwrap().push_str(&format!("{value:?} "));
        });
    }

    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::Id {
        tracing::Id::from_u64(1)
    }
    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

#[test]
fn faults_in_the_background_are_logged_and_show_in_the_metrics() {
    static LOGGED: Mutex<String> = Mutex::new(String::new());
    tracing::subscriber::set_global_default(Journal(&LOGGED)).unwrap();
    let logs = |words| shardis_tests::eventually(words, || LOGGED.lock().unwrap().contains(words));
    let fs = shardis_tests::sim_fs::SimFs::new(0);
    let builder = Store::builder().file_system(fs.clone());
    let store = builder.persist("/data", shardis::Fsync::EverySecond).open().unwrap();
    let shows = |line| store.prometheus().unwrap().contains(&format!("\nshardis_{line}\n"));
    assert!(shows("log_rewrite_failed 0") && shows("save_failed 0"));

    fs.fail(0..usize::MAX);
    let start = |name| redis::cmd(name).exec(&mut store.connection()).unwrap();
    start("bgsave");
    logs("a save has failed");
    start("bgrewriteaof");
    logs("a rewrite of the log has failed");
    assert!(shows("log_rewrite_failed 1") && shows("save_failed 1"));
    assert!(store.set("key", 1).is_err());
    logs("the log has failed, and writes are refused");
    assert!(
        shardis::recipes::Cache::new(&store, "user:")
            .get_or_load::<shardis::Error>(1, || Ok(Some(1)))
            .is_ok()
    );
    logs("from its loader alone");
    fs.fail(0..0);
    logs("the log has recovered");
}

#[test]
fn metrics_carry_labels_and_each_family_comes_once() {
    let cache = shardis::recipes::Cache::<_, u8>::new(&Store::new(), "");
    cache.get(1).unwrap();
    let metrics = shardis::Metrics::new().label("9 lives", "a\"b\\\n").cache("x", cache.stats());
    let text =
        metrics.label("9 lives", "c").label("cache", "no").cache("y", cache.stats()).to_string();
    let expected = r#"
# TYPE shardis_cache_misses_total counter
shardis_cache_misses_total{_9_lives="a\"b\\\n",cache="x"} 1
shardis_cache_misses_total{_9_lives="c",cache="y"} 1
"#;
    assert!(text.contains(expected) && text.matches("# TYPE").count() == 7, "{text}");
}

#[test]
fn an_error_from_a_file_has_the_systems_as_its_source() {
    let error = Store::new().load_rdb("no such file").unwrap_err();
    let source =
        std::error::Error::source(&error).and_then(|it| it.downcast_ref::<std::io::Error>());
    assert_eq!(source.and_then(std::io::Error::raw_os_error), Some(libc::ENOENT));
}
