//! The loading cache beside moka and quick_cache, and the limiter beside governor.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::report::{self, figure};
use harness::{median, turns};
use shardis::recipes::{Cache, Codec, RateLimiter};
use shardis::{Error, Eviction, Store};

const HOUR: Duration = Duration::from_secs(3600);
const STEPS: u64 = 100_000;
const BOUNDED_ITEMS: u64 = 30_000;

/// About 1 KB.
#[derive(serde::Serialize, serde::Deserialize)]
struct Product {
    id: u64,
    name: String,
    description: String,
}

fn product(id: u64) -> Arc<Product> {
    Product { id, name: format!("Product {id}"), description: "x".repeat(950) }.into()
}

/// Makes the calls with these numbers.
type Calls<'a> = &'a (dyn Fn(std::ops::Range<u64>) + Sync);

/// Nanoseconds a call on each thread, for each contender in turns. No number is given twice.
fn time<const N: usize>(threads: usize, contenders: [Calls<'_>; N]) -> [f64; N] {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let mut samples = [const { Vec::new() }; N];
    for turn in turns(9, N) {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for first in (0..threads).map(|_| NEXT.fetch_add(STEPS, Relaxed)) {
                scope.spawn(move || contenders[turn](first..first + STEPS));
            }
        });
        samples[turn].push(start.elapsed().as_nanos() as f64 / STEPS as f64);
    }
    samples.map(median)
}

fn scattered(number: u64, keys: u64) -> u64 {
    ((number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) * keys) >> 32
}

fn look(product: Arc<Product>) {
    black_box(product.id);
}

pub fn run() -> Result<()> {
    let columns = ["cell", "shardis", "async", "moka", "moka future", "quick_cache"];
    let leads = ["lead over moka", "async over moka future", "over quick_cache"];
    report::head("A 1 KB struct in an Arc, nanoseconds", &[&columns[..], &leads].concat());
    let json = |bytes| {
        let store = Store::builder().max_memory(bytes, Eviction::AllKeys).open()?;
        anyhow::Ok(Cache::<_, Product, _>::json(&store, "product:").ttl(HOUR).shared())
    };
    for keys in [10_000, 1_000_000] {
        compare(&format!("hit, {keys} keys"), (&json(8 << 30)?, 2 * keys), Some(keys));
    }
    compare("miss at the limit, as JSON", (&json(96 << 20)?, BOUNDED_ITEMS), None);
    let store = Store::builder().max_memory(36 << 20, Eviction::AllKeys).open()?;
    let in_memory =
        Cache::in_memory(&store, "product:", |it: &Product| it.name.len() + it.description.len());
    compare("miss at the limit, in memory", (&in_memory.ttl(HOUR), BOUNDED_ITEMS), None);
    limiters()
}

/// Each holds about `items`, and has a TTL if it can. With `keys` every call is a hit among that many, and otherwise a miss.
fn compare(
    name: &str,
    (ours, items): (&Cache<Store, Arc<Product>, impl Codec<Arc<Product>>>, u64),
    keys: Option<u64>,
) {
    let hasher = ahash::RandomState::new;
    let moka = moka::sync::Cache::builder()
        .max_capacity(items)
        .time_to_live(HOUR)
        .build_with_hasher(hasher());
    let future = moka::future::Cache::builder()
        .max_capacity(items)
        .time_to_live(HOUR)
        .build_with_hasher(hasher());
    let quick = quick_cache::sync::Cache::new(items as usize);
    let found = |id| Ok::<_, Error>(Some(product(id)));
    let ids = |numbers: std::ops::Range<u64>, keys: Option<u64>| {
        numbers.map(move |number| keys.map_or(number, |keys| scattered(number, keys)))
    };
    let contenders: [&(dyn Fn(std::ops::Range<u64>, Option<u64>) + Sync); 5] = [
        &|numbers, keys| {
            ids(numbers, keys)
                .for_each(|id| look(ours.get_or_load(id, || found(id)).unwrap().unwrap()))
        },
        &|numbers, keys| {
            pollster::block_on(async {
                for id in ids(numbers, keys) {
                    look(ours.get_or_load_async(id, async { found(id) }).await.unwrap().unwrap());
                }
            });
        },
        &|numbers, keys| ids(numbers, keys).for_each(|id| look(moka.get_with(id, || product(id)))),
        &|numbers, keys| {
            pollster::block_on(async {
                for id in ids(numbers, keys) {
                    look(future.get_with(id, async { product(id) }).await);
                }
            });
        },
        &|numbers, keys| {
            ids(numbers, keys).for_each(|id| {
                look(quick.get_or_insert_with(&id, || Ok::<_, ()>(product(id))).unwrap())
            });
        },
    ];
    contenders.iter().for_each(|calls| calls(0..keys.unwrap_or(0), None));
    let contenders = contenders.map(|calls| move |numbers| calls(numbers, keys));
    for threads in [1, 2] {
        let times = time(threads, contenders.each_ref().map(|calls| calls as Calls<'_>));
        let leads = [(2, 0), (3, 1), (4, 0)]
            .map(|(theirs, ours)| figure(times[theirs] / times[ours]) + "x");
        report::row(&[&[format!("{name}, {threads}t")][..], &times.map(figure), &leads].concat());
    }
}

fn limiters() -> Result<()> {
    report::head(
        "A check of an address, nanoseconds",
        &["addresses", "threads", "shardis", "governor", "times as long"],
    );
    for (ids, threads) in [(100, 1), (10_000, 1), (10_000, 2), (1_000_000, 1), (1_000_000, 2)] {
        let ours = RateLimiter::new(&Store::new(), "api", 1_000_000, HOUR * 24 * 365)?;
        let quota = governor::Quota::with_period(HOUR * 24 * 365 / 1_000_000)
            .zip(NonZeroU32::new(1_000_000));
        let theirs = governor::RateLimiter::keyed(
            quota.map(|(quota, burst)| quota.allow_burst(burst)).unwrap(),
        );
        let address = |number| {
            Ipv4Addr::from_bits((scattered(number, ids) as u32).wrapping_mul(2_654_435_761))
        };
        let contenders: [Calls<'_>; 2] = [
            &|numbers| {
                numbers.for_each(|it| assert!(ours.check(address(it)).unwrap().is_allowed()))
            },
            &|numbers| numbers.for_each(|it| assert!(theirs.check_key(&address(it)).is_ok())),
        ];
        contenders.iter().for_each(|calls| calls(0..3 * ids));
        let [ours, theirs] = time(threads, contenders);
        report::row(&[
            ids.to_string(),
            threads.to_string(),
            figure(ours),
            figure(theirs),
            figure(ours / theirs),
        ]);
    }
    Ok(())
}
