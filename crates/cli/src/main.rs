//! The `shardis` command.

#![forbid(unsafe_code)]

mod inspect;
mod migrate;
mod replay;
mod serve;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// Redis's data structures as a library, from the command line
#[derive(Parser)]
#[command(name = "shardis", version)]
enum Command {
    Inspect(inspect::Inspect),
    Migrate(migrate::Migrate),
    Replay(replay::Replay),
    Serve(serve::Serve),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Inspect(inspect) => inspect.run(),
        Command::Migrate(migrate) => migrate.run(),
        Command::Replay(replay) => replay.run(),
        Command::Serve(serve) => serve.run(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// A mistyped URL must not become the name of a folder, or be shown as one, with its password.
fn is_url(place: &str) -> bool {
    let has_port = place.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let has_login = place.contains('@') && !place.starts_with(['.', '/']);
    place.contains(":/") || (has_port || has_login) && !Path::new(place).exists()
}

/// A store with what an RDB file or a data folder holds, which is only read.
fn load(path: &Path) -> shardis::Result<shardis::Store> {
    let store = shardis::Store::new();
    if path.is_dir() { store.load_folder(path) } else { store.load_rdb(path) }.map(|()| store)
}

/// As [`load`], without what shardis lacks, and a list of that.
fn load_supported(
    path: &Path,
) -> shardis::Result<(shardis::Store, Vec<shardis::persistence::Skipped>)> {
    let store = shardis::Store::new();
    store.load_supported(path).map(|skipped| (store, skipped))
}

fn parse_bytes(text: &str) -> Result<usize, &'static str> {
    shardis_session::parse_memory(text.as_bytes())
        .ok_or("expected a size such as 4096, 100kb, 64mb or 2gb")
}
