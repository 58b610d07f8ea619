//! The commands, a file for each family. Where several things are wrong with a request, each handler
//! reports the one that Redis does, which is why some look at their key before their arguments.

mod admin;
mod bitmap;
mod blocking;
mod bloom;
mod client;
pub(crate) mod config;
mod connection;
mod counter;
mod dump;
mod generic;
mod geo;
mod hash;
mod hash_expiry;
mod hyperloglog;
mod info;
mod introspection;
mod list;
mod persistence;
pub(crate) mod pubsub;
mod scan;
#[cfg(feature = "scripts")]
mod scripting;
mod set;
mod stream;
mod string;
mod zset;
mod zset_range;

use crate::args::Args;
use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::table::{self, Family};

pub(crate) const FAMILIES: &[Family] = &[
    Family { name: "string", specs: string::SPECS },
    Family { name: "string", specs: counter::SPECS },
    Family { name: "bitmap", specs: bitmap::SPECS },
    Family { name: "hash", specs: hash::SPECS },
    Family { name: "hash", specs: hash_expiry::SPECS },
    Family { name: "list", specs: list::SPECS },
    Family { name: "set", specs: set::SPECS },
    Family { name: "sorted-set", specs: zset::SPECS },
    Family { name: "sorted-set", specs: zset_range::SPECS },
    Family { name: "stream", specs: stream::SPECS },
    Family { name: "geo", specs: geo::SPECS },
    Family { name: "hyperloglog", specs: hyperloglog::SPECS },
    Family { name: "generic", specs: generic::SPECS },
    Family { name: "generic", specs: dump::SPECS },
    Family { name: "bf", specs: bloom::SPECS },
    Family { name: "transactions", specs: crate::multi::SPECS },
    #[cfg(feature = "scripts")]
    Family { name: "scripting", specs: scripting::SPECS },
    Family { name: "pubsub", specs: pubsub::SPECS },
    Family { name: "connection", specs: connection::SPECS },
    Family { name: "connection", specs: client::SPECS },
    Family { name: "server", specs: generic::DATABASE_SPECS },
    Family { name: "server", specs: persistence::SPECS },
    Family { name: "server", specs: admin::SPECS },
    Family { name: "server", specs: config::SPECS },
    Family { name: "server", specs: info::SPECS },
    Family { name: "server", specs: introspection::SPECS },
];

/// The handler of a command that does nothing without a subcommand.
fn needs_subcommand(_: &mut Context<'_, '_>, _: Args<'_>) -> Outcome {
    Err(Failure::Arity)
}

/// The error of a subcommand whose options make no sense.
fn misused(args: Args<'_>) -> Failure {
    let advice = format!("'. Try {} HELP.", args[0].to_ascii_uppercase().escape_ascii());
    Failure::about("ERR unknown subcommand or wrong number of arguments for '", args[1], &advice)
}

fn help(cx: &mut Context<'_, '_>, args: Args<'_>) -> Outcome {
    let parent = table::find(&args[..1]).ok_or(Failure::Arity)?;
    let mut lines = vec![format!("{} takes these subcommands:", parent.name.to_uppercase())];
    lines.extend(parent.subcommands().map(|it| it.name[parent.name.len() + 1..].to_uppercase()));
    cx.out.array(lines.len());
    lines.iter().for_each(|line| cx.out.simple(line));
    Ok(())
}
