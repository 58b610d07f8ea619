//! The table of all commands: the data commands of `shardis-wire`, and those of a session.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::LazyLock;

use shardis_wire::{Entry, Table, data_commands};

use crate::context::Handler;
use crate::families::session_commands;

pub(crate) static TABLE: LazyLock<Table<Handler>> = LazyLock::new(|| {
    let data = data_commands().map(|(group, Entry { spec, handler })| {
        (group, Entry { spec, handler: Handler::Data(handler) })
    });
    Table::new(data.chain(session_commands()))
});

/// The text of `docs/commands.md`.
pub fn commands_markdown() -> String {
    let mut text = String::from(
        "# Commands by name\n\n\
         The server and the redis-rs connection answer these commands, with all their options, as Redis 8.8\n\
         does. [compatibility.md] lists the differences.\n\n\
         Any other command gets Redis's unknown-command error. That includes functions, arrays, vector sets,\n\
         `MIGRATE`, replication and ACLs. Scripts need the feature `scripts`, which the `shardis` program has.\n\n\
         This page is generated from the command table: `UPDATE_DOCS=1 cargo test --test store wire`.\n\n\
         | group | commands |\n|---|---|\n",
    );
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for entry in TABLE.all() {
        groups
            .entry(TABLE.group_of(entry))
            .or_default()
            .push(entry.name.replace('|', " ").to_uppercase());
    }
    for (group, mut names) in groups {
        names.sort();
        let _ = writeln!(text, "| {group} | `{}` |", names.join("`, `"));
    }
    text + "\n[compatibility.md]: compatibility.md\n"
}
