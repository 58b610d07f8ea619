//! What befalls a data folder: limits, deletion, short runs, and files that others left.

use std::path::Path;
use std::time::Duration;

use shardis::error::FileProblem;
use shardis::list::End;
use shardis::zset::Extreme;
use shardis::{Builder, Error, Eviction, Expiry, Fsync, SetOptions, Store, prelude::*};
use shardis_aof::{Disk, FileSystem};
use shardis_servers::{Program, Server};
use shardis_tests::contents::{Calls, Contents};
use shardis_tests::local::Local;
use shardis_tests::sim_fs::SimFs;

fn on(fs: &SimFs) -> Builder {
    Store::builder().file_system(fs.clone()).persist("/data", Fsync::EverySecond)
}

fn in_dir(dir: impl AsRef<Path>) -> shardis::Result<Store> {
    Store::builder().persist(dir, Fsync::EverySecond).open()
}

fn folder_bytes(fs: &SimFs) -> usize {
    fs.files().values().map(Vec::len).sum()
}

#[test]
fn what_a_command_removes_is_handed_over_when_the_log_fails() {
    let on_a_full_disk = || {
        let fs = SimFs::new(0);
        let store = on(&fs).open().unwrap();
        let mut client = Local::new(&store);
        for request in ["set s job", "rpush l job", "sadd t job", "zadd z 1 job", "hset h f job"] {
            client.say(request);
        }
        fs.fail(0..usize::MAX);
        store
    };
    macro_rules! each {
        ($store:ident: $($call:expr;)*) => {$(
            let $store = on_a_full_disk();
            let outcome = format!("{:?}", $call);
            assert!(outcome.starts_with("Ok") && outcome.contains("job"), "{}: {outcome}", stringify!($call));
            assert!(matches!($store.lpop("l"), Err(Error::LogFailed(_))));
        )*};
    }
    each! { s:
        s.lpop("l"); s.rpop_many("l", 2); s.lmpop(&["none", "l"], End::Left, 1); s.blpop(&["l"], None);
        pollster::block_on(s.brpop_async(&["l"], None)); s.lmove("l", "m", End::Left, End::Left);
        s.spop("t"); s.spop_many("t", 5); s.zpopmin("z"); s.zmpop(&["z"], Extreme::Max, 1); s.bzpopmax(&["z"], None);
        s.getdel("s"); s.getex("s", Expiry::AtMs(1)); s.getset("s", 1, SetOptions::new()); s.hgetdel("h", &["f"]);
        s.transaction(&["l"], |tx| Ok(tx.queue(shardis::cmd::lpop("l"))));
    }
    let replies = Local::new(&on_a_full_disk()).feed(b"SET a 1\r\nLPOP l\r\n");
    assert!(replies.starts_with(b"-MISCONF") && replies.ends_with(b"\r\n$3\r\njob\r\n"));
}

#[test]
fn short_runs_do_not_pile_up_a_log() {
    let fs = SimFs::new(0);
    for _ in 0..30 {
        let store = on(&fs).rewrite_log_after(100_000).open().unwrap();
        (0..60).for_each(|_| store.set("key", [7u8; 1000]).unwrap());
        drop(store);
        assert!(folder_bytes(&fs) < 200_000);
    }
}

#[test]
fn a_folder_that_is_opened_under_a_lower_limit_shrinks_to_it() {
    let fs = SimFs::new(0);
    let store = on(&fs).open().unwrap();
    (0..8000).for_each(|id| store.set(format!("key{id}"), [7u8; 1000]).unwrap());
    drop(store);
    drop(on(&fs).max_memory(1 << 20, Eviction::AllKeys).open().unwrap());
    assert!(folder_bytes(&fs) < 1 << 20);
}

#[test]
fn long_values_are_logged_among_short_ones() {
    let (fs, long) = (SimFs::new(0), |byte: u8| vec![byte; 300_000]);
    let store = on(&fs).open().unwrap();
    store.set_ex("timed", long(1), Duration::from_secs(1000)).unwrap();
    store.mset(&[("a", long(2)), ("b", vec![3]), ("c", long(4))]).unwrap();
    let mut batch = store.batch();
    batch.push(shardis::cmd::set("edited", long(5)));
    batch.push(shardis::cmd::setrange("edited", 7, "changed before the log was written"));
    batch.push(shardis::cmd::rpush("list", long(6)));
    batch.push(shardis::cmd::set("edited", long(7)));
    batch.run().unwrap();
    Contents::of(&store).assert_same(&Contents::of(&on(&fs.after_kill()).open().unwrap()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_log_at_the_file_size_limit_is_rewritten() {
    shardis_tests::in_own_process(|| {
        let limit = libc::rlimit { rlim_cur: 100_000, rlim_max: 100_000 };
        // SAFETY: both only change settings of a process that has no other test.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
        }
        let dir = tempfile::tempdir().unwrap();
        let store = in_dir(&dir).unwrap();
        assert!((0..200).any(|_| store.set("key", [7u8; 1000]).is_err()));
        store.rewrite_log().and(store.set("after", 1)).unwrap();
        drop(store);
        assert_eq!(in_dir(&dir).unwrap().dbsize(), Ok(2));
    });
}

#[test]
fn saving_and_opening_remove_the_temporary_files_of_dead_writers_only() {
    let actions: [fn(&tempfile::TempDir); _] = [
        |dir| Store::new().save_rdb(dir.path().join("backup.rdb")).unwrap(),
        |dir| drop(in_dir(dir).unwrap()),
    ];
    for act in actions {
        let dir = tempfile::tempdir().unwrap();
        let [dead, live] =
            ["temp-shardis-dead", "temp-shardis-a11fe"].map(|name| dir.path().join(name));
        std::fs::write(&dead, "half").and(std::fs::write(&live, "half")).unwrap();
        let writer = Disk.write(&live).unwrap();
        writer.claim();
        act(&dir);
        assert_eq!((dead.exists(), live.exists()), (false, true));
    }
}

#[test]
fn a_store_whose_folder_was_deleted_fails_and_leaves_its_successor_alone() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("data");
    let first = in_dir(&dir).unwrap();
    assert!(std::fs::File::open(dir.join("shardis.lock")).unwrap().try_lock().is_err());
    std::fs::remove_dir_all(&dir).unwrap();
    assert!(matches!(first.set("first", 1), Err(Error::NotLogged(_) | Error::LogFailed(_))));
    let second = in_dir(&dir).unwrap();
    second.set("second", 1).unwrap();
    assert!(first.sync().is_err() && first.rewrite_log().is_err());
    drop((first, second));
    assert_eq!(in_dir(&dir).unwrap().keys("*").unwrap(), ["second"]);
}

#[test]
fn a_store_whose_log_was_deleted_writes_it_anew() {
    let dir = tempfile::tempdir().unwrap();
    let store = in_dir(&dir).unwrap();
    store.set("key", 1).unwrap();
    std::fs::remove_dir_all(dir.path().join("appendonlydir")).unwrap();
    shardis_tests::eventually("it is mended", || store.sync().is_ok());
    drop(store);
    assert_eq!(in_dir(&dir).unwrap().dbsize(), Ok(1));
}

#[test]
#[cfg(target_os = "linux")]
fn a_folder_that_cannot_be_synced_is_accepted() {
    assert!(std::fs::File::open("/proc").unwrap().sync_all().is_err());
    Disk.sync_dir("/proc".as_ref()).unwrap();
}

/// An RDB file with no checksum.
fn rdb(entries: &[u8]) -> Vec<u8> {
    [b"REDIS0011", entries, b"\xFF", &[0; 8]].concat()
}

/// One that says when it was made, and has `key`.
fn snapshot(made_at: u8, value: u8) -> Vec<u8> {
    rdb(&[b"\xFA\x05ctime\xC0", &[made_at][..], b"\x00\x03key\x01", &[value]].concat())
}

/// A log as Redis leaves it, which starts at time 50 and ends with `key` at `L`.
fn put_log(fs: &SimFs, dir: &str, stem: &str) {
    fs.put(
        format!("/data/{dir}/{stem}.manifest"),
        b"file b.rdb seq 1 type b\nfile i.aof seq 1 type i\n",
    );
    fs.put(format!("/data/{dir}/b.rdb"), &snapshot(50, b'B'));
    fs.put(format!("/data/{dir}/i.aof"), b"*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$1\r\nL\r\n");
}

#[test]
fn a_redis_folder_opens_with_the_data_that_its_files_settle_or_is_refused() {
    let usual = Some(("appendonlydir", "appendonly.aof"));
    let cases = [
        (None, vec![("dump_6379.rdb", 60, b'D')], Ok("D")),
        (Some(("aof", "appendonly.aof")), vec![], Ok("L")),
        (Some(("appendonlydir", "other.aof")), vec![], Ok("L")),
        (usual, vec![("dump.rdb", 60, b'L')], Ok("L")),
        (usual, vec![("dump.rdb", 40, b'D')], Ok("L")),
        (
            usual,
            vec![("dump.rdb", 60, b'D')],
            Err("appendonlydir/appendonly.aof.manifest and dump.rdb"),
        ),
        (
            Some(("aof", "appendonly.aof")),
            vec![("dump.rdb", 50, b'D')],
            Err("aof/appendonly.aof.manifest and dump.rdb"),
        ),
        (
            None,
            vec![("dump.rdb", 40, b'D'), ("dump_6379.rdb", 60, b'E')],
            Err("dump.rdb and dump_6379.rdb"),
        ),
    ];
    for (log, dumps, expected) in cases {
        let fs = SimFs::new(0);
        log.inspect(|(dir, stem)| put_log(&fs, dir, stem));
        dumps
            .iter()
            .for_each(|&(name, at, value)| fs.put(format!("/data/{name}"), &snapshot(at, value)));
        let before = fs.files();
        match (on(&fs).open(), expected) {
            (Ok(store), Ok(value)) => {
                assert_eq!(store.get("key").unwrap().unwrap(), value);
                // From now on the log is ours, and wins.
                store.set("key", "ours").unwrap();
                drop(store);
                fs.put("/data/dump.rdb", &snapshot(99, b'D'));
                assert_eq!(on(&fs).open().unwrap().get("key").unwrap().unwrap(), "ours");
            }
            (Err(error), Err(names)) => {
                assert!(error.to_string().contains(names) && fs.files() == before, "{error}")
            }
            (outcome, _) => panic!("{log:?} and {dumps:?}: {outcome:?}"),
        }
    }
}

#[test]
fn zipmaps_an_end_mark_and_enterprises_notes_load() {
    let long = [b"\xFE\x2C\x01\x00\x00\x00", &[b'v'; 300][..]].concat();
    let zipmap = [b"\x02\x01a\x01\x021xx\x01b", &long[..], b"\xFF"].concat();
    let entry = [b"\x6B\x40\x43\x09\x01h\x41", &[zipmap.len() as u8][..], &zipmap].concat();
    let fs = SimFs::new(0);
    fs.put(
        "/piped.rdb",
        &[rdb(&entry), b"0123456789abcdef0123456789abcdef01234567".into()].concat(),
    );
    fs.put("/damaged.rdb", &[rdb(&entry), vec![b'z'; 40]].concat());
    let store = Store::builder().file_system(fs).open().unwrap();
    assert!(store.load_rdb("/damaged.rdb").is_err());
    store.load_rdb("/piped.rdb").unwrap();
    assert_eq!(
        (store.hget("h", "a").unwrap().unwrap(), store.hstrlen("h", "b")),
        ("1".into(), Ok(300))
    );
}

#[test]
fn many_packed_values_load_whole_and_a_damaged_one_is_named() {
    // A set of one integer, which is its key's number.
    let entry = |id: u32| {
        [
            b"\x0B\x06",
            format!("k{id:05}").as_bytes(),
            b"\x0C\x04\0\0\0\x01\0\0\0",
            &id.to_le_bytes(),
        ]
        .concat()
    };
    let (fs, mut bytes) = (SimFs::new(0), rdb(&(0..50_000).flat_map(entry).collect::<Vec<_>>()));
    fs.put("/whole.rdb", &bytes);
    fs.put("/twice.rdb", &rdb(&(0..50_000).chain([7]).flat_map(entry).collect::<Vec<_>>()));
    let value_start = 9 + 123 * entry(0).len() + 8;
    bytes[value_start + 1] = 3;
    fs.put("/damaged.rdb", &bytes);
    let store = Store::builder().file_system(fs).open().unwrap();
    let error = store.load_rdb("/damaged.rdb").unwrap_err().to_string();
    assert!(
        error.contains(&format!("offset {value_start}:")) && error.contains("k00123"),
        "{error}"
    );
    assert!(store.load_rdb("/twice.rdb").unwrap_err().to_string().contains("twice"));
    assert_eq!(store.dbsize(), Ok(0));
    store.load_rdb("/whole.rdb").unwrap();
    assert!((0..50_000).all(|id| store.sismember(format!("k{id:05}"), id) == Ok(true)));
}

#[test]
fn what_shardis_lacks_is_refused_unless_it_is_to_be_listed() {
    let module = b"\x81\x45\xE2\x52\x38\xDF\x91\x2C\x03\x02\x02\x05\x01x\x04\0\0\0\0\0\0\0\0\x00";
    let entries = [
        b"\xF7",
        &module[..],
        b"\xF5\x01f\x07\x01m",
        module,
        b"\x00\x01a\x011\xFE\x14\x00\x01b\x011\x63\x01u",
    ];
    let fs = SimFs::new(0);
    fs.put("/in.rdb", &rdb(&entries.concat()));
    let store = Store::builder().file_system(fs).open().unwrap();
    let Err(Error::File(error)) = store.load_rdb("/in.rdb") else { panic!("it was loaded") };
    assert!(matches!(error.problem, FileProblem::Unsupported(_)));
    let skipped: Vec<_> =
        store.load_supported("/in.rdb").unwrap().iter().map(ToString::to_string).collect();
    let expected = [
        "the data of the module ReJSON-RL",
        "a library of functions",
        r#"key "m" in database 0: a value of the module type ReJSON-RL"#,
        r#"key "b" in database 20: a database past the sixteenth"#,
        r#"key "u" in database 20: an unknown type, number 99, and all that follows it"#,
    ];
    assert_eq!(skipped, expected);
    assert_eq!(store.keys("*").unwrap(), ["a"]);
}

#[test]
#[ignore = "needs Redis and Valkey: run scripts/install-servers"]
fn arrays_and_functions_of_real_servers_are_passed_over() {
    for (program, lacked) in [(Program::Redis, 2), (Program::Valkey, 1)] {
        let dir = tempfile::tempdir().unwrap();
        let args = [
            "--dir",
            dir.path().to_str().unwrap(),
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
        ];
        let server = Server::start_with(&program, &args).unwrap();
        let mut client = server.connect().unwrap();
        let requests = "xadd s 1-1 a b; xadd s 2-1 a c; xadd s idmp p i * a d; xgroup create s g 0; \
            xreadgroup group g c count 2 streams s >; xnack s g fail ids 1 1-1; arset r 0 a 5 2.5 abcdefghijklmnop; \
            arinsert r x; mset a 1 b 2 c 3 d 4";
        // Valkey refuses what only Redis has.
        requests
            .split("; ")
            .for_each(|request| _ = client.call(Vec::from_iter(request.split(' '))));
        let library = "#!lua name=l\nredis.register_function('f', function() return 1 end)";
        assert!(!client.call(["function", "load", library]).unwrap().is_error());
        client.say("save");
        let (from_file, from_folder) = (Store::new(), Store::new());
        let skipped = from_file.load_supported(dir.path().join("dump.rdb")).unwrap();
        assert!(
            skipped.len() == lacked && skipped.iter().all(|it| !it.ends_reading),
            "{skipped:?}"
        );
        assert!(from_folder.load_supported(&dir).unwrap().len() >= lacked);
        client.say("del r");
        let held = Contents::read(&mut client, false);
        for store in [from_file, from_folder] {
            held.assert_same(&Contents::read(&mut shardis_tests::local::Local::new(&store), false));
        }
    }
}

#[test]
fn a_list_of_many_nodes_loads_in_order_and_a_damaged_node_is_an_error() {
    // A listpack of one element, which is the node's number.
    let node = |id: u16| {
        [b"\x02\x0E\x0E\0\0\0\x01\0\x85", format!("{id:05}").as_bytes(), b"\x06\xFF"].concat()
    };
    let list = |nodes: Vec<u8>| rdb(&[&b"\x12\x01k\x80\0\0\xC3\x50"[..], &nodes].concat());
    let (fs, nodes) = (SimFs::new(0), (0..50_000).flat_map(node).collect::<Vec<_>>());
    fs.put("/whole.rdb", &list(nodes.clone()));
    let store = Store::builder().file_system(fs.clone()).open().unwrap();
    for (id, offset) in [(1, 0), (1, 2), (49_999, 2)] {
        let mut damaged = nodes.clone();
        damaged[id * node(0).len() + offset] = 9;
        fs.put("/damaged.rdb", &list(damaged));
        assert!(store.load_rdb("/damaged.rdb").unwrap_err().to_string().contains("malformed"));
    }
    store.load_rdb("/whole.rdb").unwrap();
    let expected = (0..50_000).map(|id| format!("{id:05}"));
    assert!(store.lrange("k", ..).unwrap().iter().map(|it| it.as_str().unwrap()).eq(expected));
}
