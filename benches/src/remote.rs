//! `Remote` beside plain redis-rs, and `migrate` beside `redis-cli --pipe`.

use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Result, ensure};
use harness::report::{self, figure};
use harness::{median, turns};
use redis::TypedCommands;
use shardis::migration::Phase;
use shardis::{MigrateOptions, Remote, Store, cmd, migrate, prelude::*};
use shardis_servers::{Program, Server};

const KEYS: usize = 1_000_000;

type Step<'a> = &'a mut dyn FnMut() -> Result<()>;

fn row(name: &str, ours: f64, theirs: f64) {
    report::row(&[name, &figure(ours), &figure(theirs), &(figure(theirs / ours) + "x")]);
}

fn compare(name: &str, steps: [Step<'_>; 2]) -> Result<()> {
    let mut samples = [Vec::new(), Vec::new()];
    for turn in turns(41, 2) {
        let start = Instant::now();
        (0..100).try_for_each(|_| steps[turn]())?;
        samples[turn].push(start.elapsed().as_secs_f64() * 1e4);
    }
    let [ours, theirs] = samples.map(median);
    row(name, ours, theirs);
    Ok(())
}

pub fn run() -> Result<()> {
    let server = Server::start(&Program::Redis)?;
    let (remote, mut plain) =
        (Remote::connect(&server.url())?, redis::Client::open(server.url())?.get_connection()?);
    report::head("A call on one Redis, microseconds", &["call", "Remote", "redis-rs", "lead"]);
    for len in [16, 100_000] {
        let value = "x".repeat(len);
        compare(
            &format!("set, {len} bytes"),
            [&mut || Ok(remote.set("key", &value)?), &mut || Ok(plain.set("key", &value)?)],
        )?;
        compare(
            &format!("get, {len} bytes"),
            [&mut || Ok(_ = remote.get("key")?), &mut || {
                Ok(_ = redis::cmd("GET").arg("key").query::<Vec<u8>>(&mut plain)?)
            }],
        )?;
    }
    remote.rpush_many("list", &["0123456789abcdef"; 200])?;
    compare(
        "lrange of 200",
        [&mut || Ok(_ = remote.lrange("list", ..)?), &mut || Ok(_ = plain.lrange("list", 0, -1)?)],
    )?;
    let keys: Vec<_> = (0..100).map(|at| format!("count:{at}")).collect();
    let mut batch = || {
        let mut batch = remote.batch();
        keys.iter().for_each(|key| _ = batch.push(cmd::incr(key)));
        Ok(batch.run()?)
    };
    let mut pipeline = || {
        Ok(_ = keys
            .iter()
            .fold(&mut redis::pipe(), |pipe, key| pipe.incr(key, 1))
            .query::<Vec<i64>>(&mut plain)?)
    };
    compare("a batch of 100", [&mut batch, &mut pipeline])?;
    migration(&server, &remote)
}

fn migration(server: &Server, remote: &Remote) -> Result<()> {
    let (store, mut commands) = (Store::new(), redis::pipe());
    for (at, key) in (0..KEYS).map(|at| (at, format!("key:{at:012}"))) {
        let words: Vec<_> = (0..4).map(|word| format!("word:{}", at + word)).collect();
        let pairs: Vec<_> = words.iter().zip(0..).collect();
        match at % 8 {
            0 => (store.hset_many(&key, &pairs).map(drop), commands.hset_multiple(&key, &pairs)),
            1 => (store.sadd_many(&key, &words).map(drop), commands.sadd(&key, &words)),
            2 => (store.rpush_many(&key, &words).map(drop), commands.rpush(&key, &words)),
            3 => (store.zadd(&key, at, 1.5).map(drop), commands.zadd(&key, at, 1.5)),
            _ => (store.set(&key, &key), commands.set(&key, &key)),
        }
        .0?;
    }
    let (file, mut samples) = (tempfile::NamedTempFile::new()?, [const { Vec::new() }; 3]);
    std::fs::write(&file, commands.get_packed_pipeline())?;
    for turn in turns(3, 2) {
        server.connect()?.call(["flushall"])?;
        let (start, copied) = (Instant::now(), OnceLock::new());
        if turn == 0 {
            migrate(&store, remote, MigrateOptions::default(), |progress| {
                if progress.phase == Phase::Comparing {
                    copied.get_or_init(|| start.elapsed());
                }
            })?;
        } else {
            let mut pipe = Command::new(Program::redis_tool("redis-cli"));
            pipe.args(["-p", &server.address().port().to_string(), "--pipe"]);
            ensure!(pipe.stdin(file.reopen()?).stdout(Stdio::null()).status()?.success());
        }
        samples[turn].push(start.elapsed().as_secs_f64());
        samples[2].extend(copied.get().map(|time| time.as_secs_f64()));
        ensure!(remote.dbsize()? == KEYS);
    }
    let [whole, piped, copy] = samples.map(median);
    report::head(
        "A million mixed keys into one Redis, seconds",
        &["", "migrate", "redis-cli --pipe", "lead"],
    );
    row("the copy", copy, piped);
    row("with the comparison", whole, piped);
    Ok(())
}
