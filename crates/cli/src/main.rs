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
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Whether `place` looks like a URL. The test is loose, since a mistyped URL that was taken for a
/// path could become a folder's name, or be printed with its password.
fn is_url(place: &str) -> bool {
    let has_port = place.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let has_login = place.contains('@') && !place.starts_with(['.', '/']);
    place.contains(":/") || (has_port || has_login) && !Path::new(place).exists()
}

/// Loads an RDB file or a data folder into a new store, without changing the source.
fn load(path: &Path) -> shardis::Result<shardis::Store> {
    let store = shardis::Store::new();
    if path.is_dir() {
        store.load_folder(path)?;
    } else {
        store.load_rdb(path)?;
    }
    Ok(store)
}

/// As [`load`], but skips what shardis does not support, and also returns a list of what it
/// skipped.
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
