//! The limiter at its bound, the queue's failures, and both on data in format version 1.

use std::collections::HashMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::error::KeyProblem;
use shardis::limits::Bound;
use shardis::recipes::{Decision, Failed, JobOptions, Queue, RateLimiter};
use shardis::{Error, Eviction, Fsync, ManualClock, Remote, Store, prelude::*};
use shardis_tests::sim_fs::SimFs;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn limited(bytes: usize) -> (Store, ManualClock) {
    let clock = ManualClock::new();
    (
        Store::builder().clock(clock.clone()).max_memory(bytes, Eviction::AllKeys).open().unwrap(),
        clock,
    )
}

#[test]
fn a_limiter_keeps_to_its_share_and_still_lets_fresh_ids_in() {
    let (store, _) = limited(4 << 20);
    (0..10_000).for_each(|id| store.set(format!("cached:{id}"), [0; 200]).unwrap());
    let limiter = RateLimiter::new(&store, "api", 1, HOUR).unwrap();
    let allowed = |ids: std::ops::Range<u32>| {
        ids.filter(|&id| limiter.check(std::net::Ipv4Addr::from_bits(id)).unwrap().is_allowed())
            .count()
    };
    assert!(allowed(0..100_000) >= 99_000 && allowed(100_000..101_000) >= 990);
    allowed(101_000..300_000);
    assert_eq!(allowed(0..100_000), 0);
    let bytes = |pattern| -> usize {
        store
            .keys(pattern)
            .unwrap()
            .iter()
            .map(|key| store.memory_usage(key).unwrap().unwrap())
            .sum()
    };
    let [own, cached] = ["shardis:*", "cached:*"].map(bytes);
    assert!(own <= (4 << 20) / 3 && cached > (4 << 20) * 2 / 5, "{own} and {cached}");
}

#[test]
fn no_id_exceeds_its_quota_however_many_there_are() {
    let ((store, clock), mut rng) = (limited(64 << 10), SmallRng::seed_from_u64(1));
    let limiter = RateLimiter::new(&store, "api", 3, SECOND * 3).unwrap();
    // For each id, when its allowance is whole again by an exact count.
    let (mut whole_at, mut now) = (HashMap::new(), 0);
    for step in 0..200_000 {
        if step % 2000 == 0 {
            clock.advance(SECOND / 4);
            now += 250;
        }
        let ids = if rng.random() { 200 } else { 20_000 };
        let id = rng.random_range(0..ids);
        if limiter.check(id).unwrap().is_allowed() {
            let at = whole_at.entry(id).or_insert(0);
            *at = now.max(*at) + 1000;
            assert!(*at <= now + 3000, "{id} at {now}");
        }
    }
    let stats = limiter.stats();
    assert!(stats.allowed > 20_000 && stats.allowed + stats.denied == 200_000, "{stats:?}");
}

#[test]
fn a_limiters_state_outlasts_a_restart_a_lower_limit_and_format_version_1() {
    let (fs, clock) = (SimFs::new(0), ManualClock::at_ms(1 << 40));
    let open = |fs| {
        Store::builder()
            .clock(clock.clone())
            .file_system(fs)
            .persist("/data", Fsync::Always)
            .open()
            .unwrap()
    };
    let store = open(fs.clone());
    let whole_at_ns = (1u128 << 40) * 1_000_000 + HOUR.as_nanos();
    store.set_ex("shardis:limit:a%3Ab:x%3Ay", whole_at_ns, HOUR).unwrap();
    let limiter = RateLimiter::new(&store, "a:b", 2, HOUR).unwrap();
    (0..3000).for_each(|id| assert!(limiter.check_many(id % 1500, 1).unwrap().is_allowed()));

    let store = open(fs.after_kill());
    store.set_max_memory(Some(Bound { limit: 1 << 20, eviction: Eviction::Never })).unwrap();
    let (limiter, denied) = (
        RateLimiter::new(&store, "a:b", 2, HOUR).unwrap(),
        Ok(Decision::Denied { retry_after: HOUR / 2 }),
    );
    assert!(store.dbsize().unwrap() <= 257);
    assert!(limiter.check("x:y") == denied && (0..1500).all(|id| limiter.check(id) == denied));
    assert_eq!(limiter.check("fresh"), Ok(Decision::Allowed { remaining: 1 }));
}

fn on_both(check: impl Fn(&Store, &ManualClock), check_remote: impl Fn(&Remote, &ManualClock)) {
    let (store, clock) = limited(4 << 20);
    check(&store, &clock);
    store.flushall().unwrap();
    let server = store.serve("127.0.0.1:0").unwrap();
    check_remote(&Remote::connect(&format!("redis://{}", server.address())).unwrap(), &clock);
}

fn counts<B: Backend>(queue: &Queue<B>) -> [usize; 4] {
    queue.counts().map(|it| [it.ready, it.delayed, it.reserved, it.dead]).unwrap()
}

#[test]
fn a_job_that_keeps_failing_backs_off_and_becomes_a_dead_letter() {
    fn check<B: Backend>(backend: &B, clock: &ManualClock) {
        let queue = Queue::new(backend, "a", HOUR)
            .unwrap()
            .with_max_attempts(4)
            .unwrap()
            .with_backoff(SECOND, SECOND * 3);
        let id = queue
            .push_json(&("mail", 7), JobOptions { priority: -2, ..JobOptions::default() })
            .unwrap();
        for seconds in [1, 2, 3] {
            let mut job = queue.try_reserve().unwrap().unwrap();
            assert!(job.json() == Ok(("mail".to_owned(), 7)) && job.json::<u8>().is_err());
            job.payload = "the worker's own".into();
            assert_eq!(
                (counts(&queue), queue.fail(&job)),
                ([0, 0, 1, 0], Ok(Failed::RetriedIn(SECOND * seconds)))
            );
            assert_eq!((counts(&queue), queue.try_reserve()), ([0, 1, 0, 0], Ok(None)));
            clock.advance(SECOND * seconds);
            assert_eq!(counts(&queue), [1, 0, 0, 0]);
        }
        let last = queue.try_reserve().unwrap().unwrap();
        assert_eq!(
            (queue.fail(&last), counts(&queue), queue.len()),
            (Ok(Failed::Dead), [0, 0, 0, 1], Ok(0))
        );
        assert!(queue.ack(&last).is_err() && queue.dead_letters() == Ok(vec![last.clone()]));

        // A worker that dies uses up the attempts too.
        assert_eq!((queue.revive(id), queue.revive(id)), (Ok(true), Ok(false)));
        let mut again = Vec::new();
        for attempt in 1..=4 {
            again = Vec::from_iter(queue.try_reserve().unwrap());
            assert_eq!((again[0].attempt, &again[0].payload), (attempt, &last.payload));
            // The worker from before the revival has no say in a delivery of the same number.
            assert!(queue.ack(&last).is_err() && queue.fail(&last).is_err());
            clock.advance(HOUR);
        }
        assert_eq!((queue.try_reserve(), queue.dead_letters()), (Ok(None), Ok(again)));
        assert_eq!(
            (queue.cancel(id), queue.dead_letters(), backend.dbsize()),
            (Ok(true), Ok(vec![]), Ok(2))
        );
    }
    on_both(check, check);
}

#[test]
fn a_job_can_be_cancelled_in_any_state() {
    fn check<B: Backend>(backend: &B, _: &ManualClock) {
        let queue = Queue::new(backend, "a", HOUR).unwrap();
        let options = [(0, 9), (0, 0), (5, -1)]
            .map(|(delay, priority)| JobOptions { delay: SECOND * delay, priority });
        let ids = options.map(|options| queue.push_with("job", options).unwrap());
        let job = queue.try_reserve().unwrap().unwrap();
        assert_eq!(counts(&queue), [1, 1, 1, 0]);
        assert!(
            ids.into_iter().all(|id| queue.cancel(id) == Ok(true) && queue.cancel(id) == Ok(false))
        );
        assert!(
            matches!(queue.ack(&job), Err(Error::Key(it)) if it.problem == KeyProblem::JobGone { id: job.id })
        );
        assert_eq!((counts(&queue), backend.dbsize()), ([0; 4], Ok(2)));
    }
    on_both(check, check);
}

#[test]
fn a_queue_in_format_version_1_goes_on() {
    let (store, clock) = limited(4 << 20);
    let (key, lease_end) =
        (|part| format!("shardis:{{queue:a}}:{part}"), store.now_ms().unwrap() as f64 + 1000.0);
    for (id, priority, attempts, (line, score)) in
        [(1, 0, 1, ("waiting", lease_end)), (2, 5, 0, ("ready", -5.0)), (3, 4, 0, ("ready", -4.0))]
    {
        let name = format!("{id:016}:{priority}");
        store
            .hset(key("payloads"), &name, id)
            .and(store.hset(key("attempts"), &name, attempts))
            .unwrap();
        store.zadd(key(line), &name, score).and(store.incr(key("last"))).unwrap();
    }
    let queue = Queue::new(&store, "a", HOUR).unwrap();
    assert_eq!((queue.cancel(3), queue.push("new")), (Ok(true), Ok(4)));
    clock.advance(SECOND);
    let jobs =
        std::iter::from_fn(|| queue.try_reserve().unwrap()).inspect(|job| queue.ack(job).unwrap());
    assert_eq!(jobs.map(|job| (job.id, job.attempt)).collect::<Vec<_>>(), [(2, 1), (1, 2), (4, 1)]);
    assert_eq!(store.dbsize(), Ok(2));
}
