//! DUMP and RESTORE, and the commands that save to disk.

use shardis_aof::Folder;
use shardis_commands::{Expiry, cmd};
use shardis_keyspace::Error;

use crate::args::{Args, Options, int, is};
use crate::context::Context;
use crate::failure::{Outcome, SYNTAX};
use crate::table::*;

const BUSY_KEY: &str = "BUSYKEY Target key name already exists.";
const ALREADY_SAVING: &str = "ERR Background save already in progress";

pub(super) const KEY_SPECS: &[Spec] = &[
    spec("dump", 2, READS, KEY, |cx, a| {
        cx.run(cmd::dump(a[1])).and_then(|it| cx.reply(it.as_deref()))
    }),
    spec("restore", -4, GROWS, KEY, restore),
];

pub(super) const SPECS: &[Spec] = &[
    spec("save", 1, NOT_IN_MULTI, NO_KEY, |cx, _| match folder(cx)? {
        folder if folder.status().is_saving => Err(ALREADY_SAVING.into()),
        folder => cx.reply(folder.save()?),
    }),
    spec("bgsave", -1, 0, NO_KEY, |cx, a| match a[1..] {
        [word] if !is(word, "schedule") => Err(SYNTAX),
        [_, _, ..] => Err(SYNTAX),
        _ if folder(cx)?.start_save() => {
            cx.reply_with(|out| out.simple("Background saving started"))
        }
        _ => Err(ALREADY_SAVING.into()),
    }),
    spec("bgrewriteaof", 1, 0, NO_KEY, |cx, _| match folder(cx)?.start_rewrite() {
        true => cx.reply_with(|out| out.simple("Background append only file rewriting started")),
        false => Err("ERR Background append only file rewriting already in progress".into()),
    }),
    spec("lastsave", 1, 0, NO_KEY, |cx, _| {
        let last_ms = cx.host.folder.as_ref().map(|folder| folder.status().last_save_ms);
        cx.reply(last_ms.unwrap_or(cx.host.started_ms) / 1000)
    }),
];

fn folder<'c>(cx: &Context<'c, '_>) -> Outcome<&'c Folder> {
    cx.host.folder.as_deref().ok_or("ERR there is no folder to save in: start with --dir".into())
}

fn restore(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let [mut replace, mut is_absolute, mut has_idle_time, mut has_frequency] = [false; 4];
    let mut options = Options(&a[4..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"replace" => replace = true,
            b"absttl" => is_absolute = true,
            // These two are checked and dropped, since the eviction policy keeps no such figures.
            b"idletime" if !has_frequency => match int(options.value()?)? {
                0.. => has_idle_time = true,
                _ => return Err("ERR Invalid IDLETIME value, must be >= 0".into()),
            },
            b"freq" if !has_idle_time => match int(options.value()?)? {
                0..=255 => has_frequency = true,
                _ => return Err("ERR Invalid FREQ value, must be >= 0 and <= 255".into()),
            },
            _ => return Err(SYNTAX),
        }
    }
    if !replace && cx.run(cmd::exists(a[1]))? {
        return Err(BUSY_KEY.into());
    }
    let expiry = match int(a[2])? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        ms if is_absolute => Some(Expiry::AtMs(ms as u64)),
        ms => Some(Expiry::InMs(ms as u64)),
    };
    cx.answer(cmd::restore(a[1], a[3], expiry, replace))
        .map_err(|failure| failure.reworded(|error| *error == Error::KeyExists, BUSY_KEY))
}
