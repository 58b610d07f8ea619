//! A cache's main job, beside the fastest peer at it: owned reads of whole values, with a skewed choice of keys.

use std::fmt;
use std::hint::black_box;
use std::sync::Arc;

use anyhow::Result;

use super::cache::{Cache, Limit, Op, Open, Setup};
use super::measure_rates;
use super::workload::{Batch, Shape};
use crate::process::trim_heap;
use crate::report::{self, Better, Comparison, short};
use crate::{Contender, Kind, Selection, Timing, on_threads};

const ZIPF_EXPONENT: f64 = 0.9;
const REQUESTS_A_THREAD: usize = 1 << 21;
/// Keys, and the least and most bytes of their values.
const SHAPES: [(usize, u16, u16); 4] =
    [(30_000, 5, 125), (1_000_000, 5, 125), (30_000, 200, 1400), (500_000, 200, 1400)];
const OPS: [(&str, Op, usize); 4] = [
    ("get", Op::Get, 1),
    ("mix", Op::Mix(5), 2),
    ("get-else-set", Op::GetElseSet, 1),
    ("get-else-set", Op::GetElseSet, 2),
];
/// The limit is this share of the keys and values, with some bytes each for a header and the index.
const LIMIT_DIVISOR: usize = 5;
const RECORD_BYTES: usize = 19;
const PEERS: &[Contender<Open>] =
    &[Contender { name: "quick_cache", kind: Kind::Library, open: Quick::open }];

/// What each reader does with a value: looks at each of its cache lines.
#[inline]
pub fn read_lines(value: &[u8]) {
    black_box(value.chunks(64).fold(0, |sum, line| sum + usize::from(line[0])));
}

#[derive(Clone, Copy)]
struct Cell((&'static str, Op, usize), (usize, u16, u16));

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self((name, _, threads), (keys, least, most)) = self;
        write!(f, "{name}/{}/{threads}t/{least}-{most}", short(*keys))
    }
}

/// Measures the chosen cells, and prints the table.
pub fn run(selection: &Selection, timing: Timing, ours: Open) -> Result<()> {
    let all = SHAPES.into_iter().flat_map(|shape| OPS.map(|op| Cell(op, shape)));
    let (cells, contenders) =
        (selection.cells.pick(all)?, selection.contenders(ours, PEERS, "all")?);
    let title = "The cache path, million requests a second";
    let mut table = Comparison::start(title, Better::Higher, &contenders);
    for cell @ Cell((_, op, threads), (keys, least, most)) in cells {
        trim_heap();
        let shape = Shape::Uniform(least, most);
        let fill = shape.shuffled(0..keys);
        let bytes = fill.iter().map(Batch::payload_bytes).sum::<usize>() + keys * RECORD_BYTES;
        let limit = Limit { bytes: (bytes / LIMIT_DIVISOR) as u64, keys: keys / LIMIT_DIVISOR };
        let setup = Setup { ttl: None, limit: (op == Op::GetElseSet).then_some(limit) };
        let stores = contenders.iter().map(|it| (it.open)(setup)).collect::<Result<Vec<_>>>()?;
        let stores: Vec<_> = stores.iter().map(|store| &**store).collect();
        let zipf = |seed| shape.zipf((keys, ZIPF_EXPONENT), REQUESTS_A_THREAD, seed as u64);
        match op {
            Op::GetElseSet => zipf(threads)
                .iter()
                .for_each(|it| stores.iter().for_each(|store| _ = store.run(op, it))),
            _ => stores.iter().for_each(|store| fill.iter().for_each(|batch| store.load(batch))),
        }
        let (rates, _) = measure_rates(timing, &stores, (cell, op), &on_threads(threads, zipf))?;
        table.row(cell, &report::millions(rates));
    }
    table.summarise("Cache path", Kind::Library, |_| true);
    Ok(())
}

/// An entry's own two allocations and its slot count against the limit, as shardis's overhead does.
#[derive(Clone)]
struct AllBytes;

impl quick_cache::Weighter<Box<[u8]>, Arc<[u8]>> for AllBytes {
    fn weight(&self, key: &Box<[u8]>, value: &Arc<[u8]>) -> u64 {
        (key.len() + value.len() + 96) as u64
    }
}

/// With its default shards and hasher.
struct Quick(quick_cache::sync::Cache<Box<[u8]>, Arc<[u8]>, AllBytes>);

impl Quick {
    fn open(setup: Setup) -> Result<Box<dyn Cache>> {
        let Limit { bytes, keys } = setup.limit.unwrap_or(Limit { bytes: 1 << 48, keys: 1 << 21 });
        Ok(Box::new(Self(quick_cache::sync::Cache::with_weighter(keys, bytes, AllBytes))))
    }
}

impl Cache for Quick {
    #[inline]
    fn get(&self, key: &[u8]) -> bool {
        self.0.get(key).map(|value| read_lines(&value)).is_some()
    }
    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) {
        self.0.insert(key.into(), value.into());
    }
    fn keys(&self) -> usize {
        self.0.len()
    }
}
