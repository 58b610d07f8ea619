//! Compares shardis with its peers. `benches/README.md` gives the method.

mod adapters;
mod asynchronous;
mod chart;
mod deletion;
mod loading;
mod persistence;
mod recipes;
mod remote;
mod sweep;

use std::path::PathBuf;

use clap::Parser;
use harness::{
    Cells, Selection, Timing, bloom, collections, hits, memory, server, stalls, strings,
};

#[derive(clap::Args)]
struct Timed {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    timing: Timing,
}

#[derive(clap::Args)]
struct Binary {
    /// The shardis program, built with --release
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/release/shardis"))]
    binary: PathBuf,
}

/// Compares shardis with its peers, and prints Markdown tables
#[derive(Parser)]
enum Compare {
    /// Throughput on strings
    Strings {
        #[command(flatten)]
        timed: Timed,
        /// Read with the methods that lend, rather than those that return owned values
        #[arg(long)]
        borrowed: bool,
    },
    /// Owned reads, a 95/5 mix and get-else-set at a limit, beside quick_cache
    CachePath(Timed),
    /// Throughput on hashes, sorted sets, lists and sets
    Collections {
        #[command(flatten)]
        timed: Timed,
        /// Read with the methods that lend, rather than those that return owned values
        #[arg(long)]
        borrowed: bool,
    },
    /// Throughput of the Bloom filter
    Bloom(Timed),
    /// Resident bytes a key or element
    Memory(Selection),
    /// The slowest inserts while growing to 10 million keys
    Stalls(Selection),
    /// How long deleting a huge value holds its shard
    Deletion,
    /// Saving, loading and logging
    Persistence(Cells),
    /// Each recipe, and a cache hit beside moka's
    Recipes,
    /// The loading cache beside moka and quick_cache, and the limiter beside governor
    Loading,
    /// Futures beside blocking calls, and beside redis-rs's
    Async,
    /// `Remote` beside redis-rs, and `migrate` beside redis-cli
    Remote,
    /// Every command through every interface, beside Redis
    Sweep(Cells),
    /// How each command's time and memory grow with ten times the data
    Growth(Cells),
    /// Draws the README's chart
    Chart {
        /// What `strings`, `collections`, `memory` and `sweep` printed
        output: PathBuf,
        /// The SVG file to write
        chart: PathBuf,
    },
    /// Hit ratios over a folder of access traces
    Hits {
        /// A folder of NAME.txt.xz files, each with one decimal key a line
        #[arg(long)]
        traces: PathBuf,
        #[command(flatten)]
        binary: Binary,
        #[command(flatten)]
        selection: Selection,
    },
    /// `shardis serve` under redis-benchmark
    Server {
        #[command(flatten)]
        binary: Binary,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        load: server::Load,
    },
}

fn main() -> anyhow::Result<()> {
    use adapters::{open_cache, open_collections, open_filter, open_strings};
    match Compare::parse() {
        Compare::Strings { timed, borrowed } => {
            let open = if borrowed { open_strings::<false> } else { open_strings::<true> };
            strings::run(&timed.selection, timed.timing, open)
        }
        Compare::CachePath(timed) => {
            strings::cache_path::run(&timed.selection, timed.timing, open_cache)
        }
        Compare::Collections { timed, borrowed } => {
            let open = if borrowed { open_collections::<false> } else { open_collections::<true> };
            collections::run(&timed.selection, timed.timing, open)
        }
        Compare::Bloom(timed) => bloom::run(&timed.selection, timed.timing, open_filter),
        Compare::Memory(selection) => {
            memory::run(&selection, open_strings::<false>, open_collections::<false>)
        }
        Compare::Stalls(selection) => stalls::run(&selection, open_strings::<false>),
        Compare::Deletion => deletion::run(),
        Compare::Persistence(cells) => persistence::run(&cells),
        Compare::Recipes => recipes::run(),
        Compare::Loading => loading::run(),
        Compare::Async => asynchronous::run(),
        Compare::Remote => remote::run(),
        Compare::Sweep(cells) => sweep::run(&cells),
        Compare::Growth(cells) => sweep::growth::run(&cells),
        Compare::Chart { output, chart } => chart::run(&output, &chart),
        Compare::Hits { traces, binary, selection } => {
            hits::run(&selection, &traces, &binary.binary)
        }
        Compare::Server { binary, selection, load } => {
            server::run(&selection, load, &binary.binary)
        }
    }
}
