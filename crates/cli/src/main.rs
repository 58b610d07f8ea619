//! The `shardis` command.

mod replay;

use clap::Parser;

/// Redis's data structures as a library, from the command line
#[derive(Parser)]
#[command(name = "shardis", version)]
enum Command {
    Replay(replay::Replay),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Replay(replay) => replay.run(),
    }
}

/// Reads `64mb` as 64 × 2²⁰ bytes, as Redis does.
fn parse_bytes(text: &str) -> anyhow::Result<usize> {
    Ok(parse_size::Config::new().with_binary().parse_size(text)?.try_into()?)
}
