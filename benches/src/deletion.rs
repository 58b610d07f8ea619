//! How long deleting a key of five million members keeps another thread out of its shard.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::{on_threads, report};
use shardis::{Store, prelude::*};

const MEMBERS: usize = 5_000_000;

type Add = fn(&Store, usize) -> shardis::Result<()>;

const KINDS: [(&str, Add); 4] = [
    ("hash", |store, id| store.hset("huge", id, id).map(drop)),
    ("set", |store, id| store.sadd("huge", id).map(drop)),
    ("zset", |store, id| store.zadd("huge", id, id as f64).map(drop)),
    ("list", |store, id| store.rpush("huge", id).map(drop)),
];

pub fn run() -> Result<()> {
    let columns = ["kind", "the DEL call", "slowest write to the same shard meanwhile"];
    report::head("Deleting five million members, milliseconds", &columns);
    for (kind, add) in KINDS {
        let store = Store::builder().shards(1).open()?;
        (0..MEMBERS).try_for_each(|id| add(&store, id))?;
        store.incr("neighbour")?;
        let is_done = AtomicBool::new(false);
        let times = on_threads(2, |thread| {
            let mut slowest = Duration::ZERO;
            while !is_done.load(Relaxed) {
                let start = Instant::now();
                if thread == 0 {
                    assert!(store.del("huge").unwrap());
                    is_done.store(true, Relaxed);
                } else {
                    store.incr("neighbour").unwrap();
                }
                slowest = slowest.max(start.elapsed());
            }
            report::figure(slowest.as_secs_f64() * 1e3)
        });
        report::row(&[kind, &times[0], &times[1]]);
    }
    Ok(())
}
