//! How each command's time and memory grow with ten times the data.

use anyhow::{Context, Error, Result};
use harness::report::{self, figure};
use harness::{Cells, median, turns};

use super::interfaces::{Interface, Ours};
use super::setting::{SMALL, Setting};
use super::workloads::{Complexity, WORKLOADS};

/// Both sizes are past those at which collections are packed and strings are inline. Both have as much
/// data in all, or the smaller alone would fit in the processor's caches.
const BASE: Setting = Setting { elements: 1000, value_bytes: 10_000, calls: 320, ..SMALL };
const TENFOLD: Setting = Setting { elements: 10_000, value_bytes: 100_000, calls: 32, ..BASE };

/// The factor that a complexity allows from a thousand elements to ten thousand.
fn allowed(complexity: Complexity) -> f64 {
    match complexity {
        Complexity::Constant => 1.0,
        Complexity::Logarithmic => 4.0 / 3.0,
        Complexity::Linear => 10.0,
        Complexity::Linearithmic => 40.0 / 3.0,
    }
}

pub fn run(cells: &Cells) -> Result<()> {
    let stores = [Ours::open(Interface::Typed, &BASE)?, Ours::open(Interface::Typed, &TENFOLD)?];
    let columns = ["command", "ns", "ns at 10x", "time", "allowed", "excess", "memory"];
    report::head("Growth at ten times the size", &columns);
    let names = cells.pick(WORKLOADS.iter().map(|it| it.name()))?;
    for workload in WORKLOADS.iter().filter(|it| names.contains(&it.name())) {
        let (plans, mut samples) =
            ([BASE.plan(workload)?, TENFOLD.plan(workload)?], [vec![], vec![]]);
        for size in turns(5, 2) {
            samples[size].push(stores[size].time(&plans[size])?.context("no typed call")?);
        }
        let ([base, tenfold], allowed) = (samples.map(median), allowed(workload.complexity));
        let held = |size: usize| Ok::<_, Error>(stores[size].store.stats()?.bytes as f64);
        // A workload on the whole store has no keys for each call.
        let share = if workload.request.ends_with('#') { 1 } else { BASE.calls / TENFOLD.calls };
        let memory = share as f64 * held(1)? / held(0)?;
        let figures = [base, tenfold, tenfold / base, allowed, tenfold / base / allowed, memory];
        report::row(&[&[workload.name().to_owned()][..], &figures.map(figure)].concat());
    }
    Ok(())
}
