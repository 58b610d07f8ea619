//! Bloom filters, filled to their capacity at a 1% error rate.

use std::fmt;

use anyhow::{Result, ensure};
use fastbloom::BloomFilter;

use crate::report::{Better, Comparison, millions, short};
use crate::strings::Batch;
use crate::strings::workload::Shape;
use crate::timing::{Cursor, time};
use crate::{Contender, Kind, Selection, Timing};

const ERROR_RATE: f64 = 0.01;

/// Opens a filter for a capacity and an error rate.
pub type Open = fn(usize, f64) -> Result<Box<dyn Filter>>;

/// A Bloom filter.
pub trait Filter: Sync {
    /// Adds an item.
    fn add(&mut self, item: &[u8]);

    /// Whether the item may have been added.
    fn contains(&self, item: &[u8]) -> bool;

    /// Its size.
    fn bytes(&self) -> usize;

    /// Adds each key of a batch.
    fn add_all(&mut self, batch: &Batch) {
        batch.requests().for_each(|request| self.add(request.key));
    }

    /// How many keys of a batch it claims.
    fn count(&self, batch: &Batch) -> usize {
        batch.requests().filter(|request| self.contains(request.key)).count()
    }
}

impl<S: std::hash::BuildHasher + Sync> Filter for BloomFilter<S> {
    #[inline]
    fn add(&mut self, item: &[u8]) {
        self.insert(item);
    }
    #[inline]
    fn contains(&self, item: &[u8]) -> bool {
        BloomFilter::contains(self, item)
    }
    fn bytes(&self) -> usize {
        self.num_bits() / 8
    }
}

/// Its default hash is stable, as a stored filter needs; ahash is quicker but is not.
const PEERS: &[Contender<Open>] = &[
    Contender {
        name: "fastbloom",
        kind: Kind::Library,
        open: |items, rate| Ok(Box::new(BloomFilter::with_false_pos(rate).expected_items(items))),
    },
    Contender {
        name: "fastbloom+ahash",
        kind: Kind::Library,
        open: |items, rate| {
            let builder = BloomFilter::with_false_pos(rate).hasher(ahash::RandomState::new());
            Ok(Box::new(builder.expected_items(items)))
        },
    },
];

struct Cell {
    op: &'static str,
    items: usize,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.op, short(self.items))
    }
}

/// Measures the chosen cells, and prints the tables.
pub fn run(selection: &Selection, timing: Timing, ours: Open) -> Result<()> {
    let cells =
        [100_000, 10_000_000].map(|items| ["add", "hit", "miss"].map(|op| Cell { op, items }));
    let cells = selection.cells.pick(cells.into_iter().flatten())?;
    let contenders = selection.contenders(ours, PEERS, "all")?;
    let mut table =
        Comparison::start("Bloom filter, million items a second", Better::Higher, &contenders);
    let mut notes = Vec::new();

    for cells in cells.chunk_by(|a, b| a.items == b.items) {
        let items = cells[0].items;
        let present: Vec<_> = Shape::Fixed(16).batches(0..items).collect();
        let absent: Vec<_> = Shape::Fixed(16).batches(items..items + 1_000_000).collect();
        let fill = |contender: &Contender<Open>| -> Result<_> {
            let mut filter = (contender.open)(items, ERROR_RATE)?;
            Ok((time(|| present.iter().for_each(|batch| filter.add_all(batch))), filter))
        };
        let filters: Vec<_> = contenders.iter().map(|it| Ok(fill(it)?.1)).collect::<Result<_>>()?;

        for cell in cells {
            let cursor = Cursor::default();
            let rates = timing.interleave(filters.len(), |turn| {
                if cell.op == "add" {
                    return timing.passes(items, || Ok(fill(&contenders[turn])?.0));
                }
                Ok(timing.steady(1, |_| {
                    let batch = cursor.next(if cell.op == "hit" { &present } else { &absent });
                    let found = filters[turn].count(batch);
                    assert!(cell.op == "miss" || found == batch.len(), "a false negative");
                    batch.len()
                }))
            })?;
            table.row(cell, &millions(rates));
        }

        let each = |figure: &dyn Fn(&dyn Filter) -> f64| -> Vec<_> {
            filters.iter().map(|filter| Some(figure(&**filter))).collect()
        };
        let percent =
            each(&|it| absent.iter().map(|batch| it.count(batch)).sum::<usize>() as f64 / 1e4);
        ensure!(
            percent.iter().flatten().all(|&it| it < 200.0 * ERROR_RATE),
            "errors: {percent:?}%"
        );
        notes.push((format!("false positives, %/{}", short(items)), percent));
        let bits = each(&|it| it.bytes() as f64 * 8.0 / items as f64);
        notes.push((format!("bits an item/{}", short(items)), bits));
    }

    table.summarise("fastbloom", Kind::Library, |_| true);
    let mut table =
        Comparison::start("Bloom filter, accuracy and size", Better::Lower, &contenders);
    notes.iter().for_each(|(name, figures)| table.row(name, figures));
    Ok(())
}
