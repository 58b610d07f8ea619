//! Hit ratios of `shardis replay` and the peers, over a folder of access traces.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result};
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{DefaultHashBuilder, OptionsBuilder, UnitWeighter};

use crate::process::output;
use crate::{Contender, Kind, Selection, report};

/// Returns the percentage of hits at a capacity.
type Replay = fn(&Trace, usize) -> Result<f64>;

const PEERS: &[Contender<Replay>] = &[
    Contender { name: "quick_cache", kind: Kind::Library, open: replay_quick_cache },
    Contender { name: "moka", kind: Kind::Library, open: replay_moka },
];

struct TraceFile(PathBuf);

impl fmt::Display for TraceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.file_prefix().unwrap_or_default().display().fmt(f)
    }
}

struct Trace<'a> {
    keys: Vec<u64>,
    text: tempfile::NamedTempFile,
    binary: &'a Path,
}

impl<'a> Trace<'a> {
    fn read(file: &TraceFile, binary: &'a Path) -> Result<Self> {
        let lines = output(Command::new("xz").args(["--decompress", "--stdout"]).arg(&file.0))?;
        let keys = lines.lines().map(str::parse).collect::<Result<_, _>>();
        let mut text = tempfile::NamedTempFile::new()?;
        text.write_all(lines.as_bytes())?;
        Ok(Self {
            keys: keys.with_context(|| format!("{file}: a line is no number"))?,
            text,
            binary,
        })
    }

    /// 1%, 5% and 20% of the distinct keys, in sixteens; at least 512, and twice the one before.
    fn capacities(&self) -> [usize; 3] {
        let distinct = self.keys.iter().collect::<HashSet<_, ahash::RandomState>>().len() as f64;
        let mut last = 256;
        [0.01, 0.05, 0.2].map(|share| {
            last = ((distinct * share / 16.0).round() as usize * 16).max(last * 2);
            last
        })
    }

    fn percent_hits(&self, mut get_else_set: impl FnMut(usize, u64) -> bool) -> f64 {
        let hits = self.keys.iter().enumerate().filter(|&(at, &key)| get_else_set(at, key)).count();
        100.0 * hits as f64 / self.keys.len() as f64
    }
}

fn replay_ours(trace: &Trace, capacity: usize) -> Result<f64> {
    let mut command = Command::new(trace.binary);
    command.arg("replay").arg(trace.text.path()).args(["--max-keys", &capacity.to_string()]);
    let text = output(&mut command)?;
    let ratio = text.lines().last().and_then(|line| line.strip_prefix("hit ratio: "));
    let ratio = ratio.and_then(|ratio| ratio.trim_end_matches('%').parse().ok());
    ratio.with_context(|| format!("no hit ratio in the output of `shardis replay`: {text}"))
}

fn replay_quick_cache(trace: &Trace, capacity: usize) -> Result<f64> {
    let options = OptionsBuilder::new()
        .shards(16)
        .weight_capacity(capacity as u64)
        .estimated_items_capacity(capacity)
        .build()?;
    let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
    let cache = quick_cache::sync::Cache::with_options(options, UnitWeighter, hasher, lifecycle);
    Ok(trace.percent_hits(|_, key| cache.get(&key).ok_or_else(|| cache.insert(key, ())).is_ok()))
}

fn replay_moka(trace: &Trace, capacity: usize) -> Result<f64> {
    let builder = moka::sync::Cache::builder().max_capacity(capacity as u64);
    let cache = builder.build_with_hasher(ahash::RandomState::new());
    Ok(trace.percent_hits(|at, key| {
        // It evicts only here, so between calls it may hold 64 keys more than the others.
        if at % 64 == 0 {
            cache.run_pending_tasks();
        }
        cache.get(&key).ok_or_else(|| cache.insert(key, ())).is_ok()
    }))
}

/// Replays each chosen `NAME.txt.xz` in `folder`, and prints the table.
pub fn run(selection: &Selection, folder: &Path, binary: &Path) -> Result<()> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut paths: Vec<_> = entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    paths.retain(|path| path.to_string_lossy().ends_with(".txt.xz"));
    paths.sort();
    let files = selection.cells.pick(paths.into_iter().map(TraceFile))?;
    let contenders = selection.contenders(replay_ours as Replay, PEERS, "all")?;

    let mut columns = vec!["trace/capacity"];
    columns.extend(contenders.iter().map(|contender| contender.name));
    columns.extend((contenders.len() > 1).then_some("points over the better peer"));
    report::head("Hit ratio, %", &columns);
    let print = |name: String, figures: &[f64]| {
        let figures = figures.iter().map(|figure| format!("{figure:.2}"));
        report::row(&[name].into_iter().chain(figures).collect::<Vec<_>>());
    };

    let mut rows = Vec::new();
    for file in &files {
        let trace = Trace::read(file, binary)?;
        for capacity in trace.capacities() {
            let ratios = contenders.iter().map(|it| (it.open)(&trace, capacity));
            let mut figures: Vec<_> = ratios.collect::<Result<_>>()?;
            let best = figures[1..].iter().copied().reduce(f64::max);
            figures.extend(best.map(|best| figures[0] - best));
            print(format!("{file}/{capacity}"), &figures);
            rows.push(figures);
        }
    }
    let mean = |column: usize| rows.iter().map(|row| row[column]).sum::<f64>() / rows.len() as f64;
    print("**mean**".into(), &(0..columns.len() - 1).map(mean).collect::<Vec<_>>());
    Ok(())
}
