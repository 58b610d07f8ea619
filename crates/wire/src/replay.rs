//! Runs the commands of a log.

use std::sync::Arc;

use bstr::BStr;
use shardis_aof::Apply;
use shardis_keyspace::{FileProblem, Keyspace};
use shardis_resp::parse_i64;

use crate::args::{Args, is};
use crate::table::{self, WRITES};
use crate::{Host, Peer, Session};

/// The function that replays a log into a staging keyspace, whose clock stands at zero. A time to
/// live that is relative, as only old versions of Redis log, counts from `now_ms`.
pub fn replayer(staging: Keyspace, now_ms: u64) -> Box<Apply<'static>> {
    let host = Host::new(staging, Arc::default(), None);
    let mut session = Session::new(host.into(), Peer::local(0));
    Box::new(move |args| {
        let name = || BStr::new(&args[0][..args[0].len().min(40)].to_ascii_uppercase()).to_string();
        let spec = table::find(args).filter(|spec| spec.has(WRITES) || spec.name == "select");
        let spec =
            spec.ok_or_else(|| FileProblem::Unsupported(format!("the command {:?}", name())))?;
        let outcome = match relative_expiry(spec.name, args) {
            None => session.run_unanswered(spec, args),
            Some((at, ttl, unit_ms)) => {
                let deadline = ttl.saturating_add((now_ms / unit_ms) as i64).to_string();
                session.run_unanswered(
                    spec,
                    &[&args[..at], &[deadline.as_bytes()], &args[at + 1..]].concat(),
                )
            }
        };
        outcome.map_err(|failure| {
            let why = failure.text(spec.name);
            FileProblem::Damaged(format!("{} fails with {:?}", name(), BStr::new(&why)))
        })
    })
}

/// Where a command has a time from now, how long that is, and in what unit.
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
