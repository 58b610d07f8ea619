//! The conditions that a workload runs under, and the requests that they make of it.

use std::sync::Arc;

use anyhow::{Context, Result};
use redis::Pipeline;
use shardis::stream::ReadFrom;
use shardis::{Store, prelude::*};

use super::workloads::{Call, THIRD, Workload};

pub const LIMIT_BYTES: usize = 16 << 20;
const FILLER_BYTES: usize = 800;

/// Which keys the calls use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    /// Each has its own.
    Own,
    /// Each has its own, and all are in one shard.
    Skewed,
    /// All share theirs.
    Hot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    None,
    Deadlines,
    Limit,
    Log,
}

#[derive(Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub elements: usize,
    pub value_bytes: usize,
    pub key_bytes: usize,
    pub calls: usize,
    pub threads: usize,
    pub keys: Keys,
    pub feature: Feature,
}

pub const SMALL: Setting = Setting {
    name: "small",
    elements: 10,
    value_bytes: 20,
    key_bytes: 16,
    calls: 1024,
    threads: 1,
    keys: Keys::Own,
    feature: Feature::None,
};

pub const SETTINGS: &[Setting] = &[
    SMALL,
    Setting {
        name: "large",
        elements: 1000,
        value_bytes: 100_000,
        key_bytes: 200,
        calls: 128,
        ..SMALL
    },
    Setting { name: "ttl", feature: Feature::Deadlines, ..SMALL },
    Setting { name: "limit", feature: Feature::Limit, calls: 512, ..SMALL },
    Setting { name: "log", feature: Feature::Log, ..SMALL },
    Setting { name: "hot", keys: Keys::Hot, calls: 4096, ..SMALL },
    Setting { name: "hot-8t", keys: Keys::Hot, calls: 16_384, threads: 8, ..SMALL },
    Setting { name: "skewed-8t", keys: Keys::Skewed, calls: 4096, threads: 8, ..SMALL },
    Setting { name: "64t", calls: 8192, threads: 64, ..SMALL },
];

/// The calls of one cell.
pub struct Plan {
    pub workload: &'static Workload,
    pub setting: Setting,
    /// Empties the store, and fills the keys.
    pub setup: Pipeline,
    requests: Vec<Vec<Arc<[u8]>>>,
    value: Arc<[u8]>,
}

fn is_key(word: &str) -> bool {
    word.starts_with(['S', 'N', 'E', 'B', 'H', 'F', 'L', 'T', 'Z', 'Y', 'X', 'G', 'C', 'R'])
}

impl Setting {
    /// Whether a call may find its key used up or evicted.
    pub fn may_lose_keys(&self) -> bool {
        self.keys == Keys::Hot || self.feature == Feature::Limit
    }

    /// A pop would wait for a key that is lost.
    pub fn suits(&self, workload: &Workload) -> bool {
        !self.may_lose_keys() || workload.batched.is_some()
    }

    /// Adds the commands that fill `key` as `word` asks.
    fn fill(&self, pipeline: &mut Pipeline, word: &str, key: &[u8]) {
        let first = if word.ends_with('2') { self.elements / 2 } else { 0 };
        let pairs = (first..first + self.elements).map(|at| (format!("member:{at}"), at));
        let members = || pairs.clone().map(|pair| pair.0).collect::<Vec<_>>();
        let scored = |scale| pairs.clone().map(|it| (it.1 * scale, it.0)).collect::<Vec<_>>();
        let (value, pairs) =
            (|| "v".repeat(self.value_bytes), || pairs.clone().collect::<Vec<_>>());
        match &word[..1] {
            "S" => pipeline.set(key, value()),
            "N" => pipeline.set(key, 1234 + first),
            "E" => pipeline.set_ex(key, value(), 900),
            "B" => pipeline
                .cmd("bf.insert")
                .arg((key, "capacity", self.elements * 2, "items"))
                .arg(members()),
            "H" => pipeline.hset_multiple(key, &pairs()),
            "F" => {
                pipeline.cmd("hsetex").arg((key, "ex", 900, "fields", self.elements)).arg(pairs())
            }
            "L" => pipeline.rpush(key, members()),
            "T" => pipeline.sadd(key, members()),
            "Z" => pipeline.zadd_multiple(key, &scored(1)),
            "Y" => pipeline.zadd_multiple(key, &scored(0)),
            "C" => pipeline.pfadd(key, members()),
            // A grid with about a kilometre between its points.
            "G" => pairs().into_iter().fold(
                pipeline.cmd("geoadd").arg(key),
                |pipeline, (member, at)| {
                    pipeline.arg((
                        13.0 + (at % 32) as f64 / 100.0,
                        38.0 + (at / 32) as f64 / 100.0,
                        member,
                    ))
                },
            ),
            "R" => {
                for (member, at) in pairs() {
                    pipeline.cmd("xadd").arg((key, at + 1, "name", member, "count", at));
                }
                pipeline.cmd("xgroup").arg(("create", key, "g", 0));
                pipeline.cmd("xreadgroup").arg((
                    "group",
                    "g",
                    "c",
                    "count",
                    self.elements / 2,
                    "streams",
                    key,
                    ">",
                ))
            }
            _ => return,
        };
        if self.feature == Feature::Deadlines {
            pipeline.expire(key, 1000);
        }
    }

    pub fn plan(&self, workload: &'static Workload) -> Result<Plan> {
        let (scratch, mut hash, mut setup) = (Store::new(), redis::pipe(), redis::pipe());
        self.fill(&mut hash, "H", b"hash");
        hash.exec(&mut scratch.connection())?;
        let value: Arc<[u8]> = vec![b'w'; self.value_bytes].into();
        setup.cmd("flushall");
        if self.feature == Feature::Limit {
            for id in 0..LIMIT_BYTES / FILLER_BYTES {
                setup.set(format!("filler:{id}"), &[b'f'; FILLER_BYTES][..]);
            }
        }
        let mut requests = vec![Vec::new(); self.calls];
        for word in workload.request.split(' ') {
            let same: Arc<[u8]> = match word {
                "#" => {
                    (0..self.elements * 10).for_each(|id| _ = setup.set(format!("key:{id}"), id));
                    continue;
                }
                "V" => value.clone(),
                "M" => format!("member:{}", self.elements / 2).as_bytes().into(),
                "P" => scratch.dump("hash")?.context("no hash")?.into(),
                _ => word.as_bytes().into(),
            };
            let mut words = vec![same];
            if is_key(word) {
                let names = (0..).map(|id| format!("{word}:{id:00$}", self.key_bytes));
                let names =
                    names.filter(|key| self.keys != Keys::Skewed || scratch.shard_of(key) == 0);
                let count = if self.keys == Keys::Hot { 1 } else { self.calls };
                words = names.take(count).map(|key| key.as_bytes().into()).collect();
                // Copies of one key would share memory here, and stay in the processor's cache.
                words.iter().for_each(|key| self.fill(&mut setup, word, key));
            }
            requests
                .iter_mut()
                .zip(words.iter().cycle())
                .for_each(|(it, word)| it.push(word.clone()));
        }
        Ok(Plan { workload, setting: *self, setup, requests, value })
    }
}

impl Plan {
    /// One thread's share of the calls.
    pub fn calls(&self, thread: usize) -> Vec<Call<'_>> {
        let share = self.requests.len() / self.setting.threads;
        let calls = self.requests[thread * share..][..share].iter().map(|words| {
            let pairs = words.windows(2).filter(|pair| Arc::ptr_eq(&pair[1], &self.value));
            Call {
                words: words.iter().map(|word| &**word).collect(),
                pairs: pairs.map(|pair| (&*pair[0], &*pair[1])).collect(),
                starts: [(&*words[words.len().saturating_sub(2)], ReadFrom::After(THIRD))],
            }
        });
        calls.collect()
    }
}
