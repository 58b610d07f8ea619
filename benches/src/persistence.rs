//! Saving, loading and logging, beside Redis and Valkey.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use harness::process::resident_bytes;
use harness::report::{self, figure};
use harness::{Cells, median, turns};
use shardis::{Fsync, Store, cmd, prelude::*};
use shardis_servers::{Client, Program, Server};

const KEYS: usize = 2_000_000;
const ROUNDS: usize = 5;
const PEERS: [Program; 2] = [Program::Redis, Program::Valkey];
const BATCH: usize = 32;

/// A name, and the command that adds element `id` of how many.
type Shape = (&'static str, usize, fn(usize) -> Vec<String>);

const SHAPES: [Shape; 9] = [
    ("strings", KEYS, |id| vec!["set".into(), key(id), noise(id)]),
    ("texts", 100_000, |id| {
        vec!["set".into(), key(id), (0..60).map(|at| noise(id % 50 + at % 20)).collect()]
    }),
    ("small-hashes", KEYS, |id| {
        vec!["hset".into(), key(id / 10), format!("field{}", id % 10), noise(id)]
    }),
    ("small-sets", KEYS, |id| vec!["sadd".into(), key(id / 40), noise(id)]),
    ("small-zsets", KEYS, |id| {
        vec!["zadd".into(), key(id / 25), (scramble(id) >> 40).to_string(), key(id)]
    }),
    ("hash", KEYS, |id| vec!["hset".into(), key(id % 2), key(id), noise(id)]),
    ("set", KEYS, |id| vec!["sadd".into(), key(id % 2), noise(id)]),
    ("zset", KEYS, |id| {
        vec!["zadd".into(), key(id % 2), (scramble(id) >> 40).to_string(), key(id)]
    }),
    ("list", KEYS, |id| vec!["rpush".into(), key(id % 2), noise(id)]),
];

fn scramble(id: usize) -> usize {
    let mixed = (id + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

fn key(id: usize) -> String {
    format!("key:{id:012}")
}

fn noise(id: usize) -> String {
    format!("{:016x}", scramble(id))
}

fn start(program: &Program, dir: &Path, args: &[&str]) -> Result<(Server, Client)> {
    let server =
        Server::start_with(program, &[&["--dir", &*dir.to_string_lossy()], args].concat())?;
    let client = server.connect()?;
    Ok((server, client))
}

fn fill(client: &mut Client, (_, count, command): Shape) -> Result<()> {
    for first in (0..count).step_by(1000) {
        (first..first + 1000).for_each(|id| client.queue(command(id)));
        (0..1000).try_for_each(|_| client.skim(|_| {}))?;
    }
    Ok(())
}

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

fn info(client: &mut Client, name: &str) -> Result<f64> {
    let text = String::from_utf8(client.call(["info"])?.text().into())?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(value.with_context(|| format!("INFO has no {name}"))?.parse()?)
}

/// The median of each contender's samples, taken in turns.
fn medians<const N: usize>(mut sample: impl FnMut(usize) -> Result<f64>) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    turns(ROUNDS, N).try_for_each(|turn| sample(turn).map(|value| samples[turn].push(value)))?;
    Ok(samples.map(median))
}

/// Prints a row in which less is better.
fn row(name: &str, [ours, redis, valkey]: [f64; 3]) {
    let lead = figure(redis.min(valkey) / ours) + "x";
    report::row(&[name, &figure(ours), &figure(redis), &figure(valkey), &lead]);
}

pub fn run(cells: &Cells) -> Result<()> {
    let names = SHAPES.iter().map(|shape| shape.0).chain(["busy", "log"]);
    let picked = cells.pick(names)?;
    report::head("Persistence", &["cell", "shardis", "redis", "valkey", "lead"]);
    SHAPES.into_iter().filter(|shape| picked.contains(&shape.0)).try_for_each(save_and_load)?;
    picked.contains(&"busy").then(save_under_writes).transpose()?;
    picked.contains(&"log").then(logged_writes).transpose()?;
    Ok(())
}

/// Each saves the same data. Each then loads its own file, and shardis also loads Redis's.
fn save_and_load(shape: Shape) -> Result<()> {
    let dirs = [tempfile::tempdir()?, tempfile::tempdir()?, tempfile::tempdir()?];
    let dump = |at: usize| dirs[at].path().join("dump.rdb");
    let mut peers =
        [start(&PEERS[0], dirs[1].path(), &[])?, start(&PEERS[1], dirs[2].path(), &[])?];
    for (_, client) in &mut peers {
        fill(client, shape)?;
        client.call(["save"])?;
    }
    let store = Store::new();
    store.load_rdb(dump(1))?;
    let times = medians(|turn| match turn {
        0 => seconds(|| Ok(store.save_rdb(dump(0))?)),
        _ => seconds(|| {
            ensure!(!peers[turn - 1].1.call(["save"])?.is_error());
            Ok(())
        }),
    })?;
    row(&format!("{}: save, s", shape.0), times);
    let keys = store.dbsize()?;
    drop((store, peers));

    let [own, redis, valkey, foreign] = medians(|turn| match turn {
        0 | 3 => {
            let store = Store::new();
            let time = seconds(|| Ok(store.load_rdb(dump(turn / 3))?));
            ensure!(store.dbsize()? == keys);
            time
        }
        _ => start(&PEERS[turn - 1], dirs[turn].path(), &[])?.0.load_seconds().context("no time"),
    })?;
    row(&format!("{}: load, s", shape.0), [own, redis, valkey]);
    row(&format!("{}: load Redis's file, s", shape.0), [foreign, redis, valkey]);
    Ok(())
}

/// What one save under random overwrites cost.
#[derive(Clone, Copy, Default)]
struct Strain {
    extra_percent: f64,
    slowest_ms: f64,
    rate: f64,
}

/// A peer's client sends pipelines of 32 as fast as it can. shardis is then given the faster peer's rate.
fn save_under_writes() -> Result<()> {
    let (dir, keys) =
        (tempfile::tempdir()?, (0..KEYS).map(|id| key(scramble(id) % KEYS)).collect::<Vec<_>>());
    let mut peers = [start(&PEERS[0], dir.path(), &[])?, start(&PEERS[1], dir.path(), &[])?];
    peers.iter_mut().try_for_each(|(_, client)| fill(client, SHAPES[0]))?;
    let store = Store::new();
    (0..KEYS).try_for_each(|id| store.set(key(id), noise(id)))?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let [redis, valkey] =
            peers.each_mut().map(|(server, client)| strain_peer(server, client, &keys));
        let (redis, valkey) = (redis?, valkey?);
        let ours = |rate| strain_store(&store, &dir.path().join("ours.rdb"), &keys, rate);
        rounds.push([ours(redis.rate.max(valkey.rate))?, redis, valkey, ours(f64::INFINITY)?]);
    }
    let of = |turns: [usize; 3], part: fn(Strain) -> f64| {
        turns.map(|turn| median(rounds.iter().map(|round| part(round[turn])).collect()))
    };
    row("busy save: extra memory, %", of([0, 1, 2], |it| it.extra_percent));
    row("busy save: slowest write, ms", of([0, 1, 2], |it| it.slowest_ms));
    row("busy save: ns a write", of([0, 1, 2], |it| 1e9 / it.rate));
    row("busy save, flat out: extra memory, %", of([3, 1, 2], |it| it.extra_percent));
    row("busy save, flat out: slowest write, ms", of([3, 1, 2], |it| it.slowest_ms));
    row("busy save, flat out: ns a write", of([3, 1, 2], |it| 1e9 / it.rate));
    Ok(())
}

fn strain_peer(server: &Server, client: &mut Client, keys: &[String]) -> Result<Strain> {
    let (before, start, mut slowest, mut written) =
        (resident_bytes(server.pid())?, Instant::now(), 0.0, 0);
    client.queue(["bgsave"]);
    for (at, batch) in keys.chunks(BATCH).cycle().enumerate() {
        batch.iter().for_each(|key| client.queue(["set", key, key]));
        let replies = BATCH + usize::from(at == 0);
        slowest = seconds(|| Ok((0..replies).try_for_each(|_| client.skim(|_| {}))?))?.max(slowest);
        written += BATCH;
        if at % 512 == 511 && info(client, "rdb_bgsave_in_progress")? == 0.0 {
            break;
        }
    }
    let rate = written as f64 / start.elapsed().as_secs_f64();
    let extra_percent = info(client, "rdb_last_cow_size")? / before as f64 * 100.0;
    Ok(Strain { extra_percent, slowest_ms: slowest * 1e3, rate })
}

fn strain_store(store: &Store, path: &Path, keys: &[String], rate: f64) -> Result<Strain> {
    // The kernel keeps the peak, so that no thread has to sample it.
    let resident = |name: &str| {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let kib = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
        anyhow::Ok(kib.context("no resident size")?.trim().parse::<f64>()? * 1024.0)
    };
    harness::process::trim_heap();
    std::fs::write("/proc/self/clear_refs", "5")?;
    let (before, is_done) = (resident("VmRSS:")?, AtomicBool::new(false));
    let (start, mut slowest, mut written) = (Instant::now(), 0.0, 0);
    std::thread::scope(|scope| {
        let save = scope.spawn(|| (store.save_rdb(path), is_done.store(true, Relaxed)).0);
        for batch in keys.chunks(BATCH).cycle().take_while(|_| !is_done.load(Relaxed)) {
            slowest =
                seconds(|| Ok(batch.iter().try_for_each(|key| store.set(key, key))?))?.max(slowest);
            written += BATCH;
            while start.elapsed().as_secs_f64() < written as f64 / rate {}
        }
        anyhow::Ok(save.join().expect("the save does not panic")?)
    })?;
    let rate = written as f64 / start.elapsed().as_secs_f64();
    let extra_percent = (resident("VmHWM:")? - before) / store.stats()?.bytes as f64 * 100.0;
    Ok(Strain { extra_percent, slowest_ms: slowest * 1e3, rate })
}

/// One writer against one client, overwriting 100,000 keys at random.
fn logged_writes() -> Result<()> {
    let keys: Vec<_> = (0..1 << 17).map(|id| key(scramble(id) % 100_000)).collect();
    for (fsync, name) in [(Fsync::EverySecond, "everysec"), (Fsync::Always, "always")] {
        let dirs = [tempfile::tempdir()?, tempfile::tempdir()?, tempfile::tempdir()?];
        let store = Store::builder().persist(&dirs[0], fsync).open()?;
        let args = ["--appendonly", "yes", "--appendfsync", name];
        let mut peers =
            [start(&PEERS[0], dirs[1].path(), &args)?, start(&PEERS[1], dirs[2].path(), &args)?];
        for size in [1, BATCH] {
            let mut batches = keys.chunks(size).cycle();
            let mut write = |turn: usize| match (turn, batches.next().expect("it goes round")) {
                (0, [key]) => store.set(key, key).map_err(anyhow::Error::from),
                (0, keys) => {
                    let mut batch = store.batch();
                    keys.iter().for_each(|key| _ = batch.push(cmd::set(key, key)));
                    Ok(batch.run()?)
                }
                (_, keys) => {
                    let client = &mut peers[turn - 1].1;
                    keys.iter().for_each(|key| client.queue(["set", key, key]));
                    Ok(keys.iter().try_for_each(|_| client.skim(|_| {}))?)
                }
            };
            // Longer than a second, so that every sample has its syncs.
            let times = medians(|turn| {
                let (start, mut written) = (Instant::now(), 0);
                while start.elapsed() < Duration::from_millis(1200) {
                    (0..16).try_for_each(|_| write(turn))?;
                    written += 16 * size;
                }
                Ok(start.elapsed().as_nanos() as f64 / written as f64)
            })?;
            row(&format!("log, {name}, {size} at a time: ns a write"), times);
        }
    }
    Ok(())
}
