//! A store that is opened again has what it had.

use std::path::Path;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::error::FileProblem;
use shardis::{BloomOptions, Builder, Error, Eviction, Fsync, ManualClock, Store, prelude::*};
use shardis_commands::Internals;
use shardis_tests::contents::{Calls, Contents};
use shardis_tests::fill::fill;
use shardis_tests::generate::Generator;
use shardis_tests::local::Local;
use shardis_tests::sim_fs::SimFs;
use shardis_tests::{Quiet, eventually, setting};

struct Rig {
    fs: SimFs,
    clock: ManualClock,
    store: Store,
    client: Local,
}

fn builder(fs: &SimFs, clock: &ManualClock) -> Builder {
    Store::builder()
        .file_system(fs.clone())
        .clock(clock.clone())
        .persist("/data", Fsync::EverySecond)
}

impl Rig {
    fn new() -> Self {
        Self::with(|builder| builder)
    }

    fn with(change: impl FnOnce(Builder) -> Builder) -> Self {
        let (fs, clock) = (SimFs::new(0), ManualClock::at_ms(1_800_000_000_000));
        let store = change(builder(&fs, &clock).clock(Quiet(clock.clone()))).open().unwrap();
        Self { fs, clock, client: Local::new(&store), store }
    }

    fn say(&mut self, requests: &str) {
        requests.split("; ").for_each(|request| _ = self.client.say(request));
    }

    fn wait(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// The store that a crash now would leave, once it is checked to hold the same.
    #[track_caller]
    fn reopen(&self) -> Store {
        let reopened = builder(&self.fs.after_kill(), &self.clock).open().unwrap();
        Contents::of(&self.store).assert_same(&Contents::of(&reopened));
        reopened
    }
}

/// For a long run, set `COMMANDS`.
#[test]
fn any_commands_replay_to_the_same_data() {
    let (mut rng, mut keys_seen) = (SmallRng::seed_from_u64(1), 0);
    let mut generator = Generator::new(|below| rng.random_range(0..below));
    for round in 0..setting("COMMANDS", 60_000) / 1000 {
        let mut rig = Rig::with(|builder| builder.shards(1 + round % 7));
        for step in 1..=1000 {
            let request =
                if step % 20 == 0 { generator.bloom_request() } else { generator.request() };
            // The clock passes deadlines, and this client does not wait to be served.
            rig.wait(if step % 97 == 0 { 30_000_000 } else { 0 });
            rig.client.call_raw(&request);
            if rig.client.is_stuck() {
                rig.client = Local::new(&rig.store);
            }
            match step {
                400 => rig.store.rewrite_log().unwrap(),
                _ if step % 50 == 0 => keys_seen += rig.reopen().stats().unwrap().keys,
                _ => {}
            }
        }
    }
    assert!(keys_seen > 5000);
}

#[test]
fn every_type_survives_the_log_a_rewrite_a_load_and_a_restore() {
    let mut rig = Rig::new();
    fill(&mut rig.client, 1, 150, true);
    rig.reopen();
    rig.store.rewrite_log().unwrap();
    rig.reopen().save_rdb("/data/dump.rdb").unwrap();
    rig.store.save_rdb("/all.rdb").unwrap();
    let all = Contents::of(&rig.store);
    for before in ["flushall", "flushdb"] {
        rig.say(before);
        rig.store.load_rdb("/all.rdb").unwrap();
        all.assert_same(&Contents::of(&rig.reopen()));
    }
    for key in rig.store.keys("*").unwrap() {
        rig.store.restore(&key, &rig.store.dump(&key).unwrap().unwrap(), None, true).unwrap();
    }
    rig.reopen();
}

#[test]
fn deadlines_are_logged_as_instants() {
    let mut rig = Rig::new();
    rig.say(
        "set a 1 ex 100; set b 1 px 100000; setex c 100 1; psetex d 100000 1; msetex 1 e 1 ex 100",
    );
    rig.say("mset f 1 g 1 h 1; expire f 100; pexpire g 100000; getex h ex 100; increx i ex 100");
    rig.say("hset m 1 1 2 2 3 3; hexpire m 100 fields 1 1; hpexpire m 100000 fields 1 2");
    rig.say("hgetex m ex 100 fields 1 3; hsetex m ex 100 fields 1 4 4");
    rig.client.ask(&[b"restore", b"r", b"100000", &rig.store.dump("a").unwrap().unwrap()]);
    rig.wait(60);
    let reopened = rig.reopen();
    assert_eq!(reopened.dbsize(), Ok(11));
    rig.wait(40);
    assert_eq!(reopened.dbsize(), Ok(0));
}

#[test]
fn nothing_expires_during_replay() {
    for rewrites in [false, true] {
        let mut rig = Rig::new();
        rig.say("set n 5 ex 1; hsetex h ex 1 fields 1 f 5");
        if rewrites {
            rig.store.rewrite_log().unwrap();
        }
        rig.say("append n 1; incr n; persist n; hincrby h f 1; hpersist h fields 1 f");
        rig.wait(10);
        let reopened = rig.reopen();
        assert_eq!((reopened.get_as("n"), reopened.hget_as("h", "f")), (Ok(Some(52)), Ok(Some(6))));
    }
}

#[test]
fn what_has_expired_does_not_come_back_under_a_later_write() {
    let mut rig = Rig::new();
    rig.say("rpush l old; expire l 1; set s old ex 1; hset h kept 1; hsetex h ex 1 fields 1 f 5");
    rig.wait(2);
    rig.say("rpush l new; append s new; hincrby h f 1");
    let reopened = rig.reopen();
    assert_eq!(reopened.lrange("l", ..).unwrap(), ["new"]);
    assert_eq!(reopened.get("s").unwrap().unwrap(), "new");
    assert_eq!(reopened.hget_as("h", "f"), Ok(Some(1)));
}

#[test]
fn random_pops_floats_and_emptied_collections_replay_as_they_happened() {
    let mut rig = Rig::new();
    rig.store.sadd_many("big", &(0..3000).collect::<Vec<_>>()).unwrap();
    rig.say("spop big 1500; spop big");
    rig.say(
        "set f 0.1 ex 100; incrbyfloat f 0.2; hsetex h ex 100 fields 1 f 0.1; hincrbyfloat h f 0.2",
    );
    rig.say("rpush l 1; lpop l; sadd t 1; spop t; zadd z 1 a; zpopmin z; hset e 1 1; hdel e 1");
    rig.wait(10);
    let reopened = rig.reopen();
    assert_eq!((reopened.dbsize(), reopened.scard("big")), (Ok(3), Ok(1499)));
}

#[test]
fn a_bloom_filter_is_logged_by_what_changed_and_keeps_its_rate() {
    let rig = Rig::new();
    rig.store.bf_reserve("filter", BloomOptions::new(5000, 0.01)).unwrap();
    for start in (0..40_000).step_by(1000) {
        rig.store.bf_madd("filter", &(start..start + 990).collect::<Vec<_>>()).unwrap();
        (start + 990..start + 1000).for_each(|item| _ = rig.store.bf_add("filter", item).unwrap());
    }
    let before = rig.store.log_status().unwrap().log_bytes;
    assert!(rig.store.bf_add("filter", "one more").unwrap());
    assert!(rig.store.log_status().unwrap().log_bytes - before < 1500);
    let reopened = rig.reopen();
    let hits = |items: std::ops::Range<i32>| {
        items.filter(|&it| reopened.bf_exists("filter", it).unwrap()).count()
    };
    assert!(reopened.bf_info("filter").unwrap().unwrap().layers > 3);
    assert_eq!(hits(0..40_000), 40_000);
    assert!(hits(-50_000..0) <= 500);
}

#[test]
fn racing_writers_are_logged_in_the_order_applied() {
    for round in 0..10 {
        let rig = Rig::with(|builder| builder.shards(4));
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let mut client = Local::new(&rig.store);
                scope.spawn(move || {
                    let mut rng = SmallRng::seed_from_u64(round * 4 + seed);
                    for step in 0..1500 {
                        let (a, b) = (rng.random_range(0..6), rng.random_range(0..6));
                        let request = match rng.random_range(0..200) {
                            0 => "flushall".into(),
                            1..4 => "swapdb 0 1".into(),
                            4..60 => format!("mset s{a} {seed}:{step} s{b} {step}"),
                            60..90 => format!("copy s{a} c{b} replace"),
                            90..120 => format!("renamenx l{a} l{b}"),
                            120..160 => format!("lmove l{a} l{b} left right"),
                            _ => format!("rpush l{a} {seed}:{step}"),
                        };
                        client.call(&request.split(' ').collect::<Vec<_>>());
                    }
                });
            }
            (0..round).for_each(|_| rig.store.rewrite_log().unwrap());
        });
        rig.reopen();
    }
}

#[test]
fn evictions_are_logged_and_a_lower_limit_applies_after_replay() {
    let rig = Rig::with(|builder| builder.max_memory(512 << 10, Eviction::AllKeys));
    (0..30_000)
        .for_each(|at| _ = rig.store.append(format!("key:{}", at * 7 % 9001), [b'x'; 60]).unwrap());
    rig.store.sync().unwrap();
    assert!(rig.store.stats().unwrap().evictions > 1000);
    rig.reopen();

    let fs = rig.fs.after_kill();
    let limited = |bytes, eviction| builder(&fs, &rig.clock).max_memory(bytes, eviction).open();
    let overfull = limited(128 << 10, Eviction::Never).unwrap();
    assert_eq!(overfull.dbsize(), rig.store.dbsize());
    assert_eq!(overfull.set("new", 1), Err(Error::OutOfMemory { limit_bytes: 128 << 10 }));
    drop(overfull);
    let smaller = limited(128 << 10, Eviction::AllKeys).unwrap();
    assert!(smaller.stats().unwrap().bytes <= 128 << 10 && smaller.dbsize().unwrap() > 100);
}

#[test]
fn a_store_that_was_full_opens_under_the_same_limit() {
    for len in [10, 300, 5000] {
        let limit = |builder: Builder| builder.max_memory(1 << 20, Eviction::Never);
        let rig = Rig::with(limit);
        let add = |at: usize| rig.store.hset(format!("key:{}", at % 50), at, vec![b'x'; len]);
        assert!((0..).take_while(|&at| add(at).is_ok()).count() > 50);
        rig.store.rewrite_log().unwrap();
        let reopened = limit(builder(&rig.fs.after_kill(), &rig.clock)).open().unwrap();
        Contents::of(&reopened).assert_same(&Contents::of(&rig.store));
    }
}

#[test]
fn a_growing_log_is_rewritten_in_the_background() {
    let rig = Rig::with(|builder| builder.rewrite_log_after(10_000));
    (0..1000).for_each(|_| _ = rig.store.incr("count").unwrap());
    eventually("a rewrite", || rig.fs.files().values().map(Vec::len).sum::<usize>() < 11_000);
    assert_eq!(rig.reopen().get_as("count"), Ok(Some(1000)));
}

#[test]
fn a_second_store_on_a_folder_is_refused_until_the_first_has_gone() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Store::builder().persist(dir.path().join("a/b"), Fsync::Always).open();
    let first = open().unwrap();
    first.set("key", "value").unwrap();
    assert!(matches!(open(), Err(Error::File(error)) if error.problem == FileProblem::InUse));
    drop(first);
    assert_eq!(open().unwrap().get("key").unwrap().unwrap(), "value");
    assert_eq!(Store::new().sync(), Err(Error::NotPersistent));
}

#[test]
fn a_folder_that_has_lost_a_file_is_refused() {
    let mut rig = Rig::new();
    rig.say("set key value");
    let files = rig.fs.files();
    assert_eq!(files.len(), 3);
    for lost in files.keys() {
        let fs = SimFs::new(0);
        files
            .iter()
            .filter(|(path, _)| *path != lost)
            .for_each(|(path, bytes)| fs.put(path, bytes));
        assert!(
            matches!(builder(&fs, &rig.clock).open(), Err(Error::File(error)) if error.path == *lost)
        );
    }
}

#[test]
fn the_single_file_of_an_old_redis_opens_and_its_relative_times_count_from_now() {
    let (fs, clock) = (SimFs::new(0), ManualClock::at_ms(1_800_000_000_000));
    let log = "*4\r\n$5\r\nSETEX\r\n$1\r\na\r\n$2\r\n60\r\n$1\r\n1\r\n*1\r\n$5\r\nmulti\r\n*2\r\n$3\r\ndel\r\n$1\r\na\r\n";
    fs.put("/data/appendonly.aof", log.as_bytes());
    let store = builder(&fs, &clock).open().unwrap();
    assert_eq!(store.ttl("a"), Ok(shardis::Ttl::In(Duration::from_secs(60))));
    assert_eq!(store.log_status().unwrap().torn_tail.unwrap().offset, 37);
}

#[test]
fn a_reader_of_a_live_folder_misses_no_write_before_a_rotation() {
    let (fs, dir, store) = (SimFs::new(0), Path::new("/data/appendonlydir"), Store::new());
    let set = |key: &str| format!("*3\r\n$3\r\nSET\r\n$1\r\n{key}\r\n$1\r\n1\r\n").into_bytes();
    let manifest = "file 1.aof seq 1 type i\nfile 2.aof seq 2 type i\n";
    fs.put(dir.join("appendonly.aof.manifest"), manifest.as_bytes());
    fs.put(dir.join("1.aof"), &set("a"));
    fs.put(dir.join("2.aof"), b"");
    let replayer = |staging| -> Box<shardis_aof::Apply<'static>> {
        let (fs, mut apply) = (fs.clone(), shardis_wire::replayer(staging, 0));
        Box::new(move |command| {
            fs.put(dir.join("1.aof"), &[set("a"), set("b")].concat());
            fs.put(dir.join("2.aof"), &set("c"));
            apply(command)
        })
    };
    shardis_aof::load_folder(store.keyspace(), (&fs, Path::new("/data")), &replayer, None).unwrap();
    assert_eq!(store.exists_many(&["a", "b", "c"]), Ok(3));
}

/// Written by format version 1, and never to be changed: every later version must open it.
#[test]
fn the_folder_of_the_first_format_opens() {
    let (fs, fixture) =
        (SimFs::new(0), Path::new(env!("CARGO_MANIFEST_DIR")).join("data/format-1/appendonlydir"));
    for entry in std::fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs.put(
            Path::new("/data/appendonlydir").join(entry.file_name()),
            &std::fs::read(entry.path()).unwrap(),
        );
    }
    let mut expected = Rig::new();
    include_str!("../../data/format-1/commands.txt")
        .lines()
        .filter(|it| *it != "bgrewriteaof")
        .for_each(|it| expected.say(it));
    let store = builder(&fs, &expected.clock).open().unwrap();
    Contents::of(&store).assert_same(&Contents::of(&expected.store));
    assert_eq!(store.log_status().unwrap().torn_tail, None);
    assert_eq!(
        store.bf_mexists("filter", &["early", "late", "never"]).unwrap(),
        [true, true, false]
    );
}
