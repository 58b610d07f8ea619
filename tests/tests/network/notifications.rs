//! Keyspace notifications, beside Redis's.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::{Store, prelude::*};
use shardis_servers::{Client, Program, Server};
use shardis_tests::contents::Calls;
use shardis_tests::generate::{Generator, Request};
use shardis_tests::{compare, setting};

#[test]
fn typed_calls_send_the_classes_that_are_on() {
    let store = Store::new();
    let mut subscriber = store.subscriber();
    subscriber.psubscribe("__key*");
    let mut heard = |classes| {
        store.notify_keyspace_events(classes).unwrap();
        store.set("name", "Alice").and(store.rpush("queue", 1)).and(store.lpop("queue")).unwrap();
        let messages = std::iter::from_fn(|| subscriber.try_recv().unwrap());
        messages
            .map(|it| format!("{} {}", it.channel.as_str().unwrap(), it.payload.as_str().unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(heard("K$"), ["__keyspace@0__:name set"]);
    assert_eq!(
        heard("Elg"),
        ["__keyevent@0__:rpush queue", "__keyevent@0__:lpop queue", "__keyevent@0__:del queue"]
    );
    assert_eq!(heard(""), [""; 0]);
    assert!(store.notify_keyspace_events("KQ").is_err());
}

/// The events that `requests` cause. Those of one request may come in another order than Redis's.
fn events([client, listener]: &mut [Client; 2], requests: &[Request]) -> Vec<String> {
    requests.iter().for_each(|request| _ = client.call(request).unwrap());
    client.say("publish __keyevent@end .");
    let next = || {
        listener.read().unwrap().items()[2..]
            .iter()
            .map(|it| it.text().escape_ascii().to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut events: Vec<_> =
        std::iter::repeat_with(next).take_while(|it| !it.starts_with("__keyevent@end")).collect();
    events.sort();
    events.dedup();
    events
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn each_write_sends_what_it_does_in_redis() {
    let (ours, redis) =
        (Store::new().serve("127.0.0.1:0").unwrap(), Server::start(&Program::Redis).unwrap());
    let mut sides = [ours.address(), redis.address()].map(|address| {
        let [mut client, mut listener] = [0; 2].map(|_| Client::connect(address).unwrap());
        client.say("config set notify-keyspace-events EAn");
        listener.say("psubscribe __keyevent@*");
        [client, listener]
    });
    let (mut rng, mut differences) =
        (SmallRng::seed_from_u64(1), std::collections::BTreeMap::new());
    let mut generator = Generator::new(|below| rng.random_range(0..below));
    for _ in 0..setting("COMMANDS", 20_000) {
        let request = generator.request();
        let (text, name) = (compare::words(&request), request[0].to_ascii_lowercase());
        let is_left_out = [&b"multi"[..], b"spop", b"config", b"hello"].contains(&&name[..])
            || text.contains("subscribe");
        // Redis may keep a key whose deadline has passed for a while.
        if is_left_out || text.contains("at 1") || text.contains("absttl") {
            continue;
        }
        let requests = compare::tame(request);
        let [ours, theirs] = sides.each_mut().map(|side| events(side, &requests));
        if ours != theirs {
            differences.entry(name).or_insert(format!("{text:?}: {ours:?} for {theirs:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", Vec::from_iter(differences.into_values()).join("\n"));
}
