//! Scripts on a store: that they are atomic, logged, bounded, and can be stopped.

use std::time::Duration;

use shardis::{Eviction, Fsync, Store, prelude::*};
use shardis_servers::{Client, Reply};
use shardis_tests::contents::{Calls, Contents};
use shardis_tests::eventually;

fn eval(store: &Store, script: &str) -> Result<redis::Value, String> {
    redis::Script::new(script).invoke(&mut store.connection()).map_err(|error| error.to_string())
}

fn says(client: &mut Client, request: &[&str], start: &str) -> bool {
    client.call(request).unwrap().text().starts_with(start.as_bytes())
}

#[test]
fn a_script_of_redis_rs_releases_only_its_own_lock() {
    let store = Store::new();
    let release = redis::Script::new(
        "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0",
    );
    store.set("lock", "mine").unwrap();
    let released = ["yours", "mine", "mine"]
        .map(|token| release.key("lock").arg(token).invoke::<u8>(&mut store.connection()).unwrap());
    assert_eq!(released, [0, 1, 0]);
}

#[test]
fn nobody_sees_half_of_a_script() {
    let store = Store::new();
    store.mset(&[("left", 0), ("right", 0)]).unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (0..500).for_each(|_| {
                _ = eval(&store, "redis.call('incr', 'left') redis.call('incr', 'right')").unwrap()
            })
        });
        while !writer.is_finished() {
            let both = store.mget(&["left", "right"]).unwrap();
            assert_eq!(both[0], both[1]);
        }
    });
    assert_eq!(store.get_as("right"), Ok(Some(500)));
}

#[test]
fn its_effects_are_logged_as_one_unit_even_when_it_fails() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Store::builder().persist(&dir, Fsync::Always).open().unwrap();
    let store = open();
    let script = "redis.call('sadd', 's', 1, 2, 3) redis.call('select', 2) redis.call('xadd', 'x', '*', 'n', math.random(99999))
                  redis.call('select', 0) redis.call('spop', 's') error('late')";
    assert!(eval(&store, script).unwrap_err().contains("late"));
    let contents = Contents::of(&store);
    assert_eq!(contents.0.len(), 2);
    drop(store);
    contents.assert_same(&Contents::of(&open()));
    let files = std::fs::read_dir(dir.path().join("appendonlydir")).unwrap();
    let log = files
        .map(|file| std::fs::read(file.unwrap().path()).unwrap().escape_ascii().to_string())
        .collect::<String>();
    assert_eq!(["MULTI", "EXEC", "EVAL"].map(|word| log.matches(word).count()), [1, 1, 0]);
}

#[test]
fn an_endless_or_greedy_script_is_stopped_and_the_store_goes_on() {
    let store = Store::builder().script_limits(Duration::from_millis(300), 8 << 20).open().unwrap();
    for (script, cause) in [
        ("redis.call('incr', 'n') while true do end", "limit on time"),
        ("while true do pcall(function() while true do end end) end", "limit on time"),
        ("return string.find(('a'):rep(99999), ('a*'):rep(30) .. 'b')", "limit on time"),
        ("local all = {} for at = 1, 1e9 do all[at] = ('x'):rep(99999) .. at end", "memory"),
        ("local function f() return 1 + f() end return f()", "overflow"),
        ("return io.open('x')", "nonexistent global variable 'io'"),
    ] {
        let error = eval(&store, script).unwrap_err();
        assert!(error.contains(cause), "{script}: {error}");
        assert_eq!(eval(&store, "return redis.call('get', 'n') + 1"), Ok(redis::Value::Int(2)));
    }
}

#[test]
fn a_full_store_refuses_or_makes_room_for_a_script_as_for_any_write() {
    for eviction in [Eviction::Never, Eviction::AllKeys] {
        let store = Store::builder().max_memory(1 << 20, eviction).open().unwrap();
        let write = |at| {
            eval(
                &store,
                &format!("for n = 1, 20 do redis.call('set', '{at}:' .. n, ('x'):rep(1000)) end"),
            )
        };
        let refusals: Vec<_> = (0..200).filter_map(|at| write(at).err()).collect();
        assert_eq!(refusals.is_empty(), eviction == Eviction::AllKeys, "{:?}", refusals.first());
        assert!(
            refusals.iter().all(|it| it.contains("OOM")) && store.stats().unwrap().bytes <= 1 << 20
        );
        assert_eq!(eval(&store, "redis.call('del', '0:1') return 1"), Ok(redis::Value::Int(1)));
    }
}

#[test]
fn a_slow_script_makes_the_server_busy_until_it_is_killed() {
    for is_in_process in [false, true] {
        let store = Store::new();
        let server = store.serve("127.0.0.1:0").unwrap();
        let [mut runner, mut waiter, mut other] =
            [0; 3].map(|_| Client::connect(server.address()).unwrap());
        other.say("config set lua-time-limit 20");
        waiter.queue(["blpop", "queue", "0"]);
        waiter.flush().unwrap();
        eventually("the pop waits", || {
            other.say("info").text().escape_ascii().to_string().contains("blocked_clients:1")
        });
        std::thread::scope(|scope| {
            let script = scope.spawn(|| match is_in_process {
                true => eval(&store, "while true do end").unwrap_err(),
                false => runner
                    .call(["eval", "while true do end", "0"])
                    .unwrap()
                    .text()
                    .escape_ascii()
                    .to_string(),
            });
            eventually("the server is busy", || says(&mut other, &["ping"], "BUSY"));
            assert!(says(&mut other, &["get", "key"], "BUSY"));
            other.say("script kill");
            assert!(script.join().unwrap().contains("Script killed by user"));
        });
        assert!(says(&mut other, &["script", "kill"], "NOTBUSY"));
        assert_eq!(other.say("rpush queue job"), Reply::Integer(1));
        assert_eq!(waiter.read().unwrap().items()[1].text(), b"job");
    }
}
