//! Locks, semaphores, limiters, queues, bucketed hashes and namespaces.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::error::KeyProblem;
use shardis::recipes::{
    BucketedHash, Decision, JobOptions, Lock, Namespace, Queue, RateLimiter, Semaphore,
};
use shardis::{Error, Eviction, Fsync, ManualClock, Result, Store, prelude::*};
use shardis_tests::sim_fs::SimFs;

const SECOND: Duration = Duration::from_secs(1);

fn on_manual_clock() -> (Store, ManualClock) {
    let clock = ManualClock::new();
    (Store::builder().clock(clock.clone()).open().unwrap(), clock)
}

fn has_expired(outcome: Result<()>) -> bool {
    matches!(outcome, Err(Error::Key(error)) if error.problem == KeyProblem::LeaseExpired)
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Checks that `future` sleeps until the clock has moved by `wait`, and is then woken and ready.
#[track_caller]
fn after<T>(clock: &ManualClock, wait: Duration, future: impl Future<Output = T>) -> T {
    let (wakes, mut future) = (Arc::new(Wakes::default()), pin!(future));
    let waker = Waker::from(wakes.clone());
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    clock.advance(wait - Duration::from_millis(1));
    std::thread::sleep(Duration::from_millis(150));
    assert_eq!(wakes.0.load(Relaxed), 0);
    clock.advance(Duration::from_millis(1));
    shardis_tests::eventually("a wake", || wakes.0.load(Relaxed) > 0);
    let Poll::Ready(output) = future.poll(&mut Context::from_waker(&waker)) else {
        panic!("it is not ready")
    };
    output
}

#[test]
fn a_lock_passes_on_when_its_lease_ends_and_its_old_holder_cannot_release_it() {
    let (store, clock) = on_manual_clock();
    let lock = Lock::new(&store, "report", SECOND * 5).unwrap();
    let first = lock.try_acquire().unwrap().unwrap();
    assert!(lock.acquire(Duration::from_millis(20)).unwrap().is_none());
    first.extend(SECOND * 8).unwrap();
    let second = after(&clock, SECOND * 8, lock.acquire_async(None)).unwrap().unwrap();
    let mut tokens = vec![first.fencing_token(), second.fencing_token()];
    assert!(has_expired(first.extend(SECOND)) && has_expired(first.release()));
    assert!(lock.try_acquire().unwrap().is_none());
    second.release().unwrap();
    tokens.push(lock.try_acquire().unwrap().unwrap().fencing_token());
    clock.advance(SECOND * 3600);
    assert_eq!(store.dbsize(), Ok(0));
    tokens.push(lock.try_acquire().unwrap().unwrap().fencing_token());
    assert!(tokens.is_sorted_by(|a, b| a < b));
}

#[test]
fn locks_and_semaphores_hold_under_threads_and_eviction() {
    let store = Store::builder().max_memory(128 << 10, Eviction::AllKeys).open().unwrap();
    let (tokens, inside, most) = (Mutex::new(Vec::new()), AtomicUsize::new(0), AtomicUsize::new(0));
    let semaphore = Semaphore::new(&store, "pool", 3, SECOND * 600).unwrap();
    let limiter = RateLimiter::new(&store, "once", 5, SECOND * 6000).unwrap();
    let allowed = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let lock = Lock::new(&store, "report", SECOND * 600).unwrap();
                for _ in 0..300 {
                    let permit = semaphore.acquire(None).unwrap().unwrap();
                    most.fetch_max(inside.fetch_add(1, Relaxed) + 1, Relaxed);
                    let guard = lock.acquire(None).unwrap().unwrap();
                    let mut tokens = tokens.try_lock().expect("two hold the lock");
                    store.set(format!("page:{}", tokens.len()), [0; 1000]).unwrap();
                    tokens.push(guard.fencing_token());
                    allowed.fetch_add(limiter.check("id").unwrap().is_allowed().into(), Relaxed);
                    drop(tokens);
                    guard.release().unwrap();
                    inside.fetch_sub(1, Relaxed);
                    permit.release().unwrap();
                }
            });
        }
    });
    assert!(tokens.into_inner().unwrap().is_sorted_by(|a, b| a < b) && most.into_inner() <= 3);
    assert_eq!((semaphore.available(), allowed.into_inner()), (Ok(3), 5));
    assert!(store.stats().unwrap().evictions > 2000);
}

#[test]
fn permits_expire() {
    let (store, clock) = on_manual_clock();
    let semaphore = Semaphore::new(&store, "pool", 2, SECOND * 5).unwrap();
    let [first, second] = [0; 2].map(|_| semaphore.try_acquire().unwrap().unwrap());
    second.extend(SECOND * 60).unwrap();
    let third = after(&clock, SECOND * 5, semaphore.acquire_async(None)).unwrap().unwrap();
    assert!(has_expired(first.release()) && semaphore.try_acquire().unwrap().is_none());
    drop(third);
    assert_eq!(semaphore.available(), Ok(1));
    clock.advance(SECOND * 55);
    assert_eq!(store.dbsize(), Ok(0));
}

#[test]
fn a_limiter_allows_a_burst_and_then_its_rate() {
    let (store, clock) = on_manual_clock();
    let limiter = RateLimiter::new(&store, "api", 4, SECOND).unwrap();
    assert_eq!(limiter.check_many("alice", 3), Ok(Decision::Allowed { remaining: 1 }));
    assert_eq!(limiter.check_many("alice", 3), Ok(Decision::Denied { retry_after: SECOND / 2 }));
    assert!(
        limiter.check("alice").unwrap().is_allowed() && limiter.check("bob").unwrap().is_allowed()
    );
    assert_eq!(limiter.acquire("alice", Duration::from_millis(10)), Ok(false));
    assert_eq!(after(&clock, SECOND / 4, limiter.acquire_async("alice", None)), Ok(true));
    let tick =
        |_: &u32| (clock.advance(SECOND / 100), limiter.check("alice").unwrap().is_allowed()).1;
    assert_eq!((0..1000).filter(tick).count(), 40);
    clock.advance(SECOND);
    assert_eq!(store.keys("*").unwrap(), ["shardis:limit"]);
    let spaced = limiter.with_burst(1).unwrap();
    assert_eq!(spaced.check("alice"), Ok(Decision::Allowed { remaining: 0 }));
    assert_eq!(spaced.check("alice"), Ok(Decision::Denied { retry_after: SECOND / 4 }));
}

#[test]
fn jobs_come_by_priority_when_due_and_again_until_acknowledged() {
    let (store, clock) = on_manual_clock();
    let queue = Queue::new(&store, "mail", SECOND * 30).unwrap();
    for (at, priority) in (0..300).map(|at| (at, if at == 299 { 5 } else { -1 })) {
        queue.push_with(at, JobOptions { delay: SECOND * 10, priority }).unwrap();
    }
    let urgent = after(&clock, SECOND * 10, queue.reserve_async(None)).unwrap().unwrap();
    assert_eq!((&urgent.payload, urgent.attempt), (&"299".into(), 1));
    for at in 0..299 {
        let job = queue.try_reserve().unwrap().unwrap();
        assert_eq!(job.payload, at.to_string());
        queue.ack(&job).unwrap();
    }
    let again = after(&clock, SECOND * 30, queue.reserve_async(None)).unwrap().unwrap();
    assert!(again.id == urgent.id && again.attempt == 2 && has_expired(queue.ack(&urgent)));
    queue.redeliver_in(&again, SECOND).unwrap();
    let last = after(&clock, SECOND, queue.reserve_async(None)).unwrap().unwrap();
    queue.ack(&last).unwrap();
    let is_gone = |problem| problem == KeyProblem::JobGone { id: last.id };
    assert!(matches!(queue.ack(&last), Err(Error::Key(error)) if is_gone(error.problem.clone())));
    assert_eq!(queue.is_empty(), Ok(true));
    assert_eq!(store.dbsize(), Ok(2));
}

#[test]
fn a_waiting_worker_is_woken_by_a_push_and_by_the_system_clock() {
    let queue = Queue::new(&Store::new(), "mail", SECOND * 600).unwrap();
    std::thread::scope(|scope| {
        let workers = [0; 4].map(|_| scope.spawn(|| queue.reserve(None).unwrap().unwrap().id));
        for delay in [0, 0, 30, 60].map(Duration::from_millis) {
            queue.push_with("", JobOptions { delay, priority: 0 }).unwrap();
        }
        assert_eq!(
            BTreeSet::from(workers.map(|worker| worker.join().unwrap())),
            [1, 2, 3, 4].into()
        );
    });
}

#[test]
fn no_job_is_lost_to_killed_workers_dropped_futures_or_restarts() {
    let (mut fs, clock, mut rng) = (SimFs::new(0), ManualClock::new(), SmallRng::seed_from_u64(1));
    let (mut pushed, mut acknowledged) = (BTreeSet::new(), BTreeSet::new());
    for life in 0.. {
        let builder = Store::builder().clock(clock.clone()).file_system(fs.clone());
        let store = builder.persist("/data", Fsync::Always).open().unwrap();
        let queue = Queue::new(&store, "work", SECOND * 20).unwrap();
        if life >= 8 && queue.is_empty().unwrap() {
            break;
        }
        assert!(life < 100, "jobs are left that are never delivered");
        let mut workers = Vec::new();
        for _ in 0..600 {
            match rng.random_range(0..10) {
                0 if life < 8 => {
                    let options = JobOptions {
                        delay: SECOND * rng.random_range(0..3),
                        priority: rng.random_range(0..3),
                    };
                    assert!(pushed.insert(queue.push_with(pushed.len(), options).unwrap()));
                }
                1 => clock.advance(SECOND),
                2 | 3 => workers.push(Box::pin(queue.reserve_async(None))),
                _ if workers.is_empty() => {}
                step => {
                    let mut worker = workers.swap_remove(rng.random_range(0..workers.len()));
                    match worker.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                        // The worker dies: while it waits, or with a job in hand.
                        _ if step == 4 => {}
                        Poll::Pending => workers.push(worker),
                        Poll::Ready(job) => {
                            let job = job.unwrap().unwrap();
                            assert_eq!(job.payload, (job.id - 1).to_string());
                            queue.ack(&job).unwrap();
                            assert!(acknowledged.insert(job.id), "it was delivered after its ack");
                        }
                    }
                }
            }
        }
        fs = fs.after_power_loss();
    }
    assert!(pushed.len() > 400);
    assert_eq!(acknowledged, pushed);
}

#[test]
fn a_bucketed_hash_stays_packed_and_outlasts_eviction() {
    let store = Store::builder().max_memory(1 << 20, Eviction::AllKeys).open().unwrap();
    let hash = BucketedHash::open(&store, "blacklist", 100).unwrap();
    for user in 0..10_000 {
        assert!(hash.set(user, user).unwrap());
        store.set(format!("page:{user}"), [0; 500]).unwrap();
    }
    assert_eq!(
        (hash.len(), hash.iter().count(), hash.get(77)),
        (Ok(10_000), 10_000, Ok(Some("77".into())))
    );
    // The CRC-32 of "123456789" is 3421780262.
    hash.set(123_456_789, "").unwrap();
    assert_eq!(store.hexists("shardis:buckets:blacklist:62", 123_456_789), Ok(true));
    assert_eq!(store.object_encoding("shardis:buckets:blacklist:62"), Ok(Some("listpack")));
    assert_eq!((hash.remove(77), hash.contains(77)), (Ok(true), Ok(false)));
    hash.clear().unwrap();
    assert_eq!(BucketedHash::open(&store, "blacklist", 100).unwrap().is_empty(), Ok(true));
}

#[test]
fn no_id_reaches_the_keys_of_another() {
    let store = Store::new();
    let ids = ["a", "*", "a:b", "a%3Ab", "?", "[a]", "\\a", "a}", "{a}", "", "%", "é"];
    let shop = Namespace::new(&store, "SHOP");
    let spaces: Vec<_> =
        ids.iter().flat_map(|id| [shop.child("U").child(id), shop.child("D").entity(id)]).collect();
    spaces.iter().for_each(|space| ids.iter().for_each(|id| store.set(space.key(id), 1).unwrap()));
    store.set("SHOPPING:a", 1).unwrap();
    assert_eq!(shop.scan().count(), 2 * ids.len() * ids.len());
    assert!(spaces.iter().all(|space| space.clear() == Ok(ids.len())));
    assert_eq!(store.dbsize(), Ok(1));
}

#[test]
fn bad_input_names_the_key_and_the_cause() {
    let store = Store::new();
    BucketedHash::open(&store, "list", 8).unwrap();
    store.set("shardis:{lock:taken}", "junk").unwrap();
    store.set("shardis:{semaphore:taken}", "junk").unwrap();
    for (outcome, words) in [
        (
            Semaphore::new(&store, "pool", 0, SECOND).map(drop),
            "{semaphore:pool}\": a semaphore needs at least one permit",
        ),
        (
            Lock::new(&store, "a", Duration::ZERO).map(drop),
            "{lock:a}\": a lease must be longer than zero",
        ),
        (
            RateLimiter::new(&store, "api", 0, SECOND).map(drop),
            "limit:api#\": the limit and the period",
        ),
        (
            RateLimiter::new(&store, "api", 1, SECOND).unwrap().check_many(7, 2).map(drop),
            "api#\": the cost is more",
        ),
        (
            BucketedHash::open(&store, "list", 9).map(drop),
            "buckets:list\": it was made with 8 buckets, and opened with 9",
        ),
        (
            Lock::new(&store, "taken", SECOND).unwrap().try_acquire().map(drop),
            "{lock:taken}\": the value cannot be decoded",
        ),
        (
            Semaphore::new(&store, "taken", 1, SECOND).unwrap().try_acquire().map(drop),
            "taken}\" holds a string",
        ),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_full_store_lets_its_queue_drain_and_its_leases_end() {
    for builder in [
        Store::builder().max_memory(64 << 10, Eviction::AllKeys),
        Store::builder().max_keys(6, Eviction::Never),
    ] {
        let (store, hour) = (builder.open().unwrap(), SECOND * 3600);
        let (lock, queue) =
            (Lock::new(&store, "a", hour).unwrap(), Queue::new(&store, "a", hour).unwrap());
        let semaphore = Semaphore::new(&store, "a", 1, hour).unwrap();
        let (guard, permit) =
            (lock.try_acquire().unwrap().unwrap(), semaphore.try_acquire().unwrap().unwrap());
        let pushed = (0..2000).take_while(|_| queue.push([0; 40]).is_ok()).count();
        let refusal = (0..2000).find_map(|id| store.set(format!("shardis:{id}"), "").err());
        assert!(pushed > 100 && refusal.unwrap().is_full());

        assert_eq!(guard.extend(hour).and(guard.release()), Ok(()));
        assert_eq!(permit.extend(hour).and(permit.release()), Ok(()));
        for _ in 0..pushed {
            let job = queue.try_reserve().unwrap().unwrap();
            assert_eq!(queue.redeliver_in(&job, hour).and(queue.ack(&job)), Ok(()));
        }
        assert_eq!(queue.is_empty(), Ok(true));
    }
}

#[test]
fn a_push_that_a_full_store_refuses_leaves_nothing() {
    for limit in (64..128).map(|kib| kib << 10) {
        let store = Store::builder().max_memory(limit, Eviction::Never).open().unwrap();
        let queue = Queue::new(&store, "a", SECOND).unwrap();
        let (pushed, refusal) =
            (0..).find_map(|id| Some((id, queue.push([0; 40]).err()?))).unwrap();
        assert!(refusal.is_full(), "{refusal}");
        assert_eq!(queue.len(), Ok(pushed));
    }
}

#[test]
fn a_limiter_with_no_burst_reaches_its_rate() {
    for rate in [7, 900, 1000, 1100, 50_000] {
        let (store, clock) = on_manual_clock();
        let limiter = RateLimiter::new(&store, "api", rate, SECOND).unwrap().with_burst(1).unwrap();
        let mut allowed = 0;
        for _ in 0..=1000 {
            allowed += (0..).take_while(|_| limiter.check(1).unwrap().is_allowed()).count() as u32;
            clock.advance(SECOND / 1000);
        }
        assert!((rate..=rate + 1).contains(&allowed), "{allowed} of {rate}");
    }
}

#[test]
fn a_limiter_denies_no_longer_than_its_present_quota_could() {
    let (store, clock) = on_manual_clock();
    let daily = RateLimiter::new(&store, "api", 10, SECOND * 86_400).unwrap();
    assert!(daily.check_many(1, 10).unwrap().is_allowed());
    let raised = RateLimiter::new(&store, "api", 100, SECOND).unwrap();
    assert_eq!(raised.check(1), Ok(Decision::Denied { retry_after: SECOND / 100 }));
    clock.advance(SECOND / 100);
    assert_eq!(raised.check(1), Ok(Decision::Allowed { remaining: 0 }));
}
