//! Throughput on strings.
//!
//! Cells that can share a filled store form a group. A group opens one store for each contender,
//! fills it once, measures its cells and drops it. An insert cell leaves its last store behind as
//! the fill.

mod cache;
pub mod cache_path;
pub(crate) mod peers;
pub(crate) mod workload;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
pub use cache::{Cache, Limit, Op, Open, Setup};
use workload::Shape;
pub use workload::{Batch, push_name};

use crate::process::trim_heap;
use crate::report::{self, Better, Comparison, short};
use crate::timing::Cursor;
use crate::{Contender, Kind, Selection, Timing, on_threads};

/// Long enough that nothing expires during a run.
pub(crate) const TTL: Duration = Duration::from_secs(3600);
const ZIPF_EXPONENT: f64 = 0.99;
const FEW_KEYS: usize = 10_000;
const MANY_KEYS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flavour {
    Plain,
    Expiring,
    Limited,
}

const OPS: [(&str, Op, Flavour); 7] = [
    ("insert", Op::Insert, Flavour::Plain),
    ("get", Op::Get, Flavour::Plain),
    ("mget", Op::Mget, Flavour::Plain),
    ("mix", Op::Mix(10), Flavour::Plain),
    ("overwrite", Op::Overwrite, Flavour::Plain),
    ("get-ttl", Op::Get, Flavour::Expiring),
    ("get-else-set", Op::GetElseSet, Flavour::Limited),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Contents {
    keys: usize,
    shape: Shape,
    flavour: Flavour,
}

#[derive(Clone, Copy, Debug)]
struct Cell {
    name: &'static str,
    op: Op,
    threads: usize,
    contents: Contents,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = if self.contents.shape == Shape::Mixed { "mixed" } else { "small" };
        write!(f, "{}/{}/{}t/{shape}", self.name, short(self.contents.keys), self.threads)
    }
}

impl Cell {
    fn all() -> Vec<Self> {
        let mut cells = Vec::new();
        for keys in [FEW_KEYS, MANY_KEYS] {
            for shape in [Shape::Fixed(16), Shape::Mixed] {
                for (name, op, flavour) in OPS {
                    let contents = Contents { keys, shape, flavour };
                    cells.extend([1, 2].map(|threads| Self { name, op, threads, contents }));
                }
            }
        }
        cells
    }

    fn admits(&self, kind: Kind) -> bool {
        match kind {
            Kind::Ours | Kind::Library => true,
            Kind::Map => self.op != Op::GetElseSet,
            // Filling a server or keeping it evicting a round trip at a time would take minutes.
            Kind::Server => {
                self.contents.keys == MANY_KEYS && !matches!(self.op, Op::Insert | Op::GetElseSet)
            }
        }
    }

    /// Long enough that going round again finds nothing left in the processor's caches or, for
    /// get-else-set, that a key which missed is gone again or the end is never reached.
    fn requests(&self, thread: usize) -> Vec<Batch> {
        let Contents { keys, shape, .. } = self.contents;
        let seed = (self.threads * 2 + thread) as u64;
        let count = keys.max(1 << 17).next_power_of_two();
        match self.op {
            Op::Mix(_) => shape.zipf((keys, ZIPF_EXPONENT), count, seed),
            Op::GetElseSet => {
                shape.zipf((keys * 10, ZIPF_EXPONENT), (count * 2).max(1 << 19), seed)
            }
            _ => shape.uniform(keys, count, seed),
        }
    }
}

/// Measures the chosen cells, and prints the table.
pub fn run(selection: &Selection, timing: Timing, ours: Open) -> Result<()> {
    let cells = selection.cells.pick(Cell::all())?;
    let contenders = selection.contenders(ours, peers::PEERS, "all")?;
    let title = "Strings, million keys a second";
    let mut table = Comparison::start(title, Better::Higher, &contenders);
    let mut notes = Vec::new();

    for cells in cells.chunk_by(|a, b| a.contents == b.contents) {
        let mut group = Group::new(cells[0].contents, &contenders, timing);
        for cell in cells {
            let present: Vec<_> =
                (0..contenders.len()).filter(|&it| cell.admits(contenders[it].kind)).collect();
            let rates = match cell.op {
                Op::Insert => group.measure_inserts(cell, &present)?,
                _ => group.measure(cell, &present, &mut notes)?,
            };
            let mut figures = vec![None; contenders.len()];
            present.iter().zip(report::millions(rates)).for_each(|(&it, rate)| figures[it] = rate);
            table.row(cell, &figures);
        }
    }

    table.summarise("Libraries", Kind::Library, |_| true);
    table.summarise("Maps", Kind::Map, |_| true);
    table.summarise("Servers, plain", Kind::Server, |cell| !cell.starts_with("mget"));
    table.summarise("Servers, pipelined by 32", Kind::Server, |cell| cell.starts_with("mget"));
    if !notes.is_empty() {
        let evicting = contenders.iter().filter(|it| matches!(it.kind, Kind::Ours | Kind::Library));
        let columns: Vec<_> = ["cell"].into_iter().chain(evicting.map(|it| it.name)).collect();
        report::head("At the limit: hit ratio, and keys held", &columns);
        notes.iter().for_each(|note| report::row(note));
    }
    Ok(())
}

struct Group<'a> {
    contents: Contents,
    contenders: &'a [Contender<Open>],
    timing: Timing,
    fill: Vec<Batch>,
    stores: Vec<Option<Box<dyn Cache>>>,
}

impl<'a> Group<'a> {
    fn new(contents: Contents, contenders: &'a [Contender<Open>], timing: Timing) -> Self {
        trim_heap();
        let excess = if contents.flavour == Flavour::Limited { contents.keys / 10 } else { 0 };
        let fill = contents.shape.shuffled(0..contents.keys + excess);
        let stores = contenders.iter().map(|_| None).collect();
        Self { contents, contenders, timing, fill, stores }
    }

    fn open(&self, contender: usize) -> Result<Box<dyn Cache>> {
        let open = self.contenders[contender].open;
        open(match self.contents.flavour {
            Flavour::Plain => Setup::default(),
            Flavour::Expiring => Setup { ttl: Some(TTL), limit: None },
            Flavour::Limited => Setup { ttl: None, limit: Some(self.limit(open)?) },
        })
    }

    /// The limit, in this store's own bytes, at which it holds the cell's number of keys. Equal
    /// bytes would give the leaner store more hits, and the cell would measure that instead.
    fn limit(&self, open: Open) -> Result<Limit> {
        let keys = self.contents.keys;
        let payload: usize = self.fill.iter().map(Batch::payload_bytes).sum();
        let mut limit = Limit { bytes: (payload / 11 * 10) as u64, keys };
        let probe = open(Setup::default())?;
        if probe.counted_bytes().is_none() {
            return Ok(limit);
        }
        // A store that counts its own overhead is tried until it holds the right number.
        self.fill.iter().for_each(|batch| probe.load(batch));
        limit.bytes = probe.counted_bytes().unwrap_or_default();
        drop(probe);
        for _ in 0..2 {
            let probe = open(Setup { ttl: None, limit: Some(limit) })?;
            self.fill.iter().for_each(|batch| probe.load(batch));
            limit.bytes = limit.bytes * keys as u64 / probe.keys().max(keys / 2) as u64;
        }
        Ok(limit)
    }

    fn measure_inserts(&mut self, cell: &Cell, present: &[usize]) -> Result<Vec<f64>> {
        let timing = self.timing;
        timing.interleave(present.len(), |turn| {
            timing.passes(cell.contents.keys, || {
                self.stores[present[turn]] = None;
                // A small store may reuse what was just freed, as shardis reuses its spare pages.
                if cell.contents.keys == MANY_KEYS {
                    trim_heap();
                }
                let store = self.open(present[turn])?;
                let shares: Vec<_> =
                    self.fill.chunks(self.fill.len().div_ceil(cell.threads)).collect();
                let spans = on_threads(cell.threads, |thread| {
                    let start = Instant::now();
                    shares[thread].iter().for_each(|batch| _ = store.run(Op::Insert, batch));
                    start..Instant::now()
                });
                ensure!(store.keys() == cell.contents.keys, "{cell}: a store lost keys");
                self.stores[present[turn]] = Some(store);
                let whole = spans.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
                Ok(whole.map_or(Duration::ZERO, |span| span.end - span.start))
            })
        })
    }

    fn measure(
        &mut self,
        cell: &Cell,
        present: &[usize],
        notes: &mut Vec<Vec<String>>,
    ) -> Result<Vec<f64>> {
        for &contender in present {
            if self.stores[contender].is_none() {
                let store = self.open(contender)?;
                self.fill.iter().for_each(|batch| store.load(batch));
                self.stores[contender] = Some(store);
            }
        }
        let stores: Vec<_> = present.iter().filter_map(|&it| self.stores[it].as_deref()).collect();
        let requests = on_threads(cell.threads, |thread| cell.requests(thread));
        let (rates, hit_ratios) = measure_rates(self.timing, &stores, (cell, cell.op), &requests)?;
        if cell.op == Op::GetElseSet {
            let describe = |(store, hit_ratio): (&&dyn Cache, f64)| {
                format!("{:.0}%, {}", hit_ratio * 100.0, store.keys())
            };
            let cells = stores.iter().zip(hit_ratios).map(describe);
            notes.push([cell.to_string()].into_iter().chain(cells).collect());
        }
        Ok(rates)
    }
}

/// Each store's requests a second, and its hit ratio. There is a thread for each list of `requests`.
fn measure_rates(
    timing: Timing,
    stores: &[&dyn Cache],
    (cell, op): (impl fmt::Display, Op),
    requests: &[Vec<Batch>],
) -> Result<(Vec<f64>, Vec<f64>)> {
    let progress: Vec<_> = stores.iter().map(|_| Progress::default()).collect();
    let rates = timing.interleave(stores.len(), |turn| {
        let (store, progress) = (stores[turn], &progress[turn]);
        Ok(timing.steady(requests.len(), |thread| {
            let batch = progress.cursors[thread].next(&requests[thread]);
            progress.misses.fetch_add(store.run(op, batch), Relaxed);
            progress.requests.fetch_add(batch.len(), Relaxed);
            batch.len()
        }))
    })?;
    let hit_ratios: Vec<_> = progress.iter().map(Progress::hit_ratio).collect();
    let has_all = hit_ratios.iter().all(|&ratio| ratio == 1.0);
    ensure!(has_all || op == Op::GetElseSet, "{cell}: a store lost keys");
    Ok((rates, hit_ratios))
}

/// How far one contender is through a cell.
#[derive(Debug, Default)]
struct Progress {
    cursors: [Cursor; 2],
    requests: AtomicUsize,
    misses: AtomicUsize,
}

impl Progress {
    fn hit_ratio(&self) -> f64 {
        1.0 - self.misses.load(Relaxed) as f64 / self.requests.load(Relaxed) as f64
    }
}
