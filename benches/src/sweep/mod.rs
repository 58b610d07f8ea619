//! Every command by name, beside the time that Redis says it spends executing it.

mod workloads;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use harness::report::{self, figure, geometric_mean};
use harness::{Cells, median, turns};
use redis::{ConnectionLike, Pipeline};
use shardis::{Store, prelude::*};
use shardis_keyspace::Keyspace;
use shardis_servers::{Program, Server};
use shardis_wire::{Host, Peer, Session};

use self::workloads::{UNTIMED, WORKLOADS};

struct Size {
    name: &'static str,
    elements: usize,
    value_bytes: usize,
    key_bytes: usize,
    calls: usize,
}

const SIZES: [Size; 2] = [
    Size { name: "small", elements: 10, value_bytes: 20, key_bytes: 16, calls: 1000 },
    Size { name: "large", elements: 1000, value_bytes: 100_000, key_bytes: 200, calls: 120 },
];

#[derive(Clone, Copy)]
struct Cell(&'static str, &'static Size);

impl std::fmt::Display for Cell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", name_of(self.0), self.1.name)
    }
}

fn is_key(word: &str) -> bool {
    word.starts_with(['S', 'N', 'E', 'H', 'F', 'L', 'T', 'Z', 'Y', 'X'])
}

impl Size {
    fn key(&self, word: &str, call: usize) -> String {
        format!("{word}:{call:00$}", self.key_bytes)
    }

    /// Adds the commands that fill `key` as `word` asks.
    fn fill(&self, pipeline: &mut Pipeline, word: &str, key: &str) {
        let first = if word.ends_with('2') { self.elements / 2 } else { 0 };
        let pairs = (first..first + self.elements).map(|at| (format!("member:{at}"), at));
        let members: Vec<_> = pairs.clone().map(|pair| pair.0).collect();
        let scored = |scale| pairs.clone().map(|it| (it.1 * scale, it.0)).collect::<Vec<_>>();
        let (value, pairs) = ("v".repeat(self.value_bytes), pairs.clone().collect::<Vec<_>>());
        match &word[..1] {
            "S" => pipeline.set(key, value),
            "N" => pipeline.set(key, 1234 + first),
            "E" => pipeline.set_ex(key, value, 900),
            "H" => pipeline.hset_multiple(key, &pairs),
            "F" => pipeline.cmd("hsetex").arg((key, "ex", 900, "fields", pairs.len())).arg(pairs),
            "L" => pipeline.rpush(key, members),
            "T" => pipeline.sadd(key, members),
            "Z" => pipeline.zadd_multiple(key, &scored(1)),
            "Y" => pipeline.zadd_multiple(key, &scored(0)),
            _ => pipeline,
        };
    }

    /// The commands that prepare the keys, and those to time.
    fn pipelines(&self, workload: &str) -> Result<(Pipeline, Pipeline)> {
        let (scratch, mut hash) = (Store::new(), redis::pipe());
        self.fill(&mut hash, "H", "hash");
        hash.exec(&mut scratch.connection())?;
        let payload = scratch.dump("hash")?.context("no hash")?;
        let (mut setup, mut timed) = (redis::pipe(), redis::pipe());
        setup.cmd("flushall");
        for call in 0..self.calls {
            let mut request = redis::Cmd::new();
            for word in workload.split(' ') {
                let (name, key) = (word.trim_start_matches('#'), self.key(word, call));
                // Copies of one key would share memory here, and stay in the processor's cache.
                if is_key(name) {
                    self.fill(&mut setup, name, &key);
                }
                match word {
                    "V" => request.arg("w".repeat(self.value_bytes)),
                    "M" => request.arg(format!("member:{}", self.elements / 2)),
                    "P" => request.arg(&payload[..]),
                    _ if name != word => continue,
                    _ if is_key(word) => request.arg(key),
                    _ => request.arg(word),
                };
            }
            timed.add_command(request);
        }
        Ok((setup, timed))
    }
}

/// Seconds from the bytes of the requests to those of the replies, as in the server.
fn time_session(store: &Store, mut requests: &[u8]) -> f64 {
    let keyspace: &Keyspace = store.as_ref();
    let host = Host::new(keyspace.clone(), Arc::default(), None);
    let (mut session, start) = (Session::new(Arc::new(host), Peer::local(0)), Instant::now());
    while !requests.is_empty() {
        requests = &requests[session.feed(requests)..];
        pollster::block_on(session.finish_pop());
        session.output().clear(usize::MAX);
    }
    start.elapsed().as_secs_f64()
}

fn time_pipeline(connection: &mut dyn ConnectionLike, pipeline: &Pipeline) -> Result<f64> {
    let start = Instant::now();
    pipeline.exec(connection)?;
    Ok(start.elapsed().as_secs_f64())
}

/// Seconds in `name` since the counts were reset.
fn executed_by_redis(redis: &mut redis::Connection, name: &str) -> Result<f64> {
    let info: String = redis::cmd("info").arg("commandstats").query(redis)?;
    let counts = info.split_once(&format!("cmdstat_{name}:")).context("not run")?.1;
    let micros = counts.split(',').find_map(|count| count.strip_prefix("usec="));
    Ok(micros.context("not timed")?.parse::<f64>()? / 1e6)
}

fn name_of(workload: &str) -> &str {
    workload.split(' ').next().unwrap_or_default()
}

pub fn run(cells: &Cells) -> Result<()> {
    let (store, server) = (Store::new(), Server::start(&Program::Redis)?);
    let (mut ours, mut redis) =
        (store.connection(), redis::Client::open(server.url())?.get_connection()?);
    for name in redis::cmd("command").arg("list").query::<Vec<String>>(&mut ours)? {
        let family = name.split(['|', '.']).next().unwrap_or_default();
        let mut known = WORKLOADS.split("; ").map(name_of).chain(UNTIMED.split(' '));
        ensure!(known.any(|it| it == family), "{name} has no workload");
    }
    let columns =
        ["cell", "by name", "Redis executes", "lead", "redis-rs: here", "on Redis", "lead"];
    report::head("Nanoseconds a command", &columns);
    let mut leads = Vec::new();
    let all = WORKLOADS.split("; ").flat_map(|it| SIZES.iter().map(move |size| Cell(it, size)));
    for cell @ Cell(workload, size) in cells.pick(all)? {
        let (name, cell) = (name_of(workload), cell.to_string());
        let mut samples = [const { Vec::new() }; 4];
        let (setup, timed) = size.pipelines(workload)?;
        for turn in turns(3, 3) {
            if turn == 2 {
                setup.exec(&mut redis)?;
                redis::cmd("config").arg("resetstat").exec(&mut redis)?;
                samples[2].push(time_pipeline(&mut redis, &timed).context(cell.clone())?);
                samples[3].push(executed_by_redis(&mut redis, name)?);
                continue;
            }
            setup.exec(&mut ours)?;
            samples[turn].push(match turn {
                0 => time_session(&store, &timed.get_packed_pipeline()),
                _ => time_pipeline(&mut ours, &timed).context(cell.clone())?,
            });
        }
        let [named, here, there, executed] = samples.map(|it| median(it) * 1e9 / size.calls as f64);
        let figures = [named, executed, executed / named, here, there, there / here].map(figure);
        report::row(&[&[cell][..], &figures].concat());
        leads.push([executed / named, there / here]);
    }
    for (at, label) in ["By name", "Through redis-rs"].into_iter().enumerate() {
        let leads = leads.iter().map(|lead| lead[at]);
        let (count, behind) = (leads.len(), leads.clone().filter(|&lead| lead < 1.0).count());
        let mean = figure(geometric_mean(leads));
        println!("\n{label}: geometric mean **{mean}x** over {count} cells, {behind} behind.");
    }
    Ok(())
}
