//! Each recipe, small and large, and a cache hit beside moka's.

use std::time::{Duration, Instant};

use anyhow::Result;
use harness::report::{self, figure};
use harness::{median, turns};
use shardis::recipes::{
    BucketedHash, Cache, JobOptions, Lock, Namespace, Queue, RateLimiter, Semaphore,
};
use shardis::{EventKind, Store, Value, prelude::*};

const HOUR: Duration = Duration::from_secs(3600);
const SIZES: [usize; 2] = [100, 1_000_000];

type Step<'a> = &'a mut dyn FnMut(usize) -> shardis::Result<()>;

/// Nanoseconds a step, for each of `steps` in turns. A step is given a scattered number below `size`.
fn time<const N: usize>(size: usize, steps: [Step<'_>; N]) -> Result<[f64; N]> {
    let (mut samples, mut next) = ([const { Vec::new() }; N], 0usize);
    for turn in turns(7, N) {
        let (start, first) = (Instant::now(), next);
        while start.elapsed() < Duration::from_millis(40) {
            for _ in 0..64 {
                next += 1;
                steps[turn](next.wrapping_mul(2_654_435_761) % size)?;
            }
        }
        samples[turn].push(start.elapsed().as_nanos() as f64 / (next - first) as f64);
    }
    Ok(samples.map(median))
}

pub fn run() -> Result<()> {
    report::head(
        "A hit, nanoseconds",
        &["keys", "value bytes", "get_or_load", "moka get_with", "lead"],
    );
    for (size, bytes) in [(10_000, 16), (10_000, 500), (1_000_000, 16), (1_000_000, 500)] {
        let [ours, theirs] = hits(size, bytes)?;
        report::row(&[
            size.to_string(),
            bytes.to_string(),
            figure(ours),
            figure(theirs),
            figure(theirs / ours) + "x",
        ]);
    }
    report::head("Recipes, nanoseconds", &["step", "among 100", "among a million"]);
    let [small, large] = [steps(SIZES[0])?, steps(SIZES[1])?];
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        report::row(&[name, &figure(small), &figure(large)]);
    }
    Ok(())
}

/// Both are bounded, have a TTL, and return bytes that the caller owns.
fn hits(size: usize, bytes: usize) -> Result<[f64; 2]> {
    let ids: Vec<_> = (0..size).map(|id| format!("{id:011}")).collect();
    let store = Store::builder().max_memory(4 << 30, shardis::Eviction::AllKeys).open()?;
    let ours = Cache::<_, Value>::new(&store, "user:").ttl(HOUR);
    let theirs = moka::sync::Cache::builder().max_capacity(2 * size as u64).time_to_live(HOUR);
    let theirs = theirs.build_with_hasher(ahash::RandomState::new());
    for id in &ids {
        ours.set(id, &vec![1; bytes].into())?;
        theirs.insert(id.clone(), std::sync::Arc::<[u8]>::from(vec![1; bytes]));
    }
    let touch = |bytes: &[u8]| {
        harness::touch(bytes);
        Ok(())
    };
    time(
        size,
        [
            &mut |at| {
                touch(&ours.get_or_load::<shardis::Error>(&ids[at], || unreachable!())?.unwrap())
            },
            &mut |at| touch(&theirs.get_with_by_ref(&ids[at], || unreachable!())),
        ],
    )
}

/// `size` is how many keys, permits, ids, jobs or fields there are.
fn steps(size: usize) -> Result<Vec<(&'static str, f64)>> {
    let (store, mut rows) = (Store::new(), Vec::new());
    let mut row = |name, step: Step<'_>| time(size, [step]).map(|[ns]| rows.push((name, ns)));
    let cache = Cache::<_, (usize, String), _>::json(&store, "user:").ttl(HOUR);
    let mut get = |id| cache.get_or_load(id, || Ok(Some((id, "Alice".into())))).map(drop);
    (0..size).try_for_each(&mut get)?;
    row("cache: a JSON hit", &mut get)?;
    row("cache: delete and load", &mut |id| cache.delete(id).and_then(|_| get(id)))?;
    let start = Instant::now();
    store.inspect()?;
    let inspect = start.elapsed().as_nanos() as f64 / size as f64;
    let start = Instant::now();
    Namespace::new(&store, "user").clear()?;
    let clear = start.elapsed().as_nanos() as f64 / size as f64;

    let mut lock = |id| Lock::new(&store, id, HOUR)?.try_acquire()?.unwrap().release();
    (0..size).try_for_each(&mut lock)?;
    row("lock: open, acquire and release", &mut lock)?;
    let semaphore = Semaphore::new(&store, "pool", size + 1, HOUR)?;
    (0..size).try_for_each(|_| semaphore.try_acquire().map(std::mem::forget))?;
    row("semaphore: acquire and release", &mut |_| semaphore.try_acquire()?.unwrap().release())?;
    let limiter = RateLimiter::new(&store, "api", 1_000_000, HOUR * 24 * 365)?;
    let mut check = |id| limiter.check(id).map(drop);
    (0..size).try_for_each(&mut check)?;
    row("limiter: check", &mut check)?;
    let queue = Queue::new(&store, "work", HOUR)?;
    let push =
        |id| queue.push_with(id, JobOptions { priority: id as i32 % 10, ..JobOptions::default() });
    (0..size).try_for_each(|id| push(id).map(drop))?;
    row("queue: push, reserve and ack", &mut |id| {
        push(id).and_then(|_| queue.ack(&queue.try_reserve()?.unwrap()))
    })?;
    let hash = BucketedHash::open(&store, "list", (size / 100) as u32)?;
    (0..size).try_for_each(|id| hash.set(id, "spam").map(drop))?;
    row("bucketed hash: set", &mut |id| hash.set(id, "spam").map(drop))?;
    row("bucketed hash: contains", &mut |id| hash.contains(id).map(drop))?;
    let devices = Namespace::new(&store, "DEVICE");
    let mut set = |id| store.set(devices.entity(id).key("STATUS"), "on");
    (0..size).try_for_each(&mut set)?;
    row("namespace: build a key and set it", &mut set)?;
    let mut events = store.events(&[EventKind::Changed])?;
    row("events: the same, and receive its event", &mut |id| {
        set(id).map(|()| assert!(events.try_recv().unwrap().is_some()))
    })?;
    rows.extend([("namespace: clear, a key", clear), ("inspect, a key", inspect)]);
    Ok(rows)
}
