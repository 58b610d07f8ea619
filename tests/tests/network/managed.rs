//! Servers that others run: ones that move, evict, forbid commands or describe themselves oddly.

use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use shardis::migration::{MigrateError, Migration, Side as MigrationSide};
use shardis::recipes::Lock;
use shardis::{Error, MigrateOptions, Remote, Store, cmd, migrate, prelude::*};
use shardis_servers::{Program, SentinelGroup, Server};
use shardis_tests::contents::{Calls, Contents};
use shardis_tests::local::Local;
use shardis_tests::{eventually, stand_in};

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn copy(from: &impl MigrationSide, to: &impl MigrationSide) -> Result<Migration, MigrateError> {
    migrate(from, to, MigrateOptions::default(), |_| {})
}

/// The URL of a server for `store`, but for the requests that `answer` takes.
fn serve(
    store: &Store,
    answer: impl Fn(&[&[u8]]) -> Option<String> + Send + Clone + 'static,
) -> String {
    let store = store.clone();
    let address = stand_in::listen(move || {
        let (mut local, answer) = (Local::new(&store), answer.clone());
        move |words: &[&[u8]]| answer(words).map_or_else(|| local.call_raw(words), Into::into)
    });
    format!("valkey://{address}")
}

fn bulk(text: impl ToString) -> String {
    format!("${}\r\n{}\r\n", text.to_string().len(), text.to_string())
}

fn long_list(store: &Store) {
    let elements: Vec<_> = (0..150_000).map(|id| format!("{id:0100}")).collect();
    store.rpush_many("list", &elements).unwrap();
}

#[test]
fn a_key_that_the_destination_evicts_in_part_never_gets_its_name() {
    let (source, target, pieces) = (Store::new(), Store::new(), Arc::new(AtomicUsize::new(0)));
    long_list(&source);
    let evicting = target.clone();
    let url = serve(&target, move |words| {
        if words[0] == b"RPUSH" && pieces.fetch_add(1, Relaxed) == 90 {
            evicting.del(words[1]).unwrap();
        }
        None
    });
    let error = copy(&source, &Remote::connect(&url).unwrap()).unwrap_err();
    assert!(error.to_string().contains("evicted part of it"), "{error}");
    assert_eq!(target.dbsize(), Ok(0));
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_destination_that_would_evict_is_not_written_to() {
    let (_alone, source) = (alone(), Store::new());
    let server = Server::start_with(
        &Program::Redis,
        &["--maxmemory", "10mb", "--maxmemory-policy", "allkeys-lru"],
    )
    .unwrap();
    let remote = Remote::connect(&server.url()).unwrap();
    (0..5000).for_each(|id| source.set(format!("own{id}"), [1u8; 100]).unwrap());
    assert_eq!(copy(&source, &remote).unwrap().copied, 5000);
    long_list(&source);
    assert!(matches!(copy(&source, &remote), Err(MigrateError::NoRoom { .. })));
    assert_eq!(remote.dbsize(), Ok(5000));
}

#[test]
fn a_named_database_gets_the_sources_data_or_an_error() {
    let (source, target) = (Store::new(), Store::new());
    source.db(2).unwrap().set("key", 1).unwrap();
    assert_eq!(
        copy(&source, &target.db(3).unwrap()),
        Err(MigrateError::UnclearDatabase { used: vec![2] })
    );
    assert_eq!(copy(&source, &target.db(2).unwrap()).unwrap().copied, 1);
    source.set("first", 1).unwrap();
    assert_eq!(copy(&source, &target.db(3).unwrap()).unwrap().dbs_left, [2]);
}

#[test]
fn writes_follow_an_address_that_has_moved_to_a_new_primary() {
    let (store, moves) = (Store::new(), Arc::new(AtomicUsize::new(0)));
    let seen = moves.clone();
    // Connections from before a move reach a replica, and so do all after the third.
    let address = stand_in::listen(move || {
        let (mut local, seen, at_start) = (Local::new(&store), seen.clone(), seen.load(Relaxed));
        move |words: &[&[u8]]| match words[0] {
            b"INCR" | b"INCRBY" | b"EXEC" if seen.load(Relaxed) > at_start.min(2) => {
                b"-READONLY it is a replica\r\n".to_vec()
            }
            _ => local.call_raw(words),
        }
    });
    let remote = Remote::connect(&format!("redis://{address}")).unwrap();
    let in_transaction =
        || remote.transaction(&["count"], |tx| Ok(tx.queue(cmd::incr("count"))))?.take();
    moves.store(1, Relaxed);
    assert_eq!(remote.incr("count"), Ok(1));
    moves.store(2, Relaxed);
    assert_eq!(in_transaction(), Ok(2));
    moves.store(3, Relaxed);
    for outcome in [remote.incr("count"), in_transaction()] {
        assert!(outcome.unwrap_err().to_string().contains("READONLY"));
    }
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_failover_that_was_asked_for_is_followed_with_no_error_to_tell_of_it() {
    let (_alone, group) = (alone(), SentinelGroup::start().unwrap());
    let remote = Remote::connect(&group.url()).unwrap();
    eventually("the failover starts", || group.fail_over().is_ok());
    eventually("it is followed", || {
        format!("{remote:?}").contains(&group.replica.address().to_string())
    });
    assert_eq!(remote.incr("count"), Ok(1));
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn a_user_without_dangerous_commands_connects_and_migrates() {
    let (_alone, server) = (alone(), Server::start(&Program::Redis).unwrap());
    server.connect().unwrap().say("acl setuser app on >word ~* &* +@all -@dangerous -memory");
    let remote = Remote::connect(&format!("redis://app:word@{}", server.address())).unwrap();
    let (source, back) = (Store::new(), Store::new());
    let mut client = Local::new(&source);
    for request in
        ["hset h a 1", "zadd z 1 a", "pexpire z 9000000", "set s 1", "select 5", "sadd t a"]
    {
        client.say(request);
    }
    source.rpush_many("list", &Vec::from_iter(0..3000)).unwrap();
    copy(&source, &remote).and_then(|_| copy(&remote, &back)).unwrap();
    Contents::of(&source).assert_same(&Contents::of(&back));
    assert!(
        Lock::new(&remote, "a", Duration::from_secs(60)).unwrap().acquire(None).unwrap().is_some()
    );
}

/// Answers as the one node of a Cluster that calls itself `endpoint`, and lacks the upper half of the slots.
fn as_cluster(port: &OnceLock<String>, endpoint: &str, words: &[&[u8]]) -> Option<String> {
    let node = |port| {
        format!(
            "*4\r\n{}:{port}\r\n{}*2\r\n{}{}",
            bulk(endpoint),
            bulk("id"),
            bulk("ip"),
            bulk("127.0.0.1")
        )
    };
    match words[0] {
        b"INFO" => Some(bulk("cluster_enabled:1\r\nrole:master\r\n")),
        b"CLUSTER" => Some(format!("*1\r\n*3\r\n:0\r\n:8191\r\n{}", node(port.get()?))),
        _ => None,
    }
}

#[test]
fn unknown_endpoints_unassigned_slots_and_long_cursors_are_taken() {
    for endpoint in [None, Some("?"), Some("")] {
        let port = Arc::new(OnceLock::new());
        let own_port = port.clone();
        let url = serve(&Store::new(), move |words| {
            let page = |next: u64, key| Some(format!("*2\r\n{}*1\r\n{}", bulk(next), bulk(key)));
            match words {
                [b"SCAN", b"0", ..] => page(u64::MAX, "a"),
                [b"SCAN", b"18446744073709551615", ..] => page(1 << 42, "b"),
                [b"SCAN", b"4398046511104", ..] => page(0, "c"),
                _ => as_cluster(&own_port, endpoint?, words),
            }
        });
        port.set(url.rsplit(':').next().unwrap().into()).unwrap();
        let remote = Remote::connect(&url).unwrap();
        assert_eq!(remote.incr("b"), Ok(1));
        assert_eq!(remote.scan("*").collect::<Result<Vec<_>, Error>>().unwrap(), ["a", "b", "c"]);
    }
}

#[test]
#[ignore = "needs Valkey: run scripts/install-servers"]
fn a_tls_cluster_may_announce_addresses_and_have_databases() {
    let (_alone, dir) = (alone(), tempfile::tempdir().unwrap());
    let request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -keyout key.pem -out cert.pem \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE";
    let made = Command::new(Program::redis_tool("openssl"))
        .args(request.split(' '))
        .current_dir(&dir)
        .output();
    assert!(made.unwrap().status.success());
    let [cert, key] =
        ["cert.pem", "key.pem"].map(|name| dir.path().join(name).display().to_string());
    let [port, bus] = [0; 2]
        .map(|_| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|it| it.local_addr().unwrap().port());
    let args = format!(
        "--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {cert} --tls-auth-clients no \
         --cluster-enabled yes --cluster-port {bus} --cluster-announce-ip 127.0.0.1 --cluster-databases 4"
    );
    let server =
        Server::start_with(&Program::Valkey, &args.split(' ').collect::<Vec<_>>()).unwrap();
    server.connect().unwrap().say("cluster addslotsrange 0 16383");
    let remote = Remote::connect(&format!("valkeys://localhost:{port}/2?ca_file={cert}")).unwrap();
    assert!(format!("{remote:?}").contains("127.0.0.1"));
    remote.set("key", 1).unwrap();
    assert_eq!((remote.dbsize(), remote.db(1).unwrap().dbsize()), (Ok(1), Ok(0)));
    let by_address = Remote::connect(&format!("valkeys://127.0.0.1:{port}?ca_file={cert}"));
    assert!(by_address.unwrap_err().to_string().contains("certificate"));
}
