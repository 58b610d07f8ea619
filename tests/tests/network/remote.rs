//! The typed API, the recipes and migration, on real servers.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use shardis::migration::{MigrateError, Phase};
use shardis::recipes::{BucketedHash, Cache, JobOptions, Lock, Queue, RateLimiter, Semaphore};
use shardis::{
    Error, MigrateOptions, Remote, RemoteError, Result, Store, cmd, migrate, prelude::*,
};
use shardis_servers::{Cluster, Program, SentinelGroup, Server};
use shardis_tests::contents::{Calls, Contents};
use shardis_tests::fill::fill;
use shardis_tests::local::Local;
use shardis_tests::{eventually, setting, stand_in, typed};
use tokio::runtime::Runtime;

const MINUTE: Duration = Duration::from_secs(60);

/// A killed server's port must not pass to another test while clients still try it.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn start(program: &Program, args: &[&str]) -> (Server, Remote) {
    let server = Server::start_with(program, args).unwrap();
    let remote = Remote::connect(&server.url()).unwrap();
    (server, remote)
}

fn remote_error<T: std::fmt::Debug>(outcome: Result<T>) -> RemoteError {
    let Err(Error::Remote(error)) = outcome else { panic!("{outcome:?}") };
    *error
}

/// Every typed command, and every recipe under contention. Returns the commands that it lacks.
fn suite(backend: &impl Backend) -> Vec<&'static str> {
    let unsupported = typed::compare(backend, setting("CALLS", 8000) as u64);
    let (lock, semaphore) = (
        Lock::new(backend, "a", MINUTE).unwrap(),
        Semaphore::new(backend, "a", 2, MINUTE).unwrap(),
    );
    let (limiter, queue) = (
        RateLimiter::new(backend, "a", 7, MINUTE * 600).unwrap(),
        Queue::new(backend, "a", MINUTE).unwrap(),
    );
    let (hash, cache) =
        (BucketedHash::open(backend, "a", 9).unwrap(), Cache::new(backend, "cached:"));
    let [inside, allowed, loads] = [0; 3].map(AtomicUsize::new);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..10 {
                    let _permit = semaphore.acquire(None).unwrap().unwrap();
                    assert!(inside.fetch_add(1, Relaxed) < 2);
                    let guard = lock.acquire(None).unwrap().unwrap();
                    let count = backend.get_as("guarded").unwrap().unwrap_or(0);
                    backend.set("guarded", count + 1).and(guard.release()).unwrap();
                    inside.fetch_sub(1, Relaxed);
                    allowed.fetch_add(limiter.check(1).unwrap().is_allowed().into(), Relaxed);
                    queue
                        .push_with(
                            count,
                            JobOptions { delay: Duration::from_millis(5), priority: 0 },
                        )
                        .unwrap();
                    let job = queue.reserve(None).unwrap().unwrap();
                    assert!(
                        hash.set(&job.payload, 1)
                            .and_then(|is_new| queue.ack(&job).map(|()| is_new))
                            .unwrap()
                    );
                    assert_eq!(
                        cache.get_or_load::<Error>(1, || Ok(Some(loads.fetch_add(1, Relaxed)))),
                        Ok(Some(0))
                    );
                    assert_eq!(cache.get_or_load::<Error>(2, || Ok(None)), Ok(None));
                }
            });
        }
    });
    assert_eq!(
        (backend.get_as("guarded"), hash.len(), queue.len(), allowed.into_inner()),
        (Ok(Some(40)), Ok(40), Ok(0), 7)
    );
    unsupported
}

#[test]
fn the_suite_passes_on_a_store_and_on_one_that_is_served() {
    assert_eq!(suite(&Store::builder().shards(1).open().unwrap()), [""; 0]);
    let server = Store::new().serve("127.0.0.1:0").unwrap();
    assert_eq!(suite(&Remote::connect(&format!("redis://{}", server.address())).unwrap()), [""; 0]);
}

#[test]
fn a_call_that_a_server_has_no_words_for_is_unsupported() {
    let server = Store::new().serve("127.0.0.1:0").unwrap();
    let remote = Remote::connect(&format!("redis://{}", server.address())).unwrap();
    let outcomes = [
        remote.lmpop(&["list"], shardis::list::End::Left, 0).map(drop),
        remote.bzmpop(&["zset"], shardis::zset::Extreme::Min, 0, MINUTE).map(drop),
        remote.bf_madd("filter", &[""; 0]).map(drop),
        remote.bf_insert("filter", &[""; 0], None).map(drop),
    ];
    for outcome in outcomes {
        assert!(matches!(remote_error(outcome), RemoteError::Unsupported(_)));
    }
}

#[test]
#[ignore = "needs Redis and Valkey: run scripts/install-servers"]
fn the_suite_passes_on_redis_valkey_a_sentinel_group_and_a_cluster() {
    let _alone = alone();
    assert_eq!(suite(&start(&Program::Redis, &[]).1), [""; 0]);
    let lacked = [
        "bitop",
        "delex",
        "getset",
        "increx",
        "set_opts",
        "xackdel",
        "xcfgset",
        "xdelex",
        "xidmprecord",
        "xnack",
        "zinter",
        "zinterstore",
        "zunion",
        "zunionstore",
    ];
    assert_eq!(suite(&start(&Program::Valkey, &[]).1), lacked);
    let group = SentinelGroup::start().unwrap();
    assert_eq!(suite(&Remote::connect(&group.url()).unwrap()), [""; 0]);
    let cluster = Cluster::start().unwrap();
    assert_eq!(suite(&Remote::connect(&cluster.url()).unwrap()), [""; 0]);
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_cluster_takes_batches_and_scans_and_never_splits_a_command() {
    let (_alone, cluster) = (alone(), Cluster::start().unwrap());
    let remote = Remote::connect(&cluster.url()).unwrap();
    let mut batch = remote.batch();
    let replies: Vec<_> =
        (0..3000).map(|at| batch.push(cmd::incr(format!("key:{}", at % 1000)))).collect();
    batch.run().unwrap();
    assert!(
        replies.into_iter().enumerate().all(|(at, reply)| reply.take() == Ok(at as i64 / 1000 + 1))
    );
    assert_eq!((remote.scan("key:*").flatten().count(), remote.dbsize()), (1000, Ok(1000)));

    let apart = RemoteError::CrossSlot { first: "a".into(), second: "b".into() };
    assert_eq!(remote_error(remote.mset(&[("a", 1), ("b", 2)])), apart);
    assert_eq!(remote_error(remote.transaction(&["a", "b"], |_| Ok(()))), apart);
    assert_eq!(remote.dbsize(), Ok(1000));
    for lacked in
        [remote.bf_add("filter", 1).map(drop), remote.swapdb(0, 1), remote.db(1).map(drop)]
    {
        assert!(matches!(remote_error(lacked), RemoteError::Unsupported(_)));
    }

    let mut scan = remote.scan("*");
    scan.next();
    cluster.reshard(1).unwrap();
    assert_eq!(remote_error(scan.last().unwrap()), RemoteError::ScanDisturbed);
}

/// Counts on many keys from four threads while `disturb` runs, singly, in batches and in transactions, blocking and not.
/// Returns how many counts were acknowledged, and how many have an unknown outcome.
fn count_through(remote: &Remote, disturb: impl FnOnce()) -> [usize; 2] {
    let (counts, is_done) = ([0; 2].map(AtomicUsize::new), AtomicBool::new(false));
    let (runtime, futures) = (Runtime::new().unwrap(), remote.to_async());
    let count = |at: usize| {
        let key = format!("count:{}", at % 3000);
        let (is_async, add_one) = (at % 7 < 3, |tx: &mut shardis::Transaction<'_, '_>| {
            let old: u64 = tx.read(cmd::get(&key))?.map_or(0, |it| it.to_string().parse().unwrap());
            Ok(_ = tx.queue(cmd::set(key.clone(), old + 1)))
        });
        let outcome = match at % 3 {
            0 if is_async => runtime.block_on(futures.incr(&key)).map(drop),
            0 => remote.incr(&key).map(drop),
            1 => {
                let mut batch = remote.batch();
                let (_, reply) = (batch.push(cmd::get("other")), batch.push(cmd::incr(&key)));
                let _ = if is_async { runtime.block_on(batch.run_async()) } else { batch.run() };
                reply.take().map(drop)
            }
            _ if is_async => runtime.block_on(futures.transaction(&[&key], add_one)),
            _ => remote.transaction(&[&key], add_one),
        };
        match outcome {
            Ok(()) => counts[0].fetch_add(1, Relaxed),
            lost => match remote_error(lost) {
                RemoteError::OutcomeUnknown { .. } => counts[1].fetch_add(1, Relaxed),
                other => panic!("{other}"),
            },
        };
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..).take_while(|_| !is_done.load(Relaxed)).for_each(count));
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            eventually("counting starts", || counts[0].load(Relaxed) > 4000);
            disturb();
            let before = counts[0].load(Relaxed);
            eventually("counting goes on", || counts[0].load(Relaxed) > before + 4000);
        }));
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    counts.map(AtomicUsize::into_inner)
}

fn total(remote: &Remote) -> usize {
    remote.scan("count:*").map(|key| remote.get_as::<usize>(key.unwrap()).unwrap().unwrap()).sum()
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_client_carries_on_through_a_resharding() {
    let (_alone, cluster) = (alone(), Cluster::start().unwrap());
    let remote = Remote::connect(&cluster.url()).unwrap();
    let [acknowledged, unknown] = count_through(&remote, || cluster.reshard(1500).unwrap());
    assert_eq!((total(&remote), unknown), (acknowledged, 0));
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_client_carries_on_after_a_failover() {
    let (_alone, mut group) = (alone(), SentinelGroup::start().unwrap());
    let remote = Remote::connect(&(group.url() + "&retry_ms=50000")).unwrap();
    let [acknowledged, unknown] = count_through(&remote, || drop(group.primary.take()));
    // Replication is asynchronous, so the last writes before the kill may be lost. None is doubled.
    assert!((4000..=acknowledged + unknown).contains(&total(&remote)) && unknown <= 4);
    assert!(format!("{remote:?}").contains(&group.replica.address().to_string()));
}

/// Passes bytes both ways, but hangs up in place of the first reply to a request that has `word` in it.
fn lose_a_reply(listener: TcpListener, server: SocketAddr, word: &'static [u8]) {
    static IS_ARMED: AtomicBool = AtomicBool::new(false);
    IS_ARMED.store(true, Relaxed);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut server, mut bytes) = (TcpStream::connect(server).unwrap(), vec![0; 1 << 16]);
            let (mut replies, mut back) =
                (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
            std::thread::spawn(move || {
                while let Ok(len @ 1..) = client.read(&mut bytes) {
                    if bytes[..len].windows(word.len()).any(|it| it == word)
                        && IS_ARMED.swap(false, Relaxed)
                    {
                        client.shutdown(Shutdown::Both).unwrap();
                    }
                    server.write_all(&bytes[..len]).unwrap();
                }
            });
        }
    });
}

#[test]
fn a_write_that_was_turned_back_does_not_run_after_a_later_one_to_its_key() {
    let store = Store::new();
    let served = store.clone();
    // A server that is still loading the first time that it is sent each value starting with `early`.
    let address = stand_in::listen(move || {
        let (mut local, mut refused) = (Local::new(&served), Vec::new());
        move |words: &[&[u8]]| {
            if words.last().unwrap().starts_with(b"early") && !refused.contains(&words.concat()) {
                refused.push(words.concat());
                return b"-LOADING the data\r\n".to_vec();
            }
            local.call_raw(words)
        }
    });
    let remote = Remote::connect(&format!("redis://{address}")).unwrap();
    let runtime = Runtime::new().unwrap();
    for is_async in [false, true] {
        let (early, mut batch) = (format!("early {is_async}"), remote.batch());
        let [overtaken, alone, later] = [("a", &*early), ("b", &early), ("a", "late")]
            .map(|it| batch.push(cmd::set(it.0, it.1)));
        let outcome = if is_async { runtime.block_on(batch.run_async()) } else { batch.run() };
        assert!(matches!(remote_error(outcome), RemoteError::Refused(_)));
        assert!(overtaken.take().is_err() && alone.take().and(later.take()).is_ok());
        assert_eq!(
            store.mget(&["a", "b"]),
            Ok(vec![Some("late".into()), Some(early.as_str().into())])
        );
    }
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_write_whose_reply_is_lost_is_reported_and_not_sent_again() {
    let _alone = alone();
    for (word, is_cluster) in
        [&b"INCR"[..], b"EXEC", b"STRLEN"].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, port) =
            (proxy.local_addr().unwrap(), proxy.local_addr().unwrap().port().to_string());
        let args = ["--cluster-enabled", "yes", "--cluster-announce-port", &port];
        let server =
            Server::start_with(&Program::Redis, if is_cluster { &args } else { &[] }).unwrap();
        let mut direct = server.connect().unwrap();
        if is_cluster {
            direct.say("cluster addslotsrange 0 16383");
        }
        lose_a_reply(proxy, server.address(), word);
        let remote = Remote::connect(&format!("redis://{address}")).unwrap();
        remote.set("count", 0).unwrap();
        let outcome = match word {
            b"EXEC" => remote.transaction(&["count"], |tx| Ok(_ = tx.queue(cmd::incr("count")))),
            _ => remote.strlen("count").and_then(|_| remote.incr("count")).map(drop),
        };
        match word {
            b"STRLEN" => outcome.unwrap(),
            _ => assert!(matches!(remote_error(outcome), RemoteError::OutcomeUnknown { .. })),
        }
        eventually("the write arrives", || direct.say("get count").text() != b"0");
        assert_eq!(remote.incr("count"), Ok(2));
    }
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_transaction_does_not_commit_on_a_connection_that_has_lost_its_watch() {
    let (_alone, (server, remote)) = (alone(), start(&Program::Redis, &[]));
    for (disturbance, reads_again) in
        [("ping", false), ("client kill type normal", true), ("client kill type normal", false)]
    {
        let (mut other, mut runs) = (server.connect().unwrap(), 0);
        eventually("it reconnects", || remote.set("stock", 1).is_ok());
        let outcome = remote.transaction(&["stock"], |tx| {
            let is_left = tx.read(cmd::get("stock"))?.unwrap() != "0";
            runs += 1;
            if runs == 1 {
                other.say(disturbance);
                other.say("decr stock");
            }
            reads_again.then(|| tx.read(cmd::get("stock"))).transpose()?;
            Ok(is_left.then(|| tx.queue(cmd::decr("stock"))).is_some())
        });
        assert!(
            outcome == Ok(false)
                || matches!(remote_error(outcome), RemoteError::OutcomeUnknown { .. })
                    && !reads_again
        );
        assert_eq!(other.say("get stock").text(), b"0");
    }
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn tls_passwords_and_timeouts_work() {
    let (_alone, dir) = (alone(), tempfile::tempdir().unwrap());
    let request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -keyout key.pem -out cert.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let made = Command::new(Program::redis_tool("openssl"))
        .args(request.split(' '))
        .current_dir(&dir)
        .output();
    assert!(made.unwrap().status.success());
    let [cert, key] =
        ["cert.pem", "key.pem"].map(|name| dir.path().join(name).display().to_string());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let args = format!(
        "--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {cert} --requirepass s@cret"
    );
    let server = Server::start_with(&Program::Redis, &args.split(' ').collect::<Vec<_>>()).unwrap();
    let url = format!(
        "rediss://:s%40cret@127.0.0.1:{port}/3?timeout_ms=1000&retry_ms=0&cert_file={cert}&key_file={key}"
    );
    let remote = Remote::connect(&format!("{url}&ca_file={cert}")).unwrap();
    remote.set("key", 1).unwrap();
    assert_eq!((remote.dbsize(), remote.db(0).unwrap().dbsize()), (Ok(1), Ok(0)));
    let (runtime, futures, long) = (Runtime::new().unwrap(), remote.to_async(), vec![7; 5_000_000]);
    runtime.block_on(futures.set("long", &long)).unwrap();
    assert_eq!(runtime.block_on(futures.getdel("long")), Ok(Some(long.into())));
    let mut news = remote.subscriber().unwrap();
    assert_eq!(news.subscribe("news").and(remote.publish("news", "hello")), Ok(1));
    assert_eq!(news.recv(None).unwrap().unwrap().payload, "hello");
    assert!(Remote::connect(&url).unwrap_err().to_string().contains("certificate"));
    let wrong = Remote::connect(&format!("redis://:hunter2@{}", server.address()));
    assert_eq!(remote_error(wrong), RemoteError::Refused("the password is wrong".into()));

    let mut other = server.connect().unwrap();
    other.say("auth s@cret");
    other.say("client pause 60000 write");
    assert!(matches!(remote_error(remote.incr("key")), RemoteError::OutcomeUnknown { .. }));
    assert_eq!(remote.get_as("key"), Ok(Some(1)));
}

#[test]
fn a_bad_url_is_refused_without_showing_its_password() {
    for url in [
        "redis://:hunter2/x@h",
        "redis://:hunter2?@h",
        "http://:hunter2@h",
        "redis://:hunter2",
        ":hunter2@h",
        "redis+sentinel://:hunter2@h",
        "redis://h/hunter2",
        "redis://h?password=hunter2",
    ] {
        let error = remote_error(Remote::connect(url));
        assert!(
            matches!(error, RemoteError::BadUrl(_)) && !error.to_string().contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn recipes_refuse_a_server_that_could_evict_them() {
    let (_alone, (_server, remote)) = (
        alone(),
        start(&Program::Redis, &["--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"]),
    );
    for outcome in [
        Lock::new(&remote, "a", MINUTE).map(drop),
        Semaphore::new(&remote, "a", 1, MINUTE).map(drop),
        RateLimiter::new(&remote, "a", 1, MINUTE).map(drop),
        Queue::new(&remote, "a", MINUTE).map(drop),
        BucketedHash::open(&remote, "a", 1).map(drop),
    ] {
        assert!(
            outcome
                .unwrap_err()
                .to_string()
                .ends_with("may evict it, under its policy volatile-lru")
        );
    }
}

/// Every type and encoding in database 0, with some big keys and `more` small ones.
fn mixed(more: usize) -> Store {
    let store = Store::new();
    fill(&mut Local::new(&store), 1, 450, true);
    [1, 15].into_iter().for_each(|db| store.db(db).unwrap().flushdb().unwrap());
    for at in 0..40_000 {
        let text = format!("element:{at:020}");
        store.hset("big}hash", &text, at).and(store.sadd("{big}set", &text)).unwrap();
        store
            .zadd("big:zset", &text, f64::from(at % 77) / 7.0)
            .and(store.rpush("big:list", &text))
            .unwrap();
        store.append("big:string", &text).unwrap();
    }
    Local::new(&store).say(&format!("hexpire big}}hash 99999 fields 1 element:{:020}", 7));
    store.expire("big:list", MINUTE * 600).unwrap();
    for (at, key) in (0..more).map(|at| (at, format!("key:{at}"))) {
        let written = match at % 6 {
            0 => store.hset_many(key, &[("a", at), ("b", 0)]).map(drop),
            1 => store.sadd_many(key, &[at, 0]).map(drop),
            2 => store.zadd(key, at, 0.5).map(drop),
            3 => store.rpush_many(key, &[at, 0]).map(drop),
            4 => store.set_ex(key, at, MINUTE * 600),
            _ => store.set(key, at),
        };
        written.unwrap();
    }
    store
}

/// For a long run, set `KEYS`.
#[test]
#[ignore = "needs Redis and Valkey: run scripts/install-servers"]
fn keys_go_to_a_cluster_on_to_valkey_and_back_identical() {
    let (_alone, cluster, (_valkey, valkey)) =
        (alone(), Cluster::start().unwrap(), start(&Program::Valkey, &[]));
    let (store, remote, options) = (
        mixed(setting("KEYS", 20_000)),
        Remote::connect(&cluster.url()).unwrap(),
        MigrateOptions::default(),
    );
    store.bf_add("filter", 1).unwrap();
    let (done, expected) =
        (migrate(&store, &remote, options.clone(), |_| {}).unwrap(), Contents::of(&store));
    assert_eq!(
        (done.copied, done.compared, remote.dbsize()),
        (expected.0.len(), expected.0.len(), store.dbsize())
    );
    assert_eq!(done.warnings.iter().map(|it| it.key.to_string()).collect::<Vec<_>>(), ["filter"]);
    migrate(&remote, &valkey, options.clone(), |_| {}).unwrap();
    for remote in [remote, valkey] {
        let back = Store::new();
        migrate(&remote, &back, options.clone(), |_| {}).unwrap();
        Contents::of(&back).assert_same(&expected);
    }
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_migration_refuses_to_overwrite_resumes_and_names_what_it_cannot_move() {
    let (_alone, (server, remote), store) = (alone(), start(&Program::Redis, &[]), mixed(5000));
    let (mut direct, options) = (server.connect().unwrap(), MigrateOptions::default());
    store.db(7).unwrap().set("elsewhere", 1).unwrap();
    remote.set("key:5", "theirs").unwrap();
    let refusal = MigrateError::WouldOverwrite { count: 1, keys: vec![(0, "key:5".into())] };
    assert_eq!(
        (migrate(&store, &remote, options.clone(), |_| {}), remote.dbsize()),
        (Err(refusal), Ok(1))
    );

    direct.say("flushall");
    direct.say("config set maxmemory 5mb");
    assert!(
        migrate(&store, &remote, options.clone(), |_| {})
            .unwrap_err()
            .to_string()
            .contains("memory limit")
    );
    direct.say("config set maxmemory 0");
    let done = migrate(&store, &remote, options.clone(), |_| {}).unwrap();
    assert!(0 < done.copied && done.copied < done.compared);
    Contents::read(&mut direct, true).assert_same(&Contents::of(&store));

    let meddle = |progress: shardis::migration::Progress| {
        if progress.phase == Phase::Comparing && progress.done == 0 {
            store.set("key:5", "newer").unwrap();
        }
    };
    let overwrite = MigrateOptions::default().overwrite(true);
    assert!(matches!(
        migrate(&store, &remote, overwrite.clone(), meddle),
        Err(MigrateError::Differs { count: 1, .. })
    ));
    migrate(&store, &remote, overwrite, |_| {}).unwrap();
    direct.say("arset cells 0 a");
    let left_out = migrate(&remote, &Store::new(), options, |_| {}).unwrap().warnings;
    assert!(
        left_out.len() == 1
            && left_out[0]
                .to_string()
                .contains("\"cells\" in database 0 was left out: the key holds a")
    );
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_flash_sale_from_two_processes_sells_exactly_its_stock() {
    let (_alone, cluster) = (alone(), Cluster::start().unwrap());
    let beside = std::path::Path::new(env!("CARGO_BIN_EXE_crash_writer"));
    let example = beside.with_file_name("examples/flash_sale");
    let start =
        |_| Command::new(&example).arg(cluster.url()).stdout(std::process::Stdio::piped()).spawn();
    let sellers =
        [0; 2].map(start).map(|seller| seller.expect("run `cargo build --examples` first"));
    let sold =
        sellers.map(|seller| String::from_utf8(seller.wait_with_output().unwrap().stdout).unwrap());
    let sold =
        sold.map(|line| line.trim().strip_prefix("sold ").unwrap().parse::<usize>().unwrap());
    println!("sold {sold:?}");
    assert_eq!(sold[0] + sold[1], 100);
}

#[test]
#[ignore = "needs Redis and Valkey: run scripts/install-servers"]
fn a_big_stream_moves_in_pieces_with_its_groups() {
    use shardis::stream::{GroupStart, ReadOptions, Trim};
    let (_alone, store) = (alone(), Store::new());
    let ids: Vec<_> = (0..9000)
        .map(|at| store.xadd("events", &[("text", format!("{at:100}"))]).unwrap())
        .collect();
    store.xgroup_create("events", "group", GroupStart::BEGINNING, false).unwrap();
    store.xreadgroup(&["events"], "group", "reader", ReadOptions::new().count(2500)).unwrap();
    store.xtrim("events", Trim::max_len(8990)).and(store.xdel("events", ids[700])).unwrap();
    for program in [Program::Redis, Program::Valkey] {
        let ((server, remote), back) = (start(&program, &[]), Store::new());
        migrate(&store, &remote, MigrateOptions::default(), |_| {}).unwrap();
        Contents::read(&mut server.connect().unwrap(), true).assert_same(&Contents::of(&store));
        migrate(&remote, &back, MigrateOptions::default(), |_| {}).unwrap();
        Contents::of(&back).assert_same(&Contents::of(&store));
    }
}
