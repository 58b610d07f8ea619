//! Every feature at once on one store. For the long form:
//! `SOAK_SECONDS=1200 cargo test --release --test soak -- --nocapture`.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::{Builder, Eviction, Fsync, ManualClock, Store, cmd, prelude::*};
use shardis_servers::Client;
use shardis_tests::contents::{Calls, Contents};
use shardis_tests::generate::Generator;
use shardis_tests::local::Local;
use shardis_tests::{eventually, miscounts, setting};

const LIMIT: usize = 8 << 20;
const ACCOUNTS: [&str; 4] = ["account:a", "account:b", "account:c", "account:d"];
const TOTAL: i64 = 400;
/// They would take the accounts away.
const ERASERS: [&[u8]; 3] = [b"flushall", b"flushdb", b"swapdb"];

type Step<'a> = Box<dyn FnMut(&mut SmallRng) + Send + 'a>;

fn builder(dir: &Path, clock: &ManualClock) -> Builder {
    Store::builder().clock(clock.clone()).persist(dir.join("data"), Fsync::EverySecond)
}

fn total(store: &Store) -> i64 {
    let balances = store.mget(&ACCOUNTS).unwrap();
    balances.into_iter().map(|it| it.unwrap().to_string().parse::<i64>().unwrap()).sum()
}

/// Grows a key of some type, and at times gives it a deadline.
fn grow(store: &Store, rng: &mut SmallRng) -> shardis::Result<()> {
    let (kind, member) = (rng.random_range(0..6), rng.random_range(0..2000));
    let key = format!("{kind}:{}", rng.random_range(0..if kind == 0 { 50_000 } else { 40 }));
    let value = vec![b'v'; 1 << rng.random_range(0..if kind == 0 { 15 } else { 8 })];
    match kind {
        0 => store.set(&key, value)?,
        1 => _ = store.hset(&key, member, value)?,
        2 => _ = store.sadd(&key, member)?,
        3 => _ = store.zadd(&key, member, rng.random())?,
        4 => _ = store.rpush(&key, value)?,
        _ => _ = store.setbit(&key, member as u64 * 100, true)?,
    }
    if rng.random_ratio(1, if kind == 0 { 3 } else { 500 }) {
        store.expire(&key, Duration::from_millis(rng.random_range(1..5000)))?;
    }
    Ok(())
}

fn any_request(client: &mut Local, store: &Store, rng: &mut SmallRng) {
    let is_bloom = rng.random_ratio(1, 20);
    let mut generator = Generator::new(|below| rng.random_range(0..below));
    let request = if is_bloom { generator.bloom_request() } else { generator.request() };
    if !ERASERS.iter().any(|name| request[0].eq_ignore_ascii_case(name)) {
        client.call_raw(&request);
    }
    if client.is_stuck() {
        *client = Local::new(store);
    }
}

fn transfer(store: &Store, rng: &mut SmallRng) {
    let keys = [0; 2].map(|_| ACCOUNTS[rng.random_range(0..ACCOUNTS.len())]);
    let moved = store.transaction(&keys, |tx| {
        tx.queue(cmd::decr_by(keys[0], 7));
        Ok(_ = tx.queue(cmd::incr_by(keys[1], 7)))
    });
    assert_eq!((moved, total(store)), (Ok(()), TOTAL));
}

fn save(store: &Store, path: &Path) {
    store.save_rdb(path).unwrap();
    let copy = Store::new();
    copy.load_rdb(path).unwrap();
    assert_eq!(total(&copy), TOTAL);
}

fn over_tcp(client: &mut Client, rng: &mut SmallRng) {
    let field = rng.random_range(0..500);
    client.say(&format!("hsetex fleeting px {} fields 1 {field} v", rng.random_range(1..5000)));
    client.say(&format!("rpush account:jobs {field}"));
    assert_eq!(client.say("blpop account:jobs 0").items()[1].text(), field.to_string().as_bytes());
}

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Repeats each step on a thread of its own, at least its number of times and for `length` in all.
/// Returns the resident memory over that time.
fn race(workers: Vec<(&str, usize, Step<'_>)>, length: Duration) -> Vec<usize> {
    let counts: Vec<_> = workers.iter().map(|it| (it.0, it.1, AtomicUsize::new(0))).collect();
    let (start, is_over, mut resident) = (Instant::now(), &AtomicBool::new(false), Vec::new());
    std::thread::scope(|scope| {
        for (seed, ((.., mut step), (.., count))) in workers.into_iter().zip(&counts).enumerate() {
            scope.spawn(move || {
                let mut rng = SmallRng::seed_from_u64(seed as u64);
                while !is_over.load(Relaxed) {
                    step(&mut rng);
                    count.fetch_add(1, Relaxed);
                }
            });
        }
        shardis_tests::abort_on_panic(|| {
            while start.elapsed() < length || counts.iter().any(|it| it.2.load(Relaxed) < it.1) {
                for (name, _, count) in &counts {
                    let before = count.load(Relaxed);
                    eventually(name, || count.load(Relaxed) > before);
                }
                resident.push(resident_kib());
            }
        });
        is_over.store(true, Relaxed);
    });
    println!("steps: {counts:?}");
    resident
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn everything_at_once_keeps_going_keeps_its_counts_and_reopens_the_same() {
    let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::at_ms(1_800_000_000_000));
    let store = builder(dir.path(), &clock).max_memory(LIMIT, Eviction::AllKeys);
    let store = store.protect("account:").rewrite_log_after(4 << 20).open().unwrap();
    store.mset(&ACCOUNTS.map(|account| (account, TOTAL / 4))).unwrap();
    let server = store.serve("127.0.0.1:0").unwrap();
    let (mut local, mut tcp) = (Local::new(&store), Client::connect(server.address()).unwrap());
    let tick = |_: &mut SmallRng| {
        clock.advance(Duration::from_millis(100));
        std::thread::sleep(Duration::from_millis(10));
    };
    let workers: Vec<(_, _, Step<'_>)> = vec![
        ("a write", 40_000, Box::new(|rng| grow(&store, rng).unwrap())),
        ("a rival write", 40_000, Box::new(|rng| grow(&store, rng).unwrap())),
        ("a request", 2000, Box::new(|rng| any_request(&mut local, &store, rng))),
        ("a transfer", 2000, Box::new(|rng| transfer(&store, rng))),
        ("a client's turn", 200, Box::new(|rng| over_tcp(&mut tcp, rng))),
        ("a snapshot", 3, Box::new(|_| save(&store, &dir.path().join("soak.rdb")))),
        ("a tick", 60, Box::new(tick)),
    ];
    let resident = race(workers, Duration::from_secs(setting("SOAK_SECONDS", 0) as u64));
    drop((local, tcp, server));

    let stats = store.stats().unwrap();
    assert!(stats.evictions > 0 && stats.expirations > 0 && stats.bytes <= LIMIT, "{stats:?}");
    assert_eq!(miscounts(&store), [""; 0]);
    let contents = Contents::of(&store);
    drop(store);
    contents.assert_same(&Contents::of(&builder(dir.path(), &clock).open().unwrap()));

    let quarters = resident.chunks(resident.len().div_ceil(4));
    let means: Vec<_> = quarters.map(|it| it.iter().sum::<usize>() / it.len()).collect();
    println!("{stats:?}\nmean resident KiB in each quarter: {means:?}");
    // The short form is over before memory has settled.
    if setting("SOAK_SECONDS", 0) >= 120 {
        assert!(means[3] <= means[1] + means[1] / 10);
    }
}
