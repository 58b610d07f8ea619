//! How each command's time and memory grow with ten times the data.

use anyhow::{Context, Result};
use harness::report::{self, figure};
use harness::{Cells, median, turns};

use super::interfaces::{Interface, Ours};
use super::setting::{SMALL, Setting};
use super::workloads::{Complexity, WORKLOADS};

/// Both sizes are past those at which collections are packed and strings are inline.
const BASE: Setting = Setting { elements: 1000, value_bytes: 10_000, calls: 64, ..SMALL };
const TENFOLD: Setting = Setting { elements: 10_000, value_bytes: 100_000, ..BASE };
/// Written before the calls, or the smaller size alone would be in the processor's caches.
const BALLAST_BYTES: usize = 96 << 20;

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
    let mut leads = Vec::new();
    for workload in WORKLOADS.iter().filter(|it| names.contains(&it.name())) {
        let (mut plans, mut samples) =
            ([BASE.plan(workload)?, TENFOLD.plan(workload)?], [vec![], vec![]]);
        for plan in &mut plans {
            plan.setup.setrange("ballast", BALLAST_BYTES as isize, "x").del("ballast");
        }
        for size in turns(5, 2) {
            samples[size].push(stores[size].time(&plans[size])?.context("no typed call")?);
        }
        let ([base, tenfold], allowed) = (samples.map(median), allowed(workload.complexity));
        let memory = stores[1].store.stats()?.bytes as f64 / stores[0].store.stats()?.bytes as f64;
        let figures = [base, tenfold, tenfold / base, allowed, tenfold / base / allowed, memory];
        report::row(&[&[workload.name().to_owned()][..], &figures.map(figure)].concat());
        leads.push((workload.name(), allowed * base / tenfold));
    }
    report::summarise("Allowed growth over measured", &leads);
    Ok(())
}
