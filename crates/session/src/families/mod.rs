//! The commands that concern a client or the server, a file for each family.

mod admin;
mod client;
pub(crate) mod config;
mod connection;
mod info;
mod introspection;
mod persistence;
pub(crate) mod pubsub;
#[cfg(feature = "scripts")]
mod scripting;

use shardis_wire::args::Args;
use shardis_wire::failure::{Failure, Outcome};
use shardis_wire::spec::NO_KEY;

use crate::context::{Command, Context, spec};

/// The `HELP` subcommands of data commands are here, since their text is made from the whole table.
static KEY_HELP: &[Command] = &[spec("object|help", 2, 0, NO_KEY, help)];
static STREAM_HELP: &[Command] =
    &[spec("xgroup|help", 2, 0, NO_KEY, help), spec("xinfo|help", 2, 0, NO_KEY, help)];

/// Every command and subcommand of this crate, each with Redis's name for its group.
pub(crate) fn session_commands() -> impl Iterator<Item = (&'static str, Command)> {
    let families = [
        ("generic", KEY_HELP),
        ("generic", persistence::WAIT_SPECS),
        ("stream", STREAM_HELP),
        ("transactions", crate::multi::SPECS),
        #[cfg(feature = "scripts")]
        ("scripting", scripting::SPECS),
        ("pubsub", pubsub::SPECS),
        ("connection", connection::SPECS),
        ("connection", client::SPECS),
        ("server", persistence::SPECS),
        ("server", admin::SPECS),
        ("server", config::SPECS),
        ("server", info::SPECS),
        ("server", introspection::SPECS),
    ];
    families.into_iter().flat_map(|(group, all)| all.iter().map(move |&entry| (group, entry)))
}

/// The handler of a command that does nothing without a subcommand.
fn needs_subcommand(_: &mut Context<'_, '_>, _: Args<'_>) -> Outcome {
    Err(Failure::Arity)
}

fn help(cx: &mut Context<'_, '_>, args: Args<'_>) -> Outcome {
    let table = cx.client.table;
    let parent = table.find(&args[..1]).ok_or(Failure::Arity)?;
    let mut lines = vec![format!("{} takes these subcommands:", parent.name.to_uppercase())];
    let names = table.subcommands(parent).map(|it| &it.name[parent.name.len() + 1..]);
    lines.extend(names.map(str::to_uppercase));
    cx.out.array(lines.len());
    lines.iter().for_each(|line| cx.out.simple(line));
    Ok(())
}
