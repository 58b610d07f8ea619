//! Files that go to and from real Redis and Valkey.

use std::path::Path;
use std::process::Command;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::{Fsync, Store};
use shardis_servers::{Client, Program, Server};
use shardis_tests::contents::{Calls, Contents};
use shardis_tests::eventually;
use shardis_tests::fill::fill;
use shardis_tests::generate::Generator;
use shardis_tests::local::Local;

const KEYS: usize = 250;

fn open(dir: &Path) -> shardis::Result<Store> {
    Store::builder().persist(dir, Fsync::EverySecond).open()
}

fn start(program: &Program, dir: &Path, args: &[&str]) -> (Server, Client) {
    let server =
        Server::start_with(program, &[&["--dir", dir.to_str().unwrap()], args].concat()).unwrap();
    let client = server.connect().unwrap();
    (server, client)
}

fn start_logged(program: &Program, dir: &Path) -> (Server, Client) {
    start(
        program,
        dir,
        &["--appendonly", "yes", "--appendfsync", "no", "--aof-timestamp-enabled", "yes"],
    )
}

fn check(tool: &str, path: &Path) {
    let output = Command::new(Program::redis_tool(tool)).arg(path).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

/// Sends random writes of every kind, for the sake of the forms in which they are logged.
fn stir(client: &mut impl Calls, seed: u64, with_field_deadlines: bool, reader: &Program) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut generator = Generator::new(|below| rng.random_range(0..below));
    let mut table = Local::new(&Store::new());
    for request in std::iter::repeat_with(|| generator.request()).take(8000) {
        let name = String::from_utf8_lossy(&request[0]).to_lowercase();
        let about = table.call(&["command", "info", &name]);
        let flags = about.items()[0].items()[2].items();
        let has = |flag: &str| flags.iter().any(|it| it.text() == flag.as_bytes());
        let sets_field_deadline = name.starts_with('h') && name.contains("ex");
        let is_giant = request.iter().any(|word| word.len() >= 10 && !name.contains("expireat"));
        let only_redis_has =
            [&b"xnack"[..], b"xcfgset", b"xidmprecord", b"idmp", b"idmpauto", b"delref", b"acked"];
        let is_unreadable = matches!(reader, Program::Valkey)
            && request.iter().any(|word| only_redis_has.contains(&&word.to_ascii_lowercase()[..]));
        if !is_unreadable
            && (has("write") || name == "xgroup")
            && (!has("blocking") || name == "xreadgroup" && !request.contains(&b"block".into()))
            && !name.starts_with("flush")
            && !is_giant
            && (with_field_deadlines || !sets_field_deadline)
        {
            client.try_ask(&request.iter().map(|word| &word[..]).collect::<Vec<_>>());
        }
    }
}

#[test]
#[ignore = "needs Redis and Valkey: run scripts/install-servers"]
fn a_folder_goes_back_and_forth() {
    for (program, with_field_deadlines) in [(Program::Redis, true), (Program::Valkey, false)] {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path()).unwrap();
        let mut ours = Local::new(&store);
        fill(&mut ours, 1, KEYS, with_field_deadlines);
        ours.say("bf.add filter early");
        store.rewrite_log().unwrap();
        fill(&mut ours, 2, KEYS, with_field_deadlines);
        stir(&mut ours, 3, with_field_deadlines, &program);
        ours.say("bf.add filter late");
        let mut expected = Contents::of(&store);
        drop((ours, store));

        for round in 0..3 {
            if matches!(program, Program::Redis) || round < 2 {
                check("redis-check-aof", &dir.path().join("appendonlydir/appendonly.aof.manifest"));
            }
            let (server, mut theirs) = start_logged(&program, dir.path());
            Contents::read(&mut theirs, true).assert_same(&expected);
            fill(&mut theirs, 10 + round, KEYS / 2, true);
            if round == 1 {
                theirs.say("bgrewriteaof");
                let is_done = |info: &str| {
                    info.contains("aof_rewrite_in_progress:0") && info.contains("aof_rewrites:1")
                };
                eventually("a rewrite", || {
                    is_done(str::from_utf8(theirs.say("info persistence").text()).unwrap())
                });
            }
            stir(&mut theirs, 20 + round, true, &program);
            drop(server);
            // Its log leaves out some consumers and trims, so what counts is what it reads back itself.
            let (server, mut theirs) = start_logged(&program, dir.path());
            expected = Contents::read(&mut theirs, true);
            drop(server);

            let store = open(dir.path()).unwrap();
            Contents::of(&store).assert_same(&expected);
            assert_eq!(store.log_status().unwrap().torn_tail, None);
            stir(&mut Local::new(&store), 30 + round, true, &program);
            expected = Contents::of(&store);
        }
    }
}

#[test]
#[ignore = "needs Redis and Valkey: run scripts/install-servers"]
fn snapshots_and_payloads_go_both_ways() {
    for (program, with_field_deadlines) in [(Program::Redis, true), (Program::Valkey, false)] {
        let (dir, store) = (tempfile::tempdir().unwrap(), Store::new());
        let (dump, mut ours) = (dir.path().join("dump.rdb"), Local::new(&store));
        fill(&mut ours, 1, KEYS, with_field_deadlines);
        store.save_rdb(&dump).unwrap();
        check("redis-check-rdb", &dump);
        let (server, mut theirs) = start(
            &program,
            dir.path(),
            &[
                "--maxmemory-policy",
                if with_field_deadlines { "allkeys-lfu" } else { "allkeys-lru" },
            ],
        );
        Contents::read(&mut theirs, true).assert_same(&Contents::of(&store));
        copy_by_payloads(&mut ours, &mut theirs);
        Contents::read(&mut theirs, true).assert_same(&Contents::of(&store));

        fill(&mut theirs, 2, KEYS, true);
        theirs.say("save");
        let (expected, fresh) = (Contents::read(&mut theirs, true), Store::new());
        fresh.load_rdb(&dump).unwrap();
        Contents::of(&fresh).assert_same(&expected);
        copy_by_payloads(&mut theirs, &mut Local::new(&fresh));
        Contents::of(&fresh).assert_same(&expected);
        drop(server);
        (0..2).for_each(|_| Contents::of(&open(dir.path()).unwrap()).assert_same(&expected));
    }
}

fn copy_by_payloads(from: &mut impl Calls, to: &mut impl Calls) {
    for key in from.say("keys *").items().iter().map(|key| key.text()) {
        let shardis_servers::Reply::Integer(deadline) = from.ask(&[b"pexpiretime", key]) else {
            panic!()
        };
        let (payload, deadline) = (from.ask(&[b"dump", key]), deadline.max(0).to_string());
        to.ask(&[b"restore", key, deadline.as_bytes(), payload.text(), b"replace", b"absttl"]);
    }
}

#[test]
#[ignore = "needs Redis 6: run scripts/install-servers"]
fn the_ziplists_and_the_single_log_of_redis_6_are_read() {
    for preamble in ["yes", "no"] {
        let dir = tempfile::tempdir().unwrap();
        let args = ["--appendonly", "yes", "--aof-use-rdb-preamble", preamble];
        let (server, mut theirs) = start(&Program::OldRedis, dir.path(), &args);
        fill(&mut theirs, 1, KEYS, false);
        theirs.say("bgrewriteaof");
        eventually("a rewrite", || {
            str::from_utf8(theirs.say("info persistence").text())
                .unwrap()
                .contains("aof_rewrite_in_progress:0")
        });
        fill(&mut theirs, 2, KEYS, false);
        theirs.say("save");
        let (expected, saved) = (Contents::read(&mut theirs, false), Store::new());
        drop(server);
        saved.load_rdb(dir.path().join("dump.rdb")).unwrap();
        Contents::read(&mut Local::new(&saved), false).assert_same(&expected);
        std::fs::remove_file(dir.path().join("dump.rdb")).unwrap();
        Contents::of(&open(dir.path()).unwrap()).assert_same(&Contents::of(&saved));
    }
}

#[test]
#[ignore = "needs Redis: run scripts/install-servers"]
fn what_only_redis_has_is_refused_by_name() {
    let function = "#!lua name=l\nredis.register_function('f',function()return(1)end)";
    for (request, in_snapshot, in_log) in [
        (&["arset", "cells", "0", "a"][..], "an array (key \"cells\")", "the command \"ARSET\""),
        (&["function", "load", function], "a library of functions", "the command \"FUNCTION\""),
    ] {
        let (dir, store) = (tempfile::tempdir().unwrap(), Store::new());
        let (server, mut theirs) = start_logged(&Program::Redis, dir.path());
        fill(&mut theirs, 1, 20, true);
        assert!(!theirs.call(request).unwrap().is_error());
        theirs.say("save");
        drop(server);
        let error = store.load_rdb(dir.path().join("dump.rdb")).unwrap_err().to_string();
        assert!(error.contains(in_snapshot) && store.stats().unwrap().keys == 0, "{error}");
        let error = open(dir.path()).unwrap_err().to_string();
        assert!(error.contains(in_log) && error.contains("incr.aof, at offset"), "{error}");
    }
}
