//! Throughput on hashes, sorted sets, lists and sets.
//!
//! Cells over the same collections form a group. Its first command builds them from nothing, the
//! next ones leave them as they are, and a last may empty them.

pub(crate) mod peers;
mod store;
pub(crate) mod workload;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
pub use store::{Collections, Driver, Open};
pub use workload::Batch;
use workload::{Population, Workload};

use crate::process::trim_heap;
use crate::report::{Better, Comparison, millions, short};
use crate::timing::{Cursor, time};
use crate::{Kind, Selection, Timing};

const VALUE: &[u8] = b"sixteen byte val";
/// How many keys, of how many elements each.
const SIZES: [(usize, usize); 6] =
    [(1, 10), (1, 40), (1, 500), (1, 1_000_000), (100_000, 10), (100_000, 40)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Hset,
    Hget,
    Hgetall,
    Hincrby,
    Zadd,
    Zscore,
    Zrank,
    Zrange,
    Zrangebyscore,
    Zincrby,
    Zpopmin,
    Lpush,
    Lrange,
    Rpop,
    Sadd,
    Sismember,
    Sinter,
}

/// Each command with its name and its type's, in the order in which they run.
const OPS: [(Op, &str, &str); 17] = [
    (Op::Hset, "hset", "hash"),
    (Op::Hget, "hget", "hash"),
    (Op::Hgetall, "hgetall", "hash"),
    (Op::Hincrby, "hincrby", "hash"),
    (Op::Zadd, "zadd", "zset"),
    (Op::Zscore, "zscore", "zset"),
    (Op::Zrank, "zrank", "zset"),
    (Op::Zrange, "zrange", "zset"),
    (Op::Zrangebyscore, "zrangebyscore", "zset"),
    (Op::Zincrby, "zincrby", "zset"),
    (Op::Zpopmin, "zpopmin", "zset"),
    (Op::Lpush, "lpush", "list"),
    (Op::Lrange, "lrange", "list"),
    (Op::Rpop, "rpop", "list"),
    (Op::Sadd, "sadd", "set"),
    (Op::Sismember, "sismember", "set"),
    (Op::Sinter, "sinter", "set"),
];

impl Op {
    fn name(self) -> &'static str {
        OPS[self as usize].1
    }

    fn family(self) -> &'static str {
        OPS[self as usize].2
    }

    /// Whether it reads many elements.
    fn is_bulk(self) -> bool {
        matches!(
            self,
            Self::Hgetall | Self::Zrange | Self::Zrangebyscore | Self::Lrange | Self::Sinter
        )
    }

    /// The command that builds this one's collections.
    fn builder(self) -> Self {
        OPS.iter().find(|(_, _, family)| *family == self.family()).map_or(self, |first| first.0)
    }
}

#[derive(Clone, Copy, Debug)]
struct Cell {
    op: Op,
    population: Population,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Population { keys, len, scores } = self.population;
        write!(f, "{}/{}/{}-of-{}", self.op.family(), self.op.name(), short(keys), short(len))?;
        match self.op.builder() {
            Op::Zadd => f.write_str(if scores == len { "/distinct" } else { "/tied" }),
            _ => Ok(()),
        }
    }
}

impl Cell {
    fn all() -> Vec<Self> {
        let mut cells = Vec::new();
        for family in OPS.chunk_by(|a, b| a.2 == b.2) {
            for (keys, len) in SIZES {
                let tied = (family[0].0 == Op::Zadd).then_some((len / 5).min(10));
                for scores in [len].into_iter().chain(tied) {
                    cells.extend(family.iter().map(|&(op, ..)| {
                        let keys = if op == Op::Sinter { keys.max(2) } else { keys };
                        Self { op, population: Population { keys, len, scores } }
                    }));
                }
            }
        }
        cells
    }

    /// What its collections are built from: cells for which this is equal share them.
    fn contents(&self) -> (Op, &'static [u8], Population) {
        (self.op.builder(), if self.op == Op::Hincrby { b"0" } else { VALUE }, self.population)
    }
}

/// Measures the chosen cells, and prints the table.
pub fn run(selection: &Selection, timing: Timing, ours: Open) -> Result<()> {
    let cells = selection.cells.pick(Cell::all())?;
    let contenders = selection.contenders(ours, &peers::PEERS[..2], "all")?;
    let title = "Collections, million commands a second";
    let mut table = Comparison::start(title, Better::Higher, &contenders);

    for cells in cells.chunk_by(|a, b| a.contents() == b.contents()) {
        trim_heap();
        let (builder, value, population) = cells[0].contents();
        let mut workload = Workload::new(population);
        let fill = workload.once_each(builder, value);
        let elements = population.keys * population.len;
        let stores: Vec<_> = contenders.iter().map(|it| (it.open)()).collect::<Result<_>>()?;
        let mut filled = vec![false; stores.len()];

        for cell in cells {
            let empties = matches!(cell.op, Op::Zpopmin | Op::Rpop);
            let requests = match cell.op {
                op if op == builder => Vec::new(),
                op if empties => workload.once_each(op, value),
                op => workload.steady(op),
            };
            let cursors: Vec<_> = stores.iter().map(|_| Cursor::default()).collect();
            let rates = timing.interleave(stores.len(), |turn| {
                let (store, filled) = (&*stores[turn], &mut filled[turn]);
                if cell.op == builder {
                    return timing.passes(elements, || {
                        store.clear();
                        *filled = true;
                        Ok(run_all(store, &fill))
                    });
                }
                let mut ensure_filled = || {
                    if !std::mem::replace(filled, !empties) {
                        run_all(store, &fill);
                    }
                };
                if empties {
                    return timing.passes(elements, || {
                        ensure_filled();
                        Ok(run_all(store, &requests))
                    });
                }
                ensure_filled();
                Ok(timing.steady(1, |_| run_checked(store, cursors[turn].next(&requests))))
            })?;
            table.row(cell, &millions(rates));
        }
    }

    let is_bulk = |cell: &str| {
        OPS.iter().any(|(op, name, _)| op.is_bulk() && cell.split('/').nth(1) == Some(name))
    };
    table.summarise("kevy, single elements", Kind::Library, |cell| !is_bulk(cell));
    table.summarise("kevy, bulk reads", Kind::Library, is_bulk);
    let is_huge_zset = |cell: &str| cell.starts_with("zset") && cell.contains("-of-1m");
    table.summarise("kevy, sorted sets of a million", Kind::Library, is_huge_zset);
    table.summarise("Redis, pipelined by 32", Kind::Server, |_| true);
    Ok(())
}

fn run_all(store: &dyn Driver, batches: &[Batch]) -> Duration {
    time(|| batches.iter().for_each(|batch| _ = run_checked(store, batch)))
}

/// Returns how many commands it ran.
pub(crate) fn run_checked(store: &dyn Driver, batch: &Batch) -> usize {
    assert_eq!(store.run(batch), batch.items, "wrong amount of data from {}", batch.op.name());
    batch.requests.len()
}
