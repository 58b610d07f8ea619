//! The slowest inserts while a store grows. Every contender gets a process of its own.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::report::{Better, Comparison, short};
use crate::strings::peers::PEERS;
use crate::strings::workload::Shape;
use crate::strings::{Open, Setup};
use crate::{Kind, Selection, process};

const KEYS: usize = 10_000_000;
/// Which of the slowest inserts are shown. The very slowest is often the machine's doing.
const PLACES: [(&str, usize); 3] = [("slowest", 1), ("tenth-slowest", 10), ("hundredth", 100)];

/// Grows each store, and prints the table.
pub fn run(selection: &Selection, ours: Open) -> Result<()> {
    let peers: Vec<_> = PEERS.iter().filter(|peer| peer.kind != Kind::Server).copied().collect();
    let contenders = selection.contenders(ours, &peers, "all")?;
    let places = selection.cells.pick(PLACES.map(|(name, _)| name))?;

    if let Some(name) = process::job() {
        let contender = contenders.iter().find(|it| it.name == name).context("unknown job")?;
        slowest_inserts(contender.open)?
            .iter()
            .for_each(|it| println!("{}", it.as_secs_f64() * 1e3));
        return Ok(());
    }

    let stalls = contenders.iter().map(|it| process::in_fresh_process(it.name));
    let stalls: Vec<_> = stalls.collect::<Result<_>>()?;
    let title = format!("Inserts while growing to {} keys, milliseconds", short(KEYS));
    let mut table = Comparison::start(&title, Better::Lower, &contenders);
    for (name, place) in PLACES.into_iter().filter(|(name, _)| places.contains(name)) {
        table.row(name, &stalls.iter().map(|it| it.get(place - 1).copied()).collect::<Vec<_>>());
    }
    Ok(())
}

/// The hundred slowest, slowest first.
fn slowest_inserts(open: Open) -> Result<Vec<Duration>> {
    // Freeing ten million keys takes seconds, and the process is about to end.
    let store = Box::leak(open(Setup::default())?);
    let mut slowest = BinaryHeap::from([Reverse(Duration::ZERO); 100]);
    for batch in Shape::Fixed(16).batches(0..KEYS) {
        for request in batch.requests() {
            let start = Instant::now();
            store.insert(request.key, request.value);
            let elapsed = start.elapsed();
            if let Some(mut least) = slowest.peek_mut().filter(|least| least.0 < elapsed) {
                least.0 = elapsed;
            }
        }
    }
    ensure!(store.keys() == KEYS, "a store lost keys");
    Ok(slowest.into_sorted_vec().into_iter().map(|Reverse(elapsed)| elapsed).collect())
}
