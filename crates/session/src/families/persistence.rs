//! The commands that save to disk.

use shardis_aof::Folder;
use shardis_wire::Caller;
use shardis_wire::args::{count, int, is, timeout_ms, within};
use shardis_wire::failure::{Outcome, SYNTAX};
use shardis_wire::spec::*;

use crate::context::{Command, Context, spec};

const ALREADY_SAVING: &str = "ERR Background save already in progress";

pub(super) static SPECS: &[Command] = &[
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

pub(super) static WAIT_SPECS: &[Command] = &[
    // There are no replicas to wait for.
    spec("wait", 3, 0, NO_KEY, |cx, a| {
        int(a[1])?;
        timeout_ms(a[2], cx.access.now_ms())?;
        cx.reply(0usize)
    }),
    spec("waitaof", 4, 0, NO_KEY, |cx, a| {
        let wants_local_sync = within(a[1], 0..=1)? == 1;
        count(a[2])?;
        timeout_ms(a[3], cx.access.now_ms())?;
        match &cx.host.folder {
            None if wants_local_sync => {
                Err("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled."
                    .into())
            }
            Some(folder) if cx.client.caller == Caller::Client => {
                folder.sync()?;
                cx.reply((1usize, 0usize))
            }
            _ => cx.reply((0usize, 0usize)),
        }
    }),
];
