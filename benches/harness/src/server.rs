//! `shardis serve` beside Redis and Valkey, under `redis-benchmark`.

use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use shardis_servers::{Program, Server};

use crate::process::{cpu_time, output, resident_bytes};
use crate::report::{Better, Comparison};
use crate::timing::{median, turns};
use crate::{Contender, Kind, Selection};

/// `get` follows `set` on the same server, so that it finds keys.
const TESTS: [&str; 9] = ["set", "get", "incr", "lpush", "hset", "sadd", "zadd", "xadd", "script"];
/// Releases a lock if the token is right. Before each run, every lock is taken.
const SCRIPT: &str = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) else return 0 end";
const STREAM_ENTRIES: usize = 1_000_000;

type Open = fn(&Path) -> Program;

const PEERS: &[Contender<Open>] = &[
    Contender { name: "redis", kind: Kind::Server, open: |_| Program::Redis },
    Contender { name: "valkey", kind: Kind::Server, open: |_| Program::Valkey },
];

/// How much work each server is given.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Load {
    /// Runs of redis-benchmark for each server in each cell.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Requests in a pipelined run; a plain run has a twentieth as many.
    #[arg(long, default_value_t = 1_000_000)]
    requests: usize,
}

#[derive(Clone, Copy)]
struct Cell {
    test: &'static str,
    pipelined: bool,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.test, if self.pipelined { "pipelined" } else { "plain" })
    }
}

impl Cell {
    /// Requests a second, and the server's processor nanoseconds for each.
    fn measure(self, server: &Server, load: Load) -> Result<(f64, f64)> {
        let (depth, requests) =
            if self.pipelined { ("32", load.requests) } else { ("1", load.requests / 20) };
        let (host, port) = (server.address().ip().to_string(), server.address().port().to_string());
        let mut command = Command::new(Program::redis_tool("redis-benchmark"));
        command.args(["-h", &host, "-p", &port, "-P", depth, "-r", "1000000"]);
        command.args(["-n", &requests.to_string(), "--csv"]);
        if self.test == "script" {
            let mut client = server.connect()?;
            for thousand in 0..1000 {
                let pairs = (0..1000)
                    .flat_map(|at| [format!("lock:{:012}", thousand * 1000 + at), "token".into()]);
                client.call(Vec::from_iter(["mset".into()].into_iter().chain(pairs)))?;
            }
            let sha = String::from_utf8(client.call(["script", "load", SCRIPT])?.text().into())?;
            command.args(["evalsha", &sha, "1", "lock:__rand_int__", "token"]);
        } else {
            command.args(["-t", self.test]);
        }

        let before = cpu_time(server.pid())?;
        let csv = output(&mut command)?;
        let spent = cpu_time(server.pid())? - before;
        let rate = csv.lines().last().and_then(|line| line.split(',').nth(1));
        let rate = rate.and_then(|rate| rate.trim_matches('"').parse().ok());
        let rate = rate.with_context(|| format!("no rate in redis-benchmark's output: {csv}"))?;
        Ok((rate, spent.as_nanos() as f64 / requests as f64))
    }
}

/// Measures the chosen cells, and prints the tables. `binary` is the `shardis` program.
pub fn run(selection: &Selection, load: Load, binary: &Path) -> Result<()> {
    let cells = [false, true].map(|pipelined| TESTS.map(|test| Cell { test, pipelined }));
    let cells = selection.cells.pick(cells.into_iter().flatten())?;
    let contenders = selection.contenders(|path| Program::Shardis(path.into()), PEERS, "all")?;
    let title = "redis-benchmark, thousand requests a second";
    let mut rates = Comparison::start(title, Better::Higher, &contenders);
    let mut costs = Vec::new();

    for cells in cells.chunk_by(|a, b| a.pipelined == b.pipelined) {
        let servers = contenders.iter().map(|it| Server::start(&(it.open)(binary)));
        let servers: Vec<_> = servers.collect::<Result<_, _>>()?;
        for cell in cells {
            let mut samples = vec![(Vec::new(), Vec::new()); servers.len()];
            for turn in turns(load.rounds as usize, servers.len()) {
                let (rate, cost) = cell.measure(&servers[turn], load)?;
                samples[turn].extend([(rate / 1e3, cost)]);
            }
            let medians = samples.into_iter().map(|(a, b)| (Some(median(a)), Some(median(b))));
            let (rate, cost): (Vec<_>, Vec<_>) = medians.unzip();
            rates.row(cell, &rate);
            costs.push((cell, cost));
        }
    }
    rates.summarise("Plain", Kind::Server, |cell| cell.ends_with("plain"));
    rates.summarise("Pipelined by 32", Kind::Server, |cell| cell.ends_with("pipelined"));

    let title = "redis-benchmark, server processor time a request, nanoseconds";
    let mut table = Comparison::start(title, Better::Lower, &contenders);
    costs.iter().for_each(|(cell, figures)| table.row(cell, figures));
    table.summarise("Pipelined by 32", Kind::Server, |cell| cell.ends_with("pipelined"));

    let mut table = Comparison::start(
        "a stream of a million entries, resident bytes an entry",
        Better::Lower,
        &contenders,
    );
    for (name, text_bytes) in [("numbers", 0), ("text", 100)] {
        let measure = |it: &Contender<Open>| {
            stream_bytes(&Server::start(&(it.open)(binary))?, text_bytes).map(Some)
        };
        table.row(name, &contenders.iter().map(measure).collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

/// Each entry has two numbers, and a text if `text_bytes` is not zero.
fn stream_bytes(server: &Server, text_bytes: usize) -> Result<f64> {
    let (mut client, before) = (server.connect()?, resident_bytes(server.pid())?);
    for thousand in 0..STREAM_ENTRIES / 1000 {
        for at in thousand * 1000..(thousand + 1) * 1000 {
            let mut request =
                format!("xadd readings * sensor {} celsius {}.{}", at % 5000, at % 40, at % 10);
            request.extend((text_bytes > 0).then(|| format!(" note {at:x>text_bytes$}")));
            client.queue(Vec::from_iter(request.split(' ')));
        }
        (0..1000).try_for_each(|_| client.read().map(drop))?;
    }
    Ok((resident_bytes(server.pid())? - before) as f64 / STREAM_ENTRIES as f64)
}
