//! Random requests over every command, answered by two servers that must agree.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::Store;
use shardis_servers::{Client, Program, Reply, Server};
use shardis_tests::compare::Comparison;
use shardis_tests::generate::{Generator, covers};
use shardis_tests::local::{self, Local};
use shardis_tests::{seeded, setting};

#[test]
fn every_command_in_the_table_has_a_generator() {
    let names = Local::new(&Store::new()).call(&["command", "list"]);
    let names: Vec<_> =
        names.items().iter().map(|name| String::from_utf8_lossy(name.text())).collect();
    assert!(names.len() > 200);
    assert_eq!(names.iter().find(|name| !covers(name)), None);
}

/// For a long run, set `COMMANDS` and `SEED`.
#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn real_redis_gives_the_same_answers() {
    let (ours, redis) =
        (Store::new().serve("127.0.0.1:0").unwrap(), Server::start(&Program::Redis).unwrap());
    let clients = [Client::connect(ours.address()).unwrap(), redis.connect().unwrap()];
    let mut comparison = Comparison { clients, keeps_thresholds: false };
    let differences = comparison.run(setting("SEED", 1) as u64, setting("COMMANDS", 100_000));
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn both_encodings_give_the_same_answers() {
    let unpacked = Store::builder().shards(3).thresholds(|it| {
        (it.hash.max_listpack_entries, it.zset.max_listpack_entries) = (0, 0);
        (it.set.max_intset_entries, it.set.max_listpack_entries) = (0, 0);
    });
    let packed = Store::builder().thresholds(|it| {
        (it.hash.max_listpack_value, it.zset.max_listpack_value, it.set.max_listpack_value) =
            (999, 999, 999);
    });
    let servers =
        [unpacked, packed].map(|builder| builder.open().unwrap().serve("127.0.0.1:0").unwrap());
    let clients = servers.each_ref().map(|server| Client::connect(server.address()).unwrap());
    let differences = Comparison { clients, keeps_thresholds: true }.run(2, 30_000);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn bloom_filters_answer_as_sets_would() {
    let (mut client, mut rng) = (Local::new(&Store::new()), SmallRng::seed_from_u64(3));
    let mut generator = Generator::new(|below| rng.random_range(0..below));
    let (mut sets, mut checked) = (BTreeMap::<Vec<u8>, BTreeSet<Vec<u8>>>::new(), 0);
    for step in 0..20_000 {
        let request = generator.bloom_request();
        let (reply, name) =
            (client.call(&request), String::from_utf8_lossy(&request[0]).to_lowercase());
        let answers = if name == "bf.add" || name == "bf.exists" {
            std::slice::from_ref(&reply)
        } else {
            reply.items()
        };
        match &*name {
            _ if reply.is_error() => {}
            "bf.reserve" => assert_eq!(sets.insert(request[1].clone(), BTreeSet::new()), None),
            "bf.card" => assert_eq!(
                reply,
                Reply::Integer(sets.get(&request[1]).map_or(0, BTreeSet::len) as i64)
            ),
            "bf.info" => assert!(sets.contains_key(&request[1])),
            // So few items give no false positive.
            _ => {
                for (item, answer) in request[request.len() - answers.len()..].iter().zip(answers) {
                    let is_in = sets.get(&request[1]).is_some_and(|set| set.contains(item));
                    if name.ends_with("exists") {
                        assert_eq!(*answer, Reply::Integer(is_in.into()));
                    } else if answer.is_error() {
                        assert_eq!(
                            (answer.text(), is_in),
                            (&b"ERR non scaling filter is full"[..], false)
                        );
                    } else {
                        assert_eq!(*answer, Reply::Integer((!is_in).into()));
                        sets.entry(request[1].clone()).or_default().insert(item.clone());
                    }
                    checked += 1;
                }
            }
        }
        if step % 50 == 0 {
            client.call(&["flushall"]);
            sets.clear();
        }
    }
    assert!(checked > 10_000);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn any_requests_get_whole_replies_within_the_memory_limit(bytes in prop::collection::vec(1..=255u8, 0..4000)) {
        local::run(&bytes);
    }
}
