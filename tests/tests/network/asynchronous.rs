//! Commands, batches, transactions, pops and subscribers as futures, on a store and on a server.

use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use futures_lite::future::poll_once;
use shardis::list::End;
use shardis::recipes::{BucketedHash, Cache, Lock, Namespace, Queue, RateLimiter, Semaphore};
use shardis::zset::Extreme;
use shardis::{Async, Error, Fsync, Kind, Remote, RemoteError, Server, Store, cmd, prelude::*};
use shardis_servers::{Cluster, Program};
use shardis_tests::eventually;
use shardis_tests::sim_fs::SimFs;
use tokio::task::JoinSet;

const MINUTE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(20);

fn served(store: &Store) -> (Server, Remote) {
    let server = store.serve("127.0.0.1:0").unwrap();
    let remote = Remote::connect(&format!("redis://{}", server.address())).unwrap();
    (server, remote)
}

fn durable(fs: &SimFs) -> Store {
    Store::builder().file_system(fs.clone()).persist("/data", Fsync::Always).open().unwrap()
}

async fn use_commands<B: Backend>(store: Async<B>) {
    store.set("{a}name", "Alice").await.unwrap();
    assert_eq!(store.get_with("{a}name", <[u8]>::len).await, Ok(Some(5)));
    assert_eq!(store.mget(&["{a}name", "{a}none"]).await, Ok(vec![Some("Alice".into()), None]));
    let wrong = Error::WrongType {
        key: Box::new("{a}name".into()),
        expected: Kind::List,
        found: Kind::String,
    };
    assert_eq!(store.lpush("{a}name", 1).await, Err(wrong));
    assert!(store.get_as::<u8>("{a}name").await.unwrap_err().to_string().contains("{a}name"));

    let mut batch = store.batch();
    let counts: Vec<_> =
        (0..100).map(|at| batch.push(cmd::incr(format!("count:{}", at % 10)))).collect();
    let failed = batch.push(cmd::incr("{a}name"));
    assert_eq!(
        (batch.run_async().await, failed.take()),
        (Err(Error::NotAnInteger), Err(Error::NotAnInteger))
    );
    assert!(counts.into_iter().map(|it| it.take().unwrap()).eq((0..100).map(|at| at / 10 + 1)));
    assert_eq!(store.dbsize().await, Ok(11));

    assert_eq!(store.blpop(&["{a}x", "{a}y"], MOMENT).await, Ok(None));
    let (popped, _) = futures_lite::future::zip(
        store.brpop(&["{a}x", "{a}y"], None),
        store.rpush_many("{a}y", &[1, 2, 3, 4]),
    )
    .await;
    assert_eq!(popped, Ok(Some(("{a}y".into(), "4".into()))));
    assert_eq!(
        store.blmove("{a}y", "{a}x", End::Left, End::Left, None).await,
        Ok(Some("1".into()))
    );
    assert_eq!(
        store.blmpop(&["{a}y"], End::Left, 5, None).await,
        Ok(Some(("{a}y".into(), vec!["2".into(), "3".into()])))
    );
    for member in 1..=3 {
        store.zadd("z", member, member.into()).await.unwrap();
    }
    assert_eq!(store.bzpopmax(&["z"], None).await, Ok(Some(("z".into(), ("3".into(), 3.0)))));
    assert_eq!(
        store.bzmpop(&["z"], Extreme::Min, 1, None).await,
        Ok(Some(("z".into(), vec![("1".into(), 1.0)])))
    );
    assert_eq!(
        store.blocking().bzpopmin(&["z"], Duration::ZERO),
        Ok(Some(("z".into(), ("2".into(), 2.0))))
    );
    assert_eq!(store.blocking().bzpopmin(&["z"], Duration::ZERO), Ok(None));
}

/// Moves one unit from `from` to `to`, by reading both.
async fn transfer<B: Backend>(store: Async<B>) -> shardis::Result<i64> {
    let reply = store.transaction(&["{t}from", "{t}to"], |tx| {
        let mut read = |key| {
            Ok::<i64, Error>(
                tx.read(cmd::get(key))?.map_or(0, |it| it.to_string().parse().unwrap()),
            )
        };
        let (from, to) = (read("{t}from")?, read("{t}to")?);
        tx.queue(cmd::set("{t}from", from - 1));
        tx.queue(cmd::set("{t}to", to));
        Ok(tx.queue(cmd::incr("{t}to")))
    });
    reply.await?.take()
}

async fn use_recipes<B: Backend>(backend: B) -> shardis::Result<()> {
    let guard = Lock::new(&backend, "a", MINUTE)?.acquire_async(None).await?.unwrap();
    guard.extend_async(MINUTE).await.and(guard.release_async().await)?;
    let semaphore = Semaphore::new(&backend, "a", 2, MINUTE)?;
    let permit = semaphore.try_acquire_async().await?.unwrap();
    assert_eq!((semaphore.available_async().await, permit.release_async().await), (Ok(1), Ok(())));
    let limiter = RateLimiter::new(&backend, "a", 1, MINUTE * 600)?;
    assert!(limiter.check_async(1).await?.is_allowed() && !limiter.acquire_async(1, MOMENT).await?);
    let queue = Queue::new(&backend, "a", MINUTE)?;
    let (job, id) =
        futures_lite::future::zip(queue.reserve_async(None), queue.push_async("job")).await;
    let job = job?.unwrap();
    assert_eq!((job.id, queue.counts_async().await?.reserved), (id?, 1));
    queue.ack_async(&job).await?;
    let hash = BucketedHash::open(&backend, "a", 3)?;
    assert!(
        hash.set_async(1, 2).await?
            && hash.contains_async(1).await?
            && hash.len_async().await? == 1
    );
    let cache = Cache::new(&backend, "user:").tagged("all");
    let loaded = cache
        .get_or_load_many_async(&[1, 2], |ids| async move { Ok::<_, Error>(vec![(ids[0], 10)]) });
    assert_eq!((loaded.await?, cache.get_async(1).await?), (vec![Some(10), None], Some(10)));
    cache.invalidate_tag_async("all").await?;
    assert_eq!(
        (cache.get_async(1).await?, Namespace::new(&backend, "user").clear_async().await?),
        (None, 1)
    );
    Ok(())
}

/// Everything is spawned, which shows that the futures are `Send` for any backend.
async fn suite<B: Backend>(backend: &B) {
    let store = backend.to_async();
    tokio::spawn(use_commands(store.clone())).await.unwrap();
    let mut totals =
        (0..20).map(|_| transfer(store.clone())).collect::<JoinSet<_>>().join_all().await;
    totals.sort_by_key(|it| it.clone().unwrap());
    assert_eq!(
        (totals, store.get_as("{t}from").await),
        ((1..=20).map(Ok).collect(), Ok(Some(-20)))
    );
    tokio::spawn(use_recipes(backend.clone())).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_suite_passes_on_a_store_a_durable_one_and_a_server() {
    suite(&Store::new()).await;
    suite(&durable(&SimFs::new(0))).await;
    let (_server, remote) = served(&Store::new());
    suite(&remote).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis and Valkey: run scripts/install-servers"]
async fn the_suite_passes_on_redis_valkey_and_a_cluster() {
    for program in [Program::Redis, Program::Valkey] {
        let server = shardis_servers::Server::start(&program).unwrap();
        let remote = Remote::connect(&server.url()).unwrap();
        suite(&remote).await;
        dropped_pops_lose_nothing(&remote).await;
    }
    let cluster = Cluster::start().unwrap();
    suite(&Remote::connect(&cluster.url()).unwrap()).await;
}

#[test]
fn a_server_needs_no_runtime_and_outlasts_one() {
    let (_server, remote) = served(&Store::new());
    let store = remote.to_async();
    pollster::block_on(use_commands(store.clone()));
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let idle = runtime();
    assert_eq!(idle.block_on(store.incr("runs")), Ok(1));
    assert_eq!(runtime().block_on(store.incr("runs")), Ok(2));
    assert_eq!(
        (runtime().block_on(store.incr("runs")), idle.block_on(store.incr("runs"))),
        (Ok(3), Ok(4))
    );
}

/// Holds up each step of a file system while it is shut.
#[derive(Clone, Default)]
struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    fn on(fs: &SimFs) -> Self {
        let kept = Self::default();
        let gate = kept.clone();
        fs.observe(move |_| {
            drop(gate.0.1.wait_while(gate.0.0.lock().unwrap(), |is_shut| *is_shut))
        });
        kept
    }

    fn set_shut(&self, is_shut: bool) {
        *self.0.0.lock().unwrap() = is_shut;
        self.0.1.notify_all();
    }
}

#[test]
fn writes_wait_for_the_disk_without_a_thread_and_share_a_sync() {
    let fs = SimFs::new(0);
    let (store, gate, steps) = (durable(&fs).to_async(), Gate::on(&fs), fs.steps());
    gate.set_shut(true);
    let mut writes: Vec<_> = (0..64).map(|at| Box::pin(store.set(at.to_string(), at))).collect();
    assert!(writes.iter_mut().all(|write| pollster::block_on(poll_once(write)).is_none()));
    gate.set_shut(false);
    writes.into_iter().for_each(|write| pollster::block_on(write).unwrap());
    assert!(fs.steps() - steps < 20, "{}", fs.steps() - steps);
    assert_eq!(durable(&fs.after_power_loss()).dbsize(), Ok(64));

    store.blocking().rpush("list", "kept").unwrap();
    fs.fail(0..usize::MAX);
    let both = futures_lite::future::zip(store.lpop("list"), store.set("lost", 1));
    let (popped, set) = pollster::block_on(both);
    assert!(
        popped == Ok(Some("kept".into()))
            && matches!(set, Err(Error::NotLogged(_) | Error::LogFailed(_)))
    );
}

/// Starts each kind of pop, and drops it once it has taken its elements.
async fn dropped_pops_lose_nothing(backend: &impl Backend) {
    let store = backend.to_async();
    let fill = || {
        backend.del_many(&["list", "set", "zset"]).unwrap();
        backend.rpush_many("list", &[1, 2, 3]).and(backend.sadd_many("set", &[1, 2, 3])).unwrap();
        (1..=3)
            .for_each(|member| _ = backend.zadd("zset", member, 0.1 * f64::from(member)).unwrap());
    };
    fill();
    let contents = || {
        (backend.lrange("list", ..), backend.sintercard(&["set"], None), backend.zrange("zset", ..))
    };
    let whole = contents();
    macro_rules! drop_each {
        ($($pop:expr),*) => {$({
            let mut pop = Box::pin($pop);
            // Now and then another thread is so quick that it ends within its first poll.
            let mut tries = 0..1000;
            while poll_once(&mut pop).await.is_some() {
                tries.next().expect("it waits at some try");
                fill();
                pop = Box::pin($pop);
            }
            eventually("it has popped", || contents() != whole);
            drop(pop);
            eventually(stringify!($pop), || contents() == whole);
        })*};
    }
    drop_each!(
        store.lpop("list"),
        store.rpop_many("list", 2),
        store.lmpop(&["none", "list"], End::Left, 9),
        store.blpop(&["none", "list"], None),
        store.spop_many("set", 2),
        store.zpopmax("zset"),
        store.zmpop(&["zset"], Extreme::Min, 2),
        store.bzpopmin(&["zset"], None)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_pop_puts_its_elements_back() {
    let (_server, remote) = served(&Store::new());
    dropped_pops_lose_nothing(&remote).await;
    dropped_pops_lose_nothing(&durable(&SimFs::new(0))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dropped_calls_leave_the_connection_in_step() {
    let (_server, remote) = served(&Store::new());
    let (store, long) = (remote.to_async(), vec![7; 300_000]);
    for round in 0..200 {
        let pairs = [("a", round), ("b", round)];
        poll_once(pin!(store.set("long", &long))).await;
        poll_once(pin!(store.mset(&pairs))).await;
        poll_once(pin!(store.get("long"))).await;
        assert_eq!(store.incr("rounds").await, Ok(round + 1));
        let values = store.mget(&["a", "b"]).await.unwrap();
        assert_eq!(values[0], values[1]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_and_subscribers_carry_on_after_a_restart() {
    let store = Store::new();
    let (server, remote) = served(&store);
    let (address, mut news) = (server.address(), remote.subscriber().unwrap());
    news.subscribe_async("news").await.and(news.psubscribe("n*")).unwrap();
    assert_eq!(remote.publish_async("news", "one").await, Ok(2));
    let [first, second] =
        [news.recv_async().await, news.recv(None).map(Option::unwrap)].map(Result::unwrap);
    assert!(first.payload == "one" && second.payload == "one" && first.pattern != second.pattern);
    news.punsubscribe("n*").unwrap();

    drop(server);
    let _server = store.serve(address).unwrap();
    assert_eq!(remote.to_async().get("key").await, Ok(None));
    assert!(news.recv_async().await.is_err());
    assert_eq!(
        (store.publish("news", "two"), news.recv_async().await.unwrap().payload),
        (1, "two".into())
    );
    drop(news);
    eventually("it has unsubscribed", || store.publish("news", "") == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_gets_no_reply_times_out_and_is_not_sent_again() {
    let fs = SimFs::new(0);
    let (store, gate) = (durable(&fs), Gate::on(&fs));
    let server = store.serve("127.0.0.1:0").unwrap();
    let remote = Remote::connect(&format!("redis://{}?timeout_ms=1000", server.address())).unwrap();
    gate.set_shut(true);
    let outcome = remote.to_async().incr("count").await;
    gate.set_shut(false);
    assert!(
        matches!(&outcome, Err(Error::Remote(it)) if matches!(**it, RemoteError::OutcomeUnknown { .. })),
        "{outcome:?}"
    );
    assert_eq!(remote.to_async().incr("count").await, Ok(2));
}
