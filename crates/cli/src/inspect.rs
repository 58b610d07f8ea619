//! `shardis inspect`: where the memory of a file's or a folder's data would go.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{HumanBytes, HumanCount};
use shardis::inspect::{Group, InspectOptions, KeySize, Report};

const BAR_CELLS: usize = 20;

/// Find the big keys in an RDB file or a data folder, without changing it
#[derive(clap::Args)]
pub struct Inspect {
    /// The RDB file or data folder
    path: PathBuf,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
    /// How many entries each list has
    #[arg(long, default_value_t = InspectOptions::default().top, value_name = "N")]
    top: usize,
    /// How many parts of a key's name, each ending in a colon, make its prefix
    #[arg(long, default_value_t = InspectOptions::default().prefix_parts, value_name = "N")]
    prefix_parts: usize,
    /// Warn of strings longer than this
    #[arg(long, default_value_t = InspectOptions::default().max_value_bytes, value_name = "SIZE", value_parser = crate::parse_bytes)]
    max_value: usize,
    /// Warn of collections with more elements than this
    #[arg(long, default_value_t = InspectOptions::default().max_elements, value_name = "N")]
    max_elements: usize,
    /// Warn of key names longer than this
    #[arg(long, default_value_t = InspectOptions::default().max_key_bytes, value_name = "SIZE", value_parser = crate::parse_bytes)]
    max_name: usize,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let is_url = crate::is_url(&self.path.to_string_lossy());
        ensure!(
            !is_url,
            "only a file or a folder can be inspected: `shardis migrate` copies a server to one"
        );
        let mut options = InspectOptions::default();
        options.top = self.top;
        options.prefix_parts = self.prefix_parts;
        options.max_value_bytes = self.max_value;
        options.max_elements = self.max_elements;
        options.max_key_bytes = self.max_name;
        let (store, skipped) = crate::load_supported(&self.path)?;
        let report = store.inspect_with(&options)?;
        let skipped: Vec<_> = skipped.iter().map(ToString::to_string).collect();
        let text = if self.json {
            let mut json = serde_json::to_value(&report)?;
            json["skipped"] = skipped.into();
            serde_json::to_string_pretty(&json)?
        } else if skipped.is_empty() {
            tables(&report)
        } else {
            format!(
                "{}\n\nNot counted, since shardis lacks it\n {}",
                tables(&report),
                skipped.join("\n ")
            )
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

fn count(number: usize) -> String {
    HumanCount(number as u64).to_string()
}

fn bytes(number: usize) -> String {
    HumanBytes(number as u64).to_string()
}

fn tables(report: &Report) -> String {
    let Group { keys: total, without_ttl, .. } = report.total;
    let mut shards: Vec<_> = report.by_shard.clone();
    shards.sort_by_key(|shard| shard.bytes);
    let picks = [("fullest", shards.len() - 1), ("median", shards.len() / 2), ("emptiest", 0)];
    let picks = picks.map(|(word, at)| {
        let mut shard = shards[at].clone();
        shard.name = format!("{} ({word})", shard.name);
        shard
    });
    let mut parts = vec![
        format!(
            "{} keys take {}. {} have no TTL.",
            count(total),
            bytes(report.total.bytes),
            count(without_ttl)
        ),
        groups("Memory by type", &report.by_type),
        groups("Memory by prefix", &report.by_prefix),
        groups(
            &format!("Balance of {} shards", shards.len()),
            if total > 0 { &picks } else { &[] },
        ),
        keys("Biggest keys", &report.biggest_by_bytes, ("memory", bytes)),
        keys("Most elements", &report.biggest_by_elements, ("elements", count)),
        keys("Biggest keys with no TTL", &report.biggest_without_ttl, ("memory", bytes)),
    ];
    parts.extend(report.warnings.iter().map(|warning| {
        let title = format!(
            "Warning: keys with over {} {}: {}",
            count(warning.limit),
            warning.measure,
            count(warning.keys)
        );
        keys(&title, &warning.worst, (warning.measure, count))
    }));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn groups(title: &str, groups: &[Group]) -> String {
    let row = |it: &Group| {
        ([it.name.clone(), count(it.keys), count(it.without_ttl), bytes(it.bytes)], it.bytes)
    };
    table(title, ["", "keys", "no TTL", "memory"], groups.iter().map(row).collect())
}

fn keys(title: &str, keys: &[KeySize], (measure, show): (&str, fn(usize) -> String)) -> String {
    let row = |it: &KeySize| {
        ([it.key.clone(), it.db.to_string(), it.kind.into(), show(it.size)], it.size)
    };
    table(title, ["", "db", "type", measure], keys.iter().map(row).collect())
}

/// Formats a table with a bar beside each row. A row is its cells, and the size that its bar shows.
fn table(title: &str, header: [&str; 4], rows: Vec<([String; 4], usize)>) -> String {
    let Some(most) = rows.iter().map(|(_, size)| *size).max() else { return String::new() };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for (cells, size) in rows {
        table.add_row(
            cells.into_iter().chain(["█".repeat((size * BAR_CELLS).div_ceil(most.max(1)))]),
        );
    }
    table
        .column_iter_mut()
        .take(4)
        .skip(1)
        .for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    format!("{title}\n{}", table.trim_fmt())
}
