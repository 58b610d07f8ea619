//! Runs the commands of a log.

use std::sync::LazyLock;

use bstr::BStr;
use shardis_aof::Apply;
use shardis_keyspace::{FileProblem, Keyspace};
use shardis_resp::{Writer, parse_i64};

use crate::args::{Args, db_index, is};
use crate::context::{Caller, DataCommand, Handler, execute};
use crate::failure::{Failure, Outcome};
use crate::families::data_commands;
use crate::spec::WRITES;
use crate::table::Table;

/// The most memory that the reply buffer keeps between commands.
const KEPT_REPLY_BYTES: usize = 1 << 20;

static TABLE: LazyLock<Table<Handler>> = LazyLock::new(|| Table::new(data_commands()));

struct Replayer {
    staging: Keyspace,
    now_ms: u64,
    db: usize,
    /// Receives the replies, which are discarded.
    out: Writer,
}

/// Returns a function that replays a log's commands into `staging`, a keyspace whose clock stands
/// at zero. A relative time to live, which only old versions of Redis log, counts from `now_ms`.
pub fn replayer(staging: Keyspace, now_ms: u64) -> Box<Apply<'static>> {
    let mut replayer = Replayer { staging, now_ms, db: 0, out: Writer::default() };
    Box::new(move |args| {
        let name = || BStr::new(&args[0][..args[0].len().min(40)].to_ascii_uppercase()).to_string();
        let (command, outcome) = match TABLE.find(args) {
            Some(command) if command.has(WRITES) => (command.name, replayer.write(command, args)),
            _ if is(args[0], "select") => ("select", replayer.select(args)),
            _ => return Err(FileProblem::Unsupported(format!("the command {:?}", name()))),
        };
        outcome.map_err(|failure| {
            let why = failure.text(command);
            FileProblem::Damaged(format!("{} fails with {:?}", name(), BStr::new(&why)))
        })
    })
}

impl Replayer {
    fn select(&mut self, args: Args<'_>) -> Outcome {
        let [_, index] = args else { return Err(Failure::Arity) };
        self.db = db_index(index)?;
        Ok(())
    }

    fn write(&mut self, command: &DataCommand, args: Args<'_>) -> Outcome {
        if !command.takes(args.len()) {
            return Err(Failure::Arity);
        }
        let Some((at, ttl, unit_ms)) = relative_expiry(command.name, args) else {
            return self.run(command, args);
        };
        let deadline = ttl.saturating_add((self.now_ms / unit_ms) as i64).to_string();
        self.run(command, &[&args[..at], &[deadline.as_bytes()], &args[at + 1..]].concat())
    }

    fn run(&mut self, command: &DataCommand, args: Args<'_>) -> Outcome {
        let mut access = self.staging.access();
        access.select(self.db)?;
        self.out.clear(KEPT_REPLY_BYTES);
        execute((command, command.handler), args, Caller::Log, &mut access, &mut self.out).map(drop)
    }
}

/// Finds a relative time to live in a request. Returns the index of that argument, its value, and
/// its unit in milliseconds.
#[inline]
fn relative_expiry(name: &str, args: Args<'_>) -> Option<(usize, i64, u64)> {
    let position =
        |from: usize, word| Some(args.get(from..)?.iter().position(|it| is(it, word))? + from);
    let (at, unit_ms) = match name {
        "set" => match (position(3, "ex"), position(3, "px")) {
            (Some(at), _) => (at + 1, 1000),
            (_, at) => (at? + 1, 1),
        },
        "setex" | "expire" => (2, 1000),
        "psetex" | "pexpire" => (2, 1),
        "restore" if position(4, "absttl").is_none() => (2, 1),
        _ => return None,
    };
    Some((at, parse_i64(args.get(at)?).filter(|&ttl| ttl > 0)?, unit_ms))
}
