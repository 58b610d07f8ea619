//! A process that is killed, and a disk that fails, loses power or damages a file.

use std::io::ErrorKind;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::error::FileProblem;
use shardis::{Error, Fsync, Result, Store, cmd, prelude::*};
use shardis_tests::local::Local;
use shardis_tests::sim_fs::SimFs;
use shardis_tests::{eventually, setting};

const MODES: [Fsync; 2] = [Fsync::Always, Fsync::EverySecond];
const LOG: &str = "/a/data/appendonlydir/appendonly.aof.1.incr.aof";

fn open(fs: &SimFs, fsync: Fsync) -> Result<Store> {
    Store::builder().shards(4).file_system(fs.clone()).persist("/a/data", fsync).open()
}

fn record(store: &Store, id: u32) -> Result<()> {
    store.transaction(&["ids", "count"], |tx| {
        tx.queue(cmd::rpush("ids", id));
        tx.queue(cmd::incr("count"));
        Ok(())
    })
}

/// The ids recorded, once it is checked that each is whole and there only once.
fn recorded(store: &Store) -> Vec<u32> {
    let ids = store.lrange("ids", ..).unwrap();
    let ids: Vec<u32> = ids.iter().map(|id| id.to_string().parse().unwrap()).collect();
    assert_eq!(store.get_as("count").unwrap().unwrap_or(0), ids.len());
    assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
    ids
}

/// Opens what a crash left, and then what a second crash leaves just after another write.
fn assert_survive(fs: &SimFs, promised: &[u32]) {
    let store = open(fs, Fsync::Always).unwrap();
    let mut ids = recorded(&store);
    assert!(promised.iter().all(|id| ids.contains(id)), "{ids:?} lacks some of {promised:?}");
    record(&store, 1000).unwrap();
    ids.push(1000);
    assert_eq!(recorded(&open(&fs.after_power_loss(), Fsync::Always).unwrap()), ids);
}

#[derive(Default)]
struct Promises {
    acknowledged: Vec<u32>,
    /// Those that must survive a loss of power.
    synced: Vec<u32>,
}

/// Makes a folder, writes, rewrites, saves and reopens it, going on after any error.
fn live_a_life(fs: &SimFs, fsync: Fsync, promises: &Mutex<Promises>, mut after_step: impl FnMut()) {
    for ids in [0..9, 9..14] {
        let Ok(store) = open(fs, fsync) else { continue };
        for id in ids {
            if record(&store, id).is_ok() {
                let mut promises = promises.lock().unwrap();
                promises.acknowledged.push(id);
                promises.synced.extend((fsync == Fsync::Always).then_some(id));
            }
            match id % 5 {
                1 => _ = store.rewrite_log(),
                2 => _ = store.save_rdb("/a/data/dump.rdb"),
                3 if store.sync().is_ok() => {
                    let mut promises = promises.lock().unwrap();
                    promises.synced = promises.acknowledged.clone();
                }
                _ => {}
            }
            after_step();
        }
    }
}

#[test]
fn a_loss_of_power_at_any_step_keeps_what_was_promised() {
    for (seed, fsync) in (0..setting("SEEDS", 6) as u64).zip(MODES.into_iter().cycle()) {
        let (fs, promises) = (SimFs::new(seed), Arc::new(Mutex::new(Promises::default())));
        let (crashes, left) = std::sync::mpsc::channel();
        let seen = promises.clone();
        fs.observe(move |crash| {
            crashes.send((crash(), seen.lock().unwrap().synced.clone())).unwrap()
        });
        live_a_life(&fs, fsync, &promises, || {});
        assert!(fs.steps() > 100);
        assert_survive(&fs.after_power_loss(), &(0..14).collect::<Vec<_>>());
        left.try_iter().for_each(|(fs, promised)| assert_survive(&fs, &promised));
    }
}

#[test]
fn an_error_at_any_step_keeps_what_was_promised() {
    for seed in 0..setting("SEEDS", 6) {
        let (fsync, failures) = (MODES[seed % 2], [1, 6, 2][seed % 3]);
        let healthy = SimFs::new(0);
        live_a_life(&healthy, fsync, &Mutex::default(), || {});
        for step in 0..healthy.steps() {
            let (fs, promises) =
                (SimFs::new((seed * 1000 + step) as u64), Mutex::<Promises>::default());
            fs.fail(step..step + failures);
            let mut checks = 0;
            let mut check = || {
                if fs.steps() > step && checks < 3 {
                    checks += 1;
                    assert_survive(&fs.after_power_loss(), &promises.lock().unwrap().synced);
                    let store = open(&fs.after_kill(), fsync).unwrap();
                    let ids = recorded(&store);
                    assert!(
                        promises.lock().unwrap().acknowledged.iter().all(|id| ids.contains(id))
                    );
                }
            };
            live_a_life(&fs, fsync, &promises, &mut check);
            assert_survive(&fs.after_power_loss(), &promises.lock().unwrap().synced);
        }
    }
}

#[test]
fn on_a_full_disk_writes_fail_with_the_cause_and_reads_go_on() {
    // Under `Always`, the second step is the sync, whose failure takes a rewrite to mend.
    for (fsync, steps_that_work) in
        [(Fsync::EverySecond, 0), (Fsync::Always, 0), (Fsync::Always, 1)]
    {
        let fs = SimFs::new(1);
        let store = open(&fs, fsync).unwrap();
        record(&store, 1).unwrap();
        store.sync().unwrap();
        fs.fail(fs.steps() + steps_that_work..usize::MAX);
        let Err(Error::NotLogged(cause)) = record(&store, 2) else { panic!("it was acknowledged") };
        assert!(matches!(cause.problem, FileProblem::Io { kind: ErrorKind::StorageFull, .. }));
        assert_eq!(cause.path.to_str(), Some(LOG));
        for refused in [record(&store, 3), store.set("key", 1), store.flushall()] {
            assert!(matches!(refused, Err(Error::LogFailed(_))), "{refused:?}");
        }
        let mut client = Local::new(&store);
        assert!(client.call(&["incr", "count"]).text().starts_with(b"MISCONF"));
        assert_eq!(client.call(&["watch", "count"]).text(), b"OK");
        assert_eq!(store.transaction(&["ids"], |tx| tx.read(cmd::llen("ids"))), Ok(2));
        assert!(store.rewrite_log().is_err() && store.log_status().unwrap().failure.is_some());

        fs.fail(0..0);
        eventually("the log recovers", || store.log_status().unwrap().failure.is_none());
        record(&store, 4).unwrap();
        assert_eq!(recorded(&open(&fs.after_kill(), fsync).unwrap()), [1, 2, 4]);
        store.rewrite_log().unwrap();
        assert_eq!(recorded(&open(&fs.after_power_loss(), fsync).unwrap()), [1, 2, 4]);
    }
}

#[test]
fn writes_that_share_a_failed_commit_are_not_acknowledged() {
    let fs = SimFs::new(1);
    let store = open(&fs, Fsync::EverySecond).unwrap();
    fs.fail(0..usize::MAX);
    let replies = Local::new(&store).feed(b"SET a 1\r\nPING\r\nINCR b\r\n");
    let replies: Vec<_> = str::from_utf8(&replies).unwrap().lines().map(|it| &it[..5]).collect();
    assert_eq!(replies, ["-MISC", "+PONG", "-MISC"]);

    let fs = SimFs::new(1);
    let store = open(&fs, Fsync::EverySecond).unwrap();
    fs.fail(0..usize::MAX);
    let mut batch = store.batch();
    batch.push(cmd::set("a", 1));
    assert!(matches!(batch.run(), Err(Error::NotLogged(_))));
}

/// A folder that was closed cleanly, with two ids in its base and three in its log.
fn small_folder() -> SimFs {
    let fs = SimFs::new(0);
    let plain = Store::builder().file_system(fs.clone()).open().unwrap();
    (0..2).for_each(|id| record(&plain, id).unwrap());
    fs.put("/a/data/dump.rdb", b"");
    plain.save_rdb("/a/data/dump.rdb").unwrap();
    let store = open(&fs, Fsync::Always).unwrap();
    (2..5).for_each(|id| record(&store, id).unwrap());
    fs
}

#[test]
fn a_log_cut_at_any_byte_gives_whole_transactions_and_a_report() {
    let whole = small_folder();
    let (log, mut lens) = (whole.files()[std::path::Path::new(LOG)].clone(), Vec::new());
    for len in 0..=log.len() {
        let fs = whole.after_kill();
        fs.put(LOG, &log[..len]);
        let store = open(&fs.after_kill(), Fsync::Always).unwrap();
        let is_between_batches = log[len..].first().is_none_or(|&byte| byte == b'#');
        match store.log_status().unwrap().torn_tail {
            Some(torn) => assert_eq!(
                (torn.offset + torn.bytes, log[torn.offset as usize]),
                (len as u64, b'#')
            ),
            None => assert!(is_between_batches),
        }
        lens.push(recorded(&store).len());
        assert_survive(&fs, &recorded(&store));
    }
    lens.dedup();
    assert_eq!(lens, [2, 3, 4, 5]);
}

#[test]
fn a_flipped_bit_anywhere_is_refused_by_file_and_offset_or_harmless() {
    let (whole, mut refusals) = (small_folder(), 0);
    for (path, bytes) in whole.files().into_iter().filter(|(path, _)| !path.ends_with("dump.rdb")) {
        let last_line = bytes.iter().rposition(|&byte| byte == b'#').unwrap_or(bytes.len());
        for (at, bit) in (0..bytes.len()).flat_map(|at| [(at, 1), (at, 1 << (1 + at % 7))]) {
            let (fs, mut damaged) = (whole.after_kill(), bytes.clone());
            damaged[at] ^= bit;
            fs.put(&path, &damaged);
            let before = fs.files();
            match open(&fs, Fsync::Always) {
                Ok(store) => {
                    assert_eq!(recorded(&store), [0, 1, 2, 3, 4]);
                    assert!(at >= last_line || path.extension().unwrap() == "manifest");
                }
                Err(Error::File(error)) => {
                    let is_log = path.to_str() == Some(LOG);
                    assert!(!is_log || error.offset.unwrap() <= at as u64);
                    assert_eq!((&error.path, fs.files()), (&path, before), "{error}");
                    refusals += usize::from(error.offset.is_some());
                }
                Err(other) => panic!("{other}"),
            }
        }
    }
    assert!(refusals > 1000);
}

/// For a long run, set `KILLS`.
#[test]
fn a_killed_process_loses_no_acknowledged_write_and_halves_no_transaction() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(1));
    let (mut counts, mut kills_in_rewrites) = ([0; 2], 0);
    for kill in 0..setting("KILLS", 40) {
        let acks = tempfile::NamedTempFile::new().unwrap();
        let mut child = Command::new(env!("CARGO_BIN_EXE_crash_writer"));
        child.arg(dir.path()).arg(["always", "everysec"][kill % 2]);
        let mut child = child.stdout(Stdio::from(acks.reopen().unwrap())).spawn().unwrap();
        // The others die while they open the folder.
        if kill % 8 < 6 {
            eventually("a write", || acks.as_file().metadata().unwrap().len() > 0);
        }
        std::thread::sleep(Duration::from_micros(rng.random_range(0..15_000)));
        assert_eq!(child.try_wait().unwrap(), None);
        child.kill().unwrap();
        child.wait().unwrap();
        for line in std::fs::read_to_string(acks.path()).unwrap().split_inclusive('\n') {
            if let Some((writer, count)) = line.strip_suffix('\n').and_then(|it| it.split_once(' '))
            {
                counts[writer.parse::<usize>().unwrap()] = count.parse().unwrap();
            }
        }
        let files = std::fs::read_dir(dir.path().join("appendonlydir")).map_or(0, Iterator::count);
        kills_in_rewrites += usize::from(files > 3);

        let store = Store::builder().persist(dir.path(), Fsync::EverySecond).open().unwrap();
        for (writer, acknowledged) in counts.iter_mut().enumerate() {
            let count: u64 = store.get_as(format!("count:{writer}")).unwrap().unwrap_or(0);
            assert!((*acknowledged..=*acknowledged + 1).contains(&count), "{count} {acknowledged}");
            assert_eq!(
                store.hget_as(format!("echo:{writer}"), "count").unwrap().unwrap_or(0),
                count
            );
            *acknowledged = count;
        }
        let total = store.zscore("total", "count").unwrap().unwrap_or(0.0);
        assert_eq!(total as u64, counts[0] + counts[1]);
    }
    println!("{} writes, {kills_in_rewrites} kills during a rewrite", counts[0] + counts[1]);
    assert!(kills_in_rewrites > 0 && counts.iter().all(|&count| count > 0));
}
