//! Resident bytes for each key or element. Every figure comes from a process of its own.

use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result, ensure};

use crate::collections::workload::{Name, Population, Request, Workload};
use crate::collections::{self, Batch, Op};
use crate::process::{self, resident_bytes};
use crate::report::{Better, Comparison, short};
use crate::strings::workload::Shape;
use crate::strings::{self, Setup};
use crate::{Contender, Kind, Selection};

const KEY_COUNTS: [usize; 3] = [700_000, 1_000_000, 1_400_000];
const ELEMENT_COUNTS: [usize; 5] = [600_000, 800_000, 1_000_000, 1_200_000, 1_400_000];
const ELEMENTS: usize = 1_000_000;
const SMALL_HASHES: usize = 100_000;
/// Lets a server finish an incremental rehash and free the old table.
const SETTLE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cell {
    Strings {
        value_len: u16,
        ttl: bool,
        keys: usize,
    },
    /// Strings of 16 + 16 bytes, after each has been overwritten ten times with other sizes.
    Overwritten,
    /// One collection of this many names, of each length from 10 to 40 bytes in turn. A hash's values have 16.
    Big(&'static str, Op, usize),
    /// Hashes of ten 6-byte fields with 10-byte values.
    SmallHashes,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Strings { keys, .. } | Self::Big(.., keys) => {
                write!(f, "{}/{}", self.series(), short(keys))
            }
            _ => f.write_str(&self.series()),
        }
    }
}

impl Cell {
    fn all() -> Vec<Self> {
        let strings =
            [(16, false), (16, true), (100, false)].into_iter().flat_map(|(value_len, ttl)| {
                KEY_COUNTS.map(|keys| Self::Strings { value_len, ttl, keys })
            });
        let big = [("hash", Op::Hset), ("set", Op::Sadd), ("zset", Op::Zadd), ("list", Op::Lpush)];
        strings
            .chain([Self::Overwritten])
            .chain(
                big.into_iter()
                    .flat_map(|(name, op)| ELEMENT_COUNTS.map(|len| Self::Big(name, op, len))),
            )
            .chain([Self::SmallHashes])
            .collect()
    }

    /// Its name without the number of keys: overhead is a mean over a series.
    fn series(&self) -> String {
        match self {
            Self::Strings { value_len, ttl, .. } => {
                format!("strings/16+{value_len}{}", if *ttl { "+ttl" } else { "" })
            }
            Self::Overwritten => "strings/16+16-overwritten".into(),
            Self::Big(name, ..) => format!("collections/{name}"),
            Self::SmallHashes => "collections/small-hashes".into(),
        }
    }

    fn payload_bytes(&self) -> f64 {
        match self {
            Self::Strings { value_len, .. } => 16.0 + f64::from(*value_len),
            Self::Overwritten => 32.0,
            Self::Big(_, Op::Hset, _) => 25.0 + 16.0,
            Self::Big(_, Op::Zadd, _) => 25.0 + 8.0,
            Self::Big(..) => 25.0,
            Self::SmallHashes => 16.0 + 10.0 * 16.0,
        }
    }

    /// Fills a new store in this process, and returns its bytes for each key or element.
    fn measure(self, (strings, collections): Openers) -> Result<Option<f64>> {
        let own = resident_bytes(std::process::id())?;
        let baseline = |pid| if pid == std::process::id() { Ok(own) } else { resident_bytes(pid) };
        let grown = |pid, before: u64, count: usize| {
            thread::sleep(if pid == std::process::id() { Duration::ZERO } else { SETTLE });
            Ok(Some((resident_bytes(pid)? as f64 - before as f64) / count as f64))
        };
        if let Self::Strings { value_len, ttl, keys } = self {
            let store = strings(Setup { ttl: ttl.then_some(strings::TTL), limit: None })?;
            let before = baseline(store.pid())?;
            Shape::Fixed(value_len).batches(0..keys).for_each(|batch| store.load(&batch));
            ensure!(store.keys() == keys, "{self}: a store lost keys");
            return grown(store.pid(), before, keys);
        }

        if self == Self::Overwritten {
            let store = strings(Setup::default())?;
            let before = baseline(store.pid())?;
            // The order differs from pass to pass, and takes no memory.
            for (len, step) in
                [16, 40, 8, 100, 24, 200, 4, 60, 30, 120, 16].into_iter().zip((7919..).step_by(10))
            {
                let ids = (0..ELEMENTS).map(|id| id * step % ELEMENTS);
                Shape::Fixed(len).batches(ids).for_each(|batch| store.load(&batch));
            }
            ensure!(store.keys() == ELEMENTS, "{self}: a store lost keys");
            return grown(store.pid(), before, ELEMENTS);
        }

        let Some(store) = collections.map(|open| open()).transpose()? else { return Ok(None) };
        let before = baseline(store.pid())?;
        let len = if let Self::Big(.., len) = self { len } else { ELEMENTS };
        let mut workload = Workload::new(Population { keys: 1, len, scores: len });
        for start in (0..len).step_by(500) {
            let ids = start..start + 500;
            let batch = if let Self::Big(_, op, _) = self {
                let name = |id: usize| {
                    Name::new(format!("m{id:0digits$}", digits = 9 + id % 31).as_bytes())
                };
                let requests =
                    ids.map(|id| Request { name: name(id), ..workload.element(0, id) }).collect();
                workload.batch(op, requests)
            } else {
                let field = |id: usize| Request {
                    key: workload.name(id / 10),
                    name: Name::new(format!("field{}", id % 10).as_bytes()),
                    number: 0.0,
                };
                let requests = ids.map(field).collect();
                Batch { value: Name::new(b"ten bytes."), ..workload.batch(Op::Hset, requests) }
            };
            collections::run_checked(&*store, &batch);
        }
        grown(store.pid(), before, if self == Self::SmallHashes { SMALL_HASHES } else { len })
    }
}

type Openers = (strings::Open, Option<collections::Open>);

/// Measures the chosen cells, and prints the tables.
pub fn run(
    selection: &Selection,
    our_strings: strings::Open,
    our_collections: collections::Open,
) -> Result<()> {
    let with_collections = |&Contender { name, kind, open }: &Contender<strings::Open>| {
        let twin = collections::peers::PEERS.iter().find(|peer| peer.name == name);
        Contender { name, kind, open: (open, twin.map(|twin| twin.open)) }
    };
    let peers: Vec<_> = strings::peers::PEERS.iter().map(with_collections).collect();
    let contenders =
        selection.contenders((our_strings, Some(our_collections)), &peers, "server")?;
    let cells = selection.cells.pick(Cell::all())?;
    let job = |cell: &Cell, contender: &Contender<Openers>| format!("{cell} {}", contender.name);

    if let Some(wanted) = process::job() {
        let mut jobs = cells.iter().flat_map(|cell| contenders.iter().map(move |it| (cell, it)));
        let (cell, contender) = jobs.find(|(a, b)| job(a, b) == wanted).context("unknown job")?;
        cell.measure(contender.open)?.inspect(|bytes| println!("{bytes}"));
        return Ok(());
    }

    let title = "Resident bytes a key or element, in all";
    let mut table = Comparison::start(title, Better::Lower, &contenders);
    let mut rows = Vec::new();
    for cell in &cells {
        let measure = |it| Ok(process::in_fresh_process(&job(cell, it))?.pop());
        let figures: Vec<_> = contenders.iter().map(measure).collect::<Result<_>>()?;
        table.row(cell, &figures);
        rows.push((cell, figures));
    }

    let title = "Resident bytes beyond the payload, mean of each series";
    let mut table = Comparison::start(title, Better::Lower, &contenders);
    for series in rows.chunk_by(|a, b| a.0.series() == b.0.series()) {
        let overhead = |contender: usize| {
            let total: f64 = series.iter().map(|row| row.1[contender]).sum::<Option<_>>()?;
            Some(total / series.len() as f64 - series[0].0.payload_bytes())
        };
        table.row(series[0].0.series(), &(0..contenders.len()).map(overhead).collect::<Vec<_>>());
    }
    table.summarise("Memory overhead", Kind::Server, |_| true);
    Ok(())
}
