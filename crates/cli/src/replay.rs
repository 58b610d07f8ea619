//! `shardis replay`: the hit ratio that a cache of some size would have on an access log.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use shardis::prelude::*;
use shardis::{Eviction, Stats, Store};

/// No real key is this long, so such a line means that the file is not a log.
const MAX_LINE_BYTES: usize = 1 << 20;
/// Any fixed seed makes each run give the same answer.
const SEED: u64 = 0x5EED;
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// Run an access log through a cache, getting each key and setting it on a miss
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
pub struct Replay {
    /// The log, with one key a line, or - for standard input
    file: PathBuf,
    /// The most keys that the cache holds. Give a list, such as 1000,10000, to compare sizes
    #[arg(long, group = "limit", value_name = "N", value_delimiter = ',')]
    max_keys: Vec<usize>,
    /// The most memory that the cache holds, such as 64mb. Give a list to compare sizes
    #[arg(long, group = "limit", value_name = "SIZE", value_delimiter = ',', value_parser = crate::parse_bytes)]
    max_memory: Vec<usize>,
    /// The size of the value stored for each key
    #[arg(long, value_name = "SIZE", default_value = "16", value_parser = crate::parse_bytes)]
    value_size: usize,
}

/// A cache under test.
struct Candidate {
    /// The cache's limits, as they are printed.
    size: String,
    store: Store,
}

impl Candidate {
    fn new(max_keys: Option<usize>, max_memory: Option<usize>) -> Result<Self> {
        let mut builder = Store::builder().seed(SEED);
        let mut limits = Vec::new();
        if let Some(keys) = max_keys {
            builder = builder.max_keys(keys, Eviction::AllKeys);
            limits.push(format!("{keys} keys"));
        }
        if let Some(bytes) = max_memory {
            builder = builder.max_memory(bytes, Eviction::AllKeys);
            limits.push(HumanBytes(bytes as u64).to_string());
        }
        Ok(Self { size: limits.join(", "), store: builder.open()? })
    }
}

fn hit_percent(stats: &Stats) -> f64 {
    100.0 * stats.hits as f64 / (stats.hits + stats.misses) as f64
}

fn held(stats: &Stats) -> String {
    format!("{} keys in {}", stats.keys, HumanBytes(stats.bytes as u64))
}

/// The distinct limits in ascending order, or a single `None` if there are none.
fn choices(limits: &[usize]) -> Vec<Option<usize>> {
    let distinct: BTreeSet<_> = limits.iter().copied().map(Some).collect();
    if distinct.is_empty() { vec![None] } else { distinct.into_iter().collect() }
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let mut candidates = Vec::new();
        for max_keys in choices(&self.max_keys) {
            for max_memory in choices(&self.max_memory) {
                candidates.push(Candidate::new(max_keys, max_memory)?);
            }
        }
        ensure!(
            self.value_size <= shardis::limits::MAX_STRING_BYTES,
            "a value can take at most 512 MiB"
        );
        self.feed(&candidates).with_context(|| format!("cannot replay {}", self.file.display()))?;

        let stats = candidates[0].store.stats()?;
        let requests = stats.hits + stats.misses;
        ensure!(requests > 0, "{} has no keys", self.file.display());
        let mut out = io::stdout().lock();
        writeln!(out, "requests: {requests}")?;
        if candidates.len() == 1 {
            writeln!(out, "hits: {}\nevictions: {}", stats.hits, stats.evictions)?;
            writeln!(out, "held at the end: {}", held(&stats))?;
            return Ok(writeln!(out, "hit ratio: {:.2}%", hit_percent(&stats))?);
        }
        let width = candidates.iter().map(|it| it.size.len()).max().unwrap_or(0);
        writeln!(out, "{:>width$}  hit ratio  held at the end", "size")?;
        for Candidate { size, store } in &candidates {
            let stats = store.stats()?;
            writeln!(out, "{size:>width$}  {:>8.2}%  {}", hit_percent(&stats), held(&stats))?;
        }
        Ok(())
    }

    fn open(&self) -> Result<(Box<dyn Read>, ProgressBar)> {
        let style = ProgressStyle::with_template;
        if self.file.as_os_str() == "-" {
            let spinner = ProgressBar::no_length().with_style(style("{spinner} {bytes}")?);
            return Ok((Box::new(io::stdin()), spinner));
        }
        let file = File::open(&self.file)?;
        let bar = ProgressBar::new(file.metadata()?.len());
        Ok((Box::new(file), bar.with_style(style("{wide_bar} {bytes}/{total_bytes} {eta}")?)))
    }

    fn feed(&self, candidates: &[Candidate]) -> Result<()> {
        let (input, progress) = self.open()?;
        let mut input = BufReader::with_capacity(64 << 10, progress.wrap_read(input));
        let value = vec![0; self.value_size];
        let mut line = Vec::new();
        for number in 1.. {
            let room = MAX_LINE_BYTES + 1 - line.len();
            input.by_ref().take(room as u64).read_until(b'\n', &mut line)?;
            let end = match line.len() {
                0 => break,
                len @ ..=MAX_LINE_BYTES => len,
                // Lines may end in CR alone. The bytes after the last CR stay for the next
                // iteration.
                _ => {
                    1 + line
                        .rfind_byte(b'\r')
                        .with_context(|| format!("line {number} is longer than 1 MiB"))?
                }
            };
            ensure!(
                !line.contains(&0),
                "line {number} has a NUL byte: is the file compressed, or UTF-16?"
            );
            let text = line[..end].strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line[..end]);
            for key in text.split_str("\r").map(<[u8]>::trim_ascii).filter(|key| !key.is_empty()) {
                for Candidate { store, .. } in candidates {
                    if store.get_with(key, |_| ())?.is_none() {
                        store.set(key, &value).with_context(|| format!("line {number}"))?;
                    }
                }
            }
            line.drain(..end);
        }
        progress.finish_and_clear();
        Ok(())
    }
}
