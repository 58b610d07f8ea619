//! The `shardis` command.

mod replay;
mod serve;

use std::process::ExitCode;

use clap::Parser;

/// Redis's data structures as a library, from the command line
#[derive(Parser)]
#[command(name = "shardis", version)]
enum Command {
    Replay(replay::Replay),
    Serve(serve::Serve),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Replay(replay) => replay.run(),
        Command::Serve(serve) => serve.run(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn parse_bytes(text: &str) -> Result<usize, &'static str> {
    shardis_wire::parse_memory(text.as_bytes())
        .ok_or("expected a size such as 4096, 100kb, 64mb or 2gb")
}
