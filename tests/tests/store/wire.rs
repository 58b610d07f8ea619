//! Commands by name, against replies recorded from Redis 8.8.

use std::time::Duration;

use shardis::{Eviction, ManualClock, Store, prelude::*};
use shardis_servers::Reply;
use shardis_tests::local::Local;

fn latin1(text: &serde_json::Value) -> Vec<u8> {
    text.as_str().unwrap().chars().map(|c| u8::try_from(c).unwrap()).collect()
}

fn sort_innermost(reply: &mut Reply) {
    let Reply::Many(_, items) = reply else { return };
    items.iter_mut().for_each(sort_innermost);
    if !items.iter().any(|item| matches!(item, Reply::Many(..))) {
        items.sort();
    }
}

/// Each line is a case: steps that send a command and give its raw reply, one character to a byte, or
/// that let time pass.
#[test]
fn the_recorded_edge_cases_get_the_replies_of_redis() {
    let cases = include_str!("../../data/edge-cases.jsonl").lines();
    let cases: Vec<serde_json::Value> =
        cases.map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut failed = Vec::new();
    for case in &cases {
        let clock = ManualClock::new();
        let mut client = Local::new(&Store::builder().clock(clock.clone()).open().unwrap());
        for step in case["steps"].as_array().unwrap() {
            if let Some(ms) = step["sleep_ms"].as_u64() {
                clock.advance(Duration::from_millis(ms));
                continue;
            }
            let request: Vec<_> = step["send"].as_array().unwrap().iter().map(latin1).collect();
            let mut replies =
                [client.call(&request), Reply::read(&mut &latin1(&step["reply"])[..]).unwrap()];
            replies.iter_mut().filter(|_| step["unordered"] == true).for_each(sort_innermost);
            if replies[0] != replies[1] {
                failed.push(format!("{}: {step}: {:?}", case["name"], replies[0]));
                break;
            }
        }
    }
    assert_eq!((cases.len(), failed), (63, Vec::<String>::new()));
}

#[test]
#[cfg(feature = "network")]
fn the_page_of_commands_is_that_of_the_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, shardis_session::commands_markdown()).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), shardis_session::commands_markdown());
}

fn say(client: &mut Local, request: &str) -> String {
    String::from_utf8(client.call_raw(&request.split(' ').collect::<Vec<_>>())).unwrap()
}

#[test]
fn a_watch_sees_typed_writes_expiry_and_eviction() {
    type Change = fn(&Store, &ManualClock);
    let changes: [(Change, bool); 5] = [
        (|store, _| store.set("other", 1).unwrap(), false),
        (|store, _| _ = store.append("k", "more"), true),
        (|_, clock| clock.advance(Duration::from_secs(10)), true),
        (|store, _| store.swapdb(0, 1).unwrap(), true),
        (
            |store, _| {
                (0..100).for_each(|id| (0..9).for_each(|_| store.set(id.to_string(), 1).unwrap()))
            },
            true,
        ),
    ];
    for (change, aborts) in changes {
        let clock = ManualClock::new();
        let store =
            Store::builder().clock(clock.clone()).max_keys(2, Eviction::AllKeys).open().unwrap();
        let mut client = Local::new(&store);
        ["set k v ex 10", "watch k", "multi", "ping"]
            .iter()
            .for_each(|request| _ = say(&mut client, request));
        change(&store, &clock);
        assert_eq!(say(&mut client, "exec"), if aborts { "*-1\r\n" } else { "*1\r\n+PONG\r\n" });
    }
}

#[test]
fn a_full_store_can_be_read_and_emptied_alone_and_in_a_transaction() {
    let mut client = Local::new(&Store::new());
    assert_eq!(
        say(&mut client, "config set maxmemory 100kb maxmemory-policy noeviction"),
        "+OK\r\n"
    );
    let refusal =
        (0..9999).map(|id| say(&mut client, &format!("set {id} value"))).find(|it| it != "+OK\r\n");
    assert_eq!(refusal.unwrap(), "-OOM command not allowed when used memory > 'maxmemory'.\r\n");
    let mut transaction = |requests: &[&str]| {
        ["multi"].iter().chain(requests).for_each(|request| _ = say(&mut client, request));
        say(&mut client, "exec")
    };
    assert!(transaction(&["del 0", "set new value"]).starts_with("-EXECABORT"));
    assert_eq!(transaction(&["get 0", "del 0 1"]), "*2\r\n$5\r\nvalue\r\n:2\r\n");
    assert!(
        transaction(&["config set maxmemory-policy allkeys-lru", "info"])
            .contains("maxmemory_policy:allkeys-lru")
    );
    assert!((0..9999).all(|id| say(&mut client, &format!("set new{id} value")) == "+OK\r\n"));
}

#[test]
fn a_pop_with_a_count_never_gives_an_empty_array_beside_a_pusher() {
    let store = Store::new();
    let mut client = Local::new(&store);
    std::thread::scope(|scope| {
        let pusher = scope.spawn(|| {
            for _ in 0..5_000 {
                store.rpush("jobs", "job").and(store.del("jobs")).unwrap();
            }
        });
        while !pusher.is_finished() {
            assert_ne!(say(&mut client, "lpop jobs 2"), "*0\r\n");
        }
    });
    assert_eq!(say(&mut client, "lpop jobs 0"), "*-1\r\n");
    store.rpush("jobs", "job").unwrap();
    assert_eq!(say(&mut client, "lpop jobs 0"), "*0\r\n");
}

#[test]
fn settings_that_would_not_work_are_refused() {
    let mut client = Local::new(&Store::new());
    for setting in [
        "dir /tmp",
        "dbfilename x",
        "appendonly yes",
        "maxmemory-policy allkeys-random",
        "maxmemory 1",
        "hz 1",
    ] {
        assert!(
            say(&mut client, &format!("config set {setting}")).starts_with("-ERR"),
            "{setting}"
        );
    }
    assert!(say(&mut client, "fcall x 0").starts_with("-ERR unknown command 'fcall'"));
}

#[test]
fn each_link_between_pages_of_the_manual_leads_somewhere_in_the_rustdoc_too() {
    let (links, mut count) = (include_str!("../../../crates/shardis/src/manual/links.md"), 0);
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap() {
        let page = std::fs::read_to_string(file.unwrap().path()).unwrap();
        assert!(
            !page.contains(".md)") && !page.contains("](../"),
            "links between pages must be references"
        );
        for (label, _) in page
            .lines()
            .filter(|line| line.starts_with('['))
            .filter_map(|line| line.split_once("]: "))
        {
            assert!(links.contains(&format!("{label}]: crate::manual::")), "{label}]");
            count += 1;
        }
    }
    assert!(count > 10);
}
