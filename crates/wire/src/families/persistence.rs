//! The commands that save to disk.

use shardis_aof::Folder;

use crate::args::is;
use crate::context::Context;
use crate::failure::{Outcome, SYNTAX};
use crate::table::*;

const ALREADY_SAVING: &str = "ERR Background save already in progress";

pub(super) const SPECS: &[Spec] = &[
    spec("save", 1, NOT_IN_MULTI | NOT_IN_SCRIPT, NO_KEY, |cx, _| match folder(cx)? {
        folder if folder.status().is_saving => Err(ALREADY_SAVING.into()),
        folder => cx.reply(folder.save()?),
    }),
    spec("bgsave", -1, NOT_IN_SCRIPT, NO_KEY, |cx, a| match a[1..] {
        [word] if !is(word, "schedule") => Err(SYNTAX),
        [_, _, ..] => Err(SYNTAX),
        _ if folder(cx)?.start_save() => {
            cx.reply_with(|out| out.simple("Background saving started"))
        }
        _ => Err(ALREADY_SAVING.into()),
    }),
    spec("bgrewriteaof", 1, NOT_IN_SCRIPT, NO_KEY, |cx, _| match folder(cx)?.start_rewrite() {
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
