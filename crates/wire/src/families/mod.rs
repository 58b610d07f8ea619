//! The data commands, with a file for each family. When a request has several faults, its handler
//! reports the same one as Redis. That is why some handlers check their key before their arguments.
//!
//! Each family's table is a `static`. The closures in a `const` would be compiled anew in each
//! codegen unit that uses it, which doubles this crate's machine code.

mod bitmap;
mod blocking;
mod bloom;
mod counter;
mod dump;
mod generic;
mod geo;
mod hash;
mod hash_expiry;
mod hyperloglog;
mod list;
mod scan;
mod set;
mod stream;
mod string;
mod zset;
mod zset_range;

use crate::args::Args;
use crate::context::{Context, Handler};
use crate::failure::{Failure, Outcome};
use crate::table::Entry;

/// Every data command and subcommand, each with Redis's name for its group.
pub fn data_commands() -> impl Iterator<Item = (&'static str, Entry<Handler>)> {
    let families = [
        ("string", string::SPECS),
        ("string", counter::SPECS),
        ("bitmap", bitmap::SPECS),
        ("hash", hash::SPECS),
        ("hash", hash_expiry::SPECS),
        ("list", list::SPECS),
        ("set", set::SPECS),
        ("sorted-set", zset::SPECS),
        ("sorted-set", zset_range::SPECS),
        ("stream", stream::SPECS),
        ("geo", geo::SPECS),
        ("hyperloglog", hyperloglog::SPECS),
        ("generic", generic::SPECS),
        ("generic", dump::SPECS),
        ("bf", bloom::SPECS),
        ("server", generic::DATABASE_SPECS),
    ];
    families.into_iter().flat_map(|(group, all)| all.iter().map(move |&entry| (group, entry)))
}

/// The handler of a command that does nothing without a subcommand.
fn needs_subcommand(_: &mut Context<'_, '_>, _: Args<'_>) -> Outcome {
    Err(Failure::Arity)
}
